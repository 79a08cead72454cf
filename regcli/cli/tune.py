"""`regcli tune`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from regcli.cli.options import Arguments, Json, Margin, finish_study, open_request, with_training_options

Method = StrEnum("Method", ["guided", "twiddle", "grid", "random", "bayesian", "evolutionary"])


@with_training_options
def tune(
    arguments: Arguments = None,
    method: Annotated[Method, typer.Option(help="How to search.")] = Method.guided,
    trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Default: tune.trials, or 40; with --minutes, no limit. More trials extend a search.",
        ),
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="The most time that the whole command takes. Default: no limit.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Fresh runs of each of the best trials at the end. Default: 5."),
    ] = None,
    margin: Margin = None,
    json: Json = False,
    **where: Any,
) -> None:
    """Search for better settings, and say whether the gain is real."""
    from regcli import api

    with open_request(arguments, json, where, True) as asked:
        study = api.tune(
            asked.file,
            asked.overrides,
            method=method.value,
            trials=trials,
            minutes=minutes,
            seeds=seeds,
            margin=margin,
            **asked.where,
        )
    finish_study(asked.screen, study, json)
