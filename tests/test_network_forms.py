"""Users' networks that were written for another loop, whose inputs and outputs have other forms than regcli's."""

import numpy as np
import pytest
import torch
from test_inference import onnx_outputs
from torch import nn

import regcli
from regcli.engine import device

X = np.random.default_rng(0).normal(size=(129, 4)).astype(np.float32)
TWO, THREE, NUMBER = (X[:, 0] > 0).astype(int), X[:, :3].argmax(1), 100 + 10 * X[:, 0]


class Net(nn.Module):
    def __init__(self, outputs, ending):
        super().__init__()
        self.layer, self.ending = nn.Linear(4, outputs), ending

    def forward(self, x):
        return self.ending(self.layer(x), self.training)


def fit(y, outputs, ending, **settings):
    network = Net(outputs, ending)
    train = {"epochs": 6, "batch_size": 16, "learning_rate": 0.05, "select": "loss"}
    results = regcli.train({"data": (X, y), "model": network, "train": train}, settings, workers=1)
    return regcli.load(results, model=network)


def unchanged(z, training):
    return z


def as_two_logits(z, training):
    return torch.cat([torch.zeros_like(z), z], 1)


def softmax(z, training):
    return z.softmax(1)


@pytest.mark.parametrize(
    ("y", "outputs", "plain", "ending"),
    [
        (THREE, 3, unchanged, softmax),
        (THREE, 3, unchanged, lambda z, training: z if training else z.softmax(1)),
        (THREE, 3, unchanged, lambda z, training: z.sigmoid()),
        (TWO, 1, as_two_logits, unchanged),
        (TWO, 1, as_two_logits, lambda z, training: z.sigmoid().squeeze()),
        (TWO, 2, unchanged, lambda z, training: z.softmax(1)[:, 1]),
        (NUMBER, 1, unchanged, lambda z, training: z.squeeze()),
    ],
)
def test_each_form_trains_as_the_plain_one(y, outputs, plain, ending):
    expected, model = fit(y, outputs, plain).predict(X).values, fit(y, outputs, ending)
    np.testing.assert_allclose(model.predict(X).values, expected, rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(model.predict(X[:1]).values, expected[:1], rtol=2e-3, atol=1e-4)
    assert type(model.module) is Net


@pytest.mark.parametrize("settings", [{}, {"regularizers": {"dropout": 0.1, "ema": True}}])
def test_the_module_keeps_its_own_form(settings):
    network = Net(1, lambda z, training: z.sigmoid())
    model = fit(TWO, 1, network.ending, **settings)
    with torch.inference_mode():
        again = regcli.load(model.results, model=network)
    own = model.module(model.preprocess(X)).detach().numpy()
    np.testing.assert_allclose(own[:, 0], again.predict(X).values[:, 1], atol=1e-6)
    assert ((own[:, 0] > 0.5) == TWO).mean() > 0.7


def test_an_export_holds_the_adapter():
    model = fit(TWO, 1, lambda z, training: z.sigmoid().squeeze(1), **{"train.calibrate": True})
    np.testing.assert_allclose(onnx_outputs(model, X)[0], model.predict(X).values, atol=1e-5)


def test_probabilities_are_not_rounded_to_bfloat16(monkeypatch):
    monkeypatch.setattr(device, "MIN_WORK_FOR_BFLOAT16", 0)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    results = [fit(THREE, 3, ending, **{"train.epochs": 1}).results[0] for ending in (unchanged, softmax)]
    assert [result.environment.precision for result in results] == ["bfloat16", "float32"]


def test_forms_that_cannot_train_are_refused():
    with pytest.raises(regcli.UserError, match="ends in a ReLU"):
        fit(NUMBER, 1, lambda z, training: z.relu().squeeze())
    with pytest.raises(regcli.UserError, match="in training mode the network returns a tuple"):
        fit(THREE, 3, lambda z, training: (z, z) if training else z)


class Convolution(nn.Module):
    def __init__(self, channels, arrange):
        super().__init__()
        self.layer, self.arrange = nn.Conv2d(channels, 2, (5, 6)), arrange

    def forward(self, x):
        return self.layer(self.arrange(x)).flatten(1)


@pytest.mark.parametrize(("shape", "arrange"), [((5, 6), lambda x: x[:, None]), ((5, 6, 3), lambda x: x.movedim(3, 1))])
def test_a_network_gets_the_dimensions_that_it_takes(shape, arrange):
    x, predictions = np.random.default_rng(0).normal(size=(len(TWO), *shape)), []
    for network in (Convolution(3 if shape[2:] else 1, one) for one in (arrange, lambda x: x)):
        results = regcli.train({"data": (x, TWO), "model": network, "train": {"epochs": 2}})
        predictions.append(regcli.load(results, model=network).predict(x).values)
    np.testing.assert_allclose(*predictions, atol=1e-5)
