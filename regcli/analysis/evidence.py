"""From the results of experiments to the causes of a model's errors, strongest first.

Sizes are shares of what a constant guess gets wrong, so that the same thresholds apply to every task and metric.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regcli.analysis.label_errors import LabelNoise
from regcli.analysis.metrics import LOWER_IS_BETTER, direction, format_score
from regcli.analysis.split_checks import ErrorRise
from regcli.errors import counted
from regcli.store.records import Cause, Finding

LEAST_GAIN = 0.04  # that a change must bring to show a cause
LEAST_DEVIATIONS = 2.2  # the same, in standard errors
LEAST_DATA_GAIN = 0.04  # from four times the data
STEEP = 0.15  # the same, as a share of the model's own error
NEARLY_PERFECT = 0.03
HIGH_FLOOR = 0.2  # the error from which the inputs are said to limit every model
WIDE_GAP = 0.25  # from which a network is taken to memorize, if something else does better on new data
FITS_TOO_CLOSELY = ("too much capacity", "too little regularization", "too little data")
FITS_TOO_LOOSELY = ("too little capacity", "too much regularization", "too little training", "learning rate too high")
LENGTHS = ("rmse", "mae", "distance")  # their squares compare with error rates, as R² does with accuracy


@dataclass(frozen=True)
class ErrorScale:
    """Converts a metric's scores to errors, and errors to shares of a constant guess's."""

    metric: str
    constant_score: float

    def error(self, score: float) -> float:
        return score if self.metric in LOWER_IS_BETTER else 1 - score

    def share(self, score: float) -> float:
        share = max(self.error(score), 0.0) / max(self.error(self.constant_score), 1e-12)
        return share**2 if self.metric in LENGTHS else share

    def share_gained(self, score: float, gain: float) -> float:
        return self.share(score) - self.share(score + direction(self.metric) * gain)

    def describe_gain(self, gain: float) -> str:
        size = format_score(self.metric, gain, signed=True).lstrip("+-")
        return f"{size} points" if "accuracy" in self.metric else f"{size} in {self.metric}"


@dataclass(frozen=True)
class Change:
    """What one change to the config did."""

    text: str
    cause: str | None  # what it shows if it helps
    aim: str  # "fit", "regularize", "recipe" or "other"
    gain: float
    standard_error: float
    train_gain: float  # on the training data
    is_pretrained: bool = False
    lowers_loss: bool = False  # on the validation data, by over a tenth and beyond noise


@dataclass(frozen=True)
class Evidence:
    scale: ErrorScale
    train_score: float
    val_score: float
    train_examples: int
    diverged: int = 0  # runs of the given config
    changes: Sequence[Change] = ()
    more_data: tuple[float, float] | None = None  # the forecast gains from twice and four times the examples
    best_score: float = math.nan  # of all the models that were tried
    # The gains of a linear model and of the blended simple models over the network, with their standard errors.
    linear_gain: tuple[float, float] = (math.nan, math.nan)
    blended_gain: tuple[float, float] = (math.nan, math.nan)
    noise: LabelNoise | None = None
    planted_noise: float = 0.0  # data.label_noise
    shift: ErrorRise | None = None
    near_copies: ErrorRise | None = None
    leaking_columns: ErrorRise | None = None  # without the columns that the findings call leaks
    findings: Sequence[Finding] = ()

    @property
    def gap(self) -> float:
        return self.scale.share(self.val_score) - self.scale.share(self.train_score)


Weighed = tuple[float, Cause]


def find_causes(evidence: Evidence) -> list[Cause]:
    """Return the causes for which there is evidence, ranked by how much of the error each accounts for."""
    found = [*_blame_split(evidence), *_blame_labels(evidence)]
    is_data_at_fault = bool(found)
    found += [*_blame_settings(evidence), *_blame_amount(evidence)]
    if not found:
        found += _blame_network(evidence)
    if not is_data_at_fault:  # otherwise the floor is theirs, and not that of the inputs
        found += _blame_inputs(evidence)
    ranked: dict[str, Cause] = {}
    for _, cause in sorted(found, key=lambda weighed: -weighed[0]):
        ranked.setdefault(cause.cause, cause)
    return list(ranked.values())


def _blame_split(evidence: Evidence) -> Iterator[Weighed]:
    if leak := next((finding.text.rstrip(".") for finding in evidence.findings if finding.kind == "leak"), None):
        rise = evidence.leaking_columns
        if rise and rise.size > max(2 * rise.noise, 0.3 * rise.easier):
            text = f"{leak}. Without it, the error of simple models rises from {_describe_rise(rise)}"
            yield math.inf, Cause(cause="leakage", evidence=text)
        elif rise is None or rise.easier < NEARLY_PERFECT:  # other columns may hold the same leak
            yield math.inf, Cause(cause="leakage", evidence=leak)
    if (copies := evidence.near_copies) and copies.is_clear:
        text = (
            "many validation examples have near copies in the training data. When copies stay in one fold, the error "
            f"of simple models rises from {_describe_rise(copies)}. Set data.group to what the copies share"
        )
        yield math.inf, Cause(cause="leakage", evidence=text)

    shifted = [finding for finding in evidence.findings if finding.kind == "shift"]
    if (shift := evidence.shift) and shift.is_clear:
        text = "from unseen training examples to validation ones, simple models' error rises from "
        text += _describe_rise(shift)
        yield 2 * shift.size, Cause(cause="distribution shift", evidence=text)
    elif shifted:
        # The simple models may be immune to a shift that harms the network, and they never see test labels.
        size = max(LEAST_GAIN, evidence.gap - (shift.easier if shift else 0.0))
        yield size, Cause(cause="distribution shift", evidence=shifted[0].text.rstrip("."))


def _describe_rise(rise: ErrorRise) -> str:
    return f"{rise.easier:.0%} to {rise.harder:.0%} of a constant guess's"


def _blame_labels(evidence: Evidence) -> Iterator[Weighed]:
    if (noise := evidence.noise) and noise.is_clear:
        text = (
            f"about {noise.share:.0%} of the labels are contradicted even where out-of-fold models are surest, "
            "which overlap between classes would not cause"
        )
        yield 2 * noise.share, Cause(cause="noisy labels", evidence=text)
    elif evidence.planted_noise >= 0.05:
        text = f"data.label_noise makes {evidence.planted_noise:.0%} of the training labels wrong"
        yield 2 * evidence.planted_noise, Cause(cause="noisy labels", evidence=text)


def _blame_settings(evidence: Evidence) -> Iterator[Weighed]:
    if evidence.diverged:
        text = f"{counted(evidence.diverged, 'run')} of this config diverged"
        yield 10.0, Cause(cause="learning rate too high", evidence=text)
        return
    found = [
        (size, Cause(cause=change.cause, evidence=_describe_change(evidence, change)))
        for change in evidence.changes
        if change.cause and (size := _measure(evidence, change)) and _acts_as_meant(change)
    ]
    found += _compare_with_linear_model(evidence)
    # A network that is too large is helped by regularizers too. If shrinking it does most of that, size is the cause.
    largest = {cause.cause: size for size, cause in sorted(found, key=lambda weighed: weighed[0])}
    regularizing = largest.get("too little regularization", 0.0)
    for size, cause in found:
        is_explained = cause.cause == "too much capacity" and size >= 0.6 * regularizing
        yield max(size, 1.001 * regularizing) if is_explained else size, cause


def _compare_with_linear_model(evidence: Evidence) -> Iterator[Weighed]:
    """Blame capacity if the network beats a linear model on its training data, and loses to it on new data."""
    scale, (lead, standard_error) = evidence.scale, evidence.linear_gain
    size = scale.share_gained(evidence.val_score, lead)
    if LEAST_GAIN <= size <= evidence.gap - LEAST_GAIN and lead >= LEAST_DEVIATIONS * standard_error:
        text = (
            f"a linear model gains {scale.describe_gain(lead)} over it on unseen examples, "
            "so the network's closer fit to the training data does harm"
        )
        yield 0.7 * size, Cause(cause="too much capacity", evidence=text)  # less direct than a change that was trained


def _measure(evidence: Evidence, change: Change) -> float:
    """Return the share of the error that a change removes, or 0 if that is small or may be luck."""
    size = evidence.scale.share_gained(evidence.val_score, change.gain)
    return size if size >= LEAST_GAIN and change.gain >= LEAST_DEVIATIONS * change.standard_error else 0.0


def _acts_as_meant(change: Change) -> bool:
    """A cure for underfitting must improve the training score too, and one for overfitting must narrow the gap."""
    if change.aim == "fit":
        return change.train_gain > 0.3 * change.gain
    return change.aim != "regularize" or change.train_gain < change.gain


def _describe_change(evidence: Evidence, change: Change) -> str:
    scale = evidence.scale
    on_training = f"{'gains' if change.train_gain >= 0 else 'loses'} {scale.describe_gain(change.train_gain)}"
    return (
        f'"{change.text}" gains {scale.describe_gain(change.gain)} on validation data, '
        f"and {on_training} on training data"
    )


def _blame_amount(evidence: Evidence) -> Iterator[Weighed]:
    scale, examples = evidence.scale, counted(evidence.train_examples, "training example")
    if not evidence.gap >= LEAST_DATA_GAIN:  # more data can only close the gap
        return
    if evidence.more_data:
        twice, four_times = (scale.share_gained(evidence.val_score, gain) for gain in evidence.more_data)
        if four_times >= max(LEAST_DATA_GAIN, STEEP * scale.share(evidence.val_score)):
            text = (
                f"the learning curve is still steep at {examples}, "
                f"and four times as many should gain {scale.describe_gain(evidence.more_data[1])}"
            )
            yield min((twice + four_times) / 2, evidence.gap), Cause(cause="too little data", evidence=text)
    for change in evidence.changes:
        if change.is_pretrained and (size := _measure(evidence, change)):
            text = (
                f"a pretrained model gains {scale.describe_gain(change.gain)}, by knowing what {examples} cannot teach"
            )
            yield min(size, evidence.gap), Cause(cause="too little data", evidence=text)


def _blame_inputs(evidence: Evidence) -> Iterator[Weighed]:
    """Blame the inputs for what no model gets right. This ranks last, since the other causes can be acted on."""
    scale = evidence.scale
    from_data = scale.share_gained(evidence.val_score, evidence.more_data[1]) if evidence.more_data else 0.0
    floor = min(scale.share(evidence.best_score), 1.0)
    if floor - from_data >= HIGH_FLOOR and from_data < 0.2 * floor:
        text = (
            f"no model that was tried gets past {format_score(scale.metric, evidence.best_score)}, "
            f"where a constant guess gets {format_score(scale.metric, scale.constant_score)}"
        )
        slow = ", and more examples of the same kind would add little" if evidence.more_data else ""
        yield 0.0, Cause(cause="limit of the inputs", evidence=text + slow)


def _blame_network(evidence: Evidence) -> Iterator[Weighed]:
    """Where no single setting is clearly at fault, the way in which other models do better is the cause."""
    scale, memorizes = evidence.scale, evidence.gap >= WIDE_GAP
    for change in evidence.changes:
        if change.aim == "recipe" and (size := _measure(evidence, change)):
            fits_better = change.train_gain > change.gain / 2
            cause = "too little capacity" if fits_better else "too little regularization"
            yield size, Cause(cause=cause, evidence=_describe_change(evidence, change))
        elif memorizes and change.aim != "fit" and change.lowers_loss and change.gain > max(0.0, change.train_gain):
            text = f"{_describe_change(evidence, change)}, and it clearly lowers the validation loss"
            yield LEAST_GAIN / 2, Cause(cause=change.cause or "too little regularization", evidence=text)
    lead, standard_error = evidence.blended_gain
    size = scale.share_gained(evidence.val_score, lead)
    if memorizes and LEAST_GAIN <= size < evidence.gap and lead >= LEAST_DEVIATIONS * standard_error:
        text = (
            f"simple models gain {scale.describe_gain(lead)} over it on unseen examples, "
            f"although it scores {format_score(scale.metric, evidence.train_score)} on its training data"
        )
        yield size, Cause(cause="too little regularization", evidence=text)
