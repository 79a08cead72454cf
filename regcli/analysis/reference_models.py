"""Out-of-fold predictions from models that need no tuning: a linear model, a random forest and a kernel machine.

They show what the data allows, whatever is wrong with the user's network, and they take seconds at most.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regcli.analysis.metrics import log_probabilities
from regcli.seeds import stream

FOLDS = 5
TREES = 60
MOST_FOREST_FEATURES = 300  # wider inputs are pixels or embeddings, on which a forest is slow and weak
KERNEL_SHARPNESS, KERNEL_RIDGE = 1.0, 0.3
ROWS_AT_ONCE = 4096

Predictor = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Labelled:
    """Examples as rows of numbers. `y` holds class numbers, or (examples, outputs) standardized targets."""

    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.x[rows], self.y[rows], self.groups[rows])


@dataclass(frozen=True)
class OutOfFold:
    """Class probabilities or predicted targets: for the pool, and then for the other examples."""

    blended: np.ndarray
    linear: np.ndarray  # of the linear model alone


def predict_out_of_fold(pool: Labelled, other_x: np.ndarray, classes: int, most_examples: int) -> OutOfFold:
    """Predict the pool, and other examples that no model learns from.

    Every example is predicted by the models of one fold, which never saw its group and learnt from at most
    `most_examples`. So the predictions for the pool and for the other examples are equally good, and can be compared.
    """
    random = stream(0, "reference folds")
    _, group_of = np.unique(pool.groups, return_inverse=True)
    fold_of = random.permutation(group_of.max() + 1)[group_of] % FOLDS
    fold_of = np.concatenate([fold_of, np.arange(len(other_x)) % (fold_of.max() + 1)])
    x = np.concatenate([pool.x, other_x])
    fitters = [_fit_linear, _fit_kernel, *([_fit_forest] if x.shape[1] <= MOST_FOREST_FEATURES else [])]

    outputs = np.zeros((len(fitters), len(x), classes or pool.y.shape[1]), np.float32)
    for fold in np.unique(fold_of):
        train = pool.take(random.permutation(np.flatnonzero(fold_of[: len(pool)] != fold))[:most_examples])
        rows = np.flatnonzero(fold_of == fold)
        for member, fit in enumerate(fitters):
            predict = fit(train, classes)
            for start in range(0, len(rows), ROWS_AT_ONCE):
                some = rows[start : start + ROWS_AT_ONCE]
                outputs[member, some] = predict(x[some])
    blend = _blend_classes if classes else _blend_targets
    return OutOfFold(blend(outputs, pool.y), outputs[0])


def squared_distances(x: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = x @ others.T
    distances *= -2
    distances += (x**2).sum(1)[:, None]
    distances += (others**2).sum(1)
    return np.maximum(distances, 0, out=distances)


def _one_hot(train: Labelled, classes: int) -> np.ndarray:
    return np.eye(classes, dtype=np.float32)[train.y] if classes else train.y


def _fit_linear(train: Labelled, classes: int) -> Predictor:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, RidgeCV

    if not classes:
        ridge = RidgeCV(np.geomspace(0.1, 1e4, 6)).fit(train.x, train.y)
        return lambda x: ridge.predict(x).reshape(len(x), -1)
    if len(np.unique(train.y)) < 2:
        return lambda x: _one_hot(train, classes)[:1].repeat(len(x), 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        strength = min(1.0, 10 / max(float(train.x.var(0).sum()), 1e-6))
        model = LogisticRegression(C=strength, max_iter=60, tol=1e-3).fit(train.x, train.y)
    return lambda x: model.predict_proba(x) @ np.eye(classes)[model.classes_]


def _fit_kernel(train: Labelled, classes: int) -> Predictor:
    """Fit ridge regression with a Gaussian kernel, for classes on their one-hot codes."""
    from scipy.linalg import cho_factor, cho_solve

    wanted = _one_hot(train, classes)
    distances = squared_distances(train.x, train.x)
    sharpness = np.float32(2 * KERNEL_SHARPNESS / max(float(distances.mean()), 1e-6))
    kernel = np.exp(-sharpness * distances)
    kernel[np.diag_indices_from(kernel)] += KERNEL_RIDGE
    weights = cho_solve(cho_factor(kernel, overwrite_a=True), wanted - wanted.mean(0))
    return lambda x: np.exp(-sharpness * squared_distances(x, train.x)) @ weights + wanted.mean(0)


def _fit_forest(train: Labelled, classes: int) -> Predictor:
    from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

    features = train.x.shape[1]
    options = {"min_samples_leaf": 3, "max_features": min(features, round(2 * features**0.5)), "random_state": 0}
    if not classes:
        targets = train.y[:, 0] if train.y.shape[1] == 1 else train.y
        regressor = ExtraTreesRegressor(TREES, **options).fit(train.x, targets)
        return lambda x: regressor.predict(x).reshape(len(x), -1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")
        forest = ExtraTreesClassifier(TREES, **options).fit(train.x, train.y)
    return lambda x: forest.predict_proba(x) @ np.eye(classes)[forest.classes_]


def _blend_classes(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return calibrated probabilities: a softmax of the members' weighted outputs, with a floor for wrong labels.

    Only a weight for each member and the floor are fitted, which is too little to learn any one example's label.
    """
    from scipy.optimize import minimize

    classes = outputs.shape[2]
    scores = np.log(np.clip(outputs, 0, 1) + 0.2 / classes)
    sample = stream(0, "blend").permutation(len(y))[:5000]
    sample_scores, rows, labels = scores[:, sample].astype(np.float64), np.arange(len(sample)), y[sample]

    def mix(parameters: np.ndarray, some: np.ndarray) -> np.ndarray:
        *weights, floor = parameters
        return (1 - floor) * np.exp(log_probabilities(np.tensordot(weights, some, 1))) + floor / classes

    def loss(parameters: np.ndarray) -> float:
        return float(-np.log(mix(parameters, sample_scores)[rows, labels]).mean())

    # The lower bound keeps a member that looks useless by chance, and the upper one keeps the ranking from saturating.
    bounds = [*[(0.05, 3.0)] * len(outputs), (1e-3, 0.9)]
    fitted = minimize(loss, [*[0.5] * len(outputs), 0.05], bounds=bounds, options={"maxiter": 30, "ftol": 1e-5})
    return mix(fitted.x, scores)


def _blend_targets(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls

    weights, _ = nnls(outputs[:, : len(y)].reshape(len(outputs), -1).T.astype(np.float64), y.ravel())
    return np.tensordot(weights, outputs, 1)
