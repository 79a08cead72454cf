"""The one way in which every command trains."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from regcli.config import rules
from regcli.config.schema import Config, require_device_name
from regcli.data.dataset import Dataset
from regcli.data.loading import loader
from regcli.errors import UserError
from regcli.execution import local
from regcli.execution.planning import plan_tasks, stack_key
from regcli.execution.task import Executor, Job, Task, Update
from regcli.execution.tensorboard import Board
from regcli.execution.watcher import Watcher
from regcli.resources import cores
from regcli.store.folder import DamagedFile, RunFolder, folder_name, unused
from regcli.store.records import Result


@dataclass(frozen=True)
class Options:
    runs: Path = Path("runs")
    device: str = "auto"
    workers: int | None = None
    cluster: str | None = None
    resources: str | None = None
    fresh: bool = False
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_device_name(self.device)
        if self.runs.exists() and not self.runs.is_dir():
            raise UserError(f"--runs: {self.runs} is a file, not a folder.")
        if self.resources and not self.cluster:
            raise UserError("--resources serves --cluster. On this machine, use --workers.")

    @property
    def run_size(self) -> tuple[int, float | None]:
        """The CPUs and the share of a GPU that a run on a cluster asks for."""
        found = re.fullmatch(r"(?:cpu=([1-9]\d*),?)?(?:gpu=(1|0?\.\d*[1-9]\d*))?", self.resources or "")
        if not found:
            raise UserError(f'--resources: "{self.resources}" is not like cpu=2, gpu=0.25 or cpu=2,gpu=1.')
        return int(found[1] or 1), float(found[2]) if found[2] else None


class Runner:
    """Holds what outlives one `run_all`: the loaded data and the workers."""

    def __init__(self, options: Options, watcher: Watcher | None = None) -> None:
        self.options, self.watcher, self.load = options, watcher or Watcher(), loader()
        self._executors: dict[int | str, Executor] = {}
        self._board = Board() if options.tensorboard else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for executor in self._executors.values():
            executor.close()
        if self._board:
            self._board.close()

    @property
    def width(self) -> int:
        """How many runs can train at once."""
        return self._executor(1, more=True).width

    def dataset(self, config: Config) -> Dataset:
        """The config's data, after the checks that had to wait for it."""
        dataset = self.load(config.data)
        rules.check(config, dataset.problem(config))
        return dataset

    def folder(self, name: str) -> Path:
        return unused(self.options.runs / name) if self.options.fresh else self.options.runs / name

    def run_all(self, configs: Sequence[Config], study: Path | None = None, more: bool = False) -> list[Result]:
        """A result for each config. Finished runs are read, unfinished ones resumed, and equal configs trained once.

        A study keeps its runs in its own folder, and goes on past a run that is refused. `more` says that further
        calls will follow, which makes workers worth starting.
        """
        jobs: dict[str, Job] = {}
        names, keyed = [], []
        for config in configs:
            dataset = self.dataset(config)
            names.append(name := folder_name(config, dataset.data_id))
            if name not in jobs:
                jobs[name] = Job(config, study / name if study else self.folder(name), dataset.data_id)
                keyed.append((jobs[name], stack_key(jobs[name], dataset)))
        if not jobs:
            return []
        self.watcher.queued(list(jobs.values()), dataset.metric(config))

        results = {
            job.folder: RunFolder(job.folder).read_result() for job in jobs.values() if RunFolder(job.folder).finished
        }
        for result in results.values():
            RunFolder(Path(result.path)).drop_checkpoint()  # a kill at the very end may have left it
            self.watcher.ended(result, trained=False)
        if len(results) < len(jobs):
            executor = self._executor(len(jobs), more)
            tasks = [
                todo
                for task in plan_tasks(keyed, executor.width)
                if (todo := tuple(j for j in task if j.folder not in results))
            ]
            while tasks:
                retry: list[Task] = []
                for task, error in executor.run(tasks, self._hear):
                    if isinstance(error, OSError | DamagedFile) or (isinstance(error, UserError) and not study):
                        raise error
                    for job in task:
                        if error and len(task) > 1 and not RunFolder(job.folder).finished:
                            retry.append((Job(job.config, job.folder, job.data_id),))  # alone, it harms no other
                            continue
                        results[job.folder] = self._result(job, error)
                        self.watcher.ended(results[job.folder], trained=True)
                tasks = retry
        return [results[jobs[name].folder] for name in names]

    def _hear(self, update: Update) -> None:
        self.watcher.update(update)
        if self._board:
            self._board.add(update.folder, update.rows)

    def _result(self, job: Job, error: BaseException | None) -> Result:
        if self._board:
            self._board.close(job.folder)
        if RunFolder(job.folder).finished:
            return RunFolder(job.folder).read_result()
        # A failure is not written into the folder, so the same command tries the run again.
        reason = str(error) or type(error).__name__
        if re.search("out of memory|can't allocate|MemoryError", reason):
            reason = f"{reason[:200]} Lower train.batch_size, data.image_size, model.width or --workers."
        failed = self.load(job.config.data).result(job.config, job.folder, "failed")
        return failed.model_copy(update={"error": reason})

    def _executor(self, runs: int, more: bool) -> Executor:
        """Chosen by the request and not by what is left of it, so that a resumed command does the same arithmetic."""
        options = self.options
        if options.cluster:
            from regcli.execution.cluster import Cluster

            if "cluster" not in self._executors:
                self._executors["cluster"] = Cluster(
                    options.cluster, self.load, options.device, options.workers, *options.run_size
                )
            return self._executors["cluster"]
        devices = local.devices(options.device)
        width = options.workers or (cores() if devices == ["cpu"] else len(devices))
        width = width if more else min(width, runs)
        if width not in self._executors:
            self._executors[width] = (
                local.Workers(self.load, width, devices) if width > 1 else local.InProcess(self.load, devices[0])
            )
        return self._executors[width]
