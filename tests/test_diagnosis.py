"""The diagnosis that every run gets: its verdict, its causes and its advice."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import DIGITS, people, train, write_table

from regcli.analysis.baselines import LINEAR, Examples, fit_baselines
from regcli.analysis.metrics import Scorer
from regcli.analysis.tried_moves import drop_harmful_advice
from regcli.engine import evidence
from regcli.store.folder import RunFolder
from regcli.store.records import Advice

FEW_DIGITS = {"data": {"source": "digits", "limit": 40}, "model": {"name": "mlp"}, "train": {"epochs": 40}}


def list_causes(result):
    return [cause.cause for cause in result.diagnosis.causes]


def make_blobs(count, seed, separation=1.0):
    """Return two classes that differ in four of twenty inputs."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=count)
    return random.normal(size=(count, 20)) + separation * np.outer(2 * y - 1, np.arange(20) < 4), y


def save_splits(**splits):
    for name, (x, y) in splits.items():
        np.savez(f"{name}.npz", x=x, y=y)
    data = {"source": "arrays", "path": "train.npz"} | {name: f"{name}.npz" for name in splits if name != "train"}
    return {"data": data, "model": {"name": "mlp"}, "train": {"epochs": 40}}


@pytest.mark.parametrize(
    ("overrides", "verdict", "cause"),
    [
        ({"train.epochs": 2}, "still_improving", "too few epochs"),
        ({"model.width": 2, "train.epochs": 60}, "underfitting", "too little capacity"),
        ({"regularizers.dropout": 0.9, "model.width": 32}, "underfitting", "too much regularization"),
        ({"train.learning_rate": 3}, "underfitting", "learning rate too high"),
        ({"regularizers.dropout": 0.2, "regularizers.label_smoothing": 0.1, "train.epochs": 60}, "good_fit", None),
    ],
)
def test_planted_conditions_and_their_first_advice(overrides, verdict, cause):
    config = {"data": "digits", "model": "mlp"}
    result = train(config, overrides)
    assert (result.diagnosis.verdict, list_causes(result)) == (verdict, [cause] if cause else [])
    for advice in result.diagnosis.advice[:1]:
        assert not advice.tested
        assert train(config, overrides | advice.overrides).best.val["accuracy"] > result.best.val["accuracy"]


def test_many_parameters_are_no_evidence_of_too_much_capacity():
    result = train(FEW_DIGITS, {"data.limit": 80, "data.val": 0.4})
    assert result.parameters > 100 * result.examples["train"]
    assert (result.diagnosis.verdict, list_causes(result)) == ("overfitting", ["too little data"])
    assert not any("model.width" in advice.overrides for advice in result.diagnosis.advice)


def test_the_saved_model_is_judged_and_later_epochs_are_a_remark():
    result = train(save_splits(train=make_blobs(1500, 0, 0.55), val=make_blobs(1500, 1, 0.55)))
    assert result.last.train["accuracy"] > result.last.val["accuracy"] + 0.1
    assert (result.diagnosis.verdict, list_causes(result)) == ("good_fit", [])
    assert f"{result.best.val['accuracy']:.1%} on validation" in result.diagnosis.summary
    assert f"{result.last.val['accuracy']:.1%} on validation" in result.diagnosis.remarks[0]


def test_the_summary_is_in_the_runs_metric():
    result = train(FEW_DIGITS, {"train.metric": "f1"})
    assert f"F1 of the saved model (epoch {result.best.epoch})" in result.diagnosis.summary
    assert f"{result.best.val['f1']:.3f}" in result.diagnosis.summary


def test_a_shift_of_the_validation_data_is_the_cause_and_one_of_the_test_data_is_not():
    x, y = make_blobs(500, 1)
    drifted = (x + 1.5 * (np.arange(20) < 4), y)
    result = train(save_splits(train=make_blobs(500, 0), val=drifted))
    assert list_causes(result) == ["distribution shift"]
    assert all(sign in result.diagnosis.causes[0].evidence for sign in ("classifier tells", "has not seen"))

    splits = {"train": make_blobs(100, 0, 0.4), "val": make_blobs(500, 2, 0.4)}
    results = [train(save_splits(**splits, test=test)) for test in (make_blobs(500, 3, 0.4), drifted)]
    assert [[finding.kind for finding in result.findings] for result in results] == [[], ["shift"]]
    plain, shifted = (result.diagnosis for result in results)
    assert plain.verdict == "overfitting"
    assert (plain.summary, plain.causes) == (shifted.summary, shifted.causes)


def test_wrong_training_labels_are_found_without_being_declared():
    x, y = make_blobs(600, 0)
    result = train(save_splits(train=(x, y ^ (np.arange(600) % 4 == 0)), val=make_blobs(600, 1)))
    assert list_causes(result)[0] == "noisy labels"


def test_inputs_without_signal_are_not_blamed_on_the_network():
    config = save_splits(train=make_blobs(4000, 0, 0), val=make_blobs(2000, 1, 0))
    result = train(config, {"model.depth": 0, "train.epochs": 10})
    assert (result.diagnosis.verdict, list_causes(result)) == ("underfitting", ["limit of the inputs"])


def test_a_leak_comes_first_and_its_removal_is_never_taken_for_a_harmful_move():
    header, *rows = people(300)
    rows = [[*row[:4], "ab"[number % 2], "xy"[number % 2]] for number, row in enumerate(rows)]
    config = {"data": {"path": write_table([[*header, "outcome"], *rows]), "source": "table", "target": "label"}}
    leaky = train(config, {"train.epochs": 10})
    assert list_causes(leaky)[0] == "leakage"
    assert leaky.diagnosis.advice[0].overrides == {"data.exclude": ["outcome"]}

    honest = train(config, {"train.epochs": 10, "data.exclude": ["outcome"]})
    assert honest.best.val[honest.metric] < leaky.best.val[leaky.metric]
    assert "leakage" not in list_causes(honest)
    assert drop_harmful_advice([leaky]) == [leaky]


def test_the_baselines_are_fitted_once_for_the_runs_of_a_command(monkeypatch):
    fits = []
    monkeypatch.setattr(evidence, "fit_baselines", lambda *given: fits.append(1) or fit_baselines(*given))
    train(DIGITS, seeds=3)
    assert len(fits) == 1


def test_the_baselines_agree_with_closed_forms():
    random = np.random.default_rng(0)
    x = random.normal(size=(5000, 1))
    examples = Examples(x, 0.8 * x + 0.6 * random.normal(size=x.shape))
    val = Examples(examples.x[:1000], examples.y[:1000])
    squared, absolute = (fit_baselines(examples, np.arange(5000), val, Scorer((1,), a), "rmse") for a in (False, True))
    assert [squared.constant_loss, absolute.constant_loss] == pytest.approx([0.5, np.sqrt(2 / np.pi)], abs=0.03)
    assert [squared.constant_error, squared.val_errors[LINEAR].mean()] == pytest.approx([1, 0.6], abs=0.03)


@pytest.mark.parametrize(
    ("widths_and_scores", "split", "is_dropped"),
    [
        ({32: 0.1}, None, True),  # the advised run exists, and is worse
        ({128: 1.0}, None, True),  # the step that led here hurt
        ({32: 1.0}, None, False),
        ({128: 0.1}, None, False),
        ({8: 0.1}, None, False),  # a much longer step says nothing of this one
        ({32: 0.1}, "another", False),
    ],
)
def test_a_move_that_hurt_is_not_advised_again(widths_and_scores, split, is_dropped):
    result = train(DIGITS, {"model.width": 64})
    moves = [Advice(text="", overrides=o) for o in ({"model.width": 32}, {"regularizers.augmentation": True})]
    result = result.model_copy(update={"diagnosis": result.diagnosis.model_copy(update={"advice": moves})})
    stored = json.loads(Path(result.path, "result.json").read_text())
    for width, score in widths_and_scores.items():
        stored["config"]["model"]["width"], stored["best"]["val"]["accuracy"] = width, score
        stored["split_id"] = split or result.split_id
        for name, content in (("study/sibling", json.dumps(stored)), ("damaged", json.dumps(stored)[:-9])):
            Path("runs", name).mkdir(parents=True)
            Path("runs", name, "result.json").write_text(content)

    (checked,) = drop_harmful_advice([result])
    assert checked.diagnosis.advice == moves[is_dropped:]
    assert any("model.width=32" in remark for remark in checked.diagnosis.remarks) == is_dropped


def test_a_run_is_told_when_the_advice_that_it_followed_did_not_help():
    first = train(FEW_DIGITS)
    second = train(FEW_DIGITS, first.diagnosis.advice[0].overrides)
    file = Path(first.path, "result.json")
    stored = json.loads(file.read_text())
    for score, is_told in ((0.999, True), (0.1, False)):
        stored["best"]["val"]["accuracy"] = score
        file.write_text(json.dumps(stored))
        (checked,) = drop_harmful_advice([RunFolder(Path(second.path)).read_result()])
        assert any("did not help" in remark for remark in checked.diagnosis.remarks) == is_told


def test_following_the_advice_ends_and_changes_no_stored_result():
    config, overrides = save_splits(train=make_blobs(30, 0, 0.4), val=make_blobs(400, 1, 0.4)), {}
    first = RunFolder(Path(train(config).path)).read_result()
    assert first.diagnosis.advice
    for _ in range(8):
        result = train(config, overrides)
        if not result.diagnosis.advice:
            break
        overrides |= result.diagnosis.advice[0].overrides
    assert not result.diagnosis.advice
    assert result.config["model"]["width"] >= 32
    assert RunFolder(Path(first.path)).read_result() == first
