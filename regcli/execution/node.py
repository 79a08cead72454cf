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

from regcli.data.dataset import Dataset
from regcli.execution.ray_connection import USERS_HOME
from regcli.execution.task import Job, Task, Update, execute, make_picklable
from regcli.store.folder import RunFolder


@dataclass(frozen=True)
class Parcel:
    """A task with all that it needs, since a node shares no files with the driver."""

    task: Task
    datasets: list[Any]  # an object reference for each job
    checkpoints: list[bytes | None]
    network_source: bytes | None
    device: str
    threads: int


@dataclass(frozen=True)
class Files:
    folder: Path
    contents: dict[str, bytes]


@dataclass(frozen=True)
class Ended:
    error: Exception | None


def work(parcel: Parcel) -> Iterator[Update | Files | Ended]:
    if home := os.environ.get(USERS_HOME):
        os.environ["HOME"] = home  # where pretrained weights are cached
    with tempfile.TemporaryDirectory(prefix="regcli-") as scratch:
        jobs = [
            _unpacked(job, Path(scratch), saved, parcel.network_source)
            for job, saved in zip(parcel.task, parcel.checkpoints)
        ]
        origin = {here.folder: there.folder for here, there in zip(jobs, parcel.task)}
        datasets = {job.config.data: _fetched(reference) for job, reference in zip(jobs, parcel.datasets)}
        outbox: queue.Queue[Update | Files | Ended] = queue.Queue(8)

        def send_files(folder: Path) -> None:
            outbox.put(Files(origin[folder], {file.name: file.read_bytes() for file in folder.glob("[!.]*")}))

        def report(update: Update) -> None:
            outbox.put(
                replace(
                    update,
                    folder=origin[update.folder],
                    message=update.message.replace(str(update.folder), str(origin[update.folder])),
                )
            )

        def train() -> None:
            try:
                execute(tuple(jobs), datasets.__getitem__, parcel.device, parcel.threads, report, send_files)
                outbox.put(Ended(None))
            except BaseException as error:
                outbox.put(Ended(make_picklable(error)))

        threading.Thread(target=train, daemon=True).start()  # training calls back, and Ray wants a generator
        while not isinstance(message := outbox.get(), Ended):
            yield message
    yield message


def _unpacked(job: Job, scratch: Path, checkpoint: bytes | None, network_source: bytes | None) -> Job:
    folder, config = RunFolder(scratch / job.folder.name), job.config
    folder.path.mkdir()
    if checkpoint:
        folder.checkpoint_file.write_bytes(checkpoint)
    if network_source is not None:
        name = Path(str(config.model.name)).name
        (scratch / name.rpartition(":")[0]).write_bytes(network_source)
        config = config.model_copy(update={"model": config.model.model_copy(update={"name": str(scratch / name)})})
    return replace(job, folder=folder.path, config=config)


@lru_cache(8)
def _fetched(reference: Any) -> Dataset:
    """The arrays are read-only views of the node's object store, which holds one copy for all its workers."""
    import ray

    dataset = ray.get(reference)
    splits = {name: getattr(dataset, name) for name in ("train", "val", "test")}
    shared = {
        name: replace(split, x=ray.get(split.x)) for name, split in splits.items() if isinstance(split.x, ray.ObjectRef)
    }
    return replace(dataset, **shared)
