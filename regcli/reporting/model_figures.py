"""What a trained network looks like: the sizes of its weights, and its decision boundary."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from regcli.data.checks.features import list_inputs
from regcli.reporting.drawing import COLOURS, GREY, WIDTH, Drawing, add_legend_below, new_figure, wrap_label
from regcli.store.folder import RunFolder
from regcli.store.records import Result

Arrays = dict[str, np.ndarray]
NEAR_ZERO = -3  # the power of ten under which a weight counts towards sparsity
CLASS_COLOURS = (*COLOURS, "#8c564b", GREY, "#bcbd22", "black")


class Network(NamedTuple):
    """A run's network at one epoch."""

    label: str
    result: Result
    stored: Arrays
    epoch: str  # "best" or "last"


def network_figures(networks: Sequence[Network], subject: str) -> Iterator[Drawing]:
    """Yield the figures for which the runs have stored arrays. `subject` says in a caption whose they are."""
    if drawn := [one for one in networks if f"boundary.{one.epoch}" in one.stored]:
        yield _draw_boundaries(drawn, f"The decision boundary {subject}, with training examples.")
    if drawn := [one for one in networks if f"weight_sizes.{one.epoch}" in one.stored]:
        yield _draw_weight_sizes(drawn, f"The weights {subject}.")


def _draw_weight_sizes(networks: Sequence[Network], caption: str) -> Drawing:
    """Draw a histogram of each network's absolute weights, and give its sparsity in the legend."""
    figure, axes = new_figure()
    handles, labels, used = [], [], []
    for (label, _, stored, epoch), colour in zip(networks, COLOURS):
        powers, counts = stored["weight_sizes.powers"], stored[f"weight_sizes.{epoch}"]
        shares = counts / counts.sum()
        axes.stairs(shares, powers, color=colour, fill=True, alpha=0.3 / len(networks))
        handles.append(axes.stairs(shares, powers, color=colour, linewidth=1.4))
        labels.append(f"{shares[powers[1:] <= NEAR_ZERO].sum():.0%} near zero: {label}")
        used += powers[:-1][shares > 0.001].tolist()
    axes.axvline(NEAR_ZERO, color=GREY, linestyle=":", linewidth=1.2)
    axes.set(xlabel="absolute value of a weight", ylabel="share of the weights")
    axes.set_xlim(min(*used, NEAR_ZERO) - 0.5, max(*used, NEAR_ZERO) + 0.75)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(lambda power, _: f"{10.0**power:g}".replace("e-0", "e-"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend_below(figure, handles, labels)
    lesson = "L1 drives most weights to about zero and keeps a few large. L2 shrinks the large ones most."
    return Drawing("sparsity", f"{caption} Those under {10.0**NEAR_ZERO:g} count as near zero. {lesson}", figure)


def _draw_boundaries(panels: Sequence[Network], caption: str) -> Drawing:
    """Draw each network's decision boundary in a panel of its own."""
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure((WIDTH, 3.1 if columns == 1 else 0.4 + 2.15 * rows), layout="constrained")
    for number, (title, result, stored, epoch) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, number + 1)
        _draw_boundary(axes, result, stored, epoch)
        names = [one.name for one in list_inputs(RunFolder(Path(result.path)).read_preprocessing())]
        axes.set_title(wrap_label(title, 28), size=9)
        axes.set_xlabel(wrap_label(names[0], 26, lines=1), size=9)
        axes.set_ylabel(wrap_label(names[1], 22, lines=1), size=9)
    classes = panels[0][1].classes
    dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in CLASS_COLOURS[: len(classes)]]
    add_legend_below(figure, dots, [wrap_label(name, 24, lines=1) for name in classes])
    return Drawing("boundary", f"{caption} A boundary that bends around single examples is overfitting.", figure)


def _draw_boundary(axes: Axes, result: Result, stored: Arrays, epoch: str) -> None:
    first, second = stored["boundary.axes"]
    logits = stored[f"boundary.{epoch}"].reshape(len(second), len(first), -1).astype(np.float64)
    if result.decision and result.decision.offsets:
        logits += result.decision.offsets
    for index, colour in enumerate(CLASS_COLOURS[: logits.shape[2]]):
        lead = logits[..., index] - np.delete(logits, index, 2).max(2)  # positive where this class is predicted
        if np.nanmax(lead) > 0:
            axes.contourf(first, second, lead, [0, np.nanmax(lead) + 1], colors=[colour], alpha=0.16)
            axes.contour(first, second, lead, [0], colors="black", linewidths=0.8)
        points = stored["boundary.x"][stored["boundary.y"] == index]
        axes.plot(*points.T, "o", color=colour, markersize=3, markeredgewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(3))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(labelsize=8)
