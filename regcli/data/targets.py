"""Targets of any source: the task that they imply, the spellings of labels, and their encoding for training."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from regcli.data.examples import task_note, whole_number_classes
from regcli.errors import UserError, listing
from regcli.store.preprocessing import Preprocessing

YES_NO = dict.fromkeys(("yes", "y", "true", "t", "on", "1"), 1) | dict.fromkeys(
    ("no", "n", "false", "f", "off", "0"), 0
)
LONG_TAIL = 4  # how many times as far above the median as below it the middle 90% of a long-tailed target reach
LOG_FLOOR = 5  # in standard deviations below the mean logarithm: where a target of zero or less is put


def infer_task(values: np.ndarray, name: str, notes: list[str], codes: bool) -> str:
    """Return the task for a numeric target. `codes` says that its name or storage marks whole numbers as labels."""
    distinct, whole = len(np.unique(values)), bool((values % 1 == 0).all())
    classification = whole_number_classes(values) or (codes and whole and distinct <= len(values) / 5)
    if whole and distinct > 2:
        notes.append(task_note(name, classification))
    return "classification" if classification else "regression"


def has_long_tail(y: np.ndarray) -> bool:
    """Return whether every target column is positive, skewed to the right, and less skewed as a logarithm."""
    if len(y) < 30 or (y <= 0).any():
        return False
    low, median, high = np.quantile(y, [0.05, 0.5, 0.95], axis=0)
    with np.errstate(all="ignore"):
        skew, log_skew = (high - median) / (median - low), np.log(high / median) / np.log(median / low)
    return bool(((skew > LONG_TAIL) & (log_skew > 2 / 3) & (high > 4 * low)).all())


def rename_labels(y: np.ndarray, labels: Mapping[str, str]) -> np.ndarray:
    """Apply `data.labels`. A spelling matches whatever its case, unless the other case is listed too."""
    renames = {spelling.strip().casefold(): name for spelling, name in labels.items()} | dict(labels)
    names, label = np.unique(y, return_inverse=True)
    return np.array([renames.get(name, renames.get(name.strip().casefold(), name)) for name in names.tolist()])[label]


def match_label(name: str, classes: Sequence[str]) -> str | None:
    """Return the one class that this is a spelling of: in another case, with other punctuation, or as yes and no."""
    for simplify in (_fold, _strip_punctuation):
        matches = [known for known in classes if simplify(known) == simplify(name)]
        if len(matches) == 1:
            return matches[0]
    meanings = {YES_NO.get(_fold(known)): known for known in classes}
    if len(classes) == 2 and meanings.keys() == {0, 1}:
        return meanings.get(YES_NO.get(_strip_punctuation(name)))
    return None


def encode_targets(
    y: np.ndarray, preprocessing: Preprocessing, split: str, notes: list[str] | None = None
) -> np.ndarray:
    """Return class numbers, or standardized targets."""
    if not preprocessing.classes:
        return standardize_targets(y, preprocessing).astype(np.float32)
    names, label = np.unique(y, return_inverse=True)
    number = {name: place for place, name in enumerate(preprocessing.classes)}
    others = {name: match_label(name, preprocessing.classes) for name in names.tolist() if name not in number}
    if unseen := [name for name, match in others.items() if match is None]:
        raise UserError(
            f"The {split} data has classes that training lacks: {listing(unseen)}. "
            f"Training has {listing(preprocessing.classes)}. "
            "If they are spellings of those, map them with data.labels, as in data.labels={SPELLING: CLASS}."
        )
    if others and notes is not None:
        pairs = listing(f'"{name}" as "{match}"' for name, match in others.items())
        notes.append(f"In the {split} data, read {pairs}. data.labels overrides that.")
    return np.array([number[others.get(name) or name] for name in names.tolist()], np.int64)[label]


def standardize_targets(y: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    mean, std = np.array(preprocessing.target_mean), np.array(preprocessing.target_std)
    if preprocessing.target_transform == "log":
        y = np.log(np.where(y > 0, y, np.exp(mean - LOG_FLOOR * std)))
    return (y - mean) / std


def restore_targets(standardized: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return a network's regression outputs in the units of the data."""
    values = standardized.astype(np.float64) * preprocessing.target_std + preprocessing.target_mean
    return np.exp(values) if preprocessing.target_transform == "log" else values


def _fold(label: str) -> str:
    return label.strip().casefold()


def _strip_punctuation(label: str) -> str:
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", _fold(label).strip("'\"").rstrip(".,;"))
