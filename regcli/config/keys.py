"""Dotted keys such as `train.epochs`: listing them, and reading and setting them in a config's document.

A document is a config as plain values, the way a YAML file gives them. Where a function takes a `schema`, that is the
config's class, which differs from `Config` only if the config has plugins.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from regcli.config.schema import Config
from regcli.errors import SettingError, nearest, suggest
from regcli.settings import Range

Document = dict[str, Any]


def fields(section: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every valid key with its field, sections included."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from fields(kind, f"{prefix}{name}.")


def require_key(key: str, schema: type[Config] = Config) -> None:
    """Raise SettingError unless the dotted key exists. Below a mapping, such as `tune.space`, any name does."""
    known = dict(fields(schema))
    section = ".".join(key.split(".")[:2])
    if key not in known and not (section in known and _accepts_mapping(known[section].annotation)):
        raise SettingError(key, explain_unknown_key(key, schema))


def _accepts_mapping(annotation: Any) -> bool:
    return getattr(annotation, "__origin__", None) is dict or any(map(_accepts_mapping, get_args(annotation)))


def explain_unknown_key(key: str, schema: type[Config] = Config) -> str:
    """Return the message for a key that does not exist. It names the nearest sibling, or the right section."""
    if key.startswith("tune.space."):
        name = key.rpartition(".")[2]
        return f'unknown key "{name}". {suggest(name, Range.model_fields)}'
    valid = [known for known, _ in fields(schema)]
    while (parent := key.rpartition(".")[0]) and parent not in valid:
        key = parent
    name = key.rpartition(".")[2]
    siblings = [known.rpartition(".")[2] for known in valid if known.rpartition(".")[0] == parent]
    full_keys = {known.rpartition(".")[2]: known for known in reversed(valid)} | {"lr": "train.learning_rate"}
    if (name in full_keys or not nearest(name, siblings)) and (elsewhere := nearest(name, full_keys)):
        return f'unknown key "{name}". Did you mean "{full_keys[elsewhere]}"?'
    return f'unknown key "{name}". {suggest(name, siblings) if siblings else f"{parent} takes a plain value."}'


def apply_changes(document: Document, changes: Document, schema: type[Config] = Config) -> Document:
    """Return a copy with each dotted key set. None removes a key, so that its default applies."""
    document = deepcopy(document)
    for key, value in changes.items():
        # A name in a mapping, such as a key of the search space or a column, may have dots of its own.
        *parents, last = key.split(".", 2)
        section = document
        for depth, name in enumerate(parents):
            section[name] = _expand_short_form(parents[: depth + 1], section.get(name), schema)
            section = section[name]
        if value is not None:
            section[last] = deepcopy(value)
            continue
        section.pop(last, None)
        if not section and len(parents) == 2 and parents[0] == "regularizers":
            del document["regularizers"][parents[1]]  # An empty mapping would mean "at the usual strength".
    return document


def value_at(document: Document, key: str, schema: type[Config] = Config) -> Any:
    """Return the value of a dotted key, or None if it is not set."""
    *parents, last = key.split(".", 2)
    for depth, name in enumerate(parents):
        document = _expand_short_form(parents[: depth + 1], document.get(name), schema)
    return document.get(last)


def _expand_short_form(path: list[str], value: Any, schema: type[Config]) -> Document:
    """Return the mapping that a short form stands for, as in `dropout: 0.3`, `model: cnn` and `data: digits`."""
    if isinstance(value, dict):
        return value
    if isinstance(value, str) and path in (["model"], ["data"]):
        return {"name" if path == ["model"] else "source": value}
    if value is not None and len(path) == 2 and path[0] == "regularizers" and path[1] in schema.regularizer_types:
        with suppress(ValueError):
            return {name: field for name, field in schema.regularizer_types[path[1]].model_validate(value) if field}
    return {}


def flatten_keys(document: Document, prefix: str = "") -> Document:
    """Return a nested document as one mapping from dotted keys to values."""
    flat: Document = {}
    for name, value in document.items():
        flat |= flatten_keys(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
