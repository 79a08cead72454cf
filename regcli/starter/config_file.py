"""`regcli init`: a short commented config with sound regularizers for the data at hand."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.config.load import format_value, load
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.data.dataset import Dataset
from regcli.data.images import decoding
from regcli.data.loading import loader
from regcli.errors import UserError
from regcli.starter.images import image_recipe, inspect_folder
from regcli.starter.recipe import Line
from regcli.starter.tables import inspect_table, table_recipe
from regcli.store import atomic, outputs


@dataclass(frozen=True)
class Starter:
    file: Path
    text: str
    config: Config
    dataset: Dataset
    notes: list[str]


def write_starter(path: Path, target: str | None, output: Path, force: bool) -> Starter:
    outputs.CONFIG.check(output, force)
    notes: list[str] = []
    data = inspect_data(path, target, notes)
    config, _ = load({"data": data | {"path": str(path)}})
    dataset = loader()(config.data)
    preprocessing = dataset.preprocessing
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
        data_lines.append(("task", "classification" if preprocessing.classes else "regression", ""))
    sections = {"data": data_lines} | (image_recipe if preprocessing.images else table_recipe)(dataset)

    name = path.resolve().parent.name if path.stem.lower() in ("train", "training") else path.resolve().stem
    lines = [
        "# Train with `regcli train`, then see what each regularizer is worth with `regcli ablate`.",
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


def inspect_data(path: Path, target: str | None, notes: list[str]) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        return inspect_folder(path, target, notes)
    if path.suffix.lower() == ".npz":
        return {"source": "arrays"}
    if path.suffix.lower() in (*decoding.SUFFIXES, ".zip"):
        raise UserError(f"{path} is one file. Give the folder that holds a folder for each class.")
    return inspect_table(path, target, notes)


def _yaml(value: Any) -> str:
    return write_yaml(value, inline=True) if isinstance(value, str) else format_value(value)
