"""Training logs of other tools: find the file, read its columns, and line them up as one point for each evaluation.

This module only recognizes logs. It imports no NumPy, so that a command can ask before it loads anything heavy.
"""

import os
import re
from collections.abc import Mapping, Sized
from pathlib import Path

TEXT_SUFFIXES = (".csv", ".tsv", ".log", ".txt", ".jsonl", ".ndjson")
USUAL_NAMES = ("trainer_state.json", "results.csv", "summary.csv", "metrics.csv", "history.csv", "training.log")
RUN_FILES = ("result.json", "preprocessing.json", "study.json")  # a folder with one of these is regcli's own
CONFIG_KEYS = ("data", "model", "regularizers", "plugins")


def is_log(source: object) -> bool:
    """Return whether `source` is meant as a training log, as opposed to a config, a run or a folder of runs.

    A log is a file, another tool's output folder, a mapping from names to curves, a list of rows, a data frame, or the
    `History` that Keras returns.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return find_log_in(path) is not None and not _holds_runs(path)
        if path.suffix.lower() == ".json":
            return _holds_json_log(path)
        is_override = re.match(r"[\w.]+=", str(source)) and not os.path.exists(path)  # noqa: PTH110
        return not is_override and (path.suffix.lower() in TEXT_SUFFIXES or is_event_file(path))
    if isinstance(source, Mapping):
        if any(key in source for key in CONFIG_KEYS):
            return False
        return any(isinstance(value, Sized) and not isinstance(value, str | Mapping) for value in source.values())
    if isinstance(source, list):
        return bool(source) and isinstance(source[0], Mapping)
    return hasattr(source, "columns") or isinstance(getattr(source, "history", None), Mapping)


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def find_log_in(folder: Path) -> Path | None:
    """Return the log file in another tool's output folder, or the folder that holds its TensorBoard events."""
    if any((folder / name).exists() for name in RUN_FILES):
        return None
    for name in USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    # Hugging Face numbers its checkpoints and Lightning its runs. The highest number is the latest.
    numbered = [path for pattern in ("checkpoint-*", "version_*") for path in folder.glob(pattern) if path.is_dir()]
    for path in sorted(numbered, key=lambda path: (len(path.name), path.name), reverse=True):
        if found := find_log_in(path):
            return found
    return folder if list_event_files(folder) else None


def list_event_files(folder: Path) -> list[Path]:
    """Return a run's event files. Keras and `add_scalars` write each split's events to a subfolder of its own."""
    splits = re.compile(r"(^|_)(train|training|val|valid|validation|eval|test)$", re.IGNORECASE)
    try:
        subfolders = [path for path in folder.iterdir() if splits.search(path.name)]
    except OSError:
        return []
    return sorted(file for place in (folder, *subfolders) for file in place.glob("*tfevents*") if file.is_file())


def _holds_runs(folder: Path) -> bool:
    """A folder of regcli's runs may also hold a table named like a log, such as the output of `compare`."""
    return any(any(folder.glob(f"{levels}/preprocessing.json")) for levels in ("*", "*/*"))


def _holds_json_log(path: Path) -> bool:
    """A config may be JSON too, so the start of the file decides."""
    try:
        with path.open("rb") as file:
            start = file.read(65536)
    except OSError:
        return path.name in USUAL_NAMES
    if b'"log_history"' in start:
        return True
    is_regclis = path.name in RUN_FILES or re.search(rb'"(data|model|regularizers)"\s*:', start)
    return not is_regclis and bool(
        re.search(rb'(?i)"[^"]{0,40}(loss|val|acc)[^"]{0,40}"\s*:\s*([-\d\[]|\{\s*"\d)', start)
    )
