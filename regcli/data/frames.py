"""Reading pandas and polars frames. They pass through the Parquet reader, so they mean what the same file would."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from regcli.config import objects
from regcli.config.data import Data
from regcli.config.data_objects import SPLIT_SETTINGS, is_held
from regcli.data.examples import Source
from regcli.data.objects import to_array
from regcli.data.tables.source import read_tables
from regcli.data.tables.table import Table
from regcli.errors import UserError


def read_frames(data: Data) -> Source:
    """Return the examples of a table source, some or all of whose splits are frames."""
    frames = {
        setting: join_targets(objects.find(name, f"data.{setting}"), data.target or (), f"data.{setting}")
        for setting in SPLIT_SETTINGS.values()
        if is_held(name := getattr(data, setting))
    }
    names = {setting: "the frame" if setting == "path" else f"the {setting} frame" for setting in frames}
    with as_files({names[setting]: frame for setting, frame in frames.items()}) as files:
        source = read_tables(data.model_copy(update={setting: str(files[names[setting]]) for setting in frames}))
        parts = {
            split: replace(part, x=detach_from_file(part.x))  # type: ignore[arg-type]
            for split, part in source.parts.items()
            if SPLIT_SETTINGS[split] in frames
        }
    findings = [found.model_copy(update={"text": _drop_suffix(found.text)}) for found in source.findings]
    return replace(source, parts=source.parts | parts, notes=list(map(_drop_suffix, source.notes)), findings=findings)


@contextmanager
def as_files(frames: dict[str, Any]) -> Iterator[dict[str, Path]]:
    """Yield a temporary file for each named frame. An error in the block names the frame, and not the file."""
    with tempfile.TemporaryDirectory(prefix="regcli-") as folder:
        files = {name: Path(folder, f"{name}.parquet") for name in frames}
        for name, frame in frames.items():
            converted = _to_polars(frame)
            if converted.is_empty():
                raise UserError(f"{name} has no rows.")
            converted.write_parquet(files[name], compression="uncompressed", statistics=False)
        try:
            yield files
        except UserError as error:
            if type(error) is not UserError:
                raise
            raise UserError(_drop_suffix(str(error).replace(folder + os.sep, ""))) from None


def detach_from_file(table: Table) -> Table:
    """Return a frame's table under the frame's name, with all that it would still read from the temporary file."""
    detached = copy(table)
    vars(detached).update(types=table.types, path=Path(table.path.stem))
    return detached


def _drop_suffix(text: str) -> str:
    return text.replace(" frame.parquet", " frame")


def join_targets(given: Any, targets: Sequence[str], key: str) -> Any:
    """Return a frame as it is, or a pair (frame, y) as one frame. Their rows are matched by position."""
    if objects.is_frame(given):
        return given
    if not (isinstance(given, tuple | list) and len(given) == 2 and objects.is_frame(given[0])):
        hint = " Call its collect()." if hasattr(given, "collect") else ""
        raise UserError(f"{key}: a table must be a pandas or polars DataFrame, not {type(given).__name__}.{hint}")
    frame, y = _to_polars(given[0]), given[1]
    if hasattr(y, "to_frame"):
        y = y.to_frame()
    if objects.is_frame(y):
        columns = _to_polars(y, with_index=False).get_columns()
    else:
        y = np.atleast_1d(to_array(y, f"{key}: y"))
        columns = [_convert_values(column) for column in y.reshape(len(y), -1).T] if y.size else []
    if len(columns) != len(targets) or len(columns[0]) != frame.height:
        raise UserError(f"{key}: y must have the shape {(frame.height, len(targets))}, but it has {np.shape(y)}.")
    return frame.with_columns(column.alias(name) for name, column in zip(targets, columns))


def _to_polars(frame: Any, with_index: bool = True) -> pl.DataFrame:
    """Return a frame in polars' types. `polars.from_pandas` needs pyarrow, and refuses a column of mixed types."""
    if isinstance(frame, pl.DataFrame):
        mixed = [name for name, kind in frame.schema.items() if kind == pl.Object]
        return frame.with_columns(_convert_values(frame[name].to_numpy()).alias(name) for name in mixed)
    if with_index and (levels := [name for name in frame.index.names if name and name not in frame.columns]):
        frame = frame.reset_index(levels)
    for name, count in Counter(map(str, frame.columns)).most_common(1):
        if count > 1:
            raise UserError(f'The frame has two columns called "{name}". Rename one.')
    return pl.DataFrame({str(name): _convert_pandas_column(column) for name, column in frame.items()})


def _convert_pandas_column(column: Any) -> pl.Series:
    if getattr(column.dtype, "tz", None):
        column = column.dt.tz_localize(None)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _convert_values(column.to_numpy())
    cells = _convert_values(column.astype(object).to_numpy(object, na_value=None))
    return cells.cast(pl.String).cast(pl.Categorical) if column.dtype.name == "category" else cells


def _convert_values(values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        values = values.astype(f"{values.dtype.kind}8[ms]")
    if values.dtype.kind in "iufbmM":
        return pl.Series(values.astype(np.float32) if values.dtype == np.float16 else values, nan_to_null=True)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
