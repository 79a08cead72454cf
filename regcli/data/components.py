"""Joining examples that are linked, directly or through others."""

from collections.abc import Sequence

import numpy as np


def connected_components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a number for each of `count` items, shared by those that the pairs link, in order of first appearance."""
    if not len(first):
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return _number_by_first_appearance(csgraph.connected_components(links, directed=False)[1])


def join_equal_keys(count: int, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return a number for each item, shared by those that are equal in any of the keys, as `connected_components`."""
    rows = np.arange(count)
    firsts = [first for first in map(_first_equal_row, keys) if (first != rows).any()]
    if len(firsts) < 2:  # One key needs no graph, which spares most data sets the import of SciPy.
        return np.unique(firsts[0], return_inverse=True)[1] if firsts else rows
    return connected_components(count, np.tile(rows, len(firsts)), np.concatenate(firsts))


def _first_equal_row(key: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first[inverse]


def _number_by_first_appearance(key: np.ndarray) -> np.ndarray:
    return np.unique(_first_equal_row(key), return_inverse=True)[1]
