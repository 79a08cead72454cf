"""Whole-process time of every command and source, on a small and a large input: python benchmarks/commands.py

The cache starts empty. Training is cut to one epoch, so that the times are mostly those of everything else.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from common import FASHION, fashion_examples, print_table, real_data, write_fashion_pngs

SIGNS = Path(__file__).resolve().parents[1] / "configs/signs"
BRIEF = "'train={epochs: 1, batch_size: 128}'"
LIGHT = f"'model={{name: mlp, width: 16}}' {BRIEF}"
# A pair is (small, large). SIZE stands for `small` or `large`. Later rows use what earlier ones left.
CASES: dict[str, str | tuple[str, str]] = {
    "init, table": "init SIZE.csv --target y --output SIZE-table.yaml",
    "init, folder": "init SIZE --output SIZE-folder.yaml",
    "train, CSV": f"train SIZE-table.yaml {LIGHT} --runs SIZE-table",
    "train, Parquet": f"train SIZE-table.yaml data.path=SIZE.parquet {LIGHT}",
    "train, Excel": f"train SIZE-table.yaml data.path=SIZE.xlsx {LIGHT}",
    "train, folder": f"train SIZE-folder.yaml {BRIEF} --runs SIZE-folder",
    "train, arrays": f"train 'data={{source: arrays, path: SIZE.npz}}' {LIGHT}",
    "train, digits and Fashion-MNIST": (
        f"train data=digits {LIGHT}",
        f"train 'data={{source: fashion_mnist, path: {FASHION}}}' {LIGHT}",
    ),
    "train, templates": tuple(
        f"train 'data={{source: templates, path: {SIGNS}, image_size: {side}}}' {LIGHT} "
        "regularizers.domain_randomization=true"
        for side in (32, 64)
    ),
    "train, mujoco": tuple(
        f"train 'data={{source: mujoco, image_size: {side}}}' {LIGHT} regularizers.domain_randomization=true"
        for side in (32, 64)
    ),
    "train again": f"train SIZE-table.yaml {LIGHT} --runs SIZE-table",
    "ablate": f"ablate SIZE-table.yaml {LIGHT} --runs SIZE-studies",
    "sweep": f"sweep SIZE-table.yaml train.learning_rate=0.001,0.003,0.01,0.03 {LIGHT} --runs SIZE-studies",
    "tune, 12 trials": f"tune SIZE-table.yaml --method bayesian --trials 12 {LIGHT} --runs SIZE-studies",
    "compare": "compare SIZE-studies",
    "report, a run": "report SIZE-folder --output SIZE.html",
    "report, three studies": "report SIZE-studies --output SIZE.html",
    "preview": "preview SIZE-folder.yaml --output SIZE.png",
    "predict, table": "predict SIZE-table SIZE.csv --output SIZE-said.csv",
    "predict, folder": "predict SIZE-folder SIZE --output SIZE-said.csv",
    "evaluate, table": "evaluate SIZE-table SIZE.csv",
    "export": "export SIZE-folder --output SIZE.onnx",
}


def write_inputs(size: str, count: int) -> None:
    houses = pl.read_csv(real_data() / "tables/california_housing.csv").rename({"median_house_value": "y"})
    noise = np.random.default_rng(0).normal(0, 0.01, 5 * count).round(4)  # so that no two rows are the same
    table = houses.sample(5 * count, with_replacement=True, seed=0).with_columns(pl.col("longitude") + noise)
    table.write_csv(f"{size}.csv"), table.write_parquet(f"{size}.parquet"), table.write_excel(f"{size}.xlsx")
    write_fashion_pngs(Path(size), {"train": count})
    x, y = fashion_examples()
    np.savez(f"{size}.npz", x=x[:count], y=y[:count])


def seconds(command: str) -> str:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "regcli", *shlex.split(command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return f"{time.perf_counter() - started:.1f} s"


def rows() -> Iterator[list[str]]:
    for name, case in CASES.items():
        pair = [case.replace("SIZE", size) for size in ("small", "large")] if isinstance(case, str) else case
        yield [name, *map(seconds, pair)]


if __name__ == "__main__":
    os.environ["REGCLI_TEST_DATA"] = str(real_data().resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["REGCLI_CACHE"] = folder + "/cache"
        write_inputs("small", 200)
        write_inputs("large", 20_000)
        print_table(["command", "200 images or 1,000 rows", "20,000 or 100,000"], rows())
