"""Experiments on the split itself: whether held-out examples are harder than training ones, or too easy."""

import math
from dataclasses import dataclass

import numpy as np

from regcli.analysis.reference_models import Labelled, predict_out_of_fold, squared_distances

NEIGHBOURS = 16  # the largest set of near copies that can be recognized
COPY_RATIO = 0.3  # a near copy is at most this far, compared with the next example that is no copy
MOST_COMPARED = 4000
LEAST_COPIED = 0.2  # the share of validation examples with a near copy in training, from which it is worth testing


@dataclass(frozen=True)
class ErrorRise:
    """The reference models' error in an easier and a harder setting, as shares of a constant guess's error."""

    easier: float
    harder: float
    noise: float  # the standard error of the difference

    @property
    def size(self) -> float:
        return self.harder - self.easier

    @property
    def is_clear(self) -> bool:
        return self.size > max(2.5 * self.noise, 0.06, 0.2 * self.easier)


def relative_errors(predictions: np.ndarray, y: np.ndarray, training_y: np.ndarray) -> np.ndarray:
    """Return each example's squared error, as a share of the mean error of a constant guess on the training data."""
    if y.ndim == 1:
        shares = np.bincount(training_y) / len(training_y)
        errors = (predictions**2).sum(1) - 2 * predictions[np.arange(len(y)), y] + 1  # the Brier score
        return errors / max(1 - shares @ shares, 1e-9)
    return ((predictions - y) ** 2).mean(1) / max(training_y.var(0).mean(), 1e-9)


def measure_shift(train: Labelled, train_outputs: np.ndarray, val: Labelled, val_outputs: np.ndarray) -> ErrorRise:
    """Compare the error on unseen training examples with that on validation examples, which a shift raises."""
    within = relative_errors(train_outputs, train.y, train.y)
    across = relative_errors(val_outputs, val.y, train.y)
    # A few wild predictions would hide a shift behind their own variance.
    within, across = np.minimum(within, 4), np.minimum(across, 4)
    noise = math.hypot(_standard_error(within, train.groups), _standard_error(across, val.groups))
    return ErrorRise(float(within.mean()), float(across.mean()), noise)


def group_near_copies(examples: Labelled) -> np.ndarray:
    """Return groups that join the present ones wherever examples are far closer to each other than to all the rest."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, first, group_of = np.unique(examples.groups, return_index=True, return_inverse=True)
    if not 4 * NEIGHBOURS <= len(first) <= MOST_COMPARED:
        return group_of
    distances = squared_distances(examples.x[first], examples.x[first])
    np.fill_diagonal(distances, np.inf)
    nearest = np.argpartition(distances, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(1), 1)
    sorted_distances = np.take_along_axis(distances, nearest, 1)
    jumps = sorted_distances[:, :-1] < COPY_RATIO**2 * sorted_distances[:, 1:]
    is_copy = np.logical_or.accumulate(jumps[:, ::-1], 1)[:, ::-1]  # everything before the last jump
    rows, places = np.nonzero(is_copy)
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, places])), shape=(len(first), len(first)))
    return connected_components(links, directed=False)[1][group_of]


def measure_leak(examples: Labelled, is_val: np.ndarray, classes: int, most_examples: int) -> ErrorRise | None:
    """Compare cross-validation with and without near copies kept together. Return None if few are split apart."""
    joined = group_near_copies(examples)
    if np.isin(joined[is_val], joined[~is_val]).mean() < LEAST_COPIED:
        return None
    errors = []
    for groups in (examples.groups, joined):
        grouped = Labelled(examples.x, examples.y, groups)
        outputs = predict_out_of_fold(grouped, examples.x[:0], classes, most_examples).blended
        errors.append(relative_errors(outputs, examples.y, examples.y))
    return ErrorRise(float(errors[0].mean()), float(errors[1].mean()), _standard_error(errors[1] - errors[0], joined))


def measure_reliance(
    examples: Labelled, outputs: np.ndarray, features: np.ndarray, classes: int, most_examples: int
) -> ErrorRise:
    """Compare the out-of-fold `outputs` with those of models that lack the features in this mask."""
    blinded = Labelled(examples.x * ~features, examples.y, examples.groups)
    without = predict_out_of_fold(blinded, examples.x[:0], classes, most_examples).blended
    easier, harder = (relative_errors(some, examples.y, examples.y) for some in (outputs, without))
    return ErrorRise(float(easier.mean()), float(harder.mean()), _standard_error(harder - easier, examples.groups))


def _standard_error(terms: np.ndarray, groups: np.ndarray) -> float:
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], terms - terms.mean())
    return float(np.sqrt(sums @ sums) / len(terms))
