"""The HTML report: the conclusion first, then a section for each comparison, study and run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from regcli import __version__
from regcli.analysis.comparison import Group, compare, setting_of
from regcli.analysis.tried_moves import drop_harmful_advice
from regcli.config.yaml_text import write_yaml
from regcli.errors import UserError
from regcli.reporting.drawing import SIGNATURE, Drawing, use_style
from regcli.reporting.plots import figures_of
from regcli.reporting.run_figures import run_figures
from regcli.reporting.sections import Section, comparison_section, render_template, run_section, study_section
from regcli.reporting.sentences import changes
from regcli.store import atomic
from regcli.store.finding import Found
from regcli.store.folder import RunFolder
from regcli.store.outputs import OutputKind
from regcli.store.records import Result
from regcli.store.studies import Study

MOST_RUNS, MOST_STUDIES = 4, 10  # that get sections of their own
FIGURE = OutputKind("a figure", (".svg", ".png"), SIGNATURE.encode())


def write_report(
    found: Found,
    output: Path,
    figures: Path | None,
    file_format: str,
    force: bool,
    more_sections: Iterable[Section] = (),
) -> list[str]:
    """Write the page, and its figures as files if a folder is given. Return what could not be read."""
    problems = list(found.problems)
    with use_style():
        sections = [*_make_sections(found, problems), *more_sections]
        if not sections:
            raise UserError(" ".join(["There is nothing to report.", *problems[:3]]))
        drawings = [drawing for section in sections for drawing in section.drawings]
        files = _name_figure_files(drawings, figures, file_format, force) if figures else []
        page = render_template("page.html", sections=sections, problems=problems, version=__version__)
        atomic.write(output, page.encode(errors="replace"))
        for file, drawing in zip(files, drawings):
            atomic.write(file, drawing.render(file_format))
    return problems


def _name_figure_files(drawings: list[Drawing], folder: Path, file_format: str, force: bool) -> list[Path]:
    """Return a file for each figure. If one would replace a file of the user's, refuse before anything is written."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--figures: {folder} is a file. Name a folder.")
    files = [folder / f"{number:02}-{drawing.name}.{file_format}" for number, drawing in enumerate(drawings, 1)]
    for file in files:
        try:
            FIGURE.check(file, force)
        except UserError:
            raise UserError(
                f"--figures: {file} exists, and it is not a figure that regcli wrote. "
                "Name another folder, or replace it with --force."
            ) from None
    return files


def _make_sections(found: Found, problems: list[str]) -> Iterator[Section]:
    studies = [*found.named_studies, *found.studies]
    study_folders = {Path(study.path) for study in found.named_studies}
    single = [result for result in found.results if study_folders.isdisjoint(Path(result.path).parents)]
    runs = {Path(result.path): result.name for result in single}  # those that get a section, with its title
    if len(single) + len(studies) > 1:
        comparison = compare(Found(single, studies))
        problems += comparison.problems
        if comparison.groups:
            yield replace(comparison_section(comparison), drawings=list(figures_of(comparison)))
        runs = {Path(group.paths[0]): _title_of(group) for group in comparison.groups if group.confirmed}
    elif studies and studies[0].leader:
        runs = {Path(studies[0].path) / Path(studies[0].leader[0]).name: "One run of the best setting"}
    yield from map(_describe_study, studies[:MOST_STUDIES])
    for path, title in list(runs.items())[:MOST_RUNS]:
        try:
            result = RunFolder(path).read_result()
            yield _describe_run(result, title, [other for other in single if setting_of(other) == setting_of(result)])
        except UserError as error:
            problems.append(str(error))


def _title_of(group: Group) -> str:
    settings = changes(group.differs)
    which = "One run" if group.runs > 1 else "The run"
    return f"{which} of {group.name}" + (f", with {settings}" if 0 < len(settings) <= 60 else "")


def _describe_study(study: Study) -> Section:
    return replace(study_section(study), drawings=list(figures_of(study)), details=_format_config(study.config))


def _describe_run(result: Result, title: str, replicates: list[Result]) -> Section:
    section = run_section(drop_harmful_advice([result])[0], title)
    notes = [f"Folder: {Path(result.path).name}", *result.notes]
    details = _format_config(result.config) + "".join(f"# {note}\n" for note in notes)
    return replace(section, advice=section.advice[:1], drawings=list(run_figures(result, replicates)), details=details)


def _format_config(config: Mapping[str, Any]) -> str:
    """Return a config as YAML, with each path cut to its last part, because reports get passed around."""

    def hide_folders(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: hide_folders(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [hide_folders(inner) for inner in value]
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return write_yaml(hide_folders(config))
