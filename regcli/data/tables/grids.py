"""A CSV, TSV, Parquet or Excel file as grids of trimmed text, a few thousand rows at a time."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from regcli.errors import SettingError, UserError

MAX_COLUMNS = 20_000
TOP = 50  # the header is among this many rows
LINE = "\0line"  # the first column of a grid; the others are c0, c1 and so on
PARQUET, SHEETS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
# Compare a whole name with these, as in `name.lower().endswith(TABLE_SUFFIXES)`: a bare .zip is not listed.
TABLE_SUFFIXES = (*PARQUET, *SHEETS, *(text + end for text in (".csv", ".tsv", ".txt") for end in ("", *COMPRESSED)))
ROWS_AT_ONCE = 5000


def read_grids(
    path: Path, encoding: str | None, wanted: Callable[[str], bool], notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Empty cells are null, and empty rows are gone. Of several sheets, the one with a `wanted` name on top is read."""
    if not path.is_file():
        problem = (
            "is a folder, not a table"
            if path.is_dir()
            else "does not exist. Paths in a config are relative to that file"
        )
        raise UserError(f"{path} {problem}.")
    suffix, cells = path.suffix.lower(), pl.exclude(LINE)
    try:
        grids = (
            _parquet(path)
            if suffix in PARQUET
            else _sheet(path, wanted, notes)
            if suffix in SHEETS
            else _text(path, encoding)
        )
        for grid in grids:
            if grid.width > MAX_COLUMNS + 1:
                raise UserError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit. Use source: arrays.")
            grid = grid.with_columns(
                pl.col(LINE).cast(pl.Int64),
                cells.str.strip_chars().str.strip_chars("\ufeff\u200b\x1a").replace("", None),
            )
            yield grid.filter(pl.any_horizontal(cells.is_not_null()))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def _parquet(path: Path) -> Iterator[pl.DataFrame]:
    """The names come first, as a header row would."""
    stored = pl.scan_parquet(path, glob=False)
    kinds = {name: kind for name, kind in stored.collect_schema().items() if not kind.is_nested() and kind != pl.Binary}
    yield pl.DataFrame({LINE: [0]} | {f"c{n}": [name] for n, name in enumerate(kinds)})

    def as_text(number: int, name: str) -> pl.Expr:
        column = pl.nth(stored.collect_schema().names().index(name))
        if isinstance(kinds[name], pl.Datetime):
            column = column.dt.replace_time_zone(None)
        return (column.dt.total_seconds() if kinds[name] == pl.Duration else column).cast(pl.String).alias(f"c{number}")

    text, step = stored.select(as_text(*named) for named in enumerate(kinds)), 20 * ROWS_AT_ONCE
    for start in range(0, stored.select(pl.len()).collect().item(), step):
        yield text.slice(start, step).collect().with_row_index(LINE, start + 1)


def _sheet(path: Path, wanted: Callable[[str], bool], notes: list[str]) -> Iterator[pl.DataFrame]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string"))
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise UserError(f"Cannot read {path} as a spreadsheet: {str(error).splitlines()[0]}") from None
    if sheets := {name: sheet for name, sheet in sheets.items() if not sheet.is_empty()}:
        name = max(
            sheets, key=lambda name: any(wanted(cell or "") for row in sheets[name].head(TOP).rows() for cell in row)
        )
        if len(sheets) > 1:
            notes.append(f'Read the sheet "{name}" of {path.name}.')
        yield sheets[name].rename({old: f"c{n}" for n, old in enumerate(sheets[name].columns)}).with_row_index(LINE, 1)


def _text(path: Path, encoding: str | None) -> Iterator[pl.DataFrame]:
    from clevercsv import Sniffer

    with path.open(encoding=_encoding(path, encoding)) as file:
        sample = "".join(islice(filter(str.strip, file), TOP))[:200_000]
        if not sample:
            raise UserError(f"{path} is empty.")
        if "\0" in sample:
            raise UserError(f"{path} holds NUL characters, so it is not a text table. Save it as CSV in UTF-8.")
        dialect = Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|"])
        delimiter = (dialect and dialect.delimiter) or next(
            (mark for mark in "\t;|," if mark in sample.partition("\n")[0]), ";"
        )
        file.seek(0)
        csv.field_size_limit(1 << 24)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)

        def numbered() -> Iterator[tuple[int, list[str]]]:
            line = 1
            try:
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise UserError(f"{path}:{line}: a quotation mark is unclosed or misplaced ({error}).") from None

        rows = numbered()
        while some := list(islice(rows, ROWS_AT_ONCE)):
            width = min(max(1, *(len(row) for _, row in some)), MAX_COLUMNS + 1)
            columns = zip(*(row if len(row) == width else row + [""] * (width - len(row)) for _, row in some))
            yield pl.DataFrame(
                {LINE: [line for line, _ in some]}
                | {f"c{n}": pl.Series(cells, dtype=pl.String) for n, cells in enumerate(columns)}
            )


def _encoding(path: Path, given: str | None) -> str:
    from charset_normalizer import from_path

    candidates = [given] if given else ["utf_8", "utf_16", "cp1252"]
    if (found := from_path(path, cp_isolation=candidates, threshold=100, preemptive_behaviour=False).best()) is None:
        raise SettingError(
            "data.encoding", f"{path} is not text in {' or '.join(candidates)}. Save it as UTF-8, or name its encoding."
        )
    return "utf_8_sig" if found.encoding == "utf_8" else found.encoding
