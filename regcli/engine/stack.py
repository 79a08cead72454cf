"""Launching the step for several small runs at once.

A small network spends its step on overhead, which a stack pays once. The members' tensors become views into the
stack's, so each is still evaluated, stopped and saved by itself. No seat's numbers touch another's, and the seats of
ended runs stay empty, so a run's arithmetic depends on its seat and the number of seats, and on nothing else.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from regcli.engine.batches import Chunk
from regcli.engine.run import Run
from regcli.engine.step import Learner
from regcli.models.stacked import StackedNetwork


class Stack:
    """Runs at one epoch, in distinct seats. A stack of one seat is just its run."""

    def __init__(self, runs: list[Run]) -> None:
        first = runs[0]
        self.seats = first.environment.seats
        self.learner = first.learner
        for run in runs:
            run.learner.precision = getattr(torch, run.environment.precision)
        if self.seats == 1:
            return
        network = StackedNetwork({run.environment.seat: run.learner.network for run in runs}, self.seats)  # type: ignore[misc]
        configs = {run.environment.seat: run.config for run in runs}
        seated = [configs.get(seat, first.config) for seat in range(self.seats)]
        self.learner = Learner(network, first.config, first.learner.classification, first.learner.steps, seated)
        shared = self.learner.state()
        for run in runs:
            for name, tensor in run.learner.state().items():
                tensor.data = shared[name].detach()[run.environment.seat].copy_(tensor.detach())

    def epoch(self, runs: list[Run], epoch: int) -> Iterator[tuple[float, Tensor]]:
        """Train `runs` for an epoch. After each chunk, yields the share done and each seat's summed loss so far."""
        steps = len(runs[0].batches)
        number, total = epoch * steps, torch.zeros(self.seats, device=self.learner.parameters[0].device)
        # Folds differ in size by an example or so. Their last batches do not line up, so each takes that step alone.
        ragged = self.seats > 1 and runs[0].config.data.folds
        self.learner.network.train()
        for chunks in zip(*(run.train.epoch(run.config, run.streams) for run in runs)):
            sizes = chunks[0].sizes
            alone = ragged and number + len(sizes) == (epoch + 1) * steps
            together = sizes[:-1] if alone else sizes
            if together:
                for x, y, size in zip(*self._batches(runs, chunks, together), together):
                    total.add_(self.learner.step(x, y, number), alpha=size)
                    number += 1
            if alone:
                for run, chunk in zip(runs, chunks):
                    size = chunk.sizes[-1]
                    run.learner.network.train()
                    total[run.environment.seat] += size * run.learner.step(chunk.x[-size:], chunk.y[-size:], number)
            yield number / steps - epoch, total

    def _batches(self, runs: list[Run], chunks: tuple[Chunk, ...], sizes: list[int]) -> Iterator[tuple[Tensor, ...]]:
        for tensors in ([chunk.x for chunk in chunks], [chunk.y for chunk in chunks]):
            if self.seats == 1:
                yield tensors[0].split(sizes)
                continue
            seated = {run.environment.seat: tensor[: sum(sizes)] for run, tensor in zip(runs, tensors)}
            blank = torch.zeros_like(tensors[0][: sum(sizes)])
            yield torch.stack([seated.get(seat, blank) for seat in range(self.seats)]).split(sizes, 1)


def stacks(runs: list[Run]) -> list[list[Run]]:
    """Group runs that can go on together. Resumed runs may be at different epochs, or hold the same seat."""
    groups: list[list[Run]] = []
    for run in runs:
        for group in groups:
            mine, theirs = run.environment, group[0].environment
            alike = (
                len(run.history) == len(group[0].history) and mine.model_copy(update={"seat": theirs.seat}) == theirs
            )
            if alike and all(other.environment.seat != mine.seat for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups
