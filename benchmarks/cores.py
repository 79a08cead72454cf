"""The benchmark cnn on one core, on two, and on two beside a busy process: python benchmarks/cores.py [REPEATS]

It needs Linux's taskset. Run nothing else beside it.
"""

import os
import subprocess
import sys
import tempfile
from statistics import median

from common import print_table
from racing import fashion_config, measured, regcli

TWO_CORES = ["taskset", "-c", "0,1"]


def measure_round(command: list[str]) -> list[float]:
    def rate(prefix: list[str]) -> float:
        return measured([*prefix, *command], False, 0)["examples_per_second"]

    rates = [rate(["taskset", "-c", "0"]), rate(TWO_CORES)]
    with subprocess.Popen([*TWO_CORES, sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return [*rates, rate(TWO_CORES)]
        finally:
            busy.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        command = regcli(fashion_config("cnn", 12_800, 2))
        rounds = [measure_round(command) for _ in range(int(sys.argv[1]) if sys.argv[1:] else 3)]
    rates = [median(some) for some in zip(*rounds)]
    print_table(
        ["where", "examples a second", "against one core"],
        (
            [name, f"{rate:,.0f}", f"{rate / rates[0]:.2f}x"]
            for name, rate in zip(("one core", "two cores", "two cores, beside a busy process"), rates)
        ),
    )
