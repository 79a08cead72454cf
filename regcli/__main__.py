"""The `regcli` program."""

import os

from regcli.cli import interrupts


def run() -> None:
    """Handle signals first, and only then import the commands."""
    try:
        interrupts.install_handlers()
        from regcli.cli.main import main

        main()
    except KeyboardInterrupt:
        os._exit(130)  # Nothing has been done yet.


if __name__ == "__main__":
    run()
