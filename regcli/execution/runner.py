"""`Runner.run_all`, through which every command trains."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from regcli.config import rules, user_code
from regcli.config.plugins import read_user_code
from regcli.config.schema import Config, require_device_name
from regcli.data.dataset import Dataset
from regcli.data.loading import loader
from regcli.engine.transfer import trains_on_features, with_pretrained_inputs
from regcli.errors import UserError, is_interrupt
from regcli.execution import local
from regcli.execution.planning import plan_tasks, stack_key
from regcli.execution.task import Executor, Job, Task, Update
from regcli.execution.tensorboard import Board
from regcli.execution.watcher import Watcher
from regcli.resources import cores
from regcli.seeds import digest
from regcli.store.folder import DamagedFile, RunFolder, folder_name, locked
from regcli.store.fresh import FreshFolders, drop_abandoned_claim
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
            raise UserError("--resources applies only to --cluster. On this machine, use --workers.")

    @property
    def run_size(self) -> tuple[int, float | None]:
        """The CPUs and the share of a GPU that a run on a cluster asks for."""
        found = re.fullmatch(r"(?:cpu=([1-9]\d*),?)?(?:gpu=(1|0?\.\d*[1-9]\d*))?", self.resources or "")
        if not found:
            raise UserError(f'--resources: "{self.resources}" is not like cpu=2, gpu=0.25 or cpu=2,gpu=1.')
        return int(found[1] or 1), float(found[2]) if found[2] else None


class Runner:
    """Trains the runs of one command. It keeps the loaded data and the workers from one `run_all` to the next."""

    def __init__(self, options: Options, watcher: Watcher | None = None) -> None:
        self.options, self.watcher, self.load = options, watcher or Watcher(), loader()
        self._executors: dict[int | str, Executor] = {}
        self._resources = ExitStack()
        self._fresh_folders = FreshFolders()
        self._board = Board() if options.tensorboard else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._resources.close()
        self._fresh_folders.release(interrupted=is_interrupt(error) or isinstance(error, OSError))
        if self._board:
            self._board.close()

    @property
    def width(self) -> int:
        """How many runs can train at once."""
        return self._get_executor(1, more=True).width

    def dataset(self, config: Config) -> Dataset:
        """Return the config's data, after the checks that depend on it. From here on, the user's code stays fixed."""
        if snapshots := [s for s in read_user_code(config) if not user_code.is_pinned(s.main.path)]:
            self._resources.enter_context(user_code.pin(snapshots))
        dataset = self.load(with_pretrained_inputs(config).data)
        rules.check(config, dataset.problem(config))
        dataset.positive_class(config)
        return dataset

    def folder(self, name: str, request: str = "") -> Path:
        """Return the folder for a run or a study. With `--fresh` it is new, unless the same request was interrupted."""
        folder = self.options.runs / name
        if self.options.fresh:
            return self._fresh_folders.claim(folder, request)
        drop_abandoned_claim(folder)
        return folder

    def run_all(
        self, configs: Sequence[Config], study: Path | None = None, more: bool = False, parent: Path | None = None
    ) -> list[Result]:
        """Return a result for each config. Finished runs are read, unfinished ones resumed, equal ones trained once.

        A study keeps its runs in its own folder, and goes on past a run that is refused. `more` says that further
        calls will follow, which makes workers worth starting. `parent` is a folder for runs that are no study's.
        """
        if not configs:
            return []
        names, jobs, stack_keys, heads_only = [], {}, {}, True
        for config in map(with_pretrained_inputs, configs):
            dataset = self.dataset(config)
            heads_only &= trains_on_features(config, dataset)
            names.append(name := folder_name(config, dataset.data_id))
            if name not in jobs:
                jobs[name] = Job(config, (study or parent or self.options.runs) / name, dataset.data_id)
                stack_keys[name] = stack_key(jobs[name], dataset)
            metric = dataset.metric(config)
        if not study and not parent:
            request = digest(names)
            jobs = {name: replace(job, folder=self.folder(name, request)) for name, job in jobs.items()}
        self.watcher.queued(list(jobs.values()), metric)

        results = {job.folder: result for job in jobs.values() if (result := self._read_finished(job))}
        for result in results.values():
            self.watcher.ended(result, trained=False)
        if len(results) < len(jobs):
            # Heads on cached features train in moments, and one process runs their backbone on all the cores.
            executor = self._get_executor(1, False) if heads_only else self._get_executor(len(jobs), more)
            plan = plan_tasks([(jobs[name], stack_keys[name]) for name in jobs], executor.width)
            tasks = [tuple(job for job in task if job.folder not in results) for task in plan]
            results |= self._train(executor, list(filter(None, tasks)), in_study=study is not None)
        return [results[jobs[name].folder] for name in names]

    def _read_finished(self, job: Job) -> Result | None:
        """Return the job's result if its folder is complete. A damaged run is set aside, to be trained again."""
        folder = RunFolder(job.folder)
        if not folder.finished:
            return None
        try:
            return self._read_checked(folder)
        except DamagedFile:
            with locked(job.folder):  # Look again, since another command may have repaired it meanwhile.
                try:
                    return self._read_checked(folder) if folder.finished else None
                except DamagedFile as error:
                    cause = str(error).rpartition("). ")[0]
                    self.watcher.say(f"{cause}). Training the run again; its old files are in {folder.set_aside()}.")
                    return None

    def _read_checked(self, folder: RunFolder) -> Result:
        result = folder.read_result()
        folder.check_files(result)
        folder.drop_checkpoint()  # A kill at the very end may have left it.
        return result

    def _train(self, executor: Executor, tasks: list[Task], in_study: bool) -> dict[Path, Result]:
        results = {}
        while tasks:
            retries: list[Task] = []
            for task, error in executor.run(tasks, self._report):
                if isinstance(error, OSError | DamagedFile) or (isinstance(error, UserError) and not in_study):
                    raise error
                for job in task:
                    if error and len(task) > 1 and not RunFolder(job.folder).finished:
                        # Any run of the stack may have caused the error, so each is tried alone.
                        retries.append((Job(job.config, job.folder, job.data_id),))
                        continue
                    results[job.folder] = self._collect_result(job, error)
                    self.watcher.ended(results[job.folder], trained=True)
            tasks = retries
        return results

    def _report(self, update: Update) -> None:
        self.watcher.update(update)
        if self._board:
            self._board.add(update.folder, update.rows)

    def _collect_result(self, job: Job, error: BaseException | None) -> Result:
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

    def _get_executor(self, runs: int, more: bool) -> Executor:
        """Return the executor for this many runs, finished ones included, so that a resumed command gets the same."""
        options = self.options
        if options.cluster:
            from regcli.execution.cluster import Cluster

            if "cluster" not in self._executors:
                self._executors["cluster"] = Cluster(
                    options.cluster, self.load, options.device, options.workers, *options.run_size
                )
                self._resources.callback(self._executors["cluster"].close)
            return self._executors["cluster"]
        devices = local.list_devices(options.device)
        width = options.workers or (cores() if devices == ["cpu"] else len(devices))
        width = width if more else min(width, runs)
        if width not in self._executors:
            self._executors[width] = (
                local.Workers(self.load, width, devices) if width > 1 else local.InProcess(self.load, devices[0])
            )
            self._resources.callback(self._executors[width].close)
        return self._executors[width]
