"""`source: arrays`: an .npz file with `x` and `y`, or a pair or Dataset from Python."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config import objects
from regcli.config.data import Data
from regcli.config.data_objects import SPLIT_SETTINGS, is_held
from regcli.data.examples import Examples, Source, content_hashes, repeats_are_natural
from regcli.data.limits import require_memory
from regcli.data.objects import read_pair
from regcli.data.targets import infer_task
from regcli.errors import UserError, counted, listing
from regcli.seeds import digest


def read_arrays(data: Data) -> Source:
    source = Source({}, targets=["y"])
    task = data.task
    for split, setting in SPLIT_SETTINGS.items():
        if isinstance(path := getattr(data, setting), str):
            if is_held(path):
                given = objects.find(path, f"data.{setting}")
                path = "data" if split == "train" else f"data.{setting}"
                source.parts[split] = make_examples(*read_pair(given, path, source.notes), path, task, source.notes)
            else:
                source.parts[split] = read_labelled(Path(path), task, source.notes)
            task = "regression" if source.parts[split].y.ndim == 2 else "classification"
            shapes = [np.shape(source.parts[name].x)[1:] for name in (split, "train")]  # type: ignore[arg-type]
            if shapes[0] != shapes[1] or source.parts[split].y.shape[1:] != source.parts["train"].y.shape[1:]:
                raise UserError(f"{path}: x or y is shaped unlike the training data ({shapes[0]} against {shapes[1]}).")
    return source


def read_labelled(path: Path, task: str | None, notes: list[str]) -> Examples:
    return make_examples(_read_array(path, "x"), _read_array(path, "y"), path, task, notes)


def make_examples(x: np.ndarray, y: np.ndarray, path: Path | str, task: str | None, notes: list[str]) -> Examples:
    x = arrange_inputs(x, path)
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.size:
        raise UserError(
            f"{path}: y must have one entry or row for each of the {len(x):,} examples, but its shape is {y.shape}."
        )
    y = y.reshape(len(y), -1)
    numeric = y.dtype.kind in "iuf"
    usable = np.isfinite(y).all(1) if numeric else np.ones(len(y), bool)
    if not usable.all():
        notes.append(f"Left out {counted((~usable).sum(), 'example')} with no target.")
    if numeric and y.shape[1] > 1 and task != "regression" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y, task = y.argmax(1)[:, None], "classification"  # one-hot
    if task is None and not numeric:
        task = "classification"
    elif task is None and y.shape[1] > 1:
        task = "regression"
    elif task is None:
        counts_from_zero = y.dtype.kind in "iu" and y.min() == 0 and int(y.max()) + 1 == len(np.unique(y))
        task = infer_task(y[usable, 0], "y", notes, codes=bool(counts_from_zero))
    if task == "classification":
        if y.shape[1] > 1:
            raise UserError(f"{path}: classification needs one label an example, but y's shape is {y.shape}.")
        y = np.array([str(label).removesuffix(".0") for label in y[:, 0].astype(str)])
    elif y.dtype.kind not in "iufb":
        raise UserError(f"{path}: regression needs numbers in y, not {y.dtype}.")
    else:
        y = y.astype(np.float64)
    duplicates = content_hashes(x)
    natural = x.ndim == 2 and repeats_are_natural(duplicates, x.T)
    content, fingerprints = digest(duplicates, y), duplicates if x.ndim > 2 else None  # rows get theirs once scaled
    return Examples(x, y, content, content, None if natural else duplicates, usable=usable, fingerprints=fingerprints)


def read_inputs(path: Path) -> np.ndarray:
    return arrange_inputs(_read_array(path, "x"), path)


def arrange_inputs(x: np.ndarray, path: Path | str) -> np.ndarray:
    """Return x as (n, features), or as (n, height, width, channels) from any of the usual layouts of images."""
    if x.dtype.kind not in "iufb" or not x.size or not 1 <= x.ndim <= 4:
        raise UserError(f"{path}: x must hold rows of numbers or images, not {x.dtype} of shape {x.shape}.")
    if not np.isfinite(x).all():
        row = np.argwhere(~np.isfinite(x))[0, 0]
        raise UserError(
            f"{path}: x[{row}] holds NaN or infinity. Fill it in, or use source: table, which takes missing values."
        )
    if x.ndim <= 2:
        return x.reshape(len(x), -1)
    if x.ndim == 3:
        x = x[..., None]
    elif x.shape[3] > 4:
        if x.shape[1] > 4:
            raise UserError(f"{path}: images may have 1 to 4 channels, first or last, but x's shape is {x.shape}.")
        x = x.transpose(0, 2, 3, 1)
    return np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)


def _read_array(path: Path, name: str) -> np.ndarray:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            stored = {key.lower(): key for key in arrays.files}
            if name not in stored:
                raise UserError(
                    f'{path} has no array "{name}", only {listing(arrays.files)}. '
                    "Save it with numpy.savez(file, x=…, y=…)."
                )
            require_memory(path, _declared_size(arrays.zip, stored[name]), copies=2)
            return arrays[stored[name]]
    except MemoryError:
        raise UserError(f'{path}: the array "{name}" does not fit in the memory that is free.') from None
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path} as an .npz of plain arrays: {error}") from None


def _declared_size(archive: Any, name: str) -> int:
    """Return the bytes that an array's header asks for. NumPy allocates them before it reads any data."""
    with archive.open(f"{name}.npy") as file:
        formats = np.lib.format
        read_header = (
            formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
        )
        shape, _, dtype = read_header(file)
        size = math.prod(shape) * dtype.itemsize
        if size > archive.getinfo(f"{name}.npy").file_size and not dtype.hasobject:
            raise ValueError(f"{name} declares {size:,} bytes, which is more than the file holds")
    return size
