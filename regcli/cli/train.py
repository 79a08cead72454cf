"""`regcli train`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from regcli.cli.options import (
    Arguments,
    Json,
    open_request,
    with_training_options,
)


@with_training_options
def train(
    arguments: Arguments = None,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Train this many seeds, counting up from the config's.")
    ] = 1,
    json: Json = False,
    **where: Any,
) -> None:
    """Train a network, keep its best weights, and diagnose the run."""
    from regcli import api
    from regcli.config.load import format_override

    with open_request(arguments, json, where) as request:
        results = api.train(request.file, request.overrides, seeds=seeds, **request.where)

    def make_command(changes: dict[str, Any]) -> list[str]:
        """Return the words of this command with further overrides."""
        kept = [
            argument
            for argument in arguments or ()
            if not any(re.match(rf"{re.escape(key)}[=.]", argument) for key in changes)
        ]
        options = {
            "--seeds": (seeds, 1),
            "--runs": (where["runs"], Path("runs")),
            "--device": (where["device"], "auto"),
        }
        given = [word for name, (value, default) in options.items() if value != default for word in (name, str(value))]
        return ["regcli", "train", *kept, *(format_override(*change) for change in changes.items()), *given]

    from regcli.cli.results import show_results

    show_results(request.screen, results, make_command)
    if json:
        print(f"[{', '.join(result.model_dump_json(indent=1) for result in results)}]")
    raise typer.Exit(0 if any(result.status == "done" for result in results) else 1)
