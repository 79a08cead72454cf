"""The checks before training, and those of new data in predict and evaluate."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import dataset, people, train, write_images, write_table
from test_inference import onnx_outputs
from typer.testing import CliRunner

import regcli
from regcli import UserError
from regcli.config.load import load
from regcli.data import loading
from regcli.inference.evaluation import evaluate
from regcli.inference.export import export
from regcli.inference.predictions import write_predictions
from regcli.starter.config_file import write_starter
from regcli.studies.moves import leave_out_columns

TABLE = {"source": "table", "path": "table.csv", "target": "y"}


def sample(count=400, seed=0):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count)).round(4)
    return pl.DataFrame(
        {
            "customer_id": [f"C{seed}{n:04d}" for n in range(count)],
            "a": a,
            "b": b,
            "city": random.choice(["Köln", "Oslo", "Lyon"], count),
            "member": random.choice(["yes", "no"], count),
            "owner": random.integers(0, 2, count),
            "y": (a + b + random.normal(size=count)).round(3),
        }
    )


def found(holder):
    return [(finding.kind, finding.column) for finding in holder.findings]


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("leak", ["none", "copy", "noisy", "blanks"])
def test_a_column_that_restates_the_target_is_named(leak, classes):
    frame, noise = sample(), np.random.default_rng(1).normal(size=400)
    y = (frame["y"].to_numpy() > 0) * 1.0 if classes else frame["y"].to_numpy()
    extra = {"none": noise, "copy": 7 - 3 * y, "noisy": y + 0.1 * noise, "blanks": np.where(y > 0, np.nan, noise)}[leak]
    frame.with_columns(y=y, extra=extra).write_csv("table.csv")
    assert found(dataset(**TABLE)) == ([] if leak == "none" else [("leak", "extra")])
    assert not dataset(**TABLE, exclude="extra").findings


def test_shift_in_tables_arrays_and_images():
    sample().write_csv("table.csv")
    for change, expected in (
        (pl.col("b"), []),
        (pl.col("b") + 2, [("shift", "b")]),
        (pl.col("b") * 4, [("shift", "b")]),
    ):
        sample(200, 1).with_columns(change).write_csv("val.csv")
        assert found(dataset(**TABLE, val="val.csv")) == expected
    sample().with_columns(day=np.arange(400) * 1.5).write_csv("table.csv")
    assert not dataset(**TABLE, time="day").findings

    random = np.random.default_rng(0)
    for shape, column in (((3,), "x[:, 0]"), ((8, 8, 1), None)):
        np.savez("a.npz", x=random.normal(size=(200, *shape)), y=np.arange(200) % 2)
        for offset in (0, 2):
            x = random.normal(size=(100, *shape))
            x[..., 0] += offset
            np.savez("b.npz", x=x, y=np.arange(100) % 2)
            assert found(dataset(source="arrays", path="a.npz", test="b.npz")) == [("shift", column)] * bool(offset)


@pytest.mark.parametrize(("split", "expected"), [("val", [{"data.exclude": ["b"]}]), ("test", [])])
def test_a_shift_of_the_test_data_suggests_no_change(split, expected):
    sample().write_csv("table.csv")
    sample(200, 1).with_columns(pl.col("b") + 2).write_csv("shifted.csv")
    config, _ = load({"data": TABLE | {split: "shifted.csv"}})
    data = loading.loader()(config.data)
    assert found(data) == [("shift", "b")]
    assert [move.changes for move in leave_out_columns(config, data)] == expected


def test_checks_run_once_for_all_folds_and_subsets(monkeypatch):
    sample().with_columns(copy="y").write_csv("table.csv")
    calls, check, read = [], loading.check_dataset, loading.loader()
    monkeypatch.setattr(loading, "check_dataset", lambda *arguments: calls.append(1) or check(*arguments))
    for more in ({"fold": 2}, {"fold": 1, "limit": 30}, {"fold": 0, "label_noise": 0.5}):
        assert found(read(load({"data": TABLE | {"folds": 3} | more})[0].data)) == [("leak", "copy")]
    assert len(calls) == 1


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "table.csv").write_bytes(sample().write_csv().replace("Lyon", "Омск").replace("ö", "o").encode("cp1251"))
    data = TABLE | {"path": str(folder / "table.csv"), "encoding": "cp1251"}
    return regcli.load(train({"data": data, "train": {"epochs": 2}}, runs=folder / "runs").path)


def new_rows(name="new.csv", *changes, count=40, encoding="utf-8"):
    text = sample(count, 1).with_columns(*changes).write_csv().replace("Lyon", "Омск").replace("ö", "o")
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def test_new_data_is_read_as_training_was(model):
    expected = model.predict(new_rows())
    assert not expected.findings
    respelt = (
        pl.col("member") == "yes",
        pl.when(pl.col("owner") == 1).then(pl.lit("Y")).otherwise(pl.lit("N")).alias("owner"),
    )
    for prediction in (
        model.predict(new_rows(encoding="cp1251")),
        model.predict(new_rows(encoding="koi8_r"), {"data.encoding": "koi8_r"}),
        model.predict(new_rows("new.csv", *respelt)),
    ):
        np.testing.assert_array_equal(prediction.values, expected.values)
    with pytest.raises(UserError, match="cannot be changed after training"):
        model.predict("new.csv", {"data.target": "a"})


def test_unknown_blank_and_far_values_are_counted(model):
    def replace(name, rows, value):
        return pl.when(pl.int_range(40) < rows).then(pl.lit(value)).otherwise(name).alias(name)

    prediction = model.predict(
        new_rows("new.csv", replace("city", 3, "Rome"), replace("a", 2, 1e39), replace("b", 4, None))
    )
    counts = {(finding.kind, finding.column): finding.text.split()[2] for finding in prediction.findings}
    assert counts == {("unknown_values", "city"): "3", ("outlier", "a"): "2", ("unknown_values", "b"): "4"}
    assert np.isfinite(prediction.values).all()
    assert found(model.predict(new_rows("new.csv", pl.col("a") + 2))) == [("shift", "a")]
    for name, value in (("city", "Rome"), ("a", "high"), ("a", None)):
        with pytest.raises(UserError, match=f'"{name}" is (recognized|blank)'):
            model.predict(new_rows("new.csv", pl.lit(value).alias(name)))
        assert len(model.predict("new.csv", {"data.missing": {name: [value or ""]}}).inputs) == 40


@pytest.mark.parametrize("held", [50_000, 10])
def test_every_row_gets_one_output_row_with_its_id(model, monkeypatch, held):
    monkeypatch.setattr("regcli.data.tables.grids.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("regcli.inference.table_inputs.ROWS_HELD", held)
    clean = model.predict(new_rows(count=150)), evaluate(model, Path("new.csv"))
    lines = Path("new.csv").read_text("utf-8").splitlines()
    for place in (1, 30, 100, 154):
        lines.insert(place, ",,,,,,")
    Path("gaps.csv").write_text("\n".join(lines), "utf-8")
    write_predictions(model, Path("gaps.csv"), Path("out.csv"))
    header, *rows = csv.reader(Path("out.csv").read_text().splitlines())
    assert header == ["input", "customer_id", "prediction"]
    assert [row[:2] for row in rows] == [[str(n), line.split(",")[0]] for n, line in enumerate(lines[1:], 1)]
    np.testing.assert_allclose([float(row[2]) for row in rows if row[2]], clean[0].values[:, 0], atol=1e-5)
    assert evaluate(model, Path("gaps.csv")).scores == pytest.approx(clean[1].scores)


def test_a_last_row_with_only_an_id_is_not_a_footer(model):
    with new_rows().open("a") as file:
        file.write("C99,,,,,,\n")
    assert model.predict("new.csv").ids[-1] == "C99"


def test_evaluate_counts_the_examples_that_were_trained_on(model):
    [overlap] = evaluate(model, Path(model.results[0].config["data"]["path"])).findings
    assert overlap.text.startswith(f"{model.results[0].examples['train']} of these 400")
    result = train({"data": {"source": "folder", "path": write_images("photos")}, "train": {"epochs": 1}})
    [overlap] = evaluate(regcli.load(result.path), Path("photos")).findings
    assert overlap.text.startswith(f"{result.examples['train']} of these 40")


def test_the_interval_of_evaluate_counts_groups():
    def clinic(seed):
        effects = np.random.default_rng(seed).normal(0, 5, 20).repeat(20)
        return sample(seed=seed).with_columns(pl.col("y") + effects, patient=np.arange(400) // 20)

    clinic(0).write_csv("table.csv")
    new = clinic(1)
    new.write_csv("new.csv")
    config = {"data": TABLE | {"group": "patient"}, "train": {"epochs": 1, "metric": "mae"}}
    model = regcli.load(train(config).path)
    means = np.abs(model.predict("new.csv").values[:, 0] - new["y"].to_numpy()).reshape(20, 20).mean(1)
    result = evaluate(model, Path("new.csv"))
    assert result.high - result.low == pytest.approx(2 * 2.093 * means.std(ddof=1) / 20**0.5, rel=1e-3)


def test_no_seed_drops_out_of_an_average_silently():
    config = {"data": {"source": "table", "path": write_table(people()), "target": "label"}, "train": {"epochs": 1}}
    first, *_ = (Path(result.path) / "result.json" for result in regcli.train(config, seeds=3, workers=1))
    document = json.loads(first.read_text())
    first.write_text(json.dumps(document | {"status": "diverged"}))
    notes = write_predictions(regcli.load("runs"), Path("table.csv"), Path("out.csv")).notes
    assert notes == [f"Left out {first.parent}, which diverged."]
    for damage in (lambda: first.write_text("{"), first.unlink):
        damage()
        with pytest.raises(UserError, match=first.parent.name):
            regcli.load("runs")
    shutil.rmtree(first.parent)
    assert len(regcli.load("runs").members) == 2


def test_onnx_holds_the_codes_tails_and_logarithm(monkeypatch):
    a, b, y = sample().select("a", "b", "y").to_numpy().T
    x = np.stack([np.where(np.arange(400) % 20, a, -9999), np.exp(3 * b)], 1)
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.exp(y)}).write_csv("table.csv")
    result = train({"data": TABLE, "train": {"epochs": 2}})
    model = regcli.load(result.path)
    assert model.preprocessing.target_transform == "log"
    x[1:5, 0] = 30, 1e9, np.inf, np.nan
    pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}).write_csv("new.csv")
    predicted = model.predict("new.csv").values
    assert (predicted > 0).all()
    np.testing.assert_allclose(onnx_outputs(model, np.insert(x, 1, 0, axis=1))[0], predicted, rtol=1e-3)
    assert evaluate(model, Path("new.csv")).scores["mae"] == pytest.approx(np.abs(predicted[:, 0] - y).mean())
    monkeypatch.setattr("regcli.inference.export.MAX_BYTES", 100)
    with pytest.raises(UserError, match="ONNX file holds"):
        export(model, Path("model.onnx"))


def test_init_takes_overrides_and_prints_types_and_findings():
    import typer

    from regcli.cli.init import init

    (app := typer.Typer()).command()(init)
    sample().with_columns(y=pl.col("y").round(), copy=pl.col("y").round()).write_csv("table.csv")
    sample(50, 1).with_columns(copy=1).write_csv("val.csv")
    Path("configs").mkdir()
    overrides = ["data.task=regression", "data.types={owner: category}", "data.val=val.csv", "train.epochs=3"]
    done = CliRunner().invoke(app, ["table.csv", *overrides, "--target", "Y", "-o", "configs/a.yaml", "--json"])
    printed = json.loads(done.stdout)
    assert "category: city, member, owner" in done.stderr
    assert (printed["findings"][0]["kind"], printed["findings"][0]["column"]) == ("leak", "copy")
    config = load("configs/a.yaml")[0]
    assert (config.data.task, config.train.epochs, config.data.types) == ("regression", 3, {"owner": "category"})
    assert "val: ../val.csv" in Path("configs/a.yaml").read_text()


def test_init_with_the_data_on_another_drive(monkeypatch):
    def refuse(*_):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr("os.path.relpath", refuse)
    starter = write_starter(Path(write_table(people())), "label", Path("config.yaml"), False)
    assert f"path: {Path('table.csv').resolve()}" in starter.text
