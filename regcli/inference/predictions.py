"""Predictions as a CSV file, and as scores against known targets."""

import csv
from pathlib import Path

import numpy as np

from regcli.analysis.metrics import Scorer
from regcli.analysis.statistics import Sample, estimate
from regcli.config.schema import CLASS_METRICS, REGRESSION_METRICS
from regcli.data import arrays
from regcli.data.examples import Source
from regcli.data.images import folders
from regcli.data.scaling import encoded_targets
from regcli.errors import UserError
from regcli.escaping import spreadsheet_cell
from regcli.inference.model import Model
from regcli.store import atomic
from regcli.store.records import Number, Record, Scores, Skipped


class Written(Record):
    output: str
    inputs: int
    runs: list[str]
    skipped: list[Skipped]


class Evaluation(Record):
    examples: int
    metric: str
    scores: Scores
    low: Number  # the metric's 95% interval, for the luck of these examples
    high: Number
    runs: list[str]
    notes: list[str]
    skipped: list[Skipped]


def write_predictions(model: Model, source: Path, output: Path) -> Written:
    preprocessing, count, skipped = model.preprocessing, 0, []
    details = preprocessing.classes or (preprocessing.targets if len(preprocessing.targets) > 1 else [])
    header = ["input", "prediction", *(f"p({name})" if name in ("input", "prediction") else name for name in details)]
    with atomic.replacing(output) as partial, partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(spreadsheet_cell, header))
        for some in model.batches(source):
            numbers = [
                [f"{value:.7g}" if preprocessing.classes else f"{value:.10g}" for value in row]
                for row in some.values.tolist()
            ]
            labels = map(spreadsheet_cell, some.labels) if preprocessing.classes else map(" ".join, numbers)
            for name, label, row in zip(some.inputs, labels, numbers):
                cells = [label, *row[: len(details)]]
                writer.writerow([spreadsheet_cell(name), *([""] * len(cells) if name in some.unreadable else cells)])
            count += len(some.inputs)
            skipped += [
                Skipped(input=name.encode(errors="replace").decode(), reason=reason)
                for name, reason in some.unreadable.items()
            ]
        if len(skipped) == count:
            raise UserError(f"No input can be read. {skipped[0].input}: {skipped[0].reason}.")
    return Written(output=str(output), inputs=count, runs=[result.path for result in model.results], skipped=skipped)


def evaluate(model: Model, source: Path) -> Evaluation:
    preprocessing, config, notes = model.preprocessing, model.members[0].config, Source({})
    prediction = model.predict(source)
    targets, labelled = _targets(model, source, prediction.inputs, notes)
    kept = labelled & ~np.isnan(prediction.values[:, 0])
    if not kept.any():
        raise UserError(f"{source} has no labelled example that can be read.")
    y, values = encoded_targets(targets[kept], preprocessing, "new"), prediction.values[kept]
    outputs = (
        np.log(values.clip(1e-300))
        if preprocessing.classes
        else (values - preprocessing.target_mean) / preprocessing.target_std
    )
    scorer, metric = Scorer(tuple(preprocessing.target_std), config.train.loss == "mae"), model.results[0].metric
    noise = estimate([Sample(scorer.terms(metric, outputs, y), np.arange(len(y)))], metric.endswith("accuracy"))
    half = 1.96 * noise.example_variance**0.5
    return Evaluation(
        examples=len(y),
        metric=metric,
        scores=scorer.scores((*(CLASS_METRICS if preprocessing.classes else REGRESSION_METRICS), "loss"), outputs, y),
        low=noise.mean - half,
        high=noise.mean + half,
        runs=[result.path for result in model.results],
        notes=notes.notes,
        skipped=[Skipped(input=name, reason=reason) for name, reason in prediction.unreadable.items()],
    )


def _targets(model: Model, source: Path, inputs: list[str], heard: Source) -> tuple[np.ndarray, np.ndarray]:
    """The target of each input, and which inputs have one."""
    preprocessing, task = model.preprocessing, "classification" if model.classes else "regression"
    settings = {
        "task": task,
        "target": tuple(preprocessing.targets) or None,
        "group": None,
        "encoding": None,
        "decimal": None,
        "header": None,
    }
    data = model.members[0].config.data.model_copy(update=settings)
    if source.suffix.lower() == ".npz":
        examples = arrays.read_labelled(source, task, heard.notes)
        return examples.y, np.isin(np.arange(len(inputs)), examples.rows)
    if preprocessing.columns:
        from regcli.data.tables import source as table_source

        return table_source.read_targets(
            table_source.open_table(source, data, heard.notes, tuple(c.name for c in preprocessing.columns)),
            data,
            heard.notes,
        )
    if not preprocessing.images:
        raise UserError("This run was trained on arrays. Give an .npz file with x and y.")
    listed = folders.list_images(source, data, heard)
    place = {str(file): number for number, file in enumerate(listed.files)}
    return listed.y[[place.get(name, 0) for name in inputs]], np.array([name in place for name in inputs])
