"""Plugins: Python files that define further regularizers.

A config with plugins is an instance of a subclass of `Config` that has a field for each of their regularizers. Nothing
is registered globally, so one config's plugins are unknown to every other config.
"""

import re
from collections.abc import Iterator, Sequence
from inspect import isfunction
from typing import Any

from pydantic import Field, create_model

from regcli.config import user_code
from regcli.config.objects import is_in_memory
from regcli.config.schema import Config, Regularizers, make_regularizers_section
from regcli.config.snapshot import Snapshot
from regcli.errors import SettingError, UserError
from regcli.regularizers import REGULARIZERS, Regularizer

_schemas: dict[tuple[tuple[object, str], ...], type[Config]] = {}  # by the path and digest of each plugin


def load_schema(files: Sequence[str]) -> type[Config]:
    """Run these plugin files, and return the config class that knows their regularizers."""
    try:
        return _build_schema([user_code.read_snapshot(file) for file in dict.fromkeys(files)]) if files else Config
    except UserError as error:
        raise SettingError("plugins", str(error)) from None


def read_user_code(config: Config) -> list[Snapshot]:
    """Return the snapshots of all the user's code that a config trains with: its network, and then its plugins."""
    file = config.model.file
    try:
        network = [user_code.read_snapshot(file)] if file and not is_in_memory(file) else []
    except UserError as error:
        raise SettingError("model.name", str(error)) from None
    return [*network, *config.plugin_snapshots]


def _build_schema(snapshots: list[Snapshot]) -> type[Config]:
    identity = tuple((snapshot.main.path, snapshot.digest) for snapshot in snapshots)
    if identity not in _schemas:
        types = dict(REGULARIZERS)
        for snapshot in snapshots:
            for kind in _find_regularizers(snapshot):
                key = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", kind.__name__).lower()
                if types.setdefault(key, kind) is not kind or hasattr(Regularizers, key):
                    raise UserError(
                        f'{snapshot.main.path}: the name "{key}" is taken. Rename the class {kind.__name__}.'
                    )
        section = make_regularizers_section(types)
        schema = create_model("Config", __base__=_PluginConfig, regularizers=(section, Field(default_factory=section)))
        schema.regularizer_types, schema.plugin_snapshots = types, tuple(snapshots)
        _schemas[identity] = schema
    return _schemas[identity]


def _find_regularizers(snapshot: Snapshot) -> Iterator[type[Regularizer]]:
    file = snapshot.main.path
    found = [
        value
        for value in dict.fromkeys(v for v in vars(user_code.run_snapshot(snapshot)).values() if isinstance(v, type))
        if issubclass(value, Regularizer) and value.__module__.partition(".")[0] != "regcli"
    ]
    public = [kind for kind in found if not kind.__name__.startswith("_")]
    if not public:
        raise UserError(f"{file} defines no subclass of regcli.Regularizer.")
    for kind in public:
        if not _list_overridden_methods(kind) and any(other is not kind and issubclass(other, kind) for other in found):
            continue  # It is only a base class for the others.
        with user_code.explain_errors(file):
            kind.model_rebuild()
        if problem := _find_problem(kind):
            raise UserError(f"{file}: {kind.__name__} {problem}")
        yield kind


def _list_overridden_methods(kind: type[Regularizer]) -> list[str]:
    methods = [name for name, value in vars(Regularizer).items() if isfunction(value) and not name.startswith("_")]
    return [name for name in methods if kind.overrides(name)]


def _find_problem(kind: type[Regularizer]) -> str | None:
    overridden = _list_overridden_methods(kind)
    if not overridden:
        return "overrides no hook, so it would do nothing. Define one, such as penalty(self, weight)."
    if "slots" in overridden:
        return "overrides slots. A plugin cannot change the network, because a saved run must load without the plugin."
    for name, field in kind.model_fields.items():
        if field.is_required():
            return f"needs a default for {name}, which is its usual strength. For example: {name}: float = 0.01"
    return None


class _PluginConfig(Config):
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the plugins' source with the settings, so that a worker on any machine can rebuild the class."""
        return _restore_config, (list(self.plugin_snapshots), self.document())


def _restore_config(snapshots: list[Snapshot], document: dict[str, Any]) -> Config:
    return _build_schema(snapshots).model_validate(document)
