"""Scoring a model on new labelled data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regcli.analysis.metrics import COUNTING_METRICS, Scorer
from regcli.analysis.statistics import CONFIDENCE, Sample, estimate
from regcli.config.data import Data
from regcli.config.objects import is_frame
from regcli.config.training import CLASS_METRICS, REGRESSION_METRICS
from regcli.data import arrays, splits
from regcli.data.examples import Examples, Source
from regcli.data.images import folders
from regcli.data.objects import read_pair
from regcli.data.targets import encode_targets, rename_labels, standardize_targets
from regcli.errors import UserError, counted
from regcli.inference.model import Model
from regcli.inference.reading import reading_settings
from regcli.store.records import Finding, Number, Record, Scores, Skipped

if TYPE_CHECKING:
    from regcli.data.tables.table import Table


class Evaluation(Record):
    examples: int
    metric: str
    scores: Scores
    positive: str | None  # the class that precision, recall and positive_f1 refer to
    low: Number  # the metric's 95% interval, for the luck of these examples
    high: Number
    runs: list[str]
    notes: list[str]
    findings: list[Finding]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Truth:
    """The targets and groups of labelled data, and the row in them of each input (-1 where it has no target)."""

    y: np.ndarray
    groups: np.ndarray | None
    rows: np.ndarray


def evaluate(model: Model, source: object, overrides: Mapping[str, Any] | None = None) -> Evaluation:
    """Score the model on a file or a folder, or on a pair (x, y), a Dataset or a frame."""
    preprocessing, config, metric = model.preprocessing, model.members[0].config, model.results[0].metric
    check, report = model.start_check(), Source({}, classes=model.classes or None)
    data = reading_settings(config.data, overrides)
    task = "classification" if model.classes else "regression"
    data = data.model_copy(update={"task": task, "target": tuple(preprocessing.targets) or None})
    if isinstance(source, str | os.PathLike):
        prediction = model.predict(source, overrides, check)
        truth = _read_truth(model, Path(source), data, prediction.inputs, report)
    else:
        inputs, truth = _split_object(model, source, data, report)
        source, prediction = "The data", model.predict(inputs, overrides, check)
    kept = (truth.rows >= 0) & ~np.isnan(prediction.values[:, 0])
    if not kept.any():
        raise UserError(f"{source} has no labelled example that can be read.")
    targets, values = truth.y[truth.rows[kept]], prediction.values[kept]

    scorer = Scorer.of(preprocessing, config.train.loss)
    if preprocessing.classes:
        y = encode_targets(rename_labels(targets, data.labels or {}), preprocessing, "new", report.notes)
        positive = model.classes.index(model.positive) if model.positive is not None else None
        scorer = replace(scorer, offsets=model.offsets, positive=positive)
        outputs = np.log(values.clip(1e-300))
        terms, scores = (
            scorer.terms(metric, outputs, y),
            scorer.scores((*CLASS_METRICS, *scorer.positive_metrics, "loss"), outputs, y),
        )
    else:
        # Only the loss is on the scale of training, which cannot express a target below zero if it is logarithmic.
        scaled = standardize_targets(values, preprocessing), standardize_targets(targets, preprocessing)
        in_units = Scorer((1.0,) * preprocessing.outputs)
        terms = scorer.terms(metric, *scaled) if metric == "loss" else in_units.terms(metric, values, targets)
        scores = in_units.scores(REGRESSION_METRICS, values, targets) | scorer.scores(["loss"], *scaled)

    # As in training, repeats of one input count as one example, unless they are the nature of the data.
    repeats = np.concatenate(check.fingerprints)[kept] if len(check.trained_on[0]) else None
    groups = None if truth.groups is None else truth.groups[truth.rows[kept]]
    units = splits.units(Examples(values, targets, "", "", repeats, groups), np.arange(len(targets)))
    low, high = _find_interval(terms, units, metric)
    return Evaluation(
        examples=len(targets),
        metric=metric,
        scores=scores,
        positive=model.positive,
        low=low,
        high=high,
        runs=[result.path for result in model.results],
        notes=list(dict.fromkeys([*model.notes, *check.notes, *report.notes])),
        findings=[*prediction.findings, *report.findings],
        skipped=prediction.skipped,
    )


def _find_interval(terms: np.ndarray, groups: np.ndarray, metric: str) -> tuple[float, float]:
    from scipy.special import stdtrit

    noise = estimate([Sample(terms, groups)], metric in COUNTING_METRICS)
    half = stdtrit(noise.groups - 1, (1 + CONFIDENCE) / 2) * noise.example_variance**0.5
    low, high = noise.mean - half, noise.mean + half
    return (max(low, 0), min(high, 1)) if metric in CLASS_METRICS else (low, high)


def _split_object(model: Model, given: object, data: Data, report: Source) -> tuple[object, Truth]:
    """Return the inputs and the targets of data in memory. A Dataset is read only once."""
    if model.preprocessing.columns:
        from regcli.data import frames

        frame = frames.join_targets(given, model.preprocessing.targets, "data")
        with frames.as_files({"the frame": frame}) as files:
            table = frames.detach_from_file(_open_table(model, files["the frame"], data, report))
        return frame, _read_table_truth(model, table, data, report)
    if is_frame(given) or isinstance(given, Mapping) or hasattr(given, "shape"):
        raise UserError("This run was not trained on a table. Give a pair (x, y) or a torch Dataset.")
    examples = arrays.make_examples(*read_pair(given, "data", report.notes), "data", data.task, report.notes)
    return examples.x, _read_array_truth(model, examples)


def _read_array_truth(model: Model, examples: Examples) -> Truth:
    if not model.classes and (found := examples.y.shape[1]) != model.preprocessing.outputs:
        raise UserError(f"The run predicts {counted(model.preprocessing.outputs, 'target')}, and y has {found}.")
    rows = np.arange(len(examples.y))
    return Truth(examples.y, None, np.where(np.isin(rows, examples.rows), rows, -1))


def _open_table(model: Model, file: Path, data: Data, report: Source) -> "Table":
    from regcli.data.tables.source import open_table

    return open_table(file, data, report.notes, tuple(column.name for column in model.preprocessing.columns))


def _read_table_truth(model: Model, table: "Table", data: Data, report: Source) -> Truth:
    from regcli.data.tables.source import read_groups, read_targets

    data = data.model_copy(update={"decimal": data.decimal or model.members[0].config.data.decimal})
    y, usable = read_targets(table, data, report.notes, report.findings, model.preprocessing.target_codes)
    has_groups = bool(data.group and table.find(data.group))
    if data.group and not has_groups:
        report.notes.append(f'{table.path.name} has no column "{data.group}", so its rows count as independent.')
    rows = table.with_empty_rows()
    return Truth(y, read_groups(table, data) if has_groups else None, np.where(usable[rows], rows, -1))


def _read_truth(model: Model, source: Path, data: Data, inputs: list[str], report: Source) -> Truth:
    preprocessing = model.preprocessing
    if source.suffix.lower() == ".npz":
        return _read_array_truth(model, arrays.read_labelled(source, data.task, report.notes))
    if preprocessing.columns:
        return _read_table_truth(model, _open_table(model, source, data, report), data, report)
    if not preprocessing.images:
        raise UserError("This run was trained on arrays. Give an .npz file with x and y.")
    try:
        listed = folders.list_images(source, data, trial := replace(report, notes=[]))
        report.notes.extend(trial.notes)
    except UserError:
        if not data.group:
            raise
        listed = folders.list_images(source, data.model_copy(update={"group": None}), report)
        report.notes.append(f"data.group does not fit {source.name}, so its images count as independent.")
    row_of = {str(file): row for row, file in enumerate(listed.files)}
    return Truth(listed.y, listed.groups, np.array([row_of.get(name, -1) for name in inputs]))
