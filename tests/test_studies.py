"""tune, sweep and compare on real runs."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import DIGITS, cli, people, train, write_table

import regcli
from regcli import UserError
from regcli.analysis.arms import Arm
from regcli.execution.watcher import Watcher
from regcli.store.folder import RunFolder

HERE = {"workers": 1, "device": "cpu"}
RATES = {
    "tune.space": {"train.learning_rate": {"low": 1e-5, "high": 1e-1, "factor": 10}},
    "train.learning_rate": 1e-4,
    "data.val": 0.3,
}


def stamps():
    return {file: file.stat().st_mtime_ns for file in Path("runs").rglob("result.json")}


def test_folds_pool_their_out_of_fold_predictions():
    results = regcli.train({"data": {"source": "curve", "folds": 3, "limit": 50}, "train": {"epochs": 3}}, **HERE)
    squared = sum(result.last.val["rmse"] ** 2 * result.examples["val"] for result in results)
    assert Arm(results, at_best=False).score("rmse") == pytest.approx(np.sqrt(squared / 1275))


def test_sweep_finds_the_capacity():
    study = regcli.sweep(
        {
            "data": {"source": "curve", "val": 0.4, "limit": 100},
            "model": "polynomial",
            "train": {"epochs": 100, "learning_rate": 0.05},
        },
        "model.depth",
        [1, 5, 6],
        **HERE,
    )
    assert study.points[0].against_best.verdict == "hurts"
    assert study.best_value in (5, 6)
    assert study.smallest_within_noise == 5


def test_a_sweep_over_models_drops_the_settings_that_one_lacks():
    study = regcli.sweep(
        {"data": "curve", "train": {"epochs": 1}}, "model.name", ["mlp", "polynomial"], seeds=1, **HERE
    )
    assert [point.parameters for point in study.points] == [16_897, 4]  # each at its own default depth


def rates_by_optimizer(study):
    trained = [RunFolder(file.parent).read_result().config["train"] for file in Path(study.path).glob("*/result.json")]
    return {(settings["optimizer"], settings["learning_rate"], settings["momentum"]) for settings in trained}


@pytest.mark.parametrize("values", [["sgd", "adamw"], ["adamw", "sgd"]])
def test_a_sweep_trains_each_optimizer_at_its_own_default_rate(values):
    study = regcli.sweep(DIGITS, "train.optimizer", values, {"train.momentum": 0.5}, seeds=1, **HERE)
    assert rates_by_optimizer(study) == {("sgd", 0.05, 0.5), ("adamw", 0.003, 0)}
    given = regcli.sweep(DIGITS, "train.optimizer", values, {"train.learning_rate": 0.01}, seeds=1, **HERE)
    assert rates_by_optimizer(given) == {("sgd", 0.01, 0), ("adamw", 0.01, 0)}


def test_a_sweep_of_a_setting_with_no_effect_says_why():
    with pytest.raises(UserError, match=r"train\.momentum.*sgd"):
        regcli.sweep(DIGITS, "train.momentum", [0.5, 0.9], **HERE)


def test_the_starting_values_of_a_search_freeze_no_default():
    space = {"train.optimizer": ["adamw", "sgd"], "train.learning_rate": {"low": 0.003, "high": 0.05, "factor": 100}}
    study = regcli.tune(DIGITS, {"tune.space": space}, method="twiddle", trials=2, seeds=1, **HERE)
    assert rates_by_optimizer(study) == {("sgd", 0.05, 0), ("adamw", 0.003, 0)}
    assert study.trials[1].params == {"train.optimizer": "sgd", "train.learning_rate": 0.05}


def test_unlike_losses_are_never_compared():
    config = {"data": {"source": "curve", "limit": 50}, "model": "polynomial", "train": {"epochs": 2}}
    study = regcli.sweep(config, "train.loss", ["mse", "mae"], seeds=2, **HERE)
    assert [point.against_best.loss for point in study.points if point.against_best] == [None]
    by_loss = {"train.metric": "loss"}
    with pytest.raises(UserError, match="cannot be compared"):
        regcli.sweep(config, "train.loss", ["mse", "mae"], by_loss, **HERE)
    with pytest.raises(UserError, match="cannot be compared"):
        regcli.tune(config, by_loss | {"tune.space": {"train.loss": ["mse", "mae"]}}, **HERE)
    for loss in ("mse", "mae"):
        train(config, by_loss | {"train.loss": loss}, runs="single")
    assert [group.metric for group in regcli.compare("single").groups] == ["rmse", "rmse"]


def files_of(study):
    return {file.name: file.read_bytes() for file in Path(study.path).glob("[!.]*.*")}


def trained_runs():
    """Count the trainings. A reused run shares its weights file with the original."""
    return len({file.stat().st_ino for file in Path("runs").rglob("best.safetensors")})


def test_a_search_with_other_arguments_keeps_the_earlier_findings():
    first = regcli.tune(DIGITS, RATES, trials=4, seeds=1, **HERE)
    kept, before = files_of(first), trained_runs()
    shorter = regcli.tune(DIGITS, RATES, trials=1, seeds=1, **HERE)
    assert (files_of(first), trained_runs()) == (kept, before)
    assert shorter.trials == first.trials[:1]
    assert Path(shorter.best.config).read_bytes() != kept["best.yaml"]
    assert regcli.load(shorter.path).classes

    Path(first.best.config).write_text("# edited")
    assert regcli.tune(DIGITS, RATES, trials=4, seeds=1, **HERE).path == first.path
    assert files_of(first) == kept | {"best.yaml": b"# edited"}
    longer = regcli.tune(DIGITS, RATES, trials=5, seeds=1, **HERE)
    archived = json.loads(files_of(first)["study-1.json"])
    assert (longer.path, len(archived["trials"])) == (first.path, 4)
    assert Path(archived["best"]["config"]).read_text() == "# edited"


def test_other_values_seeds_splits_and_margins_keep_the_earlier_findings():
    first = regcli.sweep(DIGITS, "model.width", [2, 4], seeds=2, **HERE)
    kept = files_of(first)
    regcli.sweep(DIGITS, "model.width", [4, 2], seeds=2, margin=0.5, **HERE)
    assert trained_runs() == 4
    regcli.sweep(DIGITS, "model.width", [8, 4], seeds=2, **HERE)
    assert (files_of(first), trained_runs()) == (kept, 6)

    config = DIGITS | {"regularizers": {"l2": 1e-9}}
    first = regcli.ablate(config, seeds=3, **HERE)
    kept, before = files_of(first), trained_runs()
    others = [regcli.ablate(config, **{"seeds": 3} | more, **HERE) for more in ({"seeds": 2}, {"split": "test"})]
    assert (files_of(first), trained_runs()) == (kept, before)
    assert len({first.path, *(study.path for study in others)}) == 3
    assert regcli.ablate(config, seeds=4, **HERE).path == first.path
    assert trained_runs() == before + 2
    assert json.loads(kept["study.json"])["format"] == 2


@pytest.mark.parametrize("method", ["twiddle", "grid", "random", "bayesian", "evolutionary"])
def test_tune_improves_a_bad_start_and_writes_a_config(method):
    study = regcli.tune(DIGITS, RATES, method=method, trials=5, **HERE)
    assert len(study.trials) == 5
    assert study.best.params["train.learning_rate"] > 1e-3
    assert (study.best.gain.verdict, study.best.optimistic) == ("helps", False)
    assert train(study.best.config).config["train"]["learning_rate"] == study.best.params["train.learning_rate"]
    assert {RunFolder(Path(study.path) / name).read_result().seed for name in study.leader} == set(range(1000, 1005))


def test_more_trials_extend_a_search_with_the_default_space():
    first = regcli.tune(DIGITS, {"data.val": 0.3, "data.test": 0}, method="bayesian", trials=5, seeds=2, **HERE)
    before = stamps()
    longer = regcli.tune(DIGITS, {"data.val": 0.3, "data.test": 0}, method="bayesian", trials=11, seeds=2, **HERE)
    assert (longer.path, longer.trials[:5], len(longer.trials)) == (first.path, first.trials, 11)
    assert before.items() <= stamps().items()
    assert (longer.best.optimistic, longer.best.test) == (True, None)
    assert {"train.batch_size", "model.width", "regularizers.dropout", "regularizers.augmentation"} <= set(
        longer.best.params
    )


def test_a_search_ends_at_its_target_or_timeout():
    reached = regcli.tune(DIGITS, RATES | {"tune.target": 0.5, "train.epochs": 8}, seeds=1, **HERE)
    assert [trial.score >= 0.5 for trial in reached.trials] == [False] * (len(reached.trials) - 1) + [True]
    for _ in range(2):
        assert len(regcli.tune(DIGITS, RATES | {"tune.timeout": 1e-9}, seeds=1, runs="timed", **HERE).trials) == 1


def test_a_search_goes_on_past_diverged_and_refused_trials():
    space = {"train.learning_rate": [0.1, 1e20], "model.width": [8, 1_000_000]}
    study = regcli.tune(
        DIGITS,
        {"tune.space": space, "train.optimizer": "sgd", "data.val": 0.3, "train.epochs": 15},
        method="grid",
        seeds=2,
        **HERE,
    )
    assert sorted(trial.status for trial in study.trials) == ["diverged", "done", "failed", "failed"]
    assert study.best.val > 0.2
    with pytest.raises(UserError, match="no effect"):
        regcli.tune(DIGITS, {"tune.space": {"train.momentum": [0.5, 0.9]}}, **HERE)


def test_test_data_changes_no_choice():
    studies = []
    for seed in (1, 2):
        data = {
            "source": "table",
            "path": write_table(people()),
            "test": write_table(people(40 + seed, seed), "test.csv"),
            "target": "label",
        }
        studies.append(regcli.tune({"data": data, "train": {"epochs": 4}}, trials=5, **HERE))
    first, second = (
        [*((t.params, t.score) for t in study.trials), study.best.params, study.best.val] for study in studies
    )
    assert first == second
    assert studies[0].best.test != studies[1].best.test


def test_compare():
    config = DIGITS | {"train": {"epochs": 10}}
    good = regcli.train(config, {"train.learning_rate": 0.03}, seeds=4, **HERE)
    regcli.train(config, {"train.learning_rate": 1e-4, "name": "=SUM(A1)"}, seeds=4, **HERE)
    train(config, {"train.learning_rate": 0.03}, fresh=True)  # the same seed again
    train(config, {"train.learning_rate": 1e-3})
    train(config, {"data.split_seed": 1})
    study = regcli.sweep(config, "model.width", [2, 4], seeds=2, **HERE)
    groups = regcli.compare("runs").groups
    assert [(g.runs, g.verdict, g.differs) for g in groups[:3]] == [
        (4, "best", {"train.learning_rate": 0.03}),
        (1, "inconclusive", {"train.learning_rate": 1e-3}),
        (4, "hurts", {"train.learning_rate": 1e-4}),
    ]
    assert groups[0].low < np.mean([result.best.val["accuracy"] for result in good]) < groups[0].high
    assert (len(groups), len({group.data for group in groups}), {group.test for group in groups}) == (5, 3, {None})
    assert len(regcli.compare(study.path).groups) == 2

    shutil.move("runs", "moved")
    Path("moved", Path(good[1].path).name, "result.json").write_text("{")
    Path("moved", Path(good[2].path).name, "outcomes.safetensors").write_bytes(b"cut")
    done = cli("compare", "moved", "--json", "--output", "table.csv")
    assert json.loads(done.stdout)["groups"][0]["runs"] == 2
    assert all(Path(result.path).name in done.stderr for result in good[1:3])
    assert [row["name"] for row in csv.DictReader(Path("table.csv").read_text().splitlines())][2] == "'=SUM(A1)"
    cli("compare", "moved", "--output", "table.md")
    assert "| 1 | config | 2 |" in Path("table.md").read_text()


def test_an_unfinished_search_ranks_last_and_makes_no_headline():
    regcli.train(DIGITS, {"data.val": 0.3, "train.learning_rate": 1e-4}, seeds=2, **HERE)

    class Interrupter(Watcher):
        def say(self, text):
            if "fresh seeds" in text:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        regcli.tune(DIGITS, RATES, method="grid", trials=5, watcher=Interrupter(), **HERE)
    first, second = regcli.compare("runs").groups
    assert first.mean < second.mean
    assert [(group.verdict, group.confirmed) for group in (first, second)] == [("best", True), ("inconclusive", False)]
    regcli.report("runs", output="report.html")
    assert "unfinished" not in re.search(r'class="lead">(.*?)</p>', Path("report.html").read_text())[1]
