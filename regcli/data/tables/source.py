"""`source: table`: the rows of a table as examples, with their targets, groups, times and duplicates."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from regcli.config.data import Data
from regcli.data.examples import Examples, Source, repeats_are_natural
from regcli.data.tables import cells, roles
from regcli.data.tables.table import Table, read_parts
from regcli.data.tables.target_columns import find_target_codes, read_targets, task_of
from regcli.errors import UserError
from regcli.seeds import digest
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding

__all__ = ["open_table", "read_groups", "read_tables", "read_targets", "task_of"]


def read_tables(data: Data) -> Source:
    notes: list[str] = []
    findings: list[Finding] = []
    paths = {"train": data.path, "val": data.val, "test": data.test}
    tables = {split: open_table(Path(path), data, notes) for split, path in paths.items() if isinstance(path, str)}
    pool = tables["train"]
    roles.require_named_columns(pool, data)
    data = data.model_copy(update={"task": data.task or task_of(pool, data, notes)})
    numeric_targets = data.target or () if data.task == "regression" else ()
    codes = {name: find_target_codes(pool, name, data) for name in numeric_targets}
    targets = {split: read_targets(table, data, notes, findings, codes) for split, table in tables.items()}
    # Duplicates are rows with equal inputs, whatever their ids. These roles are for the split; training fits its own.
    kinds = roles.select_inputs(roles.assign_roles(pool, np.flatnonzero(targets["train"][1]), data))
    parts, natural = {}, None
    for split, table in tables.items():
        y, usable = targets[split]
        values = [roles.parse_column(table, name, kind, data) for name, kind in kinds.items()]
        frame = pl.DataFrame({str(n): column for n, column in enumerate(values or [np.arange(len(y))])})
        duplicates = frame.hash_rows().to_numpy()
        if natural is None and (natural := repeats_are_natural(duplicates, values)):
            notes.append("The columns take so few values that rows repeat by nature; repeats may fall in any split.")
        groups, times = read_groups(table, data), _read_times(table, data, usable)
        content = digest(*(_digest_column(column) for column in table.cells), table.cells.columns, y)
        parts[split] = Examples(
            table, y, content, content, None if natural else duplicates, groups, times, usable=usable
        )
    return Source(parts, targets=[pool.resolve(name) for name in data.target or ()], notes=notes, findings=findings)


def open_table(path: Path, data: Data, notes: list[str], expected: tuple[str, ...] = ()) -> Table:
    return next(read_parts(path, data, [*(data.target or ()), *(data.columns or ()), *expected], notes))


def name_like_training(table: Table, preprocessing: Preprocessing) -> Table:
    """Return a table with no header under the training table's names, which count the absent target columns."""
    places = [int(match[1]) for name in preprocessing.targets if (match := re.fullmatch(r"column(\d+)", name))]
    if table.headed or not places or table.raw.width == preprocessing.table_width:
        return table
    if table.raw.width != preprocessing.table_width - len(places):
        raise UserError(
            f"{table.path} has no header and {table.raw.width} columns; "
            f"the training table had {preprocessing.table_width}, with its target."
        )
    names = [f"column{n}" for n in range(1, preprocessing.table_width + 1) if n not in places]
    return replace(table, raw=table.raw.rename(dict(zip(table.raw.columns, names))))


def read_groups(table: Table, data: Data) -> np.ndarray | None:
    if not data.group:
        return None
    alone = f"\0{table.path}:" + table.lines.cast(pl.String)  # a row with no group is its own
    keys = cells.label_keys(table, data.group)
    return keys.zip_with(keys.is_not_null(), alone).hash().to_numpy()


def _read_times(table: Table, data: Data, usable: np.ndarray) -> np.ndarray | None:
    if not data.time:
        return None
    kind = roles.column_type(table, data.time, np.flatnonzero(usable), data)
    times = roles.parse_column(table, data.time, "number" if kind == "category" else kind, data)
    if kind == "date":  # rows are put in order by the instant, not by the local clock
        instants = cells.dates(table, data.time, data.date_order, True)
        times = np.where(np.isnan(instants), times, instants)
    if (undated := np.isnan(times) & usable).any():
        raise UserError(
            f'{table.path}:{table.lines[int(undated.argmax())]}: "{data.time}" holds no date or number here, '
            "so the row has no place in time."
        )
    return times


def _digest_column(column: pl.Series) -> str:
    return digest("\0".join([cell or "" for cell in column.to_list()]))
