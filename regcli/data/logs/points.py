"""Lining up a log's rows as one point for each evaluation, over all the fits that the log holds."""

from dataclasses import dataclass

import numpy as np

from regcli.data.logs.files import Columns
from regcli.errors import counted

EPOCH, STEP = "epoch", "step"  # the other columns are named `train_loss`, `val_score` and so on
LOGGED_EPOCH, FIT = "logged_epoch", "fit"  # where a point stands in the file


@dataclass(frozen=True)
class Layout:
    """What is known about how a log's rows are written."""

    anchor: str  # the column whose values mark the points
    epochs_are_elapsed: bool  # the epoch column says how much training is done, as in 2.38, and is not an index


def line_up(rows: Columns, layout: Layout, notes: list[str]) -> Columns:
    """Return columns with one row for each evaluation. Epochs count from 1, and go on counting over appended fits."""
    rows = _sort_rows(rows)
    fits = [fit for fit in _split_fits(rows, layout) if np.isfinite(fit[layout.anchor]).any()] or [rows]
    first_epoch = np.nanmin(rows[EPOCH]) if EPOCH in rows else 1
    offset = 1 if first_epoch == 0 and not layout.epochs_are_elapsed else 0

    joined: list[Columns] = []
    fresh_starts = resumed = 0
    for number, fit in enumerate(fits, 1):
        points = _collect_points(fit, layout, offset, notes)
        points[FIT] = np.full(len(points[layout.anchor]), number if len(fits) > 1 else np.nan)
        axis = EPOCH if EPOCH in points else STEP
        if joined and _is_resumed(fit, fits[0]):
            earlier = joined.pop()
            if (kept := earlier[axis] < points[axis][0]).any():
                joined.append(_select(earlier, kept))
            resumed += 1
        elif joined and _starts_afresh(joined, points):
            joined, fresh_starts = [], number - 1
        elif joined:
            points[axis] = points[axis] + joined[-1][axis][-1]
        joined.append(points)

    if fresh_starts:
        notes.append(
            f"The log holds {len(fits)} fits. Fit {fresh_starts + 1} starts again from an untrained model's loss, "
            f"so the {counted(fresh_starts, 'fit')} before it {'is' if fresh_starts == 1 else 'are'} left out."
        )
    if resumed:
        notes.append("Training was resumed from an earlier checkpoint, so the rows that it repeated are left out.")
    elif len(joined) > 1:
        notes.append(f"{len(joined)} fits continue one another, so their epochs are counted as one run.")
    return {name: np.concatenate([part[name] for part in joined]) for name in joined[0]}


def _select(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _fill_forward(values: np.ndarray) -> np.ndarray:
    known = np.isfinite(values)
    return values[np.maximum.accumulate(np.where(known, np.arange(len(values)), known.argmax()))]


def _sort_rows(rows: Columns) -> Columns:
    """Drop empty rows, give every row its counters, and undo a sorting by another column."""
    values = [column for name, column in rows.items() if name not in (EPOCH, STEP)]
    counters = {name: _fill_forward(rows[name]) for name in (EPOCH, STEP) if name in rows}
    rows = _select(rows | counters, np.flatnonzero(~np.isnan(values).all(0)))
    counter = rows.get(STEP, rows.get(EPOCH))
    if counter is not None and (np.diff(counter) < 0).any() and len(np.unique(counter)) == len(counter):
        return _select(rows, np.lexsort((counter, rows.get(EPOCH, counter))))
    return rows


def _split_fits(rows: Columns, layout: Layout) -> list[Columns]:
    """Split the rows wherever the epoch or the step goes back."""
    count = len(rows[layout.anchor])
    epoch_change = np.diff(rows.get(EPOCH, np.zeros(count)))
    restarts = epoch_change < 0
    if STEP in rows:
        restarts |= (np.diff(rows[STEP]) < 0) & (epoch_change == 0)  # some logs count steps within each epoch
    elif EPOCH in rows and not np.isnan(rows[layout.anchor]).any() and (epoch_change > 0).sum() >= count // 2:
        restarts |= epoch_change == 0  # with a row for each epoch, a repeated number is a new fit too
    edges = [0, *(np.flatnonzero(restarts) + 1), count]
    return [_select(rows, slice(start, end)) for start, end in zip(edges, edges[1:])]  # noqa: RUF007


def _is_resumed(fit: Columns, first_fit: Columns) -> bool:
    return any(fit[name][0] > first_fit[name][0] for name in (EPOCH, STEP) if name in fit)


def _starts_afresh(joined: list[Columns], points: Columns) -> bool:
    """Return whether a fit's first score is nearer to where training began than to where it had got."""
    name = next(name for name in ("train_loss", "val_loss", "train_score", "val_score") if name in points)
    began, reached, restart = joined[0][name][0], joined[-1][name][-1], points[name][0]
    return not np.isfinite(reached) or bool(abs(restart - began) < abs(restart - reached))


def _collect_points(rows: Columns, layout: Layout, epoch_offset: int, notes: list[str]) -> Columns:
    """Return a row for each evaluation, with the mean of the training values since the one before."""
    marked = np.flatnonzero(~np.isnan(rows[layout.anchor]))
    if layout.anchor.startswith("train") and EPOCH in rows and not layout.epochs_are_elapsed:
        epoch_ends = marked[np.diff(rows[EPOCH][marked], append=np.inf) > 0]
        marked = epoch_ends if len(epoch_ends) > 2 else marked
    elif STEP in rows and len(marked) > 2 and _ends_with_extra_evaluation(rows[STEP][marked]):
        notes.append("The last evaluation came after training had ended, so it is left out.")
        marked = marked[:-1]

    # Lightning writes an epoch's training and validation values in separate rows, so rows are matched by a counter.
    clock = np.arange(len(rows[layout.anchor]))
    for name in (STEP, EPOCH):
        if name in rows and (np.diff(rows[name]) >= 0).all() and (np.diff(rows[name][marked]) > 0).all():
            clock = rows[name]
            if name == STEP and layout.epochs_are_elapsed:
                break
    points = {name: _summarize(rows[name], clock, marked) for name in rows if name not in (EPOCH, STEP)}
    if not layout.anchor.startswith("train"):
        points[layout.anchor] = rows[layout.anchor][marked]
    if "train_loss" in rows and np.isinf(rows["train_loss"][~np.isnan(rows["train_loss"])][-1:]).any():
        points["train_loss"][-1] = np.inf  # training failed after the last evaluation

    if STEP in rows:
        points[STEP] = rows[STEP][marked]
    if EPOCH in rows:
        points[LOGGED_EPOCH] = rows[EPOCH][marked]
        points[EPOCH] = points[LOGGED_EPOCH] + epoch_offset
        if not layout.epochs_are_elapsed:
            points[EPOCH] = _spread_within_epochs(points[EPOCH])
    elif STEP not in rows:
        # Rows are epochs, unless training was logged so much more often than validation that they must be steps.
        rows_are_epochs = marked[-1] < 10 * len(marked)
        points[EPOCH] = marked + 1.0 if rows_are_epochs else np.arange(1.0, len(marked) + 1)
    return points


def _ends_with_extra_evaluation(steps: np.ndarray) -> bool:
    """Return whether the last evaluation is a call of `validate` or `evaluate`, which may use other weights or data."""
    spacing = np.diff(steps)
    return bool(0 <= spacing[-1] <= 1 < np.median(spacing[:-1]))


def _summarize(values: np.ndarray, clock: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return the mean of the values from after one point up to the next, or NaN where there are none."""
    logged = ~np.isnan(values)
    point = np.searchsorted(clock[marked], clock[logged])
    sums = np.bincount(point, values[logged], len(marked) + 1)[:-1]
    counts = np.bincount(point, minlength=len(marked) + 1)[:-1]
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def _spread_within_epochs(epochs: np.ndarray) -> np.ndarray:
    """Turn several evaluations in one epoch, such as 3, 3, into fractions, such as 2.5, 3."""
    _, first, inverse, counts = np.unique(epochs, return_index=True, return_inverse=True, return_counts=True)
    position = np.arange(len(epochs)) - first[inverse] + 1
    return epochs - 1 + position / counts[inverse]
