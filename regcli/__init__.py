"""Find out whether a network overfits, why, and which regularizer really helps."""

from typing import TYPE_CHECKING, Any

from regcli.errors import UserError

if TYPE_CHECKING:
    from regcli.api import ablate, compare, diagnose, evaluate, load, preview, report, sweep, train, tune
    from regcli.regularizers.base import Regularizer

__version__ = "0.2.0"
__all__ = [
    "Regularizer",
    "UserError",
    "ablate",
    "compare",
    "diagnose",
    "evaluate",
    "load",
    "preview",
    "report",
    "sweep",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that `regcli --help` need not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module 'regcli' has no attribute '{name}'")
    if name == "Regularizer":
        from regcli.regularizers.base import Regularizer

        return Regularizer
    from regcli import api

    return getattr(api, name)
