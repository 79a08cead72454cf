"""Walking folders of images, and what the names of folders and tables say."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from regcli.data.images.decoding import SUFFIXES
from regcli.errors import UserError

CLUTTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r")
# Labels, notes and archives that often lie among images. Any other file is tried as an image, whatever its name.
TEXT_SUFFIXES = (".txt", ".json", ".jsonl", ".xml", ".md", ".yaml", ".yml", ".xmp", ".aae", ".py", ".ipynb")
DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat", ".gz", ".bz2", ".zip")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LABEL_FOLDERS = ("labels", "annotations", "meta", "metadata", "csv")  # where label tables are kept
STORAGE_WORDS = frozenset(
    "image images img imgs photo photos picture pictures pics jpg jpeg png data dataset files part batch set".split()  # noqa: SIM905
)


def list_entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in CLUTTER]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from None
    return sorted(kept, key=lambda entry: entry.name)


def list_subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in list_entries(folder) if entry.is_dir()]


def list_loose_images(folder: Path) -> list[Path]:
    """Return the images that lie in the folder itself."""
    return [folder / entry.name for entry in list_entries(folder) if is_image_name(entry.name) and entry.is_file()]


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every file below `folder` that may be an image, in a fixed order."""
    if (real := folder.resolve()) in above:  # a link that loops
        return
    for entry in list_entries(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        elif not entry.name.lower().endswith(TEXT_SUFFIXES + DATA_SUFFIXES) and (entry.is_file() or entry.is_symlink()):
            yield folder / entry.name


def name_words(name: str) -> list[str]:
    """Return the words of a name such as `trainLabels_v2` or `testset`, in lower case and without numbers."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"(?<![a-z])(train|training|val|valid|validation|test)(set|data|labels|images)", r"\1 \2", spaced)
    return re.findall(r"[^\W\d_]+", spaced)


def named_split(name: str) -> str | None:
    """Return the one split that a name such as `test1`, `seg_train` or `train_labels.csv` mentions."""
    splits = {SPLIT_WORDS[word] for word in name_words(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_plain_split_name(name: str) -> bool:
    """Return whether a name says nothing but a split, as `test1` and `train_images` do and `test_tube` does not."""
    words = [word for word in name_words(name) if word not in STORAGE_WORDS]
    return len(words) == 1 and words[0] in SPLIT_WORDS


def is_storage_name(name: str) -> bool:
    """Return whether a name such as `images_part_1` says that a folder stores images, and nothing of their class."""
    return not STORAGE_WORDS.isdisjoint(name_words(name))


def parent_of(folder: Path) -> Path:
    return folder.parent if folder.name not in ("", "..") else folder.resolve().parent
