"""The contract that every entry of REGULARIZERS keeps."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT, curves, train, weights

import regcli
from regcli.config.load import load
from regcli.data.loading import loader
from regcli.engine.evaluate import predict
from regcli.engine.run import build_run
from regcli.execution.runner import Options, Runner
from regcli.regularizers import REGULARIZERS
from regcli.store.folder import RunFolder

BASE = {
    "data": {"source": "digits", "limit": 96},
    "model": {"name": "resnet", "width": 4, "depth": 2},
    "train": {"epochs": 6, "batch_size": 32},
}
SYNTHETIC = BASE | {
    "data": {
        "source": "templates",
        "path": str(ROOT / "configs/signs"),
        "limit": 64,
        "image_size": 12,
        "val": 0.01,
        "test": 0,
    }
}
STRONG = {"early_stopping": {"patience": 3, "min_delta": 0.9}, "max_norm": 0.5, "stochastic_depth": 0.5}
# Trains the configs in argv[1], saves after every epoch, and dies in the middle of the third epoch of each.
KILLED = """
import json, os, signal, sys
import regcli
from regcli.engine import loop
loop.CHECKPOINT_SECONDS = 0
honest = loop.train
def doomed(launcher, report, on_save):
    def die_midway(run, epochs_done):
        if epochs_done > run.config.train.epochs / 3:
            os.kill(os.getpid(), signal.SIGKILL)
    honest(launcher, die_midway, on_save)
loop.train = doomed
for config in json.loads(sys.argv[1]):
    if not (child := os.fork()):
        regcli.train(config, runs=sys.argv[2], workers=1, seeds=int(sys.argv[3]), device="cpu")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
"""


def with_regularizer(name, setting=None):
    base = SYNTHETIC if name == "domain_randomization" else BASE
    return base | {"regularizers": {name: STRONG.get(name, True) if setting is None else setting}}


def kill_midway(configs, runs, seeds=1):
    subprocess.run([sys.executable, "-c", KILLED, json.dumps(configs), str(runs), str(seeds)], check=True)


@pytest.fixture(scope="module")
def killed_runs(tmp_path_factory, private_cache):
    runs = tmp_path_factory.mktemp("killed")
    kill_midway([with_regularizer(name) for name in REGULARIZERS], runs)
    assert len(list(runs.glob("*/checkpoint.safetensors"))) == len(REGULARIZERS)
    assert not list(runs.glob("*/result.json"))
    return runs


@pytest.mark.parametrize("name", REGULARIZERS)
class TestEveryRegularizer:
    def test_zero_strength_equals_absent(self, name):
        absent = train(with_regularizer(name) | {"regularizers": {}}, runs="absent")
        zero = (
            dict.fromkeys(REGULARIZERS[name].model_fields, 0) if name not in ("early_stopping", "batch_norm") else False
        )
        assert weights(train(with_regularizer(name, zero), runs="zero")) == weights(absent)

    def test_a_real_strength_changes_training(self, name):
        assert curves(train(with_regularizer(name))) != curves(train(with_regularizer(name, False)))

    def test_evaluation_is_untouched(self, name):
        config = load(with_regularizer(name))[0]
        data = loader()(config.data)
        before = data.val.x.copy()
        plain, regularized = (
            build_run(c, data, RunFolder(Path("unused")), torch.device("cpu"), 1)
            for c in (load(with_regularizer(name, False))[0], config)
        )
        list(regularized.loaders.train.train_chunks(config, regularized.streams))
        assert torch.equal(*(torch.cat(list(run.loaders.val.eval_batches(50))) for run in (plain, regularized)))
        assert np.array_equal(before, data.val.x)
        assert np.array_equal(
            predict(regularized, regularized.loaders.val), predict(regularized, regularized.loaders.val)
        )

    def test_a_killed_run_resumes_to_the_same_bits(self, name, killed_runs):
        heard = []
        watcher = type(
            "Listener", (regcli.execution.watcher.Watcher,), {"update": lambda _, update: heard.append(update.message)}
        )()
        resumed, whole = train(with_regularizer(name), runs=killed_runs, watcher=watcher), train(with_regularizer(name))
        assert "after epoch 2" in heard[0]
        assert (weights(resumed), curves(resumed), resumed.best, resumed.last) == (
            weights(whole),
            curves(whole),
            whole.best,
            whole.last,
        )

    def test_it_has_a_card_and_a_range_that_it_accepts(self, name):
        kind = REGULARIZERS[name]
        assert all(vars(kind.card).values())
        assert all(field.description for field in kind.model_fields.values())
        for end in (kind.search.low, kind.search.high) if kind.search else ():
            assert kind.model_validate(end).active


def test_all_regularizers_combine():
    result = train(SYNTHETIC | {"regularizers": dict.fromkeys(REGULARIZERS, True)})
    assert result.status == "done"
    assert np.isfinite(result.last.val["loss"])


def test_a_regularizer_moves_neither_the_order_nor_the_first_weights():
    runs = []
    for regularizers in ({}, {"dropout": 0.5, "augmentation": True, "stochastic_depth": 0.2}):
        config = load(BASE | {"regularizers": regularizers})[0]
        run = build_run(config, loader()(config.data), RunFolder(Path("unused")), torch.device("cpu"), 1)
        runs.append(
            (run.state.parameters, [chunk.y for chunk, _ in run.loaders.train.train_chunks(config, run.streams)])
        )
    torch.testing.assert_close(*runs, atol=0, rtol=0)


STACKED = {
    "data": {"source": "digits", "limit": 90},
    "model": {"name": "mlp", "width": 12},
    "train": {"epochs": 6, "batch_size": 32},
}
STACKABLE = {name: True for name, kind in REGULARIZERS.items() if kind.stackable}


@pytest.mark.parametrize(
    "overrides",
    [
        {"regularizers": STACKABLE | {"dropout": {"hidden": 0.3, "input": 0.1}, "max_norm": 1}},
        {"train.optimizer": "muon", "regularizers.early_stopping": 1, "train.learning_rate": 0.02},
        {
            "train.optimizer": "sgd",
            "train.momentum": 0.9,
            "data.limit": None,
            "data.folds": 4,
            "train.epochs": 2,
            "regularizers": {"dropout": 0.2, "batch_norm": True},
        },
        {"data": "curve", "model": {"name": "polynomial"}, "train.loss": "mae"},
        {"data": "curve", "model.bins": 8},
        {"data": "curve", "model.name": "tabular", "train.optimizer": "muon", "regularizers": {"l2": 0.01, "ema": 0.9}},
        {"train.class_weights": "balanced", "data.limit": None, "data.folds": 4, "train.epochs": 1},
    ],
    ids=["regularizers", "muon", "folds", "polynomial", "bins", "tabular", "class weights"],
)
def test_a_run_in_a_stack_equals_the_run_alone(overrides):
    together = regcli.train(STACKED, overrides, seeds=1 if "data.folds" in overrides else 4, workers=1, device="cpu")
    assert_each_equals_the_run_alone(together)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_runs_of_different_rates_penalties_and_decay_share_a_stack(optimizer):
    changes = [
        {"train.learning_rate": 0.02},
        {"train.learning_rate": 0.001, "regularizers": {"l1": 0.01, "weight_decay": 30}},
        {"regularizers": {"l2": 0.1, "dropout": 0.2}},
        {"regularizers": {"l2": 0.01, "weight_decay": 3}},
    ]
    configs = [load(STACKED, {"train.optimizer": optimizer} | change)[0] for change in changes]
    with Runner(Options(workers=1, device="cpu")) as runner:
        together = runner.run_all(configs)
    assert_each_equals_the_run_alone(together)

    # A run's bits do not depend on which of the others are still to be trained.
    shutil.copytree("runs", "partly")
    shutil.rmtree(Path("partly", Path(together[2].path).name))
    with Runner(Options(Path("partly"), workers=1, device="cpu")) as runner:
        assert weights(runner.run_all(configs)[2]) == weights(together[2])


def assert_each_equals_the_run_alone(together):
    assert [result.environment.seats for result in together] == [4] * 4
    for result in together:
        alone = train(Path(result.path) / "config.yaml", runs="alone")
        assert (Path(alone.path).name, alone.environment.seats, alone.epochs) == (
            Path(result.path).name,
            1,
            result.epochs,
        )
        for ours, theirs in zip(*(RunFolder(Path(r.path)).read_history() for r in (result, alone))):
            for name in ("train_loss", "val_loss", "running_loss", "weight_norm", "learning_rate"):
                assert ours[name] == pytest.approx(theirs[name], rel=2e-3)


def test_a_killed_stack_resumes_to_the_same_bits_even_in_part():
    config = STACKED | {"regularizers": {"dropout": 0.2, "batch_norm": True, "ema": True}}
    kill_midway([config], "killed", seeds=3)
    whole = regcli.train(config, seeds=3, workers=1, device="cpu")
    assert weights(train(config, {"seed": 1}, runs="killed")) == weights(whole[1])
    assert list(map(weights, regcli.train(config, seeds=3, runs="killed", workers=1, device="cpu"))) == list(
        map(weights, whole)
    )


def test_one_member_of_a_stack_diverges_by_itself(monkeypatch):
    from regcli.engine.launch import StackedLauncher

    clean = regcli.train(STACKED, seeds=3, workers=1, runs="clean", device="cpu")
    honest = StackedLauncher.__init__

    def poisoned(self, runs):
        honest(self, runs)
        runs[1].state.weights[0].data.fill_(float("nan"))

    monkeypatch.setattr(StackedLauncher, "__init__", poisoned)
    results = regcli.train(STACKED, seeds=3, workers=1, device="cpu")
    assert [result.status for result in results] == ["done", "diverged", "done"]
    assert weights(results[2]) == weights(clean[2])
