"""New images, decoded as each run's training images were."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.images import files
from regcli.data.images.decoding import Decoded, Decoding, with_channels
from regcli.data.images.deep_pixels import stretch_bytes
from regcli.data.images.normalization import BYTE_RANGE
from regcli.errors import UserError
from regcli.inference.input_batch import InputBatch
from regcli.store.preprocessing import Preprocessing


def read_images(path: Path, data: Data, preprocessings: Sequence[Preprocessing], length: int) -> Iterator[InputBatch]:
    """Return the images of a file, folder or table of file names, in batches of `length`."""
    require_decodable(data, preprocessings[0])
    paths = list_image_files(path, data)
    return batch_images(list(map(str, paths)), lambda decoding: decoding.decode_all(paths), preprocessings, length)


def require_decodable(data: Data, preprocessing: Preprocessing) -> None:
    if data.source == "arrays" and preprocessing.pixel_range != BYTE_RANGE:
        raise UserError(
            "This run was trained on arrays with their own range of values. Give an .npz file with x, or from Python "
            "an array or a tensor, transformed as the training images were."
        )


def list_image_files(path: Path, data: Data) -> list[Path]:
    if path.is_dir():
        if not (found := list(files.walk(path))):
            raise UserError(f"{path} holds no images.")
        return found
    if files.is_image_name(path.name):
        return [path]
    from regcli.data.images.table_files import find_files
    from regcli.data.tables.grids import TABLE_SUFFIXES
    from regcli.data.tables.source import open_table

    if not path.name.lower().endswith(TABLE_SUFFIXES):
        return [path]
    return find_files(open_table(path, data, []), data).files


def batch_images(
    all_names: list[str],
    decode: Callable[[Decoding], Iterator[Decoded]],
    preprocessings: Sequence[Preprocessing],
    length: int,
) -> Iterator[InputBatch]:
    decodings = [
        Decoding(p.shape[0], p.shape[1], deep=p.pixel_range != BYTE_RANGE, center_crop=p.center_crop)
        for p in preprocessings
    ]
    streams = {decoding: decode(decoding) for decoding in decodings}
    for start in range(0, len(all_names), length):
        names = all_names[start : start + length]
        decoded = {decoding: [next(stream) for _ in names] for decoding, stream in streams.items()}
        unreadable = {
            name: image.problem for images in decoded.values() for name, image in zip(names, images) if image.problem
        }
        xs = [_stack(decoded[decoding], preprocessing) for decoding, preprocessing in zip(decodings, preprocessings)]
        yield InputBatch(names, xs, unreadable)


def _stack(images: list[Decoded], preprocessing: Preprocessing) -> np.ndarray:
    x = np.array([with_channels(image.pixels, preprocessing.shape[2]) for image in images])
    if preprocessing.pixel_range != BYTE_RANGE:
        eight_bit = [not image.deep for image in images]
        x[eight_bit] = stretch_bytes(x[eight_bit], preprocessing.pixel_range)
    return x
