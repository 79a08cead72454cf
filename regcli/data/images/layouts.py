"""The layouts in which image data sets are downloaded: where the splits are, and what gives the labels."""

import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Source
from regcli.data.images import files
from regcli.data.images.listing import Listing, NoLabels, match_groups, read_name_labels
from regcli.errors import SettingError, UserError, counted, listing

MAX_TABLES = 20  # in one folder; more than that are notes on single images


def find_splits(root: Path, notes: list[str]) -> dict[str, Path]:
    """Return the folder or table of each split that `root` holds, with the training data first."""
    if not root.is_dir():
        return {"train": root}
    top = _unwrap(root, keep_splits=True)
    folders = files.list_subfolders(top)
    named = [folder for folder in folders if _names_a_split(folder, folders)]
    storage = [folder for folder in folders if files.is_storage_name(folder.name)]
    if not named and len(storage) == 1 and len(inner := find_splits(storage[0], [])) > 1:  # images/train, images/val
        return inner
    splits: dict[str, Path] = {}
    for folder in sorted(named, key=lambda folder: not files.is_plain_split_name(folder.name)):
        split = str(files.named_split(folder.name))
        if split not in splits:
            splits[split] = folder
        elif split != "test" and files.is_plain_split_name(folder.name):
            raise UserError(f"{splits[split]} and {folder} both look like the {split} split. Rename one.")
    if "train" not in splits:
        return {"train": top} | (splits or _find_split_tables(top))
    if unused := [folder.name for folder in folders if folder not in splits.values() and any(files.walk(folder))]:
        notes.append(f"These folders of {top} are not used: {listing(unused)}. data.val or data.test can name one.")
    return {"train": splits["train"]} | splits


def find_training_table(root: Path) -> Path:
    """Return the label table of a folder for which `data.images` says where the images are."""
    tables = [table for table in _list_tables(root) if files.named_split(table.name) in ("train", None)]
    tables = [table for table in tables if files.named_split(table.name)] or tables
    if len(tables) != 1:
        raise SettingError(
            "data.images", f"it applies to a label table, and {root} holds {len(tables)}. Set data.path to the table."
        )
    return tables[0]


def list_images(place: Path, data: Data, source: Source) -> Listing:
    """Return the labelled files of new data, a folder or a table. `source.classes` may hold the model's classes.

    Of a folder with its own splits, that is the test data if it has labels, and otherwise the next split that has.
    """
    classes = source.classes or ()
    if place.is_dir() and len(splits := find_splits(place, [])) > 1:
        for split in ("test", "val"):
            try:
                found = list_split(splits[split], data, source.notes, classes) if split in splits else None
            except NoLabels:
                continue
            if found and len(np.unique(found.y)) > 1:
                source.notes.append(f"{place} holds several splits, and only {splits[split]} is used.")
                return found
        place = splits["train"]
    return list_split(place, data, source.notes, classes)


def list_split(place: Path, data: Data, notes: list[str], classes: Collection[str] = ()) -> Listing:
    """Return the files of one split, labelled by a table, their folders or their names. `classes` are training's."""
    if not place.exists():
        raise UserError(f"{place} does not exist. Paths in a config are relative to that file.")
    if place.is_file():
        from regcli.data.images.label_table import read_label_table

        return read_label_table(place, data, notes)
    folder = _unwrap(place, classes)
    subfolders = files.list_subfolders(folder)
    by_class = {
        unicodedata.normalize("NFC", subfolder.name): list(files.walk(subfolder))
        for subfolder in subfolders
        if subfolder.name in classes or not _is_held_out(subfolder, subfolders)
    }
    loose = files.list_loose_images(folder)
    if found := _list_by_table(folder, by_class, loose, data, notes):
        return found
    if data.task == "regression":
        raise NoLabels(f"Regression needs a table of file names and targets, and none was found for {place}.")
    found = _list_by_names(folder, by_class, loose, classes, notes) or _list_by_folders(folder, by_class, loose, notes)
    return replace(found, groups=match_groups(found.names, data.group)) if data.group else found


def _unwrap(folder: Path, classes: Collection[str] = (), keep_splits: bool = False) -> Path:
    """Return the folder below any wrappers, such as the one that unpacking an archive adds."""
    seen = {folder.resolve()}
    while len(inner := files.list_subfolders(folder)) == 1 and len(files.list_loose_images(folder)) < 3:
        (only,) = inner
        if only.name in classes or only.resolve() in seen or (keep_splits and files.is_plain_split_name(only.name)):
            break
        if not (files.list_subfolders(only) or _list_tables(only) or files.named_split(only.name)):
            break  # It may be the only class.
        seen.add(only.resolve())
        folder = only
    return folder


def _names_a_split(folder: Path, siblings: list[Path]) -> bool:
    """Return whether a folder is a split. Trains, test tubes and valid tickets are also things to photograph."""
    if not (split := files.named_split(folder.name)):
        return False
    splits = {files.named_split(sibling.name) for sibling in siblings}
    if not files.is_plain_split_name(folder.name):  # seg_train beside seg_test
        return "train" in splits and bool(splits & {"val", "test"}) and _is_mostly_splits(siblings)
    if split == "train":
        return bool(files.list_subfolders(folder)) or _is_mostly_splits(siblings)
    return not any(sibling.name.lower().endswith("valid") and sibling.name.lower() != "valid" for sibling in siblings)


def _is_mostly_splits(folders: list[Path]) -> bool:
    with_images = [folder for folder in folders if any(files.walk(folder))]
    return sum(bool(files.named_split(folder.name)) for folder in with_images) > len(with_images) / 2


def _is_held_out(folder: Path, siblings: list[Path]) -> bool:
    return files.named_split(folder.name) in ("val", "test") and _names_a_split(folder, siblings)


def _list_tables(folder: Path) -> list[Path]:
    """Return the tables in a folder that may hold labels. A sample submission holds made-up ones."""
    names = [entry.name for entry in files.list_entries(folder) if entry.name.lower().endswith(files.DATA_SUFFIXES)]
    if not names or len(names) > MAX_TABLES:
        return []
    from regcli.data.tables.grids import TABLE_SUFFIXES

    return [folder / n for n in names if n.lower().endswith(TABLE_SUFFIXES) and "submission" not in n.lower()]


def _find_split_tables(folder: Path) -> dict[str, Path]:
    """Return tables such as train.csv and test.csv that divide one folder of images between them."""
    tables = {split: table for table in reversed(_list_tables(folder)) if (split := files.named_split(table.name))}
    if "train" not in tables or len(tables) < 2:
        return {}
    try:
        list_split(tables["train"], Data(source="folder"), [])
    except SettingError as error:
        return tables if error.key == "data.target" else {}
    except UserError:
        return {}
    return tables


def _find_tables(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each table that may label a folder, nearest first, with the folders of other splits that it may cover."""
    split: str | None = None
    rivals: list[Path] = []
    for _ in range(4):
        name = folder.resolve().name
        subfolders = files.list_subfolders(folder)
        places = [folder, *(subfolder for subfolder in subfolders if subfolder.name.lower() in files.LABEL_FOLDERS)]
        tables = [table for place in places for table in _list_tables(place)]
        yield from ((table, []) for table in tables if files.named_split(table.name) == (split or "train"))
        yield from ((table, rivals) for table in tables if not files.named_split(table.name))
        if not split:
            yield from ((table, []) for table in tables if files.named_split(table.name) in ("val", "test"))
        parent = files.parent_of(folder)
        try:
            siblings = files.list_subfolders(parent)
        except UserError:
            return
        if not (files.named_split(name) or files.is_storage_name(name) or len(siblings) == 1):
            return
        if own := files.named_split(name):
            split, rivals = own, [other for other in siblings if files.named_split(other.name) not in (None, own)]
        folder = parent


def _list_by_table(
    folder: Path, by_class: dict[str, list[Path]], loose: list[Path], data: Data, notes: list[str]
) -> Listing | None:
    """Return the files with labels from a table. Class folders take precedence unless a target is named."""
    names = [name for name, some in by_class.items() if some]
    has_classes = len(names) > 1 and not all(map(files.is_storage_name, names))
    optional = has_classes and not data.target and data.task != "regression"
    images = [*loose, *(file for some in by_class.values() for file in some)]
    for table, rivals in _find_tables(folder):
        from regcli.data.images.label_table import read_table_of_folder

        said: list[str] = []
        try:
            found = read_table_of_folder(table, folder, images, rivals, data, said)
        except UserError as error:
            if not optional and not isinstance(error, NoLabels):
                raise
            continue
        if found and (not optional or len({name.partition("/")[0] for name in found.names if "/" in name}) < 2):
            notes += said
            return found
    return None


def _list_by_names(
    folder: Path, by_class: dict[str, list[Path]], loose: list[Path], classes: Collection[str], notes: list[str]
) -> Listing | None:
    """Return files such as cat.1.jpg with the labels in their names, if there are no class folders."""
    names = [name for name, some in by_class.items() if some]
    if len(names) > 1 or any(name in classes for name in names):
        return None
    images = [*loose, *(file for some in by_class.values() for file in some)]
    if (labels := read_name_labels(images)) is None:
        return None
    count = len(np.unique(labels[labels != ""]))
    if (names and count < 2) or (not classes and count > max(2, len(images) / 3)):
        return None
    first = int((labels != "").argmax())
    notes.append(
        f'The labels of {folder} come from the file names, such as "{labels[first]}" from {images[first].name}; '
        "data.path may name a label table instead."
    )
    if unnamed := int((labels == "").sum()):
        notes.append(f"Left out {counted(unnamed, 'image')} of {folder} with no label in the name.")
    return Listing(folder, images, labels).select(labels != "")


def _list_by_folders(folder: Path, by_class: dict[str, list[Path]], loose: list[Path], notes: list[str]) -> Listing:
    images = [file for some in by_class.values() for file in some]
    if not images:
        raise NoLabels(
            f"{folder} has no labelled images. Put them in one folder for each class, such as cats/ and dogs/, "
            "name them like cat.1.jpg, or add a table of file names and labels."
        )
    if empty := [name for name, some in by_class.items() if not some]:
        notes.append(f"Folders with no images are not classes: {listing(empty)}.")
    if loose:
        notes.append(f"Left out {counted(len(loose), 'image')} that {folder} holds outside any class folder.")
    return Listing(folder, images, np.repeat(list(by_class), [len(some) for some in by_class.values()]))
