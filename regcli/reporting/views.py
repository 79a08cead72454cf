"""How results, studies, diagnoses and comparisons look in a Python session or a notebook."""

from __future__ import annotations

from typing import TYPE_CHECKING

from regcli.analysis.comparison import Comparison
from regcli.errors import counted
from regcli.escaping import UNPRINTABLE
from regcli.reporting import sections
from regcli.reporting.conclusions import effects_of, rank_regularizers
from regcli.reporting.sentences import changes, short_value
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.records import Result, Viewable
from regcli.store.studies import AblationStudy, DiagnosisStudy, SearchStudy, Study, SweepStudy
from regcli.studies.log_diagnosis import LogDiagnosis

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

MOST_CHARACTERS = 200  # of the findings in a one-line summary


def summarize(record: Viewable) -> str:
    """Return one line, such as `Result(runs/pets-3fa2: overfitting, val accuracy 0.81, epoch 7 of 30)`."""
    subject, parts = _list_findings(record)
    findings = ", ".join(parts)
    findings = findings if len(findings) <= MOST_CHARACTERS else f"{findings[:MOST_CHARACTERS]}…"
    return UNPRINTABLE.sub(" ", f"{type(record).__name__}({subject}: {findings})")


def render_html(record: Viewable) -> str:
    """Return the record's section of the report as a fragment of HTML, without the figures."""
    return sections.render_template("notebook.html", section=_build_section(record))


def tabulate(record: Viewable) -> pl.DataFrame:
    from regcli.reporting.frames import build_frame

    return build_frame(record)


def plot(record: Viewable, name: str | None, axes: Axes | None = None, label: str = "") -> Axes:
    from regcli.reporting.plots import plot_figure

    return plot_figure(record, name, axes, label)


def _list_findings(record: Viewable) -> tuple[str, list[str]]:
    """Return what a record is about, and its main findings in a few words each."""
    match record:
        case Result():
            return record.path, _describe_run(record)
        case DiagnosisStudy(diagnosis=DiagnosisFindings() as found) | (DiagnosisFindings() as found):
            return found.path, [found.verdict, *(cause.cause for cause in found.causes)]
        case Study():
            return record.path, _describe_study(record)
        case LogDiagnosis():
            best = [] if record.best is None else [f"best {record.unit} {record.best}"]
            return record.log, [record.verdict, *best]
    assert isinstance(record, Comparison)
    leaders = [
        f"best {f'{group.name} {changes(group.differs)}'.strip()}, val {group.metric} {group.mean:.4g}"
        for group in record.groups
        if group.verdict == "best"
    ]
    return counted(len(record.groups), "setting"), leaders or ["no ranking"]


def _describe_run(result: Result) -> list[str]:
    parts: list[str] = [result.diagnosis.verdict if result.diagnosis else result.status]
    if result.best:
        split = "val" if result.metric in result.best.val else "train"
        score = getattr(result.best, split).get(result.metric, float("nan"))
        parts += [f"{split} {result.metric} {score:.4g}", f"epoch {result.best.epoch} of {result.epochs}"]
    return [*parts, result.error] if result.error else parts


def _describe_study(study: Study) -> list[str]:
    match study:
        case SweepStudy(status="done"):
            best = next(point for point in study.points if point.against_best is None)
            return [f"best {study.key}={short_value(best.value)}", f"val {study.metric} {best.val:.4g}"]
        case AblationStudy(status="done"):
            ranked = rank_regularizers(study)
            return [f"{one.name} {(one.average or effects_of(study, one.name)[-1]).verdict}" for one in ranked]
        case SearchStudy(status="done", best=winner) if winner:
            outcome = f"best trial {winner.gain.verdict}" if winner.gain else "the starting config is best"
            return [
                counted(len(study.trials), f"{study.method} trial"),
                outcome,
                f"val {study.metric} {winner.val:.4g}",
            ]
    return [study.status]


def _build_section(record: Viewable) -> sections.Section:
    match record:
        case Result():
            section = sections.run_section(record, f"{record.path}, seed {record.seed}")
            # A command line cannot name Python objects, so the advice is given as overrides.
            advice = [f"Try next (untested). {one.text}: {one.overrides}" for one in section.advice if one.overrides]
            section.points, section.advice = [*section.points, *advice, *record.notes], []
            return section
        case Study():
            return sections.study_section(record)
        case DiagnosisFindings():
            return sections.diagnosis_section(record, record.path)
        case LogDiagnosis():
            return sections.log_section(record, record.log)
    assert isinstance(record, Comparison)
    section = sections.comparison_section(record)
    section.points += [f"Left out: {problem}" for problem in record.problems]
    return section
