"""Which labels look wrong, and whether wrong labels are common, judged from out-of-fold predictions."""

import math
from dataclasses import dataclass

import numpy as np

CONFIDENT_SHARE = 0.3  # of the examples: those about which the models are surest
LEAST_NOISE = 0.06  # a smaller share of wrong labels is not named as a cause
LEAST_SKILL = 0.03  # the fall in log loss without which the models know too little to judge any label
MANY_CLASSES = 5  # from here on, some classes are so unlike an example that only a mistake would choose them
TAIL_DEGREES = 6  # of the Student's t that describes the residuals of correct targets


@dataclass(frozen=True)
class LabelNoise:
    """An estimate of the share of wrong labels, and whether it can be told from classes that merely overlap."""

    share: float
    is_clear: bool


def score_classes(probabilities: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability that the models give to any class but the label, and the likeliest such class."""
    rows = np.arange(len(y))
    others = probabilities.copy()
    others[rows, y] = -1
    return 1 - probabilities[rows, y], others.argmax(1)


def score_targets(predicted: np.ndarray, y: np.ndarray, fitted_on: int) -> np.ndarray:
    """Return the probability that each numeric target has nothing to do with its inputs.

    A target is either its prediction plus a heavy-tailed residual, or a draw from all targets. The share of the second
    kind and the size of the residuals are fitted by expectation-maximization, on the first `fitted_on` examples.
    """
    residuals, known = y - predicted, slice(fitted_on)
    unrelated = _log_density(y - y[known].mean(0), y[known].std(0))
    share, scale = 0.1, 1.3 * np.median(np.abs(residuals[known]), 0)
    for _ in range(30):
        log_odds = math.log(share / (1 - share)) + unrelated - _log_density(residuals, scale)
        wrong = 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
        share = float(np.clip(wrong[known].mean(), 0.05, 0.6))
        weights = (1 - wrong[:, None]) * (TAIL_DEGREES + 1) / (TAIL_DEGREES + (residuals / (scale + 1e-9)) ** 2)
        scale = np.sqrt((weights * residuals**2)[known].sum(0) / (1 - wrong[known]).sum())
    return wrong


def estimate_noise(predictions: np.ndarray, y: np.ndarray) -> LabelNoise:
    """Return the share of wrong labels among examples with out-of-fold probabilities or predicted targets.

    Classes that overlap cause errors near their boundary, and few where the models are sure. Wrong labels cause errors
    everywhere. So the evidence is an error rate that stays high among the examples that the models are surest of.
    """
    return _estimate_class_noise(predictions, y) if y.ndim == 1 else _estimate_target_noise(predictions, y)


def _estimate_class_noise(probabilities: np.ndarray, y: np.ndarray) -> LabelNoise:
    count, classes = probabilities.shape
    shares = np.bincount(y, minlength=classes) / count
    skill = 1 - np.log(probabilities[np.arange(count), y]).mean() / min(np.log(shares[y]).mean(), -1e-9)
    is_wrong = (probabilities.argmax(1) != y)[np.argsort(-probabilities.max(1), kind="stable")]
    confident = max(1, round(CONFIDENT_SHARE * count))
    error, confident_error = float(is_wrong.mean()), float(is_wrong[:confident].mean())

    def is_common(share: float) -> bool:
        return share >= LEAST_NOISE and share * confident >= 6 and skill >= LEAST_SKILL

    # The harder the problem, the less overlap alone spares the confident examples.
    difficulty = min(1.0, error / max(1 - shares.max(), 1e-9))
    if is_common(confident_error) and confident_error >= (0.5 + 0.25 * difficulty) * error:
        return LabelNoise(confident_error, True)
    if classes >= MANY_CLASSES:
        # Random mistakes reach each other class alike, even those that the models find least likely.
        cutoff = np.quantile(probabilities, CONFIDENT_SHARE * (classes - 1) / classes)
        is_unlikely = probabilities <= cutoff
        share = float(is_unlikely[np.arange(count), y].sum() / is_unlikely.sum() * (classes - 1))
        if is_common(share) and share >= 0.4 * error:
            return LabelNoise(share, True)
    return LabelNoise(confident_error, False)


def _estimate_target_noise(predicted: np.ndarray, y: np.ndarray) -> LabelNoise:
    """Where the models predict an extreme, a target from the opposite half can hardly be an ordinary residual."""
    order = np.argsort(predicted[:, 0], kind="stable")
    extreme = max(1, round(CONFIDENT_SHARE * len(y) / 2))
    values = y[:, 0]
    low, high = np.quantile(values, [1 / 3, 2 / 3])
    opposite = np.concatenate([values[order[:extreme]] > high, values[order[-extreme:]] < low])
    share = float(opposite.mean() / max(((values > high).mean() + (values < low).mean()) / 2, 1e-9))
    # What the same correlation would give if the residuals were all alike.
    correlation = np.corrcoef(np.argsort(order), np.argsort(np.argsort(values)))[0, 1]
    if not correlation > 0.3:
        return LabelNoise(share, False)
    spread = math.sqrt(max(1 - correlation**2, 1e-9))
    expected = 3 * 0.5 * math.erfc((1.55 * correlation + 0.43) / spread / math.sqrt(2))
    return LabelNoise(share, bool(share >= expected + 0.1 and opposite.sum() >= 6))


def _log_density(residuals: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Return the log density of Student's t, up to a constant, summed over the outputs."""
    scale = scale + 1e-9
    return (-np.log(scale) - (TAIL_DEGREES + 1) / 2 * np.log1p((residuals / scale) ** 2 / TAIL_DEGREES)).sum(1)
