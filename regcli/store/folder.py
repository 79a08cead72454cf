"""One run's folder: its name, its files and its lock."""

from __future__ import annotations

import csv
import io
import re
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
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.errors import SettingError, UserError
from regcli.escaping import shell_command
from regcli.seeds import digest
from regcli.store import atomic
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Epoch, Record, Result

if TYPE_CHECKING:
    import numpy as np

# Raise this with any change that alters the weights that a config trains to, so that old and new runs never mix.
ARITHMETIC = 3
# Besides config.yaml and result.json.
RUN_FILES = {"preprocessing.json", "metrics.csv", "checkpoint.safetensors", "best.safetensors", "outcomes.safetensors"}
R = TypeVar("R", bound=Record)


class DamagedFile(UserError):
    pass


def damaged(file: Path, reason: object) -> DamagedFile:
    said = (str(reason).splitlines() or [""])[0][:100]
    return DamagedFile(f"{file} is damaged or missing ({said}). Delete its folder, or pass --fresh, to train again.")


def deciding_settings(document: keys.Document) -> keys.Document:
    """The flat settings that decide a result. Paths do not: the content that they lead to does."""
    ignored = ("name", "tune", "from_defaults")
    flat = keys.flattened({section: value for section, value in document.items() if section not in ignored})
    flat.pop("data.path", None)
    flat.pop("data.images", None)
    flat["model.name"] = re.split(r"[/\\]", str(flat.get("model.name")))[-1]
    return flat | {
        key: "path" for key in ("data.val", "data.test", "data.backgrounds") if isinstance(flat.get(key), str)
    }


def code_id(config: Config) -> str:
    try:
        return digest(ARITHMETIC, Path(config.model.file).read_bytes() if config.model.file else None)
    except OSError as error:
        raise SettingError("model.name", f"cannot read {config.model.file}: {error.strerror}.") from None


def folder_name(config: Config, data_id: str, kind: str = "", *more: object) -> str:
    name = re.sub(r"[^\w-]+", "_", config.name).strip("_-")[:50] or "run"
    settings = sorted(deciding_settings(config.document()).items())
    return "-".join(filter(None, [name, kind, digest(settings, data_id, code_id(config), *more)[:12]]))


def unused(path: Path) -> Path:
    """Claim a new folder: `path`, or else `path-2`, `path-3` and so on."""
    candidate, number = path, 1
    while True:
        try:
            candidate.mkdir(parents=True)
        except FileExistsError:
            number += 1
            candidate = path.with_name(f"{path.name}-{number}")
        else:
            return candidate


def try_lock(folder: Path, held: ExitStack, wait: bool = False) -> bool:
    """Become the folder's only writer until `held` closes. The system frees the lock however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(folder / ".lock").acquire(blocking=wait))
    except Timeout:
        return False
    atomic.sweep_up(folder)
    return True


@contextmanager
def locked(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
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
    """`result.json` is written last, so a folder that has one is whole."""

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
        atomic.write(self.path / "metrics.csv", text.getvalue())

    def read_history(self) -> list[Epoch]:
        file = self.path / "metrics.csv"
        try:
            with file.open(newline="") as rows:
                return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(rows)]
        except (OSError, ValueError, TypeError, csv.Error) as error:
            raise damaged(file, error) from None

    def write_outcomes(self, arrays: dict[str, np.ndarray]) -> None:
        from safetensors.numpy import save

        # safetensors stores an array's memory as it lies, whatever its strides.
        atomic.write(self.path / "outcomes.safetensors", save({k: v.copy(order="C") for k, v in arrays.items()}))

    def read_outcomes(self) -> dict[str, np.ndarray]:
        from safetensors.numpy import load

        file = self.path / "outcomes.safetensors"
        try:
            return load(file.read_bytes())
        except (OSError, SafetensorError) as error:
            raise damaged(file, error) from None

    def write_result(self, result: Result) -> None:
        write_record(self._placed(result), self.path / "result.json")
        self.drop_checkpoint()

    def drop_checkpoint(self) -> None:
        with suppress(OSError):
            self.checkpoint_file.unlink()

    def read_result(self) -> Result:
        return self._placed(read_record(Result, self.path / "result.json"))

    def _placed(self, result: Result) -> Result:
        """With the paths that hold now, since a folder may have been moved."""
        diagnosis = result.diagnosis
        if diagnosis and diagnosis.advice:
            start = ["regcli", "train", str(self.config_file)]
            commands = [
                shell_command([*start, *(format_override(*o) for o in a.overrides.items())]) for a in diagnosis.advice
            ]
            advice = [a.model_copy(update={"command": command}) for a, command in zip(diagnosis.advice, commands)]
            diagnosis = diagnosis.model_copy(update={"advice": advice})
        return result.model_copy(update={"path": str(self.path), "diagnosis": diagnosis})
