"""`regcli compare`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Force, Json, Margin


def compare(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", show_default=False, help="Runs, studies, or folders of them. Default: runs."),
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Also show test scores. The ranking never uses them.")] = False,
    margin: Margin = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Also write the table to a .csv or .md file.")
    ] = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Rank runs, show what differs, say whether it is more than noise."""
    from regcli import api
    from regcli.cli.screen import Screen
    from regcli.cli.studies import show_comparison

    comparison = api.compare(*paths or (), margin=margin, test=test, output=output, force=force)
    show_comparison(Screen(stderr=json), comparison)
    if json:
        print(comparison.model_dump_json(indent=1))
