"""`source: table`: the rows of a table as examples, with their targets, groups, times and twins."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from regcli.config.data import Data
from regcli.data.examples import Examples, Source, repeats_are_natural, task_note, whole_number_classes
from regcli.data.tables import cells, columns
from regcli.data.tables.table import Table, read_parts
from regcli.errors import SettingError, UserError, counted
from regcli.seeds import digest
from regcli.store.preprocessing import Preprocessing


def read_tables(data: Data) -> Source:
    notes: list[str] = []
    paths = {"train": data.path, "val": data.val, "test": data.test}
    tables = {split: open_table(Path(path), data, notes) for split, path in paths.items() if isinstance(path, str)}
    pool = tables["train"]
    data = data.model_copy(update={"task": data.task or task_of(pool, data, notes)})
    targets = {split: read_targets(table, data, notes) for split, table in tables.items()}
    # Twins are rows with equal inputs, whatever their ids. These roles serve the split only; training fits its own.
    kinds = columns.inputs(columns.roles(pool, np.flatnonzero(targets["train"][1]), data))
    parts, natural = {}, None
    for split, table in tables.items():
        y, usable = targets[split]
        values = [columns.parsed(table, name, kind, data) for name, kind in kinds.items()]
        duplicates = (
            pl.DataFrame({str(n): v for n, v in enumerate(values or [np.arange(len(y))])}).hash_rows().to_numpy()
        )
        if natural is None and (natural := repeats_are_natural(duplicates, values)):
            notes.append("The columns take so few values that rows repeat by nature; repeats may fall in any split.")
        groups, times = read_groups(table, data), _times(table, data, usable)
        content = digest(*(_content(table, name) for name in table.cells.columns), table.cells.columns, y)
        parts[split] = Examples(
            table, y, content, content, None if natural else duplicates, groups, times, usable=usable
        )
    return Source(parts, targets=[pool.column(name).name for name in data.target or ()], notes=notes)


def open_table(path: Path, data: Data, notes: list[str], expected: tuple[str, ...] = ()) -> Table:
    return next(read_parts(path, data, [*(data.target or ()), *(data.columns or ()), *expected], notes))


def task_of(table: Table, data: Data, notes: list[str]) -> str:
    name, *more = data.target or ()
    if more:
        return "regression"
    if cells.look_like(table, name, np.arange(len(table))) != "number":
        return "classification"
    values = cells.numbers(table, name, data.decimal)
    values = values[~np.isnan(values)]
    classification = whole_number_classes(values)
    if len(np.unique(values)) > 2 and (values % 1 == 0).all():
        notes.append(task_note(table.column(name).name, classification))
    return "classification" if classification else "regression"


def read_targets(table: Table, data: Data, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The targets, and which rows have one."""
    names = data.target or ()
    if data.task == "classification":
        if len(names) > 1:
            raise SettingError("data.target", "classification takes one column.")
        y = cells.labels(table, names[0])
        usable = y != ""
        if (distinct := len(np.unique(y[usable]))) > max(200, 0.9 * usable.sum()):
            raise UserError(
                f'{table.path}: "{names[0]}" has {distinct:,} different values in '
                f"{counted(usable.sum(), 'row')}, so they are not classes. Check data.target."
            )
    else:
        y = np.stack([cells.numbers(table, name, data.decimal) for name in names], 1)
        for name, values in zip(names, y.T):
            cells.require_parsed(table, name, values, np.arange(len(y)), "number")
        usable = ~np.isnan(y).any(1)
    if not usable.any():
        raise UserError(f'{table.path}: no row has a {"label" if y.ndim == 1 else "number"} in "{names[0]}".')
    if not usable.all():
        notes.append(f"Left out {counted((~usable).sum(), 'row')} of {table.path.name} with no target.")
    return y, usable


def with_room_for_targets(table: Table, preprocessing: Preprocessing) -> Table:
    """Columns with no header are known by their place. If the target's is absent, those after it have moved up."""
    places = [int(match[1]) for name in preprocessing.targets if (match := re.fullmatch(r"column(\d+)", name))]
    if table.headed or not places or table.cells.width == preprocessing.table_width:
        return table
    if table.cells.width != preprocessing.table_width - len(places):
        raise UserError(
            f"{table.path} has no header and {table.cells.width} columns; "
            f"the training table had {preprocessing.table_width}, with its target."
        )
    names = [f"column{n}" for n in range(1, preprocessing.table_width + 1) if n not in places]
    return Table(table.path, table.cells.rename(dict(zip(table.cells.columns, names))), table.lines, False)


def read_groups(table: Table, data: Data) -> np.ndarray | None:
    if not data.group:
        return None
    alone = f"\0{table.path}:" + table.lines.cast(pl.String)  # a row with no group is its own
    keys = cells.label_keys(table, data.group)
    return keys.zip_with(keys.is_not_null(), alone).hash().to_numpy()


def _times(table: Table, data: Data, usable: np.ndarray) -> np.ndarray | None:
    if not data.time:
        return None
    kind = "date" if cells.look_like(table, data.time, np.flatnonzero(usable)) == "date" else "number"
    times = columns.parsed(table, data.time, kind, data)
    if (undated := np.isnan(times) & usable).any():
        raise UserError(
            f'{table.path}:{table.lines[int(undated.argmax())]}: "{data.time}" holds no date or number here, '
            "so the row has no place in time."
        )
    return times


def _content(table: Table, name: str) -> str:
    return digest(table.column(name).fill_null("").str.join("\0").item())
