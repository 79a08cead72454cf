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
    import torch

    from regcli.engine.run import Run

REPORT_SECONDS = 0.1  # between two updates on a run
SHARED_REPORT_SECONDS = 0.5  # where a task has several runs, which all report


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    data_id: str
    stack_index: int = 0
    stack_size: int = 1  # 1 for a run that trains alone


@dataclass(frozen=True)
class Update:
    """The progress of one run, for a display."""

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
    import torch

    from regcli.engine import loop
    from regcli.engine.checkpoint import load_checkpoint
    from regcli.engine.device import choose_device, torch_settings
    from regcli.engine.launch import create_launchers

    if not task:
        return
    device = choose_device(device_name)
    with torch_settings(device, 1 if len(task) > 1 else threads):
        built = [_build(job, load(job.config.data), device, threads, report) for job in task]

    # The calling program may have gradients off, as a notebook does after an interrupt at the wrong instant.
    with torch.enable_grad(), ExitStack() as held:
        for folder in sorted(job.folder for job in task):  # one order everywhere, so that two commands cannot deadlock
            waiting = Update(folder, message=f"Waiting for another command that is training {folder}.")
            held.enter_context(locked(folder, partial(report, waiting)))
        runs = []
        for run in built:
            if run.folder.finished:
                continue
            held.callback(run.loaders.train.close)
            if run.folder.checkpoint_file.exists():
                run = load_checkpoint(run)
                epochs = len(run.progress.history)
                report(Update(run.folder.path, message=f"Resuming {run.folder.path} after epoch {epochs}."))
            run.folder.write_config(run.config)
            run.folder.write_preprocessing(run.preprocessing)
            runs.append(run)

        throttled = _throttle(report, REPORT_SECONDS if len(task) == 1 else SHARED_REPORT_SECONDS)
        for launcher in create_launchers(runs):
            environment, train = launcher.runs[0].environment, launcher.runs[0].config.train
            with torch_settings(device, environment.threads, train.deterministic, environment.shards):
                loop.train(launcher, throttled, saved)


def _build(job: Job, dataset: Dataset, device: "torch.device", threads: int, report: Report) -> "Run":
    from regcli.engine.launch import place_in_stack
    from regcli.engine.run import build_run

    if dataset.data_id != job.data_id:
        raise UserError("The data changed while this command was running. Run it again.")
    run = build_run(
        job.config,
        dataset,
        RunFolder(job.folder),
        device,
        threads,
        lambda text: report(Update(job.folder, message=text)),
    )
    return place_in_stack(run, job.stack_index, job.stack_size)


def _throttle(report: Report, seconds: float) -> Callable[["Run", float], None]:
    """Return a callback for the loop that sends an update on each run at most every so many seconds, and at its end."""
    sent: dict[Path, tuple[float, int]] = {}  # when, and how many rows of the history

    def send(run: "Run", epochs_done: float) -> None:
        when, rows = sent.get(run.folder.path, (0.0, 0))
        history = run.progress.history
        if time.monotonic() - when >= seconds or (run.progress.ended and rows < len(history)):
            sent[run.folder.path] = (time.monotonic(), len(history))
            report(Update(run.folder.path, epochs_done, history[rows:]))

    return send


def make_picklable(error: BaseException) -> Exception:
    """Return the error in a form that a process without torch or the user's code can unpickle."""
    if isinstance(error, UserError) or (isinstance(error, OSError) and type(error).__module__ == "builtins"):
        return error
    return RuntimeError(f"{type(error).__name__}: {error}")
