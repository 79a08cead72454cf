"""Reading new inputs a few at a time, and preparing them exactly as each run's training data was."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config.data import READING_KEYS, Data
from regcli.config.load import load
from regcli.data import arrays
from regcli.data.scaling import scale_rows
from regcli.errors import UserError, listing
from regcli.inference.image_inputs import read_images
from regcli.inference.input_batch import InputBatch
from regcli.inference.new_data import NewDataCheck
from regcli.store.preprocessing import Preprocessing

VALUES_AT_ONCE = 1 << 18


def reading_settings(training: Data, overrides: Mapping[str, Any] | None) -> Data:
    """Return the settings for reading new data: those of training, with these overrides.

    Each column stores its decimal mark and date order from training. They apply where a new file does not show its own.
    """
    allowed = [f"data.{key}" for key in READING_KEYS]
    for key in overrides or ():
        if key not in allowed:
            raise UserError(f'"{key}" cannot be changed after training. These can: {listing(allowed, 10)}.')
    given = load({"data": {"source": "table", "path": ".", "target": "any"}}, overrides)[0].data
    changes = {key: getattr(given, key) for key in READING_KEYS if f"data.{key}" in (overrides or ())}
    return training.model_copy(update={"decimal": None, "date_order": None} | changes)


def read_inputs(
    path: Path, data: Data, preprocessings: Sequence[Preprocessing], check: NewDataCheck
) -> Iterator[InputBatch]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    first = preprocessings[0]
    length = max(1, min(4096, VALUES_AT_ONCE // math.prod(first.shape)))
    if not first.images:  # rows are prepared column by column, which is slow for only a few of them
        length = max(length, 256)
    if first.columns:
        from regcli.inference.table_inputs import read_rows

        return read_rows(path, data, preprocessings, length, check)
    if path.suffix.lower() == ".npz":
        x = arrays.read_inputs(path)
    elif first.images:
        return read_images(path, data, preprocessings, length)
    else:
        from regcli.inference.table_inputs import read_unnamed_rows

        x = read_unnamed_rows(path, data)
    if x.shape[1:] != first.shape:
        raise UserError(f"{path}: the run takes examples of shape {first.shape}, and these have {x.shape[1:]}.")
    if not first.images:
        check.add_array(x)
    return _batch_array(x, preprocessings, length)


def _batch_array(x: np.ndarray, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    for start in range(0, len(x), length):
        some = x[start : start + length]
        yield InputBatch(
            [str(start + row + 1) for row in range(len(some))],
            [some if preprocessing.images else scale_rows(some, preprocessing) for preprocessing in preprocessings],
        )
