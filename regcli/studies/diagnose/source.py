"""The config behind a folder that the user names in place of one."""

from pathlib import Path

from regcli.config.keys import value_at
from regcli.config.yaml_text import read_yaml
from regcli.errors import UserError
from regcli.store.studies import BEST_CONFIG_FILE, STUDY_FILE, Params


def find_config(folder: Path) -> tuple[Path, Params]:
    """Return the config file of a run or a study, and the overrides that turn one fold's config into the whole one."""
    is_run = (folder / "preprocessing.json").exists() or (folder / "result.json").exists()
    holds_folds = not (folder / STUDY_FILE).exists() and any(folder.glob("*/preprocessing.json"))
    file = folder / ("config.yaml" if is_run or holds_folds else BEST_CONFIG_FILE)
    if not file.is_file():
        raise UserError(
            f"{folder} is not a run, a finished search or diagnosis, or the folder of a training log. "
            "Name one of those, or a config. For a folder of data, `regcli init` writes a config."
        )
    document, _ = read_yaml(file)
    if not isinstance(document, dict):
        return file, {}  # loading it says what is wrong
    if document.get("plugins") or ".py:" in str(value_at(document, "model.name")):
        raise UserError(
            f"{folder} uses code from a Python file, and a run folder never runs code by itself. "
            f"If you trust that code, name the config: regcli diagnose {file}"
        )
    fold, seed = str(value_at(document, "data.fold")), str(document.get("seed"))
    if not (is_run and fold.isdecimal() and seed.isdecimal()):
        return file, {}
    return file, {"data.fold": None, "seed": max(0, int(seed) - int(fold))}  # each fold had the next seed
