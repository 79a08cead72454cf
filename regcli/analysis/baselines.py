"""What simple guesses reach on the same data: the yardsticks of a diagnosis.

A high training error alone does not show underfitting, since noisy data has one under any model. A simple model that
does better does show it.
"""

from dataclasses import dataclass

import numpy as np

from regcli.analysis.metrics import Scorer


@dataclass(frozen=True)
class Baselines:
    """Errors are the share of wrong labels, or for a regression 1 − R²."""

    constant_error: float  # of always giving the commonest class or the mean
    constant_loss: float
    simple_error: float  # on validation data, of the better of ridge regression and nearest neighbours
    simple_model: str


def fit_baselines(x: np.ndarray, y: np.ndarray, val_x: np.ndarray, val_y: np.ndarray, scorer: Scorer) -> Baselines:
    classes = 0
    if not scorer.target_std:  # number the classes that occur, which may be few of very many
        present, labels = np.unique(np.concatenate([y, val_y]), return_inverse=True)
        classes, y, val_y = len(present), labels[: len(y)], labels[len(y) :]
    x, val_x = (part.reshape(len(part), -1).astype(np.float32) for part in (x, val_x))
    centre, scale = x.mean(0), x.std() or 1
    x, val_x = (x - centre) / scale, (val_x - centre) / scale
    wanted = (y[:, None] == np.arange(classes)).astype(np.float32) if classes else y
    mean = wanted.mean(0)

    gram = (x.T @ x).astype(np.float64)
    ridge = np.linalg.solve(gram + np.eye(len(gram)) * (1 + 0.01 * np.trace(gram) / len(gram)), x.T @ (wanted - mean))
    count = min(len(x), 10, max(1, len(x) // (5 * max(classes, 2))))
    nearest = np.argpartition((x**2).sum(1) - 2 * val_x @ x.T, count - 1)[:, :count]
    guesses = {"a linear model": val_x @ ridge + mean, "nearest neighbours": wanted[nearest].mean(1)}

    def error(guess: np.ndarray) -> float:
        if classes:
            return float((guess.argmax(1) != val_y).mean())
        return float(((guess - val_y) ** 2).mean() / max(val_y.var(0).mean(), 1e-12))

    name = min(guesses, key=lambda name: error(guesses[name]))
    if classes:
        shares = mean[mean > 0]
        return Baselines(
            max(1 - float(shares.max()), 1e-3), max(-float(shares @ np.log(shares)), 1e-3), error(guesses[name]), name
        )
    constant = np.broadcast_to(np.median(y, 0) if scorer.absolute else mean, y.shape)
    return Baselines(1.0, max(scorer.score("loss", constant, y), 1e-3), error(guesses[name]), name)
