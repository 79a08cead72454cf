"""Several runs in one figure, such as those with and without a regularizer."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from regcli.analysis.comparison import Comparison, Group, compare
from regcli.analysis.metrics import LOWER_IS_BETTER
from regcli.config.training import NETWORKS
from regcli.errors import UserError
from regcli.reporting.conclusions import rank_regularizers
from regcli.reporting.drawing import (
    COLOURS,
    GREY,
    Drawing,
    add_legend_below,
    label_score_axis,
    new_figure,
    use_log_scale_if_wide,
)
from regcli.reporting.model_figures import Arrays, Network, network_figures
from regcli.reporting.sentences import changes, metric_name
from regcli.reporting.study_figures import ranking_figure
from regcli.store.finding import Found, find
from regcli.store.folder import RunFolder
from regcli.store.records import Epoch, Result
from regcli.store.studies import AblationStudy

SPLIT_STYLES: dict[str, tuple[str, Literal["--", "-"]]] = {"train": ("training", "--"), "val": ("validation", "-")}


@dataclass(frozen=True)
class _Run:
    """The run that stands for a setting."""

    label: str
    result: Result
    history: list[Epoch]
    stored: Arrays


def comparison_figures(comparison: Comparison) -> Iterator[Drawing]:
    """Yield the ranking of each data split, and the runs of its best settings beside the least regularized one."""
    for _, block in groupby(comparison.groups, lambda group: group.data):
        groups = [group for group in block if group.confirmed]
        if len(groups) > 1 or (groups and len(comparison.groups) == 1):
            yield ranking_figure(groups)
            plainest = min(groups, key=_count_regularizers)
            yield from _draw_overlays([plainest, *(group for group in groups if group is not plainest)])


def ablation_overlays(study: AblationStudy) -> Iterator[Drawing]:
    """Yield the runs of one seed: the plain one, and those with one regularizer, the most useful first."""
    folder, ranked = Path(study.path), [summary.name.partition(".")[0] for summary in rank_regularizers(study)]
    try:
        results = [one for one in find([folder], check_files=False).results if Path(one.path).parent == folder]
    except UserError:
        return
    seed = min((result.seed for result in results), default=None)
    groups = compare(Found([result for result in results if result.seed == seed])).groups

    fewest = min(map(_count_regularizers, groups), default=0)

    def order(group: Group) -> tuple[int, list[int]]:
        return _count_regularizers(group), [ranked.index(name) for name in _list_regularizers(group) if name in ranked]

    yield from _draw_overlays(sorted((one for one in groups if _count_regularizers(one) <= fewest + 1), key=order))


def plot_curves(result: Result, history: list[Epoch], metric: str, axes: Axes, label: str) -> Axes:
    """Add a run's curves to axes that may hold those of others already."""
    _add_curves(axes, result, history, metric, label)
    # Each run has a row of the legend. It lies above the axes, where it cannot cover a curve.
    handles, labels = axes.get_legend_handles_labels()
    order = sorted(range(len(labels)), key=lambda index: labels[index].endswith("validation"))
    axes.legend(
        [handles[index] for index in order],
        [labels[index] for index in order],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2,
    )
    return axes


def _add_curves(
    axes: Axes, result: Result, history: list[Epoch], metric: str, label: str, colour: str | None = None
) -> Line2D:
    """Draw the training curve dashed and the validation curve solid, with a star at the best epoch."""
    epochs = [row["epoch"] for row in history]
    for split, (name, style) in SPLIT_STYLES.items():
        if f"{split}_{metric}" in history[0]:
            values = [row[f"{split}_{metric}"] for row in history]
            (line,) = axes.plot(epochs, values, style, color=colour, linewidth=1.3, label=f"{label} {name}".strip())
            colour = line.get_color()  # type: ignore[assignment]
    if result.best:
        best = result.best.epoch
        axes.plot(best, values[best - 1], "*", color=colour, markersize=12, markeredgecolor="white", zorder=3)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    label_score_axis(axes, metric)
    return line


def _list_regularizers(group: Group) -> list[str]:
    """Return the regularizers that a setting has and that are not the same in all the others."""
    keys = (key.split(".") for key, value in group.differs.items() if value is not None)
    return list(dict.fromkeys(parts[1] for parts in keys if parts[0] == "regularizers"))


def _count_regularizers(group: Group) -> int:
    """Each kind of layer that is stripped from the user's own network counts as one fewer."""
    return len(_list_regularizers(group)) - len(group.differs.get("model.strip") or ())


def _read_runs(groups: Sequence[Group]) -> Iterator[_Run]:
    """Yield the first run of each setting. One that is damaged or diverged is left out."""
    names_differ = len({group.name for group in groups}) == len(groups)
    for group in groups:
        with suppress(UserError):
            folder = RunFolder(Path(group.paths[0]))
            if (result := folder.read_result()).status == "done":
                label = group.name if names_differ else changes(group.differs) or _name_plain_run(result)
                yield _Run(label, result, folder.read_history(), folder.read_outcomes())


def _name_plain_run(result: Result) -> str:
    """Return the label of a run that has none of the settings that differ. The user's network may hold regularizers."""
    is_plain = result.config["model"].get("name") in NETWORKS and not result.config.get("regularizers")
    return "no regularizer" if is_plain else result.name


def _draw_overlays(groups: Sequence[Group]) -> Iterator[Drawing]:
    runs = list(_read_runs(groups[: len(COLOURS)]))
    if len(runs) < 2:
        return
    has_one_loss = len({run.result.config["train"].get("loss") for run in runs}) == 1
    for metric in dict.fromkeys(("loss" if has_one_loss else "rmse", groups[0].metric)):
        if len(measured := [run for run in runs if f"train_{metric}" in run.history[0]]) > 1:
            yield _draw_curves(measured, metric)
    # A regularizer has had its full effect only at the last epoch.
    networks = [Network(run.label, run.result, run.stored, "last") for run in runs]
    yield from network_figures(networks, "of one run of each setting at its last epoch")


def _draw_curves(runs: Sequence[_Run], metric: str) -> Drawing:
    figure, axes = new_figure()
    lines = [
        _add_curves(axes, run.result, run.history, metric, run.label, colour) for run, colour in zip(runs, COLOURS)
    ]
    if metric in LOWER_IS_BETTER:
        use_log_scale_if_wide(axes)
    styles = [Line2D([], [], color=GREY, linestyle=style, label=name) for name, style in SPLIT_STYLES.values()]
    axes.legend(handles=styles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    add_legend_below(figure, lines, [run.label for run in runs])
    caption = (
        f"The {metric_name(metric)} of one run of each setting, with a star at its best epoch. "
        "A regularizer that helps improves the validation curve, and usually narrows the gap."
    )
    return Drawing(metric, caption, figure)
