"""One run's folder: its name, its files and its lock."""

from __future__ import annotations

import csv
import io
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError
from safetensors import SafetensorError

from regcli.config import keys
from regcli.config.load import format_override
from regcli.config.plugins import read_user_code
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.errors import UserError
from regcli.escaping import shell_command
from regcli.seeds import digest
from regcli.store import atomic, tensor_files
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Epoch, Record, Result

if TYPE_CHECKING:
    import numpy as np

# Raise this with any change that alters the weights that a config trains to, so that old and new runs never mix.
ARITHMETIC = 6
# The files of a run, besides config.yaml and result.json.
RUN_FILES = {"preprocessing.json", "metrics.csv", "checkpoint.safetensors", "best.safetensors", "outcomes.safetensors"}
NEWER_METRICS = "metrics.new.csv"  # takes the place of metrics.csv while another program has that locked
R = TypeVar("R", bound=Record)


class DamagedFile(UserError):
    """A file of a run or a study is missing or cannot be used."""


def damaged(file: Path, reason: object) -> DamagedFile:
    """Return the error for a file of a run that cannot be used."""
    cause = str(getattr(reason, "strerror", None) or reason).partition("\n")[0][:100]
    return DamagedFile(f"{file} is damaged or missing ({cause}). Delete its folder, or pass --fresh, to train again.")


def deciding_settings(document: keys.Document) -> keys.Document:
    """Return the settings that decide a result, by dotted key. Paths do not decide it; the files' content does."""
    ignored = ("name", "tune", "plugins", "from_defaults")
    flat = keys.flatten_keys({section: value for section, value in document.items() if section not in ignored})
    flat.pop("data.path", None)
    flat.pop("data.images", None)
    flat["model.name"] = re.split(r"[/\\]", str(flat.get("model.name")))[-1]
    for key in ("data.val", "data.test", "data.backgrounds"):
        if isinstance(flat.get(key), str):
            flat[key] = "path"
    return flat


def code_id(config: Config) -> str:
    """Return a hash of the code that trains a config: regcli's arithmetic, and the user's network and plugins."""
    return digest(ARITHMETIC, [snapshot.digest for snapshot in read_user_code(config)] or None)


def folder_name(config: Config, data_id: str, kind: str = "", *more: object) -> str:
    """Return NAME-HASH, or NAME-KIND-HASH for a study. The hash covers everything that decides the result."""
    name = re.sub(r"[^\w-]+", "_", config.name).strip("_-")[:50] or "run"
    settings = sorted(deciding_settings(config.document()).items())
    return "-".join(filter(None, [name, kind, digest(settings, data_id, code_id(config), *more)[:12]]))


def is_run_or_study(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("preprocessing.json", "result.json", "study.json"))


def read_curves(result: Result) -> list[Epoch]:
    """Return the history of a run, which a failed one does not have."""
    if result.status == "failed":
        raise UserError(f"{result.path} failed, so it has no curves: {result.error}")
    return RunFolder(Path(result.path)).read_history()


def try_lock(folder: Path, held: ExitStack, wait: bool = False) -> bool:
    """Lock the folder until `held` closes, or return False. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(folder / ".lock").acquire(blocking=wait))
    except Timeout:
        return False
    atomic.remove_abandoned_files(folder)
    return True


@contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold the folder's lock. If another process has it, call `on_wait` and wait."""
    with ExitStack() as held:
        if not try_lock(folder, held):
            on_wait()
            try_lock(folder, held, wait=True)
        yield


def read_record(kind: type[R], file: Path) -> R:
    try:
        return kind.model_validate_json(file.read_bytes())
    except OSError as error:
        raise damaged(file, error.strerror) from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("format",):
            raise UserError(f"{file} was written by a newer regcli. Upgrade to read it.") from None
        raise damaged(file, f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()) from None


def write_record(record: Record, file: Path) -> None:
    atomic.write(file, record.model_dump_json(indent=1) + "\n")


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. `result.json` is written last, so a folder that has one was complete at that time."""

    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def weights_file(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def outcomes_file(self) -> Path:
        return self.path / "outcomes.safetensors"

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    def write_config(self, config: Config) -> None:
        atomic.write(self.config_file, write_yaml(config.document()))

    def write_preprocessing(self, preprocessing: Preprocessing) -> None:
        write_record(preprocessing, self.path / "preprocessing.json")

    def read_preprocessing(self) -> Preprocessing:
        return read_record(Preprocessing, self.path / "preprocessing.json")

    def write_history(self, history: list[Epoch]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(history[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        self.write_history_file(text.getvalue())

    def write_history_file(self, content: bytes | str) -> None:
        try:
            atomic.write(self.path / "metrics.csv", content)
        except PermissionError:  # On Windows, a spreadsheet program locks the file that it shows.
            atomic.write(self.path / NEWER_METRICS, content)
        else:
            (self.path / NEWER_METRICS).unlink(missing_ok=True)

    @property
    def history_file(self) -> Path:
        return self.path / (NEWER_METRICS if (self.path / NEWER_METRICS).exists() else "metrics.csv")

    def read_history(self) -> list[Epoch]:
        file = self.history_file
        try:
            text = file.read_text(encoding="utf-8-sig")
            rows = csv.DictReader(text.splitlines())
            history = [{name: float(value) for name, value in row.items()} for row in rows]
        except (OSError, ValueError, TypeError, csv.Error) as error:
            raise damaged(file, error) from None
        if not history or not text.endswith("\n"):
            raise damaged(file, "it is empty or cut short")
        if missing := {"epoch", "train_loss"} - set(history[0]):
            raise damaged(file, f"it has no column {min(missing)}")
        return history

    def write_outcomes(self, arrays: dict[str, np.ndarray]) -> None:
        from safetensors.numpy import save

        # safetensors stores an array's memory as it is, whatever its strides.
        arrays = {name: array.copy(order="C") for name, array in arrays.items()}
        checksum = tensor_files.compute_checksum((name, array.tobytes()) for name, array in arrays.items())
        atomic.write(self.outcomes_file, save(arrays, {"crc32": checksum}))

    def read_outcomes(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        try:
            has_checksum = tensor_files.verify(self.outcomes_file)
            arrays = load(self.outcomes_file.read_bytes())
            if not has_checksum:
                from regcli.store.legacy_outcomes import check_against_result

                check_against_result(arrays, self.read_result())
        except (OSError, ValueError, SafetensorError) as error:
            raise damaged(self.outcomes_file, error) from None
        return arrays

    def write_result(self, result: Result) -> None:
        write_record(self._update_paths(result), self.path / "result.json")
        self.drop_checkpoint()

    def drop_checkpoint(self) -> None:
        with suppress(OSError):
            self.checkpoint_file.unlink()

    def read_result(self) -> Result:
        return self._update_paths(read_record(Result, self.path / "result.json"))

    def check_files(self, result: Result, quick: bool = False) -> None:
        """Raise DamagedFile if a file of this finished run is missing or damaged.

        A quick check samples large weights, and leaves the outcomes to whoever reads them.
        """
        self.read_preprocessing()
        if (rows := len(self.read_history())) != result.epochs:
            raise damaged(self.history_file, f"it has {rows} of {result.epochs} epochs")
        try:
            if result.best:
                tensor_files.verify(self.weights_file, quick)
        except (OSError, ValueError) as error:
            raise damaged(self.weights_file, error) from None
        try:
            if "data:" not in self.config_file.read_text(encoding="utf-8"):
                raise ValueError("it has no data section")
        except (OSError, ValueError) as error:
            raise damaged(self.config_file, error) from None
        if not quick:
            self.read_outcomes()

    def set_aside(self) -> Path:
        """Move a damaged run's files into a subfolder, so that it can be trained again and nothing is lost."""
        subfolder = Path(tempfile.mkdtemp(prefix=".damaged-", dir=self.path))
        for name in ("result.json", "config.yaml", NEWER_METRICS, *RUN_FILES):
            with suppress(FileNotFoundError):
                (self.path / name).rename(subfolder / name)
        return subfolder

    def _update_paths(self, result: Result) -> Result:
        """Return the result with the paths that hold now, since a folder may have been moved."""
        diagnosis = result.diagnosis
        if diagnosis:
            advice = [a.model_copy(update={"command": self._format_command(a.overrides)}) for a in diagnosis.advice]
            diagnosis = diagnosis.model_copy(update={"advice": advice})
        return result.model_copy(update={"path": str(self.path), "diagnosis": diagnosis})

    def _format_command(self, overrides: keys.Document) -> str:
        changes = [format_override(key, value) for key, value in overrides.items()]
        return shell_command(["regcli", "train", str(self.config_file), *changes])
