"""Time logs, and data from memory against the same in a file: python benchmarks/logs_and_objects.py

The inputs are synthetic. Logs are timed as whole processes. A training is one epoch of a small mlp with an empty
cache, in a process that has torch loaded, and its time is the median of five. Run nothing else beside it.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from statistics import median

import numpy as np
import polars as pl
from common import print_table

import regcli

RANDOM = np.random.default_rng(0)


def time_log(rows: int) -> str:
    progress, noise = np.linspace(0, 1, rows), RANDOM.normal(0, 0.01, (2, rows))
    loss = 0.1 + np.exp(-5 * progress)
    curves = {"step": np.arange(rows), "train_loss": loss + noise[0], "val_loss": loss + progress / 2 + noise[1]}
    pl.DataFrame(curves).write_csv("log.csv")
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "regcli", "diagnose", "log.csv"], check=True, capture_output=True)
    return f"{time.perf_counter() - started:.2f} s"


def time_training(data: object) -> float:
    config = {"data": data, "model": {"name": "mlp", "width": 16}, "train": {"epochs": 1, "batch_size": 512}}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["REGCLI_CACHE"] = f"{folder}/cache"
        started = time.perf_counter()
        regcli.train(config, runs=f"{folder}/runs")
        return time.perf_counter() - started


def compare_sources(rows: int) -> Iterator[list[str]]:
    x = RANDOM.normal(size=(rows, 20)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] > 0).astype(int)
    frame = pl.DataFrame(x).with_columns(y=pl.Series(y))
    np.savez("data.npz", x=x, y=y)
    frame.write_csv("data.csv")
    for name, sources in {
        "arrays, or an .npz file": ((x, y), {"source": "arrays", "path": "data.npz"}),
        "a frame, or a CSV file": (
            {"table": frame, "target": "y"},
            {"source": "table", "path": "data.csv", "target": "y"},
        ),
    }.items():
        rounds = [list(map(time_training, sources)) for _ in range(5)]
        yield [name, f"{rows:,}", *(f"{median(seconds):.2f} s" for seconds in zip(*rounds))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print_table(["rows of a log", "time"], ([f"{rows:,}", time_log(rows)] for rows in (100, 1_000_000)))
        print()
        rows = (row for size in (1000, 100_000) for row in compare_sources(size))
        print_table(["data", "rows", "from memory", "from the file"], rows)
