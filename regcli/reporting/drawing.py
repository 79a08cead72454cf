"""The look that all figures share."""

import base64
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from regcli.reporting.sentences import metric_name

SIGNATURE = "regcli report figure"  # in each saved figure's metadata, so that a later report may replace it
WIDTH = 4.6  # inches. All figures are one column wide, so that their text stays legible on a phone.
# Okabe and Ito's colours, which stay apart under colour blindness.
TRAIN, VAL, GOOD, BAD, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#7a7a7a"
COLOURS = (TRAIN, VAL, GOOD, BAD, "#CC79A7", "#56B4E9")  # of runs or classes that share a figure
VERDICT_COLOURS = {"helps": GOOD, "best": GOOD, "hurts": BAD}
STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.5,
    "lines.linewidth": 1.8,
    "text.parse_math": False,  # a class called $x$ is text
    "axes.formatter.use_mathtext": False,
    "svg.hashsalt": "regcli",
}


@dataclass(frozen=True)
class Drawing:
    name: str
    caption: str
    figure: Figure

    def render(self, file_format: str) -> bytes:
        """Return the figure as an SVG or PNG file."""
        metadata = {"Date": None, "Creator": SIGNATURE} if file_format == "svg" else {"Software": SIGNATURE}
        file = BytesIO()
        self.figure.savefig(file, format=file_format, dpi=200, metadata=metadata)
        return file.getvalue()

    def to_data_url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.render("svg")).decode()


@contextmanager
def use_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield


def new_figure(height: float = 3.1) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.grid(True)
    return figure, axes


def add_legend(figure: Figure) -> None:
    """Put the legend above the axes, where it cannot cover a curve."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2 if len(labels) == 4 else len(labels))


def add_legend_below(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Put a legend of the user's names or settings below the axes, and make the figure taller to hold it."""
    labels = [wrap_label(label, 52) for label in labels]
    columns = max(1, min(len(labels), 62 // (max(map(len, labels)) + 7)))
    lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    figure.set_figheight(figure.get_figheight() + 0.19 * lines)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def label_score_axis(axes: Axes, metric: str, which: str = "y", prefix: str = "") -> None:
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(prefix + metric_name(metric))
    if metric.endswith("accuracy"):
        axis.set_major_formatter(PercentFormatter(1))


def use_log_scale(axes: Axes, which: str) -> None:
    """Give an axis a log scale with plain labels, since math text is off."""
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(lambda *_: "")


def use_log_scale_if_wide(axes: Axes) -> None:
    """Give the y axis a log scale if the errors on it differ so much that the small ones would be flattened."""
    low, high = axes.dataLim.intervaly
    if 0 < 5 * low < high:
        use_log_scale(axes, "y")


def wrap_label(label: str, width: int, lines: int = 2) -> str:
    """Return a label in lines of `width` characters. It is cut short only if it needs more than `lines` of them."""
    printable = "".join(character for character in label if character.isprintable())
    wrapped = textwrap.wrap(printable, width)
    return "\n".join(wrapped[:lines]) + ("…" if len(wrapped) > lines else "")
