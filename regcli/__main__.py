"""The `regcli` program."""

from regcli.cli import interrupts


def run() -> None:
    """Handle signals first, and only then import the commands."""
    try:
        interrupts.install_handlers()
        from regcli.cli.main import main

        main()
    except KeyboardInterrupt:
        interrupts.begin_exit()
        raise SystemExit(130) from None


if __name__ == "__main__":
    run()
