"""The unit of work that any executor runs: one run, or one stack of runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from regcli.config.data import Data
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import UserError
from regcli.store.folder import RunFolder, locked
from regcli.store.records import Epoch

if TYPE_CHECKING:
    from regcli.engine.run import Run

REPORT_SECONDS = 0.1  # between two updates on a run; five times that in a stack, whose members all report


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    data_id: str
    seat: int = 0
    seats: int = 1


@dataclass(frozen=True)
class Update:
    """News of one run, for whoever is watching."""

    folder: Path
    epochs_done: float = 0.0
    rows: list[Epoch] = field(default_factory=list)  # those since the last update
    message: str = ""


Task = tuple[Job, ...]
Report = Callable[[Update], None]


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many tasks run at once."""

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        """Yield each task as it ends, with what it raised. Its results are in the jobs' folders."""

    def close(self) -> None: ...


def execute(
    task: Task,
    load: Callable[[Data], Dataset],
    device_name: str,
    threads: int,
    report: Report,
    saved: Callable[[Path], None] = lambda _: None,
) -> None:
    """Bring every job's folder to its end: start it, resume it, or find that someone else has finished it."""
    from regcli.engine import loop
    from regcli.engine.device import arithmetic, chosen_device
    from regcli.engine.run import Run
    from regcli.engine.stack import stacks

    if not task:
        return
    device, runs = chosen_device(device_name), []
    with arithmetic(1 if task[0].seats > 1 else threads):
        for job in task:
            dataset = load(job.config.data)
            if dataset.data_id != job.data_id:
                raise UserError("The data changed while this command was running. Run it again.")
            run = Run(job.config, dataset, RunFolder(job.folder), device, threads)
            if job.seats > 1:
                run.environment = run.environment.model_copy(
                    update={"seat": job.seat, "seats": job.seats, "precision": "float32"}
                )
            runs.append(run)

    with ExitStack() as locks:
        for folder in sorted(job.folder for job in task):  # one order everywhere, so that two commands cannot deadlock
            waiting = Update(folder, message=f"Waiting for another command that is training {folder}.")
            locks.enter_context(locked(folder, partial(report, waiting)))
        runs = [run for run in runs if not run.folder.finished]
        for run in runs:
            locks.callback(run.train.close)
            if run.folder.checkpoint_file.exists():
                run.restore()
                report(Update(run.folder.path, message=f"Resuming {run.folder.path} after epoch {len(run.history)}."))
            run.folder.write_config(run.config)
            run.folder.write_preprocessing(run.preprocessing)
        for group in stacks(runs):
            loop.train(group, _throttled(report), saved)


def _throttled(report: Report) -> Callable[["Run", float], None]:
    sent: dict[Path, tuple[float, int]] = {}  # when, and how many rows

    def hear(run: "Run", epochs_done: float) -> None:
        when, rows = sent.get(run.folder.path, (0.0, 0))
        pause = REPORT_SECONDS * (1 if run.environment.seats == 1 else 5)
        if time.monotonic() - when >= pause or (rows < len(run.history) and run.over):
            sent[run.folder.path] = (time.monotonic(), len(run.history))
            report(Update(run.folder.path, epochs_done, run.history[rows:]))

    return hear


def make_picklable(error: BaseException) -> Exception:
    """The error in a form that a process without torch or the user's code can unpickle."""
    if isinstance(error, UserError) or (isinstance(error, OSError) and type(error).__module__ == "builtins"):
        return error
    return RuntimeError(f"{type(error).__name__}: {error}")
