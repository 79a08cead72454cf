"""Hashing a network that is given as a Python object, so that a later session finds its runs, and an edit does not.

The object may come from a notebook, which has no source file, and pickles differ from one process to the next. So the
hash follows the object itself: its attributes, its classes' bytecode, and the globals that this code uses.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from regcli.config.objects import is_instance
from regcli.config.snapshot import LIBRARIES, is_installed
from regcli.seeds import digest

# What Python itself adds to a class: its place in a file, and caches.
CLASS_INTERNALS = re.compile(r"__(module|doc|dict|weakref|firstlineno|slotnames|annotat\w*|dataclass_\w*)__|_abc_impl")


class Fingerprint:
    """The hash of an object, and the user's own modules that its code comes from."""

    def __init__(self, value: object, with_weights: bool) -> None:
        self.with_weights = with_weights
        self.modules: dict[str, ModuleType] = {}
        self._seen: dict[int, tuple[int, object]] = {}  # Each object is kept, so that no other gets its id.
        self.digest = digest(self._describe(value))

    def _describe(self, value: Any) -> object:
        if isinstance(value, str | bytes | int | float | complex | None):
            return repr(value)
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self._describe(item)) for item in value)
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if is_instance(value, "torch", "Tensor"):
            return self._describe_tensor(value)
        if is_instance(value, "numpy", "ndarray") and not value.dtype.hasobject:
            return digest(value)
        return self._describe(self._list_parts(value))

    def _list_parts(self, value: Any) -> object:
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, FunctionType):
            closure = [_read_cell(cell) for cell in value.__closure__ or ()]
            if not self._is_own(value.__globals__.get("__name__")):
                return value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure, self._list_globals(value)
        if isinstance(value, type):
            if not self._is_own(value.__module__):
                return value.__module__, value.__qualname__
            members = [item for item in vars(value).items() if not CLASS_INTERNALS.fullmatch(item[0])]
            return value.__name__, value.__bases__, sorted(members, key=lambda item: item[0])
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if is_instance(value, "torch", "Module"):
            # Hooks are keyed by a counter of the process, and `training` is set by whoever uses the network.
            state = vars(value).items()
            hooks = [list(item.values()) for key, item in state if key.endswith("_hooks") and isinstance(item, dict)]
            return type(value), hooks, [item for item in state if item[0] != "training" and "_hooks" not in item[0]]
        if hasattr(value, "__dict__") and self._is_own(type(value).__module__):
            return type(value), vars(value)
        return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))

    def _describe_tensor(self, tensor: Any) -> object:
        if "Uninitialized" in type(tensor).__name__:  # a lazy layer's
            return "lazy"
        layout = tuple(tensor.shape), str(tensor.dtype), tensor.requires_grad
        if tensor.is_meta or (tensor.requires_grad and not self.with_weights and not is_constant(tensor)):
            return layout
        values = tensor.detach().cpu().to_dense()
        return layout, digest((values.double() if values.is_floating_point() else values).numpy())

    def _list_globals(self, function: FunctionType) -> list[object]:
        """Return the globals that a function uses, and what it uses of those that are the user's own modules."""
        names = list(dict.fromkeys(_list_names(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for value in used:  # The list grows, so that `package.module.Class` is followed to its end.
            if isinstance(value, ModuleType) and self._is_own(value.__name__):
                members = [vars(value)[name] for name in names if name in vars(value)]
                used.extend(member for member in members if not any(member is other for other in used))
        return used

    def _is_own(self, name: str | None) -> bool:
        """Return whether a module is the user's own code, as opposed to an installed library."""
        if name == "__main__" or name is None or name not in sys.modules:
            return True
        file = getattr(sys.modules[name], "__file__", None)
        if name.partition(".")[0] in LIBRARIES or (file and is_installed(Path(file))):
            return False
        self.modules[name] = sys.modules[name]
        return True


def is_constant(tensor: Any) -> bool:
    return not tensor.numel() or bool((tensor == tensor.flatten()[0]).all())


def _read_cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
