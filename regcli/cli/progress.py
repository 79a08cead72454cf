"""What is shown while runs train: a live view on a terminal, plain lines anywhere else."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich.console import Group, RenderableType
from rich.text import Text

from regcli.cli.screen import Screen, text
from regcli.errors import counted, listing
from regcli.execution.watcher import Watcher

if TYPE_CHECKING:
    from rich.live import Live

    from regcli.config.schema import Config
    from regcli.data.dataset import Dataset
    from regcli.execution.task import Job, Update
    from regcli.store.records import Epoch, Result
    from regcli.store.studies import Trial


class Progress(Watcher):
    def __init__(self, screen: Screen, searching: bool = False) -> None:
        self.screen, self.searching = screen, searching
        self.live: Live | None = None
        self.metric, self.alone = "", False
        self.epochs: dict[Path, int] = {}  # planned, for the runs in hand
        self.done: dict[Path, float] = {}
        self.curves: dict[Path, list[Epoch]] = defaultdict(list)
        self.over: set[Path] = set()
        self.clock: tuple[float, float] | None = None  # a moment of training, and the share done by then
        self.last_line = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def begin(self, config: Config, dataset: Dataset) -> None:
        preprocessing, sizes = dataset.preprocessing, dataset.sizes
        inputs = (
            f"{preprocessing.shape[1]}x{preprocessing.shape[0]} images"
            if preprocessing.images
            else counted(preprocessing.shape[0], "input")
        )
        task = (
            f"{counted(len(preprocessing.classes), 'class')} ({listing(preprocessing.classes, 4)})"
            if preprocessing.classes
            else f"regression of {listing(preprocessing.targets)}"
        )
        self.screen.line(
            f"Data: {sizes['train']:,} train, {sizes['val']:,} validation, {sizes['test']:,} test; {inputs}; {task}"
        )
        for note in dataset.notes:
            self.screen.line(f"  {note}", style="dim")
        for finding in dataset.findings:
            self.screen.line(f"  {finding.text}", style="yellow")
        for item in dataset.skipped[:20]:
            self.screen.line(f"  Left out {item.input}: {item.reason}", style="yellow")
        if len(dataset.skipped) > 20:
            self.screen.line(
                f"  result.json names {len(dataset.skipped) - 20:,} more files that were left out.", style="yellow"
            )
        self.screen.line(
            f"Model: {config.model.name}; regularizers: "
            f"{', '.join(name for name, _ in config.regularizers.items()) or 'none'}"
        )

    def queued(self, jobs: Sequence[Job], metric: str) -> None:
        self.metric, self.alone, self.clock = metric, len(jobs) == 1 and not self.searching, None
        self.epochs = {job.folder: job.config.train.epochs for job in jobs}
        self.done, self.curves, self.over = {}, defaultdict(list), set()
        if self.screen.console.is_terminal and not self.live:
            from rich.live import Live

            self.live = Live(
                console=self.screen.console, get_renderable=self._view, transient=True, refresh_per_second=4
            )
            self.live.start()

    def update(self, update: Update) -> None:
        if update.message:
            self.say(update.message)
            return
        self.done[update.folder] = update.epochs_done
        self.curves[update.folder] += update.rows
        self.clock = self.clock or (time.monotonic(), self._share())
        if self.alone and not self.live:
            total = self.epochs[update.folder]
            for row in update.rows:
                if (
                    row["epoch"] % -(-total // 30) == 0
                    or row["epoch"] in (1, total)
                    or time.monotonic() - self.last_line > 10
                ):
                    self.screen.line(f"epoch {row['epoch']:>{len(str(total))}}/{total}  {self._scores(row)}")
                    self.last_line = time.monotonic()

    def ended(self, result: Result, trained: bool) -> None:
        from regcli.analysis.metrics import formatted

        folder = Path(result.path)
        self.over.add(folder)
        self.done[folder] = self.epochs[folder]
        self.curves.pop(folder, None)
        if self.alone and not trained:
            self.say("This run had finished before; --fresh trains it again in a new folder.")
        elif trained and not self.alone and not self.live and not self.searching:
            scored = result.status == "done" and result.best and result.best.val
            outcome = (
                f"val {self.metric} {formatted(self.metric, result.best.val[self.metric])}"
                if scored and result.best
                else result.status
            )
            self.screen.line(f"run {len(self.over)}/{len(self.epochs)}  {folder.name}  seed {result.seed}  {outcome}")

    def tried(self, trials: Sequence[Trial], budget: int, metric: str) -> None:
        from regcli.analysis.metrics import direction, formatted
        from regcli.reporting.sentences import changes

        *before, trial = trials
        best = max(
            (t for t in before if t.score is not None), key=lambda t: direction(metric) * (t.score or 0), default=None
        )
        leads = trial.score is not None and (best is None or direction(metric) * (trial.score - (best.score or 0)) > 0)
        score = trial.status if trial.score is None else formatted(metric, trial.score)
        settings = changes(trial.params, (best or trials[0]).params if before else None)
        self.screen.line(
            f"trial {len(trials):>{len(str(budget))}}/{budget}  {score:>8} ",
            text("★" if leads else " ", "green"),
            f" {settings}",
        )

    def say(self, text: str) -> None:
        self.screen.line(text, style="dim")

    def _share(self) -> float:
        return sum(list(self.done.values())) / max(1, sum(self.epochs.values()))

    def _scores(self, row: Epoch) -> str:
        from regcli.analysis.metrics import formatted

        def both(metric: str) -> str:
            return f"{metric} " + ", ".join(
                f"{formatted(metric, row[f'{s}_{metric}'])} {s}" for s in ("train", "val") if f"{s}_{metric}" in row
            )

        return "   ".join(map(both, dict.fromkeys(("loss", self.metric))))

    def _view(self) -> RenderableType:
        from regcli.cli.results import loss_chart

        share, width = self._share(), min(self.screen.console.width, 100)
        left = ""
        if self.clock and share > self.clock[1]:
            seconds = (time.monotonic() - self.clock[0]) * (1 - share) / (share - self.clock[1])
            left = f"  {timedelta(seconds=round(seconds))} left"
        folder, rows = next(((f, list(rows)) for f, rows in list(self.curves.items()) if rows), (None, []))
        count = (
            f"epoch {len(rows)}/{sum(self.epochs.values())}"
            if len(self.epochs) == 1
            else f"{len(self.over)}/{len(self.epochs)} runs"
        )
        filled = round(30 * share)
        bar = Text.assemble(
            ("━" * filled, "green"),
            ("━" * (30 - filled), "bright_black"),
            f" {share:4.0%}  {count if self.done else 'starting'}{left}",
        )
        if folder is None:
            return bar
        return Group(loss_chart(rows, self.epochs.get(folder, len(rows)), width), text(self._scores(rows[-1])), bar)
