"""Deciding the type of each column, and which columns are inputs."""

import re

import numpy as np

from regcli.config.data import Data
from regcli.data.tables import cells, clock
from regcli.data.tables.table import Table, fold_name
from regcli.errors import SettingError, UserError

TYPES = ("number", "category", "date", "time", "duration")
ID_NAME = r"(?i:(^|[\W_])(id|uuid)$|^(index|idx|row|row.?n\w*|no\.?|nr\.?|#|unnamed.*|__index.*)$)|[a-z](Id|ID)$"
CODE_NAME = r"(?i:(^|[\W_])(zip|(zip|post|postal)?.?code|plz|fips|id)$)|[a-z](Code|Id|ID)$"
ID, COUNTER, TEXT = "an id", "a counter", "names or free text"


def assign_roles(table: Table, rows: np.ndarray, data: Data) -> dict[str, str]:
    """Return for each candidate column its type, or the reason why it is not an input."""
    targets = {table.resolve(name) for name in data.target or ()}
    if data.columns:
        chosen = [table.resolve(name) for name in data.columns]
        if leaked := targets.intersection(chosen):
            raise UserError(f'data.columns lists the target "{leaked.pop()}". A network would only copy it.')
        return {name: column_type(table, name, rows, data) for name in chosen}
    reserved = targets | {table.find(name) for name in (data.group or "", *(data.exclude or ()))}
    declared = {table.find(name) for name in data.types or ()}
    roles = {}
    for name in (name for name in table.cells.columns if name not in reserved):
        kind = column_type(table, name, rows, data)
        roles[name] = kind if name in declared else _why_useless(table, name, kind, rows, data) or kind
    if not select_inputs(roles):  # a lone counter, such as the year, is the x of the problem
        roles |= {name: "number" for name, role in roles.items() if role == COUNTER}
    return roles


def select_inputs(roles: dict[str, str]) -> dict[str, str]:
    return {name: role for name, role in roles.items() if role in TYPES}


def find_id_column(table: Table, roles: dict[str, str]) -> str | None:
    """Return the column that identifies a row: an id, a counter, or a first column of names."""
    named = [name for wanted in (ID, COUNTER) for name, role in roles.items() if role == wanted]
    first = table.cells.columns[0]
    return named[0] if named else first if roles.get(first) == TEXT else None


def require_named_columns(table: Table, data: Data) -> None:
    """Refuse a setting that names a column that the training table lacks."""
    by_column = data.missing if isinstance(data.missing, dict) else None
    for key, names in (("exclude", data.exclude), ("types", data.types), ("missing", by_column)):
        for name in names or ():
            try:
                table.resolve(name)
            except UserError as error:
                raise SettingError(f"data.{key}", str(error)) from None


def column_type(table: Table, name: str, rows: np.ndarray, data: Data) -> str:
    name = table.resolve(name)
    if name in table.types:
        return table.types[name]
    if cells.plain_numbers(table, name) is None and (kind := clock.guess_type(table, name, rows)):
        return kind
    found = cells.guess_format(table, name, rows)
    if found != "number":
        return "category" if found == "text" else found
    values = cells.numbers(table, name, data.decimal)[rows]
    # A few levels of which some are not numbers (0, 1, 2, 3+) are categories.
    unparsed = cells.has_digit(table, name)[rows] & np.isnan(values)
    if unparsed.sum() > 1 and table.column(name).gather(rows).n_unique() <= 20:
        return "category"
    if name in cells.zero_padded_columns(table) or re.search(CODE_NAME, name):
        values = values[~np.isnan(values)]
        recur = 2 < len(np.unique(values)) <= len(values) / 2
        if recur and (values % 1 == 0).all() and name != table.find(data.time or ""):
            return "category"
    return "number"


def parse_column(table: Table, name: str, kind: str, data: Data) -> np.ndarray:
    """Return values that are equal exactly where the cells mean the same."""
    if kind == "category":
        return cells.label_keys(table, name).fill_null("").hash().to_numpy()
    if kind in ("time", "duration"):
        return clock.seconds(table, name, kind)
    return cells.dates(table, name, data.date_order) if kind == "date" else cells.numbers(table, name, data.decimal)


def _why_useless(table: Table, name: str, kind: str, rows: np.ndarray, data: Data) -> str | None:
    filled = cells.is_filled(table, name)[rows]
    values = parse_column(table, name, kind, data)[rows]
    if not filled.any():
        return "empty"
    distinct = len(np.unique(values[filled]))
    if distinct == 1 and (filled.all() or (kind != "category" and np.isnan(values).all())):
        return f"not readable as a {kind}" if kind != "category" and np.isnan(values).all() else "constant"
    values = values[filled]
    if kind not in ("number", "category") or (data.time and name == table.find(data.time)):
        return None
    whole = kind == "number" and not (values % 1 > 0).any()  # else it is measured, like a price index or NO in the air
    if (whole or kind == "category") and re.search(ID_NAME, name) and distinct > min(20, len(rows) / 2):
        return ID
    if kind == "category":
        return TEXT if distinct > max(len(values) / 2, 9) or distinct == len(rows) else None
    if whole and len(values) == len(rows) >= 10 and distinct > 0.9 * len(rows):
        if distinct == len(rows) and np.ptp(values) < 1.2 * len(table):
            return COUNTER
        if fold_name(name) == "column1" and (np.median(values) >= 10_000 or (np.diff(values) > 0).all()):
            return ID
    return None
