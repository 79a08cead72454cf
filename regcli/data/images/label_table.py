"""Tables that list image files with their labels or targets."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.images import files, table_files
from regcli.data.images.listing import Listing, NoLabels, match_groups
from regcli.data.images.table_files import TableFiles, file_column
from regcli.data.tables import cells
from regcli.data.tables.source import open_table, read_groups, read_targets, task_of
from regcli.data.tables.table import Table
from regcli.errors import SettingError, UserError, counted, listing

__all__ = ["file_column", "read_label_table", "read_table_of_folder"]

LABEL_NAMES = ("label", "labels", "class", "target", "category", "class name", "breed", "species", "diagnosis", "dx")
MOST_CONFLICTS = 0.1  # the share of images that rows may give different labels
NO_CLASS = ("unlabeled", "unlabelled")  # Roboflow's column for images with no class


def read_label_table(path: Path, data: Data, notes: list[str]) -> Listing:
    """Return the labelled files of a table that the user named."""
    if files.is_image_name(path.name) or (path.suffix.lower() == ".zip" and len(path.suffixes) == 1):
        raise UserError(f"{path} is one file. Give the folder that holds the images, or a table of file names.")
    table = open_table(path, data, notes)
    listed = table_files.find_files(table, data)
    if not data.images and listed.found.any():
        first = listed.files[int(listed.found.argmax())]
        if first != path.parent / table.column(listed.column)[int(listed.found.argmax())].replace("\\", "/"):
            notes.append(f"The files that {path.name} names were found in {first.parent}; data.images overrides that.")
    found, labelled = _read_labels(table, listed, path.parent, data, notes)
    return found.select(labelled)


def read_table_of_folder(
    path: Path, folder: Path, images: Sequence[Path], rivals: Sequence[Path], data: Data, notes: list[str]
) -> Listing | None:
    """Return the `images` of a folder with their labels from a table near it, or None if it is not about them.

    `rivals` are the folders of the other splits. A table may cover those too, and they may reuse the same file names.
    """
    said: list[str] = []
    try:
        table = open_table(path, data, said)
    except UserError:
        if path.name.lower().startswith(("_classes", "labels")):
            raise
        return None  # The user did not name this file, and it may be anything.
    if table.find("input") and table.find("prediction"):  # `regcli predict` wrote it.
        return None
    index = table_files.FileIndex([*images, *(file for rival in rivals for file in files.walk(rival))])
    if not (listed := table_files.find_in_index(table, index)):
        return None
    own = set(images)
    inside = np.array([file in own for file in listed.files], bool)
    if inside.sum() <= min(len(table), len(images)) / 2:
        return None
    if not rivals or files.named_split(folder.name) == "train":
        inside |= ~listed.found  # These are reported as missing files.
    found, labelled = _read_labels(table, listed, folder, data, said)
    if not (inside & labelled).any():
        return None
    notes += [f"The labels of {folder} come from {os.path.normpath(path)}; data.path may name another table.", *said]
    if unlisted := len(own.difference(listed.files)):
        notes.append(f"Left out {counted(unlisted, 'image')} of {folder} that {path.name} does not list.")
    return found.select(inside & labelled)


def _read_labels(
    table: Table, listed: TableFiles, root: Path, data: Data, notes: list[str]
) -> tuple[Listing, np.ndarray]:
    """Return every row of the table as a listing, and a mask of the rows that have a label."""
    reserved = (listed.column, table_files.split_column(table), data.group and table.find(data.group))
    others = [name for name in table.cells.columns if name not in reserved and table.column(name).is_not_null().any()]
    if not others or (data.target and table_files.table_split(table.path) == "test" and not table.find(data.target[0])):
        raise NoLabels(f"{table.path} has no column of labels.")
    targets = tuple(table.column(name).name for name in data.target or ())
    if data.task != "regression" and _is_one_hot(table, targets or others):
        y = _read_one_hot(table, targets or others, notes)
        labelled = y != ""
    else:
        targets = targets or (_choose_target(table, others, notes),)
        data = data.model_copy(update={"target": targets})
        data = data.model_copy(update={"task": data.task or task_of(table, data, notes)})
        y, labelled = read_targets(table, data, notes)
    if y.ndim == 1:
        _require_one_label_each(table, listed.files, y, labelled & listed.found)
    found = Listing(root, listed.files, y, targets=targets, splits=table_files.read_splits(table))
    if data.group and not table.find(data.group) and re.search(r"[\\(\[^$*+]", data.group):
        return replace(found, groups=match_groups(found.names, data.group)), labelled
    return replace(found, groups=read_groups(table, data)), labelled


def _require_one_label_each(table: Table, images: list[Path], y: np.ndarray, labelled: np.ndarray) -> None:
    """Refuse a table with a row for each object or tag. A few conflicting rows are only label noise."""
    labels = defaultdict(set)
    for row in np.flatnonzero(labelled):
        labels[images[row]].add(y[row])
    several = [image.name for image, some in labels.items() if len(some) > 1]
    if len(several) > MOST_CONFLICTS * len(labels):
        raise UserError(
            f"{table.path} gives several labels to {counted(len(several), 'image')}, such as {several[0]}. "
            "Multi-label classification and object detection are not supported; give each image one label."
        )


def _choose_target(table: Table, candidates: list[str], notes: list[str]) -> str:
    if len(candidates) == 1:
        return candidates[0]
    for name in LABEL_NAMES:
        if (column := table.find(name)) in candidates:
            notes.append(f'The column "{column}" of {table.path.name} is the label; data.target overrides that.')
            return str(column)
    raise SettingError("data.target", f"name the column of {table.path.name} to predict: {listing(candidates, 20)}.")


def _is_one_hot(table: Table, names: Sequence[str]) -> bool:
    flags = (table.column(name).drop_nulls().str.contains(r"(?i)^([01](\.0*)?|true|false)$").all() for name in names)
    return len(names) > 1 and all(flags)


def _read_one_hot(table: Table, names: Sequence[str], notes: list[str]) -> np.ndarray:
    """Return the name of the column that is set in each row, or "" where none is."""
    names = [name for name in names if name.lower() not in NO_CLASS]
    is_set = np.stack([cells.matching(table, name, r"(?i)^(1|true)") for name in names], 1)
    if (several := is_set.sum(1) > 1).any():
        row = int(several.argmax())
        raise UserError(
            f"{table.path}:{table.lines[row]}: this image has several labels ({listing(np.array(names)[is_set[row]])}),"
            " and multi-label classification is not supported. Set data.target to one column to predict it alone."
        )
    notes.append(f"The one-hot columns {listing(names)} are the classes; data.target overrides that.")
    if unlabelled := int((~is_set.any(1)).sum()):
        notes.append(f"Left out {counted(unlabelled, 'row')} of {table.path} with no label.")
    return np.where(is_set.any(1), np.array(names)[is_set.argmax(1)], "")
