"""The numbers of results, studies, diagnoses and comparisons as data frames."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from regcli.analysis.comparison import Comparison, Group
from regcli.config.load import format_value
from regcli.store.diagnosis import DiagnosisFindings
from regcli.store.effects import Effect
from regcli.store.folder import read_curves
from regcli.store.records import Result, Viewable
from regcli.store.studies import AblationStudy, DiagnosisStudy, Point, SearchStudy, SweepStudy
from regcli.studies.log_diagnosis import LogDiagnosis

Row = dict[str, Any]


def build_frame(record: Viewable) -> pl.DataFrame:
    rows = _list_rows(record)
    names = dict.fromkeys(name for row in rows for name in row)
    return pl.DataFrame([_build_column(name, [row.get(name) for row in rows]) for name in names])


def _list_rows(record: Viewable) -> list[Row]:
    match record:
        case Result():
            return [{**row, "epoch": int(row["epoch"])} for row in read_curves(record)]
        case SweepStudy():
            return [_point_row(str(record.key), point) for point in record.points]
        case AblationStudy():
            return [
                {"regularizer": effect.remedy, "setting": effect.setting, "mode": effect.mode}
                | _effect_cells(effect)
                | _effect_cells(effect.loss, "loss_")
                for effect in record.effects
            ]
        case SearchStudy():
            return [
                {"trial": number, "score": trial.score, "status": trial.status, **trial.params}
                for number, trial in enumerate(record.trials, 1)
            ]
        case DiagnosisStudy(diagnosis=DiagnosisFindings() as found) | (DiagnosisFindings() as found):
            return [
                {"change": option.text, **_effect_cells(option)}
                | {"confirmed": option.confirmed, "overrides": option.overrides}
                for option in found.options
            ]
        case LogDiagnosis():
            curves = {
                f"{split}_{curve.name}": values
                for curve in record.curves
                for split, values in (("train", curve.train), ("val", curve.val))
                if values
            }
            return [dict(zip((record.unit, *curves), row)) for row in zip(record.positions, *curves.values())]
        case Comparison():
            return [_group_row(group) for group in record.groups]
    return []


def _effect_cells(effect: Effect | None, prefix: str = "") -> Row:
    return {prefix + name: effect and getattr(effect, name) for name in ("mean", "low", "high", "verdict")}


def _point_row(key: str, point: Point) -> Row:
    verdict = point.against_best.verdict if point.against_best else "best"
    return {key: point.value, **point.model_dump(exclude={"value", "against_best"}), "verdict": verdict}


def _group_row(group: Group) -> Row:
    scores = group.model_dump(exclude={"differs", "against_best", "paths"}, exclude_none=True)
    return scores | group.differs | {"path": group.paths[0]}


def _build_column(name: str, values: Sequence[Any]) -> pl.Series:
    """Return a column of numbers or truth values. Other values, and mixtures, become text as in a config."""
    kinds = {type(value) for value in values if value is not None}
    if kinds <= {int, float} or kinds == {bool}:
        return pl.Series(name, values, strict=False)
    return pl.Series(name, [None if value is None else format_value(value) for value in values], pl.String)
