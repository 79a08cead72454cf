"""Choosing the best epoch, and an honest score for having chosen it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from regcli.analysis.metrics import Scorer, direction
from regcli.seeds import stream
from regcli.store.records import Scores


@dataclass
class Selection:
    """Follows a run's validation outputs and keeps those of the best epoch.

    The best of many noisy epochs looks better than it is. So each half of the validation data also picks an epoch, at
    which the other half is recorded: `crossed` holds outputs that had no say in their own selection.
    """

    scorer: Scorer
    metric: str
    y: np.ndarray
    groups: np.ndarray
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # all the state; a checkpoint holds it

    def __post_init__(self) -> None:
        _, first, unit = np.unique(self.groups, return_index=True, return_inverse=True)
        order = stream(0, "halves").permutation(len(first))
        if self.y.ndim == 1:  # deal each class out evenly
            order = order[np.argsort(self.y[first][order], kind="stable")]
        side = (np.argsort(order) % 2 == 0)[unit]
        self.halves = [np.flatnonzero(side), np.flatnonzero(~side)] if len(first) > 1 else []

    def scores(self, metrics: Iterable[str], outputs: np.ndarray) -> list[Scores]:
        """Return the scores on the validation data, and then those on each half of it."""
        return self.scorer.with_parts(metrics, outputs, self.y, self.halves)

    def offer(self, outputs: np.ndarray, scores: list[Scores]) -> bool:
        """Consider one more epoch, whose `scores` hold the metric and the loss. Return whether it is the best."""
        if "merits" not in self.arrays:
            self.arrays |= {"merits": np.full((3, 2), -np.inf), "crossed": outputs.copy()}
        for chooser, other in enumerate(self.halves[::-1], 1):
            if self._improves(chooser, scores[chooser]):
                self.arrays["crossed"][other] = outputs[other]
        if not self.halves:
            self.arrays["crossed"] = outputs.copy()
        if is_best := not scores[0] or self._improves(0, scores[0]):  # with no validation data, the last epoch is kept
            self.arrays["best"] = outputs
        return is_best

    def _improves(self, chooser: int, scores: Scores) -> bool:
        score = direction(self.metric) * scores[self.metric]
        merit = (score if math.isfinite(score) else -math.inf, -scores["loss"])  # ties go to the lower loss
        if improves := merit > tuple(self.arrays["merits"][chooser].tolist()):
            self.arrays["merits"][chooser] = merit
        return bool(improves)
