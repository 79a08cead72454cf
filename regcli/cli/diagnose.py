"""`regcli diagnose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from regcli.cli.options import Json, open_request, with_training_options
from regcli.errors import UserError, counted

if TYPE_CHECKING:
    from regcli.cli.screen import Screen
    from regcli.store.diagnosis import DiagnosisFindings

SHOWN_OPTIONS, SHOWN_SUSPECTS, SHOWN_COLUMNS = 5, 2, 4


@with_training_options
def diagnose(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG, RUN or LOG] [KEY=VALUE]...",
            show_default=False,
            help="A YAML file (default: config.yaml) or a run's folder, then overrides. Or another tool's log.",
        ),
    ] = None,
    minutes: Annotated[float, typer.Option(metavar="M", help="The most time that the whole command takes.")] = 2.0,
    json: Json = False,
    **where: Any,
) -> None:
    """Find out by experiment why a model does badly, and what would help."""
    from regcli import api
    from regcli.cli.log_diagnosis import show_log_diagnosis
    from regcli.cli.screen import Screen
    from regcli.data.logs import is_log
    from regcli.store.diagnosis import DiagnosisFindings

    if arguments and is_log(arguments[0]):
        if len(arguments) > 1:
            raise UserError(f"{arguments[0]} is a training log, which takes no further arguments. Give one log.")
        screen, found = Screen(stderr=json), api.diagnose(arguments[0])
    else:
        with open_request(arguments, json, where, searching=True) as asked:
            screen, found = asked.screen, api.diagnose(asked.file, asked.overrides, minutes=minutes, **asked.where)
    if isinstance(found, DiagnosisFindings):
        _show_diagnosis(screen, found)
    else:
        show_log_diagnosis(screen, found)
    if json:
        print(found.model_dump_json(indent=1))


def _show_diagnosis(screen: "Screen", found: "DiagnosisFindings") -> None:
    from regcli.cli.screen import text, verdict
    from regcli.cli.studies import show_table
    from regcli.reporting import diagnosis as words
    from regcli.store.diagnosis import SUSPECTS_FILE

    screen.line()
    screen.line(text("Diagnosis: ", "bold"), verdict(found.verdict), f". {words.describe_scores(found)}")
    if subset := words.describe_subset(found):
        screen.line(subset, style="yellow")
    for heading, sentence in words.describe_causes(found):
        screen.bullet(text(heading, "bold"), f": {sentence}")
    screen.line()
    if found.options:
        table = words.options_table(found, SHOWN_OPTIONS)
        show_table(screen, table)
        if remarks := " ".join(filter(None, [table.footnote, *words.describe_untried(found)])):
            screen.line(remarks, style="dim")
        screen.line()
    elif untried := words.describe_untried(found):
        screen.line(" ".join(untried), style="dim")
    for heading, answer in words.describe_measurements(found, SHOWN_SUSPECTS, SHOWN_COLUMNS):
        screen.line(text(f"{heading}: ", "bold"), answer)
    screen.line(text("Advice: ", "bold"), words.describe_recommendation(found))
    if found.recommended:
        screen.command("regcli", "train", found.config)
    suspects = f", with {SUSPECTS_FILE}" if found.suspects else ""
    screen.line(
        f"{counted(found.runs, 'run')} in {found.seconds:.0f} s. Saved in {Path(found.path)}{suspects}", style="dim"
    )
