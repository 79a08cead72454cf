"""From a log's source to its loss and its main score, with what is known about the tool that wrote it."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regcli.data.logs import find_log_in, is_event_file, list_event_files
from regcli.data.logs.files import Columns, read_events, read_object, read_text_file
from regcli.data.logs.names import EPOCH_NAMES, STEP_NAMES, Pair, find_column, identify_tool, pair_columns
from regcli.data.logs.points import EPOCH, FIT, LOGGED_EPOCH, STEP, Layout, line_up
from regcli.errors import UserError, listing

# A softmax of probabilities gives the right class at most e / (e + 1), so its cross-entropy cannot be lower than this.
DOUBLE_SOFTMAX_FLOOR = math.log(1 + 1 / math.e)


@dataclass(frozen=True)
class Quantity:
    """A loss or a score at each point of a log. Infinity stands for a value that was logged as NaN or infinite."""

    name: str
    train: np.ndarray | None
    val: np.ndarray | None
    higher_is_better: bool


@dataclass(frozen=True)
class TrainingLog:
    """A log with one point for each evaluation. At least one of `epochs` and `steps` is given."""

    name: str
    tool: str | None
    epochs: np.ndarray | None  # counted from 1
    steps: np.ndarray | None
    unevaluated_epochs: float  # of training after the last point
    logged_epochs: np.ndarray | None  # as the file numbers them
    fits: np.ndarray  # the number of the appended fit, or NaN if there is only one
    loss: Quantity | None
    score: Quantity | None
    notes: list[str]  # the choices that were made in reading it


def read_log(source: object) -> TrainingLog:
    """Read a log from a path or from a Python object. `is_log` lists the kinds."""
    notes: list[str] = []
    name, columns = _read_columns(source, notes)
    tool = identify_tool(columns)
    columns = {key: values for key, values in columns.items() if not np.isnan(values).all()}
    if tool == "Ultralytics":
        columns = _prepare_ultralytics(columns, notes)
    loss, score = _choose_pairs(columns, tool, name, notes)

    rows = _read_counters(columns)
    for kind, pair in (("loss", loss), ("score", score)):
        for split in ("train", "val"):
            if pair and (column := getattr(pair, split)):
                rows[f"{split}_{kind}"] = _drop_placeholders(columns[column])
    if tool == "fastai" and "val_loss" in rows:  # the learning rate finder logs a fit without validation
        rows = {key: values[~np.isnan(rows["val_loss"])] for key, values in rows.items()}
    anchor = next(key for key in ("val_loss", "val_score", "train_loss", "train_score") if key in rows)
    if EPOCH not in rows and STEP in rows and _count_epochs(rows[STEP][~np.isnan(rows[anchor])]):
        rows[EPOCH] = rows.pop(STEP)
    elapsed = tool == "Hugging Face" or (EPOCH in rows and bool(np.nanmax(rows[EPOCH] % 1) > 0))
    points = line_up(rows, Layout(anchor, elapsed), notes)

    return TrainingLog(
        name=name,
        tool=tool,
        epochs=points.get(EPOCH),
        steps=points.get(STEP),
        unevaluated_epochs=max(0, _last_value(rows[EPOCH]) - points[LOGGED_EPOCH][-1])
        if EPOCH in rows and elapsed
        else 0,
        logged_epochs=points.get(LOGGED_EPOCH),
        fits=points[FIT],
        loss=_build_quantity(loss, points, "loss"),
        score=_build_quantity(score, points, "score"),
        notes=list(dict.fromkeys(notes)),
    )


def _read_columns(source: object, notes: list[str]) -> tuple[str, Columns]:
    if not isinstance(source, str | os.PathLike):
        return "the history", read_object(source, "the history")
    path = Path(source)
    if path.is_dir():
        if (found := find_log_in(path)) is None:
            raise UserError(f"There is no training log in {path}. Name the log's file.")
        if found != path:
            notes.append(f"Read {found.relative_to(path)} in this folder.")
        path = found
    if path.is_dir():
        return str(source), read_events(list_event_files(path), path)
    return str(source), read_events([path], path.parent) if is_event_file(path) else read_text_file(path)


def _read_counters(columns: Columns) -> Columns:
    counters = {}
    for counter, names in ((EPOCH, EPOCH_NAMES), (STEP, STEP_NAMES)):
        if (column := find_column(columns, names)) and np.isfinite(columns[column]).any():
            counters[counter] = np.where(np.isinf(columns[column]), np.nan, columns[column])
    if STEP not in counters and EPOCH in counters and np.nanmin(counters[EPOCH]) == np.nanmax(counters[EPOCH]):
        return {}  # a loop that calls `fit` for one epoch at a time logs the same number in every row
    return counters


def _last_value(values: np.ndarray) -> float:
    return float(values[~np.isnan(values)][-1])


def _count_epochs(steps: np.ndarray) -> bool:
    """Return whether steps are really epochs, as in most TensorBoard logs that are written once an epoch."""
    return bool(steps[0] <= 1 and (np.diff(steps) == 1).all())


def _prepare_ultralytics(columns: Columns, notes: list[str]) -> Columns:
    """Add up a detector's losses, and drop a classifier's validation loss if it may be wrong."""
    columns = dict(columns)
    if "val/loss" in columns and ("time" not in columns or np.nanmin(columns["val/loss"]) >= DOUBLE_SOFTMAX_FLOOR):
        del columns["val/loss"]
        notes.append(
            "val/loss is left out. Before version 8.3.39, Ultralytics applied softmax twice in it, "
            "and this log may be from such a version."
        )
    for split in ("train", "val"):
        if parts := [name for name in columns if name.startswith(f"{split}/") and name.endswith("_loss")]:
            notes.append(f"The loss is the sum of {listing(part.partition('/')[2] for part in parts)}.")
            columns[f"{split}/loss"] = np.sum([columns.pop(part) for part in parts], 0)
    return columns


def _choose_pairs(columns: Columns, tool: str | None, name: str, notes: list[str]) -> tuple[Pair | None, Pair | None]:
    """Return the columns of the loss and those of the main score."""
    pairs = pair_columns(columns, tool, "val")
    if not any(pair.val for pair in pairs):
        # Many scripts call their held-out data "test". One closing test score is not a curve, and is never used.
        repeated = [key for key, values in columns.items() if (~np.isnan(values)).sum() > 2]
        with_test = pair_columns(repeated, tool, "test")
        if any(pair.val for pair in with_test):
            pairs = with_test
            notes.append(
                "The test columns stand in for validation. An epoch that is chosen on them makes the test score "
                "look better than it is."
            )
    if not pairs:
        found = f"Its columns of numbers are {listing(columns, 8)}" if columns else "It has no column of numbers"
        raise UserError(
            f"There is no loss or score in {name}. {found}. A log needs columns with names like loss and val_loss, or "
            "train_accuracy and val_accuracy. To train on a table of data, use regcli init."
        )
    pairs = [pair if pair.quantity else _infer_direction(pair, columns, notes) for pair in pairs]
    loss = next((pair for pair in pairs if not pair.higher_is_better), None)
    score = next((pair for pair in pairs if pair.higher_is_better), None)
    for pair in (loss, score):
        if not (pair and pair.val and pair.train):
            continue
        if np.isfinite(columns[pair.train]).all() and not np.isfinite(columns[pair.val]).any():
            notes.append(f"{pair.val} is NaN in every row although training went on, so it is left out.")
            return _choose_pairs({key: columns[key] for key in columns if key != pair.val}, tool, name, notes)
    used = [column for pair in (loss, score) if pair for column in (pair.train, pair.val) if column]
    notes.append(f"The columns used are {listing(used)}.")
    return loss, score


def _infer_direction(pair: Pair, columns: Columns, notes: list[str]) -> Pair:
    """Name the quantity of columns that are called just `train` and `val`: a score if training raises it."""
    values = columns[pair.train or pair.val or ""]
    values = values[np.isfinite(values)]
    rises = len(values) > 1 and bool(values[0] < values[-1] <= 100)
    notes.append(f"The columns do not name their quantity. It is read as a {'score' if rises else 'loss'}.")
    return Pair("score" if rises else "loss", pair.train, pair.val, rises)


def _drop_placeholders(values: np.ndarray) -> np.ndarray:
    """Treat a logged NaN as "not measured" if training recovered from it, or if the column has such gaps all along."""
    finite = np.flatnonzero(np.isfinite(values))
    if not len(finite):
        return values
    failed = np.isinf(values)
    longest_gap = np.diff(np.cumsum(failed)[finite], prepend=0).max()
    if failed[finite[-1] :].sum() > longest_gap:
        failed[finite[-1] :] = False
    return np.where(failed, np.nan, values)


def _build_quantity(pair: Pair | None, points: Columns, kind: str) -> Quantity | None:
    def fill_gaps(split: str) -> np.ndarray | None:
        values = points.get(f"{split}_{kind}")
        if values is None or np.isnan(values).all():
            return None
        index, known = np.arange(len(values)), np.isfinite(values)
        return np.where(
            np.isnan(values), np.interp(index, index[known], values[known]) if known.any() else np.inf, values
        )

    train, val = fill_gaps("train"), fill_gaps("val")
    if pair is None or (train is None and val is None):
        return None
    name = {"top1": "top-1 accuracy", "accuracy top1": "top-1 accuracy", "map50 95 b": "mAP50-95"}.get(pair.quantity)
    return Quantity(name or pair.quantity, train, val, pair.higher_is_better)
