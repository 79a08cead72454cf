"""`regcli evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Device, Json, Source, run_paths
from regcli.errors import counted


def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN... DATA",
            help="A run (several are averaged), then labelled data in the form that it trained on.",
        ),
    ],
    model: Source = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a run on new labelled data."""
    from regcli import api
    from regcli.analysis.metrics import formatted
    from regcli.cli.screen import Screen
    from regcli.reporting.sentences import metric_name, span

    loaded = api.load(*run_paths(paths), model=model, device=device)

    from regcli.inference import predictions

    found, screen = predictions.evaluate(loaded, paths[-1]), Screen(stderr=json)
    for note in (*found.notes, *(f"Left out {item.input}: {item.reason}" for item in found.skipped[:20])):
        screen.line(note, style="yellow")
    rows = [
        (metric_name(m), formatted(m, score), span(m, found.low, found.high) if m == found.metric else "")
        for m, score in found.scores.items()
    ]
    screen.table([counted(found.examples, "example"), "score", "95% interval"], rows, right=(1,))
    if json:
        print(found.model_dump_json(indent=1))
