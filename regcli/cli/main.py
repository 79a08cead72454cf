"""The program's entry point: its commands, and what each kind of ending exits with."""

import errno
import gc
import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

import regcli
from regcli.cli import (
    ablate,
    compare,
    evaluate,
    explain,
    export,
    init,
    predict,
    preview,
    report,
    schema,
    sweep,
    train,
    tune,
)
from regcli.errors import UserError

# Plain help is several times quicker to print than Rich's.
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    init.init,
    train.train,
    ablate.ablate,
    sweep.sweep,
    tune.tune,
    compare.compare,
    report.report,
    preview.preview,
    predict.predict,
    evaluate.evaluate,
    export.export,
    explain.explain,
    schema.schema,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"regcli {regcli.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find out whether a network overfits, why, and which regularizer really helps.

    Start with `regcli train`, which runs a quickstart, or with `regcli init YOUR_DATA`.
    """


def main() -> NoReturn:
    gc.set_threshold(50_000)  # the default spends a tenth of torch's import on collections
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = 0
    try:
        app(prog_name="regcli")
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except KeyboardInterrupt:
        status = 130
    except UserError as error:
        status = _failed(str(error), 2)
    except OSError as error:
        fix = (
            " Free some space and run the same command again; it resumes."
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            else ""
        )
        status = _failed(f"{error.filename}: {error.strerror}.{fix}" if error.filename else f"{error}.{fix}", 1)
    if status == 130:
        print("Interrupted. The same command goes on from the last checkpoint.", file=sys.stderr)
    if "torch" not in sys.modules or "ray" in sys.modules:
        sys.exit(status)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # all is saved, and taking torch's modules apart would add half a second


def _failed(message: str, status: int) -> int:
    from regcli.escaping import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    return status
