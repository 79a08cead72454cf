"""Networks as users and timm really write them."""

from pathlib import Path

import pytest
import torch
from conftest import DIGITS, train
from torch import nn

from regcli import UserError
from regcli.config.load import load
from regcli.models.build import build_network, hidden_weights, own_regularizers
from regcli.seeds import RandomStreams
from regcli.store.preprocessing import Preprocessing

NETWORKS = """
from torch import nn
from torch.nn.utils import parametrizations, weight_norm

class Viewing(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.head = nn.Linear(6, outputs)  # registered first, run last
        self.hidden = nn.Linear(4 * 6 * 6, 6)
        self.conv = nn.Conv2d(1, 4, 3)

    def forward(self, x):
        x = self.conv(x).relu()
        return self.head(self.hidden(x.view(x.size(0), -1)).relu())

def normed(outputs):
    old, new = weight_norm(nn.Linear(64, 9)), parametrizations.weight_norm(nn.Linear(9, outputs))
    return nn.Sequential(nn.Flatten(), old, new)

def lazy(outputs):
    return nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(outputs))

def regularized(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 9), nn.BatchNorm1d(9), nn.Dropout(0.5), nn.Linear(9, outputs))

class Asserting(nn.Linear):
    def forward(self, x):
        assert x.ndim == 2

def asserting():
    return Asserting(1, 1)

def large(outputs):
    return nn.Sequential(nn.Conv2d(1, outputs, 11), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""
PREPROCESSING = Preprocessing(shape=(8, 8, 1), mean=[0], std=[1], classes=list("0123456789"))


@pytest.fixture(autouse=True)
def networks_file(in_empty_folder):
    Path("net.py").write_text(NETWORKS)


def build(overrides, preprocessing=PREPROCESSING):
    return build_network(load(DIGITS, overrides)[0], preprocessing, RandomStreams(0), download=False)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("name", ["Viewing", "normed", "lazy"])
def test_it_trains(name):
    result = train(
        DIGITS, {"model": f"net.py:{name}", "train.epochs": 20, "regularizers": {"ema": 0.5, "dropout": 0.1}}
    )
    assert result.last.train["accuracy"] > 0.3


def test_the_last_layer_is_the_one_that_runs_last():
    network = build({"model": "net.py:Viewing", "regularizers.dropout": 0.2})
    assert [name for name, _ in network.named_modules() if name.endswith("dropout")] == ["1.head.input_dropout"]
    (hidden,) = hidden_weights(network, PREPROCESSING.shape)
    assert hidden is network[1].hidden.weight


def test_freeze_trains_both_heads():
    model = {"name": "deit_tiny_distilled_patch16_224", "pretrained": True, "freeze": True}
    network = build({"model": model}, PREPROCESSING.model_copy(update={"shape": (32, 32, 3)}))
    assert {name.split(".")[2] for name, p in network.named_parameters() if p.requires_grad} == {"head", "head_dist"}


@pytest.mark.parametrize(("stages", "trained"), [(0, {"fc"}), (2, {"layer3", "layer4", "fc"})])
def test_unfreeze_trains_the_last_stages_at_a_safe_rate(stages, trained):
    model = {"name": "resnet10t", "pretrained": True, "freeze": True, "unfreeze": stages}
    assert {name.split(".")[2] for name, p in build({"model": model}).named_parameters() if p.requires_grad} == trained
    assert load(DIGITS, {"model": model})[0].train.learning_rate == (1e-4 if stages else 3e-3)


def test_dropout_sets_the_networks_own_layers():
    config = load(DIGITS, {"model": "net.py:regularized", "regularizers.dropout": 0.2})[0]
    assert own_regularizers(config, PREPROCESSING) == {"dropout": 0.5, "batch_norm": True}
    own = build_network(config, PREPROCESSING, RandomStreams(0))[1]
    assert [layer.p for layer in own.modules() if "Dropout" in type(layer).__name__] == [0.2]
    assert isinstance(own[2], nn.BatchNorm1d)
    assert torch.equal(own[2].running_var, torch.ones(9))  # the trial passes left no trace
    stripped = build({"model": {"name": "net.py:regularized", "strip": ["dropout", "batch_norm"]}})[1]
    assert [type(layer) for layer in stripped] == [nn.Flatten, nn.Linear, nn.Identity, nn.Identity, nn.Linear]


def test_image_size_is_advised_only_where_it_helps():
    with pytest.raises(UserError, match=r"AssertionError\.$"):
        build({"model": "net.py:asserting"})
    with pytest.raises(UserError, match=r"raise data\.image_size"):
        build({"model": "net.py:large"})
