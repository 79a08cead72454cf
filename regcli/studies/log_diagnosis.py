"""`regcli diagnose LOG`: the verdict on the curves of a run that another tool made. Nothing is trained."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from regcli.analysis.curves import judge_curves
from regcli.analysis.log_curves import KEEP_BEST_SCORE, LogCurves, find_best, format_value
from regcli.data.logs.reading import Quantity, TrainingLog, read_log
from regcli.errors import counted
from regcli.store.records import Advice, Cause, Number, Record, Verdict

MAX_POINTS = 1000  # that a record keeps of each curve
LogVerdict = Verdict | Literal["inconclusive"]


class LogCurve(Record):
    """One quantity at each of a diagnosis's `positions`."""

    name: str
    train: list[Number] | None
    val: list[Number] | None


class LogDiagnosis(Record):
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

    def __repr__(self) -> str:
        return f"LogDiagnosis({self.log!r}: {self.verdict}, best {self.unit} {self.best})"


def diagnose_log(source: object) -> LogDiagnosis:
    """Diagnose a log's file or folder, a mapping of curves, a list of rows, a data frame or a Keras `History`."""
    log = read_log(source)
    judged, axis = LogCurves(log), _Axis(log)
    verdict = _judge(judged)
    best, criterion = judged.best, judged.criterion
    summary, causes = _explain(judged, verdict, axis)
    shown = np.linspace(0, len(axis.values) - 1, min(len(axis.values), MAX_POINTS)).round().astype(int)
    shown = np.union1d(shown, [best or 0])
    return LogDiagnosis(
        verdict=verdict,
        best_epoch=None if best is None or log.epochs is None else axis.at(best),
        causes=causes,
        summary=summary,
        advice=[Advice(text=text, overrides={}) for text in _advise(judged, verdict, causes, axis)],
        remarks=list(_remark(judged, verdict, axis)),
        limits=list(_list_limits(judged)),
        notes=log.notes,
        log=log.name,
        tool=log.tool,
        unit=axis.unit,
        best=None if best is None else axis.at(best),
        best_step=None if best is None or log.steps is None else int(log.steps[best]),
        best_by=criterion.name if criterion else None,
        best_value=None if best is None or not criterion or criterion.val is None else criterion.val[best],
        wasted=0 if best is None else _round(axis.end - axis.values[best]),
        positions=[axis.at(index) for index in shown],
        curves=[_thin_curve(quantity, shown) for quantity in (log.loss, log.score) if quantity],
    )


class _Axis:
    """The epochs of a log's points, or their steps if it has no epochs."""

    def __init__(self, log: TrainingLog) -> None:
        values = log.steps if log.epochs is None else log.epochs
        assert values is not None
        self.log, self.values = log, values
        self.end = values[-1] + log.unevaluated_epochs
        self.unit: Literal["epoch", "step"] = "step" if log.epochs is None else "epoch"

    def at(self, index: int) -> int | float:
        return _round(self.values[index])

    def name(self, index: int) -> str:
        return f"{self.unit} {self.at(index):,}"

    def locate(self, index: int) -> str:
        """Return how the file itself numbers a point, in brackets, if that differs from its name."""
        log, parts = self.log, []
        if log.logged_epochs is not None and log.logged_epochs[index] != self.values[index]:
            fit = "" if np.isnan(log.fits[index]) else f" of fit {log.fits[index]:.0f}"
            parts.append(f"epoch {_round(log.logged_epochs[index])}{fit}")
        if log.steps is not None and self.unit == "epoch":
            parts.append(f"step {log.steps[index]:.0f}")
        return f" ({', '.join(parts)} in the log)" if parts else ""


def _round(value: float) -> int | float:
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded


def _thin_curve(quantity: Quantity, shown: np.ndarray) -> LogCurve:
    train, val = (None if curve is None else curve[shown].tolist() for curve in (quantity.train, quantity.val))
    return LogCurve(name=quantity.name, train=train, val=val)


def _judge(judged: LogCurves) -> LogVerdict:
    if judged.diverged:
        return "diverged"
    curves = judged.curves
    if len(curves.main.values) < 2:
        return "overfitting" if curves.gap and curves.gap.is_wide else "inconclusive"
    verdict = judge_curves(curves, judged.barely_learned or judged.has_low_accuracy or judged.is_unstable)
    if curves.val is None and verdict != "underfitting":
        return "inconclusive"
    return "inconclusive" if curves.train is None and verdict == "good_fit" else verdict


def _explain(judged: LogCurves, verdict: LogVerdict, axis: _Axis) -> tuple[str, list[Cause]]:
    """Return the summary, and the causes that curves alone can show."""
    if verdict == "diverged":
        return _explain_divergence(judged, axis)
    curves, followed = judged.curves, judged.follow("val") or judged.follow("train")
    assert followed
    name = f"{'validation' if curves.val else 'training'} {followed.name}"
    values = followed.train if followed.val is None else followed.val
    assert values is not None
    ending = _describe_ending(judged.gap_quantity or judged.criterion or followed)

    if verdict == "overfitting":
        if not curves.turns_upward:
            return f"{ending} That gap is wide.", []
        best = find_best(followed) or 0
        evidence = (
            f"the {name} was best at {axis.name(best)}, with {format_value(followed, values[best])}, "
            f"and worsened to {format_value(followed, values[-1])}"
            + (" while the fit to the training data went on improving" if curves.train else "")
        )
        return ending, [Cause(cause="trained too long", evidence=evidence)]
    if verdict == "still_improving":
        evidence = f"the {name} was still improving over the last quarter of the run, and had not levelled off"
        return ending, [Cause(cause="too few epochs", evidence=evidence)]
    if verdict == "underfitting":
        if judged.is_unstable:
            evidence = "the fit to the training data itself got worse as training went on"
            return ending, [Cause(cause="learning rate too high", evidence=evidence)]
        if judged.barely_learned:
            return f"{ending} The fit to the training data has barely improved since {axis.name(0)}.", []
        return f"{ending} The model gets much of its own training data wrong, and has stopped improving.", []
    if verdict == "good_fit":
        return f"{ending} The {name} has levelled off, with no clear turn for the worse.", []
    if curves.val is None:
        return f"{ending} The log has no validation curve, so overfitting cannot be seen.", []
    if len(values) < 2:
        return f"{ending} One evaluation shows no trend.", []
    return f"{ending} It has levelled off, but without a training curve the gap cannot be seen.", []


def _explain_divergence(judged: LogCurves, axis: _Axis) -> tuple[str, list[Cause]]:
    loss = judged.log.loss
    assert loss
    curves = [curve for curve in (loss.train, loss.val) if curve is not None]
    finite = np.isfinite(curves).all(0)
    if finite[-1]:
        summary = f"The {loss.name} grew from {curves[0][0]:.3g} to {curves[0][-1]:.3g}."
        return summary, [Cause(cause="learning rate too high", evidence="the loss grew instead of falling")]
    summary = f"The {loss.name} became NaN or infinite by {axis.name(int(finite.argmin()))}."
    before = curves[0][finite]
    if len(before) > 1 and before[-1] > before.min() + abs(before.min()):
        return summary, [Cause(cause="learning rate too high", evidence="the loss was growing before it overflowed")]
    return summary, []


def _describe_ending(quantity: Quantity) -> str:
    scores = [
        f"{format_value(quantity, curve[-1])} on {split} data"
        for split, curve in (("training", quantity.train), ("validation", quantity.val))
        if curve is not None
    ]
    return f"The {quantity.name} ends at {' and '.join(scores)}."


def _remark(judged: LogCurves, verdict: LogVerdict, axis: _Axis) -> Iterator[str]:
    best, criterion = judged.best, judged.criterion
    if best is None or criterion is None or criterion.val is None:
        return
    wasted, total = _round(axis.end - axis.values[best]), _round(axis.end)
    after = f" The {wasted:,} {axis.unit}{'' if wasted == 1 else 's'} after it brought no better result." * bool(wasted)
    yield (
        f"The best is {axis.name(best)} of {total:,}{axis.locate(best)}, with a validation {criterion.name} of "
        f"{format_value(criterion, criterion.val[best])}.{after}"
    )
    other = judged.log.loss if criterion is judged.log.score else judged.log.score
    if other and other.val is not None and (other_best := find_best(other)) not in (None, best):
        remark = (
            f"By validation {other.name}, the best is {axis.name(other_best)}, with "
            f"{format_value(other, other.val[other_best])} against {format_value(other, other.val[best])}."
        )
        if verdict == "overfitting" and other.higher_is_better and other.val[-1] > other.val[best]:
            remark += " A loss that rises while the score improves means that the model is growing overconfident."
        yield remark


def _advise(judged: LogCurves, verdict: LogVerdict, causes: list[Cause], axis: _Axis) -> Iterator[str]:
    named = {cause.cause for cause in causes}
    if verdict == "diverged" or "learning rate too high" in named:
        yield "Lower the learning rate tenfold, and add warm-up or gradient clipping"
        if not named:
            yield "Look for NaN or huge values in the data, and for overflow in half precision"
    elif verdict == "overfitting":
        if named and judged.best is not None and judged.best < len(axis.values) - 1:
            yield f"Use the checkpoint of {axis.name(judged.best)}, and stop early in future runs"
        yield "Regularize with augmentation, dropout or weight decay, or start from a pretrained model"
        yield "Add training data, and check that the validation data is of the same kind"
    elif verdict == "still_improving":
        yield "Train for longer, or raise the learning rate"
    elif verdict == "underfitting":
        yield "Check that the model can fit one small batch perfectly. If not, look at the labels and the learning rate"
        yield "Use a larger or pretrained model, or weaker regularization"
    elif judged.curves.val is None:
        yield "Hold out validation data, and log its loss after every epoch"
    elif judged.curves.train is None:
        yield "Log the training loss too"


def _list_limits(judged: LogCurves) -> Iterator[str]:
    log, loss = judged.log, judged.log.loss
    if loss and loss.train is not None and loss.val is not None and not judged.diverged:
        if judged.losses_are_comparable:
            yield (
                "The true gap. A logged training loss is usually a running mean that includes dropout, augmentation or "
                "penalties, so it can lie above the validation loss and make the gap look smaller than it is."
            )
        else:
            reason = f"{log.tool} computes them differently" if log.tool in KEEP_BEST_SCORE else "their scales differ"
            yield f"The gap between the two losses, because {reason}. Only their trends are judged."
    if judged.criterion and 1 < (count := len(log.fits)) < 5:
        yield f"A reliable trend, because it holds only {counted(count, 'evaluation')}."
    yield (
        "Whether the score is good for this data, and whether too little data, noisy labels, leakage or a shift is to "
        "blame. To find out by experiment, run regcli init on the data and then regcli diagnose."
    )
