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
    from regcli.errors import UserError
    from regcli.regularizers import REGULARIZERS
    from regcli.reporting.reference import describe_regularizer
    from regcli.store.folder import is_run_or_study

    types = REGULARIZERS
    if config:
        types = load_regularizer_types(config)
    elif regularizer not in REGULARIZERS and Path("config.yaml").is_file() and not is_run_or_study(Path()):
        # A run folder never runs code by itself, so its config.yaml counts only if the user names it.
        try:
            types = load_regularizer_types(Path("config.yaml"))
        except UserError as error:
            Screen(stderr=True).line(f"The plugins of config.yaml are left out. {error}")
    if regularizer:
        Screen().table([regularizer, ""], describe_regularizer(regularizer, types))
    else:
        Screen().table(["regularizer", "what it does"], [(name, kind.card.does) for name, kind in types.items()])
