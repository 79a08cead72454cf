"""New images, decoded as each run's training images were."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.images import decoding, folders
from regcli.errors import UserError
from regcli.inference.input_batch import InputBatch
from regcli.store.preprocessing import Preprocessing

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet")


def read_images(path: Path, data: Data, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    if preprocessings[0].pixel_range != (0, 255):
        raise UserError("This run was trained on arrays with their own range of values. Give an .npz file with x.")
    return _images(image_files(path, data), preprocessings, length)


def image_files(path: Path, data: Data) -> list[Path]:
    if path.is_file() and path.suffix.lower() in TABLES:
        from regcli.data.images.label_table import listed_files
        from regcli.data.tables import source as table_source

        return listed_files(table_source.open_table(path, data, []))[1]
    files = list(folders.walk(path)) if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path} holds no images.")
    return files


def _images(files: list[Path], preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    streams = {
        shape: decoding.decode_all(files, shape[0], shape[1])
        for shape in {preprocessing.shape for preprocessing in preprocessings}
    }
    for start in range(0, len(files), length):
        names = [str(file) for file in files[start : start + length]]
        unreadable: dict[str, str] = {}
        pixels = {}
        for shape, stream in streams.items():
            decoded = [next(stream) for _ in names]
            unreadable |= {name: image for name, image in zip(names, decoded) if isinstance(image, str)}
            blank = np.zeros((*shape[:2], 3), np.uint8)
            pixels[shape] = decoding.with_channels(
                np.stack([blank if isinstance(p, str) else p for p in decoded]), shape[2]
            )
        yield InputBatch(names, [pixels[preprocessing.shape] for preprocessing in preprocessings], unreadable)
