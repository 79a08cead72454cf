"""Intervals that cover both seed noise and the luck of the held-out examples, and verdicts from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regcli.store.studies import Effect

CONFIDENCE = 0.95
MOST_SEEDS = 100  # that advice will ask for


@dataclass(frozen=True)
class Sample:
    """One replicate: a term for each held-out example, whose mean is its score."""

    terms: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """A mean over replicates and examples, and the two parts of its variance."""

    mean: float
    seed_variance: float  # what the replicates' own scatter shows; more seeds shrink it
    example_variance: float  # what all replicates share by being scored on the same examples; only more data shrinks it
    replicates: int
    groups: int

    def half_width(self, comparisons: int = 1, replicates: int | None = None) -> float:
        """Each part has its own t quantile (Banerjee 1961), which holds its level even with three seeds."""
        from scipy.special import stdtrit

        replicates = replicates or self.replicates
        if self.replicates < 2 or self.groups < 2:
            return math.inf
        level = 1 - (1 - CONFIDENCE) / (2 * comparisons)  # Bonferroni
        seeds = stdtrit(replicates - 1, level) ** 2 * self.seed_variance * self.replicates / replicates
        return math.sqrt(seeds + stdtrit(self.groups - 1, level) ** 2 * self.example_variance)

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        half = self.half_width(comparisons)
        return self.mean - half, self.mean + half


def estimate(samples: Sequence[Sample], resolution: float = 0.0) -> Estimate:
    """Replicates may share examples (seeds), have their own (folds), or both. Examples of one group count as one.

    `resolution` is how much one example can move its own term. It keeps the interval from vanishing when, by luck,
    no example shows a difference.
    """
    if not samples:
        return Estimate(math.nan, 0, 0, 0, 0)
    total = sum(len(sample.terms) for sample in samples)
    means = np.array([sample.terms.mean() for sample in samples])
    labels, group = np.unique(np.concatenate([sample.groups for sample in samples]), return_inverse=True)
    by_group, within_replicates, start = np.zeros(len(labels)), 0.0, 0
    for sample, mean in zip(samples, means):
        sums = np.bincount(
            group[start : (start := start + len(sample.terms))], (sample.terms - mean) / total, len(labels)
        )
        by_group += sums
        within_replicates += float(sums @ sums)
    # The variance of two crossed factors: by replicate, plus by example, less what both of those count.
    count, groups = len(samples), len(labels)
    seed_variance = means.var(ddof=1) / count if count > 1 else 0.0
    shared = (
        (by_group @ by_group - min(within_replicates, by_group @ by_group, seed_variance)) * groups / max(groups - 1, 1)
    )
    mean = sum(sample.terms.sum() for sample in samples) / total
    return Estimate(float(mean), float(seed_variance), float(shared + (resolution / groups) ** 2), count, groups)


def paired_effect(difference: Estimate, margin: float, comparisons: int) -> Effect:
    """Positive differences help."""
    low, high = difference.interval(comparisons)
    if -margin <= low and high <= margin:
        return Effect(mean=difference.mean, low=low, high=high, verdict="negligible")
    if low > 0 or high < 0:
        return Effect(mean=difference.mean, low=low, high=high, verdict="helps" if low > 0 else "hurts")
    seeds, examples = _to_settle(difference, margin, comparisons)
    return Effect(
        mean=difference.mean, low=low, high=high, verdict="inconclusive", seeds_needed=seeds, examples_needed=examples
    )


def _to_settle(difference: Estimate, margin: float, comparisons: int) -> tuple[int | None, int | None]:
    """The seeds, and where seeds alone cannot, the held-out examples that give a verdict if the mean stays as it is."""
    needed = max(abs(difference.mean), margin - abs(difference.mean))
    if not needed > 0 or not math.isfinite(difference.half_width()):
        return 5, None
    for seeds in range(5 * (difference.replicates // 5 + 1), MOST_SEEDS + 1, 5):
        if difference.half_width(comparisons, seeds) < needed:
            return seeds, None
    seeds = max(20, difference.replicates)
    examples = difference.groups * (difference.half_width(comparisons, seeds) / needed) ** 2
    return seeds, int(float(f"{examples:.2g}"))
