"""Making a config from a file and overrides, and deriving one config from another."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regcli.config import keys, objects, plugins, rules, user_code
from regcli.config.data import PATH_KEYS, VERBATIM_KEYS, is_number
from regcli.config.data_objects import FORMS, DataCalls, call_data_functions, is_function, name_data_objects
from regcli.config.keys import Document, require_key
from regcli.config.mistakes import Origin, explain_validation_error
from regcli.config.network_objects import name_by_content, name_network_objects
from regcli.config.schema import Config
from regcli.config.training import dependent_defaults
from regcli.config.yaml_text import parse_yaml, read_yaml, write_yaml
from regcli.errors import SettingError, UserError
from regcli.regularizers import REGULARIZERS
from regcli.regularizers.base import Problem, Regularizer
from regcli.settings import Range

ConfigSource = Path | str | Mapping[str, Any] | None
QUICKSTART = Path(__file__).with_name("quickstart.yaml")
# An override of one of these drops the file's settings that no longer apply.
SWITCH_KEYS = ("model.name", "model.pretrained", "model.freeze", "train.optimizer", "data.task")

logger = logging.getLogger("regcli")


def default_file() -> Path:
    return Path("config.yaml") if Path("config.yaml").exists() else QUICKSTART


def load(source: ConfigSource = None, overrides: Mapping[str, Any] | None = None) -> tuple[Config, Origin]:
    """Return a checked config, and where its settings were written. This runs the config's plugins and data functions.

    The Python objects in the config can be used for as long as the caller keeps the returned origin.
    """
    return _load(source, overrides, {})


def load_first_valid(source: ConfigSource, candidates: Sequence[Mapping[str, Any]]) -> tuple[Config, Origin]:
    """Like `load`, with the first of several sets of overrides that is valid.

    If none is, the last one's error is raised. What a data function returns is used for all of them.
    """
    calls: DataCalls = {}
    for overrides in candidates[:-1]:
        with suppress(UserError):
            return _load(source, overrides, calls)
    return _load(source, candidates[-1], calls)


def _load(source: ConfigSource, overrides: Mapping[str, Any] | None, calls: DataCalls) -> tuple[Config, Origin]:
    written, origin = _read_source(source, dict(overrides or {}))
    with origin.locate_errors():
        plugin_files = _resolve_plugin_paths(written, origin)
        schema = plugins.load_schema(plugin_files)
        for key in origin.overrides:
            require_key(key, schema)
        written = _resolve_paths(written, origin.file.parent)
        document = keys.apply_changes(written, origin.overrides, schema) | {"plugins": plugin_files}
        document = _call_data_functions(_resolve_paths(document, Path.cwd()), schema, origin, calls)
        config = _validate(document, schema)
        config = _drop_settings_after_switch(config, written, origin)
        rules.check(config, config.problem())
        _check_space(config)
        config = name_by_content(config, origin.held)
    return config, origin


def load_regularizer_types(file: Path) -> dict[str, type[Regularizer]]:
    """Return the regularizers that a config file may name. Its plugins run, and its other settings are not checked."""
    written, origin = _read_source(file, {})
    with origin.locate_errors():
        return plugins.load_schema(_resolve_plugin_paths(written, origin)).regularizer_types


def parse_overrides(arguments: Sequence[str]) -> Document:
    overrides: Document = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f'"{argument}" is not of the form KEY=VALUE. Only one config file may be given, first.')
        if key in overrides:
            raise UserError(f'command line: "{key}" is set twice. Keep one.')
        overrides[key] = parse_value(key, text)
    return overrides


def parse_value(key: str, text: str) -> Any:
    if key in VERBATIM_KEYS and text not in ("", "null"):
        return text
    return parse_yaml(text, key)[0]


def format_override(key: str, value: Any) -> str:
    return f"{key}={format_value(value)}"


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else write_yaml(value, inline=True)


def change(config: Config, changes: Document) -> Config:
    """Return the config with some settings changed. Defaults follow the changes, and written settings stay."""
    schema = type(config)
    for key in changes:
        require_key(key, schema)
    return _validate(keys.apply_changes(_remove_defaults(config.document()), changes, schema), schema)


def vary(config: Config, changes: Document, problem: Problem | None = None) -> Config:
    """Like `change`, but also drop the settings that do not apply afterwards, and check the rules."""
    facts = problem.facts if problem else {}
    varied, _ = _drop_inapplicable(change(config, changes), facts, lambda key: True)
    rules.check(varied, varied.problem(**facts))
    return varied


def validate_document(document: Document) -> Config:
    """Return the config of a document that may come from anyone, such as a stored run's. No new code runs.

    Its plugins and their regularizers are left out, unless they are those that the running command trains with.
    """
    files = document.get("plugins")
    if not isinstance(files, list) or not files:
        return _validate(document, Config)
    if all(user_code.is_pinned(str(file)) for file in files):
        return _validate(document, plugins.load_schema(files))
    listed = document.get("regularizers")
    built_in = {key: value for key, value in listed.items() if key in REGULARIZERS} if isinstance(listed, dict) else {}
    return _validate(document | {"plugins": [], "regularizers": built_in}, Config)


def _validate(document: Document, schema: type[Config]) -> Config:
    try:
        return schema.model_validate(document).fill_defaults()
    except ValidationError as error:
        raise explain_validation_error(error, schema) from None


def _read_source(source: ConfigSource, overrides: Document) -> tuple[Document, Origin]:
    if isinstance(source, Mapping):
        file, document, lines = Path("config"), dict(source), dict[str, int]()
    elif not isinstance(source, str | os.PathLike | None):
        raise UserError(f'A config is a YAML file or a dict, such as {{"data": DATA}}, where DATA may be {FORMS}.')
    else:
        file = default_file() if source is None else Path(source)
        document, lines = read_yaml(file)
    if not isinstance(document, dict):
        problem = "the config is empty" if document is None else "this is not a list of `key: value` lines"
        raise UserError(f"{file}:1: {problem}. The shortest config is `data: {{source: digits}}`.")
    # A section whose lines are all commented out is the same as an absent one.
    sections = {name: value for name, value in document.items() if value is not None or name not in Config.model_fields}
    origin = Origin(file, lines, overrides)
    with origin.locate_errors():
        for name_objects in (name_data_objects, name_network_objects):
            sections, overrides = name_objects(sections, origin.held), name_objects(overrides, origin.held)
    return {"name": file.stem} | _remove_defaults(sections), replace(origin, overrides=overrides)


def _call_data_functions(document: Document, schema: type[Config], origin: Origin, calls: DataCalls) -> Document:
    data = document.get("data")
    if not isinstance(data, dict) or not any(map(is_function, data.values())):
        return document
    _validate(document | {"data": {"source": "arrays"} | data}, schema)  # A typing mistake need not wait for the data.
    return _resolve_paths(document | {"data": call_data_functions(data, origin.held, calls)}, Path.cwd())


def _remove_defaults(document: Document) -> Document:
    """Return a saved config without the defaults that regcli filled in, so that they can be resolved again."""
    listed = document.get("from_defaults")
    if not isinstance(listed, list):
        return document
    defaults = dependent_defaults(lambda key: keys.value_at(document, key))
    unedited = [key for key in defaults if key in listed and _reads_as(keys.value_at(document, key), defaults[key])]
    return keys.apply_changes(document, dict.fromkeys([*unedited, "from_defaults"]))


def _reads_as(written: object, default: object) -> bool:
    return str(written).lower() == str(default).lower()


def _drop_settings_after_switch(config: Config, written: Document, origin: Origin) -> Config:
    """Drop the file's settings that applied to its own model, optimizer or task, and do not apply to the override's."""
    document = _remove_defaults(config.document())
    switched = {key: keys.value_at(written, key) for key in SWITCH_KEYS if origin.is_overridden(key)}
    if not switched:
        return config
    try:
        before = _validate(keys.apply_changes(document, switched), type(config))
    except SettingError:
        return config
    mistakes = dict(rules.find_inapplicable_settings(before, before.problem()))
    config, dropped = _drop_inapplicable(config, {}, lambda key: key not in mistakes and _is_from_file(key, origin))
    for key, reason in dropped.items():
        logger.warning("Dropped %s (%s) because of the override: %s.", key, origin.locate(key), reason)
    return config


def _is_from_file(key: str, origin: Origin) -> bool:
    return not origin.is_overridden(key) and not any(override.startswith(f"{key}.") for override in origin.overrides)


def _drop_inapplicable(
    config: Config, facts: Mapping[str, bool | None], may_drop: Callable[[str], bool]
) -> tuple[Config, dict[str, str]]:
    """Return the config without the settings that do not apply, and the reason for each dropped key."""
    inapplicable = rules.find_inapplicable_settings(config, config.problem(**facts))
    dropped = {key: reason for key, reason in inapplicable if may_drop(key)}
    return (change(config, dict.fromkeys(dropped)) if dropped else config), dropped


def _check_space(config: Config) -> None:
    for key, dimension in config.tune.space.items():
        try:
            rules.require_variable_key(key)
            for value in (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension:
                change(config, {key: value})
        except SettingError as error:
            raise SettingError(f"tune.space.{key}", error.message) from None


def _resolve_plugin_paths(written: Document, origin: Origin) -> list[str]:
    if "plugins" in origin.overrides:
        files, folder = origin.overrides["plugins"], Path.cwd()
    else:
        files, folder = written.get("plugins"), origin.file.parent
    files = [files] if isinstance(files, str | Path) else files or []
    if not isinstance(files, list | tuple) or not all(str(file).endswith(".py") for file in files):
        raise SettingError("plugins", "this must be a list of Python files, such as [mine.py].")
    return [_make_absolute(file, folder) for file in files]


def _resolve_paths(document: Document, folder: Path) -> Document:
    """Return the document with its relative paths made absolute."""
    values = {key: keys.value_at(document, key) for key in PATH_KEYS}
    paths = {key: _make_absolute(value, folder) for key, value in values.items() if _is_path(key, value)}
    return keys.apply_changes(document, paths)


def _is_path(key: str, value: object) -> bool:
    if not isinstance(value, str | Path) or objects.is_in_memory(value):
        return False
    if key == "model.name":
        return ".py:" in str(value)
    return key not in ("data.val", "data.test") or not is_number(value)


def _make_absolute(path: str | Path, folder: Path) -> str:
    return os.path.abspath(folder / os.path.expanduser(path))  # noqa: PTH100, PTH111
