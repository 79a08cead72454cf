"""Finding the runs and studies under the paths that a user names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from regcli.errors import UserError
from regcli.store.folder import RUN_FILES, RunFolder
from regcli.store.records import Result
from regcli.store.studies import STUDY_FILE, Study


@dataclass
class Found:
    results: list[Result] = field(default_factory=list)  # This has a study's runs only if the user named the study.
    studies: list[Study] = field(default_factory=list)  # the studies inside the named folders
    named_studies: list[Study] = field(default_factory=list)  # the studies that the user named
    problems: list[str] = field(default_factory=list)


def find(paths: Sequence[Path], check_files: bool = True) -> Found:
    """Return the runs and studies under these paths. Anything damaged is listed in `problems`, and stops nothing.

    Without `check_files`, only each run's result.json is read. That suits a caller that checks the files it uses.
    """
    found, seen = Found(), set[str]()
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a run, a study, or the folder that holds them.")
        _visit(path if path.is_dir() else path.parent, found, seen, is_named=True)
    if check_files:
        for folder, result in _list_runs(found):
            with _record_problem(found):
                folder.check_files(result, quick=True)  # The scores of a run with a damaged file still count.
    if not (found.results or found.studies or found.named_studies):
        raise UserError(" ".join([f"There is no finished run in {', '.join(map(str, paths))}.", *found.problems[:5]]))
    return found


def _visit(folder: Path, found: Found, seen: set[str], is_named: bool = False) -> None:
    real_path = os.path.realpath(folder)
    if real_path in seen:
        return
    seen.add(real_path)
    try:
        is_folder = {entry.name: entry.is_dir() for entry in os.scandir(folder) if not entry.name.startswith(".")}
    except OSError as error:
        found.problems.append(f"Cannot read {folder}: {error.strerror}.")
        return

    if "result.json" in is_folder:
        with _record_problem(found):
            found.results.append(RunFolder(folder).read_result())
        return
    if RUN_FILES & is_folder.keys() - {"metrics.csv"}:  # Other tools write a metrics.csv too.
        found.problems.append(f"{folder} is unfinished. The command that began it resumes it.")
        return
    if STUDY_FILE in is_folder:
        with _record_problem(found):
            (found.named_studies if is_named else found.studies).append(Study.read(folder))
        if not is_named:
            return
    for name in sorted(name for name in is_folder if is_folder[name]):
        _visit(folder / name, found, seen)


def _list_runs(found: Found) -> Iterator[tuple[RunFolder, Result]]:
    """Yield the runs that were found, and the runs of each study's best config."""
    for result in found.results:
        yield RunFolder(Path(result.path)), result
    for study in found.studies:
        for name in study.leader:
            folder = RunFolder(Path(study.path, Path(name).name))
            with suppress(UserError):  # Whoever needs this result reports that it cannot be read.
                yield folder, folder.read_result()


@contextmanager
def _record_problem(found: Found) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        found.problems.append(str(error))
