"""Keeping the copies of one photo together, and reporting them."""

import re
from dataclasses import replace

import numpy as np

from regcli.data.components import join_equal_keys
from regcli.data.examples import Source
from regcli.data.images import alignment
from regcli.data.images.cache import CachedImages, cache_array
from regcli.data.images.decoding import typical_size
from regcli.data.images.listing import Listing
from regcli.data.images.near_duplicates import MAX_GROUP, group_near_duplicates
from regcli.errors import counted
from regcli.seeds import digest, stream
from regcli.store.records import Finding

FEW_COPIES = 5  # A group up to this size is one photo even if its class has no other.
# The patterns apply to names in lower case and without their extension.
ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9a-z]{16,}")
AUGMENTOR_NAME = re.compile(r".*_original_(.+)\.\w+_[0-9a-f-]{36}")
_WORD = r"(?:aug(?:mented|mentation)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|zoom(?:ed)?|shift(?:ed)?)"
AUGMENTATION_SUFFIX = re.compile(rf"[ _.-]{_WORD}(?![a-z]).*")  # cat7_aug2, cat7_rot-15
AUGMENTATION_PREFIX = re.compile(rf"^{_WORD}(?:\d+[ _.-]|[ _.-]\d+[ _.-](?=[a-z])|[ _.-](?=[a-z]))")  # aug2_cat7
AUGMENTED = re.compile(r"\.rf\.|_original_|aug|flip|mirror|rot|zoom|shift")  # a quick test for any of these


def join_copies(source: Source, listings: dict[str, Listing], entries: dict[str, CachedImages]) -> None:
    """Give near duplicates the same value in their examples' `duplicates`, and add a finding if there are any."""
    parts = source.parts
    hashes = np.concatenate([entry.hashes for entry in entries.values()])
    signatures = np.concatenate([entry.metadata["signatures"] for entry in entries.values()])
    usable = np.concatenate([np.isin(np.arange(len(part.y)), part.rows) for part in parts.values()])
    slot = ("near duplicates", [(str(found.root.resolve()), found.names[0]) for found in listings.values()])
    y = np.concatenate([part.y for part in parts.values()])
    labels = np.unique(y, return_inverse=True)[1] if y.ndim == 1 else np.zeros(len(y), int)
    detailed = typical_size(listings["train"].files) >= alignment.SMALLEST_SIDE
    similar = cache_array(slot, digest(signatures, labels), lambda: group_by_content(signatures, labels, detailed))
    by_name = _group_by_original_name([name for found in listings.values() for name in found.names], labels)
    keys = [key[usable] for key in (hashes, similar, _dissolve_classes(by_name, labels))]
    rows, group = np.flatnonzero(usable), join_equal_keys(int(usable.sum()), keys)

    distinct = np.unique(hashes[rows], return_index=True)[1]
    has_copies = np.bincount(group[distinct])[group] > 1
    if not has_copies.any():
        return
    duplicates = hashes.copy()
    duplicates[rows] = hashes[rows[np.unique(group, return_index=True)[1]]][group]
    bounds = np.cumsum([0, *(len(part.y) for part in parts.values())])
    for (split, part), start, end in zip(list(parts.items()), bounds, bounds[1:]):
        joined = duplicates[start:end]
        parts[split] = replace(part, duplicates=joined, identical=part.duplicates, content=digest(part.content, joined))

    files = [file for found in listings.values() for file in found.files]
    first = int(has_copies.argmax())
    second = int(((group == group[first]) & (hashes[rows] != hashes[rows[first]])).argmax())
    groups = len(np.unique(group[has_copies]))
    text = (
        f"{counted(int(has_copies.sum()), 'image')} are near duplicates, in "
        f"{counted(groups, 'group')} such as {files[rows[first]]} and {files[rows[second]]}. "
        f"Each group stays in one split.{_describe_crossings(source)}"
    )
    text += " data.near_duplicates=false turns this search off."
    source.findings.append(Finding(kind="near_duplicates", text=text.encode(errors="replace").decode()))


def group_by_content(signatures: np.ndarray, labels: np.ndarray, detailed: bool) -> np.ndarray:
    """Return a number for each image, shared by near duplicates. `detailed` says whether they can be aligned.

    Each search sees one image of each group so far, so that known copies cannot crowd out the others.
    """
    words = signatures.reshape(len(labels), -1).view(np.uint32)
    hashes = np.einsum("ij,j", words, stream(0, "signature hash").integers(1 << 62, size=words.shape[1]))
    groups = join_equal_keys(len(labels), [np.where(words.any(1), hashes, np.arange(len(labels)))])
    first = np.unique(groups, return_index=True)[1]
    groups = _dissolve_classes(group_near_duplicates(signatures[first])[groups], labels)
    if not detailed:
        return groups
    first = np.unique(groups, return_index=True)[1]
    moved = alignment.group_moved_copies(signatures[first], labels[first])[np.searchsorted(groups[first], groups)]
    return join_equal_keys(len(labels), [groups, _dissolve_classes(moved, labels)])


def _group_by_original_name(names: list[str], labels: np.ndarray) -> np.ndarray:
    """Return a number for each file, shared by those whose names say that they were made from one original.

    Originals in different classes often have the same name, such as 1.jpg, so the class must be equal too.
    """
    groups = np.arange(len(names))
    if not AUGMENTED.search("/".join(names).lower()):
        return groups
    stems = [name.rpartition("/")[2].rpartition(".")[0].lower() for name in names]
    originals = [_original_name(stem) for stem in stems]
    keys = list(zip(originals, labels.tolist()))
    first_copies = {key: row for row, key in enumerate(keys) if key[0] and key[0] != stems[row]}
    return np.array([first_copies.get(key, row) for row, key in enumerate(keys)])


def _original_name(stem: str) -> str:
    """Return the name of the file that an augmented copy was made from, or "" if the name does not identify one."""
    if match := ROBOFLOW_NAME.fullmatch(stem) or AUGMENTOR_NAME.fullmatch(stem):
        return match[1]
    original = AUGMENTATION_PREFIX.sub("", AUGMENTATION_SUFFIX.sub("", stem))
    # In rotated_7 and photo_aug_7, the number is more likely to count the files than the copies of one photo.
    return original if any(map(str.isdigit, original)) else ""


def _dissolve_classes(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Take apart the groups that are too large to be one photo. One that is most of a class could not be validated."""
    size = np.bincount(groups)[groups]
    pairs = np.unique(groups * (labels.max() + 1) + labels, return_inverse=True)[1]
    in_class = np.bincount(pairs)[pairs]
    too_large = (size > MAX_GROUP) | ((in_class > FEW_COPIES) & (in_class > np.bincount(labels)[labels] / 2))
    return np.where(np.isin(groups, groups[too_large]), len(groups) + np.arange(len(groups)), groups)


def _describe_crossings(source: Source) -> str:
    """Say how many images `splits.remove_leaks` leaves out for a near duplicate in another of the user's splits."""
    sentences = []
    for split, name, later in (("train", "training", ("val", "test")), ("val", "validation", ("test",))):
        held_out = [source.parts[other] for other in later if other in source.parts]
        if split not in source.parts or not held_out:
            continue
        near, identical = (
            np.isin(
                getattr(source.parts[split], key)[source.parts[split].rows],
                np.concatenate([getattr(part, key)[part.rows] for part in held_out]),
            )
            for key in ("duplicates", "identical")
        )
        if count := int((near & ~identical).sum()):
            where = "held-out" if split == "train" else "test"
            sentences.append(f" Left out {counted(count, f'{name} image')} with a near duplicate in the {where} data.")
    return "".join(sentences)
