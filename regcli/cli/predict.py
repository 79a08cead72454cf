"""`regcli predict`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.new_data import show_remarks, split_arguments
from regcli.cli.options import Device, Force, Json, Output, Source, Threshold
from regcli.errors import counted


def predict(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN... INPUT [KEY=VALUE]...",
            help="A run (several are averaged), then an image, a folder, a table or an .npz file. "
            "Overrides such as data.encoding=cp1251 change how a table is read.",
        ),
    ],
    output: Output = Path("predictions.csv"),
    threshold: Threshold = None,
    model: Source = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Write predictions for new inputs as CSV."""
    from regcli import api
    from regcli.cli.screen import Screen
    from regcli.store import outputs

    runs, source, overrides = split_arguments(arguments)
    loaded = api.load(*runs, model=model, device=device)
    if threshold is not None:
        loaded.set_threshold(threshold)
    outputs.PREDICTIONS.check(output, force, [source, *outputs.data_paths(run.config for run in loaded.results)])

    from regcli.inference.predictions import write_predictions

    written, screen = write_predictions(loaded, source, output, overrides), Screen(stderr=json)
    show_remarks(screen, written)
    averaged = f", the mean of {len(written.runs)} runs" if len(written.runs) > 1 else ""
    screen.line(f"Wrote {counted(written.inputs - len(written.skipped), 'prediction')} to {output}{averaged}")
    if json:
        print(written.model_dump_json(indent=1))
