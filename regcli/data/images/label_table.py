"""Tables that list image files with their labels or targets."""

from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.images.decoding import SUFFIXES
from regcli.data.tables import cells
from regcli.data.tables.source import open_table, read_groups, read_targets, task_of
from regcli.data.tables.table import Table
from regcli.errors import SettingError, UserError


def read_image_list(path: Path, data: Data, notes: list[str]) -> tuple[list[Path], np.ndarray, np.ndarray | None]:
    """Files, targets and groups from a table of file names."""
    if path.suffix.lower() in (*SUFFIXES, ".zip"):
        raise UserError(f"{path} is one file. Give the folder that holds the class folders, or a table of file names.")
    table = open_table(path, data, notes)
    column, files = listed_files(table)
    if not data.target:
        others = [name for name in table.cells.columns if name != column]
        if len(others) != 1:
            raise SettingError("data.target", f"name the column of {path.name} to predict: {', '.join(others)}.")
        data = data.model_copy(update={"target": tuple(others), "group": None})
    data = data.model_copy(update={"task": data.task or task_of(table, data, notes)})
    y, usable = read_targets(table, data, notes)
    groups = read_groups(table, data)
    return [file for file, kept in zip(files, usable) if kept], y[usable], None if groups is None else groups[usable]


def file_column(table: Table) -> str | None:
    pattern = "(?i)(" + "|".join(rf"\{suffix}" for suffix in sorted(SUFFIXES)) + ")$"
    return next((name for name in table.cells.columns if cells.matching(table, name, pattern).mean() > 0.5), None)


def listed_files(table: Table) -> tuple[str, list[Path]]:
    """The column of image files, and the files. Their names are relative to the table."""
    if (column := file_column(table)) is None:
        raise UserError(f"{table.path} has no column of image file names.")
    return column, [table.path.parent / (name or "(no name)").replace("\\", "/") for name in table.column(column)]
