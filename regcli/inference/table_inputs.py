"""New rows of a table. Columns are matched by name, and the others, such as the target, are ignored."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.frames import as_files, detach_from_file
from regcli.data.tables import cells, columns, roles
from regcli.data.tables.source import name_like_training, open_table
from regcli.data.tables.table import Table, read_parts
from regcli.errors import UserError
from regcli.inference.input_batch import InputBatch
from regcli.inference.new_data import NewDataCheck
from regcli.store.preprocessing import Preprocessing

ROWS_HELD = 50_000


def read_rows(
    path: Path,
    data: Data,
    preprocessings: Sequence[Preprocessing],
    length: int,
    check: NewDataCheck,
    is_frame: bool = False,
) -> Iterator[InputBatch]:
    """Yield every row of the file, counted from 1. An empty row keeps its place, and is marked unreadable."""
    first, done = preprocessings[0], 0
    names = [*first.targets, *(column.name for column in first.columns)]
    for part in read_parts(path, data, names, check.notes, ROWS_HELD):
        table = name_like_training(detach_from_file(part) if is_frame else part, first)
        check.add_table(table)
        id_column, rows = _find_id_column(table, first), table.with_empty_rows()
        ids = table.raw[id_column].fill_null("").to_list() if id_column else []
        for start in range(0, len(rows), length):
            some = rows[start : start + length]
            numbers = [str(done + start + n + 1) for n in range(len(some))]
            yield InputBatch(
                numbers,
                [columns.encode_rows(table, some.clip(0), preprocessing) for preprocessing in preprocessings],
                {numbers[n]: "the row is empty" for n in np.flatnonzero(some < 0)},
                id_column,
                [ids[row] if row >= 0 else "" for row in some] if id_column else [],
            )
        done += len(rows)


def read_frame(
    frame: object, data: Data, preprocessings: Sequence[Preprocessing], length: int, check: NewDataCheck
) -> Iterator[InputBatch]:
    with as_files({"the frame": frame}) as files:
        yield from read_rows(files["the frame"], data, preprocessings, length, check, is_frame=True)


def read_unnamed_rows(path: Path, data: Data) -> np.ndarray:
    """Return a table's columns in their order, for a run on arrays, whose inputs have no names."""
    table = open_table(path, data, [])
    x = np.stack([cells.numbers(table, name, None) for name in table.cells.columns], 1)
    if np.isnan(x).any():
        raise UserError(f"{path}:{table.lines[int(np.isnan(x).any(1).argmax())]}: every cell must be a number.")
    return x


def _find_id_column(table: Table, preprocessing: Preprocessing) -> str | None:
    """Return the id column of training, or else a column that is named like an id and that the run does not use."""
    if found := table.find(preprocessing.id_column or ""):
        return found
    used = {table.find(name) for name in (*preprocessing.targets, *(column.name for column in preprocessing.columns))}
    return next((name for name in table.raw.columns if name not in used and re.search(roles.ID_NAME, name)), None)
