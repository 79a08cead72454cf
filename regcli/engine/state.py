"""The training state: a model and everything else that one step reads or changes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from regcli.engine.optimizers import Optimizer
from regcli.models.build import weights_of
from regcli.regularizers import Regularizer

# From (outputs, targets) to the loss of each example.
LossFunction = Callable[[Tensor, Tensor], Tensor]
STEP_HOOKS = ("extra_loss", "penalty", "gradients", "shrink", "project", "update_state")


@dataclass(frozen=True)
class TrainState:
    """A step changes the tensors in place. Nothing else carries over from one step to the next."""

    model: nn.Module
    parameters: list[Tensor]  # those that are trained
    optimizer: Optimizer
    loss_function: LossFunction
    regularizers: Sequence[Regularizer]
    precision: torch.dtype
    regularizer_states: Sequence[nn.Module | None]  # one for each regularizer

    @classmethod
    def create(
        cls,
        model: nn.Module,
        optimizer: Optimizer,
        loss_function: LossFunction,
        regularizers: Sequence[Regularizer],
        precision: torch.dtype = torch.float32,
    ) -> "TrainState":
        states = [regularizer.create_state(model) for regularizer in regularizers]
        return cls(model, optimizer.parameters, optimizer, loss_function, regularizers, precision, states)

    @cached_property
    def weights(self) -> list[Tensor]:
        """The parameters that penalties and weight decay act on."""
        return list(weights_of(self.model))

    @cached_property
    def hooks(self) -> dict[str, list[tuple[Regularizer, Any]]]:
        """For each hook of the step, the regularizers that override it, each with its own state."""
        pairs = list(zip(self.regularizers, self.regularizer_states))
        return {hook: [pair for pair in pairs if pair[0].overrides(hook)] for hook in STEP_HOOKS}

    @cached_property
    def eval_model(self) -> nn.Module:
        """The model that is evaluated and saved: the trained one, unless a regularizer supplies another."""
        model = self.model
        for regularizer, state in zip(self.regularizers, self.regularizer_states):
            model = regularizer.eval_model(model, state)
        return model

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.parameters[0].device.type, self.precision)

    def tensors(self) -> dict[str, Tensor]:
        """Return the live tensors by name, as a checkpoint stores them."""
        tensors = self.model.state_dict(prefix="model.", keep_vars=True) | self.optimizer.tensors()
        for regularizer, state in zip(self.regularizers, self.regularizer_states):
            if state is not None:
                tensors |= state.state_dict(prefix=f"{type(regularizer).__name__}.", keep_vars=True)
        return tensors
