"""How a run's result looks in a Python session or a notebook."""

from __future__ import annotations

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from regcli.errors import UserError, suggest
from regcli.escaping import UNPRINTABLE

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

    from regcli.store.records import Epoch, Result

SPLITS = {"train": "training", "val": "validation", "test": "test"}


def summarize(result: Result) -> str:
    """Return one line, such as `Result(runs/pets-3fa2: overfitting, val accuracy 0.81, epoch 7 of 30)`."""
    parts: list[str] = [result.diagnosis.verdict if result.diagnosis else result.status]
    if result.best:
        split = "val" if result.metric in result.best.val else "train"
        score = getattr(result.best, split).get(result.metric, float("nan"))
        parts += [f"{split} {result.metric} {score:.4g}", f"epoch {result.best.epoch} of {result.epochs}"]
    if result.error:
        parts.append(result.error[:200])
    return UNPRINTABLE.sub(" ", f"Result({result.path}: {', '.join(parts)})")


def render_html(result: Result) -> str:
    """Return the scores, the verdict and the notes as a fragment of HTML."""
    html = [f"<p><b>{escape(result.path)}</b>: {result.status}, seed {result.seed}</p>"]
    if result.best:
        scores = {name: found for split, name in SPLITS.items() if (found := getattr(result.best, split))}
        html.append(f"<table><tr><th>epoch {result.best.epoch} of {result.epochs}</th>")
        html += [*(f"<th>{name}</th>" for name in scores), "</tr>"]
        for metric in dict.fromkeys((result.metric, "loss")):
            cells = "".join(f"<td>{found.get(metric, float('nan')):.4g}</td>" for found in scores.values())
            html.append(f"<tr><th>{escape(metric)}</th>{cells}</tr>")
        html.append("</table>")
    items = [*(finding.text for finding in result.findings), *result.notes]
    if diagnosis := result.diagnosis:
        html.append(f"<p><b>{diagnosis.verdict.replace('_', ' ').capitalize()}.</b> {escape(diagnosis.summary)}</p>")
        advice = [f"{advice.text.rstrip('.')}: {advice.overrides}" for advice in diagnosis.advice if advice.overrides]
        items = [*(cause.evidence for cause in diagnosis.causes), *advice, *items]
    if result.error:
        html.append(f"<p>{escape(result.error)}</p>")
    if items:
        html += ["<ul>", *(f"<li>{escape(item)}</li>" for item in items), "</ul>"]
    return f"<div>{''.join(html)}</div>"


def tabulate(result: Result) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(_read_history(result)).with_columns(pl.col("epoch").cast(pl.Int64))


def plot_curves(result: Result, metric: str, axes: Axes | None, label: str) -> Axes:
    from matplotlib.ticker import MaxNLocator

    history = _read_history(result)
    metrics = [name.removeprefix("train_") for name in history[0] if name.startswith("train_")]
    if metric not in metrics:
        raise UserError(f'The run has no curve of "{metric}". {suggest(metric, metrics)}')
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    epochs, colour = [row["epoch"] for row in history], None
    for split, style in (("train", "--"), ("val", "-")):
        if f"{split}_{metric}" in history[0]:
            values = [row[f"{split}_{metric}"] for row in history]
            (line,) = axes.plot(epochs, values, style, color=colour, label=f"{label} {SPLITS[split]}".strip())
            colour = line.get_color()
    if result.best:
        axes.plot(result.best.epoch, values[result.best.epoch - 1], "*", color=colour, markersize=13)
    axes.set(xlabel="epoch", ylabel=metric.replace("_", " "))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return axes


def _read_history(result: Result) -> list[Epoch]:
    from regcli.store.folder import RunFolder

    if result.status == "failed":
        raise UserError(f"{result.path} failed, so it has no curves: {result.error}")
    return RunFolder(Path(result.path)).read_history()
