"""`regcli explain`."""

from typing import Annotated

import typer


def explain(regularizer: Annotated[str | None, typer.Argument(help="Default: list them all.")] = None) -> None:
    """Say what a regularizer does, when it helps, and its usual values."""
    from regcli.cli.screen import Screen
    from regcli.regularizers import REGULARIZERS
    from regcli.reporting.reference import card

    if regularizer:
        Screen().table([regularizer, ""], card(regularizer))
    else:
        Screen().table(["regularizer", "what it does"], [(name, kind.card.does) for name, kind in REGULARIZERS.items()])
