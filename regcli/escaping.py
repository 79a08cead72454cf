"""Escaping that keeps users' text plain text in a terminal, a shell or a spreadsheet."""

import math
import re
import shlex
import sys
from collections.abc import Iterable

UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(words: str) -> str:
    """Return the text with its control characters shown as escape sequences."""
    return UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], words)


def shell_command(words: Iterable[str]) -> str:
    """Return a command that can be pasted into this platform's shell."""
    return " ".join(map(_quote_for_windows, words)) if sys.platform == "win32" else shlex.join(words)


def _quote_for_windows(word: str) -> str:
    """Use double quotes, which both cmd and PowerShell understand."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    # Backslashes are literal, except before a quote.
    escaped = re.sub(r'(\\*)("|$)', lambda found: 2 * found[1] + 2 * found[2], word)
    return f'"{escaped}"'


def spreadsheet_cell(value: object) -> object:
    """Return a value that is safe in a CSV cell. Text that starts like a formula gets a leading apostrophe."""
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) and not re.fullmatch(r"[-+]?\d*\.?\d+", value):
        return f"'{value}"
    return value
