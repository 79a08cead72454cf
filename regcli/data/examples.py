"""The records that a data source returns, before anything is split or fitted."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from regcli.store.records import Finding, Skipped

if TYPE_CHECKING:
    from regcli.data.tables.table import Table

MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Examples:
    """The examples of one folder or file."""

    x: np.ndarray | Table  # (n, height, width, channels), (n, features), or cells that are yet to be encoded
    y: np.ndarray  # (n,) class names, or (n, outputs) numbers
    identity: str  # the same at any image size and for any choice of columns
    content: str  # changes with any input or target
    duplicates: np.ndarray | None = None  # equal for copies of one input; None where repeats are no leak
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    strata: np.ndarray | None = None  # what splits and subsets are spread evenly over, if not `y`
    usable: np.ndarray | None = None  # a mask; x may have rows that could not be read
    fingerprints: np.ndarray | None = None  # an int64 hash of each input, by which `evaluate` recognizes it
    identical: np.ndarray | None = None  # equal for identical inputs, where `duplicates` also joins near duplicates
    eight_bit: np.ndarray | None = None  # in a set of images with over 8 bits, a mask of those that have only 8

    @property
    def spread_over(self) -> np.ndarray:
        """Return the values by which splits and subsets are stratified."""
        return self.y if self.strata is None else self.strata

    @property
    def rows(self) -> np.ndarray:
        """Return the row numbers of the usable examples."""
        return np.arange(len(self.y)) if self.usable is None else np.flatnonzero(self.usable)


@dataclass(frozen=True)
class Source:
    parts: dict[str, Examples]  # "train", and "val" and "test" where the source has its own
    targets: list[str] = field(default_factory=list)  # the names of the target columns
    classes: list[str] | None = None  # in the source's own order, where it has one
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def content_hash(example: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(example.tobytes()).digest()[:8], "little", signed=True)


def content_hashes(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(content_hash, x), np.int64, len(x))


def natural_order(names: Iterable[str]) -> list[str]:
    """Return the names in alphabetical order, but with 20 before 100."""
    return sorted(names, key=lambda name: (re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name))


def repeats_are_natural(duplicates: np.ndarray, columns: Iterable[np.ndarray]) -> bool:
    """Return whether the columns take so few values that independent rows would often be equal by chance."""
    if len(np.unique(duplicates)) > len(duplicates) / 2:
        return False
    shares = (np.unique(column, return_counts=True)[1] / len(duplicates) for column in columns)
    chance = np.prod([(share**2).sum() for share in shares])  # that two independent rows are equal
    return bool(chance * len(duplicates) > 1)


def whole_number_classes(values: np.ndarray) -> bool:
    """Return whether a numeric target looks like class labels: two values, or a few whole numbers that recur."""
    distinct = np.unique(values)
    return len(distinct) <= 2 or (len(distinct) <= min(20, len(values) / 3) and bool((distinct % 1 == 0).all()))


def task_note(target: str, classification: bool) -> str:
    chosen, other = ("classes", "regression") if classification else ("a quantity", "classification")
    return f'The whole numbers in "{target}" are taken as {chosen}; data.task={other} overrides that.'
