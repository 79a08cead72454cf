"""Changes to a network that someone else wrote: its dropout, its frozen layers and the layout of its input."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from regcli.errors import SettingError
from regcli.models.builtin import Architecture
from regcli.models.layers import Dropout
from regcli.models.tracing import accepts, blank_input, first_and_last_layers, keep_buffers

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
# torchvision's and timm's layers for stochastic depth, known by name so that neither need be imported.
SKIP_PROBABILITY = {"StochasticDepth": "p", "DropPath": "drop_prob"}


class Frozen(nn.Module):
    """Trains only the heads and `unfrozen`. It stays in evaluation mode, so batch-norm statistics are fixed too."""

    def __init__(self, network: nn.Module, shape: tuple[int, ...], unfrozen: list[nn.Parameter]) -> None:
        super().__init__()
        heads = _heads(network, shape, "model.freeze")
        self.network = network.requires_grad_(False)
        for parameter in (*nn.ModuleList(heads).parameters(), *unfrozen):
            parameter.requires_grad_(True)

    def train(self, mode: bool = True) -> "Frozen":
        super().train(False)
        for layer in self.modules():
            layer.training = mode and (layer is self or isinstance(layer, Dropout))
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)


def find_regularizers(network: nn.Module) -> dict[str, float | bool]:
    """Return the largest strength of each regularizer that is among the network's layers."""
    found: dict[str, float | bool] = {}
    for layer in network.modules():
        name, strength = _as_regularizer(layer)
        if strength:
            found[name] = max(found.get(name, 0), strength)
    return found


def remove_regularizers(network: nn.Module, names: Collection[str]) -> None:
    """Replace the layers of the named regularizers by the identity."""
    for parent in list(network.modules()):
        for child_name, child in parent.named_children():
            if _as_regularizer(child)[0] in names:
                setattr(parent, child_name, nn.Identity())


def set_dropout(network: nn.Module, architecture: Architecture, use_own_layers: bool) -> None:
    """Set the probability of the network's own dropout layers, or else add dropout before its last layers."""
    own = [layer for layer in network.modules() if isinstance(layer, DROPOUTS)] if use_own_layers else []
    for layer in own:
        layer.p = architecture.slots.dropout
    for index, head in enumerate([] if own else _heads(network, architecture.shape, "regularizers.dropout")):
        # Through a hook, so that the layer keeps its type and its tensors keep their names.
        head.add_module("input_dropout", architecture.dropout(index))
        head.register_forward_pre_hook(_apply_input_dropout)


def choose_dimensions(network: nn.Module, x: Tensor) -> None:
    """Give images with no channel dimension, or with the channels last, to a network that takes only those.

    Such a network was written for the arrays as its author holds them.
    """
    if x.ndim != 4 or accepts(network, x):
        return
    for hook in (_drop_channel, _move_channels_last):
        if accepts(network, hook(network, (x,))):
            network.register_forward_pre_hook(hook)
            return


def choose_memory_format(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Use channels-last memory, which is faster, unless the network fails in it, as `x.view(len(x), -1)` does."""
    with keep_buffers(network):
        try:
            network.to(memory_format=torch.channels_last)
            with torch.no_grad():
                network.eval()(blank_input(shape))
                network.train()(blank_input(shape))
        except Exception:
            network.to(memory_format=torch.contiguous_format)
            network.register_forward_pre_hook(_make_contiguous)


def _as_regularizer(layer: nn.Module) -> tuple[str, float | bool]:
    """Return the name and the strength of the regularizer that a layer is, or ("", 0)."""
    if isinstance(layer, DROPOUTS):
        return "dropout", layer.p
    if type(layer) in BATCH_NORMS:  # subclasses may hold an activation too
        return "batch_norm", True
    if attribute := SKIP_PROBABILITY.get(type(layer).__name__):
        return "stochastic_depth", getattr(layer, attribute, 0)
    return "", 0


def _heads(network: nn.Module, shape: tuple[int, ...], setting: str) -> list[nn.Module]:
    _, heads = first_and_last_layers(network, shape)
    if not heads:
        raise SettingError(setting, "this cannot apply: no linear or convolution layer leads to the network's output.")
    return heads


def _apply_input_dropout(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return layer.input_dropout(inputs[0]), *inputs[1:]


def _drop_channel(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].squeeze(1)


def _move_channels_last(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].permute(0, 2, 3, 1)


def _make_contiguous(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    # `contiguous` would leave a grey image as it is, and a convolution would then take it for channels-last.
    return inputs[0].clone(memory_format=torch.contiguous_format)
