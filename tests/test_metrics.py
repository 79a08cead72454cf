"""The metrics against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from regcli.analysis.metrics import Scorer


@pytest.mark.parametrize("classes", [2, 4])
def test_class_metrics_equal_scikit_learns(classes):
    random = np.random.default_rng(0)
    y = random.choice(classes, 300, p=np.arange(1, classes + 1) / sum(range(classes + 1)))
    logits = random.normal(size=(300, classes)) + np.eye(classes)[y]
    p, said = torch.tensor(logits).softmax(1).numpy(), logits.argmax(1)
    expected = {
        "loss": metrics.log_loss(y, p),
        "accuracy": metrics.accuracy_score(y, said),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, said),
        "f1": metrics.f1_score(y, said, average="macro"),
        "auc": metrics.roc_auc_score(y, p if classes > 2 else p[:, 1], multi_class="ovr"),
    }
    assert Scorer().scores(expected, logits, y) == pytest.approx(expected)


def test_regression_metrics_equal_scikit_learns():
    y, noise = np.random.default_rng(0).normal(size=(2, 200, 1))
    pair = (7 * y, 7 * (y + noise / 2))
    expected = {
        "rmse": metrics.root_mean_squared_error(*pair),
        "mae": metrics.mean_absolute_error(*pair),
        "r2": metrics.r2_score(*pair),
    }
    assert Scorer((7,)).scores(expected, y + noise / 2, y) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1", "auc", "rmse", "r2"])
def test_the_spread_of_the_terms_is_the_sampling_noise(metric):
    random, scorer = np.random.default_rng(0), Scorer((2,) if metric in ("rmse", "r2") else ())
    terms = []
    for _ in range(400):
        y = random.normal(size=(400, 1)) if scorer.target_std else random.choice(3, 400, p=[0.15, 0.25, 0.6])
        truth = y if scorer.target_std else np.eye(3)[y]
        terms.append(scorer.terms(metric, truth + 0.7 * random.normal(size=truth.shape), y))
    assert np.mean(np.std(terms, 1)) / 20 == pytest.approx(np.std(np.mean(terms, 1)), rel=0.12)
