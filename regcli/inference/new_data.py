"""Comparing new inputs with the training data: unknown values, blanks, values out of range, shift and overlap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from regcli.data.checks.features import Input, list_inputs, shorten
from regcli.data.examples import content_hashes
from regcli.errors import UserError, counted, listing
from regcli.inference.input_batch import InputBatch
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding

if TYPE_CHECKING:
    from regcli.data.tables.table import Table

FEWEST_TO_REFUSE = 5  # rows; with fewer, a column in which nothing is recognized may be chance
FEWEST_FOR_SHIFT = 30
LEAST_SHIFT = 1.0  # of a column's mean, in standard deviations of the training data


@dataclass
class Tally:
    """The cells of one column that have one problem."""

    count: int = 0
    example: str = ""


@dataclass
class NewDataCheck:
    """Collects the problems of new data while it is read in parts."""

    preprocessing: Preprocessing
    trained_on: Sequence[np.ndarray]  # the fingerprints of each run's training inputs
    notes: list[str] = field(default_factory=list)
    fingerprints: list[np.ndarray] = field(default_factory=list)  # of the new inputs, batch by batch
    count: int = 0
    overlap: int = 0
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)  # by problem and column
    sums: np.ndarray | float = 0.0  # of the scaled features

    def __post_init__(self) -> None:
        self.inputs = {one.name: one for one in list_inputs(self.preprocessing)}
        self._trained_on = [set(fingerprints.tolist()) for fingerprints in self.trained_on]

    def add_batch(self, batch: InputBatch) -> None:
        readable = np.array([name not in batch.unreadable for name in batch.names])
        hashes = [content_hashes(x) for x in batch.xs]
        seen = [[value in known for value in some.tolist()] for some, known in zip(hashes, self._trained_on)]
        self.fingerprints.append(hashes[0])
        self.count += int(readable.sum())
        self.overlap += int((np.any(seen, 0) & readable).sum())
        if not self.preprocessing.images:
            self.sums = self.sums + batch.xs[0][readable].sum(0, dtype=np.float64)

    def add_array(self, x: np.ndarray) -> None:
        for one, values in zip(self.inputs.values(), x.T):
            if (far := self._is_out_of_range(values, one)).any():
                self.tallies["far", one.name] = Tally(
                    int(far.sum()), f"{values[far.argmax()]:g} in row {far.argmax() + 1}"
                )

    def add_table(self, table: Table) -> None:
        from regcli.data.checks.values import INFINITE
        from regcli.data.tables import cells, columns

        rows = np.arange(len(table))
        for one in self.inputs.values():
            name, column = one.name, one.column
            assert column
            blank = ~cells.is_filled(table, name)
            if column.kind == "category":
                unknown = (columns.category_codes(table, rows, column) < 0) & ~blank
                if column.rare_categories:
                    unknown &= columns.rare_codes(table, rows, column) == 0
            else:
                values = columns.read_values(table, rows, column)
                blank |= np.isin(values, column.missing_codes)
                unknown, far = np.isnan(values) & ~blank, self._is_out_of_range(values, one) & ~blank
                if unknown.any():
                    far |= cells.matching(table, name, INFINITE)
                    unknown &= ~far
                self._tally("far", table, name, far)
            self._tally("unknown", table, name, unknown)
            self._tally("blank", table, name, blank)
            if not self.count and len(table) >= FEWEST_TO_REFUSE and (unknown | blank).all():
                _refuse_unrecognized(table, one, unknown)

    def findings(self) -> list[Finding]:
        findings = [
            self._describe(problem, self.inputs[name], tally) for (problem, name), tally in self.tallies.items()
        ]
        if self.overlap:
            text = (
                f"{self.overlap:,} of these {counted(self.count, 'example')} are in the training data, "
                "and a model does better on those than on new ones."
            )
            findings.insert(0, Finding(kind="overlap", text=text))
        return shorten([*findings, *self._find_shifts()])

    def _tally(self, problem: str, table: Table, name: str, rows: np.ndarray) -> None:
        if rows.any():
            example = "" if problem == "blank" else table.describe_cell(name, int(rows.argmax()))
            self.tallies.setdefault((problem, name), Tally(0, example)).count += int(rows.sum())

    def _is_out_of_range(self, values: np.ndarray, one: Input) -> np.ndarray:
        """Return where a value lies outside the training range by more than that range's width."""
        low, high = self._range(one)
        return (values < low - (high - low)) | (values > high + (high - low))

    def _range(self, one: Input) -> tuple[float, float]:
        place, preprocessing = one.features.start, self.preprocessing
        mean, std = preprocessing.mean[place], preprocessing.std[place]
        return preprocessing.ranges.get(place, (mean - 3 * std, mean + 3 * std))

    def _describe(self, problem: str, one: Input, tally: Tally) -> Finding:
        name, column = one.name, one.column
        if problem == "far":
            low, high = self._range(one)
            is_number = one.features.start in self.preprocessing.ranges and (not column or column.kind == "number")
            known = f" ({low:g} to {high:g})" if is_number else ""
            text = (
                f'"{name}" has {counted(tally.count, "value")} far outside the range of training{known}, '
                f"such as {tally.example}. Predictions for those rows are unreliable."
            )
            return Finding(kind="outlier", column=name, text=text)
        if problem == "unknown":
            text = (
                f'"{name}" has {counted(tally.count, "value")} that the model does not know, such as {tally.example}.'
            )
        else:
            remark = "" if _had_blanks(one) else ", and the training data had none"
            text = f'"{name}" has {counted(tally.count, "blank or missing value")}{remark}.'
        return Finding(kind="unknown_values", column=name, text=text)

    def _find_shifts(self) -> list[Finding]:
        """Training gave every number a mean of 0, so the mean of the new inputs is their shift."""
        if self.count < FEWEST_FOR_SHIFT or not isinstance(self.sums, np.ndarray):
            return []
        findings = []
        for one in self.inputs.values():
            shift = self.sums[one.features.start] / self.count
            if (not one.column or one.column.kind not in ("category", "date")) and abs(shift) >= LEAST_SHIFT:
                text = (
                    f'"{one.name}" is on average {abs(shift):.1f} standard deviations '
                    f"{'higher' if shift > 0 else 'lower'} than in training. Check that its unit is the same."
                )
                findings.append(Finding(kind="shift", column=one.name, text=text))
        return findings


def _had_blanks(one: Input) -> bool:
    return one.column is not None and (one.column.flags_missing or "" in one.column.categories)


def _refuse_unrecognized(table: Table, one: Input, unknown: np.ndarray) -> None:
    """Refuse a column with no usable value, unless its blanks are expected or training kept only some categories."""
    from regcli.data.tables.columns import MAX_CATEGORIES

    name, column = one.name, one.column
    assert column
    if unknown.any() and len(column.categories) < MAX_CATEGORIES:
        expected = listing(filter(None, column.categories)) if one.is_category else f"a {column.kind} in each cell"
        problem = f'no value of "{name}" is recognized, such as {table.describe_cell(name, int(unknown.argmax()))}'
        problem += f". Training had {expected}"
    elif not unknown.any() and not _had_blanks(one) and not table.declares_missing(name):
        problem = f'"{name}" is blank in every row, and the training data had no blanks in it'
    else:
        return
    raise UserError(
        f"{table.path}: {problem}. Fix the column. To predict without it, list its values as missing: "
        f"data.missing={{{name}: [...]}}."
    )
