"""`regcli diagnose LOG`: the verdict on the curves of a run that another tool made. Nothing is trained."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from regcli.analysis.curves import judge_curves
from regcli.analysis.log_curves import LogCurves
from regcli.analysis.log_sentences import (
    Axis,
    LogVerdict,
    explain,
    list_advice,
    list_limits,
    list_remarks,
    round_position,
)
from regcli.data.logs import RUN_FILES, is_log
from regcli.data.logs.reading import Quantity, read_log
from regcli.errors import UserError
from regcli.store.records import Advice, Cause, Number, Record, Viewable

MAX_POINTS = 1000  # that a record keeps of each curve


class LogCurve(Record):
    """One quantity at each of a diagnosis's `positions`."""

    name: str
    train: list[Number] | None
    val: list[Number] | None


class LogDiagnosis(Viewable):
    verdict: LogVerdict
    best_epoch: int | float | None  # counted from 1; None without validation data, or if the log counts only steps
    causes: list[Cause]
    summary: str
    advice: list[Advice]  # in general terms, so without overrides
    remarks: list[str]
    limits: list[str]  # what this log cannot show
    notes: list[str]  # how it was read
    log: str
    tool: str | None
    unit: Literal["epoch", "step"]  # of `best`, `wasted` and `positions`
    best: int | float | None
    best_step: int | None
    best_by: str | None  # the name of the quantity that picks the best epoch
    best_value: Number | None
    wasted: int | float  # the training that came after the best point
    positions: list[int | float]
    curves: list[LogCurve]


def diagnose_log(source: object) -> LogDiagnosis:
    """Diagnose a log's file or folder, a mapping of curves, a list of rows, a data frame or a Keras `History`."""
    log = read_log(source)
    judged, axis = LogCurves(log), Axis(log)
    verdict = _judge(judged)
    best, criterion = judged.best, judged.criterion
    summary, causes = explain(judged, verdict, axis)
    shown = np.linspace(0, len(axis.values) - 1, min(len(axis.values), MAX_POINTS)).round().astype(int)
    shown = np.union1d(shown, [best or 0])
    return LogDiagnosis(
        verdict=verdict,
        best_epoch=None if best is None or log.epochs is None else axis.at(best),
        causes=causes,
        summary=summary,
        advice=[Advice(text=text, overrides={}) for text in list_advice(judged, verdict, causes, axis)],
        remarks=list(list_remarks(judged, verdict, axis)),
        limits=list(list_limits(judged)),
        notes=log.notes,
        log=log.name,
        tool=log.tool,
        unit=axis.unit,
        best=None if best is None else axis.at(best),
        best_step=None if best is None or log.steps is None else int(log.steps[best]),
        best_by=criterion.name if criterion else None,
        best_value=None if best is None or not criterion or criterion.val is None else criterion.val[best],
        wasted=0 if best is None else round_position(axis.end - axis.values[best]),
        positions=[axis.at(index) for index in shown],
        curves=[_thin_curve(quantity, shown) for quantity in (log.loss, log.score) if quantity],
    )


def diagnose_logs_among(paths: Sequence[Path], problems: list[str]) -> tuple[list[LogDiagnosis], list[Path]]:
    """Return the diagnoses of the logs among the paths, and the other paths. An unreadable log joins the problems."""
    logs, others = [], []
    for path in dict.fromkeys(paths):
        names_a_run = path.is_file() and any((path.parent / name).exists() for name in RUN_FILES)
        if names_a_run or not path.exists() or not is_log(path):
            others.append(path)
            continue
        try:
            logs.append(diagnose_log(path))
        except UserError as error:
            problems.append(str(error))
    return logs, others


def _thin_curve(quantity: Quantity, shown: np.ndarray) -> LogCurve:
    train, val = (None if curve is None else curve[shown].tolist() for curve in (quantity.train, quantity.val))
    return LogCurve(name=quantity.name, train=train, val=val)


def _judge(judged: LogCurves) -> LogVerdict:
    if judged.diverged:
        return "diverged"
    curves = judged.curves
    if len(curves.main.values) < 2:
        return "overfitting" if curves.has_wide_gap else "inconclusive"
    if judged.collapsed:
        return "underfitting"
    verdict = judge_curves(curves, judged.barely_learned or judged.has_low_accuracy or judged.is_unstable)
    if curves.val is None and verdict != "underfitting":
        return "inconclusive"
    may_hide_failure = curves.train is None or (judged.began_far_too_high and judged.log.score is None)
    return "inconclusive" if verdict == "good_fit" and may_hide_failure else verdict
