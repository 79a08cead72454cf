"""Dotted keys such as `train.epochs`: listing them, and reading and setting them in a config's document."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from regcli.config.schema import Config
from regcli.errors import SettingError, nearest, suggest
from regcli.regularizers import REGULARIZERS
from regcli.settings import Range

Document = dict[str, Any]


def fields(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every valid key, sections included."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from fields(kind, f"{prefix}{name}.")


def require_key(key: str) -> None:
    """Raise SettingError unless the dotted key exists."""
    if key not in dict(fields()) and not key.startswith("tune.space."):
        raise SettingError(key, unknown(key))


def unknown(key: str) -> str:
    """The message for a key that does not exist: its nearest sibling, or the right place for it."""
    valid = [known for known, _ in fields()]
    if key.startswith("tune.space."):
        name = key.rpartition(".")[2]
        return f'unknown key "{name}". {suggest(name, Range.model_fields)}'
    while (parent := key.rpartition(".")[0]) and parent not in valid:
        key = parent
    name = key.rpartition(".")[2]
    siblings = [known.rpartition(".")[2] for known in valid if known.rpartition(".")[0] == parent]
    homes = {known.rpartition(".")[2]: known for known in reversed(valid)} | {"lr": "train.learning_rate"}
    if elsewhere := nearest(name, homes) if name in homes or not nearest(name, siblings) else None:
        return f'unknown key "{name}". Did you mean "{homes[elsewhere]}"?'
    return f'unknown key "{name}". {suggest(name, siblings)}'


def changed(document: Document, changes: Document) -> Document:
    """A copy with each dotted key set. None removes a key, so that its default applies."""
    document = deepcopy(document)
    for key, value in changes.items():
        # The keys of a search space have dots of their own.
        *parents, last = key.split(".", 2) if key.startswith("tune.space.") else key.split(".")
        section = document
        for depth, name in enumerate(parents):
            section[name] = spelled_out(parents[: depth + 1], section.get(name))
            section = section[name]
        if value is None:
            section.pop(last, None)
            if not section and len(parents) == 2 and parents[0] == "regularizers":
                del document["regularizers"][parents[1]]  # an empty mapping would mean "at the usual strength"
        else:
            section[last] = deepcopy(value)
    return document


def spelled_out(path: list[str], value: Any) -> Document:
    """The mapping that a short form stands for: `dropout: 0.3`, `model: cnn`, `data: digits`."""
    if isinstance(value, dict):
        return value
    if isinstance(value, str) and path in (["model"], ["data"]):
        return {"name" if path == ["model"] else "source": value}
    if value is not None and len(path) == 2 and path[0] == "regularizers" and path[1] in REGULARIZERS:
        with suppress(ValueError):
            return {name: field for name, field in REGULARIZERS[path[1]].model_validate(value) if field}
    return {}


def value_at(document: Document, key: str) -> Any:
    """The value of a dotted key; None where it is not set."""
    *parents, last = key.split(".")
    for depth, name in enumerate(parents):
        document = spelled_out(parents[: depth + 1], document.get(name))
    return document.get(last)


def flattened(document: Document, prefix: str = "") -> Document:
    flat: Document = {}
    for name, value in document.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
