"""The metrics, each defined once as a term for every example.

The mean of the terms is the score. For a metric that is not a plain mean, they are the score plus the example's
first-order influence on it. So their spread gives the sampling noise of any metric, and of any paired difference.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Scores

LOWER_IS_BETTER = ("loss", "calibrated_loss", "rmse", "mae", "distance")
# Metrics in which an example's term does not depend on the other examples.
PLAIN_MEANS = ("loss", "calibrated_loss", "accuracy", "mae", "distance")
TRIAL_SCALES = (0.3, 0.45, 0.6, 0.8, 1.0, 1.3)  # of the logits, for `calibrated_loss`
POSITIVE_METRICS = ("precision", "recall", "positive_f1")
COUNTING_METRICS = ("accuracy", "balanced_accuracy", "f1")  # these move in steps of one example


def direction(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def format_score(metric: str, value: float, signed: bool = False) -> str:
    sign = "+" if signed else ""
    if not math.isfinite(value):
        return "n/a"
    if metric in ("accuracy", "balanced_accuracy"):
        return f"{100 * value:{sign}.1f}" + ("" if signed else "%")
    if metric in ("f1", "auc", "r2", *POSITIVE_METRICS) and abs(value) < 1000:
        return f"{value:{sign}.3f}"
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e12 else f"{value:{sign}#.3g}".rstrip(".")


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    values = logits.astype(np.float64, order="F")  # NumPy is many times slower along short rows
    values -= values.max(1, keepdims=True)
    values -= np.log(np.exp(values).sum(1, keepdims=True))
    return values


def sparse_outputs(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (examples, 2, 2): a (class, log-probability) pair for the label and one for the prediction.

    With thousands of classes, these stand in for the logits. They give every metric but AUC.
    """
    classes = np.stack([y, logits.argmax(1)], 1)
    return np.stack([classes, np.take_along_axis(log_probabilities(logits), classes, 1)], 2).astype(np.float32)


def predicted_classes(outputs: np.ndarray, offsets: Sequence[float] = ()) -> np.ndarray:
    if len(offsets):
        return (outputs + np.array(offsets)).argmax(1)
    return outputs[:, 1, 0].astype(np.int64) if outputs.ndim == 3 else outputs.argmax(1)


def confidences(outputs: np.ndarray) -> np.ndarray:
    """Return the probability of each example's predicted class."""
    return np.exp(outputs[:, 1, 1] if outputs.ndim == 3 else log_probabilities(outputs).max(1))


@dataclass(frozen=True)
class Scorer:
    """Scores (examples, classes) logits against class numbers, or standardized outputs against like targets."""

    target_std: tuple[float, ...] = ()  # empty for classification
    absolute: bool = False  # whether the regression loss is |ŷ−y|
    target_mean: tuple[float, ...] = ()
    log_targets: bool = False  # whether logarithms were standardized; the loss is on those, and other metrics are not
    offsets: tuple[float, ...] = ()  # added to the logits before the largest is taken as the predicted class
    positive: int | None = None  # the class that precision and recall refer to

    @classmethod
    def of(cls, preprocessing: Preprocessing, loss: str | None) -> Scorer:
        std, mean = tuple(preprocessing.target_std), tuple(preprocessing.target_mean)
        return cls(std, loss == "mae", mean, preprocessing.target_transform == "log")

    @property
    def positive_metrics(self) -> tuple[str, ...]:
        return () if self.positive is None else POSITIVE_METRICS

    def in_units(self, standardized: np.ndarray) -> np.ndarray:
        """Return regression outputs or targets in the units of the data."""
        values = standardized.astype(np.float64) * self.target_std + (self.target_mean or 0)
        return np.exp(values) if self.log_targets else values

    def scores(self, metrics: Iterable[str], outputs: np.ndarray, y: np.ndarray) -> Scores:
        return self.with_parts(metrics, outputs, y, ())[0]

    def score(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> float:
        return _mean(self.terms(metric, outputs, y))

    def with_parts(
        self, metrics: Iterable[str], outputs: np.ndarray, y: np.ndarray, parts: Sequence[np.ndarray]
    ) -> list[Scores]:
        """Return the scores of all the examples, and then those of each part of them."""
        found: list[Scores] = [{} for _ in range(1 + len(parts))]
        for metric in metrics if len(y) else ():
            terms = self.terms(metric, outputs, y)
            found[0][metric] = _mean(terms)
            for scores, part in zip(found[1:], parts):
                scores[metric] = (
                    _mean(terms[part]) if metric in PLAIN_MEANS else self.score(metric, outputs[part], y[part])
                )
        return found

    def terms(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            if metric in POSITIVE_METRICS:
                return _positive_class(
                    metric, predicted_classes(outputs, self.offsets) == self.positive, y == self.positive
                )
            return (
                self._regression(metric, outputs, y)
                if self.target_std
                else _classification(metric, outputs, y, self.offsets)
            )

    def _regression(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        error = outputs.astype(np.float64) - y
        if metric == "loss":
            return (np.abs(error) if self.absolute else 0.5 * error**2).mean(1)
        y = self.in_units(y)
        error = self.in_units(outputs) - y
        if metric == "mae":
            return np.abs(error).mean(1)
        if metric == "distance":
            return np.linalg.norm(error, axis=1)
        squared = (error**2).mean(1)
        mse = squared.mean()
        if metric == "rmse":
            return (squared + mse) / (2 * np.sqrt(mse)) if mse else squared
        spread = ((y - y.mean(0)) ** 2).mean(1)
        unexplained = mse / spread.mean()
        return 1 - unexplained - (squared - unexplained * spread) / spread.mean()


def _mean(terms: np.ndarray) -> float:
    # Rounded, so that equal scores tie exactly whatever the order of summation.
    return float(f"{terms.sum() / len(terms):.12g}")


def _classification(metric: str, outputs: np.ndarray, y: np.ndarray, offsets: Sequence[float]) -> np.ndarray:
    count, sparse = len(y), outputs.ndim == 3
    if metric == "loss":
        return -outputs[:, 0, 1].astype(np.float64) if sparse else -log_probabilities(outputs)[np.arange(count), y]
    if metric == "calibrated_loss":  # without the part that is mere overconfidence, which calibration removes
        return min((_classification("loss", scale * outputs, y, ()) for scale in TRIAL_SCALES), key=np.sum)
    if metric == "auc":
        return np.full(count, np.nan) if sparse else _auc(log_probabilities(outputs), y)
    predicted = predicted_classes(outputs, offsets)
    correct = (predicted == y) * 1.0
    if metric == "accuracy":
        return correct
    classes = max(y.max(), predicted.max()) + 1
    actual, hits = np.bincount(y, minlength=classes), np.bincount(y, correct, classes)
    if metric == "balanced_accuracy":
        recall = hits / actual
        return np.nanmean(recall) + (correct - recall[y]) * count / (np.count_nonzero(actual) * actual[y])
    mentions = actual + np.bincount(predicted, minlength=classes)
    f1 = 2 * hits / mentions  # averaged over the classes
    influence = (2 * correct - f1[y]) / mentions[y] - f1[predicted] / mentions[predicted]
    return np.nanmean(f1) + influence * count / np.count_nonzero(mentions)


def _positive_class(metric: str, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Each of these metrics is a ratio of two means. It is 0 where its denominator is."""
    hits = (predicted & actual) * 1.0
    counted = {"precision": predicted * 1.0, "recall": actual * 1.0, "positive_f1": predicted / 2 + actual / 2}[metric]
    if not counted.any():
        return hits
    ratio = hits.mean() / counted.mean()
    return ratio + (hits - ratio * counted) / counted.mean()


def _auc(confidence: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the terms of the AUC of each class against the rest, averaged. They come from DeLong's placements."""

    def placements(values: np.ndarray, among: np.ndarray) -> np.ndarray:
        among = np.sort(among)
        return (np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")) / (2 * len(among))

    present = np.unique(y)
    if len(present) < 2:
        return np.full(len(y), np.nan)
    total = np.zeros(len(y))
    for label in present:
        member, score = y == label, confidence[:, label]
        above, below = placements(score[member], score[~member]), 1 - placements(score[~member], score[member])
        auc = above.mean()
        total[member] += auc + (above - auc) / member.mean()
        total[~member] += auc + (below - auc) / (1 - member.mean())
    return total / len(present)
