"""The figures of studies and comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regcli.analysis.comparison import Group
from regcli.analysis.metrics import direction
from regcli.reporting.conclusions import effects_of, rank_regularizers
from regcli.reporting.drawing import (
    BAD,
    GOOD,
    GREY,
    TRAIN,
    VAL,
    VERDICT_COLOURS,
    WIDTH,
    Drawing,
    add_legend,
    label_score_axis,
    new_figure,
    wrap_label,
)
from regcli.reporting.sentences import changes, clip_score, metric_name, name_with_strength, short_key, short_value
from regcli.store.studies import AblationStudy, Effect, SearchStudy, Study, SweepStudy

MOST_ROWS = 20
PANELS_PER_FIGURE = 6


@dataclass(frozen=True)
class _Interval:
    label: str
    mean: float
    low: float
    high: float
    verdict: str


def study_figures(study: Study) -> Iterator[Drawing]:
    if isinstance(study, AblationStudy):
        yield from _draw_effects(study)
    elif isinstance(study, SweepStudy) and study.points:
        yield _draw_sweep(study)
    elif isinstance(study, SearchStudy) and any(trial.score is not None for trial in study.trials):
        yield _draw_search_progress(study)
        yield from _draw_scores_by_setting(study)


def ranking_figure(groups: Sequence[Group]) -> Drawing:
    metric, rows = groups[0].metric, []
    for rank, group in enumerate(groups[:MOST_ROWS], 1):
        settings = changes(group.differs)
        shares_name = sum(other.name == group.name for other in groups) > 1
        label = f"{rank}. {settings if shares_name and 0 < len(settings) <= 44 else group.name}"
        low, high = (clip_score(metric, end) if np.isfinite(end) else end for end in (group.low, group.high))
        rows.append(_Interval(label, group.mean, low, high, group.verdict))
    figure, axes = _draw_intervals(rows)
    label_score_axis(axes, metric, "x", "validation ")
    caption = (
        "Mean scores with 95% intervals. Verdicts come from paired differences, "
        "which are sharper than these overlaps suggest."
    )
    return Drawing("ranking", caption, figure)


def _draw_effects(study: AblationStudy) -> Iterator[Drawing]:
    """Draw the effects of each mode, on the metric and on the loss."""
    ranked = [effect for summary in rank_regularizers(study) for effect in effects_of(study, summary.name)]
    for mode, context in (("alone", "a network with none"), ("left_out", "all the others")):
        effects = [effect for effect in ranked if effect.mode == mode]
        labels = [name_with_strength(effect.remedy.rpartition(".")[2], effect.setting) for effect in effects]
        losses = [effect.loss for effect in effects if effect.loss]
        if effects:
            figure, axes = draw_gains(labels, effects, study.metric)
            margin = (study.margin or 0) * (100 if study.metric.endswith("accuracy") else 1)
            axes.axvspan(-margin, margin, color="#e8e8e8", zorder=0)
            caption = (
                f"What each regularizer gains when it is added to {context}, with 95% intervals. "
                "Green helps and red hurts; the grey band is negligible."
            )
            yield Drawing(f"effects-{mode}", caption, figure)
        if losses and study.metric != "loss":
            caption = "The same comparisons on the loss, which often shows an effect on fewer examples."
            yield Drawing(f"loss-effects-{mode}", caption, draw_gains(labels, losses, "loss")[0])


def draw_gains(labels: Sequence[str], effects: Sequence[Effect], metric: str) -> tuple[Figure, Axes]:
    scale = 100 if metric.endswith("accuracy") else 1
    rows = [
        _Interval(label, scale * effect.mean, scale * effect.low, scale * effect.high, effect.verdict)
        for label, effect in zip(labels, effects)
    ]
    figure, axes = _draw_intervals(rows)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_xlabel(f"improvement in {metric_name(metric)}" + ("\n(points)" if scale == 100 else ""))
    return figure, axes


def _draw_intervals(rows: Sequence[_Interval]) -> tuple[Figure, Axes]:
    labels = [wrap_label(row.label, 24, lines=3) for row in rows]
    lines = max(label.count("\n") + 1 for label in labels)
    figure, axes = new_figure(1 + (0.12 + 0.16 * lines) * len(rows))
    for index, row in enumerate(rows):
        colour = VERDICT_COLOURS.get(row.verdict, GREY)
        axes.plot([row.low, row.high], [index, index], color=colour)
        axes.plot(row.mean, index, "o", color=colour)
    axes.set_yticks(range(len(rows)), labels, size=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure, axes


def _draw_sweep(study: SweepStudy) -> Drawing:
    figure, axes = new_figure(3.4)
    points, metric = study.points, study.metric
    x = range(len(points))
    axes.plot(x, [point.train for point in points], "o-", color=TRAIN, markersize=4, label="training")
    axes.plot(x, [point.val for point in points], "o-", color=VAL, markersize=4, label="validation")
    bottom, top = axes.get_ylim()
    with_band = [(index, point) for index, point in enumerate(points) if np.isfinite(point.high - point.low)]
    axes.fill_between(
        [index for index, _ in with_band],
        [clip_score(metric, point.low) for _, point in with_band],
        [clip_score(metric, point.high) for _, point in with_band],
        color=VAL,
        alpha=0.2,
        linewidth=0,
    )
    axes.plot(x, [point.last for point in points], ":", color=BAD, linewidth=1.4, label="validation, last epoch")
    best = next(index for index in x if points[index].against_best is None)
    axes.plot(best, points[best].val, "*", color=GOOD, markersize=13, label="best")
    # A wide band or a ruined last epoch leaves the picture, instead of flattening the two main curves.
    reach = (top - bottom) / 2
    axes.set_ylim(max(axes.get_ylim()[0], bottom - reach), min(axes.get_ylim()[1], top + reach))
    labels = [wrap_label(short_value(point.value), 16) for point in points]
    slanted = sum(map(len, labels)) > 36
    axes.set_xticks(x, labels, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_xlabel(str(study.key))
    label_score_axis(axes, metric)
    add_legend(figure)
    lesson = "While the validation score still improves, more data will help. " if study.key == "data.limit" else ""
    return Drawing("sweep", f"Scores along {study.key}. {lesson}The band is the 95% interval.", figure)


def _trial_scores(study: SearchStudy) -> np.ndarray:
    return np.array([np.nan if trial.score is None else trial.score for trial in study.trials])


def _zoom_on_better_trials(axes: Axes, study: SearchStudy) -> None:
    """Limit the score axis, because one ruined trial would flatten all the others."""
    merit = direction(study.metric) * _trial_scores(study)
    top, typical = np.nanmax(merit), np.nanquantile(merit, 0.25)
    floor = np.nanmin(merit[merit >= top - 4 * (top - typical)])
    pad = 0.08 * (top - floor) or 0.01 * abs(top) or 0.01
    low, high = sorted(direction(study.metric) * np.array([floor - pad, top + pad]))
    axes.set_ylim(low, high)


def _draw_search_progress(study: SearchStudy) -> Drawing:
    figure, axes = new_figure()
    scores, sign = _trial_scores(study), direction(study.metric)
    numbers = np.arange(1, len(scores) + 1)
    axes.plot(numbers, scores, "o", color=VAL, markersize=4, label="trial")
    axes.step(numbers, sign * np.fmax.accumulate(sign * scores), where="post", color=GOOD, label="best so far")
    _zoom_on_better_trials(axes, study)
    axes.set_xlabel("trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_score_axis(axes, study.metric, prefix="validation ")
    add_legend(figure)
    caption = (
        "The search's progress. Trials far worse than the rest lie outside the picture. "
        "The best of many noisy trials is partly luck, which is why the best ones run again."
    )
    return Drawing("search", caption, figure)


def _draw_scores_by_setting(study: SearchStudy) -> Iterator[Drawing]:
    tried = {key: [trial.params.get(key) for trial in study.trials] for key in study.trials[0].params}
    varied = [(key, values) for key, values in tried.items() if any(value != values[0] for value in values)]
    for number, start in enumerate(range(0, len(varied), PANELS_PER_FIGURE), 1):
        panels = varied[start : start + PANELS_PER_FIGURE]
        rows = -(-len(panels) // 2)
        figure = Figure((WIDTH, 0.2 + 1.45 * rows), layout="constrained")
        for index, (key, values) in enumerate(panels):
            _draw_setting(figure.add_subplot(rows, min(2, len(panels)), index + 1), study, key, values)
        caption = "Each trial's validation score against its settings, whose values are evenly spaced in order."
        yield Drawing(f"settings-{number}", caption, figure)


def _draw_setting(axes: Axes, study: SearchStudy, key: str, values: list[Any]) -> None:
    distinct = [value for index, value in enumerate(values) if value not in values[:index]]
    levels = sorted(
        distinct, key=lambda value: (0, value, "") if isinstance(value, int | float) else (1, 0, str(value))
    )
    x = [levels.index(value) for value in values]
    axes.plot(x, _trial_scores(study), "o", color=VAL, markersize=3.5, alpha=0.8)
    ticks = sorted({int(share * (len(levels) - 1)) for share in (0, 0.5, 1)})
    labels = ["on" if isinstance(levels[tick], dict) else short_value(levels[tick] or None) for tick in ticks]
    if len(ticks) == 3 and len(labels[1]) + max(map(len, labels)) > 10:  # they would run into each other
        del ticks[1], labels[1]
    axes.set_xticks(ticks, [wrap_label(label, 10) for label in labels])
    axes.set_xlim(-0.5, len(levels) - 0.5)
    label_score_axis(axes, study.metric)
    _zoom_on_better_trials(axes, study)
    axes.set(xlabel=wrap_label(short_key(key).replace(".", " "), 22), ylabel="")
    axes.tick_params(labelsize=8)
