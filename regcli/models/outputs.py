"""The forms in which users' networks give their outputs, and the layer that turns them into regcli's.

regcli trains on a logit for each class, or on a standardized value for each target. A network that was written for
another loop may end in a softmax or a sigmoid, have one output for two classes, or squeeze its last dimension.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from regcli.errors import SettingError
from regcli.models.tracing import blank_input, keep_buffers, trial_pass

RESHAPING = ("Squeeze", "Unsqueeze", "View", "UnsafeView", "ReshapeAlias", "Select", "Clone", "ToCopy")
PROBABILITIES = ("Softmax", "Sigmoid")
NEVER_NEGATIVE = {"Relu": "a ReLU", "Softplus": "a softplus", "Exp": "an exponential", "Sigmoid": "a sigmoid"}
FLOAT32 = torch.finfo(torch.float32)


class OutputAdapter(nn.Module):
    """Undoes a last softmax or sigmoid, and takes a single logit as that of the second of two classes."""

    def __init__(self, width: int, in_training: str, in_evaluation: str, is_single_logit: bool) -> None:
        super().__init__()
        self.width, self.is_single_logit = width, is_single_logit
        self.in_training, self.in_evaluation = in_training, in_evaluation
        self.register_buffer("was_used", torch.ones(()))  # tells saved weights from those that trained without it

    def forward(self, output: Tensor) -> Tensor:
        output = output.reshape(-1, self.width).float()
        activation = self.in_training if self.training else self.in_evaluation
        if activation == "Softmax":
            output = output.clamp_min(FLOAT32.tiny).log()
        elif activation == "Sigmoid":
            output = output.clamp(FLOAT32.tiny, 1 - FLOAT32.eps).logit()
        return torch.cat([torch.zeros_like(output), output], 1) if self.is_single_logit else output


def create_adapters(network: nn.Module, shape: tuple[int, ...], classes: int) -> list[OutputAdapter]:
    """Return the adapter that must follow the network, if it needs one. `classes` is 0 for a regression."""
    with keep_buffers(network):  # Some networks apply their softmax only in evaluation mode.
        outputs = [_trace(network, shape, training) for training in (True, False)]
    found = tuple(getattr(outputs[1], "shape", ()))
    if len(found) not in (1, 2):
        return []  # measure_cost says what is wrong
    if not isinstance(outputs[0], Tensor):
        raise SettingError(
            "model.name",
            f"in training mode the network returns a {type(outputs[0]).__name__}, and it must return one tensor. "
            "If it has auxiliary heads, turn them off.",
        )
    in_training, in_evaluation = (
        name if classes and name in PROBABILITIES else "" for name in map(_name_last_operation, outputs)
    )
    width = math.prod(found[1:])
    is_single_logit = classes == 2 and width == 1
    if is_single_logit:  # one column of a softmax is a probability, as a sigmoid is
        in_training, in_evaluation = in_training and "Sigmoid", in_evaluation and "Sigmoid"
    is_needed = in_training or in_evaluation or is_single_logit or len(found) == 1
    return [OutputAdapter(width, in_training, in_evaluation, is_single_logit)] if is_needed else []


def gives_probabilities(network: nn.Module) -> bool:
    return any(isinstance(layer, OutputAdapter) and layer.in_evaluation for layer in network.children())


def require_signed_output(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Refuse a regression network that cannot return the negative half of the standardized targets."""
    if (last := _name_last_operation(_trace(network, shape))) in NEVER_NEGATIVE:
        raise SettingError(
            "model.name",
            f"the network ends in {NEVER_NEGATIVE[last]}, so it cannot return negative numbers. Remove that, "
            "because regcli trains on standardized targets. Predictions are still in the target's own units.",
        )


@torch.enable_grad()
def _trace(network: nn.Module, shape: tuple[int, ...], training: bool = False) -> Any:
    """Return an output with its autograd graph. A compiled module's graph is one node, so its original runs."""
    return trial_pass(getattr(network, "_orig_mod", network), blank_input(shape), training)


def _name_last_operation(output: Any) -> str:
    """Return autograd's name for the last operation that changed the output's values, such as "Softmax"."""
    node = getattr(output, "grad_fn", None)
    while node is not None:
        if (name := node.name().partition("Backward")[0]) not in RESHAPING:
            return name
        node = node.next_functions[0][0]
    return ""
