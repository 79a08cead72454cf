"""Finding the runs and studies under the paths that a user names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from regcli.errors import UserError
from regcli.store.folder import RunFolder
from regcli.store.records import Result
from regcli.store.studies import STUDY_FILE, Study


@dataclass
class Found:
    results: list[Result] = field(default_factory=list)  # the runs of a study only if the user named the study
    studies: list[Study] = field(default_factory=list)
    open_table: list[Study] = field(default_factory=list)  # studies that the user named
    problems: list[str] = field(default_factory=list)


def find(paths: Sequence[Path]) -> Found:
    """A folder that cannot be read is named among the problems, and stops nothing."""
    found, seen = Found(), set()

    def visit(folder: Path, named: bool) -> None:
        if (real := os.path.realpath(folder)) in seen:
            return
        seen.add(real)
        try:
            names = {entry.name: entry.is_dir() for entry in os.scandir(folder) if not entry.name.startswith(".")}
            if "result.json" in names:
                found.results.append(RunFolder(folder).read_result())
                return
            if "preprocessing.json" in names:
                found.problems.append(f"{folder} is unfinished; the command that began it resumes it.")
                return
            if STUDY_FILE in names:
                (found.open_table if named else found.studies).append(Study.read(folder))
                if not named:
                    return
        except UserError as error:
            found.problems.append(str(error))
            if not named:
                return
        except OSError as error:
            found.problems.append(f"Cannot read {folder}: {error.strerror}.")
            return
        for name in sorted(name for name, is_folder in names.items() if is_folder):
            visit(folder / name, False)

    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a run, a study, or the folder that holds them.")
        visit(path if path.is_dir() else path.parent, True)
    if not (found.results or found.studies or found.open_table):
        raise UserError(" ".join([f"There is no finished run in {', '.join(map(str, paths))}.", *found.problems[:5]]))
    return found
