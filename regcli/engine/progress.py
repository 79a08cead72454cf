"""What a run has achieved so far: its history, its best epoch, and whether it should go on."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from regcli.analysis.curves import losses_are_finite
from regcli.analysis.metrics import direction
from regcli.analysis.selection import Selection
from regcli.store.records import Epoch


@dataclass
class Progress:
    """The part of a run that changes once an epoch."""

    epochs: int  # the most that the run may take
    small_epochs: int  # the first ones, on smaller images; none of them can be the best or stop the run
    selection: Selection
    stopping_rules: list[Callable[[float], bool]]
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0.0
    ended: bool = False

    @property
    def is_at_full_size(self) -> bool:
        return len(self.history) > self.small_epochs

    def add_epoch(self, row: Epoch) -> None:
        """Append a row to the history, and decide whether the run ends with it."""
        self.history.append(row)
        metric = self.selection.metric
        rules = self.stopping_rules if self.is_at_full_size else []
        stops = [should_stop(direction(metric) * row[f"val_{metric}"]) for should_stop in rules]
        self.ended = len(self.history) == self.epochs or any(stops) or not losses_are_finite(row)
