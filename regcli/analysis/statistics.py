"""Intervals that cover both the noise of training and the luck of the held-out examples, and verdicts from them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regcli.store.studies import Effect

CONFIDENCE = 0.95
MOST_SEEDS = 100  # the most that `seeds_needed` will ask for


@dataclass(frozen=True)
class Sample:
    """One replicate: a term for each held-out example, whose mean is the replicate's score."""

    terms: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A mean over replicates and examples, and the parts of its variance.

    Replicates and examples are crossed factors. The variance is that seen between replicates, plus that seen between
    examples, less the part that both of these include (Cameron, Gelbach and Miller 2011).
    """

    mean: float
    seed_variance: float  # seen between replicates; more replicates shrink it
    example_variance: float  # the rest, which replicates share through their examples; only more data shrinks it
    replicates: int
    groups: int
    cell_variance: float = 0.0  # what `seed_variance` would be if every example of every run were independent
    pooled_df: float = 0.0  # degrees of freedom that `seed_variance` has gained from other estimates
    candidates: int = 1  # the number of settings from which this one was chosen, on the same examples

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.seed_variance + self.example_variance)

    def half_width(self, comparisons: float = 1) -> float:
        """Return half the width of the interval, with Bonferroni's correction for so many comparisons.

        Each part has its own t quantile (Banerjee 1961), which holds the level even with three seeds.
        """
        if self.replicates < 2 or self.groups < 2:
            return math.inf
        seeds = _t_quantile(self.replicates - 1 + self.pooled_df, comparisons) ** 2 * self.seed_variance
        examples = _t_quantile(self.groups - 1, comparisons * self.candidates) ** 2 * self.example_variance
        return math.sqrt(seeds + examples)

    def interval(self, comparisons: float = 1) -> tuple[float, float]:
        half = self.half_width(comparisons)
        return self.mean - half, self.mean + half

    def project(self, replicates: int) -> "Estimate":
        """Return the estimate that so many replicates on the same examples would be expected to give."""
        seed_variance = self.seed_variance * self.replicates / replicates
        return replace(self, seed_variance=seed_variance, replicates=replicates)


def estimate(samples: Sequence[Sample], resolution: float = 0.0) -> Estimate:
    """Return the mean of the samples with its variance. Examples of one group count as one.

    Replicates may share their examples (seeds), have their own (folds), or both. `resolution` is how much one example
    can move its own term. It keeps the interval from vanishing when, by luck, no example shows a difference.
    """
    if not samples:
        return Estimate(math.nan, 0, 0, 0, 0)
    count, total = len(samples), sum(len(sample.terms) for sample in samples)
    mean = float(sum(sample.terms.sum() for sample in samples) / total)
    means = np.array([sample.terms.mean() for sample in samples])
    means_by_fold = defaultdict(list)  # a fold is known by its first example
    for sample, sample_mean in zip(samples, means):
        means_by_fold[sample.groups[0]].append(sample_mean)

    labels, group_of = np.unique(np.concatenate([sample.groups for sample in samples]), return_inverse=True)
    by_group, cell_variance, start = np.zeros(len(labels)), 0.0, 0
    for sample, sample_mean in zip(samples, means):
        luck_of_seed = sample_mean - np.mean(means_by_fold[sample.groups[0]])
        residuals = (sample.terms - mean - luck_of_seed) / total
        sums = np.bincount(group_of[start : start + len(residuals)], residuals, len(labels))
        by_group += sums
        cell_variance += float(sums @ sums)
        start += len(residuals)

    groups = len(labels)
    correction = groups / max(groups - 1, 1)
    group_variance, cell_variance = correction * float(by_group @ by_group), correction * cell_variance
    seed_variance = float(means.var(ddof=1) / count) if count > 1 else 0.0
    counted_twice = min(cell_variance, group_variance, seed_variance)
    example_variance = group_variance - counted_twice + (resolution / groups) ** 2
    return Estimate(mean, seed_variance, example_variance, count, groups, cell_variance)


def pool_seed_variances(estimates: Sequence[Estimate], independent: int) -> list[Estimate]:
    """Return the estimates, with each one's seed variance steadied by those of the others (Smyth 2004).

    Five replicates say little about a variance. The estimates differ widely in scale, so what they share is the ratio
    of `seed_variance` to `cell_variance`, which is 1 when no seed is better than another. The more the ratios disagree,
    the less is shared. `independent` is the number of independent differences that the estimates are made of.
    """
    from scipy.special import polygamma

    def can_pool(one: Estimate) -> bool:
        return one.replicates > 1 and 0 < one.cell_variance < math.inf and 0 < one.seed_variance < math.inf

    usable = list(filter(can_pool, estimates))
    independent = min(independent, len(usable))
    if independent < 3:
        return list(estimates)
    ratios = np.array([one.seed_variance / one.cell_variance for one in usable])
    df = np.array([one.replicates - 1 for one in usable])
    common_ratio = max(1.0, float(np.average(ratios, weights=df)))
    disagreement = np.log(ratios).var(ddof=1) - polygamma(1, df / 2).mean()  # beyond what chance gives
    # Differences that share a baseline are correlated, so each of the others counts as half.
    pooled_df = (independent - 1) * df.mean() / 2
    if disagreement > 0:
        pooled_df = min(pooled_df, 2 / disagreement + 1)  # the inverse of the trigamma function, nearly

    def pool(one: Estimate) -> Estimate:
        own_df = one.replicates - 1
        variance = (own_df * one.seed_variance + pooled_df * common_ratio * one.cell_variance) / (own_df + pooled_df)
        counted_twice = min(one.cell_variance, variance) - min(one.cell_variance, one.seed_variance)
        example_variance = max(0.0, one.example_variance - counted_twice)
        return replace(one, seed_variance=variance, example_variance=example_variance, pooled_df=float(pooled_df))

    return [pool(one) if can_pool(one) else one for one in estimates]


def paired_effect(difference: Estimate, margin: float, comparisons: float) -> Effect:
    """Return the verdict on a difference, where positive is better and anything within `margin` is negligible."""
    low, high = difference.interval(comparisons)
    effect = Effect(mean=difference.mean, low=low, high=high, verdict="inconclusive", replicates=difference.replicates)
    if -margin <= low and high <= margin:
        return effect.model_copy(update={"verdict": "negligible"})
    if low > 0 or high < 0:
        return effect.model_copy(update={"verdict": "helps" if low > 0 else "hurts"})
    seeds, examples = _estimate_needs(difference, margin, comparisons)
    return effect.model_copy(update={"seeds_needed": seeds, "examples_needed": examples})


def step_down(differences: Sequence[Estimate], shares: Sequence[float]) -> list[float]:
    """Return the number of comparisons to correct each difference for, by Holm's method.

    A difference that is clearly not zero cannot raise a false alarm, so it stops counting against the others.
    `shares` gives the part of its error rate that each difference may spend at this look.
    """
    comparisons = [0.0] * len(differences)
    remaining = list(range(len(differences)))
    while remaining:
        for index in remaining:
            comparisons[index] = len(remaining) / shares[index]
        unclear = [i for i in remaining if not abs(differences[i].mean) > differences[i].half_width(comparisons[i])]
        if len(unclear) == len(remaining):
            break
        remaining = unclear
    return comparisons


def _t_quantile(df: float, comparisons: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(df, 1 - (1 - CONFIDENCE) / (2 * comparisons)))


def _estimate_needs(difference: Estimate, margin: float, comparisons: float) -> tuple[int | None, int | None]:
    """Return the seeds, and if those are not enough the held-out examples, that give a verdict at the same mean."""
    needed_half_width = max(abs(difference.mean), margin - abs(difference.mean))
    if not needed_half_width > 0 or not math.isfinite(difference.half_width()):
        return 5, None
    for seeds in range(5 * (difference.replicates // 5 + 1), MOST_SEEDS + 1, 5):
        if difference.project(seeds).half_width(comparisons) < needed_half_width:
            return seeds, None
    seeds = max(20, difference.replicates)
    examples = difference.groups * (difference.project(seeds).half_width(comparisons) / needed_half_width) ** 2
    return seeds, int(float(f"{examples:.2g}"))
