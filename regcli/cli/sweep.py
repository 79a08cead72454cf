"""`regcli sweep`."""

import re
from typing import Annotated, Any

import typer

from regcli.cli.options import (
    Json,
    Margin,
    StudySeeds,
    finish_study,
    open_request,
    with_training_options,
)
from regcli.errors import UserError


@with_training_options
def sweep(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[CONFIG] KEY=V1,V2,... [KEY=VALUE]...",
            help="A YAML file, the values to try, such as model.width=8,32,128, and any overrides.",
        ),
    ],
    seeds: StudySeeds = None,
    margin: Margin = None,
    json: Json = False,
    **where: Any,
) -> None:
    """Draw training and validation error along one setting."""
    from regcli import api
    from regcli.config.data import VERBATIM_KEYS
    from regcli.config.load import parse_value

    overrides = [argument for argument in arguments if argument.partition("=")[0] not in VERBATIM_KEYS]
    lists = [argument for argument in overrides if re.fullmatch(r"[\w.]+=[^\[{].*,.*", argument)]
    if len(lists) != 1:
        raise UserError("Give one setting with several values, such as model.width=8,32,128.")
    key, _, values = lists[0].partition("=")
    rest = [argument for argument in arguments if argument != lists[0]]
    with open_request(rest, json, where) as asked:
        study = api.sweep(
            asked.file, key, parse_value(key, f"[{values}]"), asked.overrides, seeds=seeds, margin=margin, **asked.where
        )
    finish_study(asked.screen, study, json)
