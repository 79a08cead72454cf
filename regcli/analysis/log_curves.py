"""Another tool's log in the terms of the curve rules.

A log does not say what a constant guess scores or how many examples there are, so its own first loss and its own
jitter are the yardsticks.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regcli.analysis.curves import HUGE_LOSS, Curves, Gap, Trend, estimate_jitter, has_diverged, smooth
from regcli.data.logs.reading import Quantity, TrainingLog

KEEP_BEST_SCORE = ("timm", "Ultralytics")  # these tools keep the checkpoint with the best score, not the lowest loss
OTHER_SCALE = 3  # a validation loss that is always this many times the training loss is another kind of loss
BARELY_FALLS = 0.2  # of the training loss over the whole run
LOW_ACCURACY = 0.7


@dataclass(frozen=True)
class LogCurves:
    log: TrainingLog

    @cached_property
    def diverged(self) -> bool:
        loss = self.log.loss
        if loss is None:
            return False
        curves = [curve for curve in (loss.train, loss.val) if curve is not None]
        last_row = {"train_loss": curves[0][-1], "val_loss": curves[-1][-1]}
        return has_diverged(last_row, uninformed_loss=_estimate_scale(curves[0]))

    @cached_property
    def criterion(self) -> Quantity | None:
        """The quantity whose validation curve picks the best epoch."""
        quantities = [self.log.loss, self.log.score]
        if self.log.tool in KEEP_BEST_SCORE:
            quantities.reverse()
        return next((quantity for quantity in quantities if quantity and quantity.val is not None), None)

    @cached_property
    def best(self) -> int | None:
        return find_best(self.criterion) if self.criterion else None

    def follow(self, split: str) -> Quantity | None:
        """Return the quantity whose trend is judged on a split: the loss, which is the smoother, if it is logged."""
        quantities = (self.log.loss, self.log.score)
        return next((quantity for quantity in quantities if quantity and getattr(quantity, split) is not None), None)

    @cached_property
    def curves(self) -> Curves:
        """The curves of a log that did not diverge. Most tools leave the last epoch's model, so that one is judged."""
        train, val = self._build_trend("train"), self._build_trend("val")
        if train and val and self.losses_are_comparable:
            val = Trend(val.values, train.scale)  # the first validation loss already profits from an epoch's training
        return Curves(train, val, saved=None, gap=self._measure_gap())

    @cached_property
    def losses_are_comparable(self) -> bool:
        """Whether both losses are one formula. Even then, dropout and augmentation make the gap look too small."""
        loss = self.log.loss
        if loss is None or loss.train is None or loss.val is None or self.log.tool in KEEP_BEST_SCORE:
            return False
        return bool((loss.val < OTHER_SCALE * loss.train).any() and (loss.train < OTHER_SCALE * loss.val).any())

    @cached_property
    def gap_quantity(self) -> Quantity | None:
        """The quantity in which training and validation can be compared."""
        score = self.log.score
        if score and score.train is not None and score.val is not None and _perfect_score(score):
            return score
        return self.log.loss if self.losses_are_comparable else None

    @cached_property
    def training_accuracy(self) -> float | None:
        score = self.log.score
        if score is None or score.train is None or "accuracy" not in score.name:
            return None
        return float(1 - smooth(_to_errors(score, score.train))[-1])

    @property
    def barely_learned(self) -> bool:
        """Whether the training loss ended about where it began, with no good score to show that it began low."""
        train, score = self.curves.train, self.log.score
        if train is None or len(train.values) < 3 or train.values[0] - train.smoothed[-1] > BARELY_FALLS * train.scale:
            return False
        if score and _perfect_score(score):
            errors = _to_errors(score, score.train if score.val is None else score.val)
            return bool(1 - smooth(errors)[-1] < LOW_ACCURACY)
        return bool(train.values.min() >= 0)  # a loss that can be negative has no zero to measure its fall against

    @property
    def has_low_accuracy(self) -> bool:
        """Whether training accuracy is low. Dropout and mixup lower the logged one, so validation must agree."""
        score = self.log.score
        if score is None or self.training_accuracy is None or self.training_accuracy >= LOW_ACCURACY:
            return False
        return score.val is None or bool(1 - _to_errors(score, score.val).min() < LOW_ACCURACY)

    @property
    def is_unstable(self) -> bool:
        """Whether the training loss itself went back up, and the validation loss did not go on falling."""
        train, val = self.curves.train, self.curves.val
        return bool(train and len(train.values) > 4 and train.has_risen and (val is None or val.has_risen))

    @property
    def began_far_too_high(self) -> bool:
        """Whether the first training loss dwarfs the third, as it does after overshooting or on a trivial task."""
        loss = self.log.loss
        if loss is None or loss.train is None or len(loss.train) < 6 or loss.train.min() <= 0:
            return False
        return bool(loss.train[0] > HUGE_LOSS * loss.train[2])

    @property
    def collapsed(self) -> bool:
        """Whether the loss began far too high and then stalled at once, with a validation loss that does not follow it.

        That is how a network looks whose first steps overshot and killed its units.
        """
        loss = self.log.loss
        if loss is None or loss.train is None or loss.val is None or not self.began_far_too_high:
            return False
        train, val = _to_errors(loss, loss.train), _to_errors(loss, loss.val)
        later = len(train) // 3
        stalled = train[-1] > (1 - BARELY_FALLS) * np.median(train[later : 2 * later])
        strays = val[later:].max() > 1.1 * min(val[later:].min(), train[-1])
        return bool(stalled and strays)

    def _build_trend(self, split: str) -> Trend | None:
        if (quantity := self.follow(split)) is None:
            return None
        errors = _to_errors(quantity, getattr(quantity, split))
        is_share = quantity.higher_is_better and _perfect_score(quantity)
        return Trend(errors, max(errors[0], 0.5) if is_share else _estimate_scale(errors))

    def _measure_gap(self) -> Gap | None:
        quantity = self.gap_quantity
        if quantity is None:
            return None
        train, val = _to_errors(quantity, quantity.train), _to_errors(quantity, quantity.val)
        noise = math.hypot(estimate_jitter(train), estimate_jitter(val))
        if quantity.higher_is_better:
            scale = max(train[0], 0.5)  # guessing between two classes
        else:
            # A pretrained classifier's first loss is already low, although one that knows nothing has log 2 or more.
            is_classifier = self.log.score and _perfect_score(self.log.score) and self.log.score.name != "r2"
            scale = max(_estimate_scale(train), math.log(2) if is_classifier else 0)
        return Gap(smooth(train)[-1], smooth(val)[-1], scale, noise, is_loss=not quantity.higher_is_better)


def find_best(quantity: Quantity) -> int | None:
    """Return the index of the best validation value, or None if none is finite."""
    if quantity.val is None or not (finite := np.isfinite(quantity.val)).any():
        return None
    return int(np.where(finite, -quantity.val if quantity.higher_is_better else quantity.val, np.inf).argmin())


def format_value(quantity: Quantity, value: float) -> str:
    if "accuracy" in quantity.name and (perfect := _perfect_score(quantity)):
        return f"{value / perfect:.1%}"
    return f"{value:.4g}"


def _perfect_score(score: Quantity) -> int | None:
    """Return 1 for a score that is a share, 100 for a percentage, and None for one with no known ceiling."""
    if not score.higher_is_better or "psnr" in score.name:
        return None
    highest = max(curve[np.isfinite(curve)].max(initial=0) for curve in (score.train, score.val) if curve is not None)
    return 1 if highest <= 1 else 100 if highest <= 100 else None


def _to_errors(quantity: Quantity, values: np.ndarray | None) -> np.ndarray:
    """Return finite values of which lower is better. A value that was NaN counts as the worst one."""
    assert values is not None
    finite = np.isfinite(values)
    if quantity.higher_is_better:
        perfect = _perfect_score(quantity)
        values = 1 - values / perfect if perfect else -values
    return np.where(finite, values, values[finite].max() if finite.any() else 1)


def _estimate_scale(losses: np.ndarray) -> float:
    """Return the size of an untrained model's loss. A loss may be negative, so its fall counts too."""
    finite = losses[np.isfinite(losses)]
    return float(max(abs(finite[0]), finite[0] - finite.min(), 1e-12)) if len(finite) else 1.0
