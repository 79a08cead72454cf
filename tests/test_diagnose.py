"""`regcli diagnose`, and searches under --minutes, on real runs."""

import csv
import json
import math
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import DIGITS, train, write_images, write_table
from typer.testing import CliRunner

import regcli
from regcli.cli.main import app
from regcli.config.load import load, vary
from regcli.data.loading import loader
from regcli.execution.watcher import Watcher
from regcli.starter import candidates
from regcli.store.studies import Study
from regcli.studies import clock
from regcli.studies.moves import Move, apply_move, list_moves, overrides_between

HERE = {"workers": 1, "device": "cpu"}
FLIPPED = (3, 50, 121)  # rows, counted from 1


class Ticks(Watcher):
    """A clock that only training moves, so that a test does the same work on any machine."""

    def __init__(self, per_example):
        self.seconds, self.per_example, self.trained, self.interrupt_after = 0.0, per_example, [], math.inf

    def queued(self, jobs, metric):
        self.jobs, self.done = {job.folder: job.config for job in jobs}, {}

    def update(self, update):
        if not update.message:
            examples = self.jobs[update.folder].data.limit or 200
            self.seconds += (update.epochs_done - self.done.get(update.folder, 0)) * examples * self.per_example
            self.done[update.folder] = update.epochs_done

    def ended(self, result, trained):
        self.trained += [result.path] * trained
        if len(self.trained) >= self.interrupt_after:
            self.interrupt_after = math.inf
            raise KeyboardInterrupt


@pytest.fixture
def ticks(monkeypatch):
    ticks = Ticks(per_example=5e-5)
    monkeypatch.setattr(clock, "TIMER", lambda: ticks.seconds)
    monkeypatch.setattr("regcli.execution.task.REPORT_SECONDS", 0)
    monkeypatch.setattr("regcli.execution.task.SHARED_REPORT_SECONDS", 0)
    monkeypatch.setattr(candidates, "list_recipes", lambda config, dataset: [])
    return ticks


def write_problem():
    """Write a table whose class is the sign of the sum of the first two columns, but for the flipped rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    x[:, 1] += np.sign(x[:, 1]) - x[:, 0]
    rows = [
        [*(f"{value:.3f}" for value in values), "yes" if (values[0] + values[1] > 0) != (row in FLIPPED) else "=no"]
        for row, values in enumerate(x, 1)
    ]
    data = {"source": "table", "path": write_table([["a", "<b>=x", "c", "label"], *rows]), "target": "label"}
    return {"name": "signs", "data": data, "model": {"width": 16}, "train": {"epochs": 9, "learning_rate": 1e-5}}


def test_a_diagnosis_finds_the_fault_and_what_it_says_holds(ticks):
    config = write_problem()
    ticks.interrupt_after = 10
    with pytest.raises(KeyboardInterrupt):
        regcli.diagnose(config, minutes=0.1, watcher=ticks, **HERE)
    found = regcli.diagnose(config, minutes=0.1, watcher=ticks, **HERE)
    assert len(set(ticks.trained)) == len(ticks.trained)  # it resumed
    assert found.seconds <= 6

    assert (found.verdict, found.causes[0].cause) == ("underfitting", "too little training")
    assert (
        [option.verdict for option in found.options if option.confirmed] == [found.recommended.val.verdict] == ["helps"]
    )
    assert load(config, found.recommended.overrides)[0].train == load(found.config)[0].train
    assert train(found.config).best.test["accuracy"] > 0.85 > found.scores.val
    assert [one.times for one in found.more_data] == [2, 4]
    assert {suspect.input for suspect in found.suspects[:3]} == set(map(str, FLIPPED))
    listed = list(csv.DictReader(Path(found.path, "suspects.csv").read_text().splitlines()))
    assert {row["label"] for row in listed[:3]} | {row["suggested"] for row in listed[:3]} == {"'=no", "yes"}
    assert (
        regcli.load(found.path).predict("table.csv").labels[:2]
        == regcli.load(train(found.config).path).predict("table.csv").labels[:2]
    )

    ticks.trained.clear()
    assert regcli.diagnose(config, minutes=0.1, watcher=ticks, **HERE).model_dump_json() == found.model_dump_json()
    assert not ticks.trained
    Path("runs").rename("moved")
    moved = Path("moved", Path(found.path).name)
    assert Study.read(moved).diagnosis.config == str(moved / "best.yaml")
    assert not regcli.report(moved, output="report.html")
    page = Path("report.html").read_text()
    assert "Too little training" in page and "learning-curve" in page and "<b>=x" not in page
    assert "diagnose" in regcli.compare("moved").model_dump_json()


def test_a_sound_config_is_left_alone_and_test_labels_choose_nothing(ticks):
    sound = {"train.learning_rate": 0.03}
    found = regcli.diagnose(write_problem(), sound, minutes=0.07, watcher=ticks, **HERE)
    assert (found.causes, found.recommended) == ([], None)
    assert not overrides_between(load(write_problem(), sound)[0], load(found.config)[0])
    assert found.columns[0].column == "<b>=x"
    assert found.columns[0].low > 0.1
    assert (found.columns[-1].column, found.columns[-1].mean) == ("c", pytest.approx(0, abs=0.04))

    def decisions(spoilt):
        config = write_problem()
        config["data"]["test"] = write_table(
            [["a", "<b>=x", "c", "label"], *[[str(n), "2", "0", spoilt] for n in range(9)]], "test.csv"
        )
        found = regcli.diagnose(config, minutes=0.03, watcher=ticks, **HERE)
        return found.causes, [(one.text, one.mean) for one in found.options], found.more_data, found.scores

    assert decisions("yes") == decisions("=no")


def test_a_slow_config_is_diagnosed_on_a_subset_within_the_budget(ticks):
    ticks.per_example = 1e-4  # 20 s a run
    config = DIGITS | {"data": {"source": "digits", "limit": 1000}, "train": {"epochs": 200}}
    found = regcli.diagnose(config, minutes=0.25, watcher=ticks, **HERE)
    assert ticks.seconds <= 1.1 * 15
    assert found.subset.run_seconds == pytest.approx(20, rel=0.3)
    assert found.subset.minutes_needed > 5 and found.subset.examples < 1000 and found.subset.epochs < 200
    assert found.options
    advised = load(found.config)[0]
    assert (advised.data.limit, advised.train.epochs) == (1000, 200)
    assert all((folder / "result.json").exists() for folder in Path(found.path).iterdir() if folder.is_dir())


def test_the_command_takes_a_run_and_shows_suspect_images(ticks, monkeypatch):
    root = Path(write_images("pets", count=40))
    (root / "cats/0_0.png").rename(wrong := root / "dogs/wrong.png")
    run = train(
        {"data": {"source": "folder", "path": "pets"}, "model": {"name": "mlp", "width": 8}, "train": {"epochs": 2}}
    )
    missing = Move("pretrained", "Use a pretrained model", {"model": {"name": "unknown_net_1"}}, aim="recipe")
    monkeypatch.setattr(candidates, "list_recipes", lambda config, dataset: [missing])
    monkeypatch.setattr("regcli.studies.diagnose.study.list_moves", lambda *_: [])
    done = CliRunner().invoke(app, ["diagnose", run.path, "--json", "--workers", "1"])
    found = json.loads(done.stdout)
    assert {"verdict", "best_epoch", "causes", "findings", "options", "config", "more_data", "columns"} <= set(found)
    assert found["best_epoch"] == run.best.epoch
    first = found["suspects"][0]
    assert (Path(first["input"]), first["label"], first["suggested"]) == (wrong.resolve(), "dogs", "cats")
    assert "Not tried: use a pretrained model, because" in done.stderr
    regcli.report(found["path"], output="report.html", figures="figures")
    assert list(Path("figures").glob("*-suspects.svg"))


def test_the_folds_of_a_training_are_reused(ticks):
    folds = regcli.train(write_problem(), {"data.folds": 3, "train.learning_rate": 0.03}, **HERE)
    for number, source in enumerate((Path(folds[0].path).parent, Path(folds[2].path))):
        found = regcli.diagnose(source, minutes=0.03, runs=f"studies{number}", watcher=ticks, **HERE)
        assert all(Path(found.path, Path(fold.path).name).is_dir() for fold in folds)
    assert not {Path(fold.path).name for fold in folds} & {Path(path).name for path in ticks.trained}


def test_a_folder_never_runs_code_and_mistakes_are_named():
    Path("net.py").write_text(
        "from torch import nn\ndef build():\n    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))\n"
    )
    run = train(DIGITS | {"model": {"name": "net.py:build"}})
    Path("empty").mkdir()
    for source, options, message in (
        (run.path, {}, "never runs code"),
        ("empty", {}, "is not a run"),
        (DIGITS, {"minutes": 0}, "--minutes must be above 0"),
        (DIGITS, {"minutes": math.nan}, "--minutes must be above 0"),
        (DIGITS, {"overrides": {"data.val": 0}}, "validation data"),
    ):
        with pytest.raises(regcli.UserError, match=message):
            regcli.diagnose(source, **options)
    assert regcli.diagnose({"loss": [1, 0.5, 0.2, 0.1], "val_loss": [1, 0.6, 0.9, 1.4]}).best_epoch == 2


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"model": "cnn", "train.optimizer": "sgd", "regularizers": {"dropout": 0.9, "augmentation": {"flip": 0.5}}},
        {"data": {"source": "curve"}, "model": {"name": "polynomial", "depth": 15}, "regularizers.l2": 1e-3},
    ],
)
def test_the_overrides_of_every_move_and_recipe_give_the_config_that_was_tested(overrides):
    config, _ = load(DIGITS, overrides)
    dataset = loader()(config.data)
    moves = [*list_moves(config, dataset, True), *candidates.list_recipes(config, dataset)]
    assert len(moves) > 8
    for move in moves:
        if tested := apply_move(config, move, dataset):
            typed = vary(config, overrides_between(config, tested))
            assert typed.model_dump(exclude={"from_defaults"}) == tested.model_dump(exclude={"from_defaults"})


@pytest.mark.parametrize("method", ["guided", "random"])
def test_minutes_bound_a_search(ticks, method):
    config = write_problem()
    study = regcli.tune(config, method=method, minutes=0.05, watcher=ticks, **HERE)
    assert 0.75 * 3 <= ticks.seconds <= 1.1 * 3
    assert study.ended_by == "--minutes" and study.best.test > 0.85 > study.best.start
    assert not overrides_between(
        vary(load(config, {"train.metric": "accuracy"})[0], study.best.params), load(study.best.config)[0]
    )
    ticks.trained.clear()
    assert (
        regcli.tune(config, method=method, minutes=0.05, watcher=ticks, **HERE).model_dump_json()
        == study.model_dump_json()
    )
    assert not ticks.trained


def test_a_search_that_finds_nothing_names_no_winner():
    space = {"regularizers.l2": {"low": 1e-12, "high": 1e-9, "factor": 10}}
    study = regcli.tune(DIGITS, {"tune.space": space}, trials=3, seeds=2, **HERE)
    assert study.best.gain is None
    assert load(study.best.config)[0].regularizers.l2 is None


def test_workers_are_stopped_when_the_time_is_up():
    started = time.monotonic()
    with pytest.raises(regcli.UserError, match="not one trial could finish"):
        regcli.tune(DIGITS, {"train.epochs": 1_000_000}, minutes=0.02, workers=2, device="cpu")
    assert time.monotonic() - started < 60  # starting a worker cannot be cut short
    assert not list(Path("runs").glob("*/*/"))
