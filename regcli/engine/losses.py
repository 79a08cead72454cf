"""The training losses. Each takes (..., outputs) tensors and returns the loss of every example."""

from torch import Tensor


def cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return -(logits.log_softmax(-1) * probabilities).sum(-1)


def half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(-1) * 0.5


def absolute_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).abs().mean(-1)
