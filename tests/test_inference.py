"""init, preview, predict, evaluate and export, and networks that others wrote."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import DIGITS, cli, people, train, weights, write_images, write_table
from PIL import Image

import regcli
from regcli import UserError
from regcli.inference.evaluation import evaluate
from regcli.inference.export import export
from regcli.inference.predictions import write_predictions
from regcli.starter.config_file import write_starter

NETWORK = """from pathlib import Path
from torch import nn
Path("ran").touch()
def net(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 9), nn.ReLU(), nn.Dropout(0.1), nn.Linear(9, outputs))
"""


def photos(**model):
    data = {
        "source": "folder",
        "path": write_images("photos", classes=("=cats", "dogs")),
        "test": write_images("new", 9, ("=cats", "dogs"), seed=1),
    }
    return {
        "data": data,
        "model": model,
        "train": {"epochs": 2, "learning_rate": 1e-4},
        "regularizers": {"dropout": 0.2},
    }


def rows_of(file):
    return list(csv.DictReader(Path(file).read_text().splitlines()))


def onnx_outputs(model, x):
    onnxruntime = pytest.importorskip("onnxruntime")
    export(model, Path("model.onnx"))
    session = onnxruntime.InferenceSession("model.onnx")
    return session.run(None, {"input": x.astype(np.float32)})[0], session.get_modelmeta().custom_metadata_map


def test_predictions_reproduce_the_test_score_from_a_moved_folder_and_onnx_agrees():
    result = train(
        photos(width=4, mirror=True), {"regularizers": {"batch_norm": True, "ema": True, "augmentation": True}}
    )
    shutil.move(result.path, "moved")
    shutil.rmtree("photos")
    model = regcli.load("moved")
    assert evaluate(model, Path("new")).scores == pytest.approx(result.best.test, abs=1e-5)

    prediction = model.predict("new")
    x = np.stack([Image.open(name) for name in prediction.inputs]).transpose(0, 3, 1, 2) / 255
    probabilities, facts = onnx_outputs(model, x)
    np.testing.assert_allclose(probabilities, prediction.values, atol=1e-5)
    assert json.loads(facts["classes"]) == ["=cats", "dogs"]
    assert b"site-packages" not in Path("model.onnx").read_bytes()

    Path("new/empty.jpg").touch()
    cli("predict", "moved", "new", "--output", "out.csv")
    *labelled, empty = rows_of("out.csv")
    assert (list(empty), empty["prediction"]) == (["input", "prediction", "'=cats", "dogs"], "")
    assert [row["prediction"].lstrip("'") for row in labelled] == prediction.labels


@pytest.mark.parametrize("target", ["label", "income"])
def test_tables_are_matched_by_name_and_folds_are_averaged(target):
    new = people(30, seed=1)
    new[3][3] = "Atlantis"
    data = {
        "source": "table",
        "path": write_table(people()),
        "test": write_table(new, "new.csv"),
        "target": target,
        "folds": 2,
    }
    results = regcli.train({"data": data, "train": {"epochs": 3}}, workers=1)
    first = regcli.load(results[0].path)
    assert evaluate(first, Path("new.csv")).scores == pytest.approx(results[0].best.test, rel=1e-4)

    place = new[0].index(target)
    write_table([[cell.upper() for n, cell in enumerate(row) if n != place][::-1] for row in new], "shuffled.csv", ";")
    each = [regcli.load(result.path).predict("new.csv").values for result in results]
    np.testing.assert_allclose(regcli.load("runs").predict("shuffled.csv").values, np.mean(each, 0))
    with pytest.raises(UserError, match='no column "city"'):
        first.predict(write_table([[*row[:3], row[4]] for row in new], "lacking.csv"))

    def feature(name, row):
        column, equals, category = name.removesuffix(" is missing").partition("=")
        cell = row[new[0].index(column)]
        return cell.lower() == category if equals else not cell if name.endswith("missing") else float(cell or "nan")

    names = [name for column in first.preprocessing.columns for name in column.features]
    values, facts = onnx_outputs(first, np.array([[feature(name, row) for name in names] for row in new[1:]]))
    np.testing.assert_allclose(values, each[0], rtol=1e-4)
    assert json.loads(facts["features"]) == names


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_long_table_is_predicted_in_parts(monkeypatch, suffix):
    model = regcli.load(
        train(
            {"data": {"source": "table", "path": write_table(people()), "target": "label"}, "train": {"epochs": 1}}
        ).path
    )
    pl.read_csv(write_table(people(400), "long.csv")).write_parquet("long.parquet")
    write_table([["A title"], *people(400), ["Source: a survey"]], "long.csv")
    whole = model.predict("long.csv")
    monkeypatch.setattr("regcli.data.tables.grids.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("regcli.inference.table_inputs.ROWS_HELD", 60)
    assert len(list(model.batches(f"long.{suffix}"))) > 2
    assert model.predict(f"long.{suffix}").inputs == whole.inputs == [str(row) for row in range(1, 401)]
    np.testing.assert_allclose(model.predict(f"long.{suffix}").values, whole.values, atol=1e-6)


def test_a_table_with_no_header_and_no_target():
    rows = [[row[4], *row[1:4]] for row in people()[1:]]
    model = regcli.load(
        train(
            {"data": {"source": "table", "path": write_table(rows), "target": "column1"}, "train": {"epochs": 1}}
        ).path
    )
    np.testing.assert_array_equal(
        model.predict(write_table([row[1:] for row in rows], "new.csv")).values, model.predict("table.csv").values
    )
    assert len(model.predict(write_table([rows[0][1:]], "one.csv")).inputs) == 1


def test_a_run_folder_never_runs_code():
    Path("net.py").write_text(NETWORK)
    overrides = {
        "model": "net.py:net",
        "regularizers": {"dropout": 0.2, "l2": 1e-3, "max_norm": 1, "ema": True, "mixup": True},
    }
    result = train(DIGITS, overrides)
    assert weights(train(DIGITS, overrides, fresh=True)) == weights(result)
    Path("ran").unlink()
    regcli.compare("runs")
    regcli.report("runs", output="report.html")
    with pytest.raises(UserError, match=r"--model net\.py:net"):
        regcli.load(result.path)
    assert not Path("ran").exists()
    assert regcli.load(result.path, model="net.py:net").predict(write_images("any")).values.shape == (40, 10)

    Path("net.py").write_text(NETWORK.replace("9", "8"))
    assert train(DIGITS, overrides).path != result.path
    with pytest.raises(UserError, match="2 different settings"):  # the config is the same, but the network is not
        regcli.load("runs", model="net.py:net")
    with pytest.raises(UserError, match="cannot apply"):
        train(DIGITS, overrides | {"regularizers": {"batch_norm": True}})
    Path("net.py").write_text(NETWORK.replace("outputs))", "oops))"))
    with pytest.raises(UserError, match=r"net\.py:5: NameError"):
        train(DIGITS, overrides)


def test_timm_names_and_regularizers():
    config = photos(name="resnet10t")
    assert weights(train(config, {"regularizers.stochastic_depth": 0.5})) != weights(train(config))
    with pytest.raises(UserError, match='Did you mean "resnet18"'):
        train(config, {"model.name": "resnett18"})


def test_init_on_a_series_and_on_frames():
    days = np.datetime64("2024-01-01") + np.arange(60)
    write_table([["Date", "no", "sales"], *([str(day), "ab"[n % 2], str(n * 1.5)] for n, day in enumerate(days))])
    starter = write_starter(Path("table.csv"), None, Path("config.yaml"), False)
    assert (starter.config.data.time, starter.config.data.target) == ("Date", ("sales",))
    assert train("config.yaml").status == "done"
    with pytest.raises(UserError, match="exists"):
        write_starter(Path("table.csv"), None, Path("config.yaml"), False)
    frames = write_starter(Path(write_images("photos", 30)), None, Path("config.yaml"), True).config
    assert frames.data.group
    assert not frames.regularizers.augmentation.flip


def test_init_mirrors_only_what_has_no_side():
    def flips(folder):
        return write_starter(
            Path(folder), None, Path("config.yaml"), True, {"model.pretrained": False}
        ).config.regularizers.augmentation.flip

    assert flips(write_images("photos", 150, side=96)) == 0.5
    assert not flips(write_images("digits", 40, ("1", "2"), side=96))
    for file in Path("photos/cats").iterdir():
        with Image.open(file) as image:
            image.paste("black", (10, 20, 30, 70))
            image.save(file)
    assert not flips("photos")


@pytest.mark.parametrize(
    "file", ["titanic.csv", "california_housing.csv", "penguins.csv", "wdbc.data", "winequality-red.csv"]
)
def test_init_train_predict_on_real_tables(real_data, file):
    target = write_starter(real_data / "tables" / file, None, Path("config.yaml"), False).config.data.target
    assert target[0] in ("Survived", "median_house_value", "species", "column2", "quality")
    result = train("config.yaml", {"train.epochs": 3})
    assert write_predictions(regcli.load(result.path), real_data / "tables" / file, Path("out.csv")).inputs == sum(
        result.examples.values()
    )


def test_preview_puts_versions_beside_their_original():
    for name, regularizers in (("plain.png", {}), ("varied.png", {"augmentation": True})):
        regcli.preview(DIGITS, {"regularizers": regularizers}, output=name)
    plain, varied = (np.asarray(Image.open(name))[30:] for name in ("plain.png", "varied.png"))
    assert np.array_equal(plain[:, :224], varied[:, :224])
    assert np.array_equal(plain[:, 120:224], plain[:, 240:344])
    assert not np.array_equal(varied[:, 120:224], varied[:, 240:344])
