"""Data given as Python objects trains as the same data from a file does."""

import gc
import random
import weakref
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from conftest import people, train, weights, write_table
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import regcli
from regcli.config.load import load
from regcli.data.loading import loader

SMALL = {"model": {"name": "mlp", "width": 8}, "train": {"epochs": 2}}
X = np.random.default_rng(0).normal(size=(80, 5)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)
PIXELS = np.random.default_rng(0).integers(0, 256, (80, 8, 8, 3), np.uint8)


def read(data, overrides=None):
    config, _origin = load({"data": data}, overrides)
    return loader()(config.data)


def assert_same(ours, theirs):
    assert ours.preprocessing == theirs.preprocessing
    for split in ("train", "val", "test"):
        a, b = getattr(ours, split), getattr(theirs, split)
        assert np.array_equal(a.x[a.rows], b.x[b.rows]) and np.array_equal(a.y, b.y)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y)


class Noisy:
    def __len__(self):
        return len(X)

    def __getitem__(self, n):
        return X[n] + random.random() + np.random.rand() + torch.rand(()).item(), Y[n]


def test_pairs_and_datasets_are_the_same_data_as_a_file():
    np.savez("rows.npz", x=X, y=Y)
    np.savez("images.npz", x=PIXELS, y=Y)
    rows, images = (read({"source": "arrays", "path": f"{name}.npz"}) for name in ("rows", "images"))
    tensors = TensorDataset(torch.tensor(X, requires_grad=True), torch.tensor(Y))
    for given in ((X, Y), [X, Y.tolist()], tensors.tensors, tensors, Subset(tensors, range(80)), Stream()):
        assert read(given).data_id == rows.data_id and read(given).notes == rows.notes
    assert_same(read((X, Y)), rows)
    assert_same(read((torch.tensor(PIXELS).permute(0, 3, 1, 2), Y)), images)
    assert_same(read([(Image.fromarray(image), int(y)) for image, y in zip(PIXELS, Y)]), images)
    own = read({"train": (X[:60], Y[:60]), "test": 0}, {"data.val": Subset(tensors, range(60, 80))})
    assert own.sizes == {"train": 60, "val": 20, "test": 0}


def test_random_transforms_are_drawn_once_and_reported():
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first = read(Noisy())
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    Noisy()[0]
    assert read(Noisy()).data_id == first.data_id
    assert any("random transforms" in note for note in first.notes)


def test_frames_are_the_same_data_as_a_file():
    pandas = pytest.importorskip("pandas")
    file = write_table(people())
    expected = read({"source": "table", "path": file, "target": "label", "exclude": "income"})
    frame = pandas.read_csv(file)
    for table in (frame, frame.convert_dtypes(), frame.astype(object), frame.set_index("id"), pl.read_csv(file)):
        assert_same(read({"table": table, "target": "label", "exclude": "income"}), expected)
    assert_same(read((frame.drop(columns="label"), frame["label"]), {"data.exclude": "income"}), expected)
    assert frame.equals(pandas.read_csv(file))

    frame["when"] = pandas.date_range("2020-01-01", periods=len(frame), tz="Europe/Oslo", unit="s")
    frame["ward"] = pandas.Categorical(np.arange(len(frame)) % 7 * 10)
    kinds = {column.name: column.kind for column in read({"table": frame, "target": "label"}).preprocessing.columns}
    assert (kinds["when"], kinds["ward"]) == ("date", "category")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X, "must be a pair"),
        ((X, Y[1:]), "one entry or row for each of the 80"),
        ((X, Y, X, Y), "has 4 parts"),
        ((X, ["a", None] * 40), r"y\[1\] is missing"),
        (([[1, 2], [3]], [0, 1]), "not an array of one shape"),
        (DataLoader(Stream()), "loader.dataset"),
        (Subset([(np.zeros(3), 0), (np.zeros(4), 1)], [0, 1]), "example 1 has the shapes"),
        (Subset([{"x": 1}], [0]), "must be a pair of one input"),
        (Subset([], [0]), "while the Dataset was read: IndexError"),
        (pl.DataFrame({"a": [1]}), "needs data.target"),
        ({"table": pl.DataFrame({"a": [1, 2]}), "target": "b"}, '^the frame has no column "b"'),
        ({"table": X, "target": "b"}, "must be a pandas or polars DataFrame"),
    ],
)
def test_wrong_data_is_explained(data, message):
    with pytest.raises(regcli.UserError, match=message):
        read(data)


def test_runs_equal_those_from_a_file_and_keep_no_object():
    np.savez("rows.npz", x=X, y=Y)
    from_file = train(SMALL | {"data": {"source": "arrays", "path": "rows.npz"}}, runs="file")
    x = X.copy()
    reference, result = weakref.ref(x), train(SMALL | {"data": (x, Y)})
    assert weights(result) == weights(from_file) and Path(result.path).name == Path(from_file.path).name
    del x
    gc.collect()
    assert reference() is None
    stored = Path(result.path, "config.yaml")
    with pytest.raises(regcli.UserError, match="Pass it again"):
        train(stored)
    assert train(stored, {"data.path": (X, Y)}).timings == result.timings
    assert train(SMALL | {"data": (X + 1, Y)}).path != result.path


def test_a_data_function_runs_only_for_training():
    Path("project").mkdir()
    Path("project/config.yaml").write_text("data: mine.py:make\nmodel: {name: mlp, width: 8}\ntrain: {epochs: 2}\n")
    Path("project/mine.py").write_text(
        "import numpy as np, pathlib\n"
        "pathlib.Path('ran').touch()\n"
        "def make():\n"
        "    x, y = np.load('rows.npz').values()\n"
        "    return {'train': (x[:60], y[:60]), 'val': (x[60:], y[60:]), 'test': 0}\n"
    )
    np.savez("rows.npz", x=X, y=Y)
    with pytest.raises(regcli.UserError, match="epochs"):
        train("project/config.yaml", {"train.epochs": -1})
    assert not Path("ran").exists()
    result = train("project/config.yaml")
    assert result.path == train(SMALL | {"data": {"train": (X[:60], Y[:60]), "val": (X[60:], Y[60:]), "test": 0}}).path
    assert train(Path(result.path, "config.yaml"), {"data.path": "project/mine.py:make"}).path == result.path
    Path("ran").unlink()
    with pytest.raises(regcli.UserError, match="never"):
        regcli.diagnose(result.path)
    regcli.compare(result.path)
    regcli.load(result.path).predict("rows.npz")
    assert not Path("ran").exists()
    with pytest.raises(regcli.UserError, match='Did you mean "make"'):
        read("project/mine.py:mak")


def write_counting_function():
    np.savez("rows.npz", x=X, y=Y)
    Path("mine.py").write_text(
        "import numpy as np\n"
        "def make():\n"
        "    with open('calls', 'a') as file:\n"
        "        file.write('.')\n"
        "    return tuple(np.load('rows.npz').values())\n"
    )


def test_a_sweep_calls_a_data_function_once():
    write_counting_function()
    config = SMALL | {"data": "mine.py:make"}
    study = regcli.sweep(config, "train.optimizer", ["adamw", "sgd"], {"train.momentum": 0.5}, seeds=1, workers=1)
    assert (len(study.points), Path("calls").read_text()) == (2, ".")


@pytest.mark.parametrize("data", ["mine.py:make", "{source: mine.py:make}", "{source: arrays, path: mine.py:make/}"])
def test_a_stored_config_calls_no_function_unless_it_is_named(data):
    write_counting_function()
    Path("config.yaml").write_text(f"data: {data}\ntrain: {{epochs: 1}}\n")
    Path("preprocessing.json").touch()
    for command in (lambda: regcli.diagnose("."), regcli.diagnose, regcli.train, regcli.ablate):
        with pytest.raises(regcli.UserError, match="never runs code"):
            command()
    assert not Path("calls").exists()
    assert train("config.yaml").status == "done"


def test_evaluate_takes_objects_as_it_takes_files():
    np.savez("rows.npz", x=X, y=Y)
    path = train(SMALL | {"data": (X, Y)}).path
    model = regcli.load(path)
    from_file = regcli.evaluate(path, "rows.npz")
    assert from_file.scores["accuracy"] == np.mean(np.array(model.predict(X).labels) == Y.astype(str))
    for data in (
        (X, Y),
        (pl.DataFrame(X), list(Y)),
        Subset(TensorDataset(torch.tensor(X), torch.tensor(Y)), range(80)),
    ):
        assert regcli.evaluate(model, data) == from_file
    with pytest.raises(regcli.UserError, match="Give a pair"):
        regcli.evaluate(model, X)

    frame = pl.read_csv(write_table(people()))
    model = regcli.load(train(SMALL | {"data": {"table": frame, "target": "label"}}).path)
    for data in (frame, (frame.drop("label"), frame["label"])):
        assert regcli.evaluate(model, data) == regcli.evaluate(model, "table.csv")
    with pytest.raises(regcli.UserError, match=r'^the frame.*"label"'):
        regcli.evaluate(model, frame.drop("label"))
