"""Taking the step for several small models at once.

A small model spends its step on overhead, which a stack pays only once. A stack is one model whose every tensor has a
leading dimension, with an index for each run. The runs' own tensors become views into the stack's, so each run is still
evaluated, stopped and saved by itself. No run's numbers affect another's, and the index of a run that has ended stays
unused. So a run's arithmetic depends only on its index and on the size of the stack.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from regcli.config.training import Train
from regcli.engine.batches import Batch
from regcli.engine.launch.eager import EagerLauncher
from regcli.engine.launch.stacked_layers import StackedNetwork
from regcli.engine.optimizers import Optimizer
from regcli.engine.run import Run
from regcli.engine.state import TrainState
from regcli.engine.step import train_step
from regcli.regularizers import Regularizer


class StackedLauncher:
    def __init__(self, runs: list[Run]) -> None:
        first = runs[0]
        self.runs, self.size, self.device = runs, first.environment.seats, first.loaders.train.device
        by_index = {_index(run): run for run in runs}
        members = [by_index.get(index, first) for index in range(self.size)]  # an unused index holds a copy

        model = StackedNetwork({index: run.state.model for index, run in by_index.items()}, self.size)
        optimizer = StackedOptimizer(first.config.train, list(model.parameters()), first.state.optimizer.is_hidden)
        self.state = TrainState.create(model, optimizer, first.state.loss_function, self._stack_regularizers(members))
        stacked_tensors = self.state.tensors()
        for run in runs:
            for name, tensor in run.state.tensors().items():
                tensor.data = stacked_tensors[name].detach()[_index(run)].copy_(tensor.detach())

        self.peak_lrs = self._column([run.config.train.learning_rate for run in members])
        self.loss_sums = torch.zeros(self.size, device=self.device)
        self.step_count = torch.zeros((), device=self.device)
        self.eager = {_index(run): EagerLauncher(run) for run in runs}

    def batches(self, runs: list[Run]) -> Iterator[Batch | dict[int, Batch]]:
        """Yield stacked batches. Folds differ in size by an example or so, so their last batches come separately."""
        self.state.model.train()
        self.loss_sums.zero_()
        steps_left = runs[0].steps_per_epoch
        for items in zip(*(run.loaders.train.train_chunks(run.config, run.streams) for run in runs)):
            chunks = {_index(run): chunk for run, (chunk, _) in zip(runs, items)}
            sizes = items[0][1]
            steps_left -= len(sizes)
            last_is_separate = steps_left == 0 and runs[0].config.data.folds
            shared_sizes = sizes[:-1] if last_is_separate else sizes
            if shared_sizes:
                yield from self._stack_chunks(chunks, sum(shared_sizes)).split(shared_sizes, dim=1)
            if last_is_separate:
                rest = slice(sum(shared_sizes), None)
                yield {index: Batch(*(t[rest] for t in chunk if t is not None)) for index, chunk in chunks.items()}

    def step(self, batch: Batch | dict[int, Batch], step: int) -> None:
        if isinstance(batch, Batch):
            lrs = self.peak_lrs * self.runs[0].lr_factor(step)
            self.loss_sums.add_(train_step(self.state, batch, lrs, self.step_count.fill_(step)), alpha=batch.x.shape[1])
            return
        for index, own_batch in batch.items():
            self.eager[index].run.state.model.train()
            self.loss_sums[index] += len(own_batch.x) * self.eager[index].train_on(own_batch, step)

    def running_losses(self, runs: list[Run]) -> list[float]:
        sums = self.loss_sums.tolist()
        return [sums[_index(run)] / len(run.dataset.train) for run in runs]

    def _stack_chunks(self, chunks: dict[int, Batch], length: int) -> Batch:
        """Return the first `length` examples of every run as one batch, with zeros at the unused indices."""
        stacked = []
        for tensors in zip(*chunks.values()):
            if tensors[0] is not None:
                by_index = {index: tensor[:length] for index, tensor in zip(chunks, tensors)}
                zeros = torch.zeros_like(tensors[0][:length])
                stacked.append(torch.stack([by_index.get(index, zeros) for index in range(self.size)]))
        return Batch(*stacked)

    def _stack_regularizers(self, members: list[Run]) -> list[Regularizer]:
        """Return one regularizer of each kind in use. The planner lets the runs differ in penalties and decay."""
        stacked = []
        for kind in members[0].config.regularizer_types.values():
            each = [next((r for r in run.state.regularizers if type(r) is kind), None) for run in members]
            used = next((regularizer for regularizer in each if regularizer is not None), None)
            if used is None:
                continue
            if kind.overrides("penalty") or kind.overrides("shrink"):
                columns: dict[str, Any] = {
                    name: self._column([getattr(regularizer, name, 0) for regularizer in each])
                    for name in kind.model_fields
                }
                stacked.append(kind.model_construct(**columns))
            else:
                stacked.append(StackedProjection(inner=used) if kind.overrides("project") else used)
        return stacked

    def _column(self, values: list[Any]) -> Tensor:
        """Return a value for each index, shaped to broadcast against the stack's weights."""
        return torch.tensor(values, dtype=torch.float32, device=self.device).view(-1, 1, 1)


class StackedProjection(Regularizer):
    """Projects the units of all the runs' layers as if they were the units of one layer."""

    inner: Regularizer

    def project(self, weight: Tensor) -> Tensor:
        return self.inner.project(weight.flatten(0, 1)).view_as(weight)


class StackedOptimizer(Optimizer):
    """Takes a learning rate for each index.

    The fused kernels take only one. But every update is proportional to it, so they run at a rate of 1 and the result
    is scaled.
    """

    def __init__(self, train: Train, parameters: list[nn.Parameter], is_hidden: list[bool]) -> None:
        super().__init__(train, list(parameters), is_hidden)
        self.updates = [torch.zeros_like(parameter) for parameter in parameters]
        self.unit_lr = parameters[0].new_ones(())

    def update(self, gradients: list[Tensor], lr: Tensor, step: Tensor, precision: torch.dtype) -> None:
        self.descend(self.updates, gradients, self.unit_lr, step, precision)
        lr_by_ndim = {3: lr, 2: lr[:, 0]}
        for parameter, update in zip(self.parameters, self.updates):
            parameter.addcmul_(update, lr_by_ndim[update.ndim])
            update.zero_()

    def as_matrix(self, weight: Tensor) -> Tensor:
        return weight  # already a batch of matrices


def _index(run: Run) -> int:
    return run.environment.seat
