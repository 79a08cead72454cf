"""`regcli init` for tables: the data settings for a file, and the recipe."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config.data import Data
from regcli.data.dataset import Dataset
from regcli.errors import UserError, listing
from regcli.starter.recipe import Line

TARGET_NAMES = (
    r"target|label|class|y|outcome|result|survived|species|quality|diagnosis|churn(ed)?|price"
    r"|.*[ _](price|value|target|label|class)"
)


def inspect_table(path: Path, target: str | None, notes: list[str]) -> dict[str, Any]:
    from regcli.data.images import label_table
    from regcli.data.tables import cells, columns
    from regcli.data.tables import source as table_source
    from regcli.data.tables.table import folded

    data = Data(source="table", path=str(path), target=(target,) if target else None)
    table = table_source.open_table(path, data, [])
    rows, names = np.arange(len(table)), table.cells.columns
    file_column = label_table.file_column(table)
    roles = columns.roles(table, rows, data)
    if not target:
        candidates = [name for name in columns.inputs(roles) if name != file_column and roles[name] != "date"]
        if not candidates:
            raise UserError(f"Name the column to predict with --target. {path} has: {listing(names, 20)}.")
        named = [name for name in candidates if re.fullmatch(TARGET_NAMES, folded(name))]
        ends = [name for name in (candidates[-1], candidates[0]) if roles[name] == "category" and not table.headed]
        target = (named[-1:] or ends or candidates[-1:])[0]
        notes.append(f'No --target was given, so "{target}" is a guess. The columns: {listing(names, 20)}.')
    found = {"source": "folder" if file_column else "table", "target": table.column(target).name}
    for name in (name for name, role in roles.items() if role == "date" and not file_column):
        days = cells.dates(table, name, None)
        steps = np.diff(days)
        series = len(np.unique(days)) >= 10 and not np.isnan(days).any()
        in_order = max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
        if series and (in_order or re.fullmatch("date|time|timestamp|datetime|date time|day|month", folded(name))):
            return found | {"time": name}
    return found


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
