"""Decoded images as memory-mapped bytes in the user's cache folder. Nothing is written beside the data."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from platformdirs import user_cache_path

from regcli.data.examples import content_hash
from regcli.seeds import digest
from regcli.store import atomic
from regcli.store.folder import locked

VERSION = 1  # of the layout and of the decoding


@dataclass(frozen=True)
class CachedImages:
    pixels: np.ndarray  # (n, height, width, channels) bytes
    hashes: np.ndarray
    facts: dict[str, Any]  # whatever else the decoder found


def cache_folder() -> Path:
    return Path(os.environ.get("REGCLI_CACHE") or user_cache_path("regcli"))


def stamps(files: Sequence[Path]) -> list[tuple[object, ...]]:
    """Changes whenever a file does: the change time moves even if a copy restores the modification time."""
    found: list[tuple[object, ...]] = []
    for file in files:
        try:
            status = file.stat()
            found.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            found.append((str(file), 0))
    return found


def cached(slot: object, stamp: object, decode: Callable[[dict[str, Any]], Iterable[np.ndarray]]) -> CachedImages:
    """The images that `decode` yields, which is called only if `slot` holds none with this `stamp`.

    A slot holds one entry, so changed data replaces its old bytes. Images go straight to disk, so any number fits.
    """
    folder, name = cache_folder() / "images" / digest(slot), digest(VERSION, stamp)
    pixels_file, facts_file = folder / f"{name}.bytes", folder / f"{name}.json"
    with locked(folder):
        try:
            return _open(pixels_file, facts_file)
        except (OSError, ValueError, KeyError):
            for stale in (*folder.glob("*.bytes"), *folder.glob("*.json")):
                stale.unlink()
        facts: dict[str, Any] = {}
        with atomic.replacing(pixels_file) as partial, partial.open("wb+") as file:
            shape, hashes = _write(decode(facts), file)
        atomic.write(facts_file, json.dumps({"shape": shape, "hashes": hashes, "facts": facts}))
        return _open(pixels_file, facts_file)


def _open(pixels_file: Path, facts_file: Path) -> CachedImages:
    stored = json.loads(facts_file.read_bytes())
    pixels = np.memmap(pixels_file, np.uint8, "r", shape=tuple(stored["shape"]))
    return CachedImages(np.asarray(pixels), np.array(stored["hashes"], np.int64), stored["facts"])


def _write(images: Iterable[np.ndarray], file: BinaryIO) -> tuple[list[int], list[int]]:
    hashes, grey = [], True
    for image in images:
        file.write(image.tobytes())
        is_grey = bool((image == image[..., :1]).all())
        hashes.append(content_hash(image[..., :1] if is_grey else image))
        grey &= is_grey
    height, width, channels = image.shape
    if grey and channels > 1:  # keep one channel, in place: writing never overtakes reading
        block = 1 << 22
        for start in range(0, len(hashes) * height * width, block):
            file.seek(start * channels)
            kept = file.read(block * channels)[::channels]
            file.seek(start)
            file.write(kept)
        file.truncate()
    return [len(hashes), height, width, 1 if grey else channels], hashes
