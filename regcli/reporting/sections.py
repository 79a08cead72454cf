"""The text and the tables of each kind of finding, the same for the report and a notebook."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, FileSystemLoader

from regcli.analysis.comparison import Comparison
from regcli.analysis.metrics import format_score
from regcli.errors import counted
from regcli.reporting import diagnosis as words
from regcli.reporting.conclusions import advise, conclude, study_title
from regcli.reporting.sentences import capitalize, changes, metric_name, transfer_in_words
from regcli.reporting.tables import CORRECTED, TextTable, comparison_tables, score_table, study_table
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.records import Advice, Result
from regcli.store.studies import AblationStudy, DiagnosisStudy, Study

if TYPE_CHECKING:
    from regcli.reporting.drawing import Drawing
    from regcli.studies.log_diagnosis import LogDiagnosis

MOST_SUSPECTS = 20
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


def render_template(name: str, **values: object) -> str:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.get_template(name).render(values)


def comparison_section(comparison: Comparison) -> Section:
    section = Section("Comparison", tables=list(comparison_tables(comparison)))
    for _, block in groupby(comparison.groups, lambda group: group.data):
        groups = [group for group in block if group.confirmed]
        if not groups:
            continue
        best, *others = groups
        name = f"{best.name}, with {changes(best.differs)}," if others and changes(best.differs) else best.name
        score = (
            f"{format_score(best.metric, best.mean)} {CORRECTED} validation {metric_name(best.metric)} "
            f"over {counted(best.runs, 'run')}"
        )
        if not others:
            section.lead.append(f"{name} scores {score}. Diagnosis: {best.diagnosis.replace('_', ' ')}.")
            continue
        behind = sum(group.verdict == "hurts" for group in others)
        lead = f"is beyond noise over {behind} of the {counted(len(others), 'other')}" if behind else "may be noise"
        section.lead.append(f"{name} ranks first: {score}. Its lead {lead}.")
    section.lead = section.lead or ["Every study here is unfinished, so there is no ranking yet."]
    return section


def diagnosis_section(found: DiagnosisFindings, title: str) -> Section:
    section = Section(title, findings=[finding.text for finding in found.findings])
    verdict = f"{VERDICTS[found.verdict]} {words.describe_scores(found)}"
    section.lead = list(filter(None, [verdict, words.describe_subset(found), words.describe_recommendation(found)]))
    answers = [*words.describe_causes(found), *words.describe_measurements(found, 0, 8)]
    section.points = [*(f"{heading}: {answer}" for heading, answer in answers), *words.describe_untried(found)]
    section.tables = [words.options_table(found)] if found.options else []
    section.tables += [words.suspects_table(found, MOST_SUSPECTS)] if found.suspects else []
    return section


def study_section(study: Study) -> Section:
    if isinstance(study, DiagnosisStudy) and study.diagnosis:
        return diagnosis_section(study.diagnosis, study_title(study))
    section = Section(study_title(study), lead=conclude(study))
    section.points = [f"A run failed: {error}" for error in study.errors]
    if study.status == "done":
        section.tables = [study_table(study)]
        section.points += advise(study) if isinstance(study, AblationStudy) else []
    return section


def run_section(result: Result, title: str) -> Section:
    section = Section(title, findings=[finding.text for finding in result.findings])
    if diagnosis := result.diagnosis:
        section.lead = [f"{VERDICTS[diagnosis.verdict]} {diagnosis.summary}"]
        section.points = [f"{capitalize(cause.cause)}: {cause.evidence}." for cause in diagnosis.causes]
        section.points += diagnosis.remarks
        section.advice = diagnosis.advice
    if result.error:
        section.lead.append(f"The run failed: {result.error}")
    if result.transfer:
        section.lead.append(transfer_in_words(result))
    section.tables = [score_table(result)] if result.best else []
    return section


def log_section(log: LogDiagnosis, title: str) -> Section:
    return Section(
        title,
        [f"{VERDICTS.get(log.verdict, 'The log does not allow a verdict.')} {log.summary}"],
        points=[
            *(f"{cause.cause.capitalize()}: {cause.evidence}." for cause in log.causes),
            *log.remarks,
            *(f"Advice (untested): {advice.text}." for advice in log.advice),
            *(f"This log cannot show {limit[0].lower()}{limit[1:]}" for limit in log.limits),
            " ".join(log.notes),
        ],
    )
