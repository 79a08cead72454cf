"""`regcli init`: writing a short, commented config with sound regularizers for the data at hand."""

import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.config import keys
from regcli.config.data import PATH_KEYS
from regcli.config.load import format_value, load
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.data.dataset import Dataset
from regcli.data.images import decoding
from regcli.data.loading import cache_sources, loader
from regcli.errors import SettingError, UserError
from regcli.starter.images import (
    BACKBONE_SIDE,
    describe_transfer,
    image_recipe,
    inspect_folder,
    transfer_recipe,
    wants_transfer,
)
from regcli.starter.tables import inspect_table, table_recipe, table_splits
from regcli.store import atomic, outputs

HEADING = "# Train with `regcli train`, then see what each regularizer is worth with `regcli ablate`."
COMMENTS = {
    "data.path": "relative to this file",
    "data.image_size": "larger sees more detail and takes longer",
    "data.folds": "a network trains for each fold, and they are averaged",
    "data.test": "the share that is held out for a final test",
    "data.time": "the latest rows are held out; remove for a random split",
    "data.group": "examples with the same value here stay in one split",
}


@dataclass(frozen=True)
class Starter:
    file: Path
    text: str
    config: Config
    dataset: Dataset
    notes: list[str]


def write_starter(
    path: Path, target: str | None, output: Path, force: bool, overrides: Mapping[str, Any] | None = None
) -> Starter:
    """Write a config for the data at `path`. Overrides of `data` apply before the recipe is chosen, others after."""
    outputs.CONFIG.check(output, force)
    notes: list[str] = []
    overrides = ({"data.target": target} if target else {}) | dict(overrides or {})
    data_overrides = {key: value for key, value in overrides.items() if key.split(".")[0] == "data"}
    found = inspect_data(path, overrides, notes)
    if "target" in found:  # it is the user's target, in the table's own spelling
        overrides.pop("data.target", None)
        data_overrides.pop("data.target", None)
    name = path.resolve().name.partition(".")[0]
    if name.lower() in ("train", "training"):
        name = path.resolve().parent.name
    document: dict[str, Any] = {"name": name or "run", "data": {"source": None, "path": str(path)} | found}
    dataset = _load_and_choose_splits(document, data_overrides)

    if "target" in found:
        document["data"]["task"] = "classification" if dataset.preprocessing.classes else "regression"
    comments = dict(COMMENTS)
    recipe = table_recipe
    if dataset.preprocessing.images:
        transfers = wants_transfer(overrides, found.get("image_size") == BACKBONE_SIDE)
        recipe = transfer_recipe if transfers else image_recipe
    for section, lines in recipe(dataset).items():
        document[section] = {key: value for key, value, _ in lines}
        comments |= {f"{section}.{key}": comment for key, _, comment in lines if f"{section}.{key}" not in overrides}
    document = _apply_overrides(document, overrides, output)
    atomic.write(output, text := _format_config(document, comments))
    config = load(output)[0]
    if config.model.pretrained:
        notes.append(describe_transfer(path, str(config.model.name)))
    return Starter(output, text, config, dataset, notes)


def _load_and_choose_splits(document: keys.Document, overrides: Mapping[str, Any]) -> Dataset:
    """Return the data. For rows of numbers, first add folds to the document, unless there are too few rows for them."""
    read = cache_sources()
    load_dataset = loader(read)
    config, origin = load(document, overrides)
    with origin.locate_errors():
        if config.data.source == "table" or not load_dataset(config.data).preprocessing.images:
            splits = table_splits(config.data, len(read(config.data).parts["train"].y))
            with suppress(SettingError):
                changed = keys.apply_changes(document, {f"data.{key}": value for key, value in splits.items()})
                dataset = load_dataset(load(changed, overrides)[0].data)
                document["data"] |= splits
                return dataset
        return load_dataset(config.data)


def inspect_data(path: Path, overrides: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    """Return the `data` settings that suit a folder or file."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        target = overrides.get("data.target")
        return inspect_folder(path, target if isinstance(target, str) else None, notes, overrides)
    if path.suffix.lower() == ".npz":
        return {"source": "arrays"}
    if _holds_images(path):
        raise UserError(f"{path} is one file. Give a folder of images (unpack an archive first), or a table.")
    # These settings decide how the file is read. Whether it lists images, and so which others apply, is not yet known.
    for_images = ("data.source", "data.image_size", "data.normalize", "data.positions", "data.images")
    reading = {key: value for key, value in overrides.items() if key.startswith("data.") and key not in for_images}
    config, origin = load({"data": {"source": "table", "path": str(path), "target": "unknown"}}, reading)
    known = {"images": overrides.get("data.images")} | ({} if overrides.get("data.target") else {"target": None})
    with origin.locate_errors():
        found = inspect_table(config.data.model_copy(update=known), notes)
    if found["source"] == "folder":  # the table lists images
        return (
            inspect_folder(path, found["target"] if isinstance(found["target"], str) else None, notes, overrides)
            | found
        )
    return found


def _holds_images(path: Path) -> bool:
    names = [path.name]
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    return any(Path(name).suffix.lower() in decoding.SUFFIXES for name in names)


def _apply_overrides(document: keys.Document, overrides: Mapping[str, Any], output: Path) -> keys.Document:
    """Return the document with the overrides, without the settings that they make void, and with portable paths."""
    config = load(document, overrides)[0].document()
    changes: keys.Document = {
        key: None if value is None else keys.value_at(config, key) for key, value in overrides.items()
    }
    for section in ("model", "train", "regularizers"):
        changes |= {f"{section}.{key}": None for key in document[section] if key not in config.get(section, {})}
    for key in PATH_KEYS:
        if isinstance(value := keys.value_at(config, key), str) and Path(value).is_absolute():
            changes[key] = _shorten_path(value, output.resolve().parent)
    return keys.apply_changes(document, changes)


def _shorten_path(path: str, folder: Path) -> str:
    """Return the path relative to the config's folder if it is near, and otherwise absolute."""
    try:
        relative = Path(os.path.relpath(Path(path).resolve(), folder))
    except ValueError:  # on Windows, a path on another drive
        return path
    return path if relative.parts.count("..") > 2 else relative.as_posix()


def _format_config(document: keys.Document, comments: dict[str, str]) -> str:
    lines = [HEADING]
    for section, settings in document.items():
        if not isinstance(settings, dict):
            lines.append(f"{section}: {_format_value(settings)}")
            continue
        lines.append(f"{section}:")
        for key, value in settings.items():
            line, comment = f"  {key}: {_format_value(value)}", comments.get(f"{section}.{key}")
            lines.append(f"{line:<27}  # {comment}" if comment else line)
    return "\n".join(lines) + "\n"


def _format_value(value: Any) -> str:
    return write_yaml(value, inline=True) if isinstance(value, str) else format_value(value)
