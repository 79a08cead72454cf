"""The figures of a diagnosis."""

import math
from collections.abc import Iterator
from pathlib import Path

from regcli.analysis.metrics import direction
from regcli.reporting.diagnosis import label_option, name_suspect
from regcli.reporting.drawing import TRAIN, VAL, Drawing, add_legend, label_score_axis, new_figure, use_log_scale
from regcli.reporting.run_figures import draw_images
from regcli.reporting.sentences import clip_score, metric_name
from regcli.reporting.study_figures import draw_gains
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.studies import Effect
from regcli.store.suspects import read_suspect_images

MOST_ROWS = 12


def diagnosis_figures(found: DiagnosisFindings) -> Iterator[Drawing]:
    if options := found.options[:MOST_ROWS]:
        figure, _ = draw_gains([label_option(option) for option in options], options, found.metric)
        yield Drawing("options", "What each change gains, with 95% intervals. Green helps and red hurts.", figure)
    if found.curve:
        yield _draw_learning_curve(found)
    if columns := found.columns[:MOST_ROWS]:
        effects = [
            Effect(mean=one.mean, low=one.low, high=one.high, verdict="helps" if one.low > 0 else "inconclusive")
            for one in columns
        ]
        figure, axes = draw_gains([one.column for one in columns], effects, found.metric)
        axes.set_xlabel(axes.get_xlabel().replace("improvement in", "harm to"))
        caption = (
            f"The columns that the model relies on: how much worse its validation {metric_name(found.metric)} gets "
            "when each is shuffled. Columns that repeat each other can each look unimportant."
        )
        yield Drawing("columns", caption, figure)
    images = read_suspect_images(Path(found.path))
    if images is not None and found.suspects:
        titles = [
            (Path(name_suspect(one)).name, f"label: {one.label}", f"suggested: {one.suggested}")
            for one in found.suspects[:MOST_ROWS]
        ]
        caption = "The images whose labels are most suspect, by out-of-fold predictions."
        yield Drawing("suspects", caption, draw_images(images, titles))


def _draw_learning_curve(found: DiagnosisFindings) -> Drawing:
    metric, last = found.metric, found.curve[-1]
    figure, axes = new_figure()
    sizes = [point.examples for point in found.curve]
    axes.plot(sizes, [point.train for point in found.curve], "o-", color=TRAIN, label="training")
    axes.plot(sizes, [point.val for point in found.curve], "o-", color=VAL, label="validation")
    # The forecast starts from the full size, whose score is unknown if only a subset was trained.
    if found.more_data and not (found.subset and found.subset.examples < found.subset.full_examples):
        future = [last.examples, *(last.examples * one.times for one in found.more_data)]
        mean, low, high = (
            [
                clip_score(metric, last.val + direction(metric) * gain)
                for gain in (0, *(getattr(one, field) for one in found.more_data))
            ]
            for field in ("mean", "low", "high")
        )
        axes.plot(future, mean, "--", color=VAL, label="forecast")
        if all(map(math.isfinite, low + high)):
            axes.fill_between(future, low, high, color=VAL, alpha=0.2, linewidth=0)
    use_log_scale(axes, "x")
    axes.set_xlabel("training examples")
    label_score_axis(axes, metric)
    add_legend(figure)
    caption = "The given config on nested subsets of the training data. The band is the forecast's 95% interval."
    return Drawing("learning-curve", caption, figure)
