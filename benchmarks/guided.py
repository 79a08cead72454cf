"""The guided search in half the time of the others: python benchmarks/guided.py [SECONDS] [twiddle]

Every search starts from the default mlp. SECONDS is the budget of random and bayesian, counted in processor time on one
worker, so that a busy machine gives the same figures. `twiddle` adds that method, with 20 trials.
Each cell is the test score of the config that a search ends with, and its number of trials.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import diagnose_cases as cases
from common import print_table

import regcli
from regcli.studies import clock

DATA = ("soybean", "letter", "diamonds", "pol", "cells", "abalone", "wine", "sick")


def rows(seconds: float, methods: list[str], folder: Path) -> Iterator[list[str]]:
    for name in DATA:
        config = {"name": name, "data": cases.write_data(name, "healthy", folder / name)}
        overrides = {"train.metric": "r2"} if name in cases.REGRESSIONS else {}
        budgets = {
            "guided": {"minutes": seconds / 120},
            "random": {"minutes": seconds / 60},
            "bayesian": {"minutes": seconds / 60},
            "twiddle": {"trials": 20},
        }
        cells = []
        for method in methods:
            study = regcli.tune(config, overrides, method=method, runs=folder / "runs", workers=1, **budgets[method])
            cells.append(f"{study.best.test:.3f} ({len(study.trials)})")
        yield [name, study.metric, f"{study.best.start:.3f}", *cells]


if __name__ == "__main__":
    import optuna  # noqa: F401 (so that no search pays for these imports)
    import torch  # noqa: F401

    clock.TIMER = time.process_time
    chosen = ["guided", "random", "bayesian", *sys.argv[2:]]
    with tempfile.TemporaryDirectory() as scratch:
        found = rows(float(sys.argv[1]) if sys.argv[1:] else 120, chosen, Path(scratch))
        print_table(["data", "metric", "start", *chosen], found)
