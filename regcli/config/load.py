"""A config from a file and overrides, with every mistake traced to the place where it was written."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regcli.config import keys, rules
from regcli.config.data import PATH_KEYS, VERBATIM_KEYS, is_number
from regcli.config.keys import Document, require_key
from regcli.config.schema import Config, dependent_defaults
from regcli.config.yaml_text import Lines, parse_yaml, read_yaml, write_yaml
from regcli.errors import SettingError, UserError, suggest
from regcli.regularizers import REGULARIZERS
from regcli.regularizers.base import Problem
from regcli.settings import Range

ConfigSource = Path | str | Mapping[str, Any] | None
QUICKSTART = Path(__file__).with_name("quickstart.yaml")


@dataclass(frozen=True)
class Origin:
    """Where each setting of a config was written."""

    file: Path
    lines: Lines
    overrides: Document

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give any mistake in a setting its file and line."""
        try:
            yield
        except SettingError as error:
            raise UserError(f"{self._place(error.key)}: {error if error.key else error.message}") from None

    def _place(self, key: str) -> str:
        for override in self.overrides:
            if f"{key}.".startswith(f"{override}.") or (override.startswith(f"{key}.") and key not in self.lines):
                return "command line"
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return f"{self.file}:{self.lines[key]}" if key else str(self.file)


def default_file() -> Path:
    return Path("config.yaml") if Path("config.yaml").exists() else QUICKSTART


def load(source: ConfigSource = None, overrides: Mapping[str, Any] | None = None) -> tuple[Config, Origin]:
    file = Path("config") if isinstance(source, Mapping) else default_file() if source is None else Path(source)
    document, lines = (dict(source), {}) if isinstance(source, Mapping) else read_yaml(file)
    if not isinstance(document, dict):
        problem = "the config is empty" if document is None else "this is not a list of `key: value` lines"
        raise UserError(f"{file}:1: {problem}. The shortest config is `data: {{source: digits}}`.")
    origin = Origin(file, lines, dict(overrides or {}))
    document = {"name": file.stem} | _without_defaults(_without_blanks(document))
    document = keys.changed(document, _anchored({key: keys.value_at(document, key) for key in PATH_KEYS}, file.parent))
    with origin.blamed():
        for key in origin.overrides:
            require_key(key)
        document = keys.changed(document, origin.overrides)
        typed = {key: keys.value_at(document, key) for key in PATH_KEYS}
        config = validated(keys.changed(document, _anchored(typed, Path.cwd())))
        rules.check(config, config.problem())
        _check_space(config)
    return config, origin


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
    return text if key in VERBATIM_KEYS and text not in ("", "null") else parse_yaml(text, key)[0]


def format_override(key: str, value: Any) -> str:
    return f"{key}={format_value(value)}"


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else write_yaml(value, inline=True)


def change(config: Config, changes: Document) -> Config:
    """Return the config with some settings changed. Defaults follow the changes, and written settings stay."""
    return validated(keys.changed(_without_defaults(config.document()), changes))


def vary(config: Config, changes: Document, problem: Problem | None = None) -> Config:
    """Like `change`, but also drop the settings that can have no effect afterwards, and check the rules."""
    facts = problem.facts if problem else {}
    varied = change(config, changes)
    if inapplicable := [key for key, _ in rules.idle_settings(varied, varied.problem(**facts))]:
        varied = change(varied, dict.fromkeys(inapplicable))
    rules.check(varied, varied.problem(**facts))
    return varied


def _without_defaults(document: Document) -> Document:
    """Return a saved config without the defaults that regcli filled in, so that they can be resolved again."""
    listed = document.get("from_defaults")
    if not isinstance(listed, list):
        return document
    choices = [
        keys.value_at(document, key) for key in ("data.source", "model.name", "train.optimizer", "train.schedule")
    ]
    untouched = [
        key
        for key, default in dependent_defaults(*choices).items()
        if key in listed and str(keys.value_at(document, key)) == str(default)
    ]
    return keys.changed(document, dict.fromkeys([*untouched, "from_defaults"]))


def validated(document: Document) -> Config:
    try:
        return Config.model_validate(document).resolved()
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the spelling is the cause.
        raise _explained(min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")) from None


def _explained(found: Any) -> SettingError:
    path = [part for part in found["loc"] if isinstance(part, str) and not re.fullmatch("<.*>", part)]
    key, given = ".".join(path), found["input"]
    if found["type"] == "extra_forbidden":
        return SettingError(key, keys.unknown(key))
    if found["type"] == "missing":
        return SettingError(
            key, "this is required." + (" For a start: `data: {source: digits}`." if path[0] == "data" else "")
        )
    if len(path) == 3 and path[1] in REGULARIZERS and path[2] == REGULARIZERS[path[1]].main:
        key = key.rpartition(".")[0]
    if found["type"] == "literal_error":
        choices = re.findall("'(.*?)'", found["ctx"]["expected"])
        return SettingError(key, f'unknown value "{given}". {suggest(str(given), choices)}')
    if isinstance(given, str) and re.match(r"\w\w+:[^\s\\/]", given):
        return SettingError(key, f'put a space after the colon in "{given[:60]}".')
    if found["type"] in ("model_type", "dict_type"):
        return SettingError(key, "this must hold `key: value` lines, indented below it.")
    message = re.sub(r"^Value error, |, unable to .*", "", found["msg"]).replace("Input should", "it must")
    hint = " Write numbers with a decimal point." if re.fullmatch(r"\d+,\d+", str(given)) else ""
    return SettingError(key, f"{message}{'' if isinstance(given, dict) else f', not {str(given)[:60]}'}.{hint}")


def _check_space(config: Config) -> None:
    for key, dimension in config.tune.space.items():
        try:
            rules.require_variable_key(key)
            for value in (dimension.low, dimension.high) if isinstance(dimension, Range) else dimension:
                change(config, {key: value})
        except SettingError as error:
            raise SettingError(f"tune.space.{key}", error.message) from None


def _without_blanks(document: Document) -> Document:
    """A section whose lines are all commented out is as good as absent."""
    return {name: value for name, value in document.items() if value is not None or name not in Config.model_fields}


def _anchored(values: Document, folder: Path) -> Document:
    """Those values that are paths, made absolute."""
    return {
        key: os.path.abspath(folder / os.path.expanduser(value))  # noqa: PTH100, PTH111
        for key, value in values.items()
        if isinstance(value, str | Path)
        and (
            ".py:" in str(value)
            if key == "model.name"
            else key not in ("data.val", "data.test") or not is_number(value)
        )
    }
