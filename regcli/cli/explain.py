"""`regcli explain`."""

from pathlib import Path
from typing import Annotated

import typer


def explain(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME", show_default=False, help="Such as dropout, overfitting or twiddle. Default: list them all."
        ),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Include the plugins of this config. Default: config.yaml, if it is here."),
    ] = None,
) -> None:
    """Describe a regularizer, a verdict, a cause or a search method."""
    from regcli.cli.screen import Screen, text
    from regcli.config.load import load_regularizer_types
    from regcli.errors import UserError
    from regcli.regularizers import REGULARIZERS
    from regcli.reporting.glossary import GLOSSARY, TOPICS
    from regcli.reporting.reference import describe_topic
    from regcli.store.folder import is_run_or_study

    topic, types = " ".join(words or ()), REGULARIZERS
    is_built_in = topic in REGULARIZERS or topic in GLOSSARY
    if config:
        types = load_regularizer_types(config)
    elif not is_built_in and Path("config.yaml").is_file() and not is_run_or_study(Path()):
        # A run folder never runs code by itself, so its config.yaml counts only if the user names it.
        try:
            types = load_regularizer_types(Path("config.yaml"))
        except UserError as error:
            Screen(stderr=True).line(f"The plugins of config.yaml are left out. {error}")
    screen = Screen()
    if topic:
        name, rows = describe_topic(topic, types)
        screen.table([name, ""], rows)
        return
    screen.table(["regularizer", "what it does"], [(name, kind.card.does) for name, kind in types.items()])
    for title, entries in TOPICS.items():
        screen.line()
        screen.line(text(f"{title}: ", "bold"), ", ".join(entries))
