"""Which examples train, validate and test.

Examples that must stay together form a unit. Units are put in one stratified order, in which every stretch has about
the class shares of the whole. Splits, folds and subsets are all stretches of such an order.
"""

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Examples
from regcli.errors import SettingError, UserError, counted
from regcli.seeds import stream

DEFAULT_SHARE = 0.15
Rows = dict[str, np.ndarray]  # split -> row numbers in the part that it comes from


def split_rows(parts: dict[str, Examples], data: Data, notes: list[str]) -> Rows:
    rows = without_leaks(parts, notes)
    pool, available = parts["train"], rows["train"]
    shares = {
        split: DEFAULT_SHARE if (given := getattr(data, split)) is None else given
        for split in ("test", "val")
        if split not in parts and not (split == "val" and data.folds)
    }
    if sum(shares.values()) >= 1:
        raise SettingError("data.val", f"val and test ({DEFAULT_SHARE} unless set) leave nothing to train on.")
    unit, random = units(pool, available), stream(data.split_seed, "split")
    sizes = np.bincount(unit)
    if pool.times is not None:
        order = np.argsort(-pool.times[available][np.unique(unit, return_index=True)[1]])
    else:
        order = stratified_order(unit, pool.spread_over[available], random)
    # The last unit in the order that holds a class is never held out, so every class is trained on.
    last_with_class = np.zeros(len(sizes), bool)
    if pool.y.ndim == 1 and pool.times is None:
        label = np.unique(pool.y[available], return_inverse=True)[1]
        latest = np.zeros(label.max() + 1, int)
        np.maximum.at(latest, label, np.argsort(order)[unit])
        last_with_class[order[latest]] = True
    last_with_class[order[-1]] = True

    free, held_out = order[~last_with_class[order]], np.zeros(len(available), bool)
    for split, share in shares.items():
        taken = _units_to_take(sizes[free], share * len(available))
        if share and not taken:
            raise _too_few(len(available), len(sizes))
        chosen, free = np.isin(unit, free[:taken]), free[taken:]
        rows[split] = available[chosen]
        held_out |= chosen
    if data.folds:
        rest = order[np.isin(order, unit[~held_out])]
        fold = ((np.cumsum(sizes[rest]) - sizes[rest] / 2) * data.folds / sizes[rest].sum()).astype(int)
        if len(np.unique(fold)) < data.folds:
            raise SettingError(
                "data.folds", f"{counted(len(rest), 'independent example')} cannot fill {data.folds} folds."
            )
        chosen = np.isin(unit, rest[fold == (data.fold or 0)])
        rows["val"] = available[chosen]
        held_out |= chosen
    rows["train"] = available[~held_out]

    if pool.times is not None:
        notes.append(f'The latest rows by "{data.time}" are held out.')
    elif pool.groups is not None:
        notes.append(f"Each of the {counted(len(sizes), 'group')} stays in one split.")
    elif repeats := len(available) - len(sizes):
        notes.append(f"Found {counted(repeats, 'repeated example')}; identical ones stay in one split.")
    return rows


def subset(rows: np.ndarray, y: np.ndarray, limit: int, seed: int, purpose: str) -> np.ndarray:
    """`limit` of the rows, stratified. A smaller limit gives a subset of a larger one."""
    if limit >= len(rows):
        return rows
    return np.sort(rows[stratified_order(np.arange(len(rows)), y[rows], stream(seed, purpose))[:limit]])


def units(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """A number for each row that it shares with its twins, its group and its moment, counted by first appearance."""
    ties = [tie[rows] for tie in (examples.duplicates, examples.groups, examples.times) if tie is not None]
    codes = [np.unique(tie, return_inverse=True)[1] for tie in ties]
    unit = np.arange(len(rows))
    while True:  # pass the lowest row number along every tie until it settles
        before = unit
        for code in codes:
            lowest = np.full(len(rows), len(rows))
            np.minimum.at(lowest, code, unit)
            unit = lowest[code]
        if np.array_equal(unit, before):
            return np.unique(unit, return_inverse=True)[1]
        unit = unit[unit]


def stratified_order(unit: np.ndarray, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The units, shuffled so that each class (or each tenth of a numeric target) is spread evenly along the order."""
    _, first, sizes = np.unique(unit, return_index=True, return_counts=True)
    if y.ndim == 1:
        stratum = np.unique(y[first], return_inverse=True)[1]
    else:
        bins = int(np.clip(len(first) // 10, 1, 10))
        stratum = np.argsort(np.argsort(y[first, 0], kind="stable")) * bins // len(first)
    shuffled = random.permutation(len(first))
    shuffled = shuffled[np.argsort(stratum[shuffled], kind="stable")]
    stratum, sizes = stratum[shuffled], sizes[shuffled]
    totals = np.bincount(stratum, sizes)
    within = np.cumsum(sizes) - sizes / 2 - (np.cumsum(totals) - totals)[stratum]
    return shuffled[np.lexsort((random.permutation(len(totals))[stratum], within / totals[stratum]))]


def _units_to_take(sizes: np.ndarray, examples: float) -> int:
    if not examples or not len(sizes):
        return 0
    return int(np.abs(np.cumsum(sizes) - examples).argmin()) + 1


def without_leaks(parts: dict[str, Examples], notes: list[str]) -> Rows:
    """Where the user's own splits overlap, the example stays in the one that judges: test, then validation."""
    rows = {split: part.rows for split, part in parts.items()}
    for split, judge in (("val", "test"), ("train", "test"), ("train", "val")):
        if split not in parts or judge not in parts:
            continue
        for tie, relation in (("duplicates", "also in"), ("groups", "of a group that is in")):
            mine, theirs = getattr(parts[split], tie), getattr(parts[judge], tie)
            if mine is None or theirs is None or not len(rows[split]):
                continue
            if (leaked := np.isin(mine[rows[split]], theirs[rows[judge]])).all():
                raise UserError(
                    f"Every {split} example is {relation} the {judge} data. Give separate data, "
                    f"or a share such as data.{judge}=0.15."
                )
            if leaked.any():
                notes.append(f"Left out {counted(leaked.sum(), f'{split} example')} {relation} the {judge} data.")
                rows[split] = rows[split][~leaked]
    for split, some in rows.items():
        if not len(some):
            raise UserError(f"The {split} data has no usable example.")
    return rows


def _too_few(examples: int, independent: int) -> UserError:
    within = f" in {counted(independent, 'group')} of identical or related ones" if independent < examples else ""
    return UserError(
        f"{counted(examples, 'example')}{within} are too few to split. Add data, or set data.test=0 and data.val=0."
    )
