"""What simple models reach on a run's data. They are the controls of a diagnosis.

A high training error alone does not show underfitting, because noisy data has one under any model. A gap alone does not
show why a network overfits. A simple model that behaves differently on the same data shows both.
"""

import math
from dataclasses import dataclass

import numpy as np

from regcli.analysis.metrics import LOWER_IS_BETTER, Scorer
from regcli.seeds import stream

LINEAR, NEIGHBOURS = "a linear model", "a nearest-neighbour model"
MAX_UNSEEN_EXAMPLES = 1000


@dataclass(frozen=True)
class Examples:
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Difference:
    """How much larger one error is than another."""

    mean: float
    noise: float  # its standard error

    def exceeds(self, size: float, standard_errors: float) -> bool:
        return self.mean > max(size, standard_errors * self.noise)


@dataclass(frozen=True)
class Baselines:
    """Errors are in the run's metric, with a term for each example as `compute_errors` gives them."""

    constant_error: float  # of always giving the class shares or the mean
    constant_loss: float
    val_errors: dict[str, np.ndarray]  # of each simple model, fitted on all the given training examples
    best_model: str
    # The best simple model, fitted on a third of the training examples. These are empty if there are too few.
    third_val_errors: np.ndarray
    third_unseen_errors: np.ndarray  # on the other training examples


def compute_errors(scorer: Scorer, metric: str, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a term for each example whose mean is the metric's distance from a perfect score."""
    terms = scorer.terms(metric, outputs, y)
    return terms if metric in LOWER_IS_BETTER else 1 - terms


def compare_errors(first: np.ndarray, second: np.ndarray, paired: bool) -> Difference:
    """Return the first mean error less the second. `paired` says that both are of the same examples."""
    if not (len(first) and len(second)):
        return Difference(0.0, math.inf)
    parts = [first - second] if paired else [first, second]
    with np.errstate(invalid="ignore", over="ignore"):
        return Difference(float(first.mean() - second.mean()), math.sqrt(sum(p.var() / len(p) for p in parts)))


def fit_baselines(train: Examples, groups: np.ndarray, val: Examples, scorer: Scorer, metric: str) -> Baselines:
    """Fit ridge regression and nearest neighbours. Training examples of one group are never parted."""
    classes, y, val_y = 0, train.y, val.y
    if not scorer.target_std:  # number the classes that occur, which may be few of very many
        present, labels = np.unique(np.concatenate([y, val_y]), return_inverse=True)
        classes, y, val_y = len(present), labels[: len(y)], labels[len(y) :]
    x, val_x = (part.reshape(len(part), -1).astype(np.float32) for part in (train.x, val.x))
    centre, scale = x.mean(0), x.std() or 1
    x, val_x = (x - centre) / scale, (val_x - centre) / scale
    targets = (y[:, None] == np.arange(classes)).astype(np.float32) if classes else y
    mean = targets.mean(0)

    def score(guesses: np.ndarray, truth: np.ndarray, metric: str = metric) -> np.ndarray:
        if classes:
            guesses = guesses / mean.clip(1e-6) if metric == "balanced_accuracy" else guesses
            guesses = np.log(guesses.clip(0.02 / classes))
        return compute_errors(scorer, metric, guesses, truth)

    models = {LINEAR: _predict_with_ridge, NEIGHBOURS: _predict_with_neighbours}
    val_errors = {name: score(predict(x, targets, val_x), val_y) for name, predict in models.items()}
    best_model = min(val_errors, key=lambda name: val_errors[name].mean())

    third, unseen = _choose_third(groups)
    third_val_errors = third_unseen_errors = np.zeros(0)
    if len(third) >= max(3, classes) and len(unseen):
        guesses = models[best_model](x[third], targets[third], np.concatenate([val_x, x[unseen]]))
        third_val_errors = score(guesses[: len(val_x)], val_y)
        third_unseen_errors = score(guesses[len(val_x) :], y[unseen])

    constant = np.broadcast_to(np.median(y, 0) if scorer.absolute else mean, targets.shape)
    constant_error, constant_loss = (float(score(constant, y, name).mean()) for name in (metric, "loss"))
    return Baselines(
        constant_error=max(constant_error, 1e-3 if classes else 1e-12),
        constant_loss=max(constant_loss, 1e-3),
        val_errors=val_errors,
        best_model=best_model,
        third_val_errors=third_val_errors,
        third_unseen_errors=third_unseen_errors,
    )


def _choose_third(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the examples of a random third of the groups, and a sample of the other examples."""
    random = stream(0, "baselines")
    distinct, group = np.unique(groups, return_inverse=True)
    in_third = (random.permutation(len(distinct)) % 3 == 0)[group]
    return np.flatnonzero(in_third), random.permutation(np.flatnonzero(~in_third))[:MAX_UNSEEN_EXAMPLES]


def _predict_with_ridge(x: np.ndarray, targets: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    centre, mean = x.mean(0), targets.mean(0)
    x = x - centre
    gram = (x.T @ x).astype(np.float64)
    penalty = 1 + 0.01 * np.trace(gram) / len(gram) + 0.1 * np.trace(gram) / len(x)
    weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), x.T @ (targets - mean))
    return (new_x - centre) @ weights + mean


def _predict_with_neighbours(x: np.ndarray, targets: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    count = min(10, max(1, len(x) // (5 * max(targets.shape[1], 2))))
    nearest = np.argpartition((x**2).sum(1) - 2 * new_x @ x.T, count - 1)[:, :count]
    return sum((targets[column] for column in nearest.T), np.zeros((1, 1), np.float32)) / count
