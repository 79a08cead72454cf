"""Python objects that a config refers to by name: data in memory, and networks.

A config holds only plain values, so it gets a name in place of each object. The name is valid for as long as the
command keeps the `Held` record. In a stored config it only says that an object was used, and leads to nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from regcli.errors import SettingError

MEMORY = "<memory>"  # starts the name of an object, as <stdin> stands for a file in Python's own messages


@dataclass(frozen=True, eq=False)
class Held:
    """The objects behind one name, by the setting that each is for. A data function may give several splits."""

    name: str
    objects: Mapping[str, Any] = field(repr=False)


_held: WeakValueDictionary[int, Held] = WeakValueDictionary()
_numbers = count()


def hold(name: str, objects: Mapping[str, Any]) -> Held:
    """Make the objects available under this name, until the caller drops the returned record."""
    held = _held[next(_numbers)] = Held(name, objects)
    return held


def find(name: str, key: str) -> Any:
    """Return the object that a setting names. This never runs code, so the name may come from a stored run."""
    for held in reversed(list(_held.values())):
        if held.name == name:
            return held.objects[key if key in held.objects else next(iter(held.objects))]
    if not is_in_memory(name):
        raise SettingError(key, f"a stored run never calls {name} by itself. If you trust it, name it in your config.")
    raise SettingError(
        key, f'this was a Python object, which a run does not store. Pass it again from Python: {{"{key}": OBJECT}}.'
    )


def is_in_memory(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MEMORY)


def is_instance(value: object, package: str, name: str) -> bool:
    """Return whether a value is of a library's class or of a subclass, without importing that library."""
    return any(kind.__name__ == name and kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def is_frame(value: object) -> bool:
    return any(is_instance(value, *kind) for kind in (("pandas", "DataFrame"), ("polars", "DataFrame")))
