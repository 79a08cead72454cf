"""One training step, for one model."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from regcli.engine.batches import Batch
from regcli.engine.losses import cross_entropy
from regcli.engine.state import TrainState

Backpropagate = Callable[[TrainState, Batch], tuple[Tensor, list[Tensor]]]


def train_step(
    state: TrainState, batch: Batch, lr: Tensor, step: Tensor, backpropagate: Backpropagate | None = None
) -> Tensor:
    """Update the weights on one batch, and return its loss with the penalties.

    The numbers that change from step to step are tensors, and nothing here reads a tensor's value. So the step never
    waits for the device, and a launcher can batch it or record it. A launcher may also pass its own way to run
    `loss_and_gradients`.
    """
    backpropagate = backpropagate or loss_and_gradients
    loss, gradients = backpropagate(state, batch)

    with torch.no_grad():
        for regularizer, _ in state.hooks["gradients"]:  # sam
            second_pass = partial(_second_gradients, state, batch, backpropagate)
            gradients = regularizer.gradients(state.parameters, gradients, second_pass)
        for regularizer, _ in state.hooks["shrink"]:  # weight_decay
            factor = regularizer.shrink(lr)
            for weight in state.weights:
                weight.mul_(factor)

        state.optimizer.update(gradients, lr, step, state.precision)

        for regularizer, _ in state.hooks["project"]:  # max_norm
            for weight in state.weights:
                weight.copy_(regularizer.project(weight))
        for regularizer, own_state in state.hooks["update_state"]:  # ema, distillation
            regularizer.update_state(own_state, step)
    return loss


def loss_and_gradients(state: TrainState, batch: Batch) -> tuple[Tensor, list[Tensor]]:
    """Run the forward and the backward pass."""
    with state.autocast():
        outputs = state.model(batch.x).float()
        extra_losses = [
            regularizer.extra_loss(batch.x, outputs, own_state, state.loss_function is cross_entropy)
            for regularizer, own_state in state.hooks["extra_loss"]  # distillation
        ]
    losses = state.loss_function(outputs, batch.y)
    if batch.weight is not None:
        losses = losses * batch.weight
    loss = losses.mean(-1)
    for extra_loss in extra_losses:
        loss = loss + extra_loss
    for regularizer, _ in state.hooks["penalty"]:  # l1, l2
        for weight in state.weights:
            loss = loss + regularizer.penalty(weight).reshape(*loss.shape, -1).sum(-1)

    # A stack has a loss for each model. Passing ones in place of the sum would make torch import SymPy.
    gradients = torch.autograd.grad(loss.sum(), state.parameters, materialize_grads=True)
    return loss.detach(), list(gradients)


def _second_gradients(state: TrainState, batch: Batch, backpropagate: Backpropagate) -> list[Tensor]:
    """Return the gradients of a further pass over the batch, which leaves the batch-norm statistics as they were."""
    saved = [(buffer, buffer.clone()) for buffer in state.model.buffers()]
    with torch.enable_grad():
        _, gradients = backpropagate(state, batch)
    for buffer, value in saved:
        buffer.copy_(value)
    return gradients
