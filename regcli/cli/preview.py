"""`regcli preview`."""

from pathlib import Path

from regcli.cli.options import Arguments, Force, Output, parse_arguments


def preview(arguments: Arguments = None, output: Output = Path("preview.png"), force: Force = False) -> None:
    """Draw training images as the network sees them, with augmentation."""
    from regcli import api
    from regcli.cli.screen import Screen

    screen = Screen()
    api.preview(*parse_arguments(arguments, screen), output=output, force=force)
    screen.line(f"Wrote {output}")
