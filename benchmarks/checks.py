"""How good and how costly the data checks are: python benchmarks/checks.py [PART...]

The parts are alarms (findings on real data), leaks and shifts (recall of planted faults), cost, and transform (the
default of data.target_transform). Times are CPU seconds.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from common import FASHION, TABLES, print_table, real_data, table
from PIL import Image, ImageEnhance, ImageFilter

import regcli
from regcli.config.load import load
from regcli.data.checks import check_dataset
from regcli.data.dataset import Dataset
from regcli.data.loading import loader, prepare_dataset, read_source
from regcli.starter.config_file import write_starter

RANDOM = np.random.default_rng(0)


def real_tables() -> dict[str, dict[str, Any]]:
    folder = real_data() / "table_suite"
    suite = {
        name: {"source": "table", "path": str(folder / f"{name}.csv"), "target": "target", "task": about["task"]}
        for name, about in json.loads((folder / "index.json").read_text()).items()
    }
    return {name: table(name) for name in TABLES} | suite


def read_frame(data: dict[str, Any]) -> pl.DataFrame:
    """Return the table's text in random order."""
    frame = read_source(load({"data": data})[0].data).parts["train"].x.cells
    return frame.sample(fraction=1, shuffle=True, seed=0)


def dataset(data: dict[str, Any]) -> Dataset:
    return loader()(load({"data": data})[0].data)


def with_own_test(data: dict[str, Any], train: pl.DataFrame, test: pl.DataFrame) -> Dataset:
    train.write_csv("train.csv")
    test.write_csv("test.csv")
    return dataset(data | {"path": "train.csv", "test": "test.csv", "header": True})


def halves(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    return frame.head(frame.height * 7 // 10), frame.slice(frame.height * 7 // 10)


def alarms() -> Iterator[list[object]]:
    """Each table is given a random 30% as its own test file, so that the shift check runs."""
    yield ["data", "findings"]
    for name, data in real_tables().items():
        findings = with_own_test(data, *halves(read_frame(data))).findings
        yield [name, "; ".join(f"{finding.kind} {finding.column or ''}" for finding in findings)]
    images = {
        "cats and dogs": {"source": "folder", "path": str(real_data() / "cats_and_dogs")},
        "signs": {"source": "folder", "path": str(real_data() / "signs"), "group": r"^(\d+)_"},
        "Fashion-MNIST": {"source": "fashion_mnist", "path": FASHION},
    }
    for name, data in images.items():
        yield [name, "; ".join(finding.kind for finding in dataset(data).findings)]


def plant_leaks(target: pl.Series, task: str) -> dict[str, pl.Series]:
    noise, rarely = RANDOM.normal(size=len(target)), RANDOM.random(len(target)) < 0.05
    if task == "regression":
        values = target.cast(pl.Float64).to_numpy()
        noisy, marked = values + 0.1 * values.std() * noise, values > np.median(values)
    else:
        values = target.rank("dense").to_numpy()
        noisy, marked = np.where(rarely, RANDOM.permutation(values), values), values == np.bincount(values).argmax()
    return {
        "copy": pl.Series(values),
        "noisy copy": pl.Series(noisy),
        "blanks": pl.Series(np.where(marked, np.nan, noise), nan_to_null=True),
    }


def leaks() -> Iterator[list[object]]:
    """A noisy copy has noise of 0.1 standard deviations, or 5% of its labels redrawn."""
    yield ["planted leak", "found", "missed in"]
    missed: dict[str, list[str]] = {}
    tables = real_tables()
    for name, data in tables.items():
        frame = read_frame(data)
        for kind, column in plant_leaks(frame[data["target"]], data["task"]).items():
            frame.with_columns(planted=column).write_csv("planted.csv")
            findings = dataset(data | {"path": "planted.csv", "header": True}).findings
            found = any((finding.kind, finding.column) == ("leak", "planted") for finding in findings)
            missed.setdefault(kind, []).extend([] if found else [name])
    for kind, names in missed.items():
        yield [kind, f"{len(tables) - len(names)} of {len(tables)}", ", ".join(names)]


def shifts() -> Iterator[list[object]]:
    yield ["planted shift", "found"]
    found, tried = Counter[str](), Counter[str]()
    for data in real_tables().values():
        train, test = halves(read_frame(data))
        numbers = [column.name for column in dataset(data).preprocessing.columns if column.kind == "number"]
        if not numbers:
            continue
        name = max(numbers, key=lambda name: train[name].n_unique())
        values = pl.col(name).cast(pl.Float64)
        for kind, changed in {"moved by 1.5 deviations": values + 1.5 * values.std(), "times 10": values * 10}.items():
            findings = with_own_test(data, train, test.with_columns(changed)).findings
            tried[kind] += 1
            found[kind] += any((finding.kind, finding.column) == ("shift", name) for finding in findings)
    for kind in tried:
        yield [f"One column of the test file {kind}", f"{found[kind]} of {tried[kind]}"]

    changes = {
        "unchanged": lambda image: image,
        "darker by 30%": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
        "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
        "grey": lambda image: image.convert("L").convert("RGB"),
    }
    files = RANDOM.permutation(sorted((real_data() / "cats_and_dogs/train").glob("*/*")))[:700]
    photos = [Image.open(file).convert("RGB").resize((64, 64)) for file in files]
    np.savez("train.npz", x=np.stack(photos[:500]), y=np.arange(500) % 2)
    for kind, change in changes.items():
        np.savez("test.npz", x=np.stack([change(photo) for photo in photos[500:]]), y=np.arange(200) % 2)
        findings = dataset({"source": "arrays", "path": "train.npz", "test": "test.npz"}).findings
        yield [f"200 test photos {kind}", "; ".join(finding.text for finding in findings) or "no finding"]


def cost() -> Iterator[list[object]]:
    yield ["data", "reading and encoding", "checks"]
    cases = {}
    for width in (20, 200):
        for name, rows in (("train", 10_000), ("test", 2000)):
            x = RANDOM.normal(size=(rows, width)).round(4)
            pl.DataFrame(x).with_columns(y=pl.Series(x[:, :3].sum(1))).write_csv(f"{name}{width}.csv")
        files = {"path": f"train{width}.csv", "test": f"test{width}.csv"}
        cases[f"10,000 rows of {width} numbers, and a test file"] = {"source": "table", "target": "y", **files}
    cases["Fashion-MNIST"] = {"source": "fashion_mnist", "path": FASHION}
    for title, settings in cases.items():
        data, started = load({"data": settings})[0].data, time.process_time()
        prepared = prepare_dataset(source := read_source(data), data)
        loaded = time.process_time()
        check_dataset(source, prepared, data)
        yield [title, f"{loaded - started:.2f} s", f"{time.process_time() - loaded:.2f} s"]


def transform() -> Iterator[list[object]]:
    """Validation RMSE in the target's units, with the recipe of `init`, as the mean of three splits."""
    yield ["table", "none", "log", "default"]
    for name in ("diamonds", "abalone", "concrete", "housing"):
        data = real_tables()[name]
        starter = write_starter(
            Path(data["path"]), data["target"], Path("config.yaml"), True, {"data.task": "regression"}
        )
        errors = []
        for choice in ("none", "log"):
            overrides = [{"data.target_transform": choice, "data.split_seed": seed} for seed in range(3)]
            runs = [regcli.train("config.yaml", some, workers=1)[0] for some in overrides]
            errors.append(f"{np.mean([run.best.val['rmse'] for run in runs]):,.5g}")
        yield [name, *errors, starter.dataset.preprocessing.target_transform]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (alarms, leaks, shifts, cost, transform)}
    real_data()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in sys.argv[1:] or parts:
            rows = parts[part]()
            print_table(next(rows), rows)
            print()
