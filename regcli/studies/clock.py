"""Keeping a command within `--minutes`, by the clock."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from regcli.errors import UserError
from regcli.execution.watcher import Watcher

if TYPE_CHECKING:
    from regcli.execution.task import Job, Update
    from regcli.store.records import Result
    from regcli.store.studies import Trial

TIMER = time.monotonic  # tests and benchmarks count processor time instead
MOST_MINUTES = 100_000
PROJECTION_SECONDS = 1.5  # of training, after which its speed is trusted


def now() -> float:
    return TIMER()


def check_minutes(minutes: float | None) -> None:
    if minutes is not None and not 0 < minutes <= MOST_MINUTES:
        raise UserError(f"--minutes must be above 0 and at most {MOST_MINUTES:,}.")


class OutOfTime(BaseException):
    """Ends training as Ctrl-C does. It is no `Exception`, because an executor would take that for a failed run."""

    def __init__(self, needed: float = math.inf) -> None:
        super().__init__(needed)
        self.needed = needed  # the seconds that the interrupted work would have taken in all, if known


@dataclass(frozen=True)
class Clock:
    """A budget of time, which runs from the start of the command."""

    minutes: float | None  # None for no limit
    started: float = field(default_factory=now)

    @classmethod
    def start(cls, minutes: float | None) -> Clock:
        """Return a clock that starts now. With no minutes, it never runs out."""
        check_minutes(minutes)
        return cls(minutes)

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    @property
    def end(self) -> float:
        """The moment at which training must stop, so that the findings are written in time."""
        return self.started + 0.98 * self.seconds

    @property
    def used(self) -> float:
        return now() - self.started

    @property
    def left(self) -> float:
        return self.end - now()

    def allow(self, share: float) -> float:
        """Return the moment at which a step that starts now has used this share of the whole budget."""
        return min(now() + share * self.seconds, self.end)


class Deadline(Watcher):
    """Passes on what a runner does, times it, and interrupts it when its time is up."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        self.set(math.inf, None)
        self.queued([], "")

    def set(self, until: float, longest: float | None) -> None:
        """Set the deadline. `longest` is for runs that are alike, whose speed so far tells how long they will take."""
        self.until, self.longest = until, longest

    def queued(self, jobs: Sequence[Job], metric: str) -> None:
        self.epochs = {job.folder: job.config.train.epochs for job in jobs}  # of the runs that have to be trained
        self.done: dict[Path, float] = {}
        self.first_update: float | None = None  # so that starting workers and importing torch are not counted
        if jobs:
            self.watcher.queued(jobs, metric)

    def update(self, update: Update) -> None:
        self.watcher.update(update)
        if not update.message:
            self.done[update.folder] = update.epochs_done
            self.first_update = self.first_update or now()
        share = sum(self.done.values()) / max(1, sum(self.epochs.values()))
        needed = self.training_seconds / share if share and self.training_seconds else math.inf
        if now() > self.until and share < 1:
            raise OutOfTime(needed)
        if self.longest is None or self.training_seconds < PROJECTION_SECONDS or not 0 < share < 0.5:
            return
        # The first steps are the slowest, and a run may stop early.
        if 0.75 * needed > min(self.longest, self.training_seconds + self.until - now()):
            raise OutOfTime(needed)

    def ended(self, result: Result, trained: bool) -> None:
        self.watcher.ended(result, trained)
        folder = Path(result.path)
        if trained:
            self.done[folder] = self.epochs[folder]
        else:
            del self.epochs[folder]

    def tried(self, trials: Sequence[Trial], budget: int, metric: str) -> None:
        self.watcher.tried(trials, budget, metric)

    def say(self, text: str) -> None:
        self.watcher.say(text)

    @property
    def training_seconds(self) -> float:
        return 0.0 if self.first_update is None else now() - self.first_update
