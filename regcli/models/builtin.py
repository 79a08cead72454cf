"""mlp, cnn, resnet and polynomial."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from regcli.models.layers import (
    Dropout,
    FlattenPixels,
    GlobalPool,
    Head,
    PiecewiseLinear,
    Powers,
    Residual,
    TrimmedConv,
)
from regcli.models.norm import FoldedNorm
from regcli.models.pooling import MaxPool
from regcli.regularizers.base import Slots
from regcli.seeds import RandomStreams

Layers = Iterator[nn.Module]


@dataclass(frozen=True)
class Plan:
    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    outputs: int
    width: int
    depth: int
    slots: Slots
    streams: RandomStreams
    bins: int = 0
    convolutions: int = 1

    def dropout(self, place: int) -> Dropout:
        return Dropout(self.slots.dropout, self.streams, f"dropout {place}")

    def convolution(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, kind: type[nn.Conv2d] = nn.Conv2d
    ) -> nn.Conv2d:
        # Batch norm subtracts any bias again, and has its own.
        return kind(inputs, outputs, size, stride, (size - stride + 1) // 2, bias=not self.slots.batch_norm)

    def norm(self, channels: int, kind: type[nn.Module] = FoldedNorm) -> Layers:
        if self.slots.batch_norm:
            yield kind(channels)


def mlp(plan: Plan) -> Layers:
    features = math.prod(plan.shape)
    if len(plan.shape) == 3:
        yield FlattenPixels()
    if plan.bins:
        yield PiecewiseLinear(plan.bins)
        features *= plan.bins + 1
    for layer in range(plan.depth):
        yield nn.Linear(features, plan.width, bias=not plan.slots.batch_norm)
        yield from plan.norm(plan.width, nn.BatchNorm1d)
        yield nn.ReLU(inplace=True)
        yield plan.dropout(layer)
        features = plan.width
    yield Head(features, plan.outputs)


def cnn(plan: Plan) -> Layers:
    height, width, channels = plan.shape
    for block in range(plan.depth):
        pools = min(height, width) >= 4
        wider = plan.width if block == 0 else 2 * channels if pools else channels
        for _ in range(plan.convolutions - 1):
            yield plan.convolution(channels, wider)
            yield from plan.norm(wider)
            yield nn.ReLU(inplace=True)
            channels = wider
        trims = pools and block and any(side % 2 and side < 16 for side in (height, width))
        yield plan.convolution(channels, wider, kind=TrimmedConv if trims else nn.Conv2d)
        if pools:
            yield MaxPool()
            height, width = height // 2, width // 2
        yield from plan.norm(wider)
        yield nn.ReLU(inplace=True)
        channels = wider
    yield FlattenPixels()
    yield plan.dropout(0)
    yield Head(height * width * channels, plan.outputs)


def resnet(plan: Plan) -> Layers:
    """A strided stem, then `depth` stages of one residual block; later ones halve the side and double the width."""
    side, channels = min(plan.shape[:2]), plan.width
    stride = 4 if side >= 96 else 2 if side >= 24 else 1
    yield plan.convolution(plan.shape[2], channels, stride + 2, stride)
    yield from plan.norm(channels)
    yield nn.ReLU(inplace=True)
    side //= stride
    for stage in range(plan.depth):
        if stage and side >= 4:
            yield plan.convolution(channels, 2 * channels)
            yield MaxPool(ceil_mode=True)
            side, channels = -(-side // 2), 2 * channels
            yield from plan.norm(channels)
            yield nn.ReLU(inplace=True)
        yield Residual(
            plan.convolution(channels, channels),
            *plan.norm(channels),
            nn.ReLU(inplace=True),
            plan.convolution(channels, channels),
            *plan.norm(channels),
            Dropout(plan.slots.stochastic_depth * (stage + 1) / plan.depth, plan.streams, f"depth {stage}", whole=True),
        )
    yield GlobalPool()
    yield plan.dropout(0)
    yield Head(channels, plan.outputs)


def polynomial(plan: Plan) -> Layers:
    yield Powers(plan.depth)
    yield Head(plan.shape[0] * plan.depth, plan.outputs)


BUILDERS = {"mlp": mlp, "cnn": cnn, "resnet": resnet, "polynomial": polynomial}


@torch.no_grad()
def initialize(network: nn.Module, generator: torch.Generator) -> None:
    """He initialization keeps the signal's size through ReLU layers; the head and residual branches start small."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            gain = 0.1 if isinstance(layer, Head) else math.sqrt(2)
            layer.weight.normal_(0, gain / math.sqrt(layer.weight[0].numel()), generator=generator)
            if layer.bias is not None:
                layer.bias.zero_()
    for block in network.modules():
        if isinstance(block, Residual):
            block[-2].get_parameter("weight").mul_(0.1)  # the last convolution, or its batch norm
