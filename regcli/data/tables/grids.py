"""Reading a CSV, TSV, Parquet or Excel file as grids of trimmed text, a few thousand rows at a time."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from regcli.config.data import Data
from regcli.data.limits import require_memory
from regcli.errors import SettingError, UserError, listing

MAX_COLUMNS = 20_000
MAX_CELL_LENGTH = 300  # characters; longer text is cut off
CELL_BYTES = 16  # what a cell takes in memory besides its text
TOP = 50  # the header is among this many rows
LINE = "\0line"  # the first column of a grid; the others are c0, c1 and so on
PARQUET, SHEETS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
# Compare a whole name with these, as in `name.lower().endswith(TABLE_SUFFIXES)`: a bare .zip is not listed.
TABLE_SUFFIXES = (*PARQUET, *SHEETS, *(text + end for text in (".csv", ".tsv", ".txt") for end in ("", *COMPRESSED)))
ROWS_AT_ONCE = 5000
READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pl.exceptions.PolarsError)


def read_grids(
    path: Path, data: Data, is_wanted: Callable[[str], bool], notes: list[str], whole: bool
) -> Iterator[pl.DataFrame]:
    """Yield the rows of a file, with null for an empty cell.

    `is_wanted` recognizes the column names that the caller expects, and `whole` says that it keeps every row.
    """
    if path.is_dir():
        raise UserError(f"{path} is a folder, not a table.")
    if not path.is_file():
        raise UserError(f"{path} does not exist. Paths in a config are relative to that file.")
    try:
        if path.suffix.lower() in PARQUET:
            grids = _read_parquet(path, whole)
        elif path.suffix.lower() in SHEETS:
            from regcli.data.tables.sheets import read_sheet

            grids = read_sheet(path, data.sheet, is_wanted, notes)
        else:
            grids = _read_text(path, data.encoding)
        for grid in grids:
            if grid.width > MAX_COLUMNS + 1:
                raise UserError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit. Use source: arrays.")
            yield map_cells(grid.drop(LINE), _trim).insert_column(0, grid[LINE].cast(pl.Int64))
    except READ_ERRORS as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def flatten(frame: pl.DataFrame) -> pl.Series:
    """Return all cells, column after column. One operation on these is far quicker than one for each column."""
    return pl.concat(frame.get_columns()) if frame.width else pl.Series(dtype=pl.String)


def map_cells(frame: pl.DataFrame, change: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    """Return the frame with a function applied to every cell."""
    cells, height = change(flatten(frame)).rechunk(), frame.height
    return pl.DataFrame({name: cells.slice(n * height, height) for n, name in enumerate(frame.columns)})


def stored_types(path: Path) -> dict[str, str]:
    """Return the column types that a Parquet file declares and that the cells' text would not show."""
    if path.suffix.lower() not in PARQUET:
        return {}
    kinds = {pl.Categorical: "category", pl.Enum: "category", pl.Duration: "duration", pl.Time: "time"}
    schema = pl.scan_parquet(path, glob=False).collect_schema()
    return {name.strip(): kinds[dtype.base_type()] for name, dtype in schema.items() if dtype.base_type() in kinds}


def _trim(cells: pl.Series) -> pl.Series:
    cells = cells.str.slice(0, MAX_CELL_LENGTH)
    return cells.str.strip_chars().str.strip_chars("\ufeff\u200b\x1a").replace("", None)


def _read_parquet(path: Path, whole: bool) -> Iterator[pl.DataFrame]:
    """Yield the names first, as a header row would give them."""
    stored = pl.scan_parquet(path, glob=False)
    names: list[str] = []
    columns = []
    for place, (name, dtype) in enumerate(stored.collect_schema().items()):
        if dtype.is_nested() or dtype == pl.Binary:
            continue
        column = pl.nth(place)
        if dtype == pl.Datetime:
            column = column.dt.replace_time_zone(None)
        elif dtype == pl.Duration:
            column = column.cast(pl.Int64) / {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit]  # type: ignore[attr-defined]
        elif dtype in (pl.Categorical, pl.Enum):  # cut before each row gets its own copy
            column = column.cat.slice(0, MAX_CELL_LENGTH)
        elif dtype == pl.Time:
            column = column.dt.to_string("%H:%M:%S%.f")
        columns.append(column.cast(pl.String).str.slice(0, MAX_CELL_LENGTH).alias(f"c{len(names)}"))
        names.append(name)
    height = stored.select(pl.len()).collect().item()
    if whole:
        require_memory(path, height * (len(names) + 1) * CELL_BYTES)
    yield pl.DataFrame({LINE: [0]} | {f"c{n}": [name] for n, name in enumerate(names)})
    step = max(TOP, min(20 * ROWS_AT_ONCE, 500_000 // max(len(names), 1)))
    for start in range(0, height, step):
        yield stored.slice(start, step).select(columns).collect().with_row_index(LINE, start + 1)


def _read_text(path: Path, encoding: str | None) -> Iterator[pl.DataFrame]:
    from clevercsv import Sniffer

    content = _read_bytes(path)
    file = io.TextIOWrapper(io.BytesIO(content), _detect_encoding(path, content, encoding))
    sample = "".join(islice(filter(str.strip, file), TOP))[:200_000]
    if not sample:
        raise UserError(f"{path} is empty.")
    if "\0" in sample:
        raise UserError(f"{path} holds NUL characters, so it is not a text table. Save it as CSV in UTF-8.")
    dialect = Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|"])
    first_line = sample.partition("\n")[0]
    delimiter = (dialect and dialect.delimiter) or next((mark for mark in "\t;|," if mark in first_line), ";")
    file.seek(0)
    rows = _number_rows(path, file, delimiter)
    while some := list(islice(rows, ROWS_AT_ONCE)):
        width = min(max(len(row) for _, row in some), MAX_COLUMNS + 1)
        require_memory(path, width * len(some) * CELL_BYTES)
        columns = zip(*(row if len(row) == width else (row + [""] * width)[:width] for _, row in some))
        cells = {f"c{n}": pl.Series(column, dtype=pl.String) for n, column in enumerate(columns)}
        yield pl.DataFrame({LINE: [line for line, _ in some]} | cells)


def _number_rows(path: Path, file: io.TextIOWrapper, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the line on which it starts. A blank line is not a row."""
    csv.field_size_limit(1 << 24)
    reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            if row:
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{line}: a quotation mark is unclosed or misplaced ({error}).") from None


def _read_bytes(path: Path) -> bytes:
    """Return the content of a file, decompressed."""
    openers: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zipped}
    if path.suffix.lower() not in openers:
        require_memory(path, path.stat().st_size, copies=2)
        return path.read_bytes()
    content = io.BytesIO()
    with openers[path.suffix.lower()](path) as file:
        while chunk := file.read(1 << 24):
            content.write(chunk)
            require_memory(path, content.tell(), copies=8)  # cells take more room than their text
    return content.getvalue()


def _open_zipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and "/." not in f"/{name}"]
        tables = [name for name in files if name.lower().endswith((".csv", ".tsv"))] or files
        if len(tables) != 1 or tables[0].lower().endswith((*PARQUET, *SHEETS)):
            raise UserError(f"{path} must hold one CSV file, but it holds: {listing(files) or 'nothing'}. Unpack it.")
        try:
            return archive.open(tables[0])
        except (RuntimeError, NotImplementedError) as error:  # a password, or a method that Python lacks
            raise UserError(f"Cannot read {path}: {error}. Unpack it.") from None


def _detect_encoding(path: Path, content: bytes, given: str | None) -> str:
    """Return UTF-8 for valid UTF-8, and otherwise the candidate that fits best."""
    from charset_normalizer import from_bytes

    candidates = [given] if given else ["utf_16", "cp1252"]
    if b"\0" not in content[:100]:  # UTF-16 text in ASCII letters is also valid UTF-8
        candidates.insert(0, "utf_8")
    matches = from_bytes(content, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return "utf_8_sig"
    if (best := matches.best()) is None:
        raise SettingError(
            "data.encoding", f"{path} is not text in {' or '.join(candidates)}. Save it as UTF-8, or name its encoding."
        )
    return best.encoding
