"""Many small networks of one shape as a single network of batched matrix products.

Every tensor gains a leading dimension of seats, and keeps its name. Between layers the signal is
(seats, features, batch), in which products, their gradients and batch norm all need no copy.
"""

from collections.abc import Mapping
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regcli.models.layers import Dropout, FlattenPixels, PiecewiseLinear, Powers


class StackedNetwork(nn.ModuleList):
    """Takes and gives (seats, batch, ...). Its tensors start as copies of one member's."""

    def __init__(self, members: Mapping[int, nn.Sequential], seats: int) -> None:
        super().__init__()
        for layers in zip(*members.values()):
            first = layers[0]
            if isinstance(first, Dropout):
                self.append(StackedDropout(dict(zip(members, layers)), seats))
            elif isinstance(first, nn.Linear):
                self.append(StackedLinear(first, seats))
            elif isinstance(first, nn.BatchNorm1d):
                self.append(StackedNorm(first, seats))
            else:
                self.append(deepcopy(first))

    def forward(self, x: Tensor) -> Tensor:
        turned = False
        for layer in self:
            if isinstance(layer, FlattenPixels):
                x = layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
            elif isinstance(layer, StackedDropout):
                x = layer(x.mT).mT if turned and layer.active else x if turned else layer(x)
            elif isinstance(layer, Powers | PiecewiseLinear) or turned:
                x = layer(x)
            else:
                x, turned = layer(x.mT), True
        return x.mT


class _Repeated(nn.Module):
    def __init__(self, layer: nn.Module, seats: int) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, nn.Parameter(torch.stack([parameter.detach()] * seats)))
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, torch.stack([buffer] * seats))


class StackedLinear(_Repeated):
    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        bias = self._parameters.get("bias")
        return self.weight.bmm(x) if bias is None else bias[:, :, None].baddbmm(self.weight, x)


class StackedNorm(_Repeated):
    """Every unit of every seat is a channel of its own."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def forward(self, x: Tensor) -> Tensor:
        self.num_batches_tracked += 1
        mean, variance, weight, bias = (
            t.flatten() for t in (self.running_mean, self.running_var, self.weight, self.bias)
        )
        return F.batch_norm(x.view(1, -1, x.shape[2]), mean, variance, weight, bias, training=True).view_as(x)


class StackedDropout(nn.Module):
    """Each member draws the mask that it would draw alone, at its own probability."""

    def __init__(self, members: dict[int, Dropout], seats: int) -> None:
        super().__init__()
        self.members = {seat: layer for seat, layer in members.items() if layer.probability}
        self.active = bool(self.members)
        device = next(iter(members.values())).streams.device
        thresholds = [members[seat].threshold if seat in members else -(2**15) for seat in range(seats)]
        self.threshold = torch.tensor(thresholds, dtype=torch.int16, device=device)[:, None]
        self.kept = torch.tensor(
            [1 - members[s].probability if s in members else 1 for s in range(seats)], device=device
        )[:, None]

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        count = x[0].numel()
        words = torch.zeros(len(x), -(-count // 4), dtype=torch.int64, device=x.device)
        for seat, layer in self.members.items():
            layer.fill(words[seat])
        return x * ((words.view(torch.int16)[:, :count] >= self.threshold) / self.kept).view(x.shape)
