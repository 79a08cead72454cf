"""Paired experiments under a clock: what a config will cost on this machine, and training it if there is time."""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from regcli.analysis.arms import Arm
from regcli.config.load import vary
from regcli.config.schema import Config
from regcli.engine.transfer import trains_on_features
from regcli.errors import UserError
from regcli.execution.planning import MAX_STACK_SIZE, stack_key
from regcli.execution.runner import Runner
from regcli.execution.task import Job
from regcli.resources import cores
from regcli.store.folder import RunFolder, folder_name
from regcli.store.records import Result
from regcli.studies.budget import CORES, SECONDS_PER_RUN, SECONDS_PER_STEP, Cost, estimate_cost
from regcli.studies.clock import Clock, Deadline, OutOfTime, now
from regcli.studies.design import Design
from regcli.studies.workspace import Workspace

SECONDS_PER_NEW_IMAGE = 0.01  # of one core, to decode a photo and show it to a backbone
GRACE = 0.08  # of the budget, by which work that was expected to fit may overrun its step before it is interrupted


class SlowBackbone(OutOfTime):
    """There is no time for a frozen backbone to see every image once."""


@dataclass(frozen=True)
class _Plan:
    """What one run costs on the reference machine."""

    seconds: float
    stack: Hashable | None  # equal for runs that can train as one stack
    stack_seconds: float  # the overhead that such a stack pays once


@dataclass
class Experiments:
    """Trains the replicates of configs. Replicate `n` has the same seed and fold in each, so all are paired."""

    workspace: Workspace
    design: Design
    clock: Clock
    deadline: Deadline
    runners: ExitStack
    shrink: Callable[[Config], Config] = lambda config: config  # applied to every config before it trains
    _results: dict[str, Result] = field(default_factory=dict)
    _costs: dict[str, Cost] = field(default_factory=dict)
    _plans: dict[str, _Plan] = field(default_factory=dict)
    # For each kind of network, the seconds that were measured and those that the cost model had predicted.
    _timings: dict[tuple[str, bool], tuple[float, float]] = field(default_factory=dict)

    @property
    def runner(self) -> Runner:
        return self.workspace.runner

    @property
    def metric(self) -> str:
        return self.workspace.study.metric

    @property
    def runs(self) -> int:
        return len(self._results)

    def with_design(self, design: Design) -> "Experiments":
        """Return experiments with other seeds or folds, which share all that has been trained and timed."""
        return replace(self, design=design)

    def is_timed(self, config: Config) -> bool:
        """Return whether enough is known of this network's speed. With no time limit, nothing needs to be."""
        return self.clock.minutes is None or _kind(config) in self._timings

    def can_stack(self, config: Config) -> bool:
        return self._find_stack(self._runs(config, 1)[0]) is not None

    def seconds(self, configs: Sequence[Config], replicates: int) -> float:
        """Return the time that the missing replicates of these configs are expected to take, if trained together."""
        return self._expect(list(self._find_missing(configs, replicates).values()))

    def seconds_anew(self, configs: Sequence[Config], replicates: int) -> float:
        """Return the time that these configs would take if none of their replicates had been trained."""
        return self._expect([run for config in configs for run in self._runs(config, replicates)])

    def seconds_to_resize(self, start: Config, config: Config) -> float:
        """Return a low estimate of the time for a config's images, if it needs them at another size than `start`."""
        if config.data.image_size == start.data.image_size:
            return 0.0
        return SECONDS_PER_NEW_IMAGE * sum(self.runner.dataset(start).sizes.values()) / cores()

    def count_trained(self, config: Config, most: int) -> int:
        """Return how many of a config's first replicates have been trained."""
        return next(count for count in range(most, -1, -1) if not self._find_missing([config], count))

    def can_afford(self, configs: Sequence[Config], replicates: int, until: float) -> bool:
        return until == math.inf or self.seconds(configs, replicates) <= max(until - now(), 0)

    def count_affordable(self, configs: Sequence[Config], most: int, until: float) -> int:
        """Return the most replicates of each config that can be ready by then."""
        return next((count for count in range(most, 0, -1) if self.can_afford(configs, count, until)), 0)

    def list_finished(self, config: Config, replicates: int) -> list[tuple[Config, Result]]:
        """Return those of a config's first replicates that have been trained and did not diverge."""
        pairs = ((run, self._results.get(identify(run))) for run in self._runs(config, replicates))
        return [(run, result) for run, result in pairs if result and result.status == "done"]

    def train(self, configs: Sequence[Config], replicates: int, until: float, longest: float = math.inf) -> list[Arm]:
        """Return each config's arm, and train its missing runs first.

        Raise OutOfTime if they do not end in time. The first runs of a network are interrupted as soon as their speed
        shows that, or that their training would take over `longest` seconds.
        """
        if missing := self._find_missing(configs, replicates):
            is_new = not all(map(self.is_timed, configs))
            self._results.update(
                zip(missing, self._run_all(list(missing.values()), until, longest if is_new else None))
            )
        return [Arm([self._results[identify(run)] for run in self._runs(config, replicates)]) for config in configs]

    def train_in_rounds(self, configs: Sequence[Config], most: int, round_size: int, fewest: int) -> list[Arm] | None:
        """Add rounds of replicates until there are `most` or the clock ends. Return None if not even `fewest` fit.

        Runs that turn out slower than expected then cost only their own round.
        """
        arms = None
        for wanted in range(round_size, most + round_size, round_size):
            replicates = self.count_affordable(configs, wanted, self.clock.end)
            if replicates < wanted and arms:
                break
            try:
                if self.clock.minutes and not arms:  # Half of the runs come first, so that an overrun spares those.
                    arms = self.train(configs, max(math.ceil(replicates / 2), fewest), self.clock.end)
                arms = self.train(configs, max(replicates, fewest), self.clock.end)
            except OutOfTime:
                break
        return arms

    def embed(self, run: Config, until: float) -> list[np.ndarray] | None:
        """Return the features of every split under a run's frozen backbone, or None if there is no time for them."""
        from regcli.inference.embeddings import embed

        plain = vary(run, {"regularizers": None, "model.mirror": None})
        try:
            self._cache_features(plain, until)
        except (OutOfTime, UserError):
            return None
        return embed(plain, self.runner.dataset(plain), self.runner.options.device)

    def _runs(self, config: Config, replicates: int) -> list[Config]:
        shrunk = self.shrink(config)
        return [self.design.replicate(shrunk, number) for number in range(replicates)]

    def _find_missing(self, configs: Sequence[Config], replicates: int) -> dict[str, Config]:
        runs = (run for config in configs for run in self._runs(config, replicates))
        return {key: run for run in runs if (key := identify(run)) not in self._results}

    def _run_all(self, runs: list[Config], until: float, longest: float | None) -> list[Result]:
        if longest is None:
            until = min(until + GRACE * self.clock.seconds, self.clock.end)
        if now() >= until:
            raise OutOfTime
        if math.isfinite(until) and not self.runner.options.cluster:
            for run in {(run.model, run.data, tuple(run.using("augment"))): run for run in runs}.values():
                self._cache_features(run, until)
        self.deadline.set(until, longest)
        try:
            results = self.workspace.run_all(runs)
        except OutOfTime:
            self._stop_training(runs)
            raise
        self._record_time(runs, results)
        return results

    def _cache_features(self, run: Config, until: float) -> None:
        """Run a frozen backbone a few images at a time. A run that does so itself cannot be interrupted."""
        if not trains_on_features(run, dataset := self.runner.dataset(run)):
            return
        from regcli.inference.embeddings import cache_features

        started = last = now()
        for done, left in cache_features(run, dataset, self.runner.options.device):
            needed = (now() - last) / done * left if done else 0.0
            if left and needed > until - now():
                raise SlowBackbone(now() - started + needed)
            last = now()

    def _stop_training(self, runs: list[Config]) -> None:
        """End the workers, which are still busy. Keep the runs that they have finished, and delete the others."""
        if not self.runner.options.cluster:  # A cluster has cancelled its tasks, and joining it again would be slow.
            self.runners.close()
            self.workspace.runner = _enter_runner(self.runners, self.runner, self.deadline)
        for run in runs:
            folder = RunFolder(Path(self.workspace.study.path, folder_name(run, self.runner.dataset(run).data_id)))
            if folder.finished:
                self._results[identify(run)] = folder.read_result()
            else:
                shutil.rmtree(folder.path, ignore_errors=True)

    def _record_time(self, runs: list[Config], results: list[Result]) -> None:
        if self.clock.minutes is None:
            return
        trained = [run for run, result in zip(runs, results) if Path(result.path) in self.deadline.epochs]
        kinds = {_kind(run) for run in trained}
        if len(kinds) == 1 and self.deadline.training_seconds:
            # Earlier batches count for less, since the machine may have become busier or freer.
            measured, predicted = self._timings.get(kind := kinds.pop(), (0.0, 0.0))
            measured, predicted = measured / 2 + self.deadline.training_seconds, predicted / 2
            self._timings[kind] = (measured, predicted + self._predict(trained))
        for run, result in zip(runs, results):  # a run that had finished before recorded its own time
            if not self.is_timed(run) and result.environment:
                at_once = self.runner.width / result.environment.threads if result.environment.device == "cpu" else 1
                seconds = (result.timings["seconds"] + SECONDS_PER_RUN) / min(max(at_once, 1 / cores()), cores())
                self._timings[_kind(run)] = (seconds, self._plan(run).seconds)

    def _expect(self, runs: list[Config]) -> float:
        """Return the time of these runs on this machine. A network that was never timed goes at the model's speed."""
        seconds = 0.0
        for kind in {_kind(run) for run in runs}:
            measured, predicted = self._timings.get(kind, (1.0, 1.0))
            seconds += self._predict([run for run in runs if _kind(run) == kind]) * measured / predicted
        return seconds

    def _predict(self, runs: list[Config]) -> float:
        """Return the time of these runs on the reference machine."""
        plans = [self._plan(run) for run in runs]
        sizes = Counter((plan.stack, plan.stack_seconds) for plan in plans if plan.stack is not None)
        overhead = sum(seconds * math.ceil(size / MAX_STACK_SIZE) for (_, seconds), size in sizes.items())
        return overhead + sum(plan.seconds for plan in plans)

    def _find_stack(self, run: Config) -> Hashable | None:
        dataset = self.runner.dataset(run)
        return stack_key(Job(run, Path(), dataset.data_id), dataset)

    def _plan(self, run: Config) -> _Plan:
        """Return the plan of a run. All replicates share that of the first one, so that no other fold is prepared."""
        run = replace(self.design, seed_offset=0).replicate(run.model_copy(update={"seed": 0}), 0)
        if (key := identify(run)) not in self._plans:
            dataset = self.runner.dataset(run)
            if (network := f"{run.model!r} {run.data!r}") not in self._costs:
                try:
                    self._costs[network] = estimate_cost(run, dataset, self.design)
                except UserError:  # the network cannot be built, so its runs will fail at once and say why
                    return _Plan(SECONDS_PER_RUN, None, 0.0)
            steps = run.train.epochs * math.ceil(len(dataset.train) / run.train.batch_size)
            stack = self._find_stack(run)
            self._plans[key] = _Plan(self._costs[network].seconds([run]), stack, steps * SECONDS_PER_STEP / CORES)
        return self._plans[key]


@contextmanager
def open_experiments(workspace: Workspace, design: Design, clock: Clock) -> Iterator[Experiments]:
    """Yield experiments that train through a runner of their own, which can be stopped and replaced."""
    given, deadline = workspace.runner, Deadline(workspace.runner.watcher)
    with ExitStack() as runners:
        workspace.runner = _enter_runner(runners, given, deadline)
        try:
            yield Experiments(workspace, design, clock, deadline, runners)
        finally:
            workspace.runner = given


def _enter_runner(runners: ExitStack, like: Runner, deadline: Deadline) -> Runner:
    runner = runners.enter_context(Runner(like.options, deadline))
    runner.load = like.load
    return runner


def _kind(config: Config) -> tuple[str, bool]:
    return str(config.model.name), config.model.freeze


def identify(config: Config) -> str:
    """Return a key that is equal for configs that train alike, whether a value was written or is a default."""
    return config.model_dump_json(exclude={"from_defaults", "tune"})
