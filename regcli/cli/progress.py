"""What is shown while runs train: a live view on a terminal, plain lines anywhere else."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rich.console import Group, RenderableType

from regcli.cli.screen import Screen, text
from regcli.errors import counted, listing
from regcli.execution.watcher import Watcher

if TYPE_CHECKING:
    from rich.live import Live
    from rich.progress import Progress as ProgressBar

    from regcli.config.schema import Config
    from regcli.data.dataset import Dataset
    from regcli.execution.task import Job, Update
    from regcli.store.records import Epoch, Result
    from regcli.store.studies import Trial


class Progress(Watcher):
    def __init__(self, screen: Screen, searching: bool = False) -> None:
        self.screen, self.searching = screen, searching
        self.live: Live | None = None
        self.bar: ProgressBar | None = None
        self.metric, self.is_single_run = "", False
        self.epochs: dict[Path, int] = {}  # the planned epochs of each queued run
        self.done: dict[Path, float] = {}
        self.curves: dict[Path, list[Epoch]] = defaultdict(list)
        self.ended_runs: set[Path] = set()
        self.last_line = 0.0  # when an epoch was last printed
        self.note_handler = _NoteHandler(screen)

    def __enter__(self) -> Self:
        logging.getLogger("regcli").addHandler(self.note_handler)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("regcli").removeHandler(self.note_handler)
        if self.live:
            self.live.stop()

    def begin(self, config: Config, dataset: Dataset) -> None:
        preprocessing, sizes = dataset.preprocessing, dataset.sizes
        if preprocessing.images:
            inputs = f"{preprocessing.shape[1]}x{preprocessing.shape[0]} images"
        else:
            inputs = counted(preprocessing.shape[0], "input")
        if preprocessing.classes:
            task = f"{counted(len(preprocessing.classes), 'class')} ({listing(preprocessing.classes, 4)})"
        else:
            task = f"regression of {listing(preprocessing.targets)}"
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
        self.metric, self.is_single_run = metric, len(jobs) == 1 and not self.searching
        self.epochs = {job.folder: job.config.train.epochs for job in jobs}
        self.done, self.curves, self.ended_runs = {}, defaultdict(list), set()
        if self.screen.console.is_terminal and not self.live:
            self._start_live_view()
        if self.bar:
            self.bar.reset(self.bar.task_ids[0], total=sum(self.epochs.values()), description="starting")

    def update(self, update: Update) -> None:
        if update.message:
            self.say(update.message)
            return
        self._set_epochs_done(update.folder, update.epochs_done, is_trained_now=update.folder in self.done)
        self.curves[update.folder] += update.rows
        if self.is_single_run and not self.live:
            for row in update.rows:
                self._print_epoch(row, self.epochs[update.folder])

    def _print_epoch(self, row: Epoch, total: int) -> None:
        """Print about 30 evenly spaced epochs of a run, and at least one every 10 seconds."""
        epoch = int(row["epoch"])
        if epoch in (1, total) or epoch % math.ceil(total / 30) == 0 or time.monotonic() - self.last_line > 10:
            self.screen.line(f"epoch {epoch:>{len(str(total))}}/{total}  {self._format_scores(row)}")
            self.last_line = time.monotonic()

    def ended(self, result: Result, trained: bool) -> None:
        from regcli.analysis.metrics import format_score

        folder = Path(result.path)
        self.ended_runs.add(folder)
        self._set_epochs_done(folder, self.epochs[folder], is_trained_now=False)
        self.curves.pop(folder, None)
        if self.is_single_run and not trained:
            self.say("This run had finished before; --fresh trains it again in a new folder.")
        elif trained and not self.is_single_run and not self.live and not self.searching:
            outcome: str = result.status
            if result.status == "done" and result.best and result.best.val:
                outcome = f"val {self.metric} {format_score(self.metric, result.best.val[self.metric])}"
            count = f"{len(self.ended_runs)}/{len(self.epochs)}"
            self.screen.line(f"run {count}  {folder.name}  seed {result.seed}  {outcome}")

    def tried(self, trials: Sequence[Trial], budget: int, metric: str) -> None:
        from regcli.analysis.metrics import direction, format_score
        from regcli.reporting.sentences import changes

        *before, trial = trials
        best = max(
            (t for t in before if t.score is not None), key=lambda t: direction(metric) * (t.score or 0), default=None
        )
        leads = trial.score is not None and (best is None or direction(metric) * (trial.score - (best.score or 0)) > 0)
        score = trial.status if trial.score is None else format_score(metric, trial.score)
        number = f"{len(trials):>{len(str(budget))}}/{budget}" if budget else f"{len(trials):>3}"
        settings = changes(trial.params, (best or trials[0]).params if before else None)
        self.screen.line(
            f"trial {number}  {score:>8} ",
            text("★" if leads else " ", "green"),
            f" {settings}",
        )

    def say(self, text: str) -> None:
        self.screen.line(text, style="dim")

    def _format_scores(self, row: Epoch) -> str:
        from regcli.analysis.metrics import format_score

        parts = []
        for metric in dict.fromkeys(("loss", self.metric)):
            splits = [split for split in ("train", "val") if f"{split}_{metric}" in row]
            scores = [f"{format_score(metric, row[f'{split}_{metric}'])} {split}" for split in splits]
            parts.append(f"{metric} {', '.join(scores)}")
        return "   ".join(parts)

    def _render(self) -> RenderableType:
        """Return the live view: a chart of the first run in progress, and the progress bar."""
        from regcli.cli.results import loss_chart

        assert self.bar
        curves = [(folder, list(rows)) for folder, rows in list(self.curves.items()) if rows]
        if not curves:
            return self.bar
        folder, rows = curves[0]
        chart = loss_chart(rows, self.epochs.get(folder, len(rows)), min(self.screen.console.width, 100))
        return Group(chart, text(self._format_scores(rows[-1])), self.bar)

    def _start_live_view(self) -> None:
        from rich import progress
        from rich.live import Live

        self.bar = progress.Progress(
            progress.BarColumn(30, complete_style="green"),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
            console=self.screen.console,
        )
        self.bar.add_task("starting")
        self.live = Live(console=self.screen.console, get_renderable=self._render, transient=True, refresh_per_second=4)
        self.live.start()

    def _set_epochs_done(self, folder: Path, epochs: float, is_trained_now: bool) -> None:
        """Move the bar. Epochs that were trained earlier, or never will be, do not count towards the speed."""
        advance, self.done[folder] = epochs - self.done.get(folder, 0), epochs
        if not self.bar:
            return
        task = self.bar.tasks[0]
        if len(self.epochs) == 1:
            description = f"epoch {int(epochs)}/{self.epochs[folder]}"
        else:
            description = f"{len(self.ended_runs)}/{len(self.epochs)} runs"
        if not is_trained_now:
            task.completed += advance
        self.bar.update(task.id, advance=advance if is_trained_now else 0, description=description)


class _NoteHandler(logging.Handler):
    """Show what regcli logs, such as the settings that an override dropped, among the command's other output."""

    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self.screen = screen
        self.shown: set[str] = set()  # A command may load its config more than once.

    def emit(self, record: logging.LogRecord) -> None:
        if (note := record.getMessage()) not in self.shown:
            self.shown.add(note)
            self.screen.line(note, style="yellow")
