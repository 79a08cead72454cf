"""Which columns are inputs and how they become numbers, learnt from training rows alone."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from regcli.config.data import Data
from regcli.data.scaling import spread
from regcli.data.tables import cells
from regcli.data.tables.table import Table
from regcli.errors import UserError, listing
from regcli.store.preprocessing import CYCLES, Column, Preprocessing

MAX_CATEGORIES = 100  # the commonest get an input each
ID_NAME = r"(?i:(^|[\W_])(id|uuid)$|^(index|idx|row|row.?n\w*|no\.?|nr\.?|#|unnamed.*|__index.*)$)|[a-z](Id|ID)$"


def roles(table: Table, rows: np.ndarray, data: Data) -> dict[str, str]:
    """For each candidate column: its kind (number, date, category) or why it is no input."""
    targets = {table.column(name).name for name in data.target or ()}
    if data.columns:
        chosen = [table.column(name).name for name in data.columns]
        if leaked := targets.intersection(chosen):
            raise UserError(f'data.columns lists the target "{leaked.pop()}". A network would only copy it.')
        return {name: _kind(table, name, rows, data) for name in chosen}
    reserved = targets | ({table.column(data.group).name} if data.group else set())
    kinds = {name: _kind(table, name, rows, data) for name in table.cells.columns if name not in reserved}
    found = {name: _uselessness(table, name, kind, rows, data) or kind for name, kind in kinds.items()}
    if not inputs(found):  # a lone counter, such as the year, is the x of the problem
        found |= {name: "number" for name, role in found.items() if role == "a counter"}
    return found


def inputs(found: dict[str, str]) -> dict[str, str]:
    return {name: role for name, role in found.items() if role in ("number", "date", "category")}


def fitted(table: Table, rows: np.ndarray, whole_training: np.ndarray, data: Data, notes: list[str]) -> Preprocessing:
    """Roles come from the whole training split, so that every `limit` sees the same columns."""
    found = roles(table, whole_training, data)
    left_out = listing((f"{name} ({role})" for name, role in found.items() if not inputs({name: role})), most=12)
    if not inputs(found):
        raise UserError(
            f"{table.path} has no column to learn from{f': {left_out}' if left_out else ''}. "
            "Name the inputs in data.columns."
        )
    if left_out:
        notes.append(f"Not inputs: {left_out}. data.columns overrides that.")
    columns = [_fitted_column(table, name, kind, rows, data, notes) for name, kind in inputs(found).items()]
    if not data.time and (dated := [column.name for column in columns if column.kind == "date"]):
        notes.append(
            f'The rows are dated, and split at random. For a series, set data.time="{dated[0]}" to hold out the latest.'
        )
    mean, std = [], []
    for column in columns:
        for number, values in enumerate(features(table, rows, column)):
            scaled = number == 0 and column.kind != "category"  # flags and cycles are of size 1 already
            mean.append(float(values.mean()) if scaled else 0.0)
            std.append(float(spread(values)) if scaled else 1.0)
    return Preprocessing(shape=(len(mean),), mean=mean, std=std, columns=columns, table_width=table.cells.width)


def encoded(table: Table, rows: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    x = np.empty((len(preprocessing.mean), len(rows)), np.float32)
    for place, values in enumerate(
        feature for column in preprocessing.columns for feature in features(table, rows, column)
    ):
        x[place] = (values - preprocessing.mean[place]) / preprocessing.std[place]
    return np.ascontiguousarray(x.T)


def features(table: Table, rows: np.ndarray, column: Column) -> Iterator[np.ndarray]:
    """The values of `column.features`, before scaling. A category that training never saw sets none."""
    if column.kind == "category":
        keys = cells.label_keys(table, column.name).gather(rows).fill_null("")
        code = keys.replace_strict(
            {key: n for n, key in enumerate(column.categories)}, default=-1, return_dtype=pl.Int32
        ).to_numpy()
        yield from (code == n for n in range(len(column.categories)))
        return
    values = _values(table, rows, column)
    missing = np.isnan(values)
    values = np.where(missing, column.fill, values)
    yield values
    if column.flags_missing:
        yield missing
    for days in CYCLES.values() if column.kind == "date" else ():
        angle = 2 * np.pi * (values / days % 1)
        yield from (np.sin(angle), np.cos(angle))


def parsed(table: Table, name: str, kind: str, data: Data) -> np.ndarray:
    """Values that are equal exactly where cells mean the same."""
    if kind == "category":
        return cells.label_keys(table, name).fill_null("").hash().to_numpy()
    return cells.dates(table, name, data.date_order) if kind == "date" else cells.numbers(table, name, data.decimal)


def _values(table: Table, rows: np.ndarray, column: Column) -> np.ndarray:
    if column.kind == "date":
        values = cells.dates(table, column.name, column.date_order)
    else:
        values = cells.numbers(table, column.name, column.decimal)
    cells.require_parsed(table, column.name, values, rows, column.kind)
    return values[rows]


def _fitted_column(table: Table, name: str, kind: str, rows: np.ndarray, data: Data, notes: list[str]) -> Column:
    if kind == "category":
        counts = cells.label_keys(table, name).gather(rows).fill_null("").alias("key").value_counts()
        if counts.height > MAX_CATEGORIES:
            notes.append(f'"{name}" has {counts.height:,} categories; the {MAX_CATEGORIES} commonest are told apart.')
        commonest = counts.sort("count", "key", descending=[True, False]).head(MAX_CATEGORIES)
        return Column(name=name, kind="category", categories=sorted(commonest["key"]))
    if kind == "date":
        column = Column(name=name, kind="date", date_order=cells.date_order(table, name, data.date_order))
    else:
        column = Column(name=name, kind="number", decimal=cells.decimal_mark(table, name))
    values = _values(table, rows, column)
    present = values[~np.isnan(values)]
    fill = float(np.median(present)) if len(present) else 0.0
    return column.model_copy(update={"fill": fill, "flags_missing": len(present) < len(values)})


def _kind(table: Table, name: str, rows: np.ndarray, data: Data) -> str:
    kind = cells.look_like(table, name, rows)
    if kind == "number":
        # Few levels, of which some are no numbers (0, 1, 2, 3+), are categories.
        odd = cells.with_digit(table, name)[rows] & np.isnan(cells.numbers(table, name, data.decimal)[rows])
        if odd.sum() > 1 and table.column(name).gather(rows).n_unique() <= 20:
            return "category"
    return "category" if kind == "text" else kind


def _uselessness(table: Table, name: str, kind: str, rows: np.ndarray, data: Data) -> str | None:
    column = table.column(name).gather(rows)
    values = parsed(table, name, kind, data)[rows]
    if len(np.unique(values)) == 1:
        return "constant" if column.count() else "empty"
    values = values[column.is_not_null().to_numpy()]
    distinct = len(np.unique(values))
    if kind == "date" or name == table.find(data.time or ""):
        return None
    measured = kind == "number" and (values % 1 > 0).any()  # such as a price index, or NO in the air
    if re.search(ID_NAME, name) and not measured and distinct > min(20, len(rows) / 2):
        return "an id"
    if kind == "category":
        return "names or free text" if distinct > max(len(values) / 2, 9) or distinct == len(rows) else None
    if len(values) == len(rows) >= 10 and distinct > 0.9 * len(rows) and (values % 1 == 0).all():
        if distinct == len(rows) and np.ptp(values) < 1.2 * len(table):
            return "a counter"
        if name == "column1" and (np.median(values) >= 10_000 or (np.diff(values) > 0).all()):
            return "an id"
    return None
