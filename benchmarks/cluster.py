"""Measure a cluster's overhead per run, and how many trivial runs a second it handles: python benchmarks/cluster.py

Both executors are warm and have two workers of one core. The cluster is a private one on this machine.
"""

import tempfile
import time
from pathlib import Path

from common import print_table

from regcli.config.load import load
from regcli.execution.runner import Options, Runner

TRIVIAL_JOBS = 2000


def measure_executor(cluster: str | None, runs: Path) -> list[str]:
    def time_runs(first_seed: int, count: int, overrides: dict) -> tuple[float, float, float]:
        config = load({"data": "digits", "model": {"name": "cnn", "width": 16}}, overrides)[0]
        configs = [config.model_copy(update={"seed": first_seed + seed}) for seed in range(count)]
        wall, processor = time.perf_counter(), time.process_time()
        results = runner.run_all(configs, more=True)
        assert {result.status for result in results} == {"done"}
        return (
            time.perf_counter() - wall,
            time.process_time() - processor,
            sum(result.timings["seconds"] for result in results) / count,
        )

    trivial = {"data.limit": 10, "data.val": 0.01, "data.test": 0, "train.epochs": 1, "model.depth": 1}
    with Runner(Options(runs, "cpu", None, cluster)) as runner:
        time_runs(10_000, 8, trivial | {"train.epochs": 200})
        wall, _, training = time_runs(0, 4, {"train.epochs": 350})
        many, driver, _ = time_runs(0, TRIVIAL_JOBS, trivial)
    overhead = wall / 2 - training
    return [
        "Ray" if cluster else "local workers",
        f"{training:.1f} s",
        f"{overhead:.2f} s ({overhead / training:.1%})",
        f"{TRIVIAL_JOBS / many:.0f}",
        f"{1000 * driver / TRIVIAL_JOBS:.1f} ms",
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header = [
            "executor",
            "training a run",
            "overhead a run",
            "trivial jobs a second",
            "driver's processor time a job",
        ]
        print_table(header, (measure_executor(cluster, Path(folder, str(cluster))) for cluster in (None, "local")))
