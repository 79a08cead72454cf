"""The record of labelled image files, and the labels and groups that their names give."""

import os
import re
import time
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from regcli.data.images.files import STORAGE_WORDS, name_words
from regcli.errors import SettingError, UserError

# cat.1.jpg, great_dane_12.jpg and "cat (1).jpg"; then 0001_cat.jpg
LABEL_PATTERNS = (r"(\D*[^\W\d_])[ ._(-]*\d.*", r"\d[\d ._-]*[ ._-]([^\W\d_]\D*)\.\w+")
CAMERA_WORDS = frozenset(
    "dsc dscn dscf dji gopr pxl mvimg screenshot screen shot whatsapp frame scan pic file train test val valid".split()  # noqa: SIM905
)
PATTERN_SECONDS, PATTERN_SECONDS_PER_NAME = 2.0, 1e-4


class NoLabels(UserError):
    """Images that nothing gives labels to."""


@dataclass(frozen=True)
class Listing:
    """Labelled files that are not yet decoded."""

    root: Path
    files: list[Path]
    y: np.ndarray
    groups: np.ndarray | None = None
    targets: tuple[str, ...] = ()  # the columns of a label table that `y` comes from
    splits: np.ndarray | None = None  # each file's split, where a label table has a column for that

    @cached_property
    def names(self) -> list[str]:
        prefix = f"{self.root}{os.sep}"
        return [str(file).removeprefix(prefix).replace(os.sep, "/") for file in self.files]

    def select(self, mask: np.ndarray) -> "Listing":
        return replace(
            self,
            files=[file for file, kept in zip(self.files, mask) if kept],
            y=self.y[mask],
            groups=None if self.groups is None else self.groups[mask],
            splits=None if self.splits is None else self.splits[mask],
        )


def read_name_labels(files: list[Path]) -> np.ndarray | None:
    """Return the word that each file is named after, or "" for a few odd files. Return None if names are no labels."""
    for pattern in map(re.compile, LABEL_PATTERNS):
        matches = (pattern.fullmatch(file.name) for file in files)
        labels = np.array([unicodedata.normalize("NFC", match[1]) if match else "" for match in matches])
        words, first, inverse = np.unique(np.strings.lower(labels), return_index=True, return_inverse=True)
        meaningless = np.array([set(name_words(word)) <= CAMERA_WORDS | STORAGE_WORDS for word in words], bool)
        labels = np.where(meaningless, "", labels[first])[inverse]
        if len(labels) and (labels != "").mean() >= 0.95:
            return labels
    return None


def match_groups(names: list[str], pattern: str) -> np.ndarray:
    """Return what the pattern captures of each file's name, or of `class/name` if the pattern has a slash."""
    import regex  # Unlike `re`, it can give up on a pattern that backtracks without end.

    groups, deadline = [], time.process_time() + PATTERN_SECONDS + PATTERN_SECONDS_PER_NAME * len(names)
    example = r"It is a regular expression, such as '^(\d+)_'."
    try:
        compiled = regex.compile(pattern)
        for name in names:
            text = name if "/" in pattern else name.rpartition("/")[2]
            if not (match := compiled.search(text, timeout=max(deadline - time.process_time(), 1e-6))):
                raise SettingError("data.group", f'the pattern does not match "{name}". {example}')
            groups.append(str(match.groups() or match[0]))
    except regex.error as error:
        raise SettingError("data.group", f"the pattern is not valid ({error}). {example}") from None
    except TimeoutError:
        raise SettingError(
            "data.group", f'the pattern takes too long to match "{name}". Remove nested repeats, such as (a+)+.'
        ) from None
    return np.array(groups)
