"""A file's grid as named columns of text, without its titles and footers."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from regcli.config.data import Data
from regcli.data.tables.grids import LINE, PARQUET, TOP, read_grids
from regcli.errors import UserError, counted, suggest

NUMBER_LIKE = r"^[-+−(]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \u00a0\u202f]*([eE][-+]?\d+)? ?[%$€£)]?$"
MISSING = ["na", "n/a", "nan", "null", "?", "#n/a", "#na", "<na>", "#value!", "#div/0!", "#null!", "#num!", "#ref!"]


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: pl.DataFrame  # trimmed text; null where a value is missing
    lines: pl.Series  # where each row stands in the file
    headed: bool
    memo: dict[Any, Any] = field(default_factory=dict)  # parsed columns

    def __len__(self) -> int:
        return self.cells.height

    def find(self, name: str) -> str | None:
        """The column of this name, whatever its case and spacing."""
        if "names" not in self.memo:
            self.memo["names"] = {folded(known): known for known in self.cells.columns} | {
                k: k for k in self.cells.columns
            }
        return self.memo["names"].get(name, self.memo["names"].get(folded(name)))

    def column(self, name: str) -> pl.Series:
        if (found := self.find(name)) is None:
            unnamed = "" if self.headed else " It has no header row, so its columns are column1, column2 and so on."
            raise UserError(f'{self.path} has no column "{name}".{unnamed} {suggest(name, self.cells.columns)}')
        return self.cells.get_column(found)

    def mistake(self, column: pl.Series, row: int, problem: str) -> UserError:
        return UserError(f'{self.path}:{self.lines[row]}: "{column[row][:60]}" in column "{column.name}" {problem}')


def folded(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def read_parts(
    path: Path, data: Data, expected: Sequence[str], notes: list[str], rows: int = sys.maxsize
) -> Iterator[Table]:
    """The table, in parts of about `rows`. `expected` are names that the header should hold; they settle its row."""
    wanted = {folded(name) for name in expected}
    headed = True if path.suffix.lower() in PARQUET else data.header
    header: dict[str, str | None] = {}
    names: dict[str, str] = {}
    for body, is_last in _gathered(read_grids(path, data.encoding, lambda cell: folded(cell) in wanted, notes), rows):
        if not names:
            if body.is_empty():
                raise UserError(f"{path} has no rows.")
            start, headed = _start(body.drop(LINE).head(TOP).rows(), headed, wanted)
            if start:
                notes.append(f"Skipped {counted(start, 'line')} above the table in {path.name}.")
            header = dict(zip(body.columns[1:], body.row(start)[1:])) if headed else {}
            body = body.slice(start + headed)
        body = body.with_columns(
            pl.lit(None, pl.String).alias(key) for key in header.keys() | names.keys() if key not in body
        )
        if headed:  # files that were joined repeat their header
            body = body.filter(~pl.all_horizontal(pl.col(key).eq_missing(name) for key, name in header.items()))
        if is_last and (footer := _footer(body)):
            notes.append(f"Skipped {counted(footer, 'line')} of totals or remarks below the table in {path.name}.")
            body = body.head(-footer)
        names = names or _names(path, body, header)
        for key in (key for key in body.columns[1:] if key not in names and body[key].count()):
            line = body.filter(pl.col(key).is_not_null())[LINE][0]
            raise UserError(
                f"{path}:{line}: this row has more values than the {len(names)} columns. Name every column, "
                "and quote values that hold the delimiter."
            )
        cells = body.select(
            pl.when(~pl.col(key).str.to_lowercase().is_in(MISSING)).then(pl.col(key)).alias(name)
            for key, name in names.items()
        )
        yield Table(path, cells.rechunk(), body[LINE], bool(headed), {"decimal": data.decimal} if data.decimal else {})


def _gathered(grids: Iterator[pl.DataFrame], rows: int) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Parts, and whether each is the last. The last has enough rows to hold any footer."""
    held, count = [pl.DataFrame({LINE: []}, {LINE: pl.Int64})], 0
    for grid in grids:
        held.append(grid)
        if (count := count + grid.height) > rows + TOP:
            joined = pl.concat(held, how="diagonal")
            yield joined.head(-TOP), False
            held, count = [joined.tail(TOP)], TOP
    yield pl.concat(held, how="diagonal"), True


def _start(top: list[tuple[str | None, ...]], headed: bool | None, wanted: set[str]) -> tuple[int, bool]:
    """The table's first row, and whether that is a header. Titles are narrower than the table, and mere text."""
    filled = [sum(cell is not None for cell in row) for row in top]
    usual = sorted(filled)[len(filled) * 3 // 4]
    wide = [n for n, count in enumerate(filled) if count > usual / 2 or count == usual]
    matches = {n: len(wanted & {folded(cell) for cell in top[n] if cell}) for n in wide}
    named = [n for n in wide if matches[n] == max(matches.values()) > 0]
    start = (named or [n for n in wide if filled[n] >= max(filled[n : n + 2]) - 1 or not _is_text(top[n])])[0]
    if not named and not _is_text(top[start]):  # no header, and its first rows may have gaps
        while start and not _is_text(top[start - 1]):
            start -= 1
    by_place = any(re.fullmatch(r"column\d+", name) for name in wanted)
    return start, (bool(named) or _is_header(top[start:], in_doubt=not by_place)) if headed is None else headed


def _footer(body: pl.DataFrame) -> int:
    """How many of the last rows are totals, or lone remarks under a column of another kind."""
    rows = body.drop(LINE).tail(TOP).rows()
    width = max((sum(cell is not None for cell in row) for row in rows), default=0)
    for count, row in enumerate(reversed(rows)):
        place, first = next((n, cell) for n, cell in enumerate(row) if cell is not None)
        column = [other[place] for other in rows]
        remark = width > 2 and place == 0 and sum(cell is not None for cell in row) == 1 and _is_text(row)
        if not (
            (remark or re.fullmatch(r"(grand )?totals?:?|sum:?", first, re.IGNORECASE)) and column.count(first) == 1
        ):
            return count
    return 0


def _names(path: Path, body: pl.DataFrame, header: dict[str, str | None]) -> dict[str, str]:
    """Empty columns are dropped. Past the last named one, or with no header the last usual one, values are strays."""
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
    return bool(re.match(NUMBER_LIKE, cell) or re.match(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}", cell))


def _is_text(row: Sequence[str | None]) -> bool:
    return not any(_is_value(cell) for cell in row if cell)


def _is_header(rows: list[tuple[str | None, ...]], in_doubt: bool) -> bool:
    """Whether the first row is unlike the others: text above numbers, or words that never recur in their columns."""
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
