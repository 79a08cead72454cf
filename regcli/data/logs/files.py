"""Reading a log's file, or its Python form, as columns of numbers."""

import json
import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from regcli.errors import UserError

# In a column, NaN marks a row that logs no value, and infinity a value that was logged as NaN or infinite.
Columns = dict[str, np.ndarray]
MAX_BYTES = 1 << 30
MAX_COLUMNS = 2000
SPLIT_COLUMNS = ("phase", "split", "stage", "mode", "set", "subset")  # these say which split a row is about
KERAS_EPOCH_LINE = re.compile(r" - loss: ")


def read_text_file(path: Path) -> Columns:
    """Return the columns of a CSV file, a JSON file, a file of JSON lines, or the text that Keras prints."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = from_bytes(_read_bytes(path), cp_isolation=encodings, threshold=100, preemptive_behaviour=False).best()
    text = str(decoded or "").lstrip("\ufeff").strip()
    if decoded is None or "\0" in text[:1000]:
        raise UserError(f"{path} is not text. Name a CSV or JSON log, or a TensorBoard event file.")
    if not text:
        raise UserError(f"{path} is empty.")
    if text[0] == "{" or re.match(r"\[\s*\{", text):
        return read_object(_parse_json(text, path), str(path))
    if KERAS_EPOCH_LINE.search(text[:100_000]):
        return read_object(_parse_keras_output(text), str(path))
    return _parse_csv(text, path)


def read_object(source: Any, name: str) -> Columns:
    """Return the columns of a mapping of curves, a list of rows, a data frame or a Keras `History`."""
    if hasattr(source, "columns"):
        source = {column: source[column].to_numpy() for column in source.columns}
    source = getattr(source, "history", source)
    if isinstance(source, Mapping):
        source = source.get("log_history", source.get("history", source))
    if isinstance(source, Mapping):
        curves = {str(key): curve for key, curve in source.items() if _is_curve(curve)}
        columns = {key: _to_numbers(curve) for key, curve in curves.items() if len(curve)}
        return _align_lengths(columns, name)
    if not isinstance(source, list) or not all(isinstance(row, dict | Mapping) for row in source):
        raise UserError(f'{name} holds no curves. Give lists by name, as in {{"loss": [...], "val_loss": [...]}}.')
    keys = list(dict.fromkeys(key for row in source for key in row))
    _check_width(len(keys), name)
    return {str(key): _to_numbers([row.get(key) for row in source]) for key in keys}


def read_events(files: Sequence[Path], folder: Path) -> Columns:
    """Return the scalars of TensorBoard event files, with a row for each step."""
    scalars: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for file in files:
        prefix = "" if file.parent == folder else f"{file.parent.name}/"
        for tag, step, value in _read_scalars(file):
            steps, values = scalars[prefix + tag]
            steps.append(step)
            values.append(value)
    if not scalars:
        raise UserError(f"The TensorBoard events in {folder} hold no scalars.")

    _check_width(len(scalars), str(folder))
    all_steps = np.unique(np.concatenate([steps for steps, _ in scalars.values()]))
    columns = {"step": all_steps.astype(float)}
    for tag, (steps, values) in scalars.items():
        # After a restart, the new events replace the old ones from their step on.
        lowest_later_step = np.r_[np.minimum.accumulate(steps[::-1])[::-1][1:], np.inf]
        kept = np.array(steps) < lowest_later_step
        columns[tag] = np.full(len(all_steps), np.nan)
        columns[tag][np.searchsorted(all_steps, steps)[kept]] = _to_numbers(values)[kept]
    return columns


def _read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than 1 GiB, which is the limit for a log.")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _check_width(columns: int, name: str) -> None:
    if columns > MAX_COLUMNS:
        raise UserError(f"{name} has over {MAX_COLUMNS:,} columns, which is the limit for a log.")


def _parse_json(text: str, path: Path) -> Any:
    is_json_lines = re.match(r"\{.*\}[ \t\r]*\n\s*\{", text)
    try:
        return json.loads("[" + re.sub(r"\}[ \t\r]*\n(?=\s*\{)", "},\n", text) + "]" if is_json_lines else text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: this is not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} is nested too deeply, or holds too long a number, to be a log.") from None


def _parse_keras_output(text: str) -> list[dict[str, str]]:
    """Return a row for each epoch. Of an epoch's progress bars, the last one holds its scores."""
    parts = re.split(r"Epoch (\d+)/\d+", text)
    return [
        {"epoch": epoch, **dict(re.findall(r" - (\w+): (\S+?)(?=[\s\x08]|$)", output))}
        for epoch, output in zip(parts[1::2], parts[2::2])
    ]


def _parse_csv(text: str, path: Path) -> Columns:
    import polars as pl

    text = re.sub(r"\A(#.*\n\s*)+", "", text)
    first_line = text[:1_000_000].partition("\n")[0]
    separator = max(",;\t", key=first_line.count)
    _check_width(first_line.count(separator), str(path))
    # An appended fit repeats the header, perhaps with other columns. Parts with one header are parsed together.
    first_name = first_line.partition(separator)[0]
    parts = re.split(rf"\n(?= *{re.escape(first_name)}{separator})", text) if first_name else [text]
    tables = []
    try:
        for header, group in groupby((part.partition("\n") for part in parts), lambda part: part[0]):
            content = "\n".join([header, *(body for _, _, body in group)]).encode()
            table = pl.read_csv(content, separator=separator, infer_schema=False, truncate_ragged_lines=True)
            tables.append(table.rename(str.strip))
        table = pl.concat(tables, how="diagonal").select(pl.all().str.strip_chars())
    except pl.exceptions.PolarsError as error:
        raise UserError(f"Cannot read {path} as CSV: {str(error).splitlines()[0]}") from None

    cells = pl.all() if separator == "," else pl.all().str.replace(",", ".", literal=True)
    numbers = table.select(cells.str.strip_prefix("tensor(").str.strip_chars_end("%)").cast(pl.Float64, strict=False))
    numbers = numbers.select(pl.when(pl.all().is_infinite()).then(math.inf).otherwise(pl.all()).name.keep())
    columns = {column.name: column.fill_nan(math.inf).to_numpy() for column in numbers}
    for name in table.columns:
        if name.lower() in SPLIT_COLUMNS and 1 < table[name].n_unique() <= 4:
            return _separate_splits(columns, table[name].fill_null("").to_numpy())
    return columns


def _separate_splits(columns: Columns, splits: np.ndarray) -> Columns:
    """Return a column for each split and quantity of a log that gives each split a row of its own."""
    separated = dict(columns)
    for name, values in columns.items():
        if not re.fullmatch(r"(?i)epochs?|(global_)?step|iter(ation)?", name):
            del separated[name]
            separated |= {f"{split}/{name}": np.where(splits == split, values, np.nan) for split in sorted(set(splits))}
    return separated


def _is_curve(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _to_numbers(curve: Any) -> np.ndarray:
    if isinstance(curve, Mapping):  # as pandas writes a column to JSON
        curve = list(curve.values())
    return np.array([_to_number(value) for value in (curve.tolist() if hasattr(curve, "tolist") else curve)], float)


def _to_number(value: Any) -> float:
    if value is None:
        return math.nan
    try:
        number = float(value.item() if hasattr(value, "item") else value)  # a tensor may still require its gradient
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.inf


def _align_lengths(columns: Columns, name: str) -> Columns:
    """Spread shorter curves evenly over the longest, as when the loss is logged each step and validated each epoch."""
    _check_width(len(columns), name)
    rows = max(map(len, columns.values()), default=0)
    aligned = {}
    for key, values in columns.items():
        stride = rows // len(values)
        aligned[key] = np.full(rows, np.nan)
        if stride == 1 and rows - len(values) > 1:
            longest = max(columns, key=lambda other: len(columns[other]))
            raise UserError(
                f'In {name}, "{longest}" has {rows:,} values and "{key}" has {len(values):,}, so they cannot be lined '
                "up. Give both a value for each epoch, with None where one was not measured."
            )
        aligned[key][stride - 1 :: stride][: len(values)] = values
    return aligned


def _read_scalars(file: Path) -> Iterator[tuple[str, int, float]]:
    """Yield each scalar's tag, step and value.

    TensorBoard's own loader checks every record's checksum in pure Python, which is many times slower than this.
    """
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
        from tensorboard.compat.proto.event_pb2 import Event
    except ImportError:
        raise UserError(
            f'Reading {file} needs the tensorboard extra. In regcli\'s folder, run: pip install ".[tensorboard]"'
        ) from None

    data, start = _read_bytes(file), 0
    while start + 12 <= len(data):  # a record is its length, a checksum, an event and another checksum
        end = start + 12 + struct.unpack_from("<Q", data, start)[0]
        if end > len(data):  # the run is still writing, or was killed
            return
        try:
            event = Event.FromString(data[start + 12 : end])
        except DecodeError:
            raise UserError(f"{file} is damaged, or is not a TensorBoard event file.") from None
        start = end + 4
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield value.tag, event.step, value.simple_value
            elif (tensor := value.tensor).dtype in (1, 2) and not tensor.tensor_shape.dim:  # one float or double
                packed = np.frombuffer(tensor.tensor_content, "<f4" if tensor.dtype == 1 else "<f8")
                for number in tensor.float_val or tensor.double_val or packed:
                    yield value.tag, event.step, number
