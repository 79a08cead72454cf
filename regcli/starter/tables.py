"""`regcli init` for tables: the data settings for a file, and the recipe."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regcli.config.data import Data
from regcli.data.dataset import Dataset
from regcli.errors import UserError, listing
from regcli.starter.recipe import Line

if TYPE_CHECKING:
    from regcli.data.tables.table import Table

TARGET_NAMES = (
    r"target|label|class|y|outcome|result|survived|species|quality|diagnosis|churn(ed)?|price"
    r"|.*[ _](price|value|target|label|class)"
)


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


def table_recipe(dataset: Dataset) -> dict[str, list[Line]]:
    examples = len(dataset.train)
    batch_size = 32 if examples < 2000 else 128 if examples < 100_000 else 512
    bins = (
        [("bins", 32, "lets it follow sharp changes in a number")]
        if 5000 <= examples < 100_000 and dataset.preprocessing.shape[0] <= 30
        else []
    )
    balanced = (
        [("class_weights", "balanced", "the classes are uneven")]
        if dataset.default_metric == "balanced_accuracy"
        else []
    )
    return {
        "model": [
            ("name", "mlp", ""),
            ("width", 128 if examples < 5000 else 256, "`regcli sweep model.width=16,64,256` finds the right size"),
            ("depth", 2 if examples < 5000 else 3, ""),
            *bins,
        ],
        "train": [("epochs", 60 if examples < 100_000 else 15, ""), ("batch_size", batch_size, ""), *balanced],
        "regularizers": [
            ("dropout", 0.2 if examples < 5000 else 0.1, "`regcli explain` describes each regularizer"),
            ("l2", float(f"{min(0.3 / examples, 0.01):.1g}"), "fewer rows need more"),
            ("early_stopping", True, ""),
        ],
    }
