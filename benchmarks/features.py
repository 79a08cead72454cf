"""What each model, regularizer and augmentation costs in training: python benchmarks/features.py [NAME...]

A cell is the median time of a batch of 64, on synthetic inputs. For a model it runs from stored examples to updated
weights. Regularizers are at their usual strength, and their cells give what they add to the plain network's time.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from common import print_table

from regcli import UserError
from regcli.config import rules
from regcli.config.load import load
from regcli.data.loading import loader
from regcli.engine.device import torch_settings
from regcli.engine.launch import EagerLauncher
from regcli.engine.run import build_run
from regcli.regularizers import REGULARIZERS
from regcli.store.folder import RunFolder

# name -> (examples, shape, the model that regularizers are timed on)
INPUTS = {
    "30 columns": (4096, (30,), {"name": "mlp"}),
    "1,000 columns": (2048, (1000,), {"name": "mlp", "width": 1024}),
    "28 pixels": (640, (28, 28, 1), {"name": "cnn"}),
    "96 pixels": (64, (96, 96, 3), {"name": "cnn", "width": 16, "depth": 5}),
}
MODELS = {"plain": {}} | {
    name: {"model": {"name": name}} for name in ("mlp", "cnn", "resnet", "polynomial", "resnet18")
}
ADDITIONS = (
    {name: {"train.optimizer": name} for name in ("sgd", "muon")}
    | {name: {f"regularizers.{name}": True} for name in REGULARIZERS if name not in ("early_stopping", "augmentation")}
    | {name: {f"regularizers.augmentation.{name}": 0.3} for name in REGULARIZERS["augmentation"].model_fields}
)
ON_DATA = ("label_smoothing", "mixup", "cutmix", *REGULARIZERS["augmentation"].model_fields)
LOAD = loader()


def milliseconds(inputs: str, overrides: dict, trains: bool = True) -> float | None:
    """None where the setting does not apply to these inputs."""
    data = {"source": "arrays", "path": f"{inputs}.npz", "val": 0, "test": 0}
    try:
        config = load({"data": data, "model": INPUTS[inputs][2], "train": {"batch_size": 64}}, overrides)[0]
        dataset = LOAD(config.data)
        rules.check(config, dataset.problem(config))
    except UserError:
        return None
    run = build_run(config, dataset, RunFolder(Path("unused")), torch.device("cpu"), torch.get_num_threads())
    with torch_settings(torch.device("cpu"), run.environment.threads):
        launcher, times = EagerLauncher(run), []
        for _ in range(6):
            started = time.perf_counter()
            for step, batch in enumerate(launcher.batches([run])):
                if trains:
                    launcher.step(batch, step)
            times.append(time.perf_counter() - started)
    return 1000 * median(times[1:]) / run.steps_per_epoch


def rows(names: list[str]) -> Iterator[list[str]]:
    def cell(name: str, inputs: str) -> str:
        if name in MODELS:
            return "" if (taken := milliseconds(inputs, MODELS[name])) is None else f"{taken:.2f}"
        trains = name not in ON_DATA  # the step's own noise would hide these
        taken = milliseconds(inputs, ADDITIONS[name], trains)
        return "" if taken is None else f"{taken - milliseconds(inputs, {}, trains):+.2f}"

    for name in names or [*MODELS, *ADDITIONS]:
        if any(cells := [cell(name, inputs) for inputs in INPUTS]):
            yield [name, *cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        random = np.random.default_rng(0)
        for name, (count, shape, _) in INPUTS.items():
            x = random.integers(0, 256, (count, *shape), np.uint8)
            np.savez(f"{name}.npz", x=x if len(shape) > 1 else x / 255, y=np.arange(count) % 4)
        print_table(["ms a batch", *INPUTS], rows(sys.argv[1:]))
