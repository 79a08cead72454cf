"""The sections of a report on other tools' logs: an overview of all of them, and then one section for each."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from regcli.reporting.drawing import (
    COLOURS,
    GOOD,
    GREY,
    TRAIN,
    VAL,
    Drawing,
    add_legend,
    new_figure,
    use_log_scale_if_wide,
)
from regcli.reporting.sections import Section, log_section
from regcli.reporting.tables import TextTable
from regcli.studies.log_diagnosis import LogCurve, LogDiagnosis

MAX_DETAILED_LOGS, MAX_OVERLAID_LOGS = 20, 12


def build_log_sections(logs: Sequence[LogDiagnosis]) -> Iterator[Section]:
    names = _shorten_paths([log.log for log in logs])
    if len(logs) > 1:
        yield _build_overview(logs, names)
    for log, name in list(zip(logs, names))[:MAX_DETAILED_LOGS]:
        yield replace(log_section(log, name), drawings=list(log_figures(log)))


def log_figures(log: LogDiagnosis) -> Iterator[Drawing]:
    return (_draw_log_curve(log, curve) for curve in log.curves)


def _draw_log_curve(log: LogDiagnosis, curve: LogCurve) -> Drawing:
    figure, axes = new_figure()
    marker = "o" if len(log.positions) < 6 else ""
    for values, name, colour in ((curve.train, "training", TRAIN), (curve.val, "validation", VAL)):
        if values:
            axes.plot(log.positions, values, color=colour, label=name, marker=marker)
    caption = f"The {curve.name} by {log.unit}, as logged."
    if log.best is not None and curve.val:
        value = curve.val[log.positions.index(log.best)]
        axes.plot(log.best, value, "*", color=GOOD, markersize=13, label=f"best {log.unit}, {log.best:,}")
        if log.wasted:
            axes.axvspan(log.best, log.best + log.wasted, color=GREY, alpha=0.08, linewidth=0)
            caption += f" The shaded {log.unit}s brought no better validation {log.best_by}."
    _finish_axes(axes, log.unit, curve.name)
    add_legend(figure)
    return Drawing(re.sub(r"\W+", "_", curve.name)[:40], caption, figure)


def _finish_axes(axes: Axes, unit: str, name: str) -> None:
    axes.set(xlabel=unit, ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if "loss" in name:
        use_log_scale_if_wide(axes)


def _shorten_paths(paths: Sequence[str]) -> list[str]:
    """Return the shortest endings that tell the paths apart. Reports get passed around, so whole paths stay out."""
    parts = [Path(path).parts for path in paths]
    for length in range(1, max(map(len, parts), default=0) + 1):
        if len(set(names := ["/".join(path[-length:]) for path in parts])) == len(set(parts)):
            return names
    return list(paths)


def _build_overview(logs: Sequence[LogDiagnosis], names: Sequence[str]) -> Section:
    rows = []
    for log, name in zip(logs, names):
        best = ["", "", ""]
        if log.best is not None:
            best = [f"{log.unit} {log.best:,}", f"{log.wasted:,}", f"{log.best_by} {log.best_value:.4g}"]
        rows.append([name, log.verdict.replace("_", " "), *best])
    footnote = "Logs are not ranked, because they do not say whether they were scored on the same data."
    table = TextTable("Logs", ["log", "diagnosis", "best", "wasted", "best validation score"], rows, (3,), footnote)
    overfitting = sum(log.verdict == "overfitting" for log in logs)
    lead = f"{overfitting or 'None'} of the {len(logs)} logs {'shows' if overfitting < 2 else 'show'} overfitting."
    return Section("Training logs", [lead], tables=[table], drawings=list(_draw_overlays(logs, names)))


def _draw_overlays(logs: Sequence[LogDiagnosis], names: Sequence[str]) -> Iterator[Drawing]:
    """Draw a figure for each quantity that several logs measure on validation data."""
    by_quantity: dict[tuple[str, str], list[tuple[str, LogDiagnosis, list[float]]]] = {}
    for log, name in zip(logs, names):
        for curve in log.curves:
            if curve.val:
                in_percent = "accuracy" in curve.name and any(1 < value <= 100 for value in curve.val)
                values = [value / 100 for value in curve.val] if in_percent else curve.val
                by_quantity.setdefault((curve.name, log.unit), []).append((name, log, values))
    for (quantity, unit), lines in by_quantity.items():
        if len(lines) < 2:
            continue
        shown = lines[:MAX_OVERLAID_LOGS]
        figure, axes = new_figure(3.1 + 0.17 * len(shown))
        styles = ((colour, dashes) for dashes in cycle(("-", "--")) for colour in COLOURS)
        handles = [
            axes.plot(log.positions, values, color=colour, linestyle=dashes)[0]
            for (_, log, values), (colour, dashes) in zip(shown, styles)
        ]
        _finish_axes(axes, unit, f"validation {quantity}")
        figure.legend(handles, [name[-55:] for name, *_ in shown], loc="outside lower center", fontsize=8)
        some = f" of the first {len(shown)} logs" if len(lines) > len(shown) else " of each log"
        yield Drawing("logs", f"The validation {quantity}{some}. Levels compare only on the same data.", figure)
