"""A search: try settings, run the best ones again on fresh seeds, and test the winner once."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.metrics import direction
from regcli.config.load import change, vary
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.errors import SettingError, UserError, suggest
from regcli.execution.runner import Runner
from regcli.regularizers.base import Problem
from regcli.store.records import Result
from regcli.store.studies import BEST_CONFIG_FILE, Arguments, Finalist, Params, SearchStudy, Trial, Winner
from regcli.studies.design import FRESH_SEEDS, Design, fix_metric, require_common_metric, study_design
from regcli.studies.searchers import SEARCHERS, Searcher
from regcli.studies.space import Space, current_value, search_space
from regcli.studies.workspace import Workspace, open_study

FINALISTS = 3
SMALLEST_ROUND = 4  # trials that are open at once; fixed, so that all machines with up to 4 workers search alike


@dataclass(frozen=True)
class Start:
    """The config that a search starts from, and the space in which it moves."""

    config: Config
    problem: Problem
    space: Space

    def vary(self, params: Params) -> Config:
        return vary(self.config, params, self.problem)

    def complete(self, changes: Params) -> Params:
        """Return a value for every key of the space. A default that `changes` does not set follows the changes."""
        try:
            changed = change(self.config, changes)
        except SettingError:  # the trial will fail with this error
            changed = self.config
        return {key: changes[key] if key in changes else current_value(changed, key) for key in self.space}


def tune(runner: Runner, config: Config, method: str, seeds: int | None, margin: float | None) -> SearchStudy:
    if method not in SEARCHERS:
        raise UserError(f'--method: unknown method "{method}". {suggest(method, SEARCHERS)}')
    dataset = runner.dataset(config)
    design, config = study_design(config, dataset, seeds), fix_metric(config, dataset)
    start = Start(config, dataset.problem(config), search_space(config, dataset))
    _check_space(start)
    searcher = SEARCHERS[method](start.space, start.complete({}), config.seed, start.complete)
    # A trial is one run. But a small validation set cannot tell trials apart, so where runs are cheap it is all folds.
    is_cheap = config.data.folds or config.model.name in ("mlp", "polynomial")
    trial_design = Design(design.folds, design.folds) if design.folds and is_cheap else Design(1)
    budget = config.tune
    arguments = Arguments(
        seeds=design.replicates, trials=budget.trials, timeout=budget.timeout, target=budget.target, margin=margin
    )

    with open_study(runner, SearchStudy, config, design, arguments, method, repr(start.space)) as workspace:
        if workspace.study.method is None:
            round_size = searcher.round_size or max(SMALLEST_ROUND, runner.width)
            workspace.study = workspace.study.model_copy(update={"method": method, "round_size": round_size}).write()
        study = _search(workspace, start, searcher, trial_design)
        return _confirm(workspace, study, start, replace(design, seed_offset=FRESH_SEEDS), margin)


def _check_space(start: Start) -> None:
    """Refuse a key of the user's space that changes nothing, at the start or at either end of the other keys."""
    if not start.config.tune.space:
        return
    grids = {key: axis.grid_values() for key, axis in start.space.items()}
    corners = [{}, *({key: values[end] for key, values in grids.items()} for end in (0, -1))]

    def differ(one: Params, other: Params) -> bool:
        try:
            return start.vary(one) != start.vary(other)
        except SettingError:
            return True

    for key, values in grids.items():
        require_common_metric(start.config, key)
        if len(values) > 1 and not any(differ(at | {key: values[0]}, at | {key: values[-1]}) for at in corners):
            raise SettingError(f"tune.space.{key}", "this has no effect with this model and data. Remove it.")


def _search(workspace: Workspace[SearchStudy], start: Start, searcher: Searcher, design: Design) -> SearchStudy:
    """Run trials until a budget ends. A resumed search first replays its recorded trials, whose runs are finished."""
    study, budget = workspace.study, start.config.tune
    sign, recorded = direction(study.metric), len(study.trials)
    trials: list[Trial] = []
    started, ended_by = time.monotonic() - study.seconds, None
    while not ended_by:
        if len(trials) >= budget.trials:
            ended_by = "the trial budget"
            break
        is_replaying = len(trials) < recorded
        if budget.timeout and trials and not is_replaying and time.monotonic() - started >= budget.timeout:
            ended_by = "tune.timeout"
            break
        proposals = [searcher.ask() for _ in range(min(study.round_size, budget.trials - len(trials)))]
        asked = [params for params in proposals if params is not None]
        if not asked:
            ended_by = "running out of settings to try"
            break
        for trial in _run_trials(workspace, start, asked, design):
            searcher.tell(trial.params, None if trial.score is None else sign * trial.score)
            trials.append(trial)
            workspace.runner.watcher.tried(trials, budget.trials, study.metric)
            if budget.target is not None and trial.score is not None and sign * trial.score >= sign * budget.target:
                ended_by = "tune.target"
                break
        if len(trials) > recorded:
            no_findings: dict[str, object] = {"status": "running", "leader": [], "finalists": [], "best": None}
            progress = {"trials": list(trials), "seconds": time.monotonic() - started}
            study = study.model_copy(update=no_findings | progress).write()
        else:
            started = time.monotonic() - study.seconds  # replaying costs no search time
    return study.model_copy(update={"trials": trials, "ended_by": ended_by})


def _run_trials(workspace: Workspace[SearchStudy], start: Start, asked: list[Params], design: Design) -> list[Trial]:
    # A failed trial left no finished run. It is taken from the record, so that a replay meets the same history.
    study = workspace.study
    failed_before = [trial for trial in study.trials if trial.status == "failed" and study.status != "failed"]
    trials: dict[int, Trial] = {}
    configs: dict[int, Config] = {}
    for index, params in enumerate(asked):
        if failed := next((trial for trial in failed_before if trial.params == params), None):
            trials[index] = failed
            continue
        try:
            configs[index] = start.vary(params)
        except SettingError as error:
            trials[index] = Trial(params=params, score=None, status="failed", error=str(error))
    for index, results in zip(configs, workspace.run_arms(list(configs.values()), design, more=True)):
        trials[index] = _score_trial(asked[index], results, study.metric)
    return [trials[index] for index in range(len(asked))]


def _score_trial(params: Params, results: list[Result], metric: str) -> Trial:
    worst = min(results, key=lambda result: ("failed", "diverged", "done").index(result.status))
    score = Arm(results).score(metric) if worst.status == "done" else math.nan
    return Trial(
        params=params,
        score=score if math.isfinite(score) else None,
        status=worst.status,
        error=worst.error,
        runs=[Path(result.path).name for result in results],
    )


def _confirm(
    workspace: Workspace[SearchStudy], study: SearchStudy, start: Start, design: Design, margin: float | None
) -> SearchStudy:
    """Pick and judge the winner. The best of many trials is partly luck, which fresh seeds and test data remove."""
    metric = study.metric
    workspace.errors = [trial.error for trial in study.trials if trial.error]
    scored = [trial for trial in study.trials if trial.score is not None]
    if not scored:
        return workspace.save_findings(study, None)
    scored.sort(key=lambda trial: -direction(metric) * (trial.score or 0))
    entrants = {_identify(start.config): (start.complete({}), start.config)}
    for trial in scored[:FINALISTS]:
        varied = start.vary(trial.params)
        entrants.setdefault(_identify(varied), (trial.params, varied))
    params, configs = zip(*entrants.values())
    workspace.runner.watcher.say(f"Running the best trials and the starting config on {design.replicates} fresh seeds.")
    results = workspace.run_arms(configs, design, more=True)
    arms = [Arm(some) for some in results]
    winner = rank_arms(arms, metric)[0]

    has_test = bool(results[winner][0].examples.get("test"))
    judged, judged_start = (Arm(results[index], "test" if has_test else "val") for index in (winner, 0))
    comparisons = 1 if has_test else len(study.trials)
    best = Winner(
        params=params[winner],
        config=str(Path(study.path) / BEST_CONFIG_FILE),
        val=arms[winner].score(metric),
        test=judged.score(metric) if has_test else None,
        optimistic=not has_test,
        start=judged_start.score(metric),
        gain=judged.against(judged_start, metric, margin, comparisons) if winner else None,
    )
    finalists = [
        Finalist(params=params[index], val=arm.score(metric), is_start=index == 0) for index, arm in enumerate(arms)
    ]
    document = {section: value for section, value in configs[winner].document().items() if section != "tune"}
    findings = study.model_copy(update={"best": best, "finalists": finalists})
    return workspace.save_findings(findings, arms[winner], write_yaml(document))


def _identify(config: Config) -> str:
    """Return a key that is equal for configs that train alike, whether a value was written or is a default."""
    return repr(config.model_copy(update={"from_defaults": ()}))
