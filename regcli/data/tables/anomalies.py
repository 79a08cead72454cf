"""Finding the numbers of a column that are not measurements: codes for missing, and gross mistakes."""

import re

import numpy as np

from regcli.data.scaling import FEWEST_FOR_TAILS, Bulk

MOST_CODES = 3  # at each end of a column
GROSS = 100  # a value is a mistake if it lies this many times the range of the others away from them
NINES = re.compile(r"-?9{2,}[78]?(\.9+)?|-?[78]{3,}")


def find_missing_codes(values: np.ndarray, is_target: bool = False) -> list[float]:
    """Return the values that are repeated and far from the rest. `values` holds no NaN.

    A row whose target is a code is left out, so there a value must also look like a code, as -9999 and -200 do.
    """
    ordered = np.sort(values)
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])) if len(ordered) else np.zeros(0, int)
    edges, codes = [*starts[: MOST_CODES + 1].tolist()], []
    for count in range(1, min(MOST_CODES, len(starts) - 2) + 1):
        cut = edges[count]
        if _are_codes(ordered[:cut], ordered[cut:], len(starts) - count, is_target):
            codes, ordered, starts = np.unique(ordered[:cut]).tolist(), ordered[cut:], starts[count:] - cut
            break
    for count in range(1, min(MOST_CODES, len(starts) - 2) + 1):
        cut = starts[-count]
        if _are_codes(ordered[cut:], ordered[:cut], len(starts) - count, is_target):
            return codes + np.unique(ordered[cut:]).tolist()
    return codes


def find_limits(values: np.ndarray) -> tuple[float, float] | None:
    """Return the bounds beyond which a value is a mistake, or None if the column is too short or heavy-tailed."""
    bulk = Bulk.of(values)
    low, high = bulk.span(0.002)
    if len(bulk.values) < FEWEST_FOR_TAILS or low == high or bulk.logarithmic_tails():
        return None
    return low - GROSS * (high - low), high + GROSS * (high - low)


def _are_codes(candidates: np.ndarray, rest: np.ndarray, levels: int, is_target: bool) -> bool:
    """Both arrays are sorted, and the candidates lie to one side of the rest, which has `levels` distinct values."""
    gap = max(rest[0] - candidates[-1], candidates[0] - rest[-1])
    quartiles = rest[len(rest) * 3 // 4] - rest[len(rest) // 4]
    if gap <= quartiles / 2:
        return False
    cut = len(rest) // 200  # an outlier at the other end must not hide a code
    width = rest[-1 - cut] - rest[0] if candidates[0] < rest[0] else rest[-1] - rest[cut]
    for code, count in zip(*np.unique(candidates, return_counts=True)):
        nines, round_negative = NINES.fullmatch(f"{code:.10g}"), re.fullmatch(r"-(9|\d0*)", f"{code:.10g}")
        if nines and (count > 1 or code < -900):
            is_code = gap > width * (1 if levels >= 5 else 5) or (code < 0 <= rest[0] and levels >= 10)
        elif round_negative and count > 2 and levels >= 10:
            is_code = gap > 2 * width or (rest[0] >= 0 and gap > 5 * width / levels and (not is_target or code < -9))
        else:
            is_code = not is_target and count > 2 and levels >= 10 and gap > 5 * width
        if not is_code:
            return False
    return True
