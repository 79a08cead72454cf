"""Finding a column that restates the target. Only training examples are used."""

import numpy as np

from regcli.data.checks.features import Input, list_inputs, shorten
from regcli.data.dataset import Dataset
from regcli.data.scaling import unscale_feature
from regcli.data.targets import restore_targets
from regcli.errors import listing
from regcli.seeds import stream
from regcli.store.records import Finding

MOST_ROWS, FEWEST_ROWS, FEWEST_IN_CLASS = 3000, 25, 8
# A column's strength is the share of the target's variation that it explains alone.
CERTAIN = {"classes": 0.97, "numbers": 0.98}
STANDS_OUT = 0.9  # enough if the next best column leaves three times as much of the classes unexplained
SAME_FORM = 0.87  # enough for a column with the target's own levels or units, or for a pattern of blanks


def find_leaks(dataset: Dataset) -> list[Finding]:
    preprocessing, train = dataset.preprocessing, dataset.train
    inputs = list(list_inputs(preprocessing))
    if len(inputs) < 2 or len(train) < FEWEST_ROWS:  # a lone input is the problem itself
        return []
    order = stream(0, "leak").permutation(len(train))
    if preprocessing.classes:
        order = _sample_classes(order, train.y)
        if len(np.unique(train.y[order])) < 2:
            return []
    x, y = train.x[train.rows[order[:MOST_ROWS]]], train.y[order[:MOST_ROWS]]
    values = [_read_input(x, one) for one in inputs]
    if preprocessing.classes:
        leaks = _find_class_leaks(values, np.unique(y, return_inverse=True)[1])
    else:
        leaks = _find_number_leaks(inputs, values, y, dataset)

    leaking = [one for number, one in enumerate(inputs) if number in leaks]
    findings = [_describe(one, f'"{one.name}" alone predicts') for one in leaking]
    blanks = {one.name: _read_blanks(x, one) for number, one in enumerate(inputs) if number not in leaks}
    telling = [one for one in inputs if _blanks_show_target(blanks.get(one.name), y)]
    if telling:  # columns are often blank together, so they share one finding
        names = listing((f'"{one.name}"' for one in telling), 12)
        findings.append(_describe(telling[0], f"The pattern of blanks in {names} follows"))
    return shorten(findings)


def _describe(one: Input, subject: str) -> Finding:
    fix = "leave it out with data.exclude" if one.column else "remove it"
    text = (
        f"{subject} the target almost exactly, so it is a likely leak. "
        f"If it is not known when you make a prediction, {fix}."
    )
    return Finding(kind="leak", column=one.name, text=text)


def _sample_classes(order: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a shuffled sample that keeps rare classes whole, without those that are too rare to judge."""
    counts = np.bincount(y)
    share = np.minimum(1, MOST_ROWS / np.count_nonzero(counts) / np.maximum(counts, 1))
    share[counts < FEWEST_IN_CLASS] = 0
    return order[stream(0, "leak sample").random(len(order)) < share[y[order]]]


def _read_input(x: np.ndarray, one: Input) -> np.ndarray:
    """Return a number's scaled values, or a code for each category."""
    features = x[:, one.features]
    return features @ np.arange(1, features.shape[1] + 1) if one.is_category else features[:, 0]


def _read_blanks(x: np.ndarray, one: Input) -> np.ndarray | None:
    if one.column and one.column.flags_missing:
        return x[:, one.features.start + 1] > 0
    if one.column and "" in one.column.categories:
        return x[:, one.features.start + one.column.categories.index("")] > 0
    return None


def _find_class_leaks(values: list[np.ndarray], y: np.ndarray) -> set[int]:
    """Return the leaking columns. Strength is how often neighbours in sorted order share a class, beyond chance."""
    counts = np.bincount(y)
    classes = len(counts)
    strengths, leaks = np.zeros(len(values)), set()
    for number, column in enumerate(values):
        order = np.argsort(column, kind="stable")
        ordered = y[order]
        agreeing = np.bincount(ordered[1:], ordered[1:] == ordered[:-1], classes)
        strengths[number] = ((agreeing / (counts - 1)).mean() - 1 / classes) / (1 - 1 / classes)
        level = np.concatenate([[0], np.cumsum(np.diff(column[order]) > 0)])
        if classes - 1 <= level[-1] <= classes:  # one level for each class, and perhaps one for blanks
            table = np.bincount(level * classes + ordered, minlength=(level[-1] + 1) * classes).reshape(-1, classes)
            if (table / counts).max(1).sum() / classes >= SAME_FORM:
                leaks.add(number)
    second, best = np.argsort(strengths)[-2:]
    if strengths[best] >= STANDS_OUT and 1 - strengths[second] > 3 * (1 - strengths[best]):
        leaks.add(int(best))
    return leaks | set(np.flatnonzero(strengths >= CERTAIN["classes"]).tolist())


def _find_number_leaks(inputs: list[Input], values: list[np.ndarray], y: np.ndarray, dataset: Dataset) -> set[int]:
    """Return the leaking columns. Strength is the R² with a target, on values or on ranks."""
    leaks = set()
    for target, in_units in zip(y.T, restore_targets(y, dataset.preprocessing).T):
        if not target.std():
            continue
        ranks = _rank(target)
        for number, (one, column) in enumerate(zip(inputs, values)):
            if one.is_category:
                is_leak = _explained_by_levels(column, target) >= CERTAIN["numbers"]
            else:
                unscaled = unscale_feature(column, one.features.start, dataset.preprocessing)
                strength = max(_r2(unscaled, in_units), _r2(_rank(column), ranks))
                is_copy = np.mean((unscaled - in_units) ** 2) <= (1 - SAME_FORM) * in_units.var()
                is_trend = one.column is not None and one.column.kind == "date"
                is_leak = (strength >= CERTAIN["numbers"] or is_copy) and not is_trend
            if is_leak:
                leaks.add(number)
    return leaks


def _blanks_show_target(blank: np.ndarray | None, y: np.ndarray) -> bool:
    """Return whether a cell is blank for one class, or on one side of a threshold, and hardly ever otherwise."""
    if blank is None:
        return False
    count = blank.sum()
    if min(count, len(blank) - count) < max(FEWEST_IN_CLASS, 0.02 * len(blank)):
        return False
    if y.ndim == 2:
        auc = (_rank(y[:, 0])[blank].mean() - (count - 1) / 2) / (len(blank) - count)
        return abs(auc - 0.5) >= 0.47
    sizes = np.bincount(y)
    for side in (blank, ~blank):
        hits = np.bincount(y[side], minlength=len(sizes))
        # Among many classes, blanks that mark a small one give away little of the target.
        marked = (2 * hits / (sizes + side.sum()) >= SAME_FORM) & ((len(sizes) == 2) | (sizes >= 0.1 * len(y)))
        if marked.any() and side.mean() <= 0.6:
            return True
    return False


def _rank(values: np.ndarray) -> np.ndarray:
    """Return ranks from 0, with the mean rank for ties."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - 1) / 2


def _r2(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float((a @ b) ** 2 / ((a @ a) * (b @ b) or 1))


def _explained_by_levels(codes: np.ndarray, target: np.ndarray) -> float:
    """Return the adjusted R² of the mean target of each category."""
    _, level, counts = np.unique(codes, return_inverse=True, return_counts=True)
    residuals = target - (np.bincount(level, target) / counts)[level]
    free = len(target) - len(counts)
    return float(1 - (residuals @ residuals) / free / target.var(ddof=1)) if free >= FEWEST_ROWS / 2 else 0.0
