"""Finding the image files that the rows of a table name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.images import files
from regcli.data.tables.table import Table
from regcli.errors import SettingError, UserError

SAMPLE = 200  # rows that are tried when choosing the column of file names


@dataclass(frozen=True)
class TableFiles:
    column: str
    files: list[Path]  # one for each row; a file that was not found has the path at which it was expected
    found: np.ndarray  # a mask


class FileIndex:
    """Files by their names, with and without the extension."""

    def __init__(self, candidates: Iterable[Path]) -> None:
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for file in candidates:
            for key in {_key(file.name), _key(file.stem)}:
                self.by_name[key].append(file)

    def has(self, cell: str) -> bool:
        return _key(cell.rpartition("/")[2]) in self.by_name

    def find(self, cell: str, split: str, table: Table) -> Path | None:
        """Return the file of this name. Among several, the folders that the cell names decide, and then the split."""
        *folders, name = cell.split("/")
        matches = self.by_name.get(_key(name), [])
        if len(matches) < 2:
            return matches[0] if matches else None

        def rank(file: Path) -> tuple[int, bool, bool]:
            shared = sum(mine == theirs for mine, theirs in zip(reversed(folders), reversed(file.parent.parts)))
            in_split = next(filter(None, map(files.named_split, reversed(file.parent.parts))), None) == split
            return shared, in_split, name in (file.name, file.stem)

        best, second = sorted(matches, key=rank, reverse=True)[:2]
        if rank(best) == rank(second):
            raise SettingError(
                "data.images",
                f'"{cell}" in {table.path.name} could be {best} or {second}. '
                "Name the folder that holds the table's images, or write their paths in the table.",
            )
        return best


def file_column(table: Table) -> str | None:
    """Return the column that names image files, if there is one. Names may lack extensions if the files are nearby."""
    if column := _column_with_extensions(table):
        return column
    return _column_in_index(table, _index_nearby(table.path))


def find_files(table: Table, data: Data) -> TableFiles:
    """Return the file of each row, from the first place that has most of them.

    A table that the config does not name is new data. Its files are sought beside it before they are sought in
    `data.images`, because they may reuse the names of training images.
    """
    column, images = _column_with_extensions(table), Path(data.images) if data.images else None
    configured = [Path(path).resolve() for path in (data.path, data.val, data.test) if isinstance(path, str)]
    is_new = table.path.resolve() not in configured
    if images and not images.is_dir() and not is_new:
        raise SettingError("data.images", f"{images} is not a folder.")
    if images and images.is_dir() and (split := table_split(table.path)) in ("val", "test"):
        images = next(iter(_folders_of_split(files.parent_of(images), split)), images)
    places = [images, table.path.parent] if images and images.is_dir() else [table.path.parent]
    for folder in reversed(places) if is_new else places:
        if column and (found := _find_as_written(table, column, folder, 0.5)):
            return found
        for index in [FileIndex(files.walk(folder))] if folder is images else _indexes_beside(table.path):
            if found := find_in_index(table, index):
                return found
    where = f"in {images}" if images else "beside it"
    if not column:
        raise UserError(f"No column of {table.path} names image files {where}. Set data.images to their folder.")
    if found := _find_as_written(table, column, places[0], 0):  # The missing files are named later.
        return found
    raise SettingError(
        "data.images", f'the files in "{column}" of {table.path} are not {where}. Name the folder that holds them.'
    )


def _find_as_written(table: Table, column: str, folder: Path, share: float) -> TableFiles | None:
    """Return the cells as paths relative to `folder`, if more than this share of them exist."""
    paths = [folder / (cell or "(no name)") for cell in _cells(table, column)]
    if not paths or np.mean([_is_file(path) for path in paths[:: -(-len(paths) // SAMPLE)]]) <= share:
        return None
    return TableFiles(column, paths, np.ones(len(paths), bool))


def find_in_index(table: Table, index: FileIndex) -> TableFiles | None:
    if not (column := _column_with_extensions(table) or _column_in_index(table, index)):
        return None
    cells, splits = _cells(table, column), read_splits(table)
    wanted = [table_split(table.path) or "train"] * len(cells) if splits is None else splits.tolist()
    matches = [index.find(cell, split, table) for cell, split in zip(cells, wanted)]
    found = np.array([match is not None for match in matches], bool)
    if found.sum() <= len(found) / 2:
        return None
    expected = [match or table.path.parent / (cell or "(no name)") for match, cell in zip(matches, cells)]
    return TableFiles(column, expected, found)


def table_split(path: Path) -> str | None:
    return "test" if "submission" in path.name.lower() else files.named_split(path.name)


def split_column(table: Table) -> str | None:
    """Return the column that assigns each row to training, validation or test data, if there is one."""
    for name in table.cells.columns:
        values = table.column(name).str.to_lowercase()
        if values.is_in(list(files.SPLIT_WORDS)).fill_null(False).all() and values.str.starts_with("train").any():
            return name
    return None


def read_splits(table: Table) -> np.ndarray | None:
    if not (column := split_column(table)):
        return None
    return np.array([files.SPLIT_WORDS[cell.lower()] for cell in table.column(column)])


def _key(name: str) -> str:
    """Return a name in the form in which it is compared. Spreadsheets drop the leading zeros of a number."""
    return name.lstrip("0") or "0" if name.isdigit() else name.lower()


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long, or a folder that may not be entered
        return False


def _cells(table: Table, column: str, step: int = 1) -> list[str]:
    return [(cell or "").replace("\\", "/") for cell in table.column(column).gather_every(step)]


def _sample(table: Table, column: str) -> list[str]:
    return _cells(table, column, max(1, len(table) // SAMPLE))


def _column_with_extensions(table: Table) -> str | None:
    for name in table.cells.columns:
        sample = _sample(table, name)
        if sum(map(files.is_image_name, sample)) > len(sample) / 2:
            return name
    return None


def _column_in_index(table: Table, index: FileIndex) -> str | None:
    """Return the column that names the most files. Each counts once, because a class such as 3 also names 3.png."""
    if not index.by_name or not len(table):
        return None
    shares = {}
    for name in table.cells.columns:
        sample = _sample(table, name)
        shares[name] = sum(map(index.has, set(sample))) / len(sample)
    # A column of row numbers names nearly as many numbered files as the real one, and it comes first.
    best = max(reversed(shares), key=shares.__getitem__)
    return best if shares[best] > 0.5 else None


def _folders_of_split(parent: Path, split: str | None) -> list[Path]:
    return [folder for folder in files.list_subfolders(parent) if split and files.named_split(folder.name) == split]


def _index_nearby(table_file: Path) -> FileIndex:
    """Index the images beside a table, and those in the folders whose names say that they hold its images."""
    parent = table_file.parent
    likely: Sequence[Path] = _folders_of_split(parent, table_split(table_file)) or [
        folder
        for folder in files.list_subfolders(parent)
        if files.named_split(folder.name) or files.is_storage_name(folder.name) or folder.name == table_file.stem
    ]
    below = [file for folder in likely for file in _walk_readable(folder) if files.is_image_name(file.name)]
    return FileIndex(files.list_loose_images(parent) + below)


def _walk_readable(folder: Path) -> list[Path]:
    try:
        return list(files.walk(folder))
    except UserError:  # The user did not name this folder, so it is no error that it cannot be listed.
        return []


def _indexes_beside(table_file: Path) -> Iterator[FileIndex]:
    yield _index_nearby(table_file)
    parent = table_file.parent
    yield FileIndex(_walk_readable(parent))
    if parent.resolve().name.lower() in files.LABEL_FOLDERS:
        yield _index_nearby(files.parent_of(parent) / table_file.name)
