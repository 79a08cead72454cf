"""Turning the input columns of a table into features, by rules that are fitted on training rows alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from regcli.config.data import Data
from regcli.data.scaling import FeatureScaler, scale_feature
from regcli.data.tables import anomalies, cells, clock, roles
from regcli.data.tables.table import Table
from regcli.data.targets import YES_NO, match_label
from regcli.errors import UserError, listing
from regcli.store.preprocessing import CODE_SCALE, Column, Preprocessing

MAX_CATEGORIES = 100  # the commonest get an input each


def fit_columns(
    table: Table, rows: np.ndarray, whole_training: np.ndarray, data: Data, notes: list[str]
) -> Preprocessing:
    """Fit on `rows`. The roles come from the whole training split, so that every `limit` sees the same columns."""
    found = roles.assign_roles(table, whole_training, data)
    inputs = roles.select_inputs(found)
    left_out = listing((f"{name} ({role})" for name, role in found.items() if name not in inputs), most=12)
    if not inputs:
        raise UserError(
            f"{table.path} has no column to learn from{f': {left_out}' if left_out else ''}. "
            "Name the inputs in data.columns."
        )
    if left_out:
        notes.append(f"Not inputs: {left_out}. data.columns overrides that.")
    columns, scaler = [], FeatureScaler()
    for name, kind in inputs.items():
        if kind == "category":
            column = _fit_category(table, name, rows, notes)
            scaler.add_unscaled(len(column.categories))
        else:
            column, values = _fit_number(table, name, kind, rows, data)
            scaler.add_number(values)
            scaler.add_unscaled(len(column.features) - 1)
        columns.append(column)
    scaler.add_unscaled(sum(bool(column.rare_categories) for column in columns), CODE_SCALE)
    _note_guesses(table, columns, data, notes)
    fields = {"columns": columns, "table_width": table.cells.width, "id_column": roles.find_id_column(table, found)}
    return scaler.to_preprocessing().model_copy(update=fields)


def encode_rows(table: Table, rows: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return the network's (rows, features) inputs."""
    x = np.empty((len(preprocessing.mean), len(rows)), np.float32)
    for column, start in preprocessing.locate_columns():
        for place, values in enumerate(encode_column(table, rows, column), start):
            x[place] = scale_feature(values, place, preprocessing)
    for place, column in enumerate(preprocessing.coded_columns, -len(preprocessing.coded_columns)):
        x[place] = rare_codes(table, rows, column) / CODE_SCALE
    return np.ascontiguousarray(x.T)


def encode_column(table: Table, rows: np.ndarray, column: Column) -> Iterator[np.ndarray]:
    """Yield the values of `column.features`, before scaling. A category that training never saw sets none."""
    if column.kind == "category":
        codes = category_codes(table, rows, column)
        yield from (codes == code for code in range(len(column.categories)))
        return
    values = read_values(table, rows, column)
    missing = is_missing(values, column)
    values = np.where(missing, column.fill, values)
    yield values
    if column.flags_missing:
        yield missing
    for period in column.periods.values():
        angle = 2 * np.pi * (values / period % 1)
        yield from (np.sin(angle), np.cos(angle))


def category_codes(table: Table, rows: np.ndarray, column: Column) -> np.ndarray:
    """Return each row's place in `column.categories`, or -1 for a category that is not among them."""
    keys = cells.label_keys(table, column.name).gather(rows).fill_null("")
    codes = {key: code for code, key in enumerate(column.categories)}
    known = [key for key in column.categories if key]
    if len(known) == 2:  # a yes/no column may be spelt another way in another file
        spellings = [spelling for word in YES_NO for spelling in (word, word.upper())]
        codes = {word: codes[match] for word in spellings if (match := match_label(word, known))} | codes
    return keys.replace_strict(codes, default=-1, return_dtype=pl.Int32).to_numpy()


def rare_codes(table: Table, rows: np.ndarray, column: Column) -> np.ndarray:
    """Return each row's place in `column.rare_categories`, counted from 1, or 0 for any other category."""
    keys = cells.label_keys(table, column.name).gather(rows).fill_null("")
    codes = range(1, len(column.rare_categories) + 1)
    return keys.replace_strict(column.rare_categories, codes, default=0, return_dtype=pl.Int32).to_numpy()


def read_values(table: Table, rows: np.ndarray, column: Column) -> np.ndarray:
    """Return the numbers in these rows, and refuse a cell that has digits but cannot be parsed."""
    values = parse_values(table, column)
    cells.require_parsed(table, column.name, values, rows, column.kind)
    return values[rows]


def parse_values(table: Table, column: Column) -> np.ndarray:
    """Return the numbers of a column that is not a category, with NaN for a cell that holds none."""
    name = column.name
    if column.kind == "date":
        values = cells.dates(table, name, table.settings.date_order or column.date_order, column.utc)
    elif column.kind != "number":
        values = clock.seconds(table, name, column.kind)
    elif column.yes_no and cells.plain_numbers(table, name) is None:
        values = np.fmax(cells.yes_no(table, name), cells.numbers(table, name, column.decimal))
    else:
        values = cells.numbers(table, name, column.decimal)
    return values


def is_missing(values: np.ndarray, column: Column) -> np.ndarray:
    """Return where a value is absent, a code for missing, or a gross mistake."""
    missing = np.isnan(values)
    for code in column.missing_codes:
        missing |= values == code
    if column.limits:
        missing |= (values < column.limits[0]) | (values > column.limits[1])
    return missing


def _fit_category(table: Table, name: str, rows: np.ndarray, notes: list[str]) -> Column:
    counts = cells.label_keys(table, name).gather(rows).fill_null("").alias("key").value_counts()
    if counts.height > MAX_CATEGORIES:
        notes.append(
            f'"{name}" has over {MAX_CATEGORIES} categories. The tabular network tells them all apart, and other '
            f"networks the {MAX_CATEGORIES} commonest."
        )
    keys = counts.sort("count", "key", descending=[True, False])["key"]
    common, rare = sorted(keys[:MAX_CATEGORIES]), sorted(keys[MAX_CATEGORIES:])
    return Column(name=name, kind="category", categories=common, rare_categories=rare)


def _fit_number(table: Table, name: str, kind: Any, rows: np.ndarray, data: Data) -> tuple[Column, np.ndarray]:
    """Return the column, and its training values with the missing ones filled in."""
    if kind == "date":
        column = Column(name=name, kind=kind, date_order=cells.date_order(table, name, data.date_order), utc=False)
    else:
        column = Column(name=name, kind=kind, decimal=cells.decimal_mark(table, name) if kind == "number" else None)
    values = read_values(table, rows, column)
    present = values[~np.isnan(values)]
    if not len(present) and name in table.types and (filled := cells.is_filled(table, name)).any():
        raise table.cell_error(name, int(filled.argmax()), f"is not a {kind}, nor is any other cell. Check data.types.")
    if kind == "number" and len(present):
        codes = [] if table.declares_missing(name) else anomalies.find_missing_codes(present)
        measured = present[~np.isin(present, codes)] if codes else present
        yes_no = bool(((measured == 0) | (measured == 1)).all())
        limits = anomalies.find_limits(measured)
        column = column.model_copy(update={"missing_codes": codes, "limits": limits, "yes_no": yes_no})
    missing = is_missing(values, column)
    fill = 0.0 if missing.all() else float(np.median(values[~missing]))
    column = column.model_copy(update={"fill": fill, "flags_missing": bool(missing.any())})
    return column, np.where(missing, fill, values)


def _note_guesses(table: Table, columns: list[Column], data: Data, notes: list[str]) -> None:
    guessed = [column for column in columns if column.name not in table.types]
    categories = [column.name for column in guessed if column.kind == "category"]
    if codes := [f'"{name}"' for name in categories if cells.plain_numbers(table, name) is not None]:
        notes.append(f"The numbers in {listing(codes)} are taken as codes for categories. data.types overrides that.")
    if clocks := [f'"{column.name}" as a {column.kind}' for column in guessed if column.kind in ("time", "duration")]:
        notes.append(f"Read {listing(clocks)}. data.types overrides that.")
    for name in (column.name for column in columns if column.kind == "category"):
        if doubt := cells.doubt_about_missing(table, name):
            notes.append(f"{doubt} It is treated as a blank; data.missing overrides that.")
    if not data.time and (dated := [column.name for column in columns if column.kind == "date"]):
        notes.append(
            f'The rows are dated, and split at random. For a series, set data.time="{dated[0]}" to hold out the latest.'
        )
