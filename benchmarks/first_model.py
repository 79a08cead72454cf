"""Whole-process time of `init` and `train`, on AVX2 with an empty cache: python benchmarks/first_model.py [JOB...]

A job is rows=N (a table of N rows) or photos=N (N of the cats and dogs, scored on their validation folder). Tables
of up to 20,000 rows are samples of the letter table, and larger ones are synthetic. On photos, Lightning then
fine-tunes ResNet-18 for five times as long. Run nothing else beside it.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from common import print_table, real_data
from racing import lightning, measured
from speed import AVX2

JOBS = ("rows=1000", "rows=5000", "rows=20000", "rows=1000000", "photos=200", "photos=2000")
REGCLI = [*AVX2, sys.executable, "-m", "regcli"]


def write_table(rows: int) -> str:
    if rows <= 20_000:
        pl.read_csv(real_data() / "table_suite/letter.csv").sample(rows, seed=0).write_csv("table.csv")
        return "table.csv"
    random = np.random.default_rng(0)
    x, shop = random.normal(size=(rows, 15)).round(3), random.integers(1000, size=rows)
    score = x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + random.normal(size=1000)[shop] + random.logistic(size=rows)
    table = pl.DataFrame(x).with_columns(shop="s" + pl.Series(shop).cast(str), target=pl.Series(score > 0))
    table.write_csv("table.csv")
    return "table.csv"


def copy_photos(count: int) -> str:
    for name in ("cats", "dogs"):
        Path("photos", name).mkdir(parents=True)
        for file in sorted((real_data() / "cats_and_dogs/train" / name).iterdir())[: count // 2]:
            shutil.copy(file, Path("photos", name))
    return "photos"


def run(*arguments: str) -> tuple[float, float]:
    """Return the seconds that a command takes, and the peak private memory of all its processes in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*REGCLI, *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [member.memory_info() for member in (process, *process.children(recursive=True))]
            peak = max(peak, sum(size.rss - size.shared for size in sizes))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(f"regcli {' '.join(arguments)} failed.")
    return time.perf_counter() - started, peak / 1e9


def measure(job: str) -> list[str]:
    kind, count = job.split("=")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["REGCLI_CACHE"] = f"{folder}/cache"
        data = (write_table if kind == "rows" else copy_photos)(int(count))
        seconds, gigabytes = zip(run("init", data), run("train"))
        accuracy = peer = ""
        if kind == "photos":
            command = [*REGCLI, "evaluate", "runs", str(real_data() / "cats_and_dogs/validation"), "--json"]
            accuracy = f"{json.loads(subprocess.run(command, capture_output=True).stdout)['scores']['accuracy']:.1%}"
            fine_tuning = lightning("transfer", "usual", f"path={data}", f"seconds={5 * sum(seconds)}")
            peer = f"{measured([*AVX2, *fine_tuning], False, 0)['accuracy']:.1%}"
        return [job, f"{sum(seconds):.0f} s", f"{max(gigabytes):.1f} GB", accuracy, peer]


if __name__ == "__main__":
    os.environ["REGCLI_TEST_DATA"] = str(real_data().resolve())
    header = ["job", "time", "memory", "accuracy on new photos", "Lightning's in five times the time"]
    print_table(header, map(measure, sys.argv[1:] or JOBS))
