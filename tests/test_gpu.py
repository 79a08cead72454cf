"""The CUDA path: `pytest tests/test_gpu.py`. These skip without a device.

REGCLI_TEST_DEVICE=cpu runs their steps on the CPU, which checks the tests and says nothing of CUDA.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import DIGITS, people, train, weights, write_images, write_table
from test_regularizers import STACKED, with_regularizer
from test_synthetic import SIGNS, TABLE

import regcli
from regcli.engine import batches, loop
from regcli.regularizers import REGULARIZERS

DEVICE = os.environ.get("REGCLI_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no CUDA device")
CNN = {
    "model.name": "cnn",
    "train.epochs": 6,
    "train.deterministic": True,
    "regularizers": {"dropout": 0.2, "batch_norm": True, "augmentation": True},
}
# Their masks and noise are drawn on the device, so they differ from a CPU's.
DEVICE_DRAWS = ("dropout", "stochastic_depth", "domain_randomization")


def interrupted(monkeypatch, device):
    """Leave a checkpoint after the second epoch."""
    honest = loop.train

    def stop_at_second_save(launcher, report, _):
        def on_save(folder):
            if len(launcher.runs[0].progress.history) == 2:
                raise KeyboardInterrupt

        honest(launcher, report, on_save)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "train", stop_at_second_save)
        train(DIGITS, CNN, device=device)
    assert list(Path("runs").glob("*/checkpoint.safetensors"))


@pytest.mark.parametrize("name", REGULARIZERS)
def test_every_regularizer_trains_and_agrees_with_the_cpu(name):
    settings = {"train.epochs": 2, "train.optimizer": "sgd", "train.precision": "float32"}
    there, here = (
        train(with_regularizer(name), settings, device=device, runs=runs)
        for device, runs in ((DEVICE, "there"), ("cpu", "here"))
    )
    assert (there.status, there.environment.device) == ("done", DEVICE)
    assert there.last.val["loss"] == pytest.approx(here.last.val["loss"], rel=0.2 if name in DEVICE_DRAWS else 1e-3)


@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet", "resnet10t"])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_every_model_trains_in_bfloat16(model, optimizer):
    settings = {"epochs": 1, "optimizer": optimizer, "precision": "bfloat16"}
    result = train(
        {"data": {"source": "folder", "path": write_images("photos")}, "model": model, "train": settings},
        device=DEVICE,
    )
    on_gpu, on_cpu = (regcli.load(result.path, device=device).predict("photos").values for device in (DEVICE, "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-2)


def test_every_source_trains():
    np.savez("a.npz", x=np.arange(200.0).reshape(50, 4), y=np.arange(50) / 7)
    table = {"source": "table", "path": write_table(people()), "target": "label"}
    for data in ("curve", table, {"source": "arrays", "path": "a.npz"}, SIGNS, TABLE):
        assert train({"data": data, "train": {"epochs": 1}}, device=DEVICE).status == "done"


def test_the_tabular_network_trains_as_a_stack_of_folds():
    data = {"source": "table", "path": write_table(people()), "target": "label", "folds": 3}
    config = {"data": data, "model": "tabular", "train": {"epochs": 2, "batch_size": 32, "optimizer": "muon"}}
    there, here = (
        regcli.train(config, workers=1, device=device, runs=runs)
        for device, runs in ((DEVICE, "there"), ("cpu", "here"))
    )
    assert [r.last.val["loss"] for r in there] == pytest.approx([r.last.val["loss"] for r in here], rel=1e-2)


def test_a_frozen_backbone_agrees_with_the_cpu():
    data = {"source": "folder", "path": write_images("photos"), "image_size": 32}
    model = {"name": "mobilenetv3_large_100.ra_in1k", "pretrained": True, "freeze": True}
    config = {"data": data, "model": model, "train": {"epochs": 2}, "regularizers": {"augmentation": True}}
    there, here = (train(config, device=device, runs=runs) for device, runs in ((DEVICE, "there"), ("cpu", "here")))
    assert there.last.val["loss"] == pytest.approx(here.last.val["loss"], abs=1e-2)


def test_a_stack_agrees_with_the_cpu():
    there, here = (
        regcli.train(STACKED, seeds=4, workers=1, device=device, runs=runs)
        for device, runs in ((DEVICE, "there"), ("cpu", "here"))
    )
    assert [r.last.val["loss"] for r in there] == pytest.approx([r.last.val["loss"] for r in here], rel=1e-2)


def test_resume_is_exact_when_deterministic(monkeypatch):
    interrupted(monkeypatch, DEVICE)
    assert weights(train(DIGITS, CNN, device=DEVICE)) == weights(train(DIGITS, CNN, device=DEVICE, runs="whole"))


@pytest.mark.parametrize(("first", "second"), [(DEVICE, "cpu"), ("cpu", DEVICE)])
def test_a_checkpoint_moves_between_devices(monkeypatch, first, second):
    interrupted(monkeypatch, first)
    result = train(DIGITS, CNN, device=second)
    assert (result.epochs, result.environment.device) == (6, second)
    assert result.best.val["accuracy"] > 0.4


def test_data_that_does_not_fit_streams_to_the_same_result(monkeypatch):
    resident = train(DIGITS, CNN, device=DEVICE)
    monkeypatch.setattr(batches, "_copy_to_gpu", lambda *_: None)
    assert weights(train(DIGITS, CNN, device=DEVICE, fresh=True)) == weights(resident)
