"""Explaining a mistake in a config: what is wrong in plain words, and the file and line where it was written."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from regcli.config import keys
from regcli.config.keys import Document
from regcli.config.objects import Held
from regcli.config.schema import Config
from regcli.config.yaml_text import Lines
from regcli.errors import SettingError, SettingErrors, UserError, UserErrors, suggest


@dataclass(frozen=True)
class Origin:
    """Where each setting of a config was written."""

    file: Path
    lines: Lines
    overrides: Document
    held: list[Held] = field(default_factory=list)  # keeps the Python objects that the config names available

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the file and line to any SettingError that the block raises."""
        try:
            yield
        except SettingErrors as several:
            raise UserErrors(*map(self._describe, several.errors)) from None
        except SettingError as error:
            raise UserError(self._describe(error)) from None

    def is_overridden(self, key: str) -> bool:
        """Return whether an override sets this key, or the section that holds it."""
        return any(f"{key}.".startswith(f"{override}.") for override in self.overrides)

    def locate(self, key: str) -> str:
        """Return FILE:LINE for a key, or "command line"."""
        has_overridden_field = any(override.startswith(f"{key}.") for override in self.overrides)
        if self.is_overridden(key) or (has_overridden_field and key not in self.lines):
            return "command line"
        while key and key not in self.lines:
            key = key.rpartition(".")[0]
        return f"{self.file}:{self.lines[key]}" if key else str(self.file)

    def _describe(self, error: SettingError) -> str:
        return f"{self.locate(error.key)}: {error if error.key else error.message}"


def explain_validation_error(error: ValidationError, schema: type[Config]) -> SettingError:
    """Return the first of pydantic's errors in plain words."""
    # A misspelt key also shows up as a missing one, and the spelling is the cause.
    found: Any = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = [part for part in found["loc"] if isinstance(part, str) and not re.fullmatch("<.*>", part)]
    key = ".".join(path)
    if found["type"] == "extra_forbidden":
        return SettingError(key, keys.explain_unknown_key(key, schema))
    if found["type"] == "missing":
        example = " For a start, write `data: {source: digits}`." if path[0] == "data" else ""
        return SettingError(key, f"this is required.{example}")
    types = schema.regularizer_types
    if len(path) == 3 and path[1] in types and path[2] == types[path[1]].main:
        key = key.rpartition(".")[0]  # The user may have written the short form, which has no such key.
    return SettingError(key, _explain_wrong_value(found))


def _explain_wrong_value(found: Any) -> str:
    given = found["input"]
    if found["type"] == "literal_error":
        choices = re.findall("'(.*?)'", found["ctx"]["expected"])
        return f'unknown value "{given}". {suggest(str(given), choices)}'
    if isinstance(given, str) and re.match(r"\w\w+:[^\s\\/]", given):
        return f'put a space after the colon in "{given[:60]}".'
    if found["type"] in ("model_type", "dict_type"):
        return "this must hold `key: value` lines, indented below it."
    message = re.sub(r"^Value error, |, unable to .*", "", found["msg"]).replace("Input should", "it must")
    if not isinstance(given, dict):
        message += f", not {str(given)[:60]}"
    hint = " Write numbers with a decimal point." if re.fullmatch(r"\d+,\d+", str(given)) else ""
    return f"{message}.{hint}"
