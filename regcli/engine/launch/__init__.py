"""The ways to execute `train_step`: eagerly, sharded over cores, or stacked for many small models at once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import torch

from regcli.engine.launch.eager import EagerLauncher
from regcli.engine.launch.sharded import ShardedLauncher
from regcli.engine.launch.stacked import StackedLauncher
from regcli.engine.run import Run


class Launcher(Protocol):
    runs: list[Run]  # at the same epoch, and with the same number of steps

    def batches(self, runs: list[Run]) -> Iterator[Any]:
        """Start an epoch for those runs that have not ended, and yield what `step` takes for each of its steps."""

    def step(self, batch: Any, step: int) -> None:
        """Take one training step."""

    def running_losses(self, runs: list[Run]) -> list[float]:
        """Return each run's mean training loss over the epoch."""


def place_in_stack(run: Run, index: int, size: int) -> Run:
    """Return the run as a member of a stack, which computes in float32."""
    if size == 1 or (run.config.model.freeze and not run.features):  # not every backbone can be run ahead
        return run
    environment = run.environment.model_copy(update={"seat": index, "seats": size, "precision": "float32"})
    return replace(run, environment=environment, state=replace(run.state, precision=torch.float32))


def create_launchers(runs: list[Run]) -> Iterator[Launcher]:
    """Yield launchers that together train all the runs of a task."""
    groups: list[list[Run]] = []
    for run in runs:
        group = next((group for group in groups if _can_join(run, group)), None)
        if group:
            group.append(run)
        else:
            groups.append([run])
    for group in groups:
        environment = group[0].environment
        if environment.seats > 1:
            yield StackedLauncher(group)
        else:
            yield ShardedLauncher(group[0]) if environment.shards > 1 else EagerLauncher(group[0])


def _can_join(run: Run, group: list[Run]) -> bool:
    """Resumed runs may come from different stacks, so they can be at different epochs or have the same index."""
    first = group[0]
    return (
        len(run.progress.history) == len(first.progress.history)
        and run.environment.model_copy(update={"seat": first.environment.seat}) == first.environment
        and all(other.environment.seat != run.environment.seat for other in group)
    )
