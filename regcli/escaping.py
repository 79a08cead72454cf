"""Escaping that keeps users' text plain text in a terminal, a shell or a spreadsheet."""

import math
import re
import shlex
from collections.abc import Iterable

UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(words: str) -> str:
    return UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], words)


def shell_command(words: Iterable[str]) -> str:
    return shlex.join(words)


def spreadsheet_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula; a leading apostrophe keeps it text."""
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[-+]?\d*\.?\d+", value):
        return f"'{value}"
    return value
