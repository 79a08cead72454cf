"""What `regcli diagnose LOG` prints."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from regcli.cli.chart import chart
from regcli.cli.screen import Screen, text, verdict
from regcli.escaping import printable

if TYPE_CHECKING:
    from rich.text import Text

    from regcli.studies.log_diagnosis import LogCurve, LogDiagnosis


def show_log_diagnosis(screen: Screen, diagnosis: LogDiagnosis) -> None:
    screen.line(text(diagnosis.log, "bold"), f" (in the format of {diagnosis.tool})" if diagnosis.tool else "")
    screen.line(" ".join(diagnosis.notes), style="dim")
    if len(diagnosis.positions) > 1:
        for curve in diagnosis.curves:
            screen.line()
            screen.show(_draw_curve(diagnosis, curve, min(screen.console.width, 100)))
    screen.line()
    screen.line(text("Diagnosis: ", "bold"), verdict(diagnosis.verdict), f". {diagnosis.summary}")
    for cause in diagnosis.causes:
        screen.line("  • ", text(cause.cause.capitalize(), "bold"), f": {cause.evidence}.")
    for remark in diagnosis.remarks:
        screen.line(remark)
    for title, lines in (
        ("Advice (untested):", [f"{advice.text}." for advice in diagnosis.advice]),
        ("What this log cannot show:", diagnosis.limits),
    ):
        if lines:
            screen.line(title, style="bold")
        for line in lines:
            screen.line(f"  • {line}")


def _draw_curve(diagnosis: LogDiagnosis, curve: LogCurve, width: int) -> Text:
    series = {
        f"{split} {printable(curve.name)}": values
        for split, values in (("training", curve.train), ("validation", curve.val))
        if values
    }
    positions = diagnosis.positions
    ticks = {0: f"{diagnosis.unit} {positions[0]:,}", len(positions) - 1: f"{positions[-1]:,}"}
    marked = None
    if diagnosis.best is not None and curve.val:
        marked = (list(series)[-1], positions.index(diagnosis.best))
    # One spike would flatten the rest, so the chart ends at a height that holds nine tenths of every curve.
    finite = [sorted(filter(math.isfinite, values)) or [0] for values in series.values()]
    ceiling = max(values[len(values) * 9 // 10] for values in finite) * 1.5
    ceiling = ceiling if 0 < 2 * ceiling < max(values[-1] for values in finite) else math.inf
    clipped = {
        name: [min(value, ceiling) if math.isfinite(value) else value for value in values]
        for name, values in series.items()
    }
    return chart(clipped, ticks, lambda value: f"{'≥' * (value == ceiling)}{value:.3g}", width, height=8, marked=marked)
