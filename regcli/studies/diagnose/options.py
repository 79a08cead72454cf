"""From the moves that were tried to the advice: each option's verdict, and the winner confirmed on fresh seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regcli.analysis.arms import Arm, default_margin
from regcli.analysis.statistics import paired_effect, pool_seed_variances, step_down
from regcli.config.schema import Config
from regcli.store.diagnosis import Option, Recommendation, Subset
from regcli.store.studies import Effect
from regcli.studies.climb import FEWEST_REPLICATES, Tested, join_moves, pick_best_strengths
from regcli.studies.design import FRESH_SEEDS
from regcli.studies.experiments import Experiments
from regcli.studies.moves import overrides_between

FEWEST_CONFIRMING, MOST_CONFIRMING = 3, 20  # replicates
# One-sided levels, as numbers of comparisons. The direction of a confirmation is known before it runs.
AT_95_PERCENT, AT_90_PERCENT = 0.5, 0.25


@dataclass(frozen=True)
class Confirmation:
    """The combined config against the given one, on seeds that had no part in choosing it."""

    tested: Tested
    option: Option
    recommendation: Recommendation | None  # None if the gain did not hold


def judge_options(start: Config, tested: Sequence[Tested], metric: str) -> list[Option]:
    """Return the best strength of each move, with intervals that allow for the number of moves."""
    chosen = pick_best_strengths(tested)
    gains = [replace(one.gain, candidates=sum(other.move.name == one.move.name for other in tested)) for one in chosen]
    gains = pool_seed_variances(gains, len(gains))
    options = []
    for one, gain, comparisons in zip(chosen, gains, step_down(gains, [1.0] * len(gains))):
        effect = paired_effect(gain, default_margin(metric, one.reference.score(metric)), comparisons)
        options.append(Option(**dict(effect), text=one.move.text, overrides=overrides_between(start, one.config)))
    return sorted(options, key=lambda option: -option.mean if math.isfinite(option.mean) else math.inf)


def holds_at_full_size(one: Tested, given: Config, subset: Subset | None) -> bool:
    """Return whether a gain on the subset can be trusted for full runs.

    Fewer examples favour regularizers, and fewer steps favour whatever learns faster. Neither explains the gain from
    undoing a setting that is far from usual, or from a pretrained model.
    """
    if subset is None or (one.config.model.pretrained and not given.model.pretrained):
        return True
    examples, epochs = subset.examples / subset.full_examples, subset.epochs / subset.full_epochs
    if one.move.is_urgent or examples * epochs >= 0.5:
        return True
    if one.move.aim == "regularize":
        return examples >= 0.5
    return one.move.aim == "recipe" and epochs == 1


def drop_slow_steps(experiments: Experiments, start: Config, steps: list[Tested]) -> list[Tested]:
    """Return the steps without the last ones, if those make the config too slow to confirm in the time that is left."""
    while steps[1:] and experiments.seconds_anew([start, steps[-1].config], FEWEST_CONFIRMING) > experiments.clock.left:
        steps = steps[:-1]
    return steps


def confirm(experiments: Experiments, start: Config, steps: Sequence[Tested]) -> Confirmation | None:
    """Train the given and the combined config again, for as long as there is time. Return None if there is none."""
    fresh = experiments.with_design(replace(experiments.design, seed_offset=FRESH_SEEDS))
    configs, metric = [start, steps[-1].config], experiments.metric
    most = MOST_CONFIRMING if fresh.design.folds else MOST_CONFIRMING // 2
    arms = fresh.train_in_rounds(configs, most, fresh.design.round_size, FEWEST_REPLICATES)
    if arms is None:
        return None

    reference, arm = arms
    effect = arm.against(reference, metric, None, 1)
    move = join_moves([step.move for step in steps])
    tested = Tested(move, start, configs[1], arm, reference, arm.gain_over(reference, metric))
    text, overrides = move.text, overrides_between(*configs)
    option = Option(**dict(effect), text=text, overrides=overrides, confirmed=True)
    if arm.diverged or not _is_confirmed(effect, tested, metric):
        return Confirmation(tested, option, None)
    test = None
    if arm.results[0].examples.get("test"):
        test = Arm(arm.results, "test").against(Arm(reference.results, "test"), metric, None, 1)
    return Confirmation(tested, option, Recommendation(text=text, overrides=overrides, val=effect, test=test))


def _is_confirmed(effect: Effect, tested: Tested, metric: str) -> bool:
    """A gain must be too large to be negligible, and clear in the metric or, where that is too coarse, in the loss."""
    margin = default_margin(metric, tested.reference.score(metric))
    if not effect.mean >= margin / 2:
        return False
    if tested.gain.interval(AT_90_PERCENT)[0] > 0:
        return True
    return tested.gain.mean >= tested.gain.standard_error / 2 and tested.loss_gain.interval(AT_95_PERCENT)[0] > 0
