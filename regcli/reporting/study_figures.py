"""The figures of studies and comparisons."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regcli.analysis.comparison import Group
from regcli.analysis.metrics import direction
from regcli.reporting.drawing import (
    BAD,
    GOOD,
    GREY,
    TRAIN,
    VAL,
    VERDICT_COLOURS,
    Drawing,
    blank,
    clipped,
    score_axis,
)
from regcli.reporting.sentences import short_key, short_value, unit
from regcli.store.studies import Study

MOST_ROWS = 20


def study_figures(study: Study) -> Iterator[Drawing]:
    for mode, caption in (("alone", "added alone to a network with none"), ("left_out", "on top of all the others")):
        if effects := sorted((e for e in study.effects if e.mode == mode), key=lambda e: -np.nan_to_num(e.mean)):
            scale = 100 if study.metric.endswith("accuracy") else 1
            rows = [
                (
                    e.remedy.replace("domain_randomization.", ""),
                    scale * e.mean,
                    scale * e.low,
                    scale * e.high,
                    e.verdict,
                )
                for e in effects
            ]
            figure, axes = _intervals(rows)
            axes.axvspan(-scale * (study.margin or 0), scale * (study.margin or 0), color="#e8e8e8", zorder=0)
            axes.axvline(0, color=GREY, linewidth=1)
            axes.set_xlabel(f"gain in {unit(study.metric)}")
            yield Drawing(
                f"effects-{mode}",
                (
                    f"What each regularizer is worth {caption}, with 95% intervals. Green helps, red hurts; "
                    "the grey band is negligible."
                ),
                figure,
            )
    if study.points:
        yield _sweep(study)
    if any(trial.score is not None for trial in study.trials):
        yield _search_progress(study)
        yield from _score_by_setting(study)


def ranking_figure(groups: Sequence[Group]) -> Drawing:
    rows = [
        (f"{rank}. {group.name}", group.mean, group.low, group.high, group.verdict)
        for rank, group in enumerate(groups[:MOST_ROWS], 1)
    ]
    figure, axes = _intervals(rows)
    score_axis(axes, groups[0].metric, "x", "validation ")
    return Drawing(
        "ranking",
        (
            "Mean scores with 95% intervals. Verdicts come from paired differences, "
            "which are sharper than these overlaps suggest."
        ),
        figure,
    )


def _intervals(rows: Sequence[tuple[str, float, float, float, str]]) -> tuple[Figure, Axes]:
    figure, axes = blank(0.9 + 0.3 * len(rows))
    for place, (_, mean, low, high, verdict) in enumerate(rows):
        colour = VERDICT_COLOURS.get(verdict, GREY)
        axes.plot([low, high], [place, place], color=colour)
        axes.plot(mean, place, "o", color=colour)
    axes.set_yticks(range(len(rows)), [clipped(row[0], 22) for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure, axes


def _sweep(study: Study) -> Drawing:
    figure, axes = blank()
    places, points = range(len(study.points)), study.points
    axes.plot(places, [p.train for p in points], "o-", color=TRAIN, markersize=4, label="training")
    axes.plot(places, [p.val for p in points], "o-", color=VAL, markersize=4, label="validation")
    limits = axes.get_ylim()
    axes.fill_between(places, [p.low for p in points], [p.high for p in points], color=VAL, alpha=0.2, linewidth=0)
    axes.plot(places, [p.last for p in points], ":", color=BAD, linewidth=1.4, label="validation, last epoch")
    best = next(place for place in places if points[place].against_best is None)
    axes.plot(best, points[best].val, "*", color=GOOD, markersize=13, label="best")
    reach = 0.5 * np.ptp(limits)
    axes.set_ylim(max(axes.get_ylim()[0], limits[0] - reach), min(axes.get_ylim()[1], limits[1] + reach))
    axes.set_xticks(places, [clipped(short_value(p.value), 10) for p in points])
    axes.set_xlabel(str(study.key))
    score_axis(axes, study.metric)
    axes.legend()
    lesson = "While the validation curve still rises, more data will help. " if study.key == "data.limit" else ""
    return Drawing("sweep", f"Scores along {study.key}. {lesson}The band is the 95% interval.", figure)


def _scores(study: Study) -> np.ndarray:
    return np.array([np.nan if trial.score is None else trial.score for trial in study.trials])


def _zoom(axes: Axes, study: Study) -> None:
    """On the better trials: one ruined trial would flatten all the others."""
    merit = direction(study.metric) * _scores(study)
    top, typical = np.nanmax(merit), np.nanquantile(merit, 0.25)
    floor = np.nanmin(merit[merit >= top - 4 * (top - typical)])
    pad = 0.08 * (top - floor) or 0.01 * abs(top) or 0.01
    axes.set_ylim(sorted(direction(study.metric) * np.array([floor - pad, top + pad])))  # type: ignore[arg-type]


def _search_progress(study: Study) -> Drawing:
    figure, axes = blank()
    scores, sign = _scores(study), direction(study.metric)
    numbers = np.arange(1, len(scores) + 1)
    axes.plot(numbers, scores, "o", color=VAL, markersize=4, label="trial")
    axes.step(numbers, sign * np.fmax.accumulate(sign * scores), where="post", color=GOOD, label="best so far")
    _zoom(axes, study)
    axes.set_xlabel("trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    score_axis(axes, study.metric, prefix="validation ")
    axes.legend()
    return Drawing(
        "search",
        (
            "The search's progress; trials far worse than the rest lie outside. "
            "The best of many noisy trials is partly luck, which is why the leaders run again."
        ),
        figure,
    )


def _score_by_setting(study: Study) -> Iterator[Drawing]:
    tried = {key: [trial.params.get(key) for trial in study.trials] for key in study.trials[0].params}
    tried = {key: values for key, values in tried.items() if any(value != values[0] for value in values)}
    for start in range(0, len(tried), 6):
        some = list(tried.items())[start : start + 6]
        rows = -(-len(some) // 2)
        figure = Figure((4.6, 0.2 + 1.45 * rows), layout="constrained")
        for number, (key, values) in enumerate(some):
            axes = figure.add_subplot(rows, min(2, len(some)), number + 1)
            levels = _in_order(values)
            axes.plot(
                [levels.index(value) for value in values], _scores(study), "o", color=VAL, markersize=3.5, alpha=0.8
            )
            ticks = sorted({round(share * (len(levels) - 1)) for share in (0, 0.5, 1)})
            axes.set_xticks(
                ticks,
                ["on" if isinstance(levels[t], dict) else clipped(short_value(levels[t] or None), 8) for t in ticks],
            )
            axes.set_xlim(-0.5, len(levels) - 0.5)
            score_axis(axes, study.metric)
            _zoom(axes, study)
            axes.set(xlabel=clipped(short_key(key), 24), ylabel="")
            axes.tick_params(labelsize=8)
        yield Drawing(
            f"settings-{start // 6 + 1}",
            "Each trial's validation score against its settings, whose values are evenly spaced in order.",
            figure,
        )


def _in_order(values: list[Any]) -> list[Any]:
    distinct = [value for number, value in enumerate(values) if value not in values[:number]]
    return sorted(distinct, key=lambda value: (0, value, "") if isinstance(value, int | float) else (1, 0, str(value)))
