"""What the page says: the conclusion first, then a section for each comparison, study and run."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from jinja2 import Environment

from regcli import __version__
from regcli.analysis.comparison import Comparison, compare
from regcli.analysis.metrics import formatted
from regcli.config.yaml_text import write_yaml
from regcli.errors import UserError, counted
from regcli.reporting.drawing import Drawing, styled
from regcli.reporting.run_figures import run_figures
from regcli.reporting.sentences import changes, conclusion, metric_name, transfer_in_words
from regcli.reporting.study_figures import ranking_figure, study_figures
from regcli.reporting.tables import TextTable, comparison_tables, score_table, study_table
from regcli.store import atomic
from regcli.store.finding import Found
from regcli.store.folder import RunFolder
from regcli.store.records import Advice, Result

MOST_RUNS, MOST_STUDIES = 4, 10  # that get sections of their own
VERDICTS = {
    "overfitting": "The model overfits.",
    "underfitting": "The model underfits.",
    "still_improving": "The model was still improving when training ended.",
    "good_fit": "The model fits well.",
    "diverged": "Training diverged.",
}


@dataclass
class Section:
    title: str
    lead: list[str]
    findings: list[str] = field(default_factory=list)  # problems in the data, which come before all else
    points: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    tables: list[TextTable] = field(default_factory=list)
    drawings: list[Drawing] = field(default_factory=list)
    details: str = ""


def write_report(found: Found, output: Path, figures: Path | None, kind: str) -> list[str]:
    """Write the page, and its figures as files if asked. Returns what could not be read."""
    problems = list(found.problems)
    with styled():
        sections = list(_sections(found, problems))
        if not sections:
            raise UserError(" ".join(["There is nothing to report.", *problems[:3]]))
        environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["embedded"] = lambda drawing: (
            "data:image/svg+xml;base64," + base64.b64encode(drawing.saved("svg")).decode()
        )
        template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
        atomic.write(
            output, template.render(sections=sections, problems=problems, version=__version__).encode(errors="replace")
        )
        if figures:
            figures.mkdir(parents=True, exist_ok=True)
            for number, drawing in enumerate((drawing for section in sections for drawing in section.drawings), 1):
                atomic.write(figures / f"{number:02}-{drawing.name}.{kind}", drawing.saved(kind))
    return problems


def _sections(found: Found, problems: list[str]) -> Iterator[Section]:
    studies = [*found.open_table, *found.studies]
    inside = {Path(study.path) for study in found.open_table}
    own = [result for result in found.results if Path(result.path).parent not in inside]
    detailed = [Path(result.path) for result in own]
    if len(own) + len(studies) > 1:
        comparison = compare(Found(own, studies))
        problems += comparison.problems
        if comparison.groups:
            yield _ranking(comparison)
        detailed = [Path(group.paths[0]) for group in comparison.groups]
    elif studies and studies[0].leader:
        detailed = [Path(studies[0].path) / Path(studies[0].leader[0]).name]
    for study in studies[:MOST_STUDIES]:
        tables = [study_table(study)] if study.status == "done" else []
        title = (
            f"{study.name}: {({'tune': 'search', 'sweep': f'sweep of {study.key}', 'ablate': 'ablation'})[study.kind]}"
        )
        yield Section(
            title,
            conclusion(study),
            points=study.errors,
            tables=tables,
            drawings=list(study_figures(study)),
            details=_shareable(study.config),
        )
    for path in detailed[:MOST_RUNS]:
        try:
            yield _run(RunFolder(path).read_result())
        except UserError as error:
            problems.append(str(error))


def _ranking(comparison: Comparison) -> Section:
    lead, drawings = [], []
    for _, some in groupby(comparison.groups, lambda group: group.data):
        best, *others = groups = list(some)
        settings = f" ({changes(best.differs)})" if changes(best.differs) else ""
        sentence = (
            f"{best.name}{settings} {'ranks first with' if others else 'scores'} {formatted(best.metric, best.mean)} "
            f"validation {metric_name(best.metric)} over {counted(best.runs, 'run')}."
        )
        if others:
            behind = sum(group.verdict == "hurts" for group in others)
            sentence += (
                f" Its lead is beyond noise over {behind} of the {len(others)} others."
                if behind
                else " Its lead may be noise."
            )
            drawings.append(ranking_figure(groups))
        lead.append(sentence if others else f"{sentence} Diagnosis: {best.diagnosis.replace('_', ' ')}.")
    return Section("Comparison", lead, tables=list(comparison_tables(comparison)), drawings=drawings)


def _run(result: Result) -> Section:
    section = Section(
        f"{result.name}: run {Path(result.path).name.removeprefix(f'{result.name}-')}",
        [],
        findings=[finding.text for finding in result.findings],
        details=_shareable(result.config),
    )
    if diagnosis := result.diagnosis:
        section.lead = [
            f"{VERDICTS[diagnosis.verdict]} {diagnosis.summary}",
            *([transfer_in_words(result)] if result.transfer else []),
        ]
        section.points = [f"{cause.cause.capitalize()}: {cause.evidence}." for cause in diagnosis.causes]
        section.advice = diagnosis.advice[:1]
    section.tables = [score_table(result)] if result.best else []
    section.drawings = list(run_figures(result))
    section.details += "".join(f"# {note}\n" for note in result.notes)
    return section


def _shareable(config: dict) -> str:
    """Reports get passed around, so paths are cut to their last part."""

    def cut(value: object) -> object:
        return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

    return write_yaml(
        {
            key: {k: cut(v) for k, v in value.items()} if isinstance(value, dict) else value
            for key, value in config.items()
        }
    )
