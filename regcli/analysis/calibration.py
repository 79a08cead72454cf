"""Calibrating a classifier's probabilities on held-out outputs, and turning them into decisions."""

from dataclasses import dataclass

import numpy as np

from regcli.analysis.metrics import log_probabilities

# The standard deviations of a prior around "no change", which keeps a small validation set from doing harm.
SCALE_PRIOR, BIAS_PRIOR = 0.5, 0.4
NEWTON_STEPS = 20
MAX_FITTED_EXAMPLES = 50_000


@dataclass(frozen=True)
class Calibration:
    """Temperature scaling (Guo et al. 2017) with a bias for each class: the logits become scale · logits + bias."""

    scale: float
    bias: np.ndarray

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return (self.scale * logits + self.bias).astype(np.float32)


def fit_calibration(logits: np.ndarray, y: np.ndarray) -> Calibration:
    """Return the calibration with the lowest log loss on these examples, under the prior."""
    stride = max(1, len(y) // MAX_FITTED_EXAMPLES)
    z, y, classes = logits[::stride].astype(np.float64), y[::stride], logits.shape[1]
    start = np.r_[1.0, np.zeros(classes)]
    precision = np.r_[SCALE_PRIOR, np.full(classes, BIAS_PRIOR)] ** -2

    def cost(theta: np.ndarray) -> float:
        log_likelihood = log_probabilities(theta[0] * z + theta[1:])[np.arange(len(y)), y].sum()
        return precision @ (theta - start) ** 2 / 2 - log_likelihood

    theta = start
    for _ in range(NEWTON_STEPS):
        p = np.exp(log_probabilities(theta[0] * z + theta[1:]))
        centred = z - (p * z).sum(1, keepdims=True)
        gradient = np.r_[-centred[np.arange(len(y)), y].sum(), p.sum(0) - np.bincount(y, minlength=classes)]
        cross = (p * centred).sum(0)
        hessian = np.block([[(p * centred**2).sum(), cross], [cross[:, None], np.diag(p.sum(0)) - p.T @ p]])
        step = np.linalg.solve(hessian + np.diag(precision), gradient + precision * (theta - start))
        before = cost(theta)
        while np.abs(step).max() > 1e-4 and not cost(theta - step) < before:
            step /= 2
        if not np.abs(step).max() > 1e-4:
            break
        theta = theta - step
    return Calibration(max(float(theta[0]), 1e-3), theta[1:])


def cross_calibrate(logits: np.ndarray, y: np.ndarray, halves: list[np.ndarray]) -> np.ndarray:
    """Return the logits with each half calibrated on the other, so that their score does not profit from the fit."""
    calibrated = logits.copy()
    for half, other in zip(halves, halves[::-1]):
        calibrated[half] = fit_calibration(logits[other], y[other]).apply(logits[half])
    return calibrated


def decision_offsets(metric: str, class_counts: np.ndarray, logits: np.ndarray | None = None) -> tuple[float, ...]:
    """Return what to add to each class's calibrated logit before taking the largest, for the best expected score.

    For accuracy that is nothing, and for balanced accuracy it divides by the class shares. F1 lies in between, at the
    point where the probabilities of `logits` expect the best score. No label takes part, so none flatters the result.
    """
    shares = class_counts / class_counts.sum()
    balancing = -np.log(np.where(shares > 0, shares, 1))
    if metric == "balanced_accuracy":
        return tuple(balancing.tolist())
    if metric != "f1":
        return ()
    if logits is None or not len(logits):
        return tuple((balancing / 2).tolist())
    p = np.exp(log_probabilities(logits))

    def expected_f1(strength: float) -> float:
        predicted = (logits + strength * balancing).argmax(1)
        hits = np.bincount(predicted, p[np.arange(len(p)), predicted], len(shares))
        return float((2 * hits / (p.sum(0) + np.bincount(predicted, minlength=len(shares)) + 1e-12)).mean())

    return tuple((max(np.linspace(0, 1, 21), key=expected_f1) * balancing).tolist())
