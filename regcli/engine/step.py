"""The one training step."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from regcli.config.schema import Config
from regcli.engine.optimizers import Optimizer, scheduled
from regcli.models.build import weights_of
from regcli.regularizers import REGULARIZERS
from regcli.regularizers.base import SEATED_HOOKS, SHARED_HOOKS, Regularizer


class Learner:
    """A network and all that changes as it trains: one run's, or a stack's with a leading dimension of seats."""

    def __init__(
        self, network: nn.Module, config: Config, classification: bool, steps: int, seated: Sequence[Config] = ()
    ) -> None:
        """A stack has a config for each seat. They may differ in learning rate, penalties and decay."""
        self.network, self.train = network, config.train
        self.classification, self.steps = classification, steps
        self.stacked = stacked = bool(seated)
        self.precision = torch.float32
        self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
        self.weights: list[Tensor] = [w for w in weights_of(network) if w.ndim > 1 + stacked]
        self.using = {hook: config.using(hook) for hook in SHARED_HOOKS + SEATED_HOOKS}
        self.peak_rate: Any = config.train.learning_rate
        if stacked:
            column = partial(_column, device=self.parameters[0].device)
            self.peak_rate = column([seat.train.learning_rate for seat in seated])
            self.using |= {hook: _merged([seat.using(hook) for seat in seated], column) for hook in SEATED_HOOKS}
        self.optimizer = Optimizer(config.train, self.parameters, self.weights[1:-1], stacked)
        averages = bool(self.using["averaging"])
        self.scored = deepcopy(network) if averages else network  # the network that is evaluated and kept
        self._averaged, self._live = (_floats(self.scored), _floats(network)) if averages else ([], [])

    def step(self, x: Tensor, y: Tensor, number: int) -> Tensor:
        """Learn from one batch. Returns its loss with the penalties, and never waits for the device."""
        with self.casting():
            outputs = self.network(x)
        loss = self.loss(outputs.float(), y)
        for regularizer in self.using["penalty"]:
            for cost in map(regularizer.penalty, self.weights):
                loss = loss + (cost.flatten(1).sum(1) if self.stacked else cost.sum())
        gradients = torch.autograd.grad(loss.sum() if self.stacked else loss, self.parameters, materialize_grads=True)

        with torch.no_grad():
            rate = self.peak_rate * scheduled(self.train, number, self.steps)
            for regularizer in self.using["shrink"]:
                factor: Any = regularizer.shrink(rate)
                torch._foreach_mul_(self.weights, [factor] * len(self.weights))
            self.optimizer.update(list(gradients), rate, number, self.precision)
            for regularizer in self.using["project"]:
                for weight in self.weights:
                    weight.copy_(regularizer.project(weight.flatten(0, int(self.stacked))).view_as(weight))
            for regularizer in self.using["averaging"]:
                torch._foreach_lerp_(self._averaged, self._live, 1 - regularizer.averaging(number))
        return loss.detach()

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.classification:
            return (outputs.log_softmax(-1) * y).sum((-2, -1)) * (-1 / y.shape[-2])
        error = outputs - y
        return error.abs().mean((-2, -1)) if self.train.loss == "mae" else error.square().mean((-2, -1)) * 0.5

    def casting(self) -> AbstractContextManager[Any]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.parameters[0].device.type, self.precision)

    def state(self) -> dict[str, Tensor]:
        """The live tensors, by name. Nothing else carries over from one step to the next."""
        state = self.network.state_dict(prefix="network.", keep_vars=True) | self.optimizer.state()
        if self.scored is not self.network:
            state |= self.scored.state_dict(prefix="average.", keep_vars=True)
        return state


def _column(values: list[Any], device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)


def _merged(seats: list[list[Regularizer]], column: Callable[[list[Any]], Tensor]) -> list[Regularizer]:
    """A regularizer of each kind in use, whose settings are columns with a value for each seat: 0 where it is off."""
    merged = []
    for kind in REGULARIZERS.values():
        chosen = [next((regularizer for regularizer in seat if type(regularizer) is kind), None) for seat in seats]
        if any(chosen):
            fields: dict[str, Any] = {
                n: column([getattr(regularizer, n, 0) for regularizer in chosen]) for n in kind.model_fields
            }
            merged.append(kind.model_construct(**fields))
    return merged


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
