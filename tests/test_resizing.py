"""Progressive resizing, and the strided stem."""

from pathlib import Path

import pytest
from conftest import train, weights, write_images
from test_regularizers import kill_midway

import regcli
from regcli import UserError
from regcli.engine.launch import eager


def photos(**model):
    data = {"source": "folder", "path": write_images("photos", side=32), "image_size": 32}
    return {"data": data, "model": {"width": 4} | model, "train": {"epochs": 6, "start_size": 0.5}}


@pytest.mark.parametrize(
    "model", [{"name": "cnn"}, {"name": "cnn", "stride": 2, "convolutions": 2}, {"name": "resnet"}]
)
def test_the_images_grow_and_the_saved_model_predicts_as_it_was_scored(model, monkeypatch):
    sides, honest = [], eager.train_step

    def record(state, batch, *rest):
        sides.append(batch.x.shape[-1])
        return honest(state, batch, *rest)

    monkeypatch.setattr(eager, "train_step", record)
    result = train(photos(**model), {"data.test": write_images("new", side=32, seed=1)})
    assert sides == [16, 20, 24, 28, 32, 32]
    assert regcli.evaluate(result.path, "new").scores["loss"] == pytest.approx(result.best.test["loss"], abs=1e-5)


def test_a_small_epoch_is_never_the_best_and_never_stops_the_run():
    result = train(photos(), {"regularizers.early_stopping": {"patience": 1, "min_delta": 2}, "train.epochs": 12})
    assert (result.epochs, result.best.epoch > 9) == (11, True)


def test_a_killed_run_resumes_at_the_same_size():
    kill_midway([config := photos()], "killed")
    assert weights(train(config, runs="killed")) == weights(train(config))


def test_a_network_of_one_size_is_refused_before_training():
    config = photos()
    Path("net.py").write_text(
        "from torch import nn\ndef net(inputs):\n    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 2))\n"
    )
    with pytest.raises(UserError, match=r"train\.start_size.*16x16 pixels"):
        train(config | {"model": "net.py:net"})
    with pytest.raises(UserError, match=r"train\.start_size.*convolutional"):
        train(config | {"model": "mlp"})
    with pytest.raises(UserError, match=r"model\.stride"):
        train({"data": "digits", "model": {"name": "cnn", "stride": 16}})
