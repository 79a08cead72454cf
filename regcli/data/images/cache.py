"""Decoded images, memory-mapped from the user's cache folder. Nothing is written beside the data.

An entry is a file of raw pixels and an index. The index is an .npz archive, which has checksums of its own, and it
holds a checksum for each block of the pixels. An entry that fails a check is built again.
"""

import json
import os
import random
import tempfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from platformdirs import user_cache_path

from regcli.data.examples import content_hash
from regcli.seeds import digest
from regcli.store import atomic
from regcli.store.folder import locked

VERSION = 3  # Raise this with any change to the layout, the decoding or the near-duplicate search.
BLOCK = 1 << 22  # bytes for each checksum
CHECKED_BLOCKS = 64  # A larger file is checked in full only if something has written to it.

Metadata = dict[str, Any]  # arrays, and values that JSON can hold
Decoder = Callable[[Metadata], Iterable[np.ndarray]]


@dataclass(frozen=True)
class CachedImages:
    pixels: np.ndarray  # (n, height, width, channels); one channel if every image is grey
    hashes: np.ndarray  # equal for equal images, whether a grey one is stored with one channel or three
    fingerprints: np.ndarray  # the `content_hash` of each image as it is stored
    metadata: Metadata  # whatever else the decoder recorded
    temporary: bool = False  # whether the cache could not be written, so that the next command decodes again


def cache_folder() -> Path:
    return Path(os.environ.get("REGCLI_CACHE") or user_cache_path("regcli"))


def stamp_files(files: Sequence[Path]) -> list[tuple[object, ...]]:
    """Return values that change whenever a file does. The change time moves even if the modification time is reset."""
    stamps: list[tuple[object, ...]] = []
    for file in files:
        try:
            status = file.stat()
            stamps.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            stamps.append((str(file), 0))
    return stamps


def cache_images(slot: object, stamp: object, decode: Decoder) -> CachedImages:
    """Return the images that `decode` yields, calling it only if `slot` has no intact entry with this `stamp`.

    A slot holds one entry, so changed data replaces its old pixels. Images go straight to disk, so any number fits.
    """
    folder, name = cache_folder() / "images" / digest(slot), digest(VERSION, stamp)
    pixels_file, index_file = folder / f"{name}.bytes", folder / f"{name}.npz"
    with ExitStack() as held:
        writable = _lock_if_writable(folder, held)
        if entry := _read_entry(pixels_file, index_file):
            return entry
        if not writable:
            with tempfile.TemporaryFile() as file:
                return _map_pixels(file, _write_pixels(decode, file), temporary=True)
        for stale in folder.glob("[!.]*"):
            stale.unlink()
        with atomic.replacing(pixels_file) as partial, partial.open("wb+") as file:
            index = _write_pixels(decode, file)
        _write_index(index_file, index | {"written": _stamp_pixels(pixels_file)})
        return _map_pixels(pixels_file, index)


def cache_array(slot: object, stamp: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array that `compute` returns, calling it only if `slot` has no intact one with this `stamp`."""
    file, stamp = cache_folder() / "images" / f"{digest(slot)}.npz", digest(VERSION, stamp)
    if (index := _read_index(file)) and index.get("stamp") == stamp:
        return index["array"]
    array = compute()
    with suppress(OSError):  # The array is only saved to spare the next command some time.
        _write_index(file, {"stamp": stamp, "array": array})
    return array


def _lock_if_writable(folder: Path, held: ExitStack) -> bool:
    try:
        held.enter_context(locked(folder))
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _stamp_pixels(file: Path) -> str:
    return digest(stamp_files([file]))


def _read_entry(pixels_file: Path, index_file: Path) -> CachedImages | None:
    """Return the stored entry, or None if it is absent or damaged."""
    if not (index := _read_index(index_file)):
        return None
    try:
        checksums = index["checksums"]
        blocks: Sequence[int] = range(len(checksums))
        if len(blocks) > CHECKED_BLOCKS and index["written"] == _stamp_pixels(pixels_file):
            blocks = sorted(random.Random().sample(blocks, CHECKED_BLOCKS))
        with pixels_file.open("rb") as file:
            intact = all(_checksum(file, block) == checksums[block] for block in blocks)
        return _map_pixels(pixels_file, index) if intact else None
    except (OSError, ValueError, KeyError):
        return None


def _checksum(file: IO[bytes], block: int) -> int:
    file.seek(block * BLOCK)
    return zlib.crc32(file.read(BLOCK))


def _read_index(file: Path) -> Metadata | None:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = dict(archive)
        return json.loads(arrays.pop("json").tobytes()) | arrays
    except Exception:  # A damaged archive raises many kinds of error.
        return None


def _write_index(file: Path, index: Metadata) -> None:
    arrays: Metadata = {key: value for key, value in index.items() if isinstance(value, np.ndarray)}
    text = json.dumps({key: value for key, value in index.items() if key not in arrays})
    with atomic.replacing(file) as partial, partial.open("wb") as stream:
        np.savez(stream, json=np.frombuffer(text.encode(), np.uint8), **arrays)


def _map_pixels(file: Path | IO[bytes], index: Metadata, temporary: bool = False) -> CachedImages:
    pixels = np.memmap(file, index["dtype"], "r", shape=tuple(index["shape"]))
    return CachedImages(np.asarray(pixels), index["hashes"], index["fingerprints"], index, temporary)


def _write_pixels(decode: Decoder, file: IO[bytes]) -> Metadata:
    """Write the images and return their index. They take one channel each until the first colour image arrives."""
    metadata: Metadata = {}
    hashes, grey_rows, channels = [], [], 1
    for row, image in enumerate(decode(metadata)):
        if image.shape[2] == 1 or _is_grey(image):
            image = image[..., :1]
            grey_rows.append(row)
        elif channels == 1:
            channels = 3
            _expand_to_colour(file, image.dtype)
        hashes.append(content_hash(image))
        file.write((image if image.shape[2] == channels else image.repeat(3, 2)).tobytes())
    size, shape = file.tell(), (len(hashes), *image.shape[:2], channels)
    file.flush()
    fingerprints = np.array(hashes, np.int64)
    for row in grey_rows if channels == 3 else ():
        file.seek(row * (size // len(hashes)))
        fingerprints[row] = content_hash(np.frombuffer(file.read(size // len(hashes)), np.uint8))
    return metadata | {
        "shape": shape,
        "dtype": image.dtype.name,
        "hashes": np.array(hashes, np.int64),
        "fingerprints": fingerprints,
        "checksums": [_checksum(file, block) for block in range(-(-size // BLOCK))],
    }


def _is_grey(image: np.ndarray) -> bool:
    return np.array_equal(image[..., 0], image[..., 1]) and np.array_equal(image[..., 0], image[..., 2])


def _expand_to_colour(file: IO[bytes], dtype: np.dtype) -> None:
    """Repeat each value in the file three times. Working from the end overwrites nothing that is still to be read."""
    size = file.tell()
    for start in reversed(range(0, size, BLOCK)):
        file.seek(start)
        values = np.frombuffer(file.read(min(BLOCK, size - start)), dtype)
        file.seek(3 * start)
        file.write(values.repeat(3).tobytes())
    file.seek(3 * size)
