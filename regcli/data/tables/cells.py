"""Parsing a column of text as numbers, dates, times or labels, however people and spreadsheets spell them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np
import polars as pl

from regcli.data.tables.grids import flatten
from regcli.data.tables.table import NUMBER_LIKE, Table
from regcli.data.targets import YES_NO

Mark = Literal[".", ","]
Order = Literal["dmy", "mdy"]
F = TypeVar("F", bound=Callable[..., Any])

# 1.234 and 1,234 may be a fraction or a thousand. Every other spelling shows its decimal mark.
EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
WITH_POINT = r"^[-+]?(\d*\.\d+|\d+\.|[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?)([eE][-+]?\d+)?$"
WITH_COMMA = r"^[-+]?(\d*,\d+|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)([eE][-+]?\d+)?$"
DATE_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})\b|\d{4}-\d\d$"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?,? \d{4})"
)
TIMES = ("", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z")
SERIAL_OF_1970 = 25_569
UTC_OFFSET = r"(:\d\d(?:\.\d+)?|[AP]M) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)$"


def cached(parse: F) -> F:
    """Parse a column once, however many splits and folds ask for it."""

    @wraps(parse)
    def recall(table: Table, *arguments: Any) -> Any:
        key = (parse.__name__, *arguments)
        if key not in table.memo:
            table.memo[key] = parse(table, *arguments)
        return table.memo[key]

    return cast(F, recall)


@cached
def matching(table: Table, name: str, pattern: str) -> np.ndarray:
    return table.column(name).str.contains(pattern).fill_null(False).to_numpy()


@cached
def _plain_columns(table: Table) -> dict[str, np.ndarray]:
    """Return the columns in which every cell is a number as a program writes it. These need no pattern matching."""
    text = flatten(table.cells)
    values = text.cast(pl.Float64, strict=False).to_numpy().reshape(-1, len(table))
    filled = text.is_not_null().to_numpy().reshape(values.shape)
    plain = (np.isfinite(values) == filled).all(1) & filled.any(1)
    return {name: row for name, row, is_plain in zip(table.cells.columns, values, plain) if is_plain}


def plain_numbers(table: Table, name: str) -> np.ndarray | None:
    return _plain_columns(table).get(table.resolve(name))


@cached
def _has_commas(table: Table) -> bool:
    return bool(flatten(table.cells.head(10_000)).str.contains(",", literal=True).any())


@cached
def zero_padded_columns(table: Table) -> set[str]:
    """Return the columns that have a whole number with a leading zero, such as 01234."""
    padded = flatten(table.cells).str.contains(r"^0\d+$").fill_null(False).to_numpy().reshape(-1, len(table))
    return {name for name, found in zip(table.cells.columns, padded) if found.any()}


def is_filled(table: Table, name: str) -> np.ndarray:
    plain = plain_numbers(table, name)
    return table.column(name).is_not_null().to_numpy() if plain is None else ~np.isnan(plain)


def has_digit(table: Table, name: str) -> np.ndarray:
    plain = plain_numbers(table, name)
    return matching(table, name, r"\d") if plain is None else ~np.isnan(plain)


def mostly_match(table: Table, name: str, rows: np.ndarray, pattern: str) -> bool:
    """Return whether the cells have this form. Words such as `unknown` are missing values, so they do not vote."""
    voters = has_digit(table, name)[rows].sum()
    if not voters or voters < 0.5 * is_filled(table, name)[rows].sum():
        return False
    return bool(matching(table, name, pattern)[rows].sum() >= 0.9 * voters)


def guess_format(table: Table, name: str, rows: np.ndarray) -> Literal["number", "date", "text"]:
    if plain_numbers(table, name) is not None:
        return "number" if has_digit(table, name)[rows].any() else "text"
    if mostly_match(table, name, rows, DATE_LIKE):
        return "date"
    return "number" if mostly_match(table, name, rows, NUMBER_LIKE) else "text"


@cached
def numbers(table: Table, name: str, fallback: Mark | None) -> np.ndarray:
    """Return NaN where a cell is not a number. `fallback` is the decimal mark if the table does not show its own."""
    values = plain_numbers(table, name)
    if values is not None and "," not in (fallback, table.settings.decimal) and not _has_commas(table):
        return values
    text = _strip_signs(table, name)
    either, mark = text.str.contains(EITHER), fallback
    if either.any():
        mark = decimal_mark(table, name) or fallback
        if mark is None and (ambiguous := either & text.str.contains(",", literal=True)).any():
            problem = "may be a fraction or over a thousand. Set data.decimal to ',' or '.'."
            raise table.cell_error(name, ambiguous.arg_true()[0], problem)
    cell = pl.col("text")
    with_comma = pl.when(cell.str.contains(EITHER)).then(mark == ",").otherwise(cell.str.contains(WITH_COMMA))
    plain = (
        pl.when(with_comma)
        .then(cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
        .when(cell.str.contains(WITH_POINT))
        .then(cell.str.replace_all(",", "", literal=True))
        .otherwise(cell)
    )
    values = text.to_frame("text").select(plain.cast(pl.Float64, strict=False)).to_series().to_numpy()
    values = np.where(matching(table, name, "%$"), values / 100, values)
    return np.where(np.isfinite(values), values, np.nan)


@cached
def yes_no(table: Table, name: str) -> np.ndarray:
    """Return 1 for words such as yes and true, 0 for their opposites, and NaN for other cells."""
    words = table.column(name).str.to_lowercase()
    return words.replace_strict(YES_NO, default=None, return_dtype=pl.Float64).to_numpy()


def decimal_mark(table: Table, name: str) -> Mark | None:
    """Return the mark that the user set, that this column shows, or that the table's other numbers agree on."""
    if table.settings.decimal:
        return table.settings.decimal
    if (plain := plain_numbers(table, name)) is not None and not _has_commas(table):
        return "." if (plain != np.floor(plain))[~np.isnan(plain)].any() else None
    marks = _marks_shown(table, name) or _marks_of_table(table)
    return next(iter(marks)) if len(marks) == 1 else None


def require_parsed(table: Table, name: str, values: np.ndarray, rows: np.ndarray, kind: str) -> None:
    """Refuse a cell such as `12 kg`, whose value would be lost if it were treated as missing."""
    lost = np.isnan(values[rows]) & has_digit(table, name)[rows]
    if lost.any():
        problem = f"is not a {kind}. Fix the cell, or use data.missing, data.types or data.exclude."
        raise table.cell_error(name, int(rows[lost.argmax()]), problem)


@cached
def _strip_signs(table: Table, name: str) -> pl.Series:
    """Return the cells without currency, percent and grouping signs, and with a plain minus."""
    text = (
        table.column(name)
        .str.normalize("NFKC")
        .str.replace_all(r"[$€£¥%'’ \u00a0\u202f\u2009]", "")
        .str.replace("−", "-", literal=True)
    )
    return text.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^([\d.,]+)-$", "-${1}")


@cached
def _marks_shown(table: Table, name: str) -> set[Mark]:
    text = _strip_signs(table, name).head(10_000)
    text = text.filter(~text.str.contains(EITHER))
    spellings: dict[Mark, str] = {".": WITH_POINT, ",": WITH_COMMA}
    return {mark for mark, pattern in spellings.items() if text.str.contains(pattern).any()}


@cached
def _marks_of_table(table: Table) -> set[Mark]:
    top = np.arange(min(len(table), 10_000))
    return {
        mark
        for name in table.cells.columns
        if guess_format(table, name, top) == "number"
        for mark in _marks_shown(table, name)
    }


@cached
def date_order(table: Table, name: str, fallback: Order | None) -> Order | None:
    """Return whether the day or the month comes first, for a column that has dates such as 01/02/2024."""
    column = table.column(name)
    parts = column.str.extract_groups(r"^(\d\d?)([-/.])(\d\d?)[-/.]").struct.unnest()
    first, second = (parts.to_series(n).cast(pl.Int32) for n in (0, 2))
    if not first.count():
        return None
    if (first > 12).any() != (second > 12).any():
        return "dmy" if (first > 12).any() else "mdy"
    if fallback or (parts.to_series(1) == ".").any() or (first == second).all():
        return fallback or "dmy"
    problem = "may have the day or the month first. Set data.date_order to dmy or mdy."
    raise table.cell_error(name, (first != second).arg_true()[0], problem)


@cached
def dates(table: Table, name: str, fallback: Order | None, utc: bool = False) -> np.ndarray:
    """Return days since 1970, and NaN where a cell is not a date. A UTC offset is ignored unless `utc` is set."""
    text = table.column(name).str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    text = text.str.replace(r"^(\w+)[-/. ](\d\d?|[A-Za-z]+),?[-/. ](\d+)", "${1}-${2}-${3}")
    # Stored runs that convert to UTC also took a workbook's times of day for dates.
    old, new = (r"^(\d\d:\d\d:\d\d)", "1899-12-31 ${1}") if utc else (UTC_OFFSET, "${1}")
    text = text.str.replace(old, new).str.replace(r"^(\d{4})(\d\d)(\d\d)$", "${1}-${2}-${3}")
    day_and_month = "%m-%d" if date_order(table, name, fallback) == "mdy" else "%d-%m"
    spellings = {
        r"^\d{4}-": ["%Y-%m-%d"],
        r"^\w{1,2}-\w+-\d\d\b": [f"{day_and_month}-%y", "%d-%B-%y"],
        r"^(\d\d?|[A-Za-z]+)-\w+-\d{4}": [f"{day_and_month}-%Y", "%d-%B-%Y", "%B-%d-%Y"],
    }
    serials = text.str.extract(r"^(\d{5}(\.\d+)?)$").cast(pl.Float64)  # a spreadsheet's days since 1899-12-30
    days = serials.to_numpy() - SERIAL_OF_1970
    for pattern, formats in spellings.items():
        rows = np.flatnonzero(text.str.contains(pattern).fill_null(False).to_numpy())
        for spelling in (date + time for date in formats for time in TIMES):
            if len(rows := rows[np.isnan(days[rows])]):
                days[rows] = (
                    text.gather(rows).str.to_datetime(spelling, strict=False).dt.epoch("ms").to_numpy() / 86_400_000
                )
    return days


@cached
def label_keys(table: Table, name: str) -> pl.Series:
    """Return keys that are equal for `Yes` and `yes`, and for `1` and `1.0`. Single letters keep their case."""
    text = (
        table.column(name).str.normalize("NFC").str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)[.,]0{1,2}$", "${1}")
    )
    return text.str.to_lowercase().zip_with((text.str.len_chars() > 1).fill_null(False), text)


def labels(table: Table, name: str) -> np.ndarray:
    """Return each cell in the commonest spelling of its label, and "" where it is missing."""
    key = label_keys(table, name).str.replace(r"(\w\w)\.$", "${1}")  # `>50K.` is `>50K`
    frame = pl.DataFrame({"key": key, "text": table.column(name).str.normalize("NFC")})
    spelling = (
        pl.when(pl.col("key").str.contains(r"^-?\d+$"))
        .then("key")
        .otherwise(pl.col("text").mode().sort().first().over("key"))
    )
    return np.array(frame.select(spelling.fill_null("").str.slice(0, 200)).to_series().to_list())


@cached
def doubt_about_missing(table: Table, name: str) -> str | None:
    """Return a sentence if `NA` stands among abbreviations such as `EU`, so that it may be a label itself."""
    column = table.column(name)
    if not column.null_count() or table.declares_missing(name) or not (table.raw[column.name] == "NA").any():
        return None
    others = column.drop_nulls().unique().sort()
    abbreviations = others.filter(others.str.contains("^[A-Z]{2,5}$") & ~others.is_in(["YES", "NO", "TRUE", "FALSE"]))
    if len(abbreviations) <= len(others) / 2:
        return None
    return f'In "{column.name}", "NA" may mean missing, or it may be a label like "{abbreviations[0]}".'
