"""Noticing damage in the outcomes of format 1 runs, whose files have no checksum."""

from collections.abc import Mapping

import numpy as np

from regcli.store.records import Result


def check_against_result(arrays: Mapping[str, np.ndarray], result: Result) -> None:
    """Raise ValueError if the stored outputs are zeroed, or do not give the scores that result.json recorded."""
    if result.status != "done" or result.best is None:
        return
    try:
        for epoch, snapshot in (("best", result.best), ("last", result.last)):
            for split in ("val", "test"):
                if scores := getattr(snapshot, split, None):
                    _check_score(arrays[f"{split}.{epoch}"], arrays[f"{split}.y"], arrays["target_std"], scores)
        # The cross-selected outputs have no recorded score, but a row of zeros that the others lack stands out.
        if _has_zero_rows(arrays["val.crossed"]) and not _has_zero_rows(arrays["val.best"]):
            raise ValueError("some of its outputs are zeroed")
    except (KeyError, IndexError) as error:
        raise ValueError(f"it lacks {error}") from None


def _check_score(outputs: np.ndarray, y: np.ndarray, target_std: np.ndarray, scores: Mapping[str, float]) -> None:
    if "accuracy" in scores:
        recomputed, recorded = np.mean(outputs.argmax(1) == y), scores["accuracy"]
    else:
        recomputed, recorded = np.mean(np.abs(outputs - y) * target_std), scores["mae"]
    if not np.isclose(recomputed, recorded, rtol=1e-4, atol=0):
        raise ValueError("it does not give the scores in result.json")


def _has_zero_rows(outputs: np.ndarray) -> bool:
    return not outputs.any(axis=1).all()
