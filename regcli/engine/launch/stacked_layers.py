"""Many small networks of one shape, as a single network of batched matrix products.

Every tensor gains a leading dimension for the networks, and keeps its name. These layers are written by hand because
`torch.func.vmap` over the plain ones takes 1.3 to 1.8 times as long for a forward and backward pass.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regcli.models.layers import Dropout, FlattenPixels


class StackedNetwork(nn.Module):
    """Takes and returns (networks, batch, ...). Its tensors start as copies of one member's.

    From the first linear layer on, activations are held as (networks, features, batch). In that layout the products,
    their gradients and batch norm all need no copy.
    """

    def __init__(self, members: Mapping[int, Any], size: int) -> None:
        super().__init__()
        self.first_linear: str | None = None
        for name, layer in next(iter(members.values())).named_children():
            stacked: nn.Module
            if isinstance(layer, nn.Linear):
                self.first_linear = self.first_linear or name
                stacked = StackedLinear(layer, size)
            elif isinstance(layer, Dropout):
                each = {index: member.get_submodule(name) for index, member in members.items()}
                stacked = StackedDropout(each, size, features_first=self.first_linear is not None)
            elif isinstance(layer, nn.BatchNorm1d):
                stacked = StackedBatchNorm(layer, size)
            elif isinstance(layer, FlattenPixels):
                stacked = StackedFlatten()
            else:  # the other layers work on any leading dimensions
                stacked = _stack_tensors(deepcopy(layer), layer, size)
            self.add_module(name, stacked)
        self.layers = list(self.named_children())

    def forward(self, x: Tensor) -> Tensor:
        for name, layer in self.layers:
            x = layer(x.mT if name == self.first_linear else x)
        return x.mT


class StackedLayer(nn.Module):
    """Holds `size` copies of each of a layer's tensors."""

    def __init__(self, layer: nn.Module, size: int) -> None:
        super().__init__()
        _stack_tensors(self, layer, size)


def _stack_tensors(stacked: nn.Module, layer: nn.Module, size: int) -> nn.Module:
    """Give `stacked` copies of each saved tensor of `layer` along a new first dimension, and return it."""
    for name, tensor in layer.state_dict(keep_vars=True).items():
        copies = torch.stack([tensor.detach()] * size)
        if isinstance(tensor, nn.Parameter):
            stacked.register_parameter(name, nn.Parameter(copies))
        else:
            stacked.register_buffer(name, copies)
    return stacked


class StackedLinear(StackedLayer):
    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        bias = self._parameters.get("bias")
        return self.weight.bmm(x) if bias is None else bias[:, :, None].baddbmm(self.weight, x)


class StackedBatchNorm(StackedLayer):
    """Treats every unit of every network as a channel of its own."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, x: Tensor) -> Tensor:
        self.num_batches_tracked += 1
        mean, variance, weight, bias = (
            tensor.flatten() for tensor in (self.running_mean, self.running_var, self.weight, self.bias)
        )
        return F.batch_norm(x.view(1, -1, x.shape[2]), mean, variance, weight, bias, training=True).view_as(x)


class StackedFlatten(FlattenPixels):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])


class StackedDropout(nn.Module):
    """Gives each network the mask that it would draw alone, at its own probability."""

    def __init__(self, members: dict[int, Dropout], size: int, features_first: bool) -> None:
        super().__init__()
        self.active = {index: layer for index, layer in members.items() if layer.probability}
        self.features_first = features_first
        device = next(iter(members.values())).streams.device
        self.threshold = torch.full((size, 1), -(2**15), dtype=torch.int16, device=device)
        self.keep_probability = torch.ones(size, 1, device=device)
        for index, layer in self.active.items():
            self.threshold[index], self.keep_probability[index] = layer.threshold, 1 - layer.probability

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        return self._drop(x.mT).mT if self.features_first else self._drop(x)

    def _drop(self, x: Tensor) -> Tensor:
        count = x[0].numel()
        bits = torch.zeros(len(x), -(-count // 4), dtype=torch.int64, device=x.device)
        for index, layer in self.active.items():
            layer.streams.fill_with_bits(layer.purpose, bits[index])
        kept = bits.view(torch.int16)[:, :count].ge_(self.threshold)
        return x * kept.float().div_(self.keep_probability).view(x.shape)
