"""Networks given as Python objects, predictions on objects, and results in a notebook."""

import re
import threading
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from conftest import ROOT, people, train, weights, write_images, write_table
from matplotlib.figure import Figure
from PIL import Image
from torch import nn
from torch.utils.data import Subset, TensorDataset

import regcli
from regcli.config.load import load
from regcli.data.objects import list_inputs
from regcli.engine import loop
from regcli.models.copies import copy_module, reset_weights

X = np.random.default_rng(0).normal(size=(80, 5)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)
ROWS = {"data": (X, Y), "train": {"epochs": 2}}
CELL = """
from torch import nn
SCALE = 2
def squash(x):
    return x.tanh() * SCALE
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(5, 2)
    def forward(self, x):
        return squash(self.layer(x))
"""


class Net(nn.Module):
    def __init__(self, outputs=2):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU())
        self.head = nn.Parameter(torch.randn(8, outputs))

    def forward(self, x):
        return self.body(x) @ self.head


def name_of(model):
    return load(ROWS | {"model": model})[0].model.name


def run_cell(text):
    exec(text, names := {"__name__": "__main__"})
    return names["Net"]


def test_a_module_is_known_by_its_code_and_by_its_weights_only_if_they_are_kept():
    assert name_of(run_cell(CELL)()) == name_of(run_cell(f"\n\n{CELL}")().eval())
    assert name_of(run_cell(CELL)) == name_of(run_cell(CELL))
    edits = [("tanh", "relu"), ("SCALE = 2", "SCALE = 3"), ("(5, 2)", "(5, 2, False)"), ("(x))", "(-x))")]
    assert len({name_of(run_cell(CELL.replace(*edit))()) for edit in [("", ""), *edits]}) == 5
    assert name_of(partial(Net, 2)) != name_of(partial(Net, 3))
    assert len({name_of({"name": Net(), "keep_weights": True}) for _ in range(2)}) == 2


def test_new_weights_spare_only_frozen_layers():
    given = Net()
    given.body[1].requires_grad_(False).running_mean.fill_(3)
    given.last_output = given.head * 2
    reset_weights(copy := copy_module(given))
    changed = {name for name, value in given.state_dict().items() if not torch.equal(value, copy.state_dict()[name])}
    assert changed == {"head", "body.0.weight", "body.0.bias"}


def test_seeds_start_from_new_weights_unless_they_are_kept():
    net = Net().eval()
    before, still = deepcopy(net.state_dict()), {"train.learning_rate": 1e-12, "train.epochs": 1}

    def heads(model):
        results = regcli.train(ROWS | {"model": model}, still, seeds=2, workers=1)
        return [module.head for module in regcli.load(*(result.path for result in results), model=model_of).modules]

    for model_of in (net, Net):
        first, second = heads(model_of)
        assert not torch.allclose(first, second) and not torch.allclose(first, net.head)
    assert all(torch.allclose(head, net.head) for head in heads({"name": net, "keep_weights": True}))
    train(ROWS | {"model": lambda: net})
    assert not net.training and all(torch.equal(value, net.state_dict()[name]) for name, value in before.items())


def test_a_loaded_model_needs_the_object_and_hands_over_its_module():
    result = train(ROWS | {"model": Net()})
    assert {file.suffix for file in Path(result.path).glob("[!.]*")} <= {".json", ".yaml", ".csv", ".safetensors"}
    with pytest.raises(regcli.UserError, match="model=OBJECT"):
        regcli.load(result.path)
    with pytest.raises(regcli.UserError, match="tensors differ"):
        regcli.load(result.path, model=nn.Linear(5, 2))
    model = regcli.load(result.path, model=Net())
    expected = model.predict(X).values
    assert type(model.module) is Net
    assert np.allclose(model.module(model.preprocess(X)).softmax(1).detach(), expected, atol=1e-6)
    nn.init.zeros_(model.module.head)
    assert np.array_equal(model.predict(X).values, expected)


def test_objects_resume_and_reach_workers(monkeypatch):
    config = ROWS | {"model": run_cell(CELL)()}
    expected = regcli.train(config, seeds=3, workers=1, runs="whole")

    def save_and_stop(run, save=loop.save_checkpoint):
        save(run)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(ROWS | {"model": run_cell(CELL)()})
    assert len(list(Path("runs").glob("*/checkpoint.safetensors"))) == 1
    assert list(map(weights, regcli.train(config, seeds=3, workers=2))) == list(map(weights, expected))
    assert not list(Path("runs").glob("*/checkpoint.safetensors"))
    locked = Net()
    locked.lock = threading.Lock()
    with pytest.raises(regcli.UserError, match="workers=1"):
        regcli.train(ROWS | {"model": locked}, seeds=2, workers=2)


def test_predictions_on_arrays_equal_those_on_a_file():
    model = regcli.load(train(ROWS).path)
    np.savez("new.npz", x=X)
    expected = model.predict("new.npz").values
    for given in (X, torch.tensor(X), X.tolist(), pl.DataFrame(X)):
        assert np.array_equal(model.predict(given).values, expected)
    assert np.allclose(model.predict(X[3]).values, expected[3:4])
    for wrong, message in (
        (X[:, :4], "shape"),
        (None, "takes a path"),
        ([], "rows of"),
        (Image.new("L", (4, 4)), "rows"),
    ):
        with pytest.raises(regcli.UserError, match=message):
            model.predict(wrong)


def test_predictions_on_frames_equal_those_on_a_file():
    frame = pl.read_csv(write_table(people()))
    model = regcli.load(train({"data": {"table": frame, "target": "label"}, "train": {"epochs": 1}}).path)
    expected, found = model.predict("table.csv"), model.predict(frame.drop("label").reverse())
    assert np.allclose(found.values[::-1], expected.values, atol=1e-6) and found.ids[::-1] == expected.ids
    with pytest.raises(regcli.UserError, match=r'^the frame has no column "height"'):
        model.predict(frame.drop("height"))
    with pytest.raises(regcli.UserError, match="DataFrame that has"):
        model.predict(X)


def test_predictions_on_images_equal_those_on_files():
    data = {"source": "folder", "path": write_images("photos", 10), "image_size": 8, "near_duplicates": False}
    model = regcli.load(train({"data": data, "model": "mlp", "train": {"epochs": 1}}).path)
    expected = model.predict("photos")
    pixels = np.stack([np.asarray(Image.open(file)) for file in expected.inputs])
    images, tensor = list(map(Image.fromarray, pixels)), torch.tensor(pixels).permute(0, 3, 1, 2) / 255
    for given in (images, [image.convert("RGBA") for image in images], pixels, tensor):
        assert np.array_equal(model.predict(given).values, expected.values)
    with Image.open(expected.inputs[0]) as closed:
        pass
    turned = images[0].transpose(Image.Transpose.ROTATE_180)
    turned.getexif()[0x0112] = 3
    for one in (closed, turned, pixels[0], tensor[0]):
        assert np.allclose(model.predict(one).values, expected.values[:1], atol=1e-6)
    with pytest.raises(regcli.UserError, match="Scale them"):
        model.predict(tensor - 0.5)


def test_predictions_on_a_dataset_equal_those_on_its_inputs():
    model = regcli.load(regcli.train(ROWS))
    x = torch.tensor(X)
    for dataset in (TensorDataset(x), TensorDataset(x, torch.tensor(Y)), Subset(x, range(len(x)))):
        np.testing.assert_array_equal(model.predict(dataset).values, model.predict(X).values)
    assert repr(model.predict(X)) == "Prediction(80 inputs, 2 classes)"


def test_a_dataset_s_inputs_are_copied_without_the_tensor_that_they_view():
    inputs = list_inputs(TensorDataset(torch.tensor(X)), "data")
    assert sum(torch.as_tensor(one).untyped_storage().nbytes() for one in inputs) == X.nbytes
    images = [Image.new("L", (side, side)) for side in (2, 3)]
    assert list_inputs(Subset([(image, 0) for image in images], [0, 1]), "data") == images


def test_results_and_studies_stand_for_their_folders():
    results = regcli.train(ROWS, seeds=2, workers=1)
    paths = [result.path for result in results]
    assert regcli.evaluate(results, (X, Y)) == regcli.evaluate(regcli.load(*paths), (X, Y))
    assert regcli.compare(*results) == regcli.compare(*paths)
    study = regcli.sweep(ROWS, "model.width", [2, 4], seeds=1, workers=1)
    assert repr(regcli.load(study)) == repr(regcli.load(study.path))
    with pytest.raises(regcli.UserError, match="not a dict"):
        regcli.report({"loss": [1, 0]}, output="report.html")


def test_the_manual_s_examples_run():
    first, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec(first, found := {})
    assert found["result"].status == "done" and len(found["labels"]) == 5


def test_a_result_shows_itself_briefly():
    result = train(ROWS)
    score = f"{result.best.val['accuracy']:.4g}"
    assert f"val accuracy {score}" in repr(result) and len(repr(result)) < 120 and str(result) == repr(result)
    html = result.model_copy(update={"notes": ["<script>"]})._repr_html_()
    assert f"{result.best.val['accuracy']:.1%}</td>" in html and "&lt;script&gt;" in html
    stored = pl.read_csv(Path(result.path, "metrics.csv"))
    assert result.table().equals(stored)
    lines = result.plot("accuracy", Figure().subplots()).lines
    assert list(lines[1].get_ydata()) == stored["val_accuracy"].to_list()
    with pytest.raises(regcli.UserError, match='Did you mean "accuracy"'):
        result.plot("acuracy")
