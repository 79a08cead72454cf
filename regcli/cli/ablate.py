"""`regcli ablate`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from regcli.cli.options import Arguments, Json, Margin, StudySeeds, finish_study, open_request, with_training_options

Split = StrEnum("Split", ["val", "test"])


@with_training_options
def ablate(
    arguments: Arguments = None,
    seeds: StudySeeds = None,
    split: Annotated[
        Split, typer.Option(help="The data to score on. Choose on val; use test only to report.")
    ] = Split.val,
    margin: Margin = None,
    json: Json = False,
    **where: Any,
) -> None:
    """Measure what each regularizer is worth, alone and left out."""
    from regcli import api

    with open_request(arguments, json, where) as asked:
        study = api.ablate(
            asked.file,
            asked.overrides,
            seeds=seeds,
            split="test" if split == Split.test else "val",
            margin=margin,
            **asked.where,
        )
    finish_study(asked.screen, study, json)
