"""Atomic writes: a file is either complete or absent, whenever the process is killed."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PARTIAL_FILES = f".*.{'[0-9a-f]' * 8}.partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` only if the block ends without an error."""
    remove_abandoned_files(path.parent)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with ExitStack() as in_use:
            in_use.enter_context(_lock(partial))
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if sys.platform == "win32":
                in_use.close()  # Windows cannot rename an open file.
            partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_abandoned_files(folder: Path) -> None:
    """Remove the partial files that killed processes left in a folder. Those still being written stay."""
    for partial in folder.glob(PARTIAL_FILES):
        with suppress(OSError):
            if sys.platform == "win32":
                partial.unlink()  # This fails while the writer has the file open.
            else:
                with _lock(partial, required=True):
                    partial.unlink()


@contextmanager
def _lock(partial: Path, required: bool = False) -> Iterator[None]:
    """Mark a partial file as in use. The operating system lifts the mark however the process ends."""
    with partial.open("ab") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                if required:  # A writer goes on without the lock, since some file systems have none.
                    raise
        yield
