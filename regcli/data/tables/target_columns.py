"""Reading the target columns of a table."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from regcli.config.data import Data
from regcli.data.tables import anomalies, cells, clock, roles
from regcli.data.tables.table import Table, fold_name
from regcli.data.targets import infer_task
from regcli.errors import SettingError, UserError, counted, listing
from regcli.store.records import Finding

CLASS_NAME = r"(^| )(class|label|category|cluster)( ?(id|no|number|index))?$"


def task_of(table: Table, data: Data, notes: list[str]) -> str:
    """Return the task that the target columns imply."""
    name, *more = (table.resolve(name) for name in data.target or ())
    if more:
        if all(np.isin(cells.numbers(table, other, data.decimal), (0, 1)).all() for other in (name, *more)):
            notes.append("Multi-label classification is not supported, so the 0/1 targets are fitted as a regression.")
        return "regression"
    rows = np.arange(len(table))
    if data.labels or table.types.get(name) == "category":
        return "classification"
    if table.types.get(name) == "number" or _clock_type(table, name):
        return "regression"
    if cells.guess_format(table, name, rows) != "number":
        _refuse_multi_label(table, name)
        return "classification"
    values = cells.numbers(table, name, data.decimal)
    codes = roles.column_type(table, name, rows, data) == "category" or bool(re.search(CLASS_NAME, fold_name(name)))
    return infer_task(values[~np.isnan(values)], name, notes, codes)


def read_targets(
    table: Table,
    data: Data,
    notes: list[str],
    findings: list[Finding] | None = None,
    known_codes: Mapping[str, Sequence[float]] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets, and which rows have one. `known_codes` mean missing in the training table."""
    names = data.target or ()
    found: list[Finding] = []
    if data.task == "classification":
        y = _read_labels(table, names)
        blank = y == ""
        usable = ~blank
    else:
        y = np.stack([_read_numbers(table, name, data) for name in names], 1)
        blank = np.isnan(y).any(1)
        for name, values in zip(names, y.T):
            codes = {*(known_codes or {}).get(name, ()), *find_target_codes(table, name, data)}
            found += _blank_out_anomalies(table, name, values, sorted(codes))
        usable = ~np.isnan(y).any(1)
    if not usable.any():
        raise UserError(f'{table.path}: no row has a {"label" if y.ndim == 1 else "number"} in "{names[0]}".')
    if blank.any():
        words = table.raw[table.resolve(names[0])].filter(blank).drop_nulls().unique().sort()
        spelt = (
            f" ({listing(words, 3)}; data.missing sets what counts as missing)" if len(words) and y.ndim == 1 else ""
        )
        notes.append(f"Left out {counted(blank.sum(), 'row')} of {table.path.name} with no target{spelt}.")
    if findings is None:
        notes += [finding.text for finding in found]
    else:
        findings += found
    return y, usable


def find_target_codes(table: Table, name: str, data: Data) -> list[float]:
    """Return the numbers that mean missing in a numeric target."""
    values = _read_numbers(table, name, data)
    return [] if table.declares_missing(name) else anomalies.find_missing_codes(values[~np.isnan(values)], True)


def _clock_type(table: Table, name: str) -> str | None:
    if (declared := table.types.get(name)) or cells.plain_numbers(table, name) is not None:
        return declared if declared in ("time", "duration") else None
    return clock.guess_type(table, name, np.arange(len(table))) and "duration"


def _read_numbers(table: Table, name: str, data: Data) -> np.ndarray:
    kind = _clock_type(table, table.resolve(name)) or "number"
    values = roles.parse_column(table, name, kind, data)
    cells.require_parsed(table, name, values, np.arange(len(table)), kind)
    return values


def _blank_out_anomalies(table: Table, name: str, values: np.ndarray, codes: list[float]) -> list[Finding]:
    """Put NaN in place of codes and gross mistakes, and return what was found."""
    findings = []
    if (coded := np.isin(values, codes)).any():
        spelt = listing(f"{code:.10g}" for code in np.unique(values[coded]))
        text = (
            f'In the target "{name}", {spelt} is taken as a code for missing, which leaves out '
            f"{counted(coded.sum(), 'row')} of {table.path.name}. data.missing overrides that."
        )
        findings.append(Finding(kind="missing_code", column=name, text=text))
        values[coded] = np.nan
    present = values[~np.isnan(values)]
    limits = anomalies.find_limits(present) if len(present) else None
    if limits and (gross := (values < limits[0]) | (values > limits[1])).any():
        text = (
            f'Left out {counted(gross.sum(), "row")} whose target "{name}" is over {anomalies.GROSS} times its range '
            f"away from the other values, such as {table.describe_cell(name, int(gross.argmax()))}. Check for a typo."
        )
        findings.append(Finding(kind="outlier", column=name, text=text))
        values[gross] = np.nan
    return findings


def _read_labels(table: Table, names: Sequence[str]) -> np.ndarray:
    if len(names) > 1:
        raise SettingError("data.target", "classification takes one column; multi-label targets are not supported.")
    if doubt := cells.doubt_about_missing(table, names[0]):
        raise UserError(
            f"{table.path}: {doubt} Set data.missing=[] to keep it as a class, "
            "or data.missing=[NA] to leave its rows out."
        )
    y = cells.labels(table, names[0])
    labelled = y[y != ""]
    if (distinct := len(np.unique(labelled))) > max(200, 0.9 * len(labelled)):
        raise UserError(
            f'{table.path}: "{names[0]}" has {distinct:,} different values in '
            f"{counted(len(labelled), 'row')}, so they are not classes. Check data.target."
        )
    return y


def _refuse_multi_label(table: Table, name: str) -> None:
    """Refuse a target in which many labels are lists of labels that also occur alone."""
    labels = cells.label_keys(table, name).drop_nulls().unique().sort().to_list()
    for separator in (r"\s*[,;|+]\s*", r"\s+"):
        lists = {label: {tag.strip("[]{}()'\" ") for tag in re.split(separator, label)} for label in labels}
        alone = {tag for tags in lists.values() if len(tags) == 1 for tag in tags}
        several = [label for label, tags in lists.items() if len(tags) > 1]
        combined = [label for label in several if len(lists[label] & alone) > 1]
        if len(combined) >= max(3, len(several) / 2):
            raise UserError(
                f'{table.path}: "{name}" holds several labels in one cell, such as "{combined[0][:60]}", and '
                "multi-label classification is not supported. Train one run for each label, on a yes/no column, "
                "or set data.task=classification to make each combination a class."
            )
