"""The new folders that `--fresh` trains into, claimed so that an interrupted command finds them again."""

import itertools
import os
from contextlib import suppress
from pathlib import Path

from regcli.store import atomic

# This file marks a folder whose command has not ended. It holds the request and, while that runs, its process.
CLAIM_FILE = ".fresh"


class FreshFolders:
    """The folders of one command."""

    def __init__(self) -> None:
        self._claims: dict[Path, str] = {}

    def claim(self, path: Path, request: str) -> Path:
        """Return the folder that this request left unfinished, or else a new one: `path`, `path-2` and so on."""
        for number in itertools.count(1):
            folder = path if number == 1 else path.with_name(f"{path.name}-{number}")
            try:
                folder.mkdir(parents=True)
                break
            except FileExistsError:
                if _read_abandoned_request(folder) == request:
                    break
        self._claims[folder] = request
        atomic.write(folder / CLAIM_FILE, f"{request}\n{_identify_process(os.getpid())}")
        return folder

    def release(self, interrupted: bool) -> None:
        """End the command. If it was interrupted, the same request goes on in the same folders."""
        for folder, request in self._claims.items():
            with suppress(OSError):
                if interrupted:
                    atomic.write(folder / CLAIM_FILE, f"{request}\n")
                else:
                    (folder / CLAIM_FILE).unlink()
        self._claims.clear()


def drop_abandoned_claim(folder: Path) -> None:
    """Record that a command without `--fresh` has taken the folder over."""
    if _read_abandoned_request(folder) is not None:
        with suppress(OSError):
            (folder / CLAIM_FILE).unlink()


def _read_abandoned_request(folder: Path) -> str | None:
    """Return the request that claimed the folder, if its command is no longer running."""
    try:
        request, _, process = (folder / CLAIM_FILE).read_text().partition("\n")
        is_running = process and _identify_process(int(process.split()[0])) == process
    except (OSError, ValueError, IndexError):
        return None
    return None if is_running else request


def _identify_process(pid: int) -> str | None:
    """Return the process id with its start time, since ids are reused. Return None if the process has ended."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{pid} {process.create_time():.0f}"
    return None
