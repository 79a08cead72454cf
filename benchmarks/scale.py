"""Time and memory at a size and at ten times that size: python benchmarks/scale.py [CASE...]

The cases are images, rows, columns, wide and compare. Memory is the peak of private pages; pages of the mapped cache
are the system's to drop, and are not counted. The inputs are synthetic.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from common import print_table
from PIL import Image

RANDOM = np.random.default_rng(0)


def measured(*arguments: str) -> str:
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "regcli", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(OSError, IndexError):
            peak = max(peak, int(Path(f"/proc/{process.pid}/status").read_text().split("RssAnon:")[1].split()[0]))
        time.sleep(0.02)
    assert process.returncode == 0
    return f"{time.perf_counter() - started:.1f} s, {peak / 1024:,.0f} MB"


def images(count: int) -> str:
    for label in "ab":
        Path(f"photos/{label}").mkdir(parents=True)
    for number in range(count):
        Image.fromarray(RANDOM.integers(0, 256, (16, 16, 3), np.uint8)).save(f"photos/{'ab'[number % 2]}/{number}.bmp")
    return measured(
        "train",
        "data={source: folder, path: photos, image_size: 64}",
        "model={name: mlp, width: 8}",
        "train={epochs: 1}",
    )


def table(rows: int, width: int) -> str:
    x = RANDOM.normal(size=(rows, width)).round(4)
    shops = np.char.add("shop", RANDOM.integers(max(2, rows // 20), size=rows).astype(str))
    pl.DataFrame(x).with_columns(shop=pl.Series(shops), y=pl.Series(x[:, 0] > 0)).write_csv("table.csv")
    return measured(
        "train",
        "data={source: table, path: table.csv, target: y}",
        "model={name: mlp}",
        "train={epochs: 1, batch_size: 256}",
    )


def compare(count: int) -> str:
    """Copies of one real run, as groups of five seeds."""
    measured("train", "train.epochs=1", "--runs", "one")
    (original,) = Path("one").iterdir()
    result = json.loads((original / "result.json").read_text())
    for number in range(count):
        shutil.copytree(original, f"runs/{number}", ignore=shutil.ignore_patterns("best*", "result.json"))
        result["seed"], result["config"]["model"]["width"] = number % 5, number // 5 + 1
        Path(f"runs/{number}/result.json").write_text(json.dumps(result))
    return measured("compare", "runs")


CASES = {
    "images": ("Images at 64 pixels, decoded and trained for an epoch", images, 10_000),
    "rows": (
        "Rows of 10 numbers and a category (one for every 20 rows), an epoch",
        lambda rows: table(rows, 10),
        100_000,
    ),
    "columns": ("Columns of 1,000 rows, an epoch", lambda width: table(1000, width), 500),
    "wide": ("Columns of 40 rows, an epoch", lambda width: table(40, width), 1999),
    "compare": ("Runs under `compare`", compare, 500),
}


def rows(names: list[str]) -> Iterator[list[str]]:
    for name in names or CASES:
        title, case, small = CASES[name]
        cells = []
        for size in (small, 10 * small):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                os.environ["REGCLI_CACHE"] = folder + "/cache"
                cells.append(f"{size:,}: {case(size)}")
        yield [title, *cells]


if __name__ == "__main__":
    print_table(["input", "size", "ten times the size"], rows(sys.argv[1:]))
