import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import regcli
from regcli.config.load import load
from regcli.data.loading import loader

settings.register_profile("suite", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("suite")

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "regcli"]
DIGITS = {"data": {"source": "digits", "limit": 200}, "model": {"name": "mlp", "width": 16}, "train": {"epochs": 3}}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["REGCLI_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    if not os.environ.get("REGCLI_TEST_DATA"):
        pytest.skip("REGCLI_TEST_DATA is not set")
    return Path(os.environ["REGCLI_TEST_DATA"]).resolve()


def cli(*arguments, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def train(config=DIGITS, overrides=None, **options):
    """One result, trained in this process."""
    return regcli.train(config, overrides, **{"workers": 1, "device": "cpu"} | options)[0]


def dataset(**data):
    return loader()(load({"data": data})[0].data)


def weights(result):
    return (Path(result.path) / "best.safetensors").read_bytes()


def curves(result):
    return (Path(result.path) / "metrics.csv").read_text()


def write_images(root, count=20, classes=("cats", "dogs"), side=16, seed=0):
    """Noise, with a brighter channel for each class."""
    random = np.random.default_rng(seed)
    for label, name in enumerate(classes):
        (Path(root) / name).mkdir(parents=True)
        for number in range(count):
            pixels = random.integers(0, 150, (side, side, 3), np.uint8)
            pixels[..., label % 3] += 100
            Image.fromarray(pixels).save(Path(root) / name / f"{number // 2}_{number % 2}.png")
    return str(root)


def people(count=120, seed=0):
    """A header and rows with an id, numbers, a gap, a category and a label."""
    random = np.random.default_rng(seed)
    rows = [["id", "height", "income", "city", "label"]]
    for number in range(count):
        height, income = round(random.normal(1.7, 0.1), 2), round(random.uniform(800, 9000), 1)
        city = ["Köln", "Oslo", "Lyon"][random.integers(3)]
        rows.append(
            [
                str(number + 1),
                "" if number % 17 == 3 else str(height),
                str(income),
                city,
                "yes" if height > 1.7 else "no",
            ]
        )
    return rows


def write_table(rows, name="table.csv", delimiter=",", newline="\n", encoding="utf-8"):
    Path(name).write_bytes("".join(delimiter.join(row) + newline for row in rows).encode(encoding))
    return name
