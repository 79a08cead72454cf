"""The callbacks through which a display follows a runner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from regcli.config.schema import Config
    from regcli.data.dataset import Dataset
    from regcli.execution.task import Job, Update
    from regcli.store.records import Result
    from regcli.store.studies import Trial


class Watcher:
    """A runner calls these methods as it works. They do nothing here; the terminal's display overrides them."""

    def begin(self, config: Config, dataset: Dataset) -> None:
        """The data is read, and training is about to start."""

    def queued(self, jobs: Sequence[Job], metric: str) -> None:
        """These runs are about to be trained, resumed or read."""

    def update(self, update: Update) -> None:
        """A run has made progress."""

    def ended(self, result: Result, trained: bool) -> None:
        """A run has ended. `trained` is false for a run that had finished before."""

    def tried(self, trials: Sequence[Trial], budget: int, metric: str) -> None:
        """A search has scored one more trial. `budget` is 0 if only time limits the search."""

    def say(self, text: str) -> None:
        """Show a note."""
