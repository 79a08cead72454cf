"""Dividing examples into training, validation and test data.

Examples that must stay together form a unit. The units are put in one stratified order, in which every stretch has
about the class shares of the whole. Splits, folds and subsets are all stretches of such an order.
"""

import numpy as np

from regcli.config.data import Data
from regcli.data.components import join_equal_keys
from regcli.data.examples import Examples
from regcli.errors import SettingError, UserError, counted
from regcli.seeds import stream

DEFAULT_SHARE = 0.15
SMALL_IMAGE_SET = 10_000  # Below this, a folder with its own validation data gives up no images for a test set.
Rows = dict[str, np.ndarray]  # for each split, its row numbers in the part that it comes from


def split_rows(parts: dict[str, Examples], data: Data, notes: list[str]) -> Rows:
    """Return the rows of each split. Those that the source does not have are taken from its training data."""
    rows = remove_leaks(parts, notes)
    pool, available = parts["train"], rows["train"]
    shares = _held_out_shares(parts, data, len(available), notes)
    unit, random = units(pool, available), stream(data.split_seed, "split")
    sizes = np.bincount(unit)
    if pool.times is not None:
        order = np.argsort(-pool.times[available][np.unique(unit, return_index=True)[1]])
    else:
        order = stratified_order(unit, pool.spread_over[available], random)

    reserved = _reserve_for_training(pool, available, unit, order)
    free, held_out = order[~reserved[order]], np.zeros(len(available), bool)
    for split, share in shares.items():
        taken = _count_units_to_take(sizes[free], share * len(available))
        if share and not taken:
            raise _too_few_error(len(available), len(sizes))
        chosen, free = np.isin(unit, free[:taken]), free[taken:]
        rows[split] = available[chosen]
        held_out |= chosen
    if data.folds:
        rest = order[np.isin(order, unit[~held_out])]
        chosen = np.isin(unit, rest[_assign_folds(sizes[rest], data.folds) == (data.fold or 0)])
        rows["val"] = available[chosen]
        held_out |= chosen
    rows["train"] = available[~held_out]

    distinct = len(sizes) if pool.identical is None else len(np.unique(pool.identical[available]))
    if pool.times is not None:
        notes.append(f'The latest rows by "{data.time}" are held out (data.time).')
    elif pool.groups is not None:
        notes.append(f"Each of the {counted(len(sizes), 'group')} stays in one split (data.group).")
    elif repeats := len(available) - distinct:
        notes.append(f"Found {counted(repeats, 'repeated example')}; identical ones stay in one split.")
    return rows


def _held_out_shares(parts: dict[str, Examples], data: Data, examples: int, notes: list[str]) -> dict[str, float]:
    """Return the share of the training data that goes to each split which the source does not have."""
    shares = {}
    for split in ("test", "val"):
        if split not in parts and not (split == "val" and data.folds):
            given = getattr(data, split)
            shares[split] = DEFAULT_SHARE if given is None else given
    has_only_validation = "val" in parts and "test" not in parts and data.test is None
    if has_only_validation and data.source == "folder" and examples < SMALL_IMAGE_SET:
        shares["test"] = 0
        notes.append(
            "No test set is cut from the training images, because the validation data is your own; "
            f"data.test={DEFAULT_SHARE} overrides that."
        )
    if sum(shares.values()) >= 1:
        raise SettingError("data.val", f"val and test ({DEFAULT_SHARE} unless set) leave nothing to train on.")
    return shares


def _reserve_for_training(pool: Examples, rows: np.ndarray, unit: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return a mask of the units that are never held out: the last of each class in the order, so that all train."""
    reserved = np.zeros(len(order), bool)
    if pool.y.ndim == 1 and pool.times is None:
        label = np.unique(pool.y[rows], return_inverse=True)[1]
        latest = np.zeros(label.max() + 1, int)
        np.maximum.at(latest, label, np.argsort(order)[unit])
        reserved[order[latest]] = True
    reserved[order[-1]] = True
    return reserved


def _assign_folds(sizes: np.ndarray, folds: int) -> np.ndarray:
    """Return the fold of each unit, such that the folds hold about equally many examples."""
    fold = ((np.cumsum(sizes) - sizes / 2) * folds / sizes.sum()).astype(int)
    if len(np.unique(fold)) < folds:
        raise SettingError("data.folds", f"{counted(len(sizes), 'independent example')} cannot fill {folds} folds.")
    return fold


def subset(rows: np.ndarray, y: np.ndarray, limit: int, seed: int, purpose: str) -> np.ndarray:
    """Return a stratified sample of `limit` rows. A smaller limit gives a subset of a larger one."""
    if limit >= len(rows):
        return rows
    return np.sort(rows[stratified_order(np.arange(len(rows)), y[rows], stream(seed, purpose))[:limit]])


def units(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """Return a number for each row, which it shares with its duplicates, its group and the rows of the same time."""
    keys = [key[rows] for key in (examples.duplicates, examples.groups, examples.times) if key is not None]
    return join_equal_keys(len(rows), keys)


def stratified_order(unit: np.ndarray, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the units, shuffled so that each class (or tenth of a numeric target) is spread evenly."""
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


def _count_units_to_take(sizes: np.ndarray, examples: float) -> int:
    if not examples or not len(sizes):
        return 0
    return int(np.abs(np.cumsum(sizes) - examples).argmin()) + 1


def remove_leaks(parts: dict[str, Examples], notes: list[str]) -> Rows:
    """Return the usable rows of the user's own splits. An example that is in two stays in test, or else validation."""
    rows = {split: part.rows for split, part in parts.items()}
    for split, later in (("val", "test"), ("train", "test"), ("train", "val")):
        if split not in parts or later not in parts:
            continue
        # Near duplicates have no note here, because their finding counts them.
        near = parts[split].identical is not None
        relations = (
            {"identical": "also in", "duplicates": "a near duplicate of one in"} if near else {"duplicates": "also in"}
        )
        for key, relation in (relations | {"groups": "of a group that is in"}).items():
            mine, theirs = getattr(parts[split], key), getattr(parts[later], key)
            if mine is None or theirs is None or not len(rows[split]):
                continue
            leaked = np.isin(mine[rows[split]], theirs[rows[later]])
            if leaked.all():
                raise UserError(
                    f"Every {split} example is {relation} the {later} data. Give separate data, "
                    f"or a share such as data.{later}=0.15."
                )
            if leaked.any() and not (near and key == "duplicates"):
                notes.append(f"Left out {counted(leaked.sum(), f'{split} example')} {relation} the {later} data.")
            rows[split] = rows[split][~leaked]
    for split, some in rows.items():
        if not len(some):
            raise UserError(f"The {split} data has no usable example.")
    return rows


def _too_few_error(examples: int, independent: int) -> UserError:
    within = f" in {counted(independent, 'group')} of identical or related ones" if independent < examples else ""
    return UserError(
        f"{counted(examples, 'example')}{within} are too few to split. Add data, or set data.test=0 and data.val=0."
    )
