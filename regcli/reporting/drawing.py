"""The look that all figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from regcli.reporting.sentences import metric_name

# Okabe and Ito's colours, which stay apart under colour blindness.
TRAIN, VAL, GOOD, BAD, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#7a7a7a"
VERDICT_COLOURS = {"helps": GOOD, "best": GOOD, "hurts": BAD}
STYLE = {
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "grid.color": "#ececec",
    "axes.axisbelow": True,
    "legend.frameon": False,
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

    def saved(self, kind: str) -> bytes:
        file = BytesIO()
        self.figure.savefig(file, format=kind, dpi=200, metadata={"Date": None} if kind == "svg" else None)
        return file.getvalue()


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        yield


def blank(height: float = 3.1) -> tuple[Figure, Axes]:
    """All figures are one column wide, so that their text stays legible on a phone."""
    figure = Figure((4.6, height), layout="constrained")
    axes = figure.subplots()
    axes.grid(True)
    return figure, axes


def score_axis(axes: Axes, metric: str, which: str = "y", prefix: str = "") -> None:
    axis = getattr(axes, f"{which}axis")
    axis.set_label_text(prefix + metric_name(metric))
    if metric.endswith("accuracy"):
        axis.set_major_formatter(PercentFormatter(1))


def log_axis(axes: Axes, which: str) -> None:
    """With plain labels, since math text is off."""
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high < 100 * low:
        axis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(lambda *_: "")


def clipped(name: str, length: int = 16) -> str:
    name = "".join(character for character in name if character.isprintable())
    return name if len(name) <= length else name[: length - 1] + "…"
