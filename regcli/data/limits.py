"""The limit on how much data is read into memory."""

import sys
from pathlib import Path

from regcli import resources
from regcli.errors import UserError


def require_memory(path: Path, size: float, copies: int = 4) -> None:
    """Refuse a file whose content takes `size` bytes or more, if its working copies would not fit in memory."""
    limit = _usable_memory() / copies
    if size > limit:
        raise UserError(
            f"{path} expands to at least {size / 1e9:,.1f} GB. The limit is 1/{copies} of the memory, "
            f"which is {limit / 1e9:,.1f} GB here. Use fewer rows or columns, or a machine with more memory."
        )


def _usable_memory() -> int:
    """Return the memory of the machine or container, or the limit of `ulimit -v` if that is lower."""
    if sys.platform == "win32":
        return resources.memory()
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return resources.memory() if cap == resource.RLIM_INFINITY else min(cap, resources.memory())
