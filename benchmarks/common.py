"""What the benchmarks share: the real data, and a way to print a table."""

import gzip
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FASHION = os.environ.get("REGCLI_FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
TABLES = {
    "titanic": ("titanic.csv", "Survived", "classification"),
    "housing": ("california_housing.csv", "median_house_value", "regression"),
    "wine": ("winequality-red.csv", "quality", "regression"),
    "penguins": ("penguins.csv", "species", "classification"),
    "cancer": ("wdbc.data", "column2", "classification"),
}


def real_data() -> Path:
    if "REGCLI_TEST_DATA" not in os.environ:
        sys.exit("Set REGCLI_TEST_DATA to the folder of real data; docs/benchmarks.md lists what it holds.")
    return Path(os.environ["REGCLI_TEST_DATA"])


def table(name: str) -> dict[str, Any]:
    file, target, task = TABLES[name]
    return {"source": "table", "path": str(real_data() / "tables" / file), "target": target, "task": task}


def fashion_examples() -> tuple[np.ndarray, np.ndarray]:
    """The training images and labels, read without regcli so that the peers do not wait for it."""

    def read(kind: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress(Path(FASHION, f"train-{kind}-ubyte.gz").read_bytes()), np.uint8)[header:]

    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)


def write_fashion_pngs(root: Path, sizes: dict[str, int]) -> None:
    from PIL import Image

    splits = [split for split, size in sizes.items() for _ in range(size)]
    for number, (split, image, label) in enumerate(zip(splits, *fashion_examples())):
        (folder := root / split / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, a row at a time."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
