"""Calling the step directly, for one model."""

from collections.abc import Iterator

import torch
from torch import Tensor

from regcli.config.training import NETWORKS
from regcli.engine.batches import Batch
from regcli.engine.run import Run
from regcli.engine.step import Backpropagate, train_step
from regcli.engine.threads import prefetch
from regcli.seeds import key


class EagerLauncher:
    backpropagate: Backpropagate | None = None

    def __init__(self, run: Run) -> None:
        self.run, self.runs = run, [run]
        self.loss_sum, self.lr, self.step_count = torch.zeros(3, device=run.loaders.train.device).unbind()

    def batches(self, runs: list[Run]) -> Iterator[Batch]:
        run = self.run
        if run.config.model.name not in NETWORKS:  # networks that others wrote draw from the global generator
            torch.manual_seed(key(run.config.seed, "global", run.streams.epoch))
        run.state.model.train()
        self.loss_sum.zero_()
        for chunk, sizes in prefetch(run.loaders.train.train_chunks(run.config, run.streams)):
            yield from chunk.split(sizes)

    def step(self, batch: Batch, step: int) -> None:
        self.loss_sum.add_(self.train_on(batch, step), alpha=len(batch.x))

    def train_on(self, batch: Batch, step: int) -> Tensor:
        """Take one step, and return its loss."""
        self.lr.fill_((self.run.config.train.learning_rate or 0) * self.run.lr_factor(step))
        return train_step(self.run.state, batch, self.lr, self.step_count.fill_(step), self.backpropagate)

    def running_losses(self, runs: list[Run]) -> list[float]:
        return [self.loss_sum.item() / len(self.run.dataset.train)]
