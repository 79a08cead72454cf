"""The arguments and options that several commands share.

Each command imports what it needs when it runs, so that `--help` stays quick.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from regcli.api import Where
    from regcli.cli.screen import Screen
    from regcli.store.studies import Study


Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG] [KEY=VALUE]...",
        show_default=False,
        help="A YAML file (default: config.yaml, else the quickstart), then overrides such as train.epochs=5.",
    ),
]
Runs = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the runs.")]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=4096, metavar="N", help="How many runs train at once. Default: one per core, or per GPU."),
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on this Ray cluster; `local` starts a private one.")
]
Resources = Annotated[
    str | None,
    typer.Option(
        metavar="cpu=N,gpu=SHARE",
        help="What each run requests from the cluster. Default: one CPU, and one GPU if there are any.",
    ),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Train into a new folder, even if this was trained before.")]
Tensorboard = Annotated[
    bool, typer.Option("--tensorboard", help="Also log the curves for TensorBoard, in each run's folder.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, and everything else on standard error.")]
StudySeeds = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="How many runs each config gets. Default: 5. On small data, these are 5 cross-validation folds.",
    ),
]
Margin = Annotated[
    float | None,
    typer.Option(
        min=0,
        metavar="SIZE",
        help="The largest difference that is negligible, in the metric's units. Default: 0.01, or 2% of an error.",
    ),
]
Trained = Annotated[
    list[Path],
    typer.Argument(metavar="RUN...", help="A run or a study. Several runs, or a folder of seeds, are averaged."),
]
Source = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="FILE.py:FUNCTION",
        help="Needed for a run on your own network: a run folder never runs code by itself.",
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Let --output replace a file that regcli did not write.")]
Threshold = Annotated[
    float | None,
    typer.Option(metavar="P", help="Predict the positive class from this probability on. Default: as training chose."),
]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]


@dataclass(frozen=True)
class Request:
    """A parsed command line."""

    file: Path | None
    overrides: dict[str, Any]
    screen: "Screen"
    where: "Where"


def parse_arguments(arguments: list[str] | None, screen: "Screen") -> tuple[Path | None, dict[str, Any]]:
    """Return the config file and the overrides, and print which config is used."""
    from regcli.config.load import QUICKSTART, default_file, parse_overrides

    arguments = list(arguments or ())
    file = None
    if arguments and ("=" not in arguments[0] or Path(arguments[0][:250]).is_file()):
        file = Path(arguments.pop(0))
    used = file or default_file()
    screen.line(
        "Config: the packaged quickstart (there is no config.yaml here)" if used == QUICKSTART else f"Config: {used}",
        style="bold",
    )
    return file, parse_overrides(arguments)


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**where` with the options that all training commands share, so that typer sees them."""

    def shared(
        runs: Runs = Path("runs"),
        device: Device = "auto",
        workers: Workers = None,
        cluster: Cluster = None,
        resources: Resources = None,
        fresh: Fresh = False,
        tensorboard: Tensorboard = False,
    ) -> None: ...

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "where"]
    command.__signature__ = Signature([*own, *signature(shared).parameters.values()])  # type: ignore[attr-defined]
    command.__annotations__ |= shared.__annotations__
    return command


@contextmanager
def open_request(arguments: list[str] | None, json: bool, where: Any, searching: bool = False) -> Iterator[Request]:
    from regcli.cli.progress import Progress
    from regcli.cli.screen import Screen

    screen = Screen(stderr=json)
    with Progress(screen, searching) as progress:
        yield Request(*parse_arguments(arguments, screen), screen, {**where, "watcher": progress})


def finish_study(screen: "Screen", study: "Study", json: bool) -> None:
    from regcli.cli.studies import show_study

    show_study(screen, study)
    if json:
        print(study.model_dump_json(indent=1))
    raise typer.Exit(0 if study.status == "done" else 1)
