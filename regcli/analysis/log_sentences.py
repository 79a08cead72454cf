"""What the diagnosis of a log says: its summary, causes, remarks, advice and limits."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from regcli.analysis.log_curves import KEEP_BEST_SCORE, LogCurves, find_best, format_value
from regcli.data.logs.reading import Quantity, TrainingLog
from regcli.errors import counted
from regcli.store.records import Cause, Verdict

LogVerdict = Verdict | Literal["inconclusive"]


class Axis:
    """The epochs of a log's points, or their steps if it has no epochs."""

    def __init__(self, log: TrainingLog) -> None:
        values = log.steps if log.epochs is None else log.epochs
        assert values is not None
        self.log, self.values = log, values
        self.end = values[-1] + log.unevaluated_epochs
        self.unit: Literal["epoch", "step"] = "step" if log.epochs is None else "epoch"

    def at(self, index: int) -> int | float:
        return round_position(self.values[index])

    def name(self, index: int) -> str:
        return f"{self.unit} {self.at(index):,}"

    def locate(self, index: int) -> str:
        """Return how the file itself numbers a point, in brackets, if that differs from its name."""
        log, parts = self.log, []
        if log.logged_epochs is not None and log.logged_epochs[index] != self.values[index]:
            fit = "" if np.isnan(log.fits[index]) else f" of fit {log.fits[index]:.0f}"
            parts.append(f"epoch {round_position(log.logged_epochs[index])}{fit}")
        if log.steps is not None and self.unit == "epoch":
            parts.append(f"step {log.steps[index]:.0f}")
        return f" ({', '.join(parts)} in the log)" if parts else ""


def round_position(value: float) -> int | float:
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded


def explain(judged: LogCurves, verdict: LogVerdict, axis: Axis) -> tuple[str, list[Cause]]:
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
        if judged.collapsed:
            evidence = (
                "the training loss began far above its later level and then stalled, as it does after overshooting"
            )
            return ending, [Cause(cause="learning rate too high", evidence=evidence)]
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
    if curves.train:
        return f"{ending} It fell at once from a far higher value, so the task is easy or the first steps overshot.", []
    return f"{ending} It has levelled off, but without a training curve the gap cannot be seen.", []


def _explain_divergence(judged: LogCurves, axis: Axis) -> tuple[str, list[Cause]]:
    loss = judged.log.loss
    assert loss
    curves = [curve for curve in (loss.train, loss.val) if curve is not None]
    finite = np.isfinite(curves[0]) & np.isfinite(curves[-1])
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


def list_remarks(judged: LogCurves, verdict: LogVerdict, axis: Axis) -> Iterator[str]:
    best, criterion = judged.best, judged.criterion
    if best is None or criterion is None or criterion.val is None:
        return
    wasted, total = round_position(axis.end - axis.values[best]), round_position(axis.end)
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


def list_advice(judged: LogCurves, verdict: LogVerdict, causes: list[Cause], axis: Axis) -> Iterator[str]:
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
    elif verdict == "inconclusive" and judged.began_far_too_high:
        yield "Compare the loss with that of a constant guess. If it is no better, lower the learning rate"


def list_limits(judged: LogCurves) -> Iterator[str]:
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
    if log.score is None and not judged.diverged:
        yield "Whether the loss has levelled off too high, because there is no score such as accuracy to judge it by."
    if judged.criterion and 1 < (count := len(log.fits)) < 5:
        yield f"A reliable trend, because it holds only {counted(count, 'evaluation')}."
    yield (
        "Whether the score is good for this data, and whether too little data, noisy labels, leakage or a shift is to "
        "blame. To find out by experiment, run regcli init on the data and then regcli diagnose."
    )
