"""Turning data that is given as a Python object, or as FILE.py:FUNCTION, into plain `data` settings."""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regcli.config import objects, user_code
from regcli.config.data import Data
from regcli.config.keys import Document
from regcli.config.objects import Held
from regcli.errors import SettingError, UserError

SPLIT_SETTINGS = {"train": "path", "val": "val", "test": "test"}
FORMS = 'a pair (x, y), a torch Dataset, or {"table": FRAME, "target": NAME}'
FUNCTION_PATTERN = r"\.py:\w+$"
DataCalls = dict[str, Any]  # what each data function has returned, so that none is called twice


def is_function(value: object) -> bool:
    return isinstance(value, str) and re.search(FUNCTION_PATTERN, value) is not None


def is_held(value: object) -> bool:
    """Return whether a setting's value names data in memory, as opposed to a file or a share."""
    return objects.is_in_memory(value) or is_function(value)


def uses_objects(data: Data) -> bool:
    return any(map(is_held, (data.path, data.val, data.test)))


def name_data_objects(settings: Document, held: list[Held]) -> Document:
    """Return a config's document, or its overrides, with a name in place of each data object."""
    settings = dict(settings)
    if settings.get("data") is not None:
        settings["data"] = {key: _name(value, f"data.{key}", held) for key, value in _expand(settings["data"]).items()}
    if is_function(settings.get("data.source")):
        settings |= {"data.source": None, "data.path": settings["data.source"]}
    for key in settings.keys() & {f"data.{setting}" for setting in SPLIT_SETTINGS.values()}:
        settings[key] = _name(settings[key], key, held)
    return settings


def call_data_functions(data: Document, held: list[Held], calls: DataCalls) -> Document:
    """Call each function that the `data` section names. The section's own settings override those returned."""
    data = dict(data)
    for name in dict.fromkeys(data[key] for key in SPLIT_SETTINGS.values() if is_function(data.get(key))):
        key = next(key for key in SPLIT_SETTINGS.values() if data.get(key) == name)
        try:
            function = user_code.load_function(name)
            with user_code.explain_errors(name):
                value = calls[name] = calls[name] if name in calls else function()
                returned = _expand(value) if _is_object(value) or isinstance(value, Mapping) else {}
        except UserError as error:
            raise SettingError(f"data.{key}", str(error)) from None
        if not _is_object(returned.get("path")):
            raise SettingError(f"data.{key}", f"{Path(name).name} must return {FORMS}, not {type(value).__name__}.")
        splits = [split for split in SPLIT_SETTINGS.values() if _is_object(returned.get(split))]
        held.append(objects.hold(name, {f"data.{split}": returned[split] for split in splits}))
        if key == "path":
            data = returned | dict.fromkeys(splits, name) | data
    return data


def _is_object(value: object) -> bool:
    if isinstance(value, list):  # A list of plain values is a mistake in a YAML file.
        return bool(value) and _is_object(value[0])
    return not isinstance(value, str | Path | int | float | Mapping | None) and getattr(value, "shape", None) != ()


def _name(value: Any, key: str, held: list[Held]) -> Any:
    if key.removeprefix("data.") not in SPLIT_SETTINGS.values() or not _is_object(value):
        return value
    held.append(objects.hold(f"{objects.MEMORY}:{secrets.token_hex(4)}", {key: value}))
    return held[-1].name


def _expand(given: Any) -> Document:
    """Return any form of the `data` section as settings, with the training data under `path`."""
    if isinstance(given, list) and not _is_object(given):
        raise SettingError("data", f"this must hold `key: value` lines, indented below it, or from Python {FORMS}.")
    data = dict(given) if isinstance(given, Mapping) else {"source": given}
    if _is_object(data.get("source")) or is_function(data.get("source")):
        data["train"] = data.pop("source")
    if "table" in data:
        data["source"] = "table"
    places = [key for key in ("path", "train", "table") if key in data]
    if len(places) > 1:
        raise SettingError("data", f"{' and '.join(places)} both give the training data. Keep one.")
    if places and places != ["path"]:
        data["path"] = data.pop(places[0])
    train: Any = data.get("path")
    if _is_object(train):
        is_pair = isinstance(train, tuple | list) and len(train) == 2
        data.setdefault("source", "table" if objects.is_frame(train[0] if is_pair else train) else "arrays")
        if data["source"] not in ("table", "arrays"):
            raise SettingError("data.source", "remove it, because the data is a Python object.")
        if is_pair and data["source"] == "table" and objects.is_frame(train[0]):
            data.setdefault("target", _name_targets(*train))
        if type(data.get("target")) is int:  # pandas numbers the columns of a frame that was made from an array
            data["target"] = str(data["target"])
    return data


def _name_targets(frame: Any, y: Any) -> list[str]:
    """Return the names under which `y` joins a frame of inputs."""
    if objects.is_frame(y):
        return [str(name) for name in y.columns]
    name = getattr(y, "name", None)
    if not isinstance(name, str) or not name:
        name = "y"
        while name in {str(column).lower() for column in frame.columns}:
            name += "_target"
    width = y.shape[1] if len(getattr(y, "shape", ())) == 2 else 1
    return [name] if width == 1 else [f"{name}{number + 1}" for number in range(width)]
