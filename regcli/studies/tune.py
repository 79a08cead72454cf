"""Search settings, confirm the leaders on fresh seeds, and test the winner once."""

import math
import time
from pathlib import Path

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.metrics import direction
from regcli.config.load import vary
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.errors import SettingError, UserError, suggest
from regcli.execution.runner import Runner
from regcli.store import atomic
from regcli.store.records import Result
from regcli.store.studies import Finalist, Study, Trial, Winner
from regcli.studies.design import Design, fixed_metric, for_study, open_study, run_arms, save_findings
from regcli.studies.searchers import SEARCHERS, Searcher
from regcli.studies.space import Params, current, space_of

LEADERS = 3
FRESH_SEEDS = 1000  # added to the seeds of the search
SMALLEST_ROUND = 4  # fixed up to this many workers, so that such machines all search alike


def tune(runner: Runner, config: Config, method: str, seeds: int | None, margin: float | None) -> Study:
    if method not in SEARCHERS:
        raise UserError(f'--method: unknown method "{method}". {suggest(method, SEARCHERS)}')
    dataset = runner.dataset(config)
    design, config = for_study(config, dataset, seeds), fixed_metric(config, dataset)
    space = space_of(config, dataset)
    _refuse_idle_settings(runner, config, {key: axis.grid_values() for key, axis in space.items()})
    start = {key: current(config, key) for key in space}
    searcher = SEARCHERS[method](space, start, config.seed)
    # A trial is one run. But a small validation set cannot tell trials apart, so where runs are cheap it is all folds.
    cheap = config.data.folds or config.model.name in ("mlp", "polynomial")
    trial_design = Design(design.folds, design.folds) if design.folds and cheap else Design(1)

    with open_study(runner, "tune", config, design, method, space) as study:
        if study.method is None:
            round_size = searcher.round_size or max(SMALLEST_ROUND, runner.width)
            study = study.model_copy(update={"method": method, "round_size": round_size}).write()
        study = _search(runner, study, config, searcher, trial_design)
        return _confirm(runner, study, config, start, design, margin)


def _varied(runner: Runner, config: Config, params: Params) -> Config:
    return vary(config, params, runner.dataset(config).problem(config))


def _refuse_idle_settings(runner: Runner, config: Config, grid_values: dict[str, list[object]]) -> None:
    """A setting that changes nothing, at the start or at either end of the other settings, is a mistake."""
    corners = [{}, *({key: values[end] for key, values in grid_values.items()} for end in (0, -1))]
    for key, values in grid_values.items() if config.tune.space else ():
        if len(values) > 1 and not any(
            _differ(runner, config, *(corner | {key: values[end]} for end in (0, -1))) for corner in corners
        ):
            raise SettingError(f"tune.space.{key}", "this has no effect with this model and data.")


def _differ(runner: Runner, config: Config, one: Params, other: Params) -> bool:
    try:
        return _varied(runner, config, one) != _varied(runner, config, other)
    except SettingError:
        return True


def _search(runner: Runner, study: Study, config: Config, searcher: Searcher, design: Design) -> Study:
    budget, sign, recorded = config.tune, direction(study.metric), len(study.trials)
    trials: list[Trial] = []
    started, ended_by = time.monotonic() - study.seconds, None
    while not ended_by:
        replaying = len(trials) < recorded
        if len(trials) >= budget.trials:
            ended_by = "the trial budget"
        elif budget.timeout and trials and not replaying and time.monotonic() - started >= budget.timeout:
            ended_by = "tune.timeout"
        elif not (
            asked := [
                p
                for _ in range(min(study.round_size, budget.trials - len(trials)))
                if (p := searcher.ask()) is not None
            ]
        ):
            ended_by = "running out of settings to try"
        else:
            for trial in _tried(runner, study, config, asked, design):
                searcher.tell(trial.params, None if trial.score is None else sign * trial.score)
                trials.append(trial)
                runner.watcher.tried(trials, budget.trials, study.metric)
                if budget.target is not None and trial.score is not None and sign * trial.score >= sign * budget.target:
                    ended_by = "tune.target"
                    break
            if len(trials) > recorded:
                progress = {
                    "status": "running",
                    "leader": [],
                    "trials": list(trials),
                    "seconds": time.monotonic() - started,
                }
                study = study.model_copy(update=progress).write()
            else:
                started = time.monotonic() - study.seconds  # replaying costs no search time
    return study.model_copy(update={"trials": trials, "ended_by": ended_by})


def _tried(runner: Runner, study: Study, config: Config, asked: list[Params], design: Design) -> list[Trial]:
    # A failed trial left no finished run. It is taken from the record, so that a replay meets the same history.
    trials = {
        n: t
        for n, params in enumerate(asked)
        for t in study.trials
        if t.status == "failed" and t.params == params and study.status != "failed"
    }
    configs = {}
    for number, params in enumerate(asked):
        try:
            if number not in trials:
                configs[number] = _varied(runner, config, params)
        except SettingError as error:
            trials[number] = Trial(params=params, score=None, status="failed", error=str(error))
    for number, results in zip(configs, run_arms(runner, study, design, list(configs.values()))):
        worst = min(results, key=lambda result: ("failed", "diverged", "done").index(result.status))
        score = Arm(results).score(study.metric) if worst.status == "done" else math.nan
        runs = [Path(result.path).name for result in results]
        trials[number] = Trial(
            params=asked[number],
            score=score if math.isfinite(score) else None,
            status=worst.status,
            error=worst.error,
            runs=runs,
        )
    return [trials[number] for number in range(len(asked))]


def _confirm(
    runner: Runner, study: Study, config: Config, start: Params, design: Design, margin: float | None
) -> Study:
    """The best of many trials is partly luck. Fresh seeds take out the seeds' share of it, and test data the rest."""
    metric = study.metric
    scored = sorted((t for t in study.trials if t.score is not None), key=lambda t: -direction(metric) * (t.score or 0))
    errors = list(dict.fromkeys(trial.error for trial in study.trials if trial.error))
    if not scored:
        return save_findings(study, [], None, errors=errors)
    entrants = {repr(config): (start, config)}
    for trial in scored[:LEADERS]:
        entrants.setdefault(repr(varied := _varied(runner, config, trial.params)), (trial.params, varied))
    params, configs = zip(*entrants.values())
    runner.watcher.say(f"Running the leaders and the starting config on {design.replicates} fresh seeds.")
    results: list[list[Result]] = run_arms(runner, study, design, configs, FRESH_SEEDS)
    arms = [Arm(some) for some in results]
    winner = rank_arms(arms, metric)[0]

    file = Path(study.path) / "best.yaml"
    atomic.write(file, write_yaml({key: value for key, value in configs[winner].document().items() if key != "tune"}))
    has_test = bool(results[winner][0].examples.get("test"))
    judged, judged_start = (Arm(results[number], "test" if has_test else "val") for number in (winner, 0))
    best = Winner(
        params=params[winner],
        config=str(file),
        val=arms[winner].score(metric),
        test=judged.score(metric) if has_test else None,
        optimistic=not has_test,
        start=judged_start.score(metric),
        gain=judged.against(judged_start, metric, margin, 1 if has_test else len(study.trials)) if winner else None,
    )
    finalists = [
        Finalist(params=p, val=arm.score(metric), is_start=not n) for n, (p, arm) in enumerate(zip(params, arms))
    ]
    return save_findings(study, results, arms[winner], best=best, finalists=finalists, errors=errors)
