"""Reading new inputs a few at a time, and preparing them exactly as each run's training data was."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config.data import READING_KEYS, Data
from regcli.config.load import load
from regcli.config.objects import is_frame, is_instance
from regcli.data import arrays
from regcli.data.objects import list_inputs, to_array
from regcli.data.scaling import scale_rows
from regcli.errors import UserError, listing
from regcli.inference import object_inputs
from regcli.inference.image_inputs import read_images, require_decodable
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
    source: object, data: Data, preprocessings: Sequence[Preprocessing], check: NewDataCheck
) -> Iterator[InputBatch]:
    """Return the inputs of a file, a folder or a Python object, in batches."""
    first = preprocessings[0]
    length = max(1, min(4096, VALUES_AT_ONCE // math.prod(first.shape)))
    if not first.images:  # rows are prepared column by column, which is slow for only a few of them
        length = max(length, 256)
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, data, preprocessings, length, check)
    if not (path := Path(source)).exists():
        raise UserError(f"{path} does not exist.")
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
    return _batch_array(x, path, preprocessings, length, check)


def _read_object(
    given: object, data: Data, preprocessings: Sequence[Preprocessing], length: int, check: NewDataCheck
) -> Iterator[InputBatch]:
    first = preprocessings[0]
    if first.columns:
        from regcli.inference.table_inputs import read_frame

        if not is_frame(given):
            names = listing(column.name for column in first.columns)
            raise UserError(f"This run was trained on a table. Give a pandas or polars DataFrame that has {names}.")
        return read_frame(given, data, preprocessings, length, check)
    if is_instance(given, "torch", "Dataset"):
        given = list_inputs(given, object_inputs.LABEL)
    if not (images := object_inputs.as_image_list(given)):
        x = object_inputs.read_array(given, data, first)
        fits = all(x.shape[1:] == preprocessing.shape for preprocessing in preprocessings)
        if fits or data.source == "arrays" or x.ndim != 4 or x.dtype != np.uint8:
            return _batch_array(x, object_inputs.LABEL, preprocessings, length, check)
        images = object_inputs.to_pil_images(x)  # They are resized as the training images were.
    if not first.images:
        raise UserError("This run was trained on rows of numbers, not on images.")
    require_decodable(data, first)
    if first.shape[2] not in (1, 3):  # The decoder gives no transparency.
        return _read_object(to_array(images, object_inputs.LABEL), data, preprocessings, length, check)
    return object_inputs.read_pil_images(images, preprocessings, length)


def _batch_array(
    x: np.ndarray, label: Path | str, preprocessings: Sequence[Preprocessing], length: int, check: NewDataCheck
) -> Iterator[InputBatch]:
    first = preprocessings[0]
    if x.shape[1:] != first.shape:
        raise UserError(f"{label}: the run takes examples of shape {first.shape}, and these have {x.shape[1:]}.")
    if not first.images:
        check.add_array(x)
    for start in range(0, len(x), length):
        some = x[start : start + length]
        yield InputBatch(
            [str(start + row + 1) for row in range(len(some))],
            [some if preprocessing.images else scale_rows(some, preprocessing) for preprocessing in preprocessings],
        )
