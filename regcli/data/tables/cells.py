"""A column of text to numbers, dates or labels, however people and spreadsheets spell them."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np
import polars as pl

from regcli.data.tables.table import NUMBER_LIKE, Table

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


def remembered(parse: F) -> F:
    """Parse a column once, however many splits and folds ask for it."""

    @wraps(parse)
    def recall(table: Table, *arguments: Any) -> Any:
        key = (parse.__name__, *arguments)
        if key not in table.memo:
            table.memo[key] = parse(table, *arguments)
        return table.memo[key]

    return cast(F, recall)


@remembered
def matching(table: Table, name: str, pattern: str) -> np.ndarray:
    return table.column(name).str.contains(pattern).fill_null(False).to_numpy()


@remembered
def _plain(table: Table, name: str) -> np.ndarray | None:
    """The column's numbers if every cell is spelt as a program would. Most are, and then no pattern need be matched."""
    column = table.column(name)
    values = column.cast(pl.Float64, strict=False)
    return values.to_numpy() if values.count() == column.count() > 0 and values.is_finite().all() else None


@remembered
def _has_commas(table: Table) -> bool:
    return bool(
        table.cells.head(10_000).select(pl.any_horizontal(pl.all().str.contains(",", literal=True).any())).item()
    )


def with_digit(table: Table, name: str) -> np.ndarray:
    return matching(table, name, r"\d") if (plain := _plain(table, name)) is None else ~np.isnan(plain)


def look_like(table: Table, name: str, rows: np.ndarray) -> Literal["number", "date", "text"]:
    """Words among numbers, such as `unknown`, are gaps. So only cells with a digit vote, if there are enough."""
    voters = with_digit(table, name)[rows].sum()
    if voters and _plain(table, name) is not None:
        return "number"
    if voters and voters >= 0.5 * table.column(name).gather(rows).count():
        if matching(table, name, DATE_LIKE)[rows].sum() >= 0.9 * voters:
            return "date"
        if matching(table, name, NUMBER_LIKE)[rows].sum() >= 0.9 * voters:
            return "number"
    return "text"


@remembered
def numbers(table: Table, name: str, fallback: Mark | None) -> np.ndarray:
    """NaN where a cell is no number. `fallback` is the decimal mark where the table itself leaves it open."""
    column = table.column(name)
    if (values := _plain(table, name)) is not None and fallback != "," and not _has_commas(table):
        return values
    text = _bare(table, name)
    either, mark = text.str.contains(EITHER), fallback
    if either.any():
        mark = decimal_mark(table, name) or fallback
        if mark is None and (open_cells := either & text.str.contains(",", literal=True)).any():
            raise table.mistake(
                column,
                open_cells.arg_true()[0],
                "may be a fraction or over a thousand. Set data.decimal to ',' or '.'.",
            )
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


def decimal_mark(table: Table, name: str) -> Mark | None:
    """The mark that this column shows, or else the one that the table's other numbers agree on."""
    if "decimal" in table.memo:  # the user's word
        return table.memo["decimal"]
    if (plain := _plain(table, name)) is not None and not _has_commas(table):
        return "." if (plain % 1 > 0).any() else None
    marks = _marks_shown(table, name) or _marks_of_table(table)
    return next(iter(marks)) if len(marks) == 1 else None


def require_parsed(table: Table, name: str, values: np.ndarray, rows: np.ndarray, kind: str) -> None:
    """A cell such as `12 kg` holds a value that would be lost if it were taken as missing."""
    lost = np.isnan(values[rows]) & with_digit(table, name)[rows]
    if lost.any():
        raise table.mistake(
            table.column(name),
            int(rows[lost.argmax()]),
            f"is not a {kind}. Mend it, or leave the column out with data.columns.",
        )


@remembered
def _bare(table: Table, name: str) -> pl.Series:
    """Without currency, percent and grouping signs, and with a plain minus."""
    text = (
        table.column(name)
        .str.normalize("NFKC")
        .str.replace_all(r"[$€£¥%'’ \u00a0\u202f\u2009]", "")
        .str.replace("−", "-", literal=True)
    )
    return text.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^([\d.,]+)-$", "-${1}")


@remembered
def _marks_shown(table: Table, name: str) -> set[Mark]:
    text = _bare(table, name).head(10_000)
    text = text.filter(~text.str.contains(EITHER))
    spellings: dict[Mark, str] = {".": WITH_POINT, ",": WITH_COMMA}
    return {mark for mark, pattern in spellings.items() if text.str.contains(pattern).any()}


@remembered
def _marks_of_table(table: Table) -> set[Mark]:
    top = np.arange(min(len(table), 10_000))
    return {
        mark
        for name in table.cells.columns
        if look_like(table, name, top) == "number"
        for mark in _marks_shown(table, name)
    }


@remembered
def date_order(table: Table, name: str, fallback: Order | None) -> Order | None:
    """Whether the day or the month comes first, for a column that has dates such as 01/02/2024."""
    column = table.column(name)
    parts = column.str.extract_groups(r"^(\d\d?)([-/.])(\d\d?)[-/.]").struct.unnest()
    first, second = (parts.to_series(n).cast(pl.Int32) for n in (0, 2))
    if not first.count():
        return None
    if (first > 12).any() != (second > 12).any():
        return "dmy" if (first > 12).any() else "mdy"
    if fallback or (parts.to_series(1) == ".").any() or (first == second).all():
        return fallback or "dmy"
    raise table.mistake(
        column,
        (first != second).arg_true()[0],
        "may have the day or the month first. Set data.date_order to dmy or mdy.",
    )


@remembered
def dates(table: Table, name: str, fallback: Order | None) -> np.ndarray:
    """Days since 1970; NaN where a cell is no date."""
    text = table.column(name).str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    text = text.str.replace(r"^(\w+)[-/. ](\d\d?|[A-Za-z]+),?[-/. ](\d+)", "${1}-${2}-${3}")
    day_and_month = "%m-%d" if date_order(table, name, fallback) == "mdy" else "%d-%m"
    spellings = {
        r"^\d{4}-": ["%Y-%m-%d"],
        r"^\w{1,2}-\w+-\d\d\b": [f"{day_and_month}-%y", "%d-%B-%y"],
        r"^(\d\d?|[A-Za-z]+)-\w+-\d{4}": [f"{day_and_month}-%Y", "%d-%B-%Y", "%B-%d-%Y"],
    }
    days = np.full(len(text), np.nan)
    for pattern, formats in spellings.items():
        rows = np.flatnonzero(text.str.contains(pattern).fill_null(False).to_numpy())
        for spelling in (date + time for date in formats for time in TIMES):
            if len(rows := rows[np.isnan(days[rows])]):
                days[rows] = (
                    text.gather(rows).str.to_datetime(spelling, strict=False).dt.epoch("ms").to_numpy() / 86_400_000
                )
    return days


@remembered
def label_keys(table: Table, name: str) -> pl.Series:
    """Equal for cells that mean the same: `Yes` and `yes`, `1` and `1.0`. Single letters keep their case."""
    text = (
        table.column(name).str.normalize("NFC").str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)[.,]0{1,2}$", "${1}")
    )
    return text.str.to_lowercase().zip_with((text.str.len_chars() > 1).fill_null(False), text)


def labels(table: Table, name: str) -> np.ndarray:
    """Each cell under the commonest spelling of its label; "" where it is missing."""
    frame = pl.DataFrame({"key": label_keys(table, name), "text": table.column(name).str.normalize("NFC")})
    spelling = (
        pl.when(pl.col("key").str.contains(r"^-?\d+$"))
        .then("key")
        .otherwise(pl.col("text").mode().sort().first().over("key"))
    )
    return np.array(frame.select(spelling.fill_null("").str.slice(0, 200)).to_series().to_list())
