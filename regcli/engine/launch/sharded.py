"""Taking the step for one model on several cores, each of which computes the gradients of a part of the batch.

The parts are called shards. Their number follows from the config, and not from the cores. Each shard has its own
dropout stream and its own batch statistics (ghost batch norm, Hoffer et al. 2017), and the gradients are summed in a
fixed order. So one core that computes the shards in turn gives the same weights as several that work at once.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn

from regcli.engine.batches import Batch
from regcli.engine.launch.eager import EagerLauncher
from regcli.engine.run import Run
from regcli.engine.state import TrainState
from regcli.engine.step import loss_and_gradients
from regcli.engine.threads import parallel_map
from regcli.models.layers import Dropout


class ShardedLauncher(EagerLauncher):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.replicas = [run.state, *(_replicate(run.state, index) for index in range(1, run.environment.shards))]
        self.statistics = _gather_statistics([replica.model for replica in self.replicas])
        self.backpropagate = self._backpropagate_shards

    def batches(self, runs: list[Run]) -> Iterator[Batch]:
        for replica in self.replicas:
            replica.model.train()
        return super().batches(runs)

    def _backpropagate_shards(self, state: TrainState, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        examples, shard_size = len(batch.x), self.run.config.train.batch_size // len(self.replicas)
        count = min(max(examples // shard_size, 1), len(self.replicas))  # An epoch's last batch may need fewer.
        sizes = [(examples + index) // count for index in range(count)]
        self.statistics[1:] = self.statistics[0]

        results = parallel_map(lambda pair: loss_and_gradients(*pair), zip(self.replicas, batch.split(sizes)))
        # The totals stay in units of the first shard's share until the end, which saves a pass over each gradient.
        loss, gradients = next(results)
        totals = [loss, *gradients]
        for size, (shard_loss, shard_gradients) in zip(sizes[1:], results):
            for total, value in zip(totals, (shard_loss, *shard_gradients)):
                total.add_(value, alpha=size / sizes[0])
        for total in totals:
            total.mul_(sizes[0] / examples)

        self.statistics[0] = self.statistics[:count].mean(0)
        return loss, gradients


def _replicate(state: TrainState, index: int) -> TrainState:
    """Return a state whose model shares the parameters' memory, but has its own buffers and dropout streams."""
    # They are other tensors, because autocast keeps one copy of each tensor for all threads.
    aliases = {id(parameter): nn.Parameter(parameter.data) for parameter in state.parameters}
    model = deepcopy(state.model, dict(aliases))
    for layer in model.modules():
        if isinstance(layer, Dropout):
            layer.purpose += f", shard {index}"
    return replace(state, model=model, parameters=list(aliases.values()))


def _gather_statistics(models: list[nn.Module]) -> Tensor:
    """Return a matrix with a row for each model, and make the model's running statistics views into that row."""
    buffers = [
        [buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))]
        for model in models
    ]
    sizes = [len(buffer) for buffer in buffers[0]]
    statistics = torch.empty(len(models), sum(sizes))
    for row, own_buffers in zip(statistics, buffers):
        for buffer, view in zip(own_buffers, row.split(sizes)):
            buffer.data = view.copy_(buffer)
    return statistics
