"""What the checks share: the column behind each feature, and a limit on their findings."""

from collections.abc import Iterator
from typing import NamedTuple

from regcli.errors import listing
from regcli.store.preprocessing import Column, Preprocessing
from regcli.store.records import Finding

MOST_FINDINGS = 8  # of one kind; the columns of the others are named in one more


class Input(NamedTuple):
    """A column of a table, or of an array of rows."""

    name: str
    features: slice
    column: Column | None  # None for an array

    @property
    def is_category(self) -> bool:
        return self.column is not None and self.column.kind == "category"


def list_inputs(preprocessing: Preprocessing) -> Iterator[Input]:
    if preprocessing.columns:
        for column, start in preprocessing.locate_columns():
            yield Input(column.name, slice(start, start + len(column.features)), column)
    elif not preprocessing.images:
        yield from (Input(f"x[:, {n}]", slice(n, n + 1), None) for n in range(preprocessing.shape[0]))


def shorten(findings: list[Finding]) -> list[Finding]:
    """Return the first few findings of each kind, and one that names the columns of the rest."""
    kept = []
    for kind in dict.fromkeys(finding.kind for finding in findings):
        alike = [finding for finding in findings if finding.kind == kind]
        if len(alike) > MOST_FINDINGS + 1:
            columns = listing(dict.fromkeys(f'"{finding.column}"' for finding in alike[MOST_FINDINGS:]), 20)
            alike = [*alike[:MOST_FINDINGS], Finding(kind=kind, text=f"There are similar findings for {columns}.")]
        kept += alike
    return kept
