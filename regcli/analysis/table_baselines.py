"""A linear model and boosted trees from scikit-learn, whose scores stand beside a network's on a table."""

import warnings
from typing import Any

import numpy as np

MAX_CLASSES = 100  # boosting grows a tree for each class in every round
MAX_VALUES = 25_000_000  # rows times inputs; the models learn from a sample of a larger table
SMALLEST_PROBABILITY = 1e-7
LINEAR, TREES = "linear model", "boosted trees"


def predict_with_baselines(x: np.ndarray, y: np.ndarray, new_x: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Fit both models at their defaults, and return their outputs for `new_x` in the form of a network's."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression, Ridge
    from threadpoolctl import threadpool_limits

    def fit_and_predict(model: Any, x: np.ndarray, new_x: np.ndarray) -> np.ndarray:
        if not classes:
            return np.stack([model.fit(x, target).predict(new_x) for target in y.T], 1)
        probabilities = np.zeros((len(new_x), classes))
        probabilities[:, np.unique(y)] = model.fit(x, y).predict_proba(new_x) if np.ptp(y) else 1
        return np.log(probabilities.clip(SMALLEST_PROBABILITY))

    linear = LogisticRegression(max_iter=300) if classes else Ridge()
    trees = (HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor)(random_state=0)
    if classes and np.bincount(y, minlength=classes).min() < 2:
        trees.set_params(early_stopping=False)  # its stratified split would fail
    # One thread, because OpenMP's threads stall beside any busy core. The caller fits several folds at once.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        return {LINEAR: fit_and_predict(linear, x, new_x), TREES: fit_and_predict(trees, x, new_x)}
