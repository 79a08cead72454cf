"""`regcli init`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Json, Output

MOST_COLUMNS = 100  # of one type, on screen


def init(
    data: Annotated[Path, typer.Argument(help="A folder of class folders, a table or an .npz file.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            show_default=False,
            help="Settings such as data.task=regression. They apply before the recipe is chosen.",
        ),
    ] = None,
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
    from regcli.config.load import parse_overrides
    from regcli.errors import listing
    from regcli.starter.config_file import write_starter

    starter = write_starter(data, target, output, force, parse_overrides(overrides or []))
    screen, dataset = Screen(stderr=json), starter.dataset
    Progress(screen).begin(starter.config, dataset)
    types = {column.name: column.kind for column in dataset.preprocessing.columns}
    if types:
        screen.line("Column types (data.types overrides them):")
    for kind in dict.fromkeys(types.values()):
        screen.line(f"  {kind}: {listing((name for name in types if types[name] == kind), MOST_COLUMNS)}", style="dim")
    for note in starter.notes:
        screen.line(note, style="yellow")
    screen.line(f"Wrote {output}. Next:")
    screen.command("regcli", "train", str(output))
    if json:
        document = {
            "output": str(output),
            "config": starter.config.document(),
            "examples": dataset.sizes,
            "types": types,
            "notes": dataset.notes + starter.notes,
            "findings": [finding.model_dump() for finding in dataset.findings],
        }
        print(dumps(document))
