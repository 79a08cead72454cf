"""New inputs, a few at a time, prepared exactly as each run's training data was."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data import arrays
from regcli.data.scaling import standardized
from regcli.errors import UserError
from regcli.inference.image_inputs import read_images
from regcli.inference.input_batch import InputBatch
from regcli.store.preprocessing import Preprocessing

VALUES_AT_ONCE = 1 << 18
ROWS_HELD = 50_000


def read_inputs(path: Path, data: Data, preprocessings: Sequence[Preprocessing]) -> Iterator[InputBatch]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    length = max(1, min(4096, VALUES_AT_ONCE // math.prod(preprocessings[0].shape)))
    if preprocessings[0].columns:
        return _rows(path, data, preprocessings, length)
    if path.suffix.lower() == ".npz":
        return _arrays(path, preprocessings, length)
    if not preprocessings[0].images:
        return _bare_rows(path, data, preprocessings, length)
    return read_images(path, data, preprocessings, length)


def _rows(path: Path, data: Data, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    """Columns are matched by name; others, the target among them, are ignored."""
    from regcli.data.tables import columns
    from regcli.data.tables import source as table_source
    from regcli.data.tables.table import read_parts

    names, done = [*preprocessings[0].targets, *(column.name for column in preprocessings[0].columns)], 0
    anew = data.model_copy(update={"encoding": None, "decimal": None, "header": None})
    for part in read_parts(path, anew, names, [], ROWS_HELD):
        table = table_source.with_room_for_targets(part, preprocessings[0])
        for start in range(0, len(table), length):
            rows = np.arange(start, min(start + length, len(table)))
            yield InputBatch(
                [str(done + row + 1) for row in rows],
                [columns.encoded(table, rows, preprocessing) for preprocessing in preprocessings],
            )
        done += len(table)


def _arrays(path: Path, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    return _numbers(path, arrays.read_inputs(path), preprocessings, length)


def _bare_rows(path: Path, data: Data, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    """For a run on arrays, whose inputs have no names: the table's columns in order."""
    from regcli.data.tables import cells
    from regcli.data.tables import source as table_source

    table = table_source.open_table(path, data, [])
    x = np.stack([cells.numbers(table, name, None) for name in table.cells.columns], 1)
    if np.isnan(x).any():
        raise UserError(f"{path}:{table.lines[int(np.isnan(x).any(1).argmax())]}: every cell must be a number.")
    return _numbers(path, x, preprocessings, length)


def _numbers(path: Path, x: np.ndarray, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    if x.shape[1:] != preprocessings[0].shape:
        raise UserError(
            f"{path}: the run takes examples of shape {preprocessings[0].shape}, and these have {x.shape[1:]}."
        )
    for start in range(0, len(x), length):
        some = x[start : start + length]
        yield InputBatch(
            [str(start + row + 1) for row in range(len(some))],
            [some if preprocessing.images else standardized(some, preprocessing) for preprocessing in preprocessings],
        )
