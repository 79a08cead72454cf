"""A search while it runs: its trials, the budgets that end it, and the loop that asks a searcher for settings."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from regcli.analysis.arms import Arm
from regcli.analysis.metrics import direction
from regcli.config.load import change, vary
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import SettingError
from regcli.store.studies import Params, Trial
from regcli.studies.clock import OutOfTime, now
from regcli.studies.design import Design
from regcli.studies.experiments import Experiments, identify
from regcli.studies.searchers import Searcher
from regcli.studies.space import Space, current_value

FINALISTS = 3
CONFIRMING_SHARE = 0.25  # of --minutes, at most
MOST_UNAFFORDABLE = 12  # proposals in a row that are too slow for the time left, after which a search ends


@dataclass(frozen=True)
class Start:
    """The config that a search starts from, and the space in which it moves."""

    config: Config
    dataset: Dataset
    space: Space

    def vary(self, params: Params) -> Config:
        return vary(self.config, params, self.dataset.problem(self.config))

    def complete(self, changes: Params) -> Params:
        """Return a value for every key of the space. A default that `changes` does not set follows the changes."""
        try:
            changed = change(self.config, changes)
        except SettingError:  # the trial will fail with this error
            changed = self.config
        return {key: changes[key] if key in changes else current_value(changed, key) for key in self.space}


@dataclass(frozen=True)
class Entrant:
    params: Params
    config: Config
    merit: float  # higher is better


@dataclass
class Search:
    """A resumed search first replays its recorded trials, whose runs are finished."""

    experiments: Experiments
    start: Start
    fresh_design: Design  # on which the finalists will run
    has_trial_limit: bool
    trials: list[Trial] = field(default_factory=list)
    entrants: list[Entrant] = field(default_factory=list)  # the trials that have a score
    ended_by: str | None = None

    def __post_init__(self) -> None:
        self.earlier = self.experiments.workspace.study
        self.started = now() - self.earlier.seconds
        self.start_params = self.start.complete({})

    @property
    def until(self) -> float:
        """The moment at which trials must end, so that the finalists can still run."""
        experiments, clock = self.experiments, self.experiments.clock
        if clock.minutes is None or not self.entrants:
            return clock.end
        configs = [one.config for one in self.list_finalists()]
        fresh = experiments.with_design(self.fresh_design)
        needed = 1.2 * fresh.seconds_anew(configs, self.fresh_design.replicates)
        least = 1.2 * fresh.seconds_anew(configs[:2], min(2, self.fresh_design.replicates))
        return clock.end - max(min(needed, CONFIRMING_SHARE * clock.seconds), least)

    def count_room(self) -> int:
        """Return how many more trials may start. If it is none, `ended_by` says why."""
        budget = self.start.config.tune
        room = budget.trials - len(self.trials) if self.has_trial_limit else 1_000_000
        is_replaying = len(self.trials) < len(self.earlier.trials)
        if room <= 0:
            self.end("the trial budget")
        elif budget.timeout and self.trials and not is_replaying and now() - self.started >= budget.timeout:
            self.end("tune.timeout")
        return 0 if self.ended_by else room

    def end(self, reason: str) -> None:
        self.ended_by = self.ended_by or reason

    def add(self, trial: Trial, config: Config | None) -> None:
        """Record and show a trial."""
        workspace, budget, metric = self.experiments.workspace, self.start.config.tune, self.experiments.metric
        self.trials.append(trial)
        workspace.runner.watcher.tried(self.trials, budget.trials if self.has_trial_limit else 0, metric)
        if config and trial.score is not None:
            self.entrants.append(Entrant(trial.params, config, direction(metric) * trial.score))
            if budget.target is not None and self.entrants[-1].merit >= direction(metric) * budget.target:
                self.end("tune.target")
        if len(self.trials) > len(self.earlier.trials):
            no_findings: dict[str, object] = {"status": "running", "leader": [], "finalists": [], "best": None}
            progress = {"trials": list(self.trials), "seconds": now() - self.started}
            workspace.study = workspace.study.model_copy(update=no_findings | progress).write()
        else:
            self.started = now() - self.earlier.seconds  # replaying costs no search time

    def list_finalists(self) -> list[Entrant]:
        """Return the starting config, and then the best trials."""
        finalists = {identify(self.start.config): Entrant(self.start_params, self.start.config, -math.inf)}
        for entrant in sorted(self.entrants, key=lambda entrant: -entrant.merit)[:FINALISTS]:
            finalists.setdefault(identify(entrant.config), entrant)
        return list(finalists.values())

    def ask_and_tell(self, searcher: Searcher) -> None:
        """Run the trials that a searcher asks for, until a budget ends."""
        sign, unaffordable = direction(self.experiments.metric), 0
        while room := self.count_room():
            # Under a clock, the first trial goes alone, since it tells how long the others will take.
            size = self.earlier.round_size if self.trials or self.experiments.clock.minutes is None else 1
            asked = [params for _ in range(min(size, room)) if (params := searcher.ask()) is not None]
            if not asked:
                self.end("running out of settings to try")
                return
            for params, (trial, config) in zip(asked, self._run_trials(asked)):
                searcher.tell(params, None if trial is None or trial.score is None else sign * trial.score)
                unaffordable = 0 if trial else unaffordable + 1
                if trial and not self.ended_by:
                    self.add(trial, config)
            if unaffordable >= MOST_UNAFFORDABLE or now() >= self.until:
                self.end("--minutes")

    def _run_trials(self, asked: list[Params]) -> list[tuple[Trial | None, Config | None]]:
        """Return each trial with its config. A trial is None if it would not end in time."""
        experiments, until, replicates = self.experiments, self.until, self.experiments.design.replicates
        # A failed trial left no finished run. It is taken from the record, so that a replay meets the same history.
        failed_before = [
            one for one in self.earlier.trials if one.status == "failed" and self.earlier.status != "failed"
        ]
        trials: dict[int, Trial] = {}
        configs: dict[int, Config] = {}
        for index, params in enumerate(asked):
            if failed := next((trial for trial in failed_before if trial.params == params), None):
                trials[index] = failed
                continue
            try:
                config = self.start.vary(params)
            except SettingError as error:
                trials[index] = Trial(params=params, score=None, status="failed", error=str(error))
                continue
            # No one trial may take most of the time that is left, since several quicker ones tell more.
            is_quick = experiments.can_afford([config], replicates, (now() + until) / 2)
            if not self.trials or (is_quick and experiments.can_afford([*configs.values(), config], replicates, until)):
                configs[index] = config
        try:
            experiments.train(list(configs.values()), replicates, until)
        except OutOfTime:  # keep the trials that did finish
            configs = {n: one for n, one in configs.items() if experiments.count_trained(one, replicates) == replicates}
        for index, arm in zip(configs, experiments.train(list(configs.values()), replicates, until)):
            trials[index] = describe_trial(asked[index], arm, arm.score(experiments.metric))
        return [(trials.get(index), configs.get(index)) for index in range(len(asked))]


def describe_trial(params: Params, arm: Arm, score: float) -> Trial:
    worst = min(arm.results, key=lambda result: ("failed", "diverged", "done").index(result.status))
    return Trial(
        params=params,
        score=score if worst.status == "done" and math.isfinite(score) else None,
        status=worst.status,
        error=worst.error,
        runs=[Path(result.path).name for result in arm.results],
    )
