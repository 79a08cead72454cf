"""Parsing times of day and durations as seconds."""

import re
from typing import Literal

import numpy as np
import polars as pl

from regcli.data.tables import cells
from regcli.data.tables.table import Table, fold_name
from regcli.store.preprocessing import DAY

NUMBER = r"(\d+(?:[.,]\d+)?)"
# 08:30, 1:05:00, 18.00.00, 2:30 pm, 1 days 02:00:00, 08:30:00+02:00
CLOCK = (
    rf"(?i)^(?:(-?\d+) days?,? \+?)?(-)?(\d+)[:.]([0-5]\d)(?:[:.]{NUMBER})?"
    r" ?(?:([ap])\.?m\.?)? ?(?:Z|UTC|[-+]\d\d:?\d\d)?$"
)
# 1h 5min, 90 s, PT1H5M
UNITS = (
    rf"(?i)^P?(?:{NUMBER} ?d(?:ays?)?,? ?)?T?(?:{NUMBER} ?h(?:ours?|rs?)?,? ?)?"
    rf"(?:{NUMBER} ?m(?:inutes?|ins?)?,? ?)?(?:{NUMBER} ?s(?:econds?|ecs?)?)?$"
)
DURATION_NAME = r"duration|length|elapsed|\blap\b|pace|runtime|wait|delay|spent"


def guess_type(table: Table, name: str, rows: np.ndarray) -> Literal["time", "duration"] | None:
    """Return whether a column holds times of day, durations or neither."""
    if cells.mostly_match(table, name, rows, UNITS):
        # A lone m may be metres, and a lone d or s may be part of a name such as 3D or 90s.
        return "duration" if cells.matching(table, name, r"(?i)h|min|sec|day|^PT|\d\D+\d+\D")[rows].any() else None
    if not cells.mostly_match(table, name, rows, CLOCK):
        return None
    if not cells.mostly_match(table, name, rows, ":"):
        # 18.00.00 is a time, but 18.03.04 is a date and 18.00 is a number.
        dotted = cells.mostly_match(table, name, rows, r"^([01]?\d|2[0-4])\.\d\d\.\d\d$")
        no_date = cells.matching(table, name, r"^00?\.|\.(00|3[2-9]|[45]\d)\.")[rows]
        return "time" if dotted and no_date.mean() > 0.1 else None
    if cells.matching(table, name, r"(?i)[ap]\.?m")[rows].any():
        return "time"
    values = seconds(table, name, "time")[rows]
    fits_a_day = np.nanmin(values) >= 0 and DAY / 4 < np.nanmax(values) <= DAY
    return "time" if fits_a_day and not re.search(DURATION_NAME, fold_name(name)) else "duration"


@cells.cached
def seconds(table: Table, name: str, kind: str) -> np.ndarray:
    """Return NaN where a cell is not a time or duration. `8:30` is hours in a time, and minutes in a duration."""
    text = table.column(name)
    days, minus, first, second, third, half = text.str.extract_groups(CLOCK).struct.unnest().get_columns()
    hours, extra = _to_float(first), _to_float(third)
    hours = np.where(
        half.is_null().to_numpy(), hours, hours % 12 + 12 * half.is_in(["p", "P"]).fill_null(False).to_numpy()
    )
    values = 3600 * hours + 60 * _to_float(second) + np.nan_to_num(extra)
    if kind == "duration":
        values = np.where(np.isnan(extra) & days.is_null().to_numpy(), values / 60, values)
    values = np.where(minus.is_null().to_numpy(), values, -values) + DAY * np.nan_to_num(_to_float(days))
    if kind == "time":
        return values
    amounts = np.stack([_to_float(part) for part in text.str.extract_groups(UNITS).struct.unnest()], 1)
    values = np.where(np.isnan(amounts).all(1), values, np.nan_to_num(amounts) @ [DAY, 3600, 60, 1])
    bare = _to_float(text)  # a number with no unit is seconds
    return np.where(np.isfinite(bare), bare, values)


def _to_float(text: pl.Series) -> np.ndarray:
    return text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()
