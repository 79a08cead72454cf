"""`regcli init`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Json, Output


def init(
    data: Annotated[Path, typer.Argument(help="A folder of class folders, a table or an .npz file.")],
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column to predict. Default: a stated guess.")
    ] = None,
    output: Output = Path("config.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    json: Json = False,
) -> None:
    """Write a good, commented config for a folder or table."""
    from json import dumps

    from regcli.cli.progress import Progress
    from regcli.cli.screen import Screen
    from regcli.starter.config_file import write_starter

    starter, screen = write_starter(data, target, output, force), Screen(stderr=json)
    Progress(screen).begin(starter.config, starter.dataset)
    for note in starter.notes:
        screen.line(note, style="yellow")
    screen.line(f"Wrote {output}. Next:")
    screen.command("regcli", "train", str(output))
    if json:
        print(
            dumps(
                {
                    "output": str(output),
                    "config": starter.config.document(),
                    "examples": starter.dataset.sizes,
                    "notes": starter.dataset.notes + starter.notes,
                }
            )
        )
