"""`regcli init`: a short commented config with sound remedies for the data at hand."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.config.load import format_value, load
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.data.dataset import Dataset
from regcli.data.inspection import inspected, mirrors_safely
from regcli.data.loading import loader
from regcli.errors import UserError
from regcli.store import atomic

Line = tuple[str, Any, str]  # key, value, comment
PICTURE_BUDGET = 1.8e9  # pixels shown to the narrowest network in training: about two minutes on two cores


@dataclass(frozen=True)
class Starter:
    file: Path
    text: str
    config: Config
    dataset: Dataset
    notes: list[str]


def write_starter(path: Path, target: str | None, output: Path, force: bool) -> Starter:
    if output.exists() and not force:
        raise UserError(f"{output} exists. Name another file with --output, or replace it with --force.")
    notes: list[str] = []
    data = inspected(path, target, notes)
    config, _ = load({"data": data | {"path": str(path)}})
    dataset = loader()(config.data)
    known = dataset.preprocessing
    relative = os.path.relpath(path.resolve(), output.resolve().parent)
    comments = {
        "image_size": "larger sees more detail and takes longer",
        "time": "the latest rows are held out; remove for a random split",
        "group": "files that share this part of their name stay in one split",
    }
    data_lines: list[Line] = [
        ("source", data.pop("source"), ""),
        ("path", str(path.resolve()) if relative.count("..") > 2 else relative, "relative to this file"),
    ]
    data_lines += [(key, value, comments.get(key, "")) for key, value in data.items()]
    if "target" in data:
        data_lines.append(("task", "classification" if known.classes else "regression", ""))
    sections = {"data": data_lines} | (_for_pictures if known.images else _for_rows)(dataset)

    name = path.resolve().parent.name if path.stem.lower() in ("train", "training") else path.resolve().stem
    lines = [
        "# Train with `regcli train`, then see what each remedy is worth with `regcli ablate`.",
        f"name: {_yaml(name or 'run')}",
    ]
    for section, entries in sections.items():
        lines.append(f"{section}:")
        lines += [
            f"{f'  {key}: {_yaml(value)}':<27}  # {comment}" if comment else f"  {key}: {_yaml(value)}"
            for key, value, comment in entries
        ]
    atomic.write(output, text := "\n".join(lines) + "\n")
    return Starter(output, text, load(output)[0], dataset, notes)


def _for_pictures(dataset: Dataset) -> dict[str, list[Line]]:
    known, examples = dataset.preprocessing, len(dataset.train)
    side = min(known.shape[:2])
    width, depth = (8, 6) if side >= 80 else (16, 5) if side >= 48 else (32, 3)
    # Within the budget, a second convolution a block pays on small pictures, and more epochs pay on large ones.
    deeper: list[Line] = [("convolutions", 2, "a block")] if side < 48 else []
    cost = 5 * side**2 if deeper else max(side, 64) ** 2
    epochs = int(min(max(PICTURE_BUDGET / (examples * cost), 5), 120)) // 5 * 5
    augmentation: dict[str, float] = {"brightness": 0.3, "contrast": 0.3}
    advice, mirror = "the targets may be positions, so pictures are not moved", []
    if mirrors_safely(dataset):
        augmentation = {
            "flip": 0.5,
            "rotate": 25,
            "shift": 0.15,
            "zoom": 0.3,
            "crop": 0.15,
            "saturation": 0.5,
        } | augmentation
        advice, mirror = (
            "",
            [("mirror", True, "these look like ordinary photos; if left and right matter, remove this and flip")],
        )
    elif known.classes:
        augmentation = {
            "rotate": 15 if side >= 48 else 8,
            "shift": 0.1,
            "zoom": 0.2 if side >= 48 else 0.1,
        } | augmentation
        advice = "add flip: 0.5 if a mirror image keeps its label"
    return {
        "model": [
            ("name", "cnn", "on photos, resnet18 with pretrained: true does better"),
            ("width", width, ""),
            ("depth", depth, ""),
            *deeper,
            *mirror,
        ],
        "train": [
            ("epochs", epochs, ""),
            ("batch_size", 64 if examples >= 500 else 16, ""),
            ("optimizer", "muon", ""),
            ("learning_rate", 0.02, ""),
            ("schedule", "linear", ""),
        ],
        "regularizers": [
            ("batch_norm", True, "`regcli explain` describes each remedy"),
            ("weight_decay", 0.2, ""),
            ("dropout", 0.2, ""),
            ("ema", 0.99, ""),
            *([("label_smoothing", 0.1, "")] if known.classes else []),
            ("augmentation", augmentation, advice),
        ],
    }


def _for_rows(dataset: Dataset) -> dict[str, list[Line]]:
    examples = len(dataset.train)
    batch_size = 32 if examples < 2000 else 128 if examples < 100_000 else 512
    bins = (
        [("bins", 32, "lets it follow sharp changes in a number")]
        if 5000 <= examples < 100_000 and dataset.preprocessing.shape[0] <= 30
        else []
    )
    balanced = (
        [("class_weights", "balanced", "the classes are uneven")]
        if dataset.default_metric == "balanced_accuracy"
        else []
    )
    return {
        "model": [
            ("name", "mlp", ""),
            ("width", 128 if examples < 5000 else 256, "`regcli sweep model.width=16,64,256` finds the right size"),
            ("depth", 2 if examples < 5000 else 3, ""),
            *bins,
        ],
        "train": [("epochs", 60 if examples < 100_000 else 15, ""), ("batch_size", batch_size, ""), *balanced],
        "regularizers": [
            ("dropout", 0.2 if examples < 5000 else 0.1, "`regcli explain` describes each remedy"),
            ("l2", float(f"{min(0.3 / examples, 0.01):.1g}"), "fewer rows need more"),
            ("early_stopping", True, ""),
        ],
    }


def _yaml(value: Any) -> str:
    return write_yaml(value, inline=True) if isinstance(value, str) else format_value(value)
