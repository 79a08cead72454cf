"""A search: try settings, run the best ones again on fresh seeds, and test the winner once."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from regcli.analysis.arms import Arm, default_margin, rank_arms
from regcli.config.schema import Config
from regcli.errors import SettingError, UserError, suggest
from regcli.execution.runner import Runner
from regcli.store.studies import BEST_CONFIG_FILE, Arguments, Finalist, Params, SearchStudy, Study, Winner
from regcli.studies.clock import Clock, OutOfTime
from regcli.studies.design import FRESH_SEEDS, Design, fix_metric, require_common_metric, study_design
from regcli.studies.experiments import open_experiments
from regcli.studies.guided import list_hints, search_guided
from regcli.studies.moves import Recipes
from regcli.studies.search import Entrant, Search, Start
from regcli.studies.searchers import SEARCHERS, Searcher, Twiddle
from regcli.studies.space import search_space
from regcli.studies.workspace import format_best_config, open_study

METHODS = ("guided", *SEARCHERS)
SMALLEST_ROUND = 4  # trials that are open at once; fixed, so that all machines with up to 4 workers search alike
UNLIMITED_TRIALS = 100_000
MOST_CONFIRMING = 20  # replicates, with which the time that a search leaves over is filled


def tune(
    runner: Runner, config: Config, method: str, seeds: int | None, margin: float | None, clock: Clock, recipes: Recipes
) -> SearchStudy:
    if method not in METHODS:
        raise UserError(f'--method: unknown method "{method}". {suggest(method, METHODS)}')
    dataset = runner.dataset(config)
    design, config = study_design(config, dataset, seeds), fix_metric(config, dataset)
    start = Start(config, dataset, search_space(config, dataset))
    _check_space(start)
    # A trial is one run. But a small validation set cannot tell trials apart, so where runs are cheap it is all folds.
    is_cheap = config.data.folds or config.model.name in ("mlp", "polynomial")
    trial_design = Design(design.folds, design.folds) if design.folds and is_cheap else Design(1)
    budget, minutes = config.tune, clock.minutes
    has_trial_limit = minutes is None or "trials" in budget.model_fields_set
    arguments = Arguments(
        seeds=design.replicates,
        minutes=minutes,
        trials=budget.trials if has_trial_limit else UNLIMITED_TRIALS,
        timeout=budget.timeout,
        target=budget.target,
        margin=margin,
    )

    with open_study(runner, SearchStudy, config, design, arguments, method, repr(start.space)) as workspace:
        stored = Study.read(Path(workspace.study.path))
        if minutes and isinstance(stored, SearchStudy) and stored.status == "done" and stored.arguments == arguments:
            runner.watcher.say("This search had finished before; more --minutes extend it.")
            return stored  # a replay would take less time, and so go further

        with open_experiments(workspace, trial_design, clock) as experiments:
            if workspace.study.method is None:
                fixed_size = SEARCHERS.get(method, Searcher).round_size
                round_size = fixed_size or max(SMALLEST_ROUND, experiments.runner.width)
                workspace.study = workspace.study.model_copy(
                    update={"method": method, "round_size": round_size}
                ).write()
            search = Search(experiments, start, replace(design, seed_offset=FRESH_SEEDS), has_trial_limit)
            if method == "guided":
                search_guided(search, recipes)
            else:
                searcher = SEARCHERS[method](start.space, start.complete({}), config.seed, start.complete)
                if isinstance(searcher, Twiddle) and not budget.space:
                    searcher.hints = list_hints(start)
                search.ask_and_tell(searcher)
            return _confirm(search, margin, fills_time=seeds is None and search.ended_by == "--minutes")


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


def _confirm(search: Search, margin: float | None, fills_time: bool) -> SearchStudy:
    """Pick and judge the winner. The best of many trials is partly luck, which fresh seeds and test data remove."""
    workspace, metric = search.experiments.workspace, search.experiments.metric
    if not search.trials:
        raise UserError("--minutes: not one trial could finish in this time. Give more minutes, or a smaller config.")
    study = workspace.study.model_copy(update={"trials": search.trials, "ended_by": search.ended_by})
    workspace.errors = [trial.error for trial in study.trials if trial.error]
    if all(trial.score is None for trial in search.trials):
        return workspace.save_findings(study, None)
    entrants, arms = _run_finalists(search, fills_time)
    winner = rank_arms(arms, metric)[0]
    if not _beats_start(arms[winner], arms[0], metric, margin):
        winner = 0

    has_test = bool(arms[winner].results[0].examples.get("test"))
    judged, judged_start = (Arm(arms[index].results, "test" if has_test else "val") for index in (winner, 0))
    comparisons = 1 if has_test else len(study.trials)
    best = Winner(
        params=entrants[winner].params,
        config=str(Path(study.path) / BEST_CONFIG_FILE),
        val=arms[winner].score(metric),
        test=judged.score(metric) if has_test else None,
        optimistic=not has_test,
        start=judged_start.score(metric),
        gain=judged.against(judged_start, metric, margin, comparisons) if winner else None,
    )
    finalists = [
        Finalist(params=entrant.params, val=arm.score(metric), is_start=index == 0)
        for index, (entrant, arm) in enumerate(zip(entrants, arms))
    ]
    findings = study.model_copy(update={"best": best, "finalists": finalists, "replicates": len(arms[winner].results)})
    return workspace.save_findings(findings, arms[winner], format_best_config(entrants[winner].config))


def _run_finalists(search: Search, fills_time: bool) -> tuple[list[Entrant], list[Arm]]:
    """Return the starting config and the best trials, with their runs on fresh seeds if there is time for any."""
    fresh, end = search.experiments.with_design(search.fresh_design), search.experiments.clock.end
    entrants, wanted = search.list_finalists(), search.fresh_design.replicates
    while len(entrants) > 2 and fresh.count_affordable([one.config for one in entrants], wanted, end) < min(wanted, 3):
        entrants.pop()
    configs = [one.config for one in entrants]
    fresh.runner.watcher.say("Running the best trials and the starting config on fresh seeds.")
    if arms := fresh.train_in_rounds(configs, max(wanted, MOST_CONFIRMING * fills_time), wanted, fewest=1):
        return entrants, arms
    fresh.runner.watcher.say("There was no time for fresh seeds, so the trials' own runs decide.")
    for replicates in range(search.experiments.design.replicates, 0, -1):
        with suppress(OutOfTime):
            return entrants, search.experiments.train(configs, replicates, -math.inf)
    raise UserError("--minutes: the starting config could not be trained in this time. Give more minutes.")


def _beats_start(arm: Arm, start: Arm, metric: str, margin: float | None) -> bool:
    """Return whether a finalist's lead on validation data is more than the noise that ranks equal configs."""
    if start.diverged > arm.diverged:
        return True
    gain = arm.gain_over(start, metric)
    negligible = default_margin(metric, start.score(metric)) if margin is None else margin
    return gain.mean > max(gain.standard_error, negligible / 4)
