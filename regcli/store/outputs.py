"""The files that `--output` names. None of them replaces a file of the user's unasked."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.config.data import PATH_KEYS
from regcli.config.keys import value_at
from regcli.errors import UserError
from regcli.store.folder import NEWER_METRICS, RUN_FILES, is_run_or_study

SIGNATURE_BYTES = 1 << 16  # read from each end of a file


@dataclass(frozen=True)
class OutputKind:
    """One kind of output file."""

    name: str
    suffixes: tuple[str, ...]
    signature: bytes | None  # a pattern that matches near the start or end of such a file; None if only --force will do

    def check(self, path: Path, force: bool, inputs: Iterable[Path] = ()) -> None:
        """Refuse a path that must not be written, and make its folder. `inputs` are files and folders of data."""
        if path.suffix.lower() not in self.suffixes or path.is_dir():
            raise UserError(f"--output: {path} must be a file that ends in {' or '.join(self.suffixes)}.")
        if _belongs_to_run(path.resolve()):
            raise UserError(f"--output: {path} belongs to a run or a study. Name another file.")
        if path.exists() and not path.is_file():
            raise UserError(f"--output: {path} is not a regular file. Name another file.")
        if path.exists():
            self._check_replaceable(path, force, [place for place in inputs if place.exists()])
        path.parent.mkdir(parents=True, exist_ok=True)

    def _check_replaceable(self, path: Path, force: bool, inputs: list[Path]) -> None:
        real = path.resolve()
        is_ours = self._has_signature(path)
        for place in inputs:
            if real.samefile(place) or (not is_ours and any(parent.samefile(place) for parent in real.parents)):
                raise UserError(f"--output: {path} is the input data, or a part of it. Name another file.")
        if not is_ours and not force:
            reason = f", and it is not {self.name} that regcli wrote" if self.signature else ""
            raise UserError(f"--output: {path} exists{reason}. Name another file, or replace it with --force.")

    def _has_signature(self, path: Path) -> bool:
        if self.signature is None:
            return False
        with path.open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
            file.seek(max(len(start), path.stat().st_size - SIGNATURE_BYTES))
            return re.search(self.signature, start + file.read()) is not None


def _belongs_to_run(path: Path) -> bool:
    name = path.name.lower()
    is_run_file = name in (*RUN_FILES, NEWER_METRICS) or re.fullmatch(r"(config|best(-\d+)?)\.yaml", name)
    return bool(is_run_file) and is_run_or_study(path.parent)


def data_paths(configs: Iterable[Mapping[str, Any]]) -> list[Path]:
    """Return the files and folders that these config documents read."""
    values = {str(value) for config in configs for key in PATH_KEYS if (value := value_at(dict(config), key))}
    return [Path(value) for value in values if Path(value).is_absolute()]


CONFIG = OutputKind("a config", (".yaml", ".yml"), None)
PREDICTIONS = OutputKind("a table of predictions", (".csv",), rb"\Ainput,([^\n,]*,)?prediction[,\n]")
COMPARISON = OutputKind(
    "a comparison",
    (".csv", ".md"),
    rb"\Aname,data,runs,diverged,metric,|\A### [^\n]*\(split \w{6}\)\n\n\| # \| name \|",
)
REPORT = OutputKind("a report", (".html", ".htm"), rb"<p>Made with regcli [\w.]+</p>")
PREVIEW = OutputKind("a preview", (".png",), rb"tEXtSoftware\x00regcli preview")
ONNX_MODEL = OutputKind("an ONNX model", (".onnx",), rb"\n\x06regcli\x12")
