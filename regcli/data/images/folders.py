"""`source: folder`: image files with their labels, decoded through the cache."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Examples, Source
from regcli.data.images import copies, decoding, near_duplicates
from regcli.data.images.cache import CachedImages, Metadata, cache_folder, cache_images, stamp_files
from regcli.data.images.layouts import find_splits, find_training_table, list_images, list_split
from regcli.data.images.listing import Listing, NoLabels
from regcli.errors import SettingError, UserError, counted, listing
from regcli.seeds import digest
from regcli.store.records import Skipped

__all__ = ["decode_listings", "list_images", "list_splits", "read_folder"]

LARGEST_DEFAULT_SIZE = 64
MOST_UNREADABLE = 0.05
DEEP_SHARE = 0.05  # Above this share of images with over 8 bits, a set keeps the values of its files.


def read_folder(data: Data) -> Source:
    notes: list[str] = []
    listings = list_splits(data, notes)
    source = Source({}, targets=list(listings["train"].targets), notes=notes)
    side = data.image_size or min(decoding.typical_size(listings["train"].files), LARGEST_DEFAULT_SIZE)
    is_deep = [deep for _, deep in decoding.sample_headers(listings["train"].files)]
    how = decoding.Decoding(
        side, side, sum(is_deep) > DEEP_SHARE * len(is_deep), thumbnails=True, center_crop=data.center_crop
    )
    entries = decode_listings(listings, how, source)
    if data.near_duplicates is not False:
        copies.join_copies(source, listings, entries)
    return source


def list_splits(data: Data, notes: list[str]) -> dict[str, Listing]:
    """Return the labelled files of the training data, and of the held-out data that the folder or the config gives."""
    given = {split: Path(path) for split in ("val", "test") if isinstance(path := getattr(data, split), str)}
    # A folder that the user names as the test set must not also serve as the source's own validation set.
    taken = {path.resolve() for path in given.values()}
    own = find_splits(Path(str(data.path)), notes)
    if data.images and Path(str(data.path)).is_dir():
        own["train"] = find_training_table(Path(str(data.path)))
        data = data.model_copy(update={"path": str(own["train"])})
    train = list_split(own.pop("train"), data, notes)
    if data.target and not train.targets:
        raise SettingError("data.target", f"it names a column, but no table in {data.path} lists its images.")
    if train.y.ndim == 1 and len(np.unique(train.y)) < 2:
        raise UserError(
            f'{data.path} holds only the class "{train.y[0]}". Give the folder that holds a folder for each class, '
            "or a table of file names and labels."
        )
    classes = set(train.y.tolist()) if train.y.ndim == 1 else set()
    task = "classification" if classes else "regression"
    like_train = data.model_copy(update={"task": task, "target": train.targets or None})

    listings = {"train": train}
    if train.splits is not None:
        listings = {
            split: train.select(train.splits == split)
            for split in ("train", "val", "test")
            if split in train.splits and (split == "train" or not _overriding_setting(data, split))
        }
        if set(train.splits) != {"train"}:
            notes.append("A column of the label table gives the splits; data.val and data.test override it.")
    for split in ("val", "test"):
        place = own.get(split)
        if split in given:
            listings[split] = list_split(given[split], like_train, notes, classes)
        elif place is None or place.resolve() in taken:
            continue
        elif setting := _overriding_setting(data, split):
            notes.append(f"{place} is not used, because {setting} is set.")
        elif found := _list_if_labelled(place, like_train, notes, classes):
            listings[split] = found
        else:
            notes.append(
                f"{place} has no labels, so it is left for `regcli predict`; data.{split} can name other data."
            )
    return listings


def _overriding_setting(data: Data, split: str) -> str | None:
    if getattr(data, split) is not None:
        return f"data.{split}"
    return "data.folds" if split == "val" and data.folds else None


def _list_if_labelled(place: Path, data: Data, notes: list[str], classes: set[str]) -> Listing | None:
    """Return a held-out split, or None if it has no labels. One folder such as test/unknown is not a label."""
    said: list[str] = []
    try:
        found = list_split(place, data, said, classes)
    except NoLabels:
        return None
    labels = set(found.y.tolist()) if classes else set()
    has_class_folders = len({file.parent for file in found.files}) > 1
    if classes and classes.isdisjoint(labels) and (len(labels) == 1 or not (has_class_folders or found.targets)):
        return None
    notes += said
    return found


def decode_listings(listings: dict[str, Listing], how: decoding.Decoding, source: Source) -> dict[str, CachedImages]:
    """Add each split's examples to `source`, with notes and unreadable files, and return the cache entries."""
    entries = {}
    for split, found in listings.items():
        source.parts[split], entries[split] = decode_listing(found, how, source.skipped)
    total = sum(len(found.files) for found in listings.values())
    if total and len(source.skipped) > MOST_UNREADABLE * total:
        named = listing(f"{item.input} ({item.reason})" for item in source.skipped)
        raise UserError(
            f"{len(source.skipped):,} of {total:,} files cannot be read, which is over 5%: {named}. Fix or remove them."
        )
    if transparent := sum(entry.metadata["transparent"] for entry in entries.values()):
        source.notes.append(f"The transparent pixels of {counted(transparent, 'image')} are shown on white.")
    if deep := sum(int(entry.metadata["deep"].sum()) for entry in entries.values()):
        scaled = (
            "scaled by the range of the training images" if how.deep else "reduced to 8 bits, like the other images"
        )
        source.notes.append(f"The values of {counted(deep, 'image')} with over 8 bits are {scaled}.")
    if any(entry.temporary for entry in entries.values()):
        source.notes.append(
            f"The cache in {cache_folder()} cannot be written, so each command decodes the images again. "
            "Set REGCLI_CACHE to another folder."
        )
    return entries


def decode_listing(found: Listing, how: decoding.Decoding, skipped: list[Skipped]) -> tuple[Examples, CachedImages]:
    stamps = stamp_files(found.files)
    slot = (str(found.root.resolve()), found.names[0], how)
    # Installing the HEIC decoder changes which files can be read.
    stamp = (found.names, [stamp[1:] for stamp in stamps], decoding.available_formats())
    entry = cache_images(slot, stamp, lambda metadata: _decode_files(found.files, how, metadata))
    usable = np.ones(len(stamps), bool)
    for row, reason in entry.metadata["unreadable"]:
        usable[row] = False
        skipped.append(Skipped(input=os.fsencode(found.files[row]).decode(errors="replace"), reason=reason))
    examples = Examples(
        entry.pixels,
        found.y,
        identity=digest(found.names, [stamp[1] for stamp in stamps], found.y),
        content=digest(entry.hashes, found.y, usable, found.groups),
        duplicates=entry.hashes,
        groups=found.groups,
        usable=usable,
        fingerprints=entry.fingerprints,
    )
    return replace(examples, eight_bit=usable & ~entry.metadata["deep"]) if how.deep else examples, entry


def _decode_files(files: list[Path], how: decoding.Decoding, metadata: Metadata) -> Iterator[np.ndarray]:
    unreadable, deep, transparent = [], np.zeros(len(files), bool), 0
    signatures, pending = [], []
    for row, image in enumerate(how.decode_all(files)):
        if image.problem:
            unreadable.append((row, image.problem))
        deep[row] = image.deep
        transparent += image.transparent
        pending.append(image.thumbnail)
        if how.thumbnails and (len(pending) == near_duplicates.BLOCK or row == len(files) - 1):
            signatures.append(near_duplicates.compute_signatures(pending))
            pending = []
        yield image.pixels
    metadata.update(unreadable=unreadable, deep=deep, transparent=transparent)
    if signatures:
        metadata["signatures"] = np.concatenate(signatures)
