"""The parts of a diagnosis that turn numbers into numbers: the forecast, label errors, the split and the causes."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from regcli.analysis.evidence import Change, ErrorScale, Evidence, find_causes
from regcli.analysis.forecast import CurvePoint, forecast_gains
from regcli.analysis.label_errors import LabelNoise, estimate_noise, score_classes, score_targets
from regcli.analysis.reference_models import Labelled, predict_out_of_fold
from regcli.analysis.split_checks import ErrorRise, group_near_copies, measure_leak, measure_shift
from regcli.store.records import Finding


def labelled(x, y):
    return Labelled(x.astype(np.float32), y, np.arange(len(y)))


def out_of_fold(examples, classes):
    return predict_out_of_fold(examples, examples.x[:0], classes, 3000).blended


def blobs(count, distance, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=count)
    x = random.normal(size=(count, 5))
    x[:, 0] += distance * y
    return x, y


@pytest.mark.parametrize(("floor", "exponent"), [(0.0, 0.5), (0.1, 0.4), (0.3, 0.7)])
def test_the_forecast_follows_a_power_law(floor, exponent):
    def error(examples):
        return floor + 2 * examples**-exponent

    curve = [CurvePoint(size, error(size), 0.002) for size in (50, 100, 200, 400)]
    for present in (400, 1600):
        for multiple, gain in zip((2, 4), forecast_gains(curve, present, (2, 4))):
            truth = error(present) - error(multiple * present)
            assert gain.low < truth < gain.high
            assert gain.mean == pytest.approx(truth, rel=0.35, abs=0.05 * error(present))


def test_a_flat_or_perfect_curve_forecasts_no_gain():
    for level in (0.3, 0.0):
        (gain,) = forecast_gains([CurvePoint(size, level, 0.003) for size in (100, 200, 400, 800)], 800, (4,))
        assert gain.low <= 0 <= gain.mean < 0.01


def test_wrong_labels_are_found_better_than_by_logistic_regression():
    x, true = load_digits(return_X_y=True)
    x, true, random = x[:600] / 8, true[:600], np.random.default_rng(0)
    is_wrong = random.random(len(true)) < 0.15
    y = np.where(is_wrong, (true + random.integers(1, 10, len(true))) % 10, true)
    probabilities = out_of_fold(labelled(x, y), 10)
    scores, suggested = score_classes(probabilities, y)
    peer = cross_val_predict(LogisticRegression(max_iter=300), x, y, method="predict_proba")[np.arange(len(y)), y]
    assert average_precision_score(is_wrong, scores) >= average_precision_score(is_wrong, -peer)
    assert (suggested == true)[is_wrong].mean() > 0.9
    noise = estimate_noise(probabilities, y)
    assert noise.is_clear
    assert noise.share == pytest.approx(is_wrong.mean(), abs=0.06)


def test_overlapping_classes_are_not_noisy_labels():
    x, y = blobs(1000, 1.3)
    assert not estimate_noise(out_of_fold(labelled(x, y), 2), y).is_clear
    x, y = blobs(1000, 6)  # the same error rate, from flipped labels
    y ^= np.random.default_rng(1).random(len(y)) < 0.25
    assert estimate_noise(out_of_fold(labelled(x, y), 2), y).is_clear


def test_no_prediction_has_seen_its_own_label_or_group():
    random = np.random.default_rng(0)
    x, y = np.repeat(random.normal(size=(150, 8)), 3, 0), np.repeat(random.integers(2, size=150), 3)
    probabilities = out_of_fold(Labelled(x.astype(np.float32), y, np.arange(450) // 3), 2)
    assert (probabilities.argmax(1) == y).mean() < 0.62
    assert not estimate_noise(probabilities, y).is_clear


def test_wrong_numeric_targets_are_found():
    random = np.random.default_rng(0)
    predicted = random.normal(size=(800, 1))
    clean = predicted + 0.2 * random.normal(size=(800, 1))
    is_wrong = random.random(800) < 0.25
    y = np.where(is_wrong[:, None], random.permutation(clean), clean)
    assert average_precision_score(is_wrong, score_targets(predicted, y, 800)) > 0.75
    assert estimate_noise(predicted, y).is_clear
    assert not estimate_noise(predicted, predicted + random.normal(size=(800, 1))).is_clear


@pytest.mark.parametrize("drift", [0, 2])
def test_a_shift_shows_as_a_higher_error_on_validation_data(drift):
    train, (x, y) = labelled(*blobs(400, 3)), blobs(200, 3, seed=1)
    x[:, 0] += drift
    val = labelled(x, y)
    within, across = np.split(predict_out_of_fold(train, val.x, 2, 3000).blended, [len(train)])
    assert measure_shift(train, within, val, across).is_clear == bool(drift)


def test_near_copies_across_the_split_are_a_leak():
    x, y = blobs(120, 1)
    copies = labelled(np.tile(x, (4, 1)) + 0.01 * np.random.default_rng(0).normal(size=(480, 5)), np.tile(y, 4))
    assert len(np.unique(group_near_copies(copies))) == pytest.approx(120, abs=5)
    is_val = np.arange(480) < 100
    assert measure_leak(copies, is_val, 2, 3000).is_clear
    assert measure_leak(labelled(*blobs(480, 1)), is_val, 2, 3000) is None


SOUND = Evidence(ErrorScale("accuracy", 0.5), 0.98, 0.96, 1000, more_data=(0.003, 0.005), best_score=0.965)
UNDERFIT = replace(SOUND, train_score=0.81, val_score=0.8, more_data=(0.05, 0.08))
OVERFIT = replace(SOUND, train_score=1.0, val_score=0.88)
HARD = replace(SOUND, train_score=0.98, val_score=0.73, best_score=0.78)
LEAK = Finding(kind="leak", column="paid", text="It restates the target.")
WIDER = Change("Widen", "too little capacity", "fit", 0.15, 0.01, 0.16)
DROPOUT = Change("Add dropout", "too little regularization", "regularize", 0.06, 0.01, -0.02)
SMALLER = Change("Shrink", "too much capacity", "regularize", 0.05, 0.01, -0.02)


@pytest.mark.parametrize(
    ("evidence", "causes"),
    [
        (SOUND, []),
        (replace(UNDERFIT, changes=[WIDER]), ["too little capacity"]),  # with no gap, more data is no cause
        (replace(UNDERFIT, changes=[replace(WIDER, standard_error=0.1)]), []),
        (replace(UNDERFIT, changes=[replace(WIDER, train_gain=0.0)]), []),
        (replace(OVERFIT, changes=[DROPOUT]), ["too little regularization"]),
        (replace(OVERFIT, changes=[DROPOUT, SMALLER]), ["too much capacity", "too little regularization"]),
        (replace(OVERFIT, linear_gain=(0.06, 0.01)), ["too much capacity"]),
        (replace(OVERFIT, linear_gain=(0.06, 0.04)), []),
        (replace(HARD, blended_gain=(0.04, 0.01)), ["too little regularization", "limit of the inputs"]),
        (replace(HARD, train_score=0.76, blended_gain=(0.04, 0.01)), ["limit of the inputs"]),
        (replace(HARD, changes=[replace(DROPOUT, standard_error=0.1)]), ["limit of the inputs"]),
        (
            replace(HARD, changes=[replace(DROPOUT, standard_error=0.1, lowers_loss=True)]),
            ["too little regularization", "limit of the inputs"],
        ),
        (replace(OVERFIT, more_data=(0.03, 0.05)), ["too little data"]),
        (replace(SOUND, train_score=0.75, val_score=0.73, best_score=0.74), ["limit of the inputs"]),
        (replace(OVERFIT, val_score=0.73, best_score=0.74, noise=LabelNoise(0.25, True)), ["noisy labels"]),
        (
            replace(OVERFIT, changes=[DROPOUT], shift=ErrorRise(0.1, 0.4, 0.03)),
            ["distribution shift", "too little regularization"],
        ),
        (replace(SOUND, findings=[LEAK], leaking_columns=ErrorRise(0.1, 0.4, 0.02)), ["leakage"]),
        (replace(SOUND, findings=[LEAK], leaking_columns=ErrorRise(0.1, 0.1, 0.02)), []),
        (replace(SOUND, diverged=2), ["learning rate too high"]),
    ],
)
def test_a_cause_needs_evidence_that_would_be_absent_without_it(evidence, causes):
    assert [cause.cause for cause in find_causes(evidence)] == causes
