"""An arm is the runs of one setting. This module scores arms and compares pairs of them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from regcli.analysis.metrics import COUNTING_METRICS, LOWER_IS_BETTER, Scorer, direction
from regcli.analysis.outcomes import Outcome, ScoredEpoch, read_outcome
from regcli.analysis.statistics import Estimate, Sample, estimate, paired_effect
from regcli.store.folder import DamagedFile
from regcli.store.records import Result
from regcli.store.studies import Effect

Replicate = tuple[int, int]  # (fold, seed)


def default_margin(metric: str, score: float) -> float:
    """Return the largest negligible difference: one point of a score that runs to 1, or 2% of an error."""
    return 0.02 * abs(score) if metric in LOWER_IS_BETTER else 0.01


def replicate_of(result: Result) -> Replicate:
    return result.config["data"].get("fold") or 0, result.seed


class Arm:
    """The runs of one setting, scored on one split at their best or their last epoch."""

    def __init__(
        self, results: Sequence[Result], split: str = "val", at_best: bool = True, problems: list[str] | None = None
    ) -> None:
        """Read the runs' outcomes. If `problems` is given, a damaged run is named there and left out."""
        self.split = split
        self.results: list[Result] = []
        self.outcomes: dict[Replicate, Outcome] = {}
        self._samples: dict[str, dict[Replicate, Sample]] = {}
        epoch: ScoredEpoch = "last"
        if at_best:
            epoch = "crossed" if split == "val" else "best"
        distinct = {replicate_of(result): result for result in results}  # a repeated seed counts once
        for replicate, result in sorted(distinct.items()):
            try:
                if result.status != "failed" and result.examples.get(split):
                    self.outcomes[replicate] = read_outcome(result, split, epoch)
                self.results.append(result)
            except DamagedFile as error:
                if problems is None:
                    raise
                problems.append(str(error))
        self.scorer = _common_scorer(self.outcomes.values())

    def with_outcomes(self, outcomes: dict[Replicate, Outcome]) -> Arm:
        """Return an arm of other outputs on the same examples, such as another kind of model's."""
        other = copy(self)
        other.outcomes, other.scorer, other._samples = outcomes, _common_scorer(outcomes.values()), {}
        return other

    @property
    def diverged(self) -> int:
        """How many of the runs diverged or failed."""
        return sum(result.status != "done" for result in self.results)

    def has_same_loss(self, other: Arm) -> bool:
        """Return whether both arms measure the same loss, and not, say, a squared and an absolute error."""
        if not self.outcomes or not other.outcomes:
            return True
        mine, theirs = self.scorer, other.scorer
        return (mine.absolute, mine.log_targets) == (theirs.absolute, theirs.log_targets)

    def on_scale_of(self, other: Arm) -> Arm:
        """Return this arm with its regression loss in the units of the other arm's standardized targets."""
        if (
            not self.scorer.target_std
            or self.scorer == other.scorer
            or not other.outcomes
            or not self.has_same_loss(other)
        ):
            return self
        rescaled = copy(self)
        rescaled.scorer, rescaled._samples = other.scorer, {}
        return rescaled

    def samples(self, metric: str) -> dict[Replicate, Sample]:
        """Return each run's terms, whose mean is its score."""
        if metric not in self._samples:
            self._samples[metric] = {}
            for replicates in self._rounds():
                self._samples[metric] |= self._score_together(replicates, metric)
        return self._samples[metric]

    def estimate(self, metric: str) -> Estimate:
        return estimate(list(self.samples(metric).values()), metric in COUNTING_METRICS)

    def score(self, metric: str) -> float:
        terms = [sample.terms for sample in self.samples(metric).values()]
        # Rounded, so that equal scores tie exactly whatever the order of summation.
        return float(f"{np.concatenate(terms).mean():.12g}") if terms else math.nan

    def mean_of(self, snapshot: str, split: str, metric: str) -> float:
        """Return the mean of a score as the runs recorded it."""
        recorded = [getattr(result, snapshot) for result in self.results if result.status == "done"]
        scores = [getattr(scores, split).get(metric, math.nan) for scores in recorded]
        return float(np.mean(scores)) if scores else math.nan

    def gains(self, other: Arm, metric: str) -> dict[Replicate, Sample]:
        """Return how much better each run is than its partner in `other`, example by example."""
        if metric == "loss" and not self.has_same_loss(other):
            return {}
        mine, theirs = (self.on_scale_of(other) if metric == "loss" else self).samples(metric), other.samples(metric)
        return {
            key: Sample(direction(metric) * (mine[key].terms - theirs[partner].terms), mine[key].groups)
            for key, partner in _pair_runs(mine, theirs)
        }

    def gain_over(self, other: Arm, metric: str) -> Estimate:
        return estimate(list(self.gains(other, metric).values()), metric in COUNTING_METRICS)

    def against(self, other: Arm, metric: str, margin: float | None, comparisons: int) -> Effect:
        """Return the verdict on choosing this arm over `other`, with that on the loss if their losses are alike."""

        def judge(name: str) -> Effect:
            given = margin if name == metric else None
            negligible = default_margin(name, other.score(name)) if given is None else given
            return paired_effect(self.gain_over(other, name), negligible, comparisons)

        return judge(metric).model_copy(update={"loss": judge("loss") if self.has_same_loss(other) else None})

    def _rounds(self) -> list[list[Replicate]]:
        """Group the runs that are scored together. Out-of-fold outputs are pooled, one round of folds at a time."""
        if self.split != "val":
            return [[replicate] for replicate in self.outcomes]
        rounds: dict[int, list[Replicate]] = defaultdict(list)
        seen: Counter[int] = Counter()
        for fold, seed in self.outcomes:
            rounds[seen[fold]].append((fold, seed))
            seen[fold] += 1
        return list(rounds.values())

    def _score_together(self, replicates: list[Replicate], metric: str) -> dict[Replicate, Sample]:
        outcomes = [self.outcomes[replicate].rescale(self.scorer) for replicate in replicates]
        outputs = np.concatenate([outcome.outputs for outcome in outcomes])
        y = np.concatenate([outcome.y for outcome in outcomes])
        ends = np.cumsum([len(outcome.y) for outcome in outcomes])
        terms = np.split(self.scorer.terms(metric, outputs, y), ends[:-1])
        return {key: Sample(some, outcome.groups) for key, some, outcome in zip(replicates, terms, outcomes)}


def rank_arms(arms: Sequence[Arm], metric: str) -> list[int]:
    """Return the arms' indices, best first.

    An arm with a diverged run never ranks above one without. Ties go to the lower loss, if all losses are alike.
    """
    reference = next((arm for arm in arms if arm.outcomes), None)
    if reference is None:
        return list(range(len(arms)))
    same_loss = all(arm.has_same_loss(reference) for arm in arms)

    def merit(index: int) -> tuple[bool, float, float]:
        arm = arms[index].on_scale_of(reference)
        score = direction(metric) * arm.score(metric)
        loss = arm.score("loss") if same_loss else 0.0
        return (
            not arm.diverged,
            score if math.isfinite(score) else -math.inf,
            -loss if math.isfinite(loss) else -math.inf,
        )

    return sorted(range(len(arms)), key=merit, reverse=True)


def _common_scorer(outcomes: Iterable[Outcome]) -> Scorer:
    """Return one scorer for several runs. It decides by the mean of their offsets, as their average would."""
    scorers = [outcome.scorer for outcome in outcomes]
    # Folds may disagree on logging the targets. Only the plain scale can hold the predictions of both kinds.
    scorer = min(scorers, key=lambda scorer: scorer.log_targets, default=Scorer())
    offsets = [each.offsets for each in scorers if each.offsets]
    return replace(scorer, offsets=tuple(np.mean(offsets, 0).tolist())) if offsets else scorer


def _pair_runs(mine: Collection[Replicate], theirs: Collection[Replicate]) -> list[tuple[Replicate, Replicate]]:
    """Pair equal seeds. The other runs are independent of each other, so within a fold any pairing is valid."""
    pairs = [(key, key) for key in mine if key in theirs]
    for fold in sorted({fold for fold, _ in mine}):
        my_rest = [key for key in mine if key[0] == fold and key not in theirs]
        their_rest = [key for key in theirs if key[0] == fold and key not in mine]
        pairs += zip(my_rest, their_rest)
    return pairs
