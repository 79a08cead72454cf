"""`regcli predict`."""

from pathlib import Path
from typing import Annotated

import typer

from regcli.cli.options import Device, Force, Json, Output, Source, run_paths
from regcli.errors import counted


def predict(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN... INPUT",
            help="A run (several are averaged), then an image, a folder, a table or an .npz file.",
        ),
    ],
    output: Output = Path("predictions.csv"),
    model: Source = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Write predictions for new inputs as CSV."""
    from regcli import api
    from regcli.cli.screen import Screen
    from regcli.store import outputs

    loaded = api.load(*run_paths(paths), model=model, device=device)
    outputs.PREDICTIONS.check(output, force, [paths[-1], *outputs.data_paths(run.config for run in loaded.results)])

    from regcli.inference.predictions import write_predictions

    written, screen = write_predictions(loaded, paths[-1], output), Screen(stderr=json)
    for item in written.skipped[:20]:
        screen.line(f"No label for {item.input}: {item.reason}", style="yellow")
    averaged = f", the mean of {len(written.runs)} runs" if len(written.runs) > 1 else ""
    screen.line(f"Wrote {counted(written.inputs - len(written.skipped), 'prediction')} to {output}{averaged}")
    if json:
        print(written.model_dump_json(indent=1))
