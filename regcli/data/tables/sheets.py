"""Choosing the sheet of a workbook that holds the data, and reading it at full precision."""

import re
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import reduce
from pathlib import Path

import fastexcel
import polars as pl

from regcli.data.limits import require_memory
from regcli.data.tables.grids import LINE, TOP, flatten, map_cells
from regcli.errors import SettingError, UserError, counted, listing, suggest

MAX_SHEET_CELLS = 50_000_000  # in the rectangle from A1 to the last row and column that hold a value
FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^<>]*? r="([A-Z]{1,3})(\d{1,8})"[^<>]*(?<!/)>')


def read_sheet(
    path: Path, name: str | None, is_wanted: Callable[[str], bool], notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield the grid of the sheet `name`, or by default of the sheet that holds the data."""
    if zipfile.is_zipfile(path):
        _check_size(path)
    try:
        book = fastexcel.read_excel(path)
        sheets, hidden = {}, set()
        for title in book.sheet_names:
            sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if sheet.height and sheet.width:
                sheets[title] = pl.DataFrame(sheet)
            if sheet.visible != "visible":
                hidden.add(title)
        if not sheets:
            return
        chosen = _find_sheet(path, name, list(sheets)) if name else _choose_sheet(sheets, hidden, is_wanted)
        numbers = pl.DataFrame(book.load_sheet(chosen, header_row=None, skip_rows=0, dtypes="float"))
    except fastexcel.FastExcelError as error:
        raise UserError(f"Cannot read {path} as a spreadsheet: {str(error).splitlines()[0]}") from None
    if others := [f'"{title}" ({counted(sheet.height, "row")})' for title, sheet in sheets.items() if title != chosen]:
        notes.append(f'Read the sheet "{chosen}" of {path.name}, and not {listing(others)}. data.sheet overrides that.')
    grid = map_cells(sheets[chosen], lambda text: _restore_numbers(text, flatten(numbers)))
    grid = grid.with_columns(_restore_clock(text) for text in grid if text.str.contains("^(1899|1900)-").any())
    grid.columns = [f"c{n}" for n in range(grid.width)]
    yield grid.with_row_index(LINE, 1)


def _find_sheet(path: Path, name: str, titles: list[str]) -> str:
    """Return the title that `name` means. Other files of the same data set may have just one sheet, of any name."""
    matches = [title for title in titles if title.strip().casefold() == name.strip().casefold()]
    if not matches and len(titles) > 1:
        raise SettingError("data.sheet", f'{path} has no sheet "{name}" with data. {suggest(name, titles)}')
    return (matches or titles)[0]


def _choose_sheet(sheets: dict[str, pl.DataFrame], hidden: set[str], is_wanted: Callable[[str], bool]) -> str:
    """Return the largest visible sheet among those with the most wanted names in one row."""

    def rank(title: str) -> tuple[bool, int, int]:
        sheet = sheets[title]
        names = max(sum(is_wanted(cell) for cell in row if cell) for row in sheet.head(TOP).rows())
        return title not in hidden, names, sum(sheet.count().row(0))

    return max(sheets, key=rank)


def _restore_numbers(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """Undo the reader's rounding to nine decimals."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)


def _restore_clock(text: pl.Series) -> pl.Series:
    """Return a column of times or durations as such. The reader gives them as moments just after 1899-12-31."""
    moments = text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
    if not moments.count() or (moments.dt.year() > 1900).any():
        return text
    days = (moments - datetime(1899, 12, 31)).dt.total_days()
    clock = text.str.slice(11)
    spelt = (days.cast(pl.String) + " days " + clock).zip_with((days > 0).fill_null(False), clock)
    return spelt.zip_with(moments.is_not_null(), text).alias(text.name)


def _check_size(path: Path) -> None:
    """Refuse a workbook that would exhaust memory. The reader fills each sheet's whole rectangle, or aborts."""
    with zipfile.ZipFile(path) as archive:
        require_memory(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.namelist():
            if not re.search(r"worksheets/[^/]+\.xml$", member):
                continue
            last_row, last_column, tail = 0, b"", b""
            with archive.open(member) as file:
                while chunk := file.read(1 << 22):
                    if cells := FILLED_CELL.findall(tail + chunk):
                        letters, rows = (set(part) for part in zip(*cells))
                        last_row = max(last_row, *map(int, rows))
                        last_column = max(last_column, *letters, key=lambda name: (len(name), name))
                    tail = chunk[-200:]
            width = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, last_column, 0)
            if last_row * width > MAX_SHEET_CELLS:
                raise UserError(
                    f"{path} has a sheet whose values reach to cell {last_column.decode()}{last_row}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell (Ctrl+End goes there), or save the data as CSV."
                )
