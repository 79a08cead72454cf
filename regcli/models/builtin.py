"""The built-in networks: mlp, tabular, cnn, resnet and polynomial."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from regcli.errors import SettingError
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
from regcli.models.pooling import MaxPool
from regcli.models.table_embedding import ColumnLayout, TableEmbedding
from regcli.regularizers.base import Slots
from regcli.seeds import RandomStreams

Layers = Iterator[nn.Module]
HE_GAIN, PYTORCH_GAIN, SMALL_GAIN = math.sqrt(2), math.sqrt(1 / 3), 0.1
MAX_SHALLOW_DEPTH = 3  # hidden layers


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a network's layers."""

    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    outputs: int
    width: int
    depth: int
    slots: Slots
    streams: RandomStreams
    bins: int = 0
    convolutions: int = 1
    stride: int = 1  # of a cnn's first convolution
    columns: ColumnLayout | None = None  # for the tabular network

    def dropout(self, index: int) -> Dropout:
        return Dropout(self.slots.dropout, self.streams, f"dropout {index}")

    def convolution(
        self, inputs: int, outputs: int, size: int = 3, stride: int = 1, kind: type[nn.Conv2d] = nn.Conv2d
    ) -> nn.Conv2d:
        # Batch norm subtracts any bias again, and has its own.
        return kind(inputs, outputs, size, stride, (size - stride + 1) // 2, bias=not self.slots.batch_norm)

    def norm(self, channels: int, kind: type[nn.Module] = nn.BatchNorm2d) -> Layers:
        if self.slots.batch_norm:
            yield kind(channels)


def mlp(spec: Architecture) -> Layers:
    features = math.prod(spec.shape)
    if len(spec.shape) == 3:
        yield FlattenPixels()
    if spec.bins:
        yield PiecewiseLinear(spec.bins)
        features *= spec.bins + 1
    yield from _dense_layers(spec, features, partial(nn.ReLU, inplace=True))


def tabular(spec: Architecture) -> Layers:
    """An mlp with smooth activations on embedded columns. Input dropout follows the embedding, to spare the codes."""
    assert spec.columns
    yield TableEmbedding(spec.columns)
    yield Dropout(spec.slots.input_dropout, spec.streams, "input dropout")
    yield from _dense_layers(spec, spec.columns.width, nn.SiLU)


def _dense_layers(spec: Architecture, features: int, activation: Callable[..., nn.Module]) -> Layers:
    for layer in range(spec.depth):
        yield nn.Linear(features, spec.width, bias=not spec.slots.batch_norm)
        yield from spec.norm(spec.width, nn.BatchNorm1d)
        yield activation()
        yield spec.dropout(layer)
        features = spec.width
    yield Head(features, spec.outputs)


def cnn(spec: Architecture) -> Layers:
    height, width, channels = spec.shape
    stride = spec.stride
    height, width = height // stride, width // stride
    if not (height and width):
        raise SettingError("model.stride", "this is larger than the images.")
    for block in range(spec.depth):
        pools = min(height, width) >= 4
        wider = 2 * channels if pools else channels
        if block == 0:
            wider = spec.width
        for _ in range(spec.convolutions - 1):
            yield spec.convolution(channels, wider, stride + 2, stride)
            yield from spec.norm(wider)
            yield nn.ReLU(inplace=True)
            channels, stride = wider, 1
        trims = pools and block > 0 and TrimmedConv.pays(height, width)
        yield spec.convolution(channels, wider, stride + 2, stride, TrimmedConv if trims else nn.Conv2d)
        if pools:
            yield MaxPool()
            height, width = height // 2, width // 2
        yield from spec.norm(wider)
        yield nn.ReLU(inplace=True)
        channels, stride = wider, 1
    yield FlattenPixels((height, width))
    yield spec.dropout(0)
    yield Head(height * width * channels, spec.outputs)


def resnet(spec: Architecture) -> Layers:
    """A strided stem, then `depth` stages of one residual block; later ones halve the side and double the width."""
    side, channels = min(spec.shape[:2]), spec.width
    stride = 4 if side >= 96 else 2 if side >= 24 else 1
    yield spec.convolution(spec.shape[2], channels, stride + 2, stride)
    yield from spec.norm(channels)
    yield nn.ReLU(inplace=True)
    side //= stride
    for stage in range(spec.depth):
        if stage and side >= 4:
            yield spec.convolution(channels, 2 * channels)
            yield MaxPool(ceil_mode=True)
            side, channels = -(-side // 2), 2 * channels
            yield from spec.norm(channels)
            yield nn.ReLU(inplace=True)
        yield Residual(
            spec.convolution(channels, channels),
            *spec.norm(channels),
            nn.ReLU(inplace=True),
            spec.convolution(channels, channels),
            *spec.norm(channels),
            Dropout(spec.slots.stochastic_depth * (stage + 1) / spec.depth, spec.streams, f"depth {stage}", whole=True),
        )
    yield GlobalPool()
    yield spec.dropout(0)
    yield Head(channels, spec.outputs)


def polynomial(spec: Architecture) -> Layers:
    yield Powers(spec.depth)
    yield Head(spec.shape[0] * spec.depth, spec.outputs)


BUILDERS = {"mlp": mlp, "tabular": tabular, "cnn": cnn, "resnet": resnet, "polynomial": polynomial}


@torch.no_grad()
def initialize(network: nn.Module, generator: torch.Generator) -> None:
    """Draw each layer's weights with a standard deviation of gain / √inputs, and set the biases to zero.

    Small weights generalize better, and under batch norm they also learn faster, so the usual gain is PyTorch's. But
    without batch norm the signal then fades with depth, so convolutional and deep networks get He's gain.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    convolutional = isinstance(layers[0], nn.Conv2d)
    normalized = any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for layer in network.modules())
    signal_fades = not normalized and (convolutional or len(layers) - 1 > MAX_SHALLOW_DEPTH)
    hidden_gain = HE_GAIN if signal_fades else PYTORCH_GAIN
    head_gain = SMALL_GAIN if convolutional or len(layers) == 1 else PYTORCH_GAIN
    for layer in layers:
        gain = head_gain if isinstance(layer, Head) else hidden_gain
        layer.weight.normal_(0, gain / math.sqrt(layer.weight[0].numel()), generator=generator)
        if layer.bias is not None:
            layer.bias.zero_()
    for block in network.modules():
        if isinstance(block, Residual):
            block[-2].get_parameter("weight").mul_(SMALL_GAIN)  # the last convolution, or its batch norm
