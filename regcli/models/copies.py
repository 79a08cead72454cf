"""Copying a module that the user gave, and giving the copy new initial weights."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from regcli.config.fingerprint import is_constant


def copy_module(module: nn.Module) -> nn.Module:
    """Return a copy on the CPU, in float32 and in training mode, that shares nothing with the module."""
    # `deepcopy` refuses a tensor that was computed from parameters, such as a layer's last output.
    attributes = (value for layer in module.modules() for value in vars(layer).values())
    computed = {
        id(value): value.detach().clone() for value in attributes if isinstance(value, Tensor) and value.grad_fn
    }
    return deepcopy(module, computed).cpu().float().train()


@torch.no_grad()
def reset_weights(module: nn.Module) -> None:
    """Draw the trainable weights anew from the global generator. Frozen layers keep weights and statistics."""
    before = {p: p.clone() for p in module.parameters() if not isinstance(p, nn.UninitializedParameter)}
    module.eval().apply(_reset_layer).train()  # Children come first, so a parent's own scheme has the last word.
    for parameter, given in before.items():
        if not parameter.requires_grad:
            parameter.copy_(given)
        elif torch.equal(parameter, given) and not is_constant(given):  # No layer knows how to reset it.
            bound = 1 / math.sqrt(parameter.numel() if parameter.ndim == 1 else parameter[0].numel())
            parameter.uniform_(-bound, bound)


def _reset_layer(layer: nn.Module) -> None:
    trainable = [parameter.requires_grad for parameter in layer.parameters()]
    reset = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
    if reset and (any(trainable) or not trainable):
        reset()
