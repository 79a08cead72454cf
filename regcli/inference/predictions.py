"""Writing predictions as a CSV file."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from regcli.errors import UserError
from regcli.escaping import spreadsheet_cell
from regcli.inference.model import Model, Prediction
from regcli.store import atomic
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding, Record, Skipped


class Written(Record):
    output: str
    inputs: int
    runs: list[str]
    notes: list[str]
    findings: list[Finding]
    skipped: list[Skipped]


def write_predictions(model: Model, source: Path, output: Path, overrides: Mapping[str, Any] | None = None) -> Written:
    """Write one row for each input."""
    count, skipped, check = 0, [], model.start_check()
    with atomic.replacing(output) as partial, partial.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file, lineterminator="\n")
        for batch in model.batches(source, overrides, check):
            if not count:
                writer.writerow(map(spreadsheet_cell, _header(model.preprocessing, batch.id_column)))
            writer.writerows(_format_rows(batch))
            count += len(batch.inputs)
            skipped += batch.skipped
        if len(skipped) == count:
            raise UserError(f"No input can be read. {skipped[0].input}: {skipped[0].reason}.")
    return Written(
        output=str(output),
        inputs=count,
        runs=[result.path for result in model.results],
        notes=[*model.notes, *check.notes],
        findings=check.findings(),
        skipped=skipped,
    )


def _header(preprocessing: Preprocessing, id_column: str | None) -> list[str]:
    header = ["input", "prediction"]
    if id_column:
        header.insert(1, id_column if id_column not in header and not set(id_column) & set(',"\r\n') else "id")
    details = preprocessing.classes or (preprocessing.targets if len(preprocessing.targets) > 1 else [])
    return [*header, *(f"p({name})" if name in header else name for name in details)]


def _format_rows(batch: Prediction) -> Iterator[list[object]]:
    labels = batch.labels if batch.classes else []
    for number, (name, values) in enumerate(zip(batch.inputs, batch.values.tolist())):
        cells: list[object]
        if batch.classes:
            cells = [spreadsheet_cell(labels[number]), *(f"{value:.7g}" for value in values)]
        else:
            targets = [f"{value:.10g}" for value in values]
            cells = [" ".join(targets), *(targets if len(targets) > 1 else [])]
        if name in batch.unreadable:
            cells = [""] * len(cells)
        yield [*map(spreadsheet_cell, [name, *batch.ids[number : number + 1]]), *cells]
