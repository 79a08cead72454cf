"""The limit on how much data is read into memory."""

from pathlib import Path

from regcli import resources
from regcli.errors import UserError

COPIES = 4  # reading, parsing and scaling hold about this many copies of the data


def require_memory(path: Path, size: float) -> None:
    """Refuse a file whose content takes `size` bytes or more, if its working copies would not fit in memory."""
    limit = resources.memory() / COPIES
    if size > limit:
        raise UserError(
            f"{path} expands to at least {size / 1e9:,.1f} GB. The limit is a quarter of the memory, "
            f"which is {limit / 1e9:,.1f} GB here. Use fewer rows or columns, or a machine with more memory."
        )
