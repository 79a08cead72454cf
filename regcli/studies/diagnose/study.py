"""The steps of a diagnosis, in their order, and the share of the budget that each may take."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from regcli.analysis.evidence import ErrorScale
from regcli.config.schema import Config
from regcli.execution.runner import Runner
from regcli.store.diagnosis import (
    DiagnosisFindings,
    Subset,
)
from regcli.store.folder import RunFolder, folder_name
from regcli.store.records import Result
from regcli.store.studies import Arguments, DiagnosisStudy
from regcli.store.suspects import write_suspects
from regcli.studies.climb import Climb, overfits
from regcli.studies.clock import Clock, OutOfTime, now
from regcli.studies.design import study_design
from regcli.studies.diagnose.baseline import train_baseline
from regcli.studies.diagnose.examples import ExampleChecks, check_examples
from regcli.studies.diagnose.findings import Measurements, conclude
from regcli.studies.diagnose.measurements import forecast_more_data, measure_columns, measure_scale
from regcli.studies.diagnose.options import FEWEST_CONFIRMING, confirm, drop_slow_steps, holds_at_full_size
from regcli.studies.experiments import GRACE, Experiments, open_experiments
from regcli.studies.moves import Recipes, leave_out_columns, list_moves
from regcli.studies.workspace import format_best_config, open_study

BASELINE_SHARE, URGENT_SHARE, RECIPE_SHARE, PRETRAINED_SHARE = 0.08, 0.15, 0.2, 0.5
EXAMPLES_SHARE, CURVE_SHARE, COLUMNS_SHARE = 0.06, 0.12, 0.03
MOVES_SHARE, EMBEDDING_SHARE = 0.3, 0.25
# The least share allows for runs that turn out slower than expected.
LEAST_CONFIRMING_SHARE, MOST_CONFIRMING_SHARE = 0.18, 0.25


def diagnose(
    runner: Runner, config: Config, clock: Clock, recipes: Recipes, related: Sequence[Path] = ()
) -> DiagnosisFindings:
    """Run or resume a diagnosis, or return a finished one. Finished runs in the `related` folders are reused."""
    design = study_design(config, runner.dataset(config), None)
    dataset = runner.dataset(design.replicate(config, 0))
    arguments = Arguments(minutes=clock.minutes)
    with open_study(runner, DiagnosisStudy, config, design, arguments) as workspace:
        study = workspace.study
        if study.diagnosis and study.diagnosis.minutes == arguments.minutes:
            runner.watcher.say("This diagnosis had finished before; --fresh or more --minutes runs it again.")
            return study.diagnosis
        resumed_subset = None if study.diagnosis else study.subset
        workspace.study = study.model_copy(update={"status": "running", "subset": resumed_subset, "diagnosis": None})
        workspace.study.write()
        if not runner.options.fresh:
            folds = folder_name(config, dataset.data_id, "folds")
            workspace.related += [*related, runner.options.runs, runner.options.runs / folds]

        with open_experiments(workspace, design, clock) as experiments:
            climb = Climb(experiments, dataset)
            scale = measure_scale(config, dataset)
            found = _run_experiments(climb, config, scale, recipes, resumed_subset)
        own_run = _find_own_run(runner, config, workspace.related)
        findings = conclude(climb, config, scale, found, own_run)

        write_suspects(Path(study.path), found.examples.suspects, found.examples.images)
        best_config, best_arm = config, found.arm
        if found.confirmation and findings.recommended:
            best_config, best_arm = found.confirmation.tested.config, found.confirmation.tested.arm
        # Runs on a subset are not fit to predict with.
        leader = [Path(result.path).name for result in best_arm.results] if best_arm and not found.subset else []
        summary = {"status": "done", "diagnosis": findings, "leader": leader, "replicates": climb.replicates}
        summary["errors"] = list(dict.fromkeys(workspace.errors))
        workspace.study.model_copy(update=summary).write(format_best_config(best_config))
        return findings


def _run_experiments(
    climb: Climb, config: Config, scale: ErrorScale, recipes: Recipes, subset: Subset | None
) -> Measurements:
    experiments, dataset = climb.experiments, climb.dataset
    clock, say = experiments.clock, experiments.runner.watcher.say

    def find_last_moment() -> float:
        """Return the moment from which the time is kept for confirming the best change so far."""
        leader = max(found.tested, key=lambda one: one.merit, default=None)
        pair = [config, leader.config if leader else config]
        counts = (2 * experiments.design.round_size, FEWEST_CONFIRMING)
        wanted, least = (1.3 * experiments.seconds_anew(pair, count) for count in counts)
        share = min(max(wanted / clock.seconds, LEAST_CONFIRMING_SHARE), MOST_CONFIRMING_SHARE)
        return clock.end - max(share * clock.seconds, least + GRACE * clock.seconds)

    def allow(share_of_budget: float) -> float:
        return min(clock.allow(share_of_budget), find_last_moment())

    def allow_of_rest(share: float) -> float:
        return now() + share * (find_last_moment() - now())

    say("Training the given config.")
    baseline = train_baseline(experiments, config, dataset, subset)
    found = Measurements(baseline.arm, baseline.subset)
    if not found.arm:
        say("Checking the labels and the split.")
        found.examples = _check_examples(experiments, config, None, clock.end)
        return found
    # A whole round of folds, if there is time, so that the config's own score covers all the data.
    with suppress(OutOfTime):
        replicates = experiments.count_affordable([config], experiments.design.round_size, allow(BASELINE_SHARE))
        (found.arm,) = experiments.train([config], max(replicates, len(found.arm.results)), allow(BASELINE_SHARE))
    moves = [*leave_out_columns(config, dataset), *list_moves(config, dataset, overfits(found.arm))]
    climb.choose_replicates(config, moves, MOVES_SHARE)
    with suppress(OutOfTime):
        (found.arm,) = experiments.train([config], max(climb.replicates, len(found.arm.results)), allow(BASELINE_SHARE))

    found.tested += climb.try_moves(config, [move for move in moves if move.is_urgent], allow(URGENT_SHARE))
    for recipe in recipes(config, dataset):
        share = PRETRAINED_SHARE if recipe.changes.get("model.pretrained") else RECIPE_SHARE
        found.tested += climb.try_moves(config, [recipe], allow(share))

    say("Checking the labels and the split.")
    frozen = next((one for one in (config, *(one.config for one in found.tested)) if one.model.freeze), None)
    found.examples = _check_examples(experiments, config, frozen, allow(EMBEDDING_SHARE))
    say("Training on subsets, to see what more data would buy.")
    replicates = len(found.arm.results)
    found.curve, found.more_data = forecast_more_data(
        experiments, config, dataset, scale, replicates, allow(CURVE_SHARE), find_last_moment()
    )
    found.columns = measure_columns(experiments, config, dataset, replicates, allow(COLUMNS_SHARE))

    say("Trying changes one at a time.")
    found.tested += climb.try_moves(config, [move for move in moves if not move.is_urgent], allow_of_rest(0.6))
    found.tested = climb.fit_strengths(config, found.tested, allow_of_rest(0.4))
    is_trusted = partial(holds_at_full_size, given=config, subset=found.subset)
    if not climb.pick(list(filter(is_trusted, found.tested))):  # with nothing to combine, other moves get the time
        late = [move for move in moves if move.name in climb.untried and not climb.untried[move.name].reason]
        found.tested += climb.try_moves(config, late, allow_of_rest(1))
    say("Combining the changes that gain.")
    found.steps = drop_slow_steps(experiments, config, climb.combine(found.tested, allow_of_rest(1), is_trusted))
    if found.steps:
        say("Confirming the result on fresh seeds.")
        found.confirmation = confirm(experiments, config, found.steps)
    return found


def _check_examples(experiments: Experiments, config: Config, frozen: Config | None, until: float) -> ExampleChecks:
    """Check the examples. Images are judged by the features of the `frozen` config's backbone, if ready by then."""
    run = experiments.design.replicate(frozen or config, 0)
    embeddings = experiments.embed(run, until) if frozen else None
    seconds = EXAMPLES_SHARE * experiments.clock.seconds
    if experiments.clock.left < seconds:
        return ExampleChecks()
    return check_examples(run, experiments.runner.dataset(run), embeddings, seconds)


def _find_own_run(runner: Runner, config: Config, folders: Sequence[Path]) -> Result | None:
    """Return the run that `regcli train` made of this very config, if there is one."""
    name = folder_name(config, runner.dataset(config).data_id)
    finished = (run for folder in folders if (run := RunFolder(folder / name)).finished)
    return next((run.read_result() for run in finished), None)
