"""Records in a Python session or a notebook, the figures that explain overfitting, and `regcli explain`."""

import re
from pathlib import Path
from typing import get_args

import matplotlib
import numpy as np
import pytest
from conftest import ROOT, cli, train
from matplotlib import pyplot
from safetensors.numpy import load_file

import regcli
from regcli.reporting.glossary import CAUSES, METHODS, VERDICTS
from regcli.reporting.reference import describe_topic
from regcli.store.diagnosis import DiagnosisFindings, Option
from regcli.store.folder import RunFolder
from regcli.store.records import Verdict
from regcli.store.studies import DiagnosisStudy, SearchStudy, Study, Trial
from regcli.studies import tune

MOONS = {
    "data": {"source": "moons", "limit": 60},
    "model": {"name": "mlp", "width": 32},
    "train": {"epochs": 60, "learning_rate": 0.01, "batch_size": 60},
}
STORED = ROOT / "tests/formats/1"


@pytest.fixture(autouse=True)
def without_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def legend_of(axes):
    return [text.get_text() for text in axes.figure.legends[0].texts]


def test_the_example_notebook_runs(monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/overfitting.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").resolve()))
    NotebookClient(notebook, timeout=300).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == sum(cell.source.count(".plot(") for cell in notebook.cells)
    assert sum("text/html" in data for data in shown) == 3
    assert shown[-1]["text/plain"] == "['upper', 'lower']"


@pytest.mark.parametrize(("kind", "rows"), [("sweep", "points"), ("ablate", "effects"), ("tune", "trials")])
def test_a_study_of_format_1_shows_itself(kind, rows):
    study = Study.read(next(STORED.glob(f"*-{kind}-*")))
    assert len(repr(study).replace(study.path, "")) < 120 and str(study) == repr(study)
    assert study.table().height == len(getattr(study, rows)) > 0
    assert "<table>" in study.model_copy(update={"name": "<script>"})._repr_html_()
    assert "<script>" not in study.model_copy(update={"name": "<script>"})._repr_html_()
    assert study.plot().figure is pyplot.gcf()
    with pytest.raises(regcli.UserError, match="no figure"):
        study.plot("nothing")
    unfinished = type(study)(**study.model_dump(include=set(Study.model_fields) - {"status"}))
    assert repr(unfinished).endswith(": running)") and unfinished.table().is_empty()


def test_diagnoses_show_themselves():
    option = Option(text="Add <b>", overrides={"regularizers.l2": 0.1}, mean=0.1, low=0.05, high=0.15, verdict="helps")
    found = DiagnosisFindings(
        verdict="overfitting",
        best_epoch=3,
        causes=[{"cause": "noisy labels", "evidence": "some"}],
        findings=[],
        options=[option],
        config="best.yaml",
        path="here",
        metric="accuracy",
        minutes=1,
    )
    study = DiagnosisStudy(
        path="here", name="a", config={}, metric="accuracy", replicates=1, folds=None, diagnosis=found
    )
    for record in (found, study):
        assert repr(record).endswith("(here: overfitting, noisy labels)")
        assert record.table().select("change", "mean", "overrides").row(0) == ("Add <b>", 0.1, "{regularizers.l2: 0.1}")
        assert "Add &lt;b&gt;" in record._repr_html_()
        assert list(record.plot().lines[0].get_xdata()) == pytest.approx([5, 15])

    curves = {"loss": [1.0, 0.5, 0.3, 0.2, 0.1, 0.05], "val_loss": [1.0, 0.6, 0.5, 0.7, 0.9, 1.2]}
    log = regcli.diagnose(curves)
    assert repr(log).endswith("overfitting, best epoch 3)") and "The model overfits." in log._repr_html_()
    assert log.table()["val_loss"].to_list() == list(log.plot("loss").lines[1].get_ydata()) == curves["val_loss"]


def test_a_comparison_overlays_runs_and_gives_their_sparsity():
    runs = {"no regularizer": train(MOONS), "l1=0.003": train(MOONS, {"regularizers.l1": 0.003})}
    comparison = regcli.compare("runs")
    assert repr(comparison).startswith("Comparison(2 settings: best") and "ranks first" in comparison._repr_html_()
    assert set(comparison.table()["regularizers.l1"]) == {None, 0.003}
    axes = comparison.plot("loss")
    assert legend_of(axes) == list(runs)
    drawn = [list(line.get_ydata()) for line in axes.lines if line.get_label().endswith("validation")]
    assert drawn == [result.table()["val_loss"].to_list() for result in runs.values()]
    for (label, result), overlaid in zip(runs.items(), legend_of(comparison.plot("sparsity")), strict=True):
        tensors = load_file(Path(result.path, "best.safetensors")).values()
        weights = np.concatenate([tensor.ravel() for tensor in tensors if tensor.ndim == 2])
        shares = [text.partition(" ")[0] for text in legend_of(result.plot("sparsity"))]  # the best epoch and the last
        assert shares[0] == f"{np.mean(abs(weights) < 0.001):.0%}"
        assert overlaid == f"{shares[-1]} near zero: {label}"
        assert (int(shares[-1].rstrip("%")) > 50) == label.startswith("l1")


def test_the_boundary_is_that_of_predict():
    x = np.random.default_rng(0).normal((50, -3), (10, 0.1), (400, 2))
    y = np.where(x[:, 0] + 100 * x[:, 1] > -238, "$rare^$", "usual")
    result = train(MOONS | {"data": (x, y)}, {"train.calibrate": True, "train.select": "loss", "train.epochs": 3})
    stored = RunFolder(Path(result.path)).read_outcomes()
    grid = np.dstack(np.meshgrid(*stored["boundary.axes"])).reshape(-1, 2)
    prediction = regcli.load(result.path).predict(grid)
    odds = np.exp(stored["boundary.best"] - stored["boundary.best"].max(1, keepdims=True))
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), prediction.values, atol=1e-4)

    axes = result.plot("boundary")
    axes.figure.savefig("boundary.png")  # A class name that is not valid as a formula stays text.
    is_shaded = axes.collections[0].get_paths()[0].contains_points(grid)
    assert np.mean(is_shaded == (np.array(prediction.labels) == "$rare^$")) > 0.95
    regcli.report(result.path, output="report.html")
    assert "The best epoch is picked on the loss" in Path("report.html").read_text()


def test_twiddle_s_path_shows_each_move_against_the_best_before_it():
    history = [(1, 1, 0.5), (2, 1, 0.4), (4, 1, 0.45), (2, 3, None), (2, 0.5, 0.3)]
    trials = [
        Trial(params={"model.a": a, "model.b": b}, score=score, status="done" if score else "diverged")
        for a, b, score in history
    ]
    study = SearchStudy(
        path="a", name="a", config={}, metric="rmse", replicates=1, folds=None, method="twiddle", trials=trials
    )
    axes = study.plot("path")
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [
        "the start",
        "a=2",
        "a=4",
        "b=3 (diverged)",
        "b=0.5",
    ]
    dots = [line for line in axes.lines if line.get_marker() == "o"]
    assert [dot.get_color() == dots[0].get_color() for dot in dots] == [True, True, False, False, True]


def test_explain_knows_every_verdict_cause_and_method():
    source = "".join(file.read_text() for file in (ROOT / "regcli").rglob("*.py"))
    assert set(re.findall(r'\bcause(?:=| = |": )"([a-z ]+)"', source)) == set(CAUSES)
    assert tuple(METHODS) == tune.METHODS
    assert [describe_topic(verdict)[0] for verdict in get_args(Verdict)] == list(VERDICTS)
    assert describe_topic("regularizers.Weight-Decay")[0] == "weight_decay"
    assert "learns them by heart" in " ".join(cli("explain", "noisy", "labels").stdout.split())
    with pytest.raises(regcli.UserError, match='Did you mean "overfitting"'):
        describe_topic("overfiting")
