"""The figures of the positive class: its precision against its recall, and the reliability of its probability."""

from collections.abc import Iterator, Sequence

import numpy as np

from regcli.analysis.arms import Arm
from regcli.analysis.metrics import log_probabilities, predicted_classes
from regcli.reporting.drawing import GOOD, GREY, VAL, Drawing, add_legend, new_figure
from regcli.store.records import Result

MAX_POINTS = 500
EXAMPLES_PER_BIN, MAX_BINS = 30, 10


def positive_class_figures(results: Sequence[Result]) -> Iterator[Drawing]:
    """Yield both figures for the pooled validation outputs of one config's runs, one run for each fold."""
    arm = Arm([result for result in results if result.status == "done"], problems=[])
    outcomes, positive = {fold: outcome for (fold, _), outcome in arm.outcomes.items()}.values(), arm.scorer.positive
    if not outcomes or positive is None:
        return
    outputs = np.concatenate([outcome.outputs for outcome in outcomes])
    actual = np.concatenate([outcome.y for outcome in outcomes]) == positive
    probability, name = np.exp(log_probabilities(outputs)[:, positive]), results[0].classes[positive][:30]
    if actual.any():
        predicted = predicted_classes(outputs, arm.scorer.offsets) == positive
        yield _draw_precision_recall(name, probability, actual, predicted)
    yield _draw_reliability(name, probability, actual)


def _draw_precision_recall(name: str, probability: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> Drawing:
    hits = np.cumsum(actual[np.argsort(-probability, kind="stable")])
    recall, precision = hits / actual.sum(), hits / np.arange(1, len(hits) + 1)
    shown = np.unique(np.r_[np.searchsorted(recall, np.linspace(0, 1, MAX_POINTS)), len(hits) - 1])
    figure, axes = new_figure()
    axes.plot(recall[shown], precision[shown], color=VAL, label="validation")
    axes.axhline(actual.mean(), color=GREY, linestyle="--", linewidth=1, label="guessing")
    if predicted.any():
        point = predicted[actual].mean(), actual[predicted].mean()
        axes.plot(*point, "*", color=GOOD, markersize=13, label="chosen threshold")
    axes.set(xlabel="recall", ylabel="precision", xlim=(-0.02, 1.02), ylim=(0, 1.04))
    add_legend(figure)
    caption = f'The precision-recall curve of "{name}". A lower threshold moves to the right, and finds more of them.'
    return Drawing("precision-recall", caption, figure)


def _draw_reliability(name: str, probability: np.ndarray, actual: np.ndarray) -> Drawing:
    # Each bin holds an equal part of both the examples and the summed probability, so a rare class gets its share.
    order = np.argsort(probability, kind="stable")
    progress = np.cumsum(probability[order] / probability.sum() + 1 / len(order)) / 2
    count = int(np.clip(len(order) // EXAMPLES_PER_BIN, 1, MAX_BINS))
    bins = [part for part in np.split(order, np.searchsorted(progress, np.arange(1, count) / count)) if len(part)]
    claimed, observed = ([values[part].mean() for part in bins] for values in (probability, actual))
    figure, axes = new_figure()
    top = min(1.0, 1.1 * max(*claimed, *observed))
    axes.plot([0, top], [0, top], color=GREY, linestyle="--", linewidth=1, label="perfect")
    axes.plot(claimed, observed, "o-", color=VAL, label="validation")
    axes.set(xlabel="predicted probability", ylabel="observed share")
    add_legend(figure)
    caption = (
        f'The reliability plot of "{name}". Its mean predicted probability is {probability.mean():.1%}, '
        f"and its share of the examples is {actual.mean():.1%}."
    )
    return Drawing("calibration", caption, figure)
