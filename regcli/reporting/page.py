"""The HTML report: the conclusion first, then a section for each comparison, study and run."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from jinja2 import Environment

from regcli import __version__
from regcli.analysis.comparison import Comparison, Group, compare, setting_of
from regcli.analysis.metrics import formatted
from regcli.analysis.tried_moves import drop_harmful_advice
from regcli.config.yaml_text import write_yaml
from regcli.errors import UserError, counted
from regcli.reporting import diagnosis as words
from regcli.reporting.conclusions import advise, conclude, study_title
from regcli.reporting.diagnosis_figures import diagnosis_figures
from regcli.reporting.drawing import SIGNATURE, Drawing, use_style
from regcli.reporting.run_figures import run_figures
from regcli.reporting.sentences import capitalize, changes, metric_name, transfer_in_words
from regcli.reporting.study_figures import ranking_figure, study_figures
from regcli.reporting.tables import CORRECTED, TextTable, comparison_tables, score_table, study_table
from regcli.store import atomic
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.finding import Found
from regcli.store.folder import RunFolder
from regcli.store.outputs import OutputKind
from regcli.store.records import Advice, Result
from regcli.store.studies import AblationStudy, DiagnosisStudy, Study

MOST_RUNS, MOST_STUDIES = 4, 10  # that get sections of their own
MOST_SUSPECTS = 20
FIGURE = OutputKind("a figure", (".svg", ".png"), SIGNATURE.encode())
VERDICTS = {
    "overfitting": "The model overfits.",
    "underfitting": "The model underfits.",
    "still_improving": "The model was still improving when training ended.",
    "good_fit": "The model fits well.",
    "diverged": "Training diverged.",
    "inconclusive": "There is no verdict on the model.",
}


@dataclass
class Section:
    title: str
    lead: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # problems in the data, which are shown before the lead
    points: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    drawings: list[Drawing] = field(default_factory=list)
    details: str = ""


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
        environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["data_url"] = _to_data_url
        template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
        page = template.render(sections=sections, problems=problems, version=__version__)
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


def _to_data_url(drawing: Drawing) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.render("svg")).decode()


def _make_sections(found: Found, problems: list[str]) -> Iterator[Section]:
    studies = [*found.named_studies, *found.studies]
    study_folders = {Path(study.path) for study in found.named_studies}
    single = [result for result in found.results if study_folders.isdisjoint(Path(result.path).parents)]
    runs = {Path(result.path): result.name for result in single}  # those that get a section, with its title
    if len(single) + len(studies) > 1:
        comparison = compare(Found(single, studies))
        problems += comparison.problems
        if comparison.groups:
            yield _ranking_section(comparison)
        runs = {Path(group.paths[0]): _title_of(group) for group in comparison.groups if group.confirmed}
    elif studies and studies[0].leader:
        runs = {Path(studies[0].path) / Path(studies[0].leader[0]).name: "One run of the best setting"}
    yield from map(_study_section, studies[:MOST_STUDIES])
    for path, title in list(runs.items())[:MOST_RUNS]:
        try:
            result = RunFolder(path).read_result()
            yield _run_section(result, title, [other for other in single if setting_of(other) == setting_of(result)])
        except UserError as error:
            problems.append(str(error))


def _title_of(group: Group) -> str:
    settings = changes(group.differs)
    which = "One run" if group.runs > 1 else "The run"
    return f"{which} of {group.name}" + (f", with {settings}" if 0 < len(settings) <= 60 else "")


def _ranking_section(comparison: Comparison) -> Section:
    section = Section("Comparison", tables=list(comparison_tables(comparison)))
    for _, block in groupby(comparison.groups, lambda group: group.data):
        groups = [group for group in block if group.confirmed]
        if not groups:
            continue
        best, *others = groups
        name = f"{best.name}, with {changes(best.differs)}," if others and changes(best.differs) else best.name
        score = (
            f"{formatted(best.metric, best.mean)} {CORRECTED} validation {metric_name(best.metric)} "
            f"over {counted(best.runs, 'run')}"
        )
        if not others:
            section.lead.append(f"{name} scores {score}. Diagnosis: {best.diagnosis.replace('_', ' ')}.")
            continue
        behind = sum(group.verdict == "hurts" for group in others)
        lead = f"is beyond noise over {behind} of the {counted(len(others), 'other')}" if behind else "may be noise"
        section.lead.append(f"{name} ranks first: {score}. Its lead {lead}.")
        section.drawings.append(ranking_figure(groups))
    section.lead = section.lead or ["Every study here is unfinished, so there is no ranking yet."]
    return section


def _diagnosis_section(study: DiagnosisStudy, found: DiagnosisFindings) -> Section:
    section = Section(study_title(study), details=_format_config(study.config))
    section.findings = [finding.text for finding in found.findings]
    verdict = f"{VERDICTS[found.verdict]} {words.describe_scores(found)}"
    section.lead = list(filter(None, [verdict, words.describe_subset(found), words.describe_recommendation(found)]))
    answers = [*words.describe_causes(found), *words.describe_measurements(found, 0, 8)]
    section.points = [*(f"{heading}: {answer}" for heading, answer in answers), *words.describe_untried(found)]
    section.tables = [words.options_table(found)] if found.options else []
    section.tables += [words.suspects_table(found, MOST_SUSPECTS)] if found.suspects else []
    section.drawings = list(diagnosis_figures(found))
    return section


def _study_section(study: Study) -> Section:
    if isinstance(study, DiagnosisStudy) and study.diagnosis:
        return _diagnosis_section(study, study.diagnosis)
    section = Section(study_title(study), lead=conclude(study), details=_format_config(study.config))
    section.points = [f"A run failed: {error}" for error in study.errors]
    if study.status == "done":
        section.tables = [study_table(study)]
        section.points += advise(study) if isinstance(study, AblationStudy) else []
    section.drawings = list(study_figures(study))
    return section


def _run_section(result: Result, title: str, replicates: list[Result]) -> Section:
    section = Section(title, findings=[finding.text for finding in result.findings])
    if diagnosis := drop_harmful_advice([result])[0].diagnosis:
        section.lead = [f"{VERDICTS[diagnosis.verdict]} {diagnosis.summary}"]
        section.points = [f"{capitalize(cause.cause)}: {cause.evidence}." for cause in diagnosis.causes]
        section.points += diagnosis.remarks
        section.advice = diagnosis.advice[:1]
    if result.transfer:
        section.lead.append(transfer_in_words(result))
    section.tables = [score_table(result)] if result.best else []
    section.drawings = list(run_figures(result, replicates))
    notes = [f"Folder: {Path(result.path).name}", *result.notes]
    section.details = _format_config(result.config) + "".join(f"# {note}\n" for note in notes)
    return section


def _format_config(config: Mapping[str, Any]) -> str:
    """Return a config as YAML, with each path cut to its last part, because reports get passed around."""

    def hide_folders(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: hide_folders(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [hide_folders(inner) for inner in value]
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return write_yaml(hide_folders(config))
