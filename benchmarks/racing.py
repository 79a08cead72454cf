"""Running regcli and its peers in alternation, each as a whole process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

from common import FASHION

AUGMENTATION = {"flip": 0.5, "rotate": 10, "shift": 0.1, "zoom": 0.1, "brightness": 0.2, "contrast": 0.2}
Measures = dict[str, float]


def fashion_config(model: str, examples: int, epochs: int) -> dict:
    return {
        "data": {"source": "fashion_mnist", "path": FASHION, "val": 0.03, "test": 0, "limit": examples},
        "model": {"name": "cnn", "width": 32, "depth": 3}
        if model == "cnn"
        else {"name": "mlp", "width": 256, "depth": 2},
        "train": {"epochs": epochs, "batch_size": 128},
        "regularizers": {"dropout": 0.3, "batch_norm": model == "cnn", "augmentation": AUGMENTATION},
    }


def regcli(config: dict, *arguments: str, command: str = "train") -> list[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=".", delete=False) as file:
        json.dump(config, file)
    return [
        str(Path(sys.executable).with_name("regcli")),
        command,
        file.name,
        "--json",
        "--runs",
        "scratch/runs",
        *arguments,
    ]


def lightning(*arguments: str) -> list[str]:
    return [sys.executable, str(Path(__file__).resolve().with_name("lightning_peer.py")), *arguments]


def measured(command: list[str], empty_cache: bool, status: int) -> Measures:
    shutil.rmtree("scratch", ignore_errors=True)
    environment = os.environ | ({"REGCLI_CACHE": "scratch/cache"} if empty_cache else {})
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        _, code, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=errors, env=environment).pid, 0)
        found = {
            "seconds": time.perf_counter() - started,
            "megabytes": usage.ru_maxrss / 1024,
        }  # of the largest process
        output.seek(0), errors.seek(0)
        if os.waitstatus_to_exitcode(code) != status:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        text = output.read()
    if text.startswith("["):
        results = json.loads(text)
        return (
            results[0]["timings"] | found | {"accuracy": mean(result["last"]["val"]["accuracy"] for result in results)}
        )
    _, mark, rest = text.partition('{"accuracy')
    return found | (json.loads(mark + rest) if mark else {})


def race(
    job: str,
    ours: list[str],
    peers: dict[str, list[list[str]]],
    repeats: int,
    by: str = "seconds",
    empty_cache: bool = False,
    status: int = 0,
) -> list[list[str]]:
    """A row for each peer. Where a peer has several variants, a first round picks its fastest."""

    def speed(found: Measures) -> float:
        return found[by] if by != "seconds" else 1 / found[by]

    rounds: dict[str, list[Measures]] = {name: [] for name in ("regcli", *peers)}
    entrants = {"regcli": [ours], **peers}
    for _ in range(repeats):
        for name, variants in entrants.items():
            best, command = max(
                ((measured(v, empty_cache, status), v) for v in variants), key=lambda tried: speed(tried[0])
            )
            entrants[name] = [command]
            rounds[name].append(best)
    medians = {name: {key: median(found[key] for found in some) for key in some[0]} for name, some in rounds.items()}

    def described(found: Measures) -> str:
        figure = f"{found[by]:.2f} s" if by == "seconds" else f"{found[by]:,.0f}/s"
        return (
            figure + (f", {found['accuracy']:.1%}" if "accuracy" in found else "") + f", {found['megabytes']:,.0f} MB"
        )

    def chosen(name: str) -> str:
        return "".join(
            f" `{word}`" for word in entrants[name][0] if word.startswith(("workers=", "precision=", "mode="))
        )

    return [
        [
            job,
            name + chosen(name),
            described(medians["regcli"]),
            described(medians[name]),
            f"{speed(medians['regcli']) / speed(medians[name]):.1f}x",
        ]
        for name in peers
    ]
