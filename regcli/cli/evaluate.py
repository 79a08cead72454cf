"""`regcli evaluate`."""

from typing import Annotated

import typer

from regcli.cli.new_data import show_remarks, split_arguments
from regcli.cli.options import Device, Json, Source, Threshold
from regcli.errors import counted


def evaluate(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... DATA [KEY=VALUE]...",
            help="A run (several are averaged), then labelled data in the form that it trained on. "
            "Overrides such as data.labels={SPELLING: CLASS} change how it is read.",
        ),
    ],
    threshold: Threshold = None,
    model: Source = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a run on new labelled data."""
    from regcli import api
    from regcli.analysis.metrics import format_score
    from regcli.cli.screen import Screen
    from regcli.reporting.sentences import metric_label, span

    runs, source, overrides = split_arguments(arguments)
    loaded = api.load(*runs, model=model, device=device)
    if threshold is not None:
        loaded.set_threshold(threshold)

    from regcli.inference import evaluation

    found, screen = evaluation.evaluate(loaded, source, overrides), Screen(stderr=json)
    show_remarks(screen, found)
    rows = [
        (
            metric_label(m, found.positive),
            format_score(m, score),
            span(m, found.low, found.high) if m == found.metric else "",
        )
        for m, score in found.scores.items()
    ]
    screen.table([counted(found.examples, "example"), "score", "95% interval"], rows, right=(1,))
    if json:
        print(found.model_dump_json(indent=1))
