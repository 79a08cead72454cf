"""The figures of each kind of record, for the report and for `.plot()`."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from regcli.analysis.comparison import Comparison
from regcli.errors import UserError, suggest
from regcli.reporting.diagnosis_figures import diagnosis_figures
from regcli.reporting.drawing import Drawing, new_figure, use_style
from regcli.reporting.log_sections import log_figures
from regcli.reporting.overlay_figures import ablation_overlays, comparison_figures, plot_curves
from regcli.reporting.run_figures import run_figures
from regcli.reporting.study_figures import study_figures
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.folder import read_curves
from regcli.store.records import Result, Viewable
from regcli.store.studies import AblationStudy, DiagnosisStudy, Study
from regcli.studies.log_diagnosis import LogDiagnosis


def figures_of(record: Viewable) -> Iterator[Drawing]:
    """Yield a record's figures, the main one first. Each is drawn only when it is asked for."""
    match record:
        case Result():
            yield from run_figures(record)
        case DiagnosisStudy(diagnosis=DiagnosisFindings() as found) | (DiagnosisFindings() as found):
            yield from diagnosis_figures(found)
        case AblationStudy():
            yield from study_figures(record)
            yield from ablation_overlays(record)
        case Study():
            yield from study_figures(record)
        case LogDiagnosis():
            yield from log_figures(record)
        case Comparison():
            yield from comparison_figures(record)


def plot_figure(record: Viewable, name: str | None, axes: Axes | None, label: str) -> Axes:
    """Draw one figure as a figure of pyplot, which a notebook shows by itself. A run's curves may go on given axes."""
    metrics: list[str] = []
    if isinstance(record, Result):
        history, name = read_curves(record), name or "loss"
        metrics = [column.removeprefix("train_") for column in history[0] if column.startswith("train_")]
        if name in metrics:
            with use_style():
                drawn = plot_curves(record, history, name, axes or new_figure(3.5)[1], label)
            return axes or _hand_to_pyplot(drawn)
        if axes is not None:
            raise UserError(f"Only the curves of a metric can go on given axes. {suggest(name, metrics)}")
    with use_style():
        drawing = _find_figure(record, name, metrics)
        drawing.figure.draw_without_rendering()  # Ticks are made only now, and they too must get the style.
    return _hand_to_pyplot(drawing.figure.axes[0])


def _find_figure(record: Viewable, name: str | None, more_names: list[str]) -> Drawing:
    names = list(more_names)
    for drawing in figures_of(record):
        if name in (None, drawing.name):
            return drawing
        names.append(drawing.name)
    if not names:
        raise UserError(f"{record!r} has nothing to draw.")
    raise UserError(f'There is no figure "{name}". {suggest(str(name), dict.fromkeys(names))}')


def _hand_to_pyplot(axes: Axes) -> Axes:
    """Call this outside `use_style`, which would undo the settings that pyplot makes when it starts in a notebook."""
    from matplotlib import pyplot

    pyplot.figure(FigureClass=lambda **_: axes.figure)  # type: ignore[arg-type]
    return axes
