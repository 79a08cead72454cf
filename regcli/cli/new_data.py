"""What `predict` and `evaluate` share: their arguments, and their remarks on the data."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regcli.errors import UserError

if TYPE_CHECKING:
    from regcli.cli.screen import Screen
    from regcli.inference.evaluation import Evaluation
    from regcli.inference.predictions import Written

MOST_SKIPPED = 20


def split_arguments(arguments: list[str]) -> tuple[list[Path], Path, dict[str, Any]]:
    """Return the runs, the data and the overrides."""
    from regcli.config.load import parse_overrides

    overrides = [word for word in arguments if re.match(r"[\w.]+=", word) and not Path(word[:250]).exists()]
    paths = [Path(word) for word in arguments if word not in overrides]
    if len(paths) < 2:
        raise UserError("Give a run, and then the data.")
    return paths[:-1], paths[-1], parse_overrides(overrides)


def show_remarks(screen: Screen, report: Written | Evaluation) -> None:
    for note in report.notes:
        screen.line(note, style="dim")
    for finding in report.findings:
        screen.line(finding.text, style="yellow")
    for item in report.skipped[:MOST_SKIPPED]:
        screen.line(f"No prediction for {item.input}: {item.reason}", style="yellow")
    if len(report.skipped) > MOST_SKIPPED:
        screen.line(f"--json names {len(report.skipped) - MOST_SKIPPED:,} more such inputs.", style="yellow")
