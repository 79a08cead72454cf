"""The tabular network, its folds as one model, its probabilities and its baselines."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import people, train, weights, write_table
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from test_regularizers import kill_midway
from typer.testing import CliRunner

import regcli
from regcli import UserError
from regcli.analysis import calibration, table_baselines
from regcli.analysis.metrics import Scorer
from regcli.cli.main import app
from regcli.inference.evaluation import evaluate
from regcli.inference.export import export
from regcli.regularizers import REGULARIZERS

SMALL = {"model": {"name": "tabular", "width": 16, "depth": 2}, "train": {"epochs": 6, "optimizer": "muon"}}


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def rare_table(name, count, seed):
    """Return the true probability of each row's being "yes", which is about 6% on average."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2)).round(3)
    probability = 1 / (1 + np.exp(3.9 - 1.8 * x[:, 0]))
    labels = np.where(random.random(count) < probability, "yes", "no")
    write_table([["a", "b", "label"], *([str(a), str(b), label] for (a, b), label in zip(x, labels))], name)
    return probability


def shops(count, seed):
    """Sales that depend only on which of 300 shops made them."""
    effects, random = np.random.default_rng(0).normal(size=300), np.random.default_rng(seed)
    rows = ([f"s{shop}", f"{random.normal():.3f}", f"{effects[shop]:.3f}"] for shop in random.integers(300, size=count))
    return [["shop", "noise", "sales"], *rows]


def test_init_train_and_predict_give_one_model_with_true_probabilities():
    rare_table("table.csv", 2000, 0)
    truth = rare_table("new.csv", 4000, 1)
    command("init", "table.csv", "model.width=16", "train.epochs=12")
    shown = command("train", "--workers", "1")
    assert all(words in shown for words in ("average of 5 networks", 'recall of "yes"', "boosted trees"))
    assert shown.count("Diagnosis:") == 1
    folder = re.search("Saved in (.*)", shown)[1]
    results = json.loads(command("train", "--json"))
    assert sum(result["examples"]["val"] for result in results) == 2000
    share = sum(row.endswith("yes") for row in Path("table.csv").read_text().split()) / 2000

    def predict(*arguments):
        command("predict", *arguments[:-1], "new.csv", *arguments[-1])
        rows = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
        return np.array([float(row["yes"]) for row in rows]), np.array([row["prediction"] == "yes" for row in rows])

    probability, predicted = predict(folder, [])
    assert probability.mean() == pytest.approx(share, rel=0.15)
    assert np.abs(probability - truth).mean() < 0.5 * np.abs(share - truth).mean()
    assert probability[~predicted].max() < share * 1.01 < 1.02 * probability[predicted].min()  # for balanced accuracy
    same, at_half = predict(*(result["path"] for result in results), ["--threshold", "0.5"])
    assert np.array_equal(same, probability)
    assert np.array_equal(at_half, probability >= 0.5)

    actual = [row.endswith("yes") for row in Path("new.csv").read_text().split()[1:]]
    scores = evaluate(regcli.load(folder), Path("new.csv")).scores
    expected = metrics.precision_recall_fscore_support(actual, predicted, average="binary")[:3]
    assert [scores[name] for name in ("precision", "recall", "positive_f1")] == pytest.approx(expected)
    regcli.report(folder, output="report.html")
    assert all(f'alt="{name}"' in Path("report.html").read_text() for name in ("precision-recall", "calibration"))

    shutil.rmtree(results[3]["path"])
    with pytest.raises(UserError, match="Fold 3 is missing"):
        regcli.load(folder)


def test_a_large_table_gets_one_network_and_baselines_on_a_sample(monkeypatch):
    monkeypatch.setattr("regcli.starter.tables.LARGE_TABLE", 1000)
    monkeypatch.setattr("regcli.analysis.table_baselines.MAX_VALUES", 600)
    rare_table("table.csv", 1000, 0)
    command("init", "table.csv", "model.width=8", "train.epochs=1")
    (result,) = json.loads(command("train", "--json"))
    assert result["examples"] == {"train": 950, "val": 50, "test": 0}
    assert "They learned from only 300 of the training rows." in command("train")


def test_calibration_undoes_class_weights_and_predict_reproduces_the_test_score():
    rare_table("table.csv", 1500, 0)
    truth = rare_table("new.csv", 1500, 1)
    data = {"source": "table", "path": "table.csv", "test": "new.csv", "target": "label", "positive": "NO"}
    result = train(SMALL | {"data": data}, {"train.class_weights": "balanced", "train.metric": "f1"})
    model = regcli.load(result.path)
    assert model.predict("new.csv").values[:, 1].mean() == pytest.approx(truth.mean(), abs=0.03)
    assert evaluate(model, Path("new.csv")).scores == pytest.approx(result.best.test, abs=1e-5)
    assert (result.decision.positive, 0.5 <= result.decision.threshold < 0.95) == ("no", True)
    with pytest.raises(UserError, match='Did you mean "yes"'):
        train(SMALL | {"data": data | {"positive": "yess"}})


def test_calibration_equals_logistic_regression_on_the_logit(monkeypatch):
    monkeypatch.setattr(calibration, "SCALE_PRIOR", 1e3)
    monkeypatch.setattr(calibration, "BIAS_PRIOR", 1e3)
    random = np.random.default_rng(0)
    z = random.normal(0, 4, 500)
    y = (random.random(500) < 1 / (1 + np.exp(1 - z / 3))).astype(int)
    ours, theirs = calibration.fit_calibration(np.c_[0 * z, z], y), LogisticRegression(C=1e9).fit(z[:, None], y)
    assert (ours.scale, np.diff(ours.bias)[0]) == pytest.approx((theirs.coef_[0, 0], theirs.intercept_[0]), abs=2e-3)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "f1"])
def test_the_threshold_is_as_good_as_the_best_one(metric):
    random = np.random.default_rng(0)
    z = random.normal(-3.5, 2, 40_000)
    logits, y = np.c_[0 * z, z], (random.random(len(z)) < 1 / (1 + np.exp(-z))).astype(int)
    chosen = Scorer(offsets=calibration.decision_offsets(metric, np.bincount(y), logits)).score(metric, logits, y)
    assert chosen > max(Scorer(offsets=(0, shift)).score(metric, logits, y) for shift in np.arange(-1, 4, 0.2)) - 0.004


def test_hundreds_of_categories_are_told_apart_under_noise_and_mixup_and_in_onnx():
    onnxruntime = pytest.importorskip("onnxruntime")
    data = {"source": "table", "path": write_table(shops(2400, 1)), "target": "sales", "folds": 2, "test": 0}
    settings = {"train.learning_rate": 0.02, "regularizers": {"mixup": 0.1, "augmentation": {"noise": 0.01}}}
    results = regcli.train(SMALL | {"data": data}, settings | {"train.epochs": 12}, workers=1)
    model, new = regcli.load(Path(results[0].path).parent), [*shops(200, 2), ["Atlantis", "0", "0"]]
    assert evaluate(model, Path(write_table(new, "new.csv"))).scores["r2"] > 0.85  # the 100 commonest would give 0.45

    export(model, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    facts = session.get_modelmeta().custom_metadata_map
    codes = {name: code for code, name in enumerate(json.loads(facts["codes"])["shop"], 1)}
    rows = [{f"shop={shop}": 1, "shop code": codes.get(shop, 0), "noise": float(noise)} for shop, noise, _ in new[1:]]
    x = np.array([[row.get(name, 0) for name in json.loads(facts["features"])] for row in rows], np.float32)
    np.testing.assert_allclose(session.run(None, {"input": x})[0], model.predict("new.csv").values, atol=1e-4)


def test_every_regularizer_applies_and_a_killed_run_resumes_to_the_same_bits():
    for_images = ("domain_randomization", "cutmix", "stochastic_depth")
    regularizers = {name: True for name in REGULARIZERS if name not in for_images} | {"augmentation": {"noise": 0.1}}
    data = {"source": "table", "path": str(Path(write_table(people())).resolve()), "target": "label"}
    config = SMALL | {"data": data, "regularizers": regularizers}
    kill_midway([config], "killed")
    whole = train(config)
    assert (whole.status, weights(train(config, runs="killed"))) == ("done", weights(whole))


def test_baselines_are_fitted_once_and_a_winner_is_named(monkeypatch):
    calls, honest = [], table_baselines.predict_with_baselines
    monkeypatch.setattr(table_baselines, "predict_with_baselines", lambda *a: calls.append(1) or honest(*a))
    data = f"data={{source: table, path: {write_table(people(300, seed=9))}, target: label}}"
    shown = command("train", data, "train.epochs=1", "train.learning_rate=1e-6", "--seeds", "2", "--workers", "1")
    assert re.search(r"The network is .* behind the [a-z ]+\. Consider using that model", shown)
    (result,) = json.loads(command("train", data, "train.epochs=2", "--json"))
    assert len(calls) == 1
    assert [(baseline["model"], baseline["score"] > 0.9) for baseline in result["baselines"]] == [
        ("linear model", True),
        ("boosted trees", True),
    ]
