"""Measuring several effects together, with replicates added in stages until the verdicts are settled.

Each look at the results spends a fixed share of the error rate, so the verdicts stay valid wherever the process stops.
Nothing here trains or reads a clock: the caller supplies the arms.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from regcli.analysis.arms import Arm, default_margin
from regcli.analysis.metrics import COUNTING_METRICS
from regcli.analysis.statistics import Estimate, Sample, estimate, paired_effect, pool_seed_variances, step_down
from regcli.store.studies import Effect

EARLY_SHARE = 0.2  # of the error rate, spent on all the looks before the last
USEFUL_NARROWING = 0.95  # replicates are added only if the whole budget would narrow an interval to this share of it

# Given some arms' numbers and a count, return those arms with exactly so many replicates each.
GetArms = Callable[[Sequence[int], int], Sequence[Arm]]


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of the gains of some arms over their baselines."""

    pairs: tuple[tuple[int, int], ...]  # (arm, baseline)
    weight: float = 1.0
    candidates: int = 1  # how many settings the arm was chosen from, on the same examples

    @property
    def arms(self) -> list[int]:
        return [arm for pair in self.pairs for arm in pair]


@dataclass(frozen=True)
class Look:
    """What is known about a contrast after some number of replicates."""

    replicates: int
    share: float  # of the contrast's error rate
    estimates: dict[str, Estimate]  # on the metric and on the loss
    loss_margin: float


class Experiment:
    """Judges contrasts on a metric and on the loss, with a 5% chance of any false alarm among them all."""

    def __init__(self, get_arms: GetArms, metric: str, margin: float | None = None) -> None:
        self.get_arms, self.metric, self.margin = get_arms, metric, margin
        self.looks: dict[Contrast, Look] = {}  # the latest look at each contrast

    def measure(self, contrasts: Sequence[Contrast], stages: Sequence[int]) -> dict[Contrast, Effect]:
        """Return each contrast's effect. `stages` are the rising numbers of replicates at which to look.

        Without a margin, the default one is taken from the lowest-numbered arm that has a score.
        """
        contrasts = list(dict.fromkeys(contrasts))
        early_share = EARLY_SHARE / max(1, len(stages) - 1)
        final: set[Contrast] = set()  # those that have spent their whole error rate
        unsettled, effects = contrasts, {}
        for number, replicates in enumerate(stages):
            numbers = sorted({arm for contrast in unsettled for arm in contrast.arms})
            arms = dict(zip(numbers, self.get_arms(numbers, replicates)))
            if self.margin is None:
                scores = (arm.score(self.metric) for arm in arms.values())
                self.margin = default_margin(self.metric, next(filter(math.isfinite, scores), 0))
            for contrast in contrasts:  # a settled contrast gains from runs that others needed
                if contrast not in final and all(arm in arms for arm in contrast.arms):
                    self.looks[contrast] = self._look(contrast, arms, replicates, early_share)
            looks = [self.looks[contrast] for contrast in contrasts]
            for contrast, look, estimates in zip(contrasts, looks, self._pool(looks)):
                if look.replicates == replicates and (
                    replicates == stages[-1] or not self._can_narrow(estimates, stages[-1])
                ):
                    self.looks[contrast] = replace(look, share=1 - number * early_share)
                    final.add(contrast)
            effects = self._judge(contrasts)
            unsettled = [contrast for contrast in contrasts if contrast not in final and _is_open(effects[contrast])]
            if not unsettled:
                break
        return effects

    def follow_up(self, contrast: Contrast, finding: Contrast, replicates: int | None = None) -> Effect:
        """Return the effect of a contrast that is examined only because `finding` was clear.

        It is held to the same level as that finding, so it adds no false alarm where there was none.
        """
        earlier = self.looks[finding]
        replicates = replicates or earlier.replicates
        arms = dict(zip(contrast.arms, self.get_arms(contrast.arms, replicates)))
        look = self._look(contrast, arms, replicates, earlier.share)
        comparisons = len(self.looks) * len(look.estimates) / look.share
        return self._make_effect(look, self._pool([look])[0], dict.fromkeys(look.estimates, comparisons))

    def _look(self, contrast: Contrast, arms: dict[int, Arm], replicates: int, share: float) -> Look:
        estimates = {name: _estimate_contrast(contrast, arms, name) for name in dict.fromkeys((self.metric, "loss"))}
        baseline_losses = [arms[baseline].score("loss") for _, baseline in contrast.pairs]
        return Look(replicates, share, estimates, default_margin("loss", min(baseline_losses)))

    def _pool(self, looks: Sequence[Look]) -> list[dict[str, Estimate]]:
        """Return the estimates of these looks, with seed variances pooled over all that has been measured."""
        everything = [*looks, *(look for look in self.looks.values() if not any(look is one for one in looks))]
        independent = len({arm for contrast in self.looks for arm in contrast.arms}) - 1
        pooled = {
            name: pool_seed_variances([look.estimates[name] for look in everything], independent)
            for name in looks[0].estimates
        }
        return [{name: pooled[name][index] for name in pooled} for index in range(len(looks))]

    def _judge(self, contrasts: Sequence[Contrast]) -> dict[Contrast, Effect]:
        looks = [self.looks[contrast] for contrast in contrasts]
        pooled = self._pool(looks)
        differences = [difference for estimates in pooled for difference in estimates.values()]
        comparisons = iter(step_down(differences, [look.share for look in looks for _ in look.estimates]))
        return {
            contrast: self._make_effect(look, estimates, {name: next(comparisons) for name in estimates})
            for contrast, look, estimates in zip(contrasts, looks, pooled)
        }

    def _make_effect(self, look: Look, estimates: dict[str, Estimate], comparisons: dict[str, float]) -> Effect:
        margins = {"loss": look.loss_margin, self.metric: self.margin or 0}
        effects = {name: paired_effect(estimates[name], margins[name], comparisons[name]) for name in estimates}
        return effects[self.metric].model_copy(update={"loss": effects["loss"]})

    def _can_narrow(self, estimates: dict[str, Estimate], most_replicates: int) -> bool:
        """Return whether more replicates are worth their time. This ignores the means, so it biases no verdict."""
        comparisons = 2 * len(self.looks)
        return any(
            one.project(most_replicates).half_width(comparisons) < USEFUL_NARROWING * one.half_width(comparisons)
            for one in estimates.values()
        )


def _is_open(effect: Effect) -> bool:
    return any(one and one.verdict == "inconclusive" for one in (effect, effect.loss))


def _estimate_contrast(contrast: Contrast, arms: dict[int, Arm], metric: str) -> Estimate:
    first, *others = (arms[arm].gains(arms[baseline], metric) for arm, baseline in contrast.pairs)
    samples = [
        Sample(contrast.weight * (sample.terms + sum(other[replicate].terms for other in others)), sample.groups)
        for replicate, sample in first.items()
        if all(replicate in other for other in others)
    ]
    return replace(estimate(samples, metric in COUNTING_METRICS), candidates=contrast.candidates)
