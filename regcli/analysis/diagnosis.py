"""From a run's curves to a verdict and its likely causes. Test data has no part in this.

Sizes are judged as shares of what a constant guess gets wrong, so that the same thresholds serve every task.
"""

import math
from collections.abc import Iterator

import numpy as np

from regcli.analysis.advice import advice_for, strong_regularizers
from regcli.analysis.curves import losses_are_finite
from regcli.analysis.fitted_run import Curves
from regcli.errors import counted
from regcli.store.records import Cause, Diagnosis, Verdict

WIDE_GAP = 0.08  # between training and validation error
WIDE_LOSS_GAP = 0.2
CLEAR_RISE = 0.06  # of the validation loss from its lowest point
SLIGHT_FALL, STEEP_FALL = 0.01, 0.08  # of the validation loss over the last stretch, as a share of itself
BRIEF = 0.7  # rate times steps
POOR_FIT = 0.3  # training error, on images, whose labels are seldom in doubt


def diagnose(curves: Curves) -> Diagnosis:
    verdict, summary, causes = _judged(curves)
    return Diagnosis(
        verdict=verdict, summary=summary, causes=causes, advice=advice_for(curves, verdict, [c.cause for c in causes])
    )


def _judged(curves: Curves) -> tuple[Verdict, str, list[Cause]]:
    last, rate, base = curves.history[-1], curves.config.train.learning_rate, curves.baselines
    if curves.diverged:
        size = f"{last['train_loss']:.3g}" if losses_are_finite(last) else "NaN or infinite"
        cause = Cause(cause="learning rate too high", evidence=f"steps at a rate of {rate:g} overshoot and grow")
        return "diverged", f"The loss became {size} by epoch {len(curves.history)}.", [cause]

    train, val = curves.error("train"), curves.error("val")
    scores = f"{curves.said(train)} on training data" + (
        f" and {curves.said(val)} on validation data" if curves.val_examples else ""
    )
    if _overfits(curves):
        return "overfitting", f"The last epoch reaches {scores}.", list(_overfitting_causes(curves))
    noise = curves.error_noise(val, curves.val_examples or curves.train_examples)
    beaten = val - base.simple_error > max(0.03 * base.constant_error, noise) and train > base.simple_error
    poor = beaten or train > (POOR_FIT if curves.problem.images else 0.9) * base.constant_error
    # A network that is too small or too choked also creeps downhill for ever. A falling loss is the story only if the
    # run was brief, or if the fit is already sound.
    fall, brief = _late_fall(curves), curves.travel < BRIEF and not strong_regularizers(curves)
    if fall > (SLIGHT_FALL if brief else np.inf if poor else STEEP_FALL):
        evidence = f"the loss still fell by {fall:.1%} in the last stretch of {counted(len(curves.history), 'epoch')}"
        return (
            "still_improving",
            f"The last epoch reaches {scores}, and was still gaining.",
            [Cause(cause="too few epochs", evidence=evidence)],
        )
    if poor:
        rival = f"; {base.simple_model} gets {curves.said(base.simple_error)}" if beaten else ""
        return "underfitting", f"The last epoch reaches only {scores}{rival}.", list(_underfitting_causes(curves))
    unseen = "" if curves.val_examples else " With no validation data, overfitting cannot be seen."
    return "good_fit", f"The last epoch reaches {scores}, and the curves have settled.{unseen}", []


def _overfits(curves: Curves) -> bool:
    base, train, val = curves.baselines, curves.error("train"), curves.error("val")
    loss_gap = curves.val_loss[-1] - curves.train_loss[-1]
    if not curves.val_examples:
        return False
    noise = math.hypot(
        *(curves.error_noise(min(val, 1), count) for count in (curves.val_examples, curves.train_examples))
    )
    if (
        val - train > max(WIDE_GAP * base.constant_error, 1.5 * noise)
        and loss_gap > 0.5 * WIDE_LOSS_GAP * base.constant_loss
    ):
        return True
    if loss_gap > max(WIDE_LOSS_GAP * base.constant_loss, 2 * curves.gap_noise):
        return True
    lowest = int(curves.val_loss.argmin())
    return bool(
        _rise(curves) > CLEAR_RISE and curves.train_loss[-1] < curves.train_loss[lowest] and loss_gap > curves.gap_noise
    )


def _rise(curves: Curves) -> float:
    return float(
        (curves.val_loss[-1] - curves.val_loss.min()) / (curves.val_loss.min() + 0.3 * curves.baselines.constant_loss)
    )


def _late_fall(curves: Curves) -> float:
    """Over the last quarter of the distance that the rate allowed, since a falling rate flattens any curve."""
    loss = curves.val_loss
    if len(loss) < 3:
        return float(1 - loss[-1] / (loss[0] if len(loss) == 2 else curves.baselines.constant_loss))
    rates = curves.curve("learning_rate")
    distance = np.cumsum((rates + np.r_[rates[0], rates[:-1]]) / 2)
    before = float(np.interp(0.75 * distance[-1], distance, np.minimum.accumulate(loss)))
    return float((before - loss[-1]) / (before + 0.1 * curves.baselines.constant_loss))


def _overfitting_causes(curves: Curves) -> Iterator[Cause]:
    lowest, examples = int(curves.val_loss.argmin()), curves.train_examples
    if curves.problem.synthetic:
        yield Cause(
            cause="domain gap",
            evidence=(
                "every training image is new, so the network has learnt the look of the renders, "
                "which the validation images lack"
            ),
        )
        return
    if curves.parameters > examples / 2:
        yield Cause(
            cause="too much capacity",
            evidence=f"{curves.parameters:,} parameters for {counted(examples, 'training example')}",
        )
    if curves.val_loss[-1] > 1.05 * curves.val_loss[lowest]:
        evidence = (
            f"the validation loss was lowest, {curves.val_loss[lowest]:.3g}, "
            f"near epoch {lowest + 1} and rose to {curves.val_loss[-1]:.3g}"
        )
        yield Cause(cause="trained too long", evidence=evidence)
    norms = curves.curve("weight_norm")
    if norms[-1] > 1.2 * norms[lowest]:
        yield Cause(
            cause="large weights",
            evidence=(
                f"their norm grew from {norms[lowest]:.3g} to {norms[-1]:.3g} after the validation loss stopped falling"
            ),
        )
    if curves.config.data.label_noise:
        yield Cause(
            cause="noisy labels",
            evidence=f"data.label_noise makes {curves.config.data.label_noise:.0%} of the training labels wrong",
        )
    if examples < 5000 or curves.config.data.limit or curves.parameters <= examples / 2:
        gap = f"a loss of {curves.train_loss[-1]:.3g} on them against {curves.val_loss[-1]:.3g} on new ones"
        yield Cause(
            cause="too little data", evidence=f"{counted(examples, 'training example')} can be learnt by heart: {gap}"
        )


def _underfitting_causes(curves: Curves) -> Iterator[Cause]:
    train, norms, loss = curves.config.train, curves.curve("weight_norm"), curves.curve("train_loss")
    rate = curves.rate
    jumpy = len(loss) > 4 and (np.diff(loss) > 0.05 * curves.baselines.constant_loss).mean() > 0.15
    if rate > 0.05 or (rate > 0.01 and jumpy):
        yield Cause(
            cause="learning rate too high",
            evidence=(
                f"at a rate of {train.learning_rate:g} the training loss does not settle low, "
                f"and the weights' norm is {norms[-1]:.3g}"
            ),
        )
    if strong := strong_regularizers(curves):
        yield Cause(cause="too much regularization", evidence=f"far above the usual strength: {', '.join(strong)}")
    if curves.travel < BRIEF:
        yield Cause(
            cause="too little training",
            evidence=f"{counted(curves.steps, 'step')} at a rate of {train.learning_rate:g} barely move the weights",
        )
    yield Cause(
        cause="too little capacity",
        evidence=(
            f"{curves.parameters:,} parameters leave a training loss of {loss[-1]:.3g}, "
            f"where a constant guess has {curves.baselines.constant_loss:.3g}"
        ),
    )
