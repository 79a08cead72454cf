"""An arm is the runs of one setting. Here arms get their scores, and pairs of arms their verdicts."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regcli.analysis.metrics import COUNTING_METRICS, LOWER_IS_BETTER, Scorer, direction
from regcli.analysis.statistics import Estimate, Sample, estimate, paired_effect
from regcli.store.folder import DamagedFile, RunFolder, damaged
from regcli.store.records import Result
from regcli.store.studies import Effect

Replicate = tuple[int, int]  # (fold, seed)


@dataclass(frozen=True)
class Outcome:
    """What one run said of the held-out examples."""

    outputs: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    target_std: np.ndarray
    target_mean: np.ndarray


def default_margin(metric: str, score: float) -> float:
    """One point of a score that runs to 1; 2% of an error."""
    return 0.02 * abs(score) if metric in LOWER_IS_BETTER else 0.01


def replicate_of(result: Result) -> Replicate:
    return result.config["data"].get("fold") or 0, result.seed


class Arm:
    """Scored on `split` at the best epoch, which on validation data means cross-selected, or else at the last."""

    def __init__(
        self, results: Sequence[Result], split: str = "val", at_best: bool = True, problems: list[str] | None = None
    ) -> None:
        """Given a list of `problems`, a damaged run is named there and left out."""
        self.split, self.results = split, []
        self.outcomes: dict[Replicate, Outcome] = {}
        self._samples: dict[str, dict[Replicate, Sample]] = {}
        epoch = "last" if not at_best else "crossed" if split == "val" else "best"
        for replicate, result in sorted({replicate_of(r): r for r in results}.items()):  # a repeated seed counts once
            try:
                if result.status != "failed" and result.examples.get(split):
                    self.outcomes[replicate] = _outcome(result, split, epoch)
                self.results.append(result)
            except DamagedFile as error:
                if problems is None:
                    raise
                problems.append(str(error))

    @property
    def diverged(self) -> int:
        return sum(result.status != "done" for result in self.results)

    def samples(self, metric: str) -> dict[Replicate, Sample]:
        if metric not in self._samples:
            self._samples[metric] = {
                key: sample for pool in self._pools() for key, sample in self._scored(pool, metric)
            }
        return self._samples[metric]

    def estimate(self, metric: str) -> Estimate:
        samples = list(self.samples(metric).values())
        return estimate(samples, metric in COUNTING_METRICS) if samples else Estimate(math.nan, 0, 0, 0, 0)

    def score(self, metric: str) -> float:
        samples = self.samples(metric).values()
        return float(f"{np.concatenate([sample.terms for sample in samples]).mean():.12g}") if samples else math.nan

    def merit(self, metric: str) -> tuple[bool, float, float]:
        """Higher is better. An arm with a diverged run is never ahead of one without; ties go to the lower loss."""
        score, loss = direction(metric) * self.score(metric), self.score("loss")
        return (
            not self.diverged,
            score if math.isfinite(score) else -math.inf,
            -loss if math.isfinite(loss) else -math.inf,
        )

    def mean_of(self, snapshot: str, split: str, metric: str) -> float:
        """The mean of a score as the runs recorded it."""
        recorded = [getattr(result, snapshot) for result in self.results if result.status == "done"]
        scores = [getattr(scores, split).get(metric, math.nan) for scores in recorded]
        return float(np.mean(scores)) if scores else math.nan

    def against(self, other: Arm, metric: str, margin: float | None, comparisons: int) -> Effect:
        """How much better this arm is than `other`, with the effect on the loss beside it."""
        effects = []
        for name, given in ((metric, margin), ("loss", margin if metric == "loss" else None)):
            differences = [
                Sample(direction(name) * (a.terms - b.terms), a.groups)
                for a, b in _pairs(self.samples(name), other.samples(name))
            ]
            difference = (
                estimate(differences, name in COUNTING_METRICS) if differences else Estimate(math.nan, 0, 0, 0, 0)
            )
            effects.append(
                paired_effect(
                    difference, default_margin(name, other.score(name)) if given is None else given, comparisons
                )
            )
        return effects[0].model_copy(update={"loss": effects[1]})

    def _pools(self) -> list[list[Replicate]]:
        """Out-of-fold outputs are scored together, one round of folds at a time."""
        if self.split != "val":
            return [[replicate] for replicate in self.outcomes]
        rounds: dict[int, list[Replicate]] = defaultdict(list)
        seen: dict[int, int] = defaultdict(int)
        for replicate in self.outcomes:
            rounds[seen[replicate[0]]].append(replicate)
            seen[replicate[0]] += 1
        return list(rounds.values())

    def _scored(self, pool: list[Replicate], metric: str) -> list[tuple[Replicate, Sample]]:
        outcomes = [self.outcomes[replicate] for replicate in pool]
        first = outcomes[0]

        def joined(
            field: str,
        ) -> np.ndarray:  # folds standardize their targets apart; put them on the first one's scale
            if not first.target_std.size:
                return np.concatenate([getattr(outcome, field) for outcome in outcomes])
            return np.concatenate(
                [
                    (getattr(o, field) * o.target_std + (o.target_mean - first.target_mean)) / first.target_std
                    for o in outcomes
                ]
            )

        scorer = Scorer(tuple(first.target_std), self.results[0].config["train"].get("loss") == "mae")
        terms = np.split(
            scorer.terms(metric, joined("outputs"), joined("y")), np.cumsum([len(o.y) for o in outcomes])[:-1]
        )
        return [(replicate, Sample(some, outcome.groups)) for replicate, some, outcome in zip(pool, terms, outcomes)]


def _outcome(result: Result, split: str, epoch: str) -> Outcome:
    """A diverged run counts against its arm: it is scored as a guess that has learnt nothing."""
    stored = RunFolder(Path(result.path)).read_outcomes()
    try:
        y = stored[f"{split}.y"]
        outputs = (
            stored[f"{split}.{epoch}"]
            if result.status == "done"
            else np.zeros((len(y), len(result.classes) or y.shape[1]))
        )
        if result.status != "done" and result.classes:
            outputs[np.arange(len(y)), (y + np.arange(len(y))) % len(result.classes)] = 1e-3  # right by chance only
        return Outcome(outputs, y, stored[f"{split}.groups"], stored["target_std"], stored["target_mean"])
    except KeyError as error:
        raise damaged(Path(result.path) / "outcomes.safetensors", f"no {error}") from None


def _pairs(mine: dict[Replicate, Sample], theirs: dict[Replicate, Sample]) -> list[tuple[Sample, Sample]]:
    """Equal seeds pair up. The rest are independent of each other, so within a fold any pairing is valid."""
    pairs = [(mine[key], theirs[key]) for key in mine if key in theirs]
    for fold in sorted({fold for fold, _ in mine}):
        rest = ([a[key] for key in a if key[0] == fold and key not in b] for a, b in ((mine, theirs), (theirs, mine)))
        pairs += zip(*rest)
    return pairs
