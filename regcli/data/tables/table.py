"""A file's grid as named columns of text, without its titles and footers."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from regcli.config.data import Data, is_number
from regcli.data.limits import require_memory
from regcli.data.tables.grids import CELL_BYTES, LINE, PARQUET, TOP, flatten, map_cells, read_grids, stored_types
from regcli.errors import UserError, counted, suggest

NUMBER_LIKE = r"^[-+−(]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)? ?[%$€£)]?$"
MISSING = ["na", "n/a", "nan", "null", "?", "#n/a", "#na", "<na>", "#value!", "#div/0!", "#null!", "#num!", "#ref!"]


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    raw: pl.DataFrame  # trimmed text as it is written; null where a cell is blank
    lines: pl.Series  # where each row stands in the file
    headed: bool
    settings: Data  # for its missing values, column types and decimal mark
    empty_lines: np.ndarray  # the rows that hold no value; `raw` leaves them out
    memo: dict[Any, Any] = field(default_factory=dict, init=False)  # parsed columns

    def __len__(self) -> int:
        return self.raw.height

    @cached_property
    def cells(self) -> pl.DataFrame:
        """The text of `raw`, with null for every missing value."""
        missing = self.settings.missing
        everywhere = missing if isinstance(missing, tuple) else MISSING
        cells = map_cells(self.raw, lambda text: _blank_out(text, everywhere))
        return cells.with_columns(_blank_out(self.raw[name], words) for name, words in self._missing_by_column.items())

    @cached_property
    def types(self) -> dict[str, str]:
        """The column types that the file or `data.types` declares."""
        return stored_types(self.path) | self._by_column(self.settings.types or {})

    def declares_missing(self, name: str) -> bool:
        """Return whether `data.missing` says what is missing in this column, so that nothing is guessed."""
        return isinstance(self.settings.missing, tuple) or self.find(name) in self._missing_by_column

    def find(self, name: str) -> str | None:
        """Return the name of the column that `name` means, whatever its case and spacing."""
        return self._names.get(name) or self._names.get(fold_name(name))

    def resolve(self, name: str) -> str:
        """Return what `find` returns, and refuse a name that the table lacks."""
        if (found := self.find(name)) is None:
            unnamed = "" if self.headed else " It has no header row, so its columns are column1, column2 and so on."
            raise UserError(f'{self.path} has no column "{name}".{unnamed} {suggest(name, self.raw.columns)}')
        return found

    def column(self, name: str) -> pl.Series:
        return self.cells.get_column(self.resolve(name))

    def with_empty_rows(self) -> np.ndarray:
        """Return the row numbers in the order of the file, with -1 in the place of each empty row."""
        return np.insert(np.arange(len(self)), np.searchsorted(self.lines.to_numpy(), self.empty_lines), -1)

    def describe_cell(self, name: str, row: int) -> str:
        """Return a phrase such as `"85000" on line 3 of new.csv`."""
        return f'"{self.raw[self.resolve(name)][row][:60]}" on line {self.lines[row]} of {self.path.name}'

    def cell_error(self, name: str, row: int, problem: str) -> UserError:
        column = self.column(name)
        return UserError(f'{self.path}:{self.lines[row]}: "{column[row][:60]}" in column "{column.name}" {problem}')

    @cached_property
    def _names(self) -> dict[str, str]:
        names = self.raw.columns
        return {fold_name(name): name for name in names} | {name: name for name in names}

    @cached_property
    def _missing_by_column(self) -> dict[str, Sequence[str]]:
        return self._by_column(self.settings.missing if isinstance(self.settings.missing, dict) else {})

    def _by_column(self, setting: dict[str, Any]) -> dict[str, Any]:
        return {found: value for name, value in setting.items() if (found := self.find(name))}


def fold_name(name: str) -> str:
    """Return the form in which column names are compared."""
    if name.isascii() and name.replace(".", "").replace("-", "").isalnum():  # most cells, and far quicker
        return name.lower()
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def read_parts(
    path: Path, data: Data, expected: Sequence[str], notes: list[str], rows: int = sys.maxsize
) -> Iterator[Table]:
    """Yield the table in parts of about `rows`. `expected` are names that the header should hold; they locate it."""
    wanted = {fold_name(name) for name in expected}
    headed = True if path.suffix.lower() in PARQUET else data.header
    header: dict[str, str | None] = {}
    names: dict[str, str] = {}
    grids = read_grids(path, data, lambda cell: fold_name(cell) in wanted, notes, whole=rows == sys.maxsize)
    for body, empty_lines, is_last in _gather(path, grids, rows):
        if not names:
            if body.is_empty():
                raise UserError(f"{path} has no rows.")
            start, headed = _find_start(body.drop(LINE).head(TOP).rows(), headed, wanted)
            if start:
                notes.append(f"Skipped {counted(start, 'line')} above the table in {path.name}.")
            header = dict(zip(body.columns[1:], body.row(start)[1:])) if headed else {}
            empty_lines = empty_lines[empty_lines > body[LINE][start]]
            body = body.slice(start + headed)
        absent = (header.keys() | names.keys()) - set(body.columns)
        body = body.with_columns(pl.lit(None, pl.String).alias(key) for key in absent)
        if headed:
            body = _drop_repeated_headers(body, header)
        if is_last and (footer := _count_footer(body)):
            notes.append(f"Skipped {counted(footer, 'line')} of totals or remarks below the table in {path.name}.")
            body = body.head(-footer)
            empty_lines = empty_lines[empty_lines < (body[LINE].max() or 0)]
        names = names or _name_columns(path, body, header)
        for key in (key for key in body.columns[1:] if key not in names and body[key].count()):
            line = body.filter(pl.col(key).is_not_null())[LINE][0]
            raise UserError(
                f"{path}:{line}: this row has more values than the {len(names)} columns. Name every column, "
                "and quote values that hold the delimiter."
            )
        raw = pl.DataFrame({name: body.get_column(key) for key, name in names.items()})
        yield Table(path, raw, body[LINE], bool(headed), data, empty_lines)


def _blank_out(text: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Return the cells with null for these words, in any case, and for these numbers, in any spelling."""
    words = [word.strip().lower() for word in missing]
    start = text.str.slice(0, max(map(len, words), default=0) + 1)  # long text need not be copied
    is_missing = start.str.to_lowercase().is_in(pl.Series(words, dtype=pl.String).implode())
    if numbers := [float(word) for word in missing if is_number(word)]:
        is_missing |= text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).is_in(numbers)
    return text.zip_with(~is_missing.fill_null(False), pl.Series([None], dtype=pl.String))


def _gather(path: Path, grids: Iterator[pl.DataFrame], rows: int) -> Iterator[tuple[pl.DataFrame, np.ndarray, bool]]:
    """Yield each part, the lines of its empty rows, and whether it is the last. The last one holds any footer."""
    held, empty, count, size = [pl.DataFrame({LINE: []}, {LINE: pl.Int64})], [np.zeros(0, np.int64)], 0, 0.0
    for grid in grids:
        cells = flatten(grid.drop(LINE))
        size += (len(cells) + grid.height) * CELL_BYTES + int(cells.str.len_bytes().cast(pl.Int64).sum())
        require_memory(path, size)
        filled = np.logical_or.reduce(cells.is_not_null().to_numpy().reshape(-1, grid.height))
        empty.append(grid[LINE].to_numpy()[~filled])
        held.append(grid if filled.all() else grid.filter(filled))
        count += held[-1].height
        if count > rows + TOP:
            joined, lines = pl.concat(held, how="diagonal"), np.concatenate(empty)
            above = lines < joined[LINE][-TOP]
            yield joined.head(-TOP), lines[above], False
            held, empty, count, size = [joined.tail(TOP)], [lines[~above]], TOP, 0
    yield pl.concat(held, how="diagonal"), np.concatenate(empty), True


def _drop_repeated_headers(body: pl.DataFrame, header: dict[str, str | None]) -> pl.DataFrame:
    """Files that were joined repeat their header."""
    repeats = np.ones(body.height, bool)
    for key, name in header.items():
        repeats &= (body[key].is_null() if name is None else body[key].eq_missing(name)).to_numpy()
        if not repeats.any():
            return body
    return body.filter(~repeats)


def _find_start(top: list[tuple[str | None, ...]], headed: bool | None, wanted: set[str]) -> tuple[int, bool]:
    """Return the table's first row, and whether it is a header. A title is narrower than the table, and only text."""
    filled = [sum(cell is not None for cell in row) for row in top]
    usual = sorted(filled)[len(filled) * 3 // 4]
    wide = [n for n, count in enumerate(filled) if count > usual / 2 or count == usual]
    matches = {n: len(wanted & {fold_name(cell) for cell in top[n] if cell}) for n in wide if wanted}
    named = [n for n in matches if matches[n] == max(matches.values()) > 0]
    start = (named or [n for n in wide if filled[n] >= max(filled[n : n + 2]) - 1 or not _is_text(top[n])])[0]
    if not named and not _is_text(top[start]):  # there is no header, and the first rows may have blanks
        while start and not _is_text(top[start - 1]):
            start -= 1
    if headed is None:
        by_place = any(re.fullmatch(r"column\d+", name) for name in wanted)
        headed = bool(named) or _is_header(top[start:], in_doubt=not by_place)
    return start, headed


def _count_footer(body: pl.DataFrame) -> int:
    """Return how many of the last rows are totals, or lone remarks under a column of another kind."""
    rows = body.drop(LINE).tail(TOP).rows()
    width = max((sum(cell is not None for cell in row) for row in rows), default=0)
    for count, row in enumerate(reversed(rows)):
        place, first = next((n, cell) for n, cell in enumerate(row) if cell is not None)
        is_remark = width > 2 and place == 0 and sum(cell is not None for cell in row) == 1 and _is_text(row)
        if is_remark and " " not in first:  # one word below other words is the id of a row with no values
            is_remark = not _is_text([other[0] for other in rows])
        is_total = re.fullmatch(r"(grand )?totals?:?|sum:?", first, re.IGNORECASE)
        recurs = sum(other[place] == first for other in rows) > 1
        if recurs or not (is_remark or is_total):
            return count
    return 0


def _name_columns(path: Path, body: pl.DataFrame, header: dict[str, str | None]) -> dict[str, str]:
    """Return the name of each grid column. Empty columns get none, nor do stray values right of the table."""
    if body.is_empty():
        raise UserError(f"{path} has a header but no rows.")
    counts = dict(zip(body.columns, body.count().row(0)))
    keys = [key for key in body.columns[1:] if counts[key] or header.get(key)]
    last = max(
        (n for n, key in enumerate(keys) if (header.get(key) if header else counts[key] > body.height / 20)), default=0
    )
    names = {key: header.get(key) or f"column{n}" for n, key in enumerate(keys[: last + 1], 1)}
    for name, count in Counter(names.values()).most_common(1):
        if count > 1:
            raise UserError(
                f'{path} has two columns called "{name}". Rename one, or set data.header=false if that row is data.'
            )
    return names


def _is_value(cell: str) -> bool:
    return bool(re.match(NUMBER_LIKE, cell) or re.match(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d+:\d\d", cell))


def _is_text(row: Sequence[str | None]) -> bool:
    return not any(_is_value(cell) for cell in row if cell)


def _is_header(rows: list[tuple[str | None, ...]], in_doubt: bool) -> bool:
    """Return whether the first row is unlike the others: text above numbers, or words that never recur below."""
    texts_recur, numeric_columns = [], 0
    for first, *rest in zip(*rows):
        below = [cell for cell in rest if cell and cell.lower() not in MISSING]
        if not first or first.lower() in MISSING or not below:
            continue
        if sum(map(_is_value, below)) > len(below) / 2:
            if not _is_value(first):
                return True
            numeric_columns += 1
        else:
            texts_recur.append(first in below)
    return in_doubt and not numeric_columns and not any(texts_recur)
