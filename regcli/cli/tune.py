"""`regcli tune`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from regcli.cli.options import Arguments, Json, Margin, finish_study, open_request, with_training_options

Method = StrEnum("Method", ["twiddle", "grid", "random", "bayesian", "evolutionary"])


@with_training_options
def tune(
    arguments: Arguments = None,
    method: Annotated[Method, typer.Option(help="How to search.")] = Method.twiddle,
    trials: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Default: tune.trials, or 40. A larger number extends a search."),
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
            asked.file, asked.overrides, method=method.value, trials=trials, seeds=seeds, margin=margin, **asked.where
        )
    finish_study(asked.screen, study, json)
