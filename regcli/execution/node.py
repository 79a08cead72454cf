"""What a Ray worker does with a task: train it in a scratch folder, and stream progress and files back."""

import os
import queue
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from regcli.config import user_code
from regcli.config.network_objects import unpack_networks
from regcli.config.snapshot import Snapshot
from regcli.data.dataset import Dataset
from regcli.execution.ray_connection import HOME_VARIABLES, USERS_HOME
from regcli.execution.task import Job, Task, Update, execute, make_picklable
from regcli.store.folder import RunFolder


@dataclass(frozen=True)
class Request:
    """A task with all that it needs, since a node shares no files with the driver."""

    task: Task
    datasets: list[Any]  # an object reference for each job
    checkpoints: list[bytes | None]
    code: list[Snapshot]
    networks: dict[str, bytes]
    device: str
    threads: int


@dataclass(frozen=True)
class Files:
    folder: Path
    contents: dict[str, bytes]


@dataclass(frozen=True)
class Ended:
    error: Exception | None


def run_request(request: Request) -> Iterator[Update | Files | Ended]:
    if home := os.environ.get(USERS_HOME):
        os.environ.update(dict.fromkeys(HOME_VARIABLES, home))  # Pretrained weights are cached there.
    with tempfile.TemporaryDirectory(prefix="regcli-") as scratch:
        jobs = [_move_to_scratch(job, Path(scratch), saved) for job, saved in zip(request.task, request.checkpoints)]
        origin = {here.folder: there.folder for here, there in zip(jobs, request.task)}
        datasets = {job.config.data: _fetch_dataset(reference) for job, reference in zip(jobs, request.datasets)}
        outbox: queue.Queue[Update | Files | Ended] = queue.Queue(8)

        def send_files(folder: Path) -> None:
            outbox.put(Files(origin[folder], {file.name: file.read_bytes() for file in folder.glob("[!.]*")}))

        def report(update: Update) -> None:
            folder = origin[update.folder]
            outbox.put(replace(update, folder=folder, message=update.message.replace(str(update.folder), str(folder))))

        def train() -> None:
            try:
                with user_code.pin(request.code), unpack_networks(request.networks):
                    execute(tuple(jobs), datasets.__getitem__, request.device, request.threads, report, send_files)
                outbox.put(Ended(None))
            except BaseException as error:
                outbox.put(Ended(make_picklable(user_code.locate_in_user_code(error))))

        threading.Thread(target=train, daemon=True).start()  # Training uses callbacks, but Ray needs a generator.
        while not isinstance(message := outbox.get(), Ended):
            yield message
    yield message


def _move_to_scratch(job: Job, scratch: Path, checkpoint: bytes | None) -> Job:
    folder = RunFolder(scratch / job.folder.name)
    folder.path.mkdir()
    if checkpoint:
        folder.checkpoint_file.write_bytes(checkpoint)
    return replace(job, folder=folder.path)


@lru_cache(8)
def _fetch_dataset(reference: Any) -> Dataset:
    """Return a dataset whose arrays are read-only views of the node's object store, shared by all its workers."""
    import ray

    dataset = ray.get(reference)
    splits = {name: getattr(dataset, name) for name in ("train", "val", "test")}
    shared = {
        name: replace(split, x=ray.get(split.x)) for name, split in splits.items() if isinstance(split.x, ray.ObjectRef)
    }
    return replace(dataset, **shared)
