"""`regcli init` for tables: the data settings for a file, and the recipe."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regcli.config.data import Data
from regcli.data.dataset import Dataset
from regcli.errors import UserError, listing
from regcli.starter.recipe import Recipe

if TYPE_CHECKING:
    from regcli.data.tables.table import Table

TARGET_NAMES = (
    r"target|label|class|y|outcome|result|survived|species|quality|diagnosis|churn(ed)?|price"
    r"|.*[ _](price|value|target|label|class)"
)
FOLDS = 5
# From here on, a network is short of steps and not of data. One that trains for longer then replaces the folds.
LARGE_TABLE = 200_000  # rows
MAX_STEPS, MIN_REGRESSION_STEPS = 2800, 1000


def inspect_table(data: Data, notes: list[str]) -> dict[str, Any]:
    """Return the source, target and time column that suit a table. `data` holds its path and the user's settings."""
    from regcli.data.images import label_table
    from regcli.data.tables import roles
    from regcli.data.tables.source import open_table

    table = open_table(Path(str(data.path)), data, [])
    lists_images = data.images or (not data.columns and label_table.file_column(table))
    found = roles.assign_roles(table, np.arange(len(table)), data.model_copy(update={"columns": None}))
    inputs = {name: kind for name, kind in roles.select_inputs(found).items() if name != lists_images}
    targets = [table.resolve(name) for name in data.target or [_guess_target(table, inputs, notes)]]
    settings = {"source": "folder" if lists_images else "table", "target": targets[0] if len(targets) == 1 else targets}
    if not (lists_images or data.group or data.folds):
        dated = [name for name, kind in inputs.items() if kind == "date" and _is_series(table, name, data)]
        if dated:
            settings["time"] = dated[0]
    return settings


def _guess_target(table: Table, inputs: dict[str, str], notes: list[str]) -> str:
    from regcli.data.tables.table import fold_name

    names = listing(table.cells.columns, 20)
    candidates = [name for name, kind in inputs.items() if kind not in ("date", "time")]
    if not candidates:
        raise UserError(f"Name the column to predict with --target. {table.path} has: {names}.")
    named = [name for name in candidates if re.fullmatch(TARGET_NAMES, fold_name(name))]
    ends = [name for name in (candidates[-1], candidates[0]) if inputs[name] == "category" and not table.headed]
    target = (named[-1:] or ends or candidates[-1:])[0]
    notes.append(f'No --target was given, so "{target}" is a guess. The columns: {names}.')
    return target


def _is_series(table: Table, name: str, data: Data) -> bool:
    """Return whether a column of dates says when each row was observed: it is in order, or it is named so."""
    from regcli.data.tables import cells
    from regcli.data.tables.table import fold_name

    days = cells.dates(table, name, data.date_order)
    if len(np.unique(days)) < 10 or np.isnan(days).any():
        return False
    steps = np.diff(days)
    in_order = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
    return bool(in_order or re.fullmatch("date|time|timestamp|datetime|date time|day|month", fold_name(name)))


def table_splits(data: Data, rows: int) -> dict[str, Any]:
    """Return the settings that train on all the rows, as folds whose networks are averaged, if the data allows it."""
    if data.time or data.val is not None:
        return {}
    splits = {"val": 0.05} if rows >= LARGE_TABLE and not data.folds else {"folds": data.folds or FOLDS}
    return splits | ({"test": 0} if data.test is None else {})


def table_recipe(dataset: Dataset) -> Recipe:
    """Return one recipe for tables in general. The number of steps grows with the square root of the rows."""
    rows = len(dataset.train)
    batch_size = min(256, max(32, rows // 4)) if rows < 50_000 else 1024
    is_large = rows + len(dataset.val) >= LARGE_TABLE
    steps = min(MAX_STEPS * (3 if is_large else 1), 700 * math.sqrt(rows / 3000))
    if not dataset.preprocessing.classes:  # fitting a number precisely takes longer than separating classes
        steps = max(steps, min(MIN_REGRESSION_STEPS, 2 * rows))
    columns = len(dataset.preprocessing.columns) or dataset.preprocessing.shape[0]
    steps *= min(1, 3 / (1 + min(columns, 200) / 30))  # beyond 60 columns, embedding them takes most of a step
    return {
        "model": [
            ("name", "tabular", "an mlp with embeddings of the numbers and categories"),
            ("width", 128, ""),
            ("depth", 3, ""),
        ],
        "train": [
            ("epochs", max(4, round(steps / math.ceil(rows / batch_size))), ""),
            ("batch_size", batch_size, ""),
            ("optimizer", "muon", ""),
            ("learning_rate", 0.01, ""),
        ],
        "regularizers": [
            ("dropout", 0.2, "`regcli explain` describes each regularizer"),
            ("weight_decay", 0.2, ""),
        ],
    }
