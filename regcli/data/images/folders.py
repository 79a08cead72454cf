"""`source: folder`: one folder a class, or a table of file names and targets."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Examples, Source
from regcli.data.images import decoding
from regcli.data.images.cache import cached, stamps
from regcli.errors import SettingError, UserError, counted, listing
from regcli.seeds import digest
from regcli.store.records import Skipped

SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r")
# Labels and notes that often lie among images. Any other file is tried as an image, whatever its name.
SIDECARS = (".txt", ".csv", ".tsv", ".json", ".xml", ".md", ".yaml", ".yml", ".xmp", ".aae")
LARGEST_DEFAULT_SIZE = 64
MOST_UNREADABLE = 0.05


@dataclass(frozen=True)
class Listing:
    """Labelled files, not yet decoded."""

    root: Path
    files: list[Path]
    y: np.ndarray
    groups: np.ndarray | None = None

    @property
    def names(self) -> list[str]:
        prefix = f"{self.root}{os.sep}"
        return [str(file).removeprefix(prefix).replace(os.sep, "/") for file in self.files]


def read_folder(data: Data) -> Source:
    source = Source({}, targets=list(data.target or ()))
    root = Path(str(data.path))
    places = (split_folders(root) if root.is_dir() else {}) or {"train": root}
    for split in ("val", "test"):
        if isinstance(given := getattr(data, split), str):
            # A folder that the user names as the test set must not also serve as the source's own validation set.
            places = {k: v for k, v in places.items() if k == "train" or v.resolve() != Path(given).resolve()}
    for split in ("val", "test"):
        given = getattr(data, split)
        if isinstance(given, str):
            places[split] = Path(given)
        elif split in places and (given is not None or (split == "val" and data.folds)):
            source.notes.append(
                f"{places.pop(split)} is not used, because data.{split if given is not None else 'folds'} is set."
            )
        elif split in places and not _folders(places[split]):
            source.notes.append(f"{places.pop(split)} is not used, because it has no class folders.")

    listings: dict[str, Listing] = {}
    for split, place in places.items():
        task = None if split == "train" else "regression" if listings["train"].y.ndim == 2 else "classification"
        listings[split] = list_images(place, data.model_copy(update={"task": task or data.task}), source, places)
    side = data.image_size or own_size(listings["train"].files, LARGEST_DEFAULT_SIZE)
    for split, found in listings.items():
        source.parts[split] = decoded(found, side, side, source.skipped)

    require_readable(source)
    return source


def require_readable(source: Source) -> None:
    total = sum(len(part.y) for part in source.parts.values())
    if total and len(source.skipped) > MOST_UNREADABLE * total:
        named = listing(f"{item.input} ({item.reason})" for item in source.skipped)
        raise UserError(
            f"{len(source.skipped):,} of {total:,} files cannot be read, which is over 5%: {named}. "
            "Mend or remove them."
        )


def split_folders(root: Path) -> dict[str, Path]:
    """train/, val/ and test/ under any of their names; nothing if `root` holds the classes themselves."""
    found: dict[str, Path] = {}
    for folder in _folders(root):
        if split := SPLIT_FOLDERS.get(folder.name.lower()):
            if split in found:
                raise UserError(f"{found[split]} and {folder} both look like the {split} split. Rename one.")
            found[split] = folder
    # Trains are also a thing to photograph: train/ is a split only if it holds class folders.
    return (
        dict(sorted(found.items(), key=lambda item: item[0] != "train"))
        if "train" in found and _folders(found["train"])
        else {}
    )


def list_images(place: Path, data: Data, source: Source, splits: dict[str, Path] | None = None) -> Listing:
    if not place.exists():
        raise UserError(f"{place} does not exist. Paths in a config are relative to that file.")
    if place.is_file():
        from regcli.data.images.label_table import read_image_list

        return Listing(place.parent, *read_image_list(place, data, source.notes))
    if data.task == "regression":
        raise SettingError(
            "data.task",
            "class folders give classes. For regression, point data.path at a table of file names and targets.",
        )
    others = {other.resolve() for other in (splits or {}).values()}
    by_class = {folder.name: list(walk(folder)) for folder in _folders(place) if folder.resolve() not in others}
    if empty := [name for name, files in by_class.items() if not files]:
        source.notes.append(f"Folders with no images are not classes: {listing(empty)}.")
    if not any(by_class.values()):
        raise UserError(
            f"{place} has no class folders with images. Put them in one folder a class, such as cats/ and dogs/."
        )
    if loose := sum(
        entry.is_file() and Path(entry.name).suffix.lower() in decoding.SUFFIXES for entry in _entries(place)
    ):
        source.notes.append(f"Left out {counted(loose, 'image')} that {place} holds outside any class folder.")
    files = [file for some in by_class.values() for file in some]
    labels = np.repeat(
        [unicodedata.normalize("NFC", name) for name in by_class], [len(some) for some in by_class.values()]
    )
    found = Listing(place, files, labels)
    return Listing(place, files, labels, _groups(found.names, data.group) if data.group and not data.target else None)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder` that may be an image, in a fixed order."""
    if (real := folder.resolve()) in above:  # a link that loops
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from walk(Path(entry.path), (*above, real))
        elif not entry.name.lower().endswith(SIDECARS) and (entry.is_file() or entry.is_symlink()):
            yield Path(entry.path)


def decoded(found: Listing, height: int, width: int, skipped: list[Skipped]) -> Examples:
    def decode(facts: dict[str, Any]) -> Iterator[np.ndarray]:
        facts["unreadable"] = []
        for number, image in enumerate(decoding.decode_all(found.files, height, width)):
            if isinstance(image, str):
                facts["unreadable"].append((number, image))
                image = np.zeros((height, width, 3), np.uint8)
            yield image

    files = stamps(found.files)
    stored = cached((str(found.root), str(found.files[0]), height, width), files, decode)
    usable = np.ones(len(files), bool)
    for number, reason in stored.facts["unreadable"]:
        usable[number] = False
        skipped.append(Skipped(input=os.fsencode(found.files[number]).decode(errors="replace"), reason=reason))
    identity = digest(found.names, [stamp[1] for stamp in files], found.y)
    content = digest(stored.hashes, found.y, usable, found.groups)
    return Examples(stored.pixels, found.y, identity, content, stored.hashes, found.groups, usable=usable)


def own_size(files: list[Path], largest: int) -> int:
    sides = []
    for file in files[:: max(1, len(files) // 32)]:
        with suppress(Exception), decoding.open_image(file) as image:  # unreadable files are reported when decoded
            sides.append(max(image.size))
    return int(np.clip(np.median(sides or [0]), 4, largest))


def _groups(names: list[str], pattern: str) -> np.ndarray:
    """What the pattern captures of each file's name, or of `class/name` if the pattern has a slash."""
    groups = []
    for name in names:
        match = re.search(pattern, name if "/" in pattern else name.rpartition("/")[2])
        if not match:
            raise SettingError(
                "data.group", rf'the pattern does not match "{name}". It is a regular expression, such as ^(\d+)_'
            )
        groups.append(str(match.groups() or match[0]))
    return np.array(groups)


def _folders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)
