"""The list of commands, and the exit status for each way that a command can end."""

import errno
import gc
import os
import sys
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

import regcli
from regcli.cli import (
    ablate,
    compare,
    diagnose,
    evaluate,
    explain,
    export,
    init,
    interrupts,
    predict,
    preview,
    report,
    schema,
    sweep,
    train,
    tune,
)
from regcli.errors import UserError, UserErrors, is_interrupt
from regcli.escaping import printable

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
    diagnose.diagnose,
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
    gc.set_threshold(50_000)  # By default, garbage collection takes a tenth of the time to import torch.
    interrupts.install_handlers()
    for stream in (sys.stdout, sys.stderr):
        # On Windows, a pipe would otherwise get the local code page, which cannot hold every name.
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")  # type: ignore[union-attr]
    try:
        status = _run_command()
        was_interrupted = interrupts.begin_exit()
    except BaseException as error:
        if not (was_interrupted := interrupts.begin_exit() or is_interrupt(error)):
            raise
    if was_interrupted:
        print("Interrupted. Run the same command to resume from the last checkpoint.", file=sys.stderr)
        status = 130
    # Ray cleans up at a normal exit. After an interrupt inside `exec`, a normal exit would change the status.
    if "ray" in sys.modules or not (was_interrupted or "torch" in sys.modules):
        sys.exit(status)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # Everything is saved, and unloading torch would take half a second.


def _run_command() -> int:
    """Run the command, print its error if it has one, and return the exit status."""
    try:
        app(prog_name="regcli")
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except UserError as error:
        if is_interrupt(error):
            raise
        for message in error.args if isinstance(error, UserErrors) else [str(error)]:
            _print_error(message)
        return 2
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += " Free some space and run the same command again to resume."
        _print_error(message)
        return 1
    return 0


def _print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
