"""Training the given config, or a smaller stand-in for it where the budget is too short."""

import math
from dataclasses import dataclass
from functools import partial

from regcli.analysis.arms import Arm
from regcli.config.load import change
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import UserError
from regcli.store.diagnosis import Subset
from regcli.studies.climb import FEWEST_REPLICATES
from regcli.studies.clock import OutOfTime
from regcli.studies.experiments import Experiments, SlowBackbone

FEWEST_RUNS, RUNS_WANTED = 18, 32  # that the budget must hold, and that a subset is cut to
FEWEST_EXAMPLES, EXAMPLES_PER_CLASS = 400, 20  # below these, epochs are cut instead of examples
LAST_RESORT_EXAMPLES = 64
ATTEMPTS = 3
FEATURES_SHARE = 0.6  # of the budget, which a frozen backbone may take to see every image once


@dataclass(frozen=True)
class Baseline:
    arm: Arm | None  # None if not even a small stand-in could be trained in time
    subset: Subset | None


def train_baseline(experiments: Experiments, config: Config, dataset: Dataset, subset: Subset | None) -> Baseline:
    """Train the config's first replicates. If they are too slow, find a subset that fits and make it the default."""
    clock, few = experiments.clock, min(FEWEST_REPLICATES, experiments.design.replicates)
    if (
        experiments.can_stack(config)
        and experiments.seconds([config], experiments.design.round_size) < clock.seconds / 10
    ):
        few = experiments.design.round_size  # a stack of them takes hardly longer
    for _ in range(ATTEMPTS):
        if subset:
            experiments.shrink = partial(_shrink, given=config, subset=subset, metric=experiments.metric)
            experiments.workspace.study = experiments.workspace.study.model_copy(update={"subset": subset}).write()
        share = FEATURES_SHARE if config.model.freeze else 0.25
        try:
            (arm,) = experiments.train([config], few, clock.allow(share), few * clock.seconds / FEWEST_RUNS)
        except SlowBackbone as error:  # fewer epochs would not help
            needs = subset or _describe_full_size(config, dataset, error.needed, 1.5 * error.needed / FEATURES_SHARE)
            held_out = len(dataset.val) + len(dataset.test)
            examples = int((needs.examples + held_out) * 0.7 * FEATURES_SHARE * clock.left / error.needed) - held_out
            if examples < LAST_RESORT_EXAMPLES:
                return Baseline(None, needs)
            subset = needs.model_copy(update={"examples": min(examples, needs.examples)})
            continue
        except OutOfTime as error:
            # With no speed measured, all that is known is that the runs took longer than they were given.
            seconds = (error.needed if math.isfinite(error.needed) else 4 * share * clock.seconds) / few
        else:
            if failed := next((result.error for result in arm.results if result.status == "failed"), None):
                raise UserError(failed)
            seconds = experiments.seconds_anew([config], experiments.design.round_size) / experiments.design.round_size
            if subset or seconds <= clock.seconds / FEWEST_RUNS or clock.left < 0.3 * clock.seconds:
                return Baseline(arm, subset)
        subset = subset or _describe_full_size(config, dataset, seconds, RUNS_WANTED * seconds)
        if clock.left < 0.3 * clock.seconds:
            break
        subset = _cut(subset, dataset, min(0.7, clock.left / RUNS_WANTED / seconds))
    return Baseline(None, subset)


def _describe_full_size(config: Config, dataset: Dataset, run_seconds: float, seconds_needed: float) -> Subset:
    return Subset(
        examples=len(dataset.train),
        epochs=config.train.epochs,
        full_examples=len(dataset.train),
        full_epochs=config.train.epochs,
        run_seconds=run_seconds,
        minutes_needed=float(f"{math.ceil(seconds_needed / 6) / 10:.2g}"),
    )


def _cut(subset: Subset, dataset: Dataset, share: float) -> Subset:
    """Return a smaller subset, whose runs take this share of the time."""

    def work(examples: float, epochs: float) -> float:
        """A training example costs three forward passes, and the evaluation after each epoch one for each example."""
        return epochs * (3 * examples + min(examples, len(dataset.train_sample)) + len(dataset.val))

    wanted = share * work(subset.examples, subset.epochs)
    floor = max(FEWEST_EXAMPLES, EXAMPLES_PER_CLASS * dataset.preprocessing.outputs, len(dataset.val) // 3)
    examples = subset.examples
    while examples > floor and work(examples, subset.epochs) > wanted:
        examples = max(floor, int(0.9 * examples))
    epochs = max(1, min(subset.epochs, round(wanted / work(examples, 1))))
    while examples > LAST_RESORT_EXAMPLES and work(examples, epochs) > 1.5 * wanted:
        examples = int(0.9 * examples)
    return subset.model_copy(update={"examples": examples, "epochs": epochs})


def _shrink(config: Config, given: Config, subset: Subset, metric: str) -> Config:
    """Return a config on the subset. A candidate with a frozen backbone keeps its epochs, which are cheap."""
    changes: dict[str, object] = {}
    if subset.examples < subset.full_examples:
        # A subset may have other class shares, which must not change the metric.
        changes = {"data.limit": min(subset.examples, config.data.limit or subset.examples), "train.metric": metric}
    if given.model.freeze or not config.model.freeze:
        changes["train.epochs"] = max(1, round(config.train.epochs * subset.epochs / subset.full_epochs))
    return change(config, changes)
