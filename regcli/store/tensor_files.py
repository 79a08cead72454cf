"""Checksums of safetensors files, computed without loading a tensor library.

A file's only metadata is `crc32`, which covers the name and the bytes of each tensor in the order of the names.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

QUICK_CHECK_BYTES = 2_000_000  # A quick check reads a smaller file in full, and samples a larger one.
SAMPLES, SAMPLE_BYTES = 32, 4096
BLOCK_BYTES = 1 << 24


@dataclass(frozen=True)
class _Header:
    checksum: str | None
    spans: dict[str, tuple[int, int]]  # the start and end of each tensor in the file


def compute_checksum(tensors: Iterable[tuple[str, bytes | memoryview]]) -> str:
    """Return the checksum of (name, bytes) pairs."""
    checksum = 0
    for name, content in sorted(tensors, key=lambda pair: pair[0]):
        checksum = zlib.crc32(content, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"


def verify(path: Path, quick: bool = False) -> bool:
    """Raise ValueError if the file is cut short or altered. Return whether it has a checksum.

    With `quick`, a large file is read in full only if a sample of it is all zeros.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        header = _read_header(file, size)
        if header.checksum is None:
            return False
        if quick and size > QUICK_CHECK_BYTES and not _has_zeroed_sample(file, size):
            return True
        checksum = 0
        for name, (start, end) in sorted(header.spans.items()):
            checksum = zlib.crc32(name.encode(), checksum)
            file.seek(start)
            for position in range(start, end, BLOCK_BYTES):
                checksum = zlib.crc32(file.read(min(BLOCK_BYTES, end - position)), checksum)
    if f"{checksum:08x}" != header.checksum:
        raise ValueError("its checksum does not match")
    return True


def _read_header(file: BinaryIO, size: int) -> _Header:
    length = int.from_bytes(file.read(8), "little")
    data_start = 8 + length
    try:
        entries = json.loads(file.read(min(length, size)))
        checksum = entries.pop("__metadata__", {}).get("crc32")
        offsets = {name: entry["data_offsets"] for name, entry in entries.items()}
        spans = {name: (data_start + int(start), data_start + int(end)) for name, (start, end) in offsets.items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError("its header cannot be read") from None
    if max((end for _, end in spans.values()), default=data_start) != size:
        raise ValueError("it has the wrong size")
    return _Header(checksum, spans)


def _has_zeroed_sample(file: BinaryIO, size: int) -> bool:
    for number in range(1, SAMPLES + 1):
        file.seek(size * number // SAMPLES - SAMPLE_BYTES)
        if not any(file.read(SAMPLE_BYTES)):
            return True
    return False
