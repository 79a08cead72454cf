"""Reporting codes for missing, outliers, infinite cells and long tails."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from regcli.config.data import Data
from regcli.data.checks.features import Input, list_inputs, shorten
from regcli.data.examples import Source
from regcli.data.scaling import FEWEST_FOR_TAILS, Bulk
from regcli.errors import counted, listing
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding

if TYPE_CHECKING:
    from regcli.data.tables.table import Table

INFINITE = r"(?i)^[-+]?(inf|infinity|∞)$"
FAR = 5  # an outlier lies this many times the range of a column's other values away from them


def find_odd_values(source: Source, preprocessing: Preprocessing) -> list[Finding]:
    findings: list[Finding] = []
    for one in list_inputs(preprocessing):
        for split, part in source.parts.items() if not one.is_category else ():
            if isinstance(part.x, np.ndarray):
                values = part.x[:, one.features.start].astype(np.float64)
                if (far := _find_far(values, one, preprocessing)).any():
                    example = f"{values[far.argmax()]:g} in row {far.argmax()} of the {split} array"
                    findings.append(_describe_far(one, int(far.sum()), example))
            else:
                findings += _check_column(part.x, one, preprocessing)
    return shorten(findings)


def describe_skew(source: Source, preprocessing: Preprocessing, data: Data) -> list[Finding]:
    findings = []
    heavy = [one.name for one in list_inputs(preprocessing) if _is_logarithmic(one, preprocessing)]
    if heavy:
        names = listing(f'"{name}"' for name in heavy)
        text = f"The values of {names} span orders of magnitude, so the network gets them on a logarithmic scale."
        findings.append(Finding(kind="skew", column=heavy[0] if len(heavy) == 1 else None, text=text))
    if preprocessing.target_transform == "log":
        name = preprocessing.targets[0]
        if not data.target_transform:
            text = (
                f'The target "{name}" is positive and has a long tail, so the network learns its logarithm. '
                "Scores and predictions are in the target's own units. data.target_transform overrides that."
            )
            findings.append(Finding(kind="skew", column=name, text=text))
        if count := sum(int((part.y[part.rows] <= 0).any(1).sum()) for part in source.parts.values()):
            text = (
                f"The test data has {counted(count, 'target')} of zero or less, which this run scores as almost zero. "
                "data.target_transform=none lets the network predict such values."
            )
            findings.append(Finding(kind="skew", column=name, text=text))
    return findings


def _check_column(table: Table, one: Input, preprocessing: Preprocessing) -> Iterator[Finding]:
    from regcli.data.tables import anomalies, cells, columns

    name, column = one.name, one.column
    assert column
    values = columns.parse_values(table, column)
    coded = np.isin(values, column.missing_codes) if column.missing_codes else np.zeros(len(values), bool)
    if coded.any():
        codes = listing(f"{code:.10g}" for code in column.missing_codes)
        text = (
            f'In "{name}", {codes} is taken as a code for missing '
            f"({counted(coded.sum(), 'row')} of {table.path.name}), and the network gets a flag for it. "
            "data.missing overrides that."
        )
        yield Finding(kind="missing_code", column=name, text=text)
    gross = columns.is_missing(values, column) & ~coded & ~np.isnan(values)
    if gross.any():
        text = (
            f'"{name}" has {counted(gross.sum(), "value")} over {anomalies.GROSS} times its range away from the '
            f"others, such as {table.describe_cell(name, int(gross.argmax()))}. Such a value is treated as missing."
        )
        yield Finding(kind="outlier", column=name, text=text)
    if cells.plain_numbers(table, name) is None and (infinite := cells.matching(table, name, INFINITE)).any():
        text = (
            f'"{name}" has {counted(infinite.sum(), "infinite value")}, '
            f"such as {table.describe_cell(name, int(infinite.argmax()))}. Such a value is treated as missing."
        )
        yield Finding(kind="outlier", column=name, text=text)
    if (far := _find_far(np.where(coded | gross, np.nan, values), one, preprocessing)).any():
        yield _describe_far(one, int(far.sum()), table.describe_cell(name, int(far.argmax())))


def _is_logarithmic(one: Input, preprocessing: Preprocessing) -> bool:
    tails = preprocessing.tails.get(one.features.start)
    return tails is not None and tails.low == tails.high


def _find_far(values: np.ndarray, one: Input, preprocessing: Preprocessing) -> np.ndarray:
    """Return where a few values lie far from all others. A heavy tail thins out gradually, and does not count."""
    far = np.zeros(len(values), bool)
    tails = preprocessing.tails.get(one.features.start)
    if tails is None or _is_logarithmic(one, preprocessing) or not ((values < tails.low) | (values > tails.high)).any():
        return far
    bulk = Bulk.of(values[~np.isnan(values)])
    low, high = bulk.span(0.002)
    if len(bulk.values) < FEWEST_FOR_TAILS or low == high:
        return far
    return (values < low - FAR * (high - low)) | (values > high + FAR * (high - low))


def _describe_far(one: Input, count: int, example: str) -> Finding:
    text = (
        f'"{one.name}" has {counted(count, "value")} far from the others, such as {example}. '
        "Scaling limits the effect, but check for a typo."
    )
    return Finding(kind="outlier", column=one.name, text=text)
