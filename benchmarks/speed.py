"""regcli beside Lightning and Ludwig on a CPU: python benchmarks/speed.py [REPEATS] [JOB...]

JOBS lists the jobs. pngs runs where REGCLI_LUDWIG_PYTHON names a Python that has Ludwig. Run nothing else beside it.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import print_table, real_data, table, write_fashion_pngs
from racing import AUGMENTATION, fashion_config, lightning, measured, race, regcli

# Emulated bfloat16 is many times slower than float32, so the peer tries it only where the processor has it.
PRECISIONS = ["precision=32-true"] + ["precision=bf16-mixed"] * ("bf16" in Path("/proc/cpuinfo").read_text())
JOBS = ("cnn", "mlp", "cnn-avx2", "mlp-avx2", "pets", "pngs", "cancer64", "cancer256", "start")
# Holds torch's libraries to the instructions of a CPU without bfloat16.
AVX2 = ["env", "ONEDNN_MAX_CPU_ISA=AVX2", "ATEN_CPU_CAPABILITY=avx2", "MKL_ENABLE_INSTRUCTIONS=AVX2"]


def rows(job: str, repeats: int) -> list[list[str]]:
    if job.startswith(("cnn", "mlp")):
        model, held_back = job[:3], job.endswith("-avx2")
        examples, epochs = (12_800, 2) if model == "cnn" else (25_600, 2)
        size = (f"examples={examples}", f"epochs={epochs}")
        ours = regcli(fashion_config(model, examples, epochs))
        best = [lightning(model, "best", precision, *size) for precision in PRECISIONS]
        peers = {
            "Lightning at its best": best,
            "Lightning as usual": [lightning(model, "usual", f"workers={workers}", *size) for workers in (0, 2)],
        }
        if held_back:
            ours, peers = AVX2 + ours, {"Lightning at its best": [AVX2 + best[0]]}
        return race(f"Fashion-MNIST, {job}", ours, peers, repeats, "examples_per_second")
    if job == "pets":
        data = {"source": "folder", "path": str(real_data() / "cats_and_dogs"), "image_size": 96, "test": 0}
        config = {
            "data": data,
            "train": {"epochs": 10},
            "regularizers": {"batch_norm": True, "dropout": 0.3, "augmentation": AUGMENTATION},
        }
        peers = {"Lightning with ImageFolder": [lightning("pets", "usual", f"workers={workers}") for workers in (0, 2)]}
        return race("Cats and dogs from JPEG, empty cache", regcli(config), peers, repeats, empty_cache=True)
    if job == "pngs":
        if not (python := os.environ.get("REGCLI_LUDWIG_PYTHON")):
            print("Ludwig is left out, because REGCLI_LUDWIG_PYTHON is not set.", file=sys.stderr)
            return []
        write_fashion_pngs(Path("pngs"), {"train": 2400, "val": 600})
        config = {
            "data": {"source": "folder", "path": "pngs", "image_size": 28, "test": 0},
            "train": {"epochs": 10, "batch_size": 128},
            "regularizers": {"batch_norm": True},
        }
        script = str(Path(__file__).with_name("ludwig_peer.py"))
        offline = ["env", "HF_HUB_OFFLINE=1"]  # importing Ludwig would otherwise ask a model hub for kernels
        peers = {"Ludwig": [[*offline, python, script, "pngs", f"mode={mode}"] for mode in ("eager", "lazy_cached")]}
        return race("3,000 small PNGs, empty cache", regcli(config), peers, repeats, empty_cache=True)
    if job.startswith("cancer"):
        runs = job.removeprefix("cancer")
        config = {"data": table("cancer"), "model": {"width": 64}, "train": {"epochs": 50, "batch_size": 32}}
        return race(
            f"{runs} small runs",
            regcli(config, "--seeds", runs),
            {"Lightning, a process a core": [lightning("cancer", "best", f"runs={runs}")]},
            repeats,
        )
    mistaken = regcli({"data": "digits", "regularizers": {"droput": 0.1}})
    helped = race("--help", [*mistaken[:2], "--help"], {"LightningCLI": [lightning("cli", "help")]}, repeats)
    return helped + race("A config error", mistaken, {"LightningCLI": [lightning("cli", "error")]}, repeats, status=2)


def all_rows(repeats: int, jobs: list[str]) -> Iterator[list[str]]:
    measured(regcli(fashion_config("mlp", 128, 1)), False, 0)  # fills the cache of decoded images
    for job in jobs or JOBS:
        yield from rows(job, repeats)


if __name__ == "__main__":
    os.environ["REGCLI_TEST_DATA"] = str(real_data().resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print_table(
            ["job", "peer", "regcli", "the peer", "ratio"],
            all_rows(int(sys.argv[1]) if len(sys.argv) > 1 else 3, sys.argv[2:]),
        )
