"""Pretrained backbones, and the cache of their features."""

import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from conftest import cli, train, weights, write_images
from PIL import Image
from safetensors.torch import load_file

import regcli
from regcli.engine import backbone
from regcli.engine.feature_batches import AUGMENTED_VIEWS
from regcli.inference.evaluation import evaluate
from regcli.starter.config_file import write_starter

NAME = "mobilenetv3_large_100.ra_in1k"


@pytest.fixture(scope="module")
def published():
    try:
        return timm.create_model(NAME, pretrained=True).state_dict()
    except Exception as error:
        pytest.skip(f"{NAME} cannot be downloaded: {type(error).__name__}")


@pytest.fixture
def config(published, monkeypatch, tmp_path):
    monkeypatch.setenv("REGCLI_CACHE", str(tmp_path / "cache"))
    data = {"source": "folder", "path": write_images("photos", 10), "test": write_images("new", 3, seed=1)}
    return {
        "data": data | {"image_size": 32},
        "model": {"name": NAME, "pretrained": True, "freeze": True},
        "train": {"epochs": 3},
    }


@pytest.fixture
def images_computed(monkeypatch):
    counts, honest = [], backbone.Backbone._compute_and_store

    def counting(self, pixels, items, *rest):
        counts.append(len(items))
        return honest(self, pixels, items, *rest)

    monkeypatch.setattr(backbone.Backbone, "_compute_and_store", counting)
    return counts


@pytest.mark.parametrize("more", [{"model.mirror": True, "regularizers.ema": True}, {"regularizers.cutmix": True}])
def test_the_saved_network_is_the_published_backbone_with_the_trained_head(config, published, more):
    result = train(config, {"regularizers.weight_decay": 1} | more)
    saved = {name.removeprefix("1.network."): t for name, t in load_file(Path(result.path, "best.safetensors")).items()}
    assert all(torch.equal(saved[name], tensor) for name, tensor in published.items() if "classifier" not in name)
    probabilities = regcli.load(result.path).predict("new").values
    loss = -np.log(probabilities[np.arange(6), np.arange(6) // 3]).mean()
    assert loss == pytest.approx(result.best.test["loss"], abs=1e-4)


def test_the_backbone_runs_once_for_all_seeds_folds_and_settings(config, images_computed):
    folds = regcli.train(config, {"data.folds": 2, "regularizers.augmentation": True}, seeds=2, workers=1)
    assert [result.environment.seats for result in folds] == [4] * 4
    assert sum(images_computed) == 20 * (1 + AUGMENTED_VIEWS) + 6

    images_computed.clear()
    backbone._last_used.clear()  # as in a new process
    train(config, {"regularizers": {"augmentation": True, "dropout": 0.3}})
    assert not images_computed


def test_a_damaged_cache_is_computed_again_to_the_same_bits(config, images_computed):
    first = train(config, {"regularizers.augmentation": True})
    file = max(Path("cache/features").rglob("*.safetensors"), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[:500].ljust(file.stat().st_size, b"\0"))
    images_computed.clear()
    backbone._last_used.clear()
    assert weights(train(config, {"regularizers.augmentation": True}, fresh=True)) == weights(first)
    assert len(images_computed) == 1


def test_pretrained_alone_brings_the_models_own_size_and_crop(config):
    for file in Path("new").glob("*/*"):
        Image.open(file).resize((300, 240)).save(file)
    result = train(config, {"data.image_size": None, "data.limit": 4})
    assert (result.config["data"]["image_size"], result.config["data"]["center_crop"]) == (224, 0.875)
    model = regcli.load(result.path)
    assert evaluate(model, Path("new")).scores["loss"] == pytest.approx(result.best.test["loss"], abs=1e-4)

    before = model.predict(file).values
    with Image.open(file) as image:
        image.paste("white", (0, 0, 40, 240))  # outside the central 210 pixels
        image.save(file)
    assert np.array_equal(model.predict(file).values, before)


def test_init_starts_from_a_pretrained_model_only_for_photos():
    def init(folder, **overrides):
        return write_starter(Path(folder), None, Path("config.yaml"), True, overrides)

    starter = init(write_images("photos", 8, side=120))
    assert (starter.config.model.name, starter.config.model.freeze, starter.config.data.image_size) == (NAME, True, 224)
    assert "model.pretrained=false" in starter.notes[-1]
    scratch = init("photos", **{"model.pretrained": "false"}).config
    assert (scratch.model.name, scratch.data.image_size) == ("cnn", 96)
    assert init(write_images("icons", 8, side=32)).config.model.name == "cnn"


def test_with_no_network_the_message_says_what_to_do(tmp_path):
    arguments = ["data=digits", f"model={{name: {NAME}, pretrained: true}}"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    assert "model.pretrained=false" in cli("train", *arguments, status=2, env=offline).stderr
