"""`regcli report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Force, Output

FigureFormat = StrEnum("FigureFormat", ["svg", "png"])


def report(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH...",
            show_default=False,
            help="Runs, studies, folders of them, or training logs. Default: runs.",
        ),
    ] = None,
    output: Output = Path("report.html"),
    figures: Annotated[Path | None, typer.Option(metavar="DIR", help="Also save each figure in this folder.")] = None,
    figure_format: Annotated[
        FigureFormat, typer.Option("--format", help="The file format of the saved figures.")
    ] = FigureFormat.svg,
    force: Force = False,
) -> None:
    """Write one self-contained HTML page."""
    from regcli import api
    from regcli.cli.screen import Screen

    screen = Screen()
    for problem in api.report(
        *paths or (), output=output, figures=figures, figure_format=figure_format.value, force=force
    ):
        screen.line(f"Left out: {problem}", style="yellow")
    screen.line(f"Wrote {output}")
