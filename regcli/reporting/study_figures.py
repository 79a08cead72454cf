"""The figures of studies and comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regcli.analysis.comparison import Group
from regcli.analysis.metrics import LOWER_IS_BETTER, direction
from regcli.reporting.conclusions import effects_of, rank_regularizers
from regcli.reporting.drawing import (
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
    use_log_scale_if_wide,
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


@dataclass(frozen=True)
class _Move:
    label: str
    before: float  # the best score until then
    score: float
    is_kept: bool


def study_figures(study: Study) -> Iterator[Drawing]:
    if isinstance(study, AblationStudy):
        yield from _draw_effects(study)
    elif isinstance(study, SweepStudy) and study.points:
        yield _draw_sweep(study)
        yield _draw_sweep_at_last_epoch(study)
    elif isinstance(study, SearchStudy) and any(trial.score is not None for trial in study.trials):
        yield _draw_search_progress(study)
        if study.method == "twiddle":
            yield _draw_twiddle_path(study)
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
    figure, axes = _new_figure_with_rows([row.label for row in rows])
    for index, row in enumerate(rows):
        colour = VERDICT_COLOURS.get(row.verdict, GREY)
        axes.plot([row.low, row.high], [index, index], color=colour)
        axes.plot(row.mean, index, "o", color=colour)
    return figure, axes


def _new_figure_with_rows(labels: Sequence[str]) -> tuple[Figure, Axes]:
    labels = [wrap_label(label, 26, lines=3) for label in labels]
    lines = max(label.count("\n") + 1 for label in labels)
    figure, axes = new_figure(1 + (0.08 + 0.16 * lines) * len(labels))
    axes.set_yticks(range(len(labels)), labels, size=9)
    axes.set_ylim(len(labels) - 0.4, -0.6)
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
    best = next(index for index in x if points[index].against_best is None)
    axes.plot(best, points[best].val, "*", color=GOOD, markersize=13, label="best")
    # A wide band leaves the plot, instead of flattening the two main curves.
    reach = (top - bottom) / 2
    axes.set_ylim(max(axes.get_ylim()[0], bottom - reach), min(axes.get_ylim()[1], top + reach))
    _label_sweep_axes(axes, study)
    add_legend(figure)
    lesson = "While the validation score still improves, more data will help. " if study.key == "data.limit" else ""
    caption = f"Scores along {study.key}, at each run's best epoch. {lesson}The band is the 95% interval."
    return Drawing("sweep", caption, figure)


def _draw_sweep_at_last_epoch(study: SweepStudy) -> Drawing:
    figure, axes = new_figure(3.4)
    points, x = study.points, range(len(study.points))
    if np.isfinite(train := [point.last_train for point in points]).any():
        axes.plot(x, train, "o-", color=TRAIN, markersize=4, label="training")
    axes.plot(x, [point.last for point in points], "o-", color=VAL, markersize=4, label="validation")
    axes.plot(x, [point.val for point in points], ":", color=GREY, linewidth=1.4, label="validation, best epoch")
    _label_sweep_axes(axes, study)
    if study.metric in LOWER_IS_BETTER:
        use_log_scale_if_wide(axes)
    add_legend(figure)
    caption = (
        f"Scores along {study.key}, at the last epoch. Keeping the best epoch is itself early stopping, "
        "so overfitting shows more clearly here."
    )
    return Drawing("last-epoch", caption, figure)


def _label_sweep_axes(axes: Axes, study: SweepStudy) -> None:
    labels = [wrap_label(short_value(point.value), 16) for point in study.points]
    slanted = sum(map(len, labels)) > 36
    axes.set_xticks(range(len(labels)), labels, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_xlabel(str(study.key))
    label_score_axis(axes, study.metric)


def _trial_scores(study: SearchStudy) -> np.ndarray:
    return np.array([np.nan if trial.score is None else trial.score for trial in study.trials])


def _range_of_better_trials(study: SearchStudy) -> tuple[float, float]:
    """Return the limits of the score axis, because one ruined trial would flatten all the others."""
    merit = direction(study.metric) * _trial_scores(study)
    top, typical = np.nanmax(merit), np.nanquantile(merit, 0.25)
    floor = np.nanmin(merit[merit >= top - 4 * (top - typical)])
    pad = 0.08 * (top - floor) or 0.01 * abs(top) or 0.01
    low, high = sorted(direction(study.metric) * np.array([floor - pad, top + pad]))
    return low, high


def _draw_search_progress(study: SearchStudy) -> Drawing:
    figure, axes = new_figure()
    scores, sign = _trial_scores(study), direction(study.metric)
    numbers = np.arange(1, len(scores) + 1)
    axes.plot(numbers, scores, "o", color=VAL, markersize=4, label="trial")
    axes.step(numbers, sign * np.fmax.accumulate(sign * scores), where="post", color=GOOD, label="best so far")
    axes.set_ylim(_range_of_better_trials(study))
    axes.set_xlabel("trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_score_axis(axes, study.metric, prefix="validation ")
    add_legend(figure)
    caption = (
        "The search's progress. Trials far worse than the rest lie outside the plot. "
        "The best of many noisy trials is partly luck, which is why the best ones run again."
    )
    return Drawing("search", caption, figure)


def _list_twiddle_moves(study: SearchStudy) -> Iterator[_Move]:
    """Replay the search. Each trial changes the best settings so far, and is kept if it scores better than they do."""
    sign, params, best = direction(study.metric), study.trials[0].params, np.nan
    for trial, score in zip(study.trials, _trial_scores(study)):
        is_kept = bool(np.isfinite(score) and not sign * score <= sign * best)
        failure = f" ({trial.status})" if trial.score is None else ""
        yield _Move(f"{changes(trial.params, params) or 'the start'}{failure}", best, score, is_kept)
        if is_kept:
            params, best = trial.params, score


def _draw_twiddle_path(study: SearchStudy) -> Drawing:
    tried = list(_list_twiddle_moves(study))
    shown = sorted(range(len(tried)), key=lambda index: not tried[index].is_kept)[:MOST_ROWS]
    moves = [tried[index] for index in sorted(shown)]
    figure, axes = _new_figure_with_rows([move.label for move in moves])
    low, high = _range_of_better_trials(study)
    for row, move in enumerate(moves):
        colour = GOOD if move.is_kept else GREY
        before, score = np.clip([move.before, move.score], low, high)
        axes.plot([before, before], [row - 1, row], color=GOOD)
        axes.plot([before, score], [row, row], color=colour, linewidth=1.8 if move.is_kept else 0.8)
        marker = "<" if move.score < low else ">" if move.score > high else "o"
        axes.plot(score, row, marker, color=colour, markersize=5, clip_on=False)
    axes.set_xlim(low, high)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    label_score_axis(axes, study.metric, "x", "validation ")
    omitted = f" Of the {len(tried)} trials, only the kept and the earliest are shown." * (len(tried) > len(moves))
    caption = (
        "Twiddle's path, from the top down. Each move changes the best settings so far, and a green one was kept. "
        f"A triangle lies outside the plot.{omitted}"
    )
    return Drawing("path", caption, figure)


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
    axes.set_ylim(_range_of_better_trials(study))
    axes.set(xlabel=wrap_label(short_key(key).replace(".", " "), 22), ylabel="")
    axes.tick_params(labelsize=8)
