"""`regcli explain`."""

from pathlib import Path
from typing import Annotated

import typer


def explain(
    regularizer: Annotated[str | None, typer.Argument(help="Default: list them all.")] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Include the plugins of this config. Default: config.yaml, if it is here."),
    ] = None,
) -> None:
    """Say what a regularizer does, when it helps, and its usual values."""
    from regcli.cli.screen import Screen
    from regcli.config.load import load_regularizer_types
    from regcli.regularizers import REGULARIZERS
    from regcli.reporting.reference import describe_regularizer
    from regcli.store.folder import is_run_or_study

    # A run folder never runs code by itself, so its config.yaml counts only if the user names it.
    if not config and regularizer not in REGULARIZERS and Path("config.yaml").is_file() and not is_run_or_study(Path()):
        config = Path("config.yaml")
    types = load_regularizer_types(config) if config else REGULARIZERS
    if regularizer:
        Screen().table([regularizer, ""], describe_regularizer(regularizer, types))
    else:
        Screen().table(["regularizer", "what it does"], [(name, kind.card.does) for name, kind in types.items()])
