"""`regcli ablate`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from regcli.cli.options import Arguments, Json, Margin, finish_study, open_request, with_training_options

Split = StrEnum("Split", ["val", "test"])


@with_training_options
def ablate(
    arguments: Arguments = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            metavar="M",
            help="Add runs until the verdicts are settled, for up to about this long on two cores. Default: 1.",
        ),
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Train each setting exactly N times; with --minutes, at least N times."),
    ] = None,
    split: Annotated[
        Split, typer.Option(help="The data to score on. Choose on val; use test only to report.")
    ] = Split.val,
    margin: Margin = None,
    json: Json = False,
    **where: Any,
) -> None:
    """Measure what each regularizer adds, alone and on top of the others."""
    from regcli import api

    with open_request(arguments, json, where) as asked:
        study = api.ablate(
            asked.file,
            asked.overrides,
            seeds=seeds,
            minutes=minutes,
            split="test" if split == Split.test else "val",
            margin=margin,
            **asked.where,
        )
    finish_study(asked.screen, study, json)
