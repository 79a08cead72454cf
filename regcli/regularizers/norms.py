"""The L1 and L2 penalties with their gradients written out, which takes a third of the passes over the weights."""

from typing import Any

import torch
from torch import Tensor


class NormPenalty(torch.autograd.Function):
    """Gives strength · Σ|w|ᵖ, for p of 1 or 2, over each slice along the weight's first dimension."""

    @staticmethod
    def forward(context: Any, weight: Tensor, strength: Tensor | float, power: int) -> Tensor:
        context.save_for_backward(weight)
        context.strength, context.power = strength, power
        dims = tuple(range(1, weight.ndim))
        sums = weight.abs().sum(dims, keepdim=True) if power == 1 else weight.norm(2, dims, keepdim=True).square_()
        return sums.mul_(strength)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = context.saved_tensors
        factor = gradients[0] * (context.power * context.strength)
        return weight.sign().mul_(factor) if context.power == 1 else weight * factor, None, None
