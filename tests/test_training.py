"""What a run leaves behind, and what it says."""

import csv
import json
import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, DIGITS, ROOT, cli, curves, train, weights, write_images

import regcli


def test_the_quickstart_overfits_and_its_advice_helps():
    first = cli("train").stdout
    assert "quickstart" in first.splitlines()[0]
    assert all(words in first for words in ("Diagnosis: overfitting", "(untested)", "regcli diagnose runs/quickstart-"))
    assert "\x1b" not in first
    advised = shlex.split(re.search(r"regcli (train .*)", first)[1])
    (cured,) = json.loads(cli(*advised, "--json").stdout)
    (plain,) = regcli.train()
    assert cured["best"]["test"]["accuracy"] > plain.best.test["accuracy"] + 0.04


def test_the_run_folder():
    result = train()
    folder = Path(result.path)
    assert sorted(file.name for file in folder.glob("[!.]*")) == [
        "best.safetensors",
        "config.yaml",
        "metrics.csv",
        "outcomes.safetensors",
        "preprocessing.json",
        "result.json",
    ]
    rows = list(csv.DictReader(curves(result).splitlines()))
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert result.best.val["accuracy"] == max(float(row["val_accuracy"]) for row in rows)
    stored = json.loads((folder / "result.json").read_text())
    assert (stored["format"], stored["status"], stored["examples"]) == (
        2,
        "done",
        {"train": 200, "val": 270, "test": 270},
    )

    written = (folder / "result.json").stat().st_mtime_ns
    assert train(folder / "config.yaml") == result
    fresh = train(fresh=True)
    assert (fresh.path, weights(fresh)) == (f"{folder}-2", weights(result))
    assert (folder / "result.json").stat().st_mtime_ns == written
    assert train(DIGITS, {"seed": 1}).path != result.path


def test_the_best_weights_are_kept_when_later_ones_are_worse():
    result = train(
        DIGITS, {"data.label_noise": 0.5, "model.width": 128, "train.epochs": 60, "regularizers.early_stopping": 1000}
    )
    assert result.best.epoch < 30
    assert result.best.val["accuracy"] > result.last.val["accuracy"] + 0.1
    assert result.diagnosis.causes[0].cause == "noisy labels"
    assert result.diagnosis.remarks[0].startswith("Later epochs overfit")


@pytest.mark.parametrize("limit", [2, 5, 33])
def test_small_sets_and_a_last_batch_of_one_train_with_batch_norm(limit):
    assert (
        train(DIGITS, {"data.limit": limit, "train.batch_size": 16, "regularizers.batch_norm": True}).status == "done"
    )


def test_balanced_class_weights_find_the_rare_class():
    random = np.random.default_rng(0)
    y = np.arange(3000) % 100 == 0
    np.savez("a.npz", x=random.normal(size=(3000, 2)) + 1.5 * y[:, None], y=y)
    config = {
        "data": {"source": "arrays", "path": "a.npz", "val": 0.3},
        "model": {"depth": 0},
        "train": {"epochs": 10, "learning_rate": 0.05},
    }
    assert (
        train(config).last.val["balanced_accuracy"]
        < 0.7
        < train(config, {"train.class_weights": "balanced"}).last.val["balanced_accuracy"]
    )


def test_class_weights_with_label_smoothing_do_not_favour_the_rare_class():
    y = np.arange(2000) % 50 == 0
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(2000, 2)) + 3 * y[:, None], y=y)
    settings = {"train": {"epochs": 5, "class_weights": "balanced"}, "regularizers.label_smoothing": 0.1}
    assert train({"data": {"source": "arrays", "path": "a.npz"}}, settings).last.val["accuracy"] > 0.9


def test_the_status_and_the_diagnosis_agree_on_divergence():
    huge = train(DIGITS, {"model.depth": 0, "train.learning_rate": 1e4})
    assert 100 < huge.last.train["loss"] < np.inf
    assert (huge.status, huge.diagnosis.verdict) == ("diverged", "diverged")

    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(100, 2)), y=np.arange(100) % 50 == 0)
    one_class = train({"data": {"source": "arrays", "path": "a.npz", "limit": 3}, "train": {"epochs": 1}})
    assert one_class.status == "done"
    assert one_class.diagnosis.verdict != "diverged"


def test_many_classes_leave_a_small_folder_with_the_same_scores(monkeypatch):
    y = np.arange(2400) % 400
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(400, 8))[y] + np.arange(2400)[:, None] / 1e4, y=y)
    config = {"data": {"source": "arrays", "path": "a.npz", "task": "classification"}, "train": {"epochs": 2}}
    sparse = train(config)
    monkeypatch.setattr("regcli.engine.evaluate.MAX_DENSE_CLASSES", 400)
    dense = train(config, fresh=True)
    for metric in ("loss", "accuracy", "balanced_accuracy", "f1"):
        assert sparse.best.test[metric] == pytest.approx(dense.best.test[metric], rel=1e-6)
    small, large = (Path(result.path, "outcomes.safetensors").stat().st_size for result in (sparse, dense))
    assert small < large / 20


def test_divergence_exits_with_1_and_gives_advice():
    done = cli("train", "train.optimizer=sgd", "train.learning_rate=1e12", "--json", status=1)
    (result,) = json.loads(done.stdout, parse_constant=pytest.fail)
    assert (result["status"], result["diagnosis"]["verdict"]) == ("diverged", "diverged")
    assert "train.learning_rate=0.05" in result["diagnosis"]["advice"][0]["command"]


def test_bfloat16_follows_float32():
    low, full = (
        train(DIGITS, {"model.name": "cnn", "model.width": 4, "train.precision": precision})
        for precision in ("bfloat16", "float32")
    )
    assert low.environment.precision == "bfloat16"
    assert low.last.val["loss"] == pytest.approx(full.last.val["loss"], rel=0.02)


@pytest.mark.parametrize("model", ["cnn", "resnet", "mlp"])
def test_the_defaults_train_on_images_large_enough_for_every_fast_path(model):
    result = train(
        {
            "data": {"source": "folder", "path": write_images("photos", 50, side=64)},
            "model": model,
            "train": {"epochs": 8},
        }
    )
    assert result.last.train["loss"] < 0.5


def test_the_live_display_draws_curves_and_keeps_names_as_text():
    write_images("photos", classes=("[red]", "a\x1b]0;x\x07"))
    reader, writer = pty.openpty()
    arguments = ["train", "data={source: folder, path: photos}", "name=../../x", "train.epochs=400"]
    process = subprocess.Popen(
        [*COMMAND, *arguments], stdout=writer, stderr=writer, env=os.environ | {"TERM": "xterm", "COLUMNS": "90"}
    )
    os.close(writer)
    shown = b""
    with os.fdopen(reader, "rb", 0) as terminal, pytest.raises(OSError):
        while True:
            shown += terminal.read(65536)
    assert process.wait() == 0
    assert all(said in shown.decode() for said in ("[red]", " left", "validation loss", "★", "Diagnosis"))
    assert b"\x1b]0;" not in shown
    assert [path.parent.name for path in Path().rglob("x-*")] == ["runs"]


def test_tensorboard():
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = train(tensorboard=True)
    events = reading.EventAccumulator(str(Path(result.path) / "tensorboard")).Reload().Tensors("loss/val")
    assert [event.step for event in events] == [1, 2, 3]


def test_the_wheel_works_outside_the_checkout(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    subprocess.run([COMMAND[0], "-m", "zipfile", "-e", wheel, "site"], check=True)
    assert all(list(Path("site").rglob(name)) for name in ("tabletop.xml", "page.html", "py.typed"))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert str(tmp_path) in subprocess.check_output(
        [COMMAND[0], "-c", "import regcli; print(regcli.__file__)"], env=environment, text=True
    )
    assert "Diagnosis" in cli("train", "train.epochs=2", env=environment).stdout
