"""The config behind a folder that the user names in place of one, or in which a command is run."""

import os
from pathlib import Path

from regcli.config.data_objects import is_function
from regcli.config.keys import Document, value_at
from regcli.config.yaml_text import read_yaml
from regcli.errors import UserError
from regcli.store.studies import BEST_CONFIG_FILE, STUDY_FILE, Params


def find_config(folder: Path) -> tuple[Path, Params]:
    """Return the config file of a run or a study, and the overrides that turn one fold's config into the whole one."""
    file = folder / ("config.yaml" if _is_run(folder) or _holds_folds(folder) else BEST_CONFIG_FILE)
    if not file.is_file():
        raise UserError(
            f"{folder} is not a run, a finished search or diagnosis, or the folder of a training log. "
            "Name one of those, or a config. For a folder of data, `regcli init` writes a config."
        )
    document = _read_without_code(file)
    fold, seed = str(value_at(document, "data.fold")), str(document.get("seed"))
    if not (_is_run(folder) and fold.isdecimal() and seed.isdecimal()):
        return file, {}
    return file, {"data.fold": None, "seed": max(0, int(seed) - int(fold))}  # each fold had the next seed


def check_default_config() -> None:
    """Refuse the current folder's config.yaml if it is a run's and uses code. It counts only if the user names it."""
    if Path("config.yaml").is_file() and (_is_run(Path()) or any(Path().glob("*/preprocessing.json"))):
        _read_without_code(Path("config.yaml"))


def _is_run(folder: Path) -> bool:
    return (folder / "preprocessing.json").exists() or (folder / "result.json").exists()


def _holds_folds(folder: Path) -> bool:
    return not (folder / STUDY_FILE).exists() and any(folder.glob("*/preprocessing.json"))


def _read_without_code(file: Path) -> Document:
    """Return a stored config's document, and refuse one that names plugins, a network's file or a data function."""
    document, _ = read_yaml(file)
    if not isinstance(document, dict):
        return {}  # loading it says what is wrong
    data = document.get("data")
    values = data.values() if isinstance(data, dict) else [data]
    paths = [os.path.abspath(file.parent / str(value)) for value in values]  # noqa: PTH100 (as loading resolves them)
    if document.get("plugins") or ".py:" in str(value_at(document, "model.name")) or any(map(is_function, paths)):
        raise UserError(
            f"{file} uses code from a Python file, and a run folder never runs code by itself. "
            f"If you trust that code, name the config, as in: regcli diagnose {file}"
        )
    return document
