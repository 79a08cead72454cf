"""The limit on how much data is read into memory."""

from pathlib import Path

from regcli import resources
from regcli.errors import UserError


def require_memory(path: Path, size: float, copies: int = 4) -> None:
    """Refuse a file whose content takes `size` bytes or more, if its working copies would not fit in memory."""
    limit = resources.memory() / copies
    if size > limit:
        raise UserError(
            f"{path} expands to at least {size / 1e9:,.1f} GB. The limit is 1/{copies} of the memory, "
            f"which is {limit / 1e9:,.1f} GB here. Use fewer rows or columns, or a machine with more memory."
        )
