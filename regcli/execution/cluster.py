"""The executor for a Ray cluster. Ray places the tasks; the run folders stay on this machine."""

import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from regcli.config.data import Data
from regcli.config.network_objects import pack_networks
from regcli.config.plugins import read_user_code
from regcli.data.dataset import Dataset
from regcli.errors import UserError
from regcli.execution.local import ATTEMPTS
from regcli.execution.node import Ended, Files, Request
from regcli.execution.ray_connection import connect, make_version_check
from regcli.execution.task import Report, Task, Update
from regcli.resources import cores
from regcli.store import atomic
from regcli.store.folder import RUN_FILES, RunFolder, try_lock
from regcli.store.records import Result


@dataclass(frozen=True)
class _SubmittedTask:
    task: Task
    locks: ExitStack


class Cluster:
    def __init__(
        self,
        address: str,
        load: Callable[[Data], Dataset],
        device: str,
        workers: int | None,
        cpus: int,
        gpus: float | None,
    ) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise UserError(f"--device {device}: on a cluster, give auto, cpu or cuda. Ray picks the GPU.")
        self.load, self.workers, self.connection = load, workers, ExitStack()
        self.ray = connect(address, cpus * workers if workers else max(cpus, cores()), self.connection)
        self.references: dict[object, Any] = {}
        self.submitted: dict[Any, _SubmittedTask] = {}
        has_gpus = self.ray.cluster_resources().get("GPU", 0) > 0
        self.cpus, self.gpus = cpus, gpus or float(device == "cuda" or (device == "auto" and has_gpus))
        mismatch = make_version_check()

        def run_on_node(request: bytes) -> Iterator[object]:
            # The versions are checked again here, since nodes may join at any time.
            if problem := mismatch():
                yield problem
                return
            from regcli.execution.node import run_request

            try:
                unpacked = pickle.loads(request)  # This loads the plugins, which may need a package that is not here.
            except UserError as error:
                yield f"On a node of the cluster: {error}"
            else:
                yield from run_request(unpacked)

        # Ray's own retries would ignore newer checkpoints, and would never end for a run that is out of memory.
        self.remote = self.ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=0, max_calls=0)(run_on_node)
        try:
            self._check_nodes(address, mismatch)
        except BaseException:
            self.close()
            raise

    @property
    def width(self) -> int:
        resources = self.ray.cluster_resources()
        room = min(
            resources.get("CPU", 0) / self.cpus, resources.get("GPU", 0) / self.gpus if self.gpus else float("inf")
        )
        return max(1, min(int(room), self.workers or int(room)))

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        try:
            yield from self._run(tasks, report)
        finally:
            self._cancel()

    def close(self) -> None:
        self._cancel()
        self.connection.close()

    def _cancel(self) -> None:
        """Stop the tasks that an interruption has left behind, so that the cluster is free for others."""
        while self.submitted:
            stream, submitted = self.submitted.popitem()
            with submitted.locks:
                self.ray.cancel(stream)

    def _run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        waiting, losses = deque(tasks), Counter[Path]()
        last_check, window = 0.0, 0
        while waiting or self.submitted:
            if time.monotonic() - last_check > 1:
                # More tasks than fit are submitted, which keeps workers busy and tells an autoscaler to add nodes.
                last_check, window = time.monotonic(), self.workers or 2 * self.width + 2
            for _ in range(min(len(waiting), window - len(self.submitted))):
                if not self._submit(task := waiting.popleft()):
                    waiting.append(task)
            if not self.submitted:
                time.sleep(0.2)  # Another command is training all the runs that are left.
                continue
            for stream in self.ray.wait(list(self.submitted), timeout=1)[0]:
                task = self.submitted[stream].task
                try:
                    message = self.ray.get(next(stream))
                except (self.ray.exceptions.RayError, StopIteration) as error:
                    self.submitted.pop(stream).locks.close()
                    losses[task[0].folder] += 1
                    if losses[task[0].folder] < ATTEMPTS:
                        waiting.appendleft(task)  # It resumes from the last checkpoint that came back.
                    else:
                        yield task, RuntimeError(f"its worker was lost {ATTEMPTS} times ({type(error).__name__})")
                    continue
                if isinstance(message, str):
                    raise UserError(message)
                if isinstance(message, Update):
                    report(message)
                elif isinstance(message, Files):
                    _write_files(message, task)
                elif isinstance(message, Ended):
                    self.submitted.pop(stream).locks.close()
                    yield task, message.error

    def _check_nodes(self, address: str, mismatch: Callable[[], str | None]) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        fits = [
            node
            for node in nodes
            if node["Resources"]["CPU"] >= self.cpus and node["Resources"].get("GPU", 0) >= self.gpus
        ]
        if nodes and not fits:
            raise UserError(
                f"--cluster {address}: no node has {self.cpus} CPUs and {self.gpus:g} GPUs for a run. "
                "Change --resources or --device."
            )
        if address != "local":
            probe = self.ray.remote(num_cpus=0)(mismatch)
            asked = [
                probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)).remote()
                for node in fits
            ]
            for problem in filter(None, self.ray.get(asked)):
                raise UserError(problem)

    def _submit(self, task: Task) -> bool:
        """Send a task to the cluster. Return False if another command is training one of its runs."""
        with ExitStack() as locks:
            if not all(try_lock(job.folder, locks) for job in task):
                return False
            todo = tuple(job for job in task if not RunFolder(job.folder).finished)
            files = [RunFolder(job.folder).checkpoint_file for job in todo]
            request = Request(
                task=todo,
                datasets=[self._put_dataset(job.config.data) for job in todo],
                checkpoints=[file.read_bytes() if file.exists() else None for file in files],
                code=[snapshot for job in todo for snapshot in read_user_code(job.config)],
                networks=pack_networks(job.config for job in todo),
                device="cuda" if self.gpus else "cpu",
                threads=self.cpus,
            )
            self.submitted[self.remote.remote(self.ray.cloudpickle.dumps(request))] = _SubmittedTask(
                task, locks.pop_all()
            )
        return True

    def _put_dataset(self, data: Data) -> Any:
        """Return a reference to the dataset in the object store. Images are stored once for all folds and subsets."""
        if data not in self.references:
            dataset, shared = self.load(data), {}
            for name in ("train", "val", "test") if dataset.preprocessing.images else ():
                split = getattr(dataset, name)
                if id(split.x) not in self.references:
                    # The array is kept too, so that no other object gets its id.
                    self.references[id(split.x)] = (self.ray.put(split.x), split.x)
                shared[name] = replace(split, x=self.references[id(split.x)][0])
            self.references[data] = self.ray.put(replace(dataset, **shared))
        return self.references[data]


def _write_files(files: Files, task: Task) -> None:
    """Write what a node sent as a local worker would have, with the result last."""
    job = next(job for job in task if job.folder == files.folder)
    folder = RunFolder(job.folder)
    folder.write_config(job.config)
    for name in files.contents.keys() & RUN_FILES:
        if name == "metrics.csv":
            folder.write_history_file(files.contents[name])
        else:
            atomic.write(folder.path / name, files.contents[name])
    if "result.json" in files.contents:
        folder.write_result(Result.model_validate_json(files.contents["result.json"]))
