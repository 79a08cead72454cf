"""The rules that turn learning curves into a verdict. They apply to regcli's runs and to other tools' logs alike.

Sizes are judged as shares of what a model that knows nothing scores, so that one set of thresholds fits every task.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regcli.store.records import Epoch, Verdict

HUGE_LOSS = 20  # times the loss of a network that knows nothing
WIDE_GAP, WIDE_LOSS_GAP = 0.08, 0.2  # between the training and validation curves
CLEAR_GAP = 1.5  # times those, for a gap that nothing else confirms
CLEAR_RISE = 0.06  # of a loss from its lowest point
SLIGHT_FALL, STEEP_FALL = 0.01, 0.08  # of a loss over the last quarter of training, as a share of the loss
UNBENT = 0.12  # the last quarter's share of the whole fall; a straight line has 0.25
NEAR_PERFECT = 0.02  # an error that leaves nothing to gain
MAX_WINDOWS, MAX_WINDOW_POINTS = 200, 100  # these bound the cost of smoothing a long curve


def losses_are_finite(row: Epoch) -> bool:
    return all(math.isfinite(value) for name, value in row.items() if name.endswith("loss"))


def has_diverged(last_row: Epoch, classes: int = 0, uninformed_loss: float | None = None) -> bool:
    """Return whether a run that ended with this row diverged. `classes` is 0 for regression.

    A log does not tell its task, so it gives `uninformed_loss` instead. A huge loss in an earlier epoch does not count,
    because training can recover from it.
    """
    if uninformed_loss is None:
        uninformed_loss = math.log(classes) if classes else 0.5  # equal probabilities; the mean of standardized targets
    return not losses_are_finite(last_row) or last_row["train_loss"] > HUGE_LOSS * uninformed_loss


def smooth(curve: np.ndarray) -> np.ndarray:
    """Return the running median over about a tenth of the curve, so that one odd epoch decides nothing."""
    if len(curve) < 8:
        return curve
    half = max(1, len(curve) // 20)
    windows = np.lib.stride_tricks.sliding_window_view(curve, 2 * half + 1)
    starts = np.linspace(0, len(windows) - 1, min(len(windows), MAX_WINDOWS)).round().astype(int)
    medians = np.median(windows[:, :: 1 + 2 * half // MAX_WINDOW_POINTS][starts], 1)
    return np.interp(np.arange(len(curve)), starts + half, medians)


def estimate_jitter(curve: np.ndarray) -> float:
    """Return the standard deviation of a curve around its trend, from its second differences."""
    if len(curve) < 6:
        return 0.0
    return float(1.4826 * np.median(np.abs(np.diff(curve, 2))) / math.sqrt(6))


@dataclass(frozen=True)
class Trend:
    """A loss or an error by epoch. All values are finite, and lower is better."""

    values: np.ndarray
    scale: float  # the value for a model that knows nothing

    @cached_property
    def smoothed(self) -> np.ndarray:
        return smooth(self.values)

    @cached_property
    def lowest(self) -> int:
        return int(self.smoothed.argmin())

    @property
    def has_risen(self) -> bool:
        """Whether the curve ends clearly above its lowest point."""
        low, end = self.smoothed[self.lowest], self.smoothed[-1]
        return bool(end - low > max(CLEAR_RISE * (abs(low) + 0.3 * self.scale), 2 * estimate_jitter(self.values)))

    @property
    def is_jumpy(self) -> bool:
        """Whether the curve often leaps upwards."""
        return len(self.values) > 4 and bool((np.diff(self.values) > 0.05 * self.scale).mean() > 0.15)


@dataclass(frozen=True)
class Gap:
    """The training and validation error of the model that is judged. Lower is better."""

    train: float
    val: float
    scale: float  # the error of a model that knows nothing
    noise: float  # the standard error of the difference
    is_loss: bool = False

    @property
    def width(self) -> float:
        """The gap as a multiple of the smallest one that matters."""
        return (self.val - self.train) / ((WIDE_LOSS_GAP if self.is_loss else WIDE_GAP) * self.scale)

    @property
    def is_beyond_noise(self) -> bool:
        return self.val - self.train > 1.5 * self.noise


@dataclass(frozen=True)
class Curves:
    """What the rules look at. At least one of `train` and `val` is given."""

    train: Trend | None
    val: Trend | None
    saved: int | None  # the index of the best epoch if its model was kept; None if the user is left with the last
    gap: Gap | None  # None if the training and validation scores cannot be compared
    learning_rates: np.ndarray | None = None

    @property
    def main(self) -> Trend:
        """The validation curve, or the training curve if there is none."""
        trend = self.val or self.train
        assert trend
        return trend

    @property
    def turns_upward(self) -> bool:
        """Whether the validation curve rose from its lowest point while the training curve went on falling."""
        if not (self.val and self.val.has_risen):
            return False
        return not self.train or bool(self.train.smoothed[-1] < self.train.smoothed[self.val.lowest])

    @property
    def has_wide_gap(self) -> bool:
        """Whether the gap is wide and beyond noise. A moderate one counts only if the curves also turn upward."""
        gap = self.gap
        return bool(gap and gap.is_beyond_noise and gap.width > (1 if self.turns_upward else CLEAR_GAP))

    @cached_property
    def late_fall(self) -> tuple[float, float]:
        """The main curve's fall over the last quarter, as a share of its level and as a share of its whole fall.

        The quarter is one of the distance that the learning rate allowed, because a falling rate flattens any curve.
        """
        curve, scale = self.main.smoothed, self.main.scale
        level = float(abs(curve[-1]) + 0.1 * scale)
        rates = self.learning_rates
        if rates is None:
            if len(curve) >= 20 and curve[-len(curve) // 8] - curve[-1] < 0.5 * SLIGHT_FALL * level:
                return 0.0, 0.0  # a flat end is all that shows of a finished schedule
            rates = np.ones(len(curve))
        distance = np.cumsum((rates + np.r_[rates[0], rates[:-1]]) / 2)
        is_short_and_falling = len(curve) < 5 and (np.diff(curve) < 0).all()
        start = (0.5 if is_short_and_falling else 0.75) * distance[-1]
        before = np.interp(start, distance, np.minimum.accumulate(curve)) if len(curve) > 1 else scale
        fall = float(before - curve[-1])
        largest_uptick = np.diff(curve).max(initial=0) if len(curve) < 6 else 0  # too few points to estimate jitter
        if fall <= largest_uptick:
            return 0.0, 0.0
        return fall / (level + fall), fall / max(float(self.main.values[0] - curve[-1]), fall)


def judge_curves(curves: Curves, fits_poorly: bool, was_brief: bool | None = None) -> Verdict:
    """Return the verdict on a run that did not diverge.

    `fits_poorly` says that the training error is high. `was_brief` says that the optimizer had too few or too small
    steps to converge; if that is not known, a curve that has hardly begun to level off counts as brief.
    """
    if curves.has_wide_gap or (curves.saved is None and curves.turns_upward):
        return "overfitting"

    fall, share_of_whole_fall = curves.late_fall
    is_unbent = share_of_whole_fall > UNBENT
    if is_unbent if was_brief is None else was_brief:
        is_improving = fall > (SLIGHT_FALL / 2 if is_unbent else SLIGHT_FALL)
    else:
        # A network that is too small or too regularized also creeps downhill for ever, so the fit must be sound.
        best_is_late = curves.saved is None or curves.saved >= len(curves.main.values) // 2
        is_improving = fall > STEEP_FALL and best_is_late and not fits_poorly
    if is_improving and not (curves.gap and 0 <= curves.gap.val < NEAR_PERFECT * curves.gap.scale):
        return "still_improving"
    return "underfitting" if fits_poorly else "good_fit"
