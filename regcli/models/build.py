"""From a config to an initialized network."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from regcli.config.schema import Config
from regcli.errors import SettingError
from regcli.models.builtin import BUILDERS, Architecture, initialize
from regcli.models.foreign import build_foreign_layers, create_foreign_network
from regcli.models.layers import Calibrate, Dropout, Head, Mirrored
from regcli.models.outputs import OutputAdapter
from regcli.models.surgery import find_regularizers
from regcli.models.table_embedding import ColumnLayout, TableEmbedding
from regcli.models.tracing import first_and_last_layers
from regcli.regularizers.base import Slots
from regcli.resources import memory
from regcli.seeds import RandomStreams, key
from regcli.store.preprocessing import Preprocessing

BYTES_PER_PARAMETER = 24  # the weight, its gradient, two optimizer moments, the best copy and a checkpoint
# With more classes, the logits of every example would take more room than all the rest of a run. They are not kept, and
# so the probabilities cannot be calibrated.
MAX_DENSE_CLASSES = 256
NOT_WEIGHTS = ("bias", "token", "embed", "gamma")  # parts of parameter names


def build_network(
    config: Config, preprocessing: Preprocessing, streams: RandomStreams, download: bool = True
) -> nn.Sequential:
    """Return the config's network on the CPU. `download=False` skips pretrained weights that will be overwritten."""
    model, architecture = config.model, _architecture(config, preprocessing, streams)
    input_dropout = Dropout(0 if architecture.columns else architecture.slots.input_dropout, streams, "input dropout")
    container = Mirrored if model.mirror else nn.Sequential
    with torch.random.fork_rng([]):  # layers draw their default weights from the global generator
        torch.manual_seed(key(config.seed, "initialization"))
        if builder := BUILDERS.get(str(model.name)):
            with torch.device("meta"):
                parameters = sum(map(count_parameters, builder(architecture)))
            require_memory(parameters * BYTES_PER_PARAMETER)
            network = container(input_dropout, *builder(architecture))
            initialize(network, torch.Generator().manual_seed(key(config.seed, "weights")))
            network.to(memory_format=torch.channels_last)
        else:
            layers = build_foreign_layers(model, architecture, len(preprocessing.classes), download)
            network = container(input_dropout, *layers)
    if is_calibrated(config, preprocessing):
        network.add_module("calibrate", Calibrate(preprocessing.outputs))
    if not weights_of(network):
        raise SettingError("model.name", "the network has no weights to train.")
    return network


def build_head(config: Config, features: int, preprocessing: Preprocessing, streams: RandomStreams) -> nn.Sequential:
    """Return the last layer of a frozen backbone as a network of its own, which takes the backbone's features."""
    with torch.random.fork_rng([]):
        head = nn.Sequential(
            _architecture(config, preprocessing, streams).dropout(0), Head(features, preprocessing.outputs)
        )
    initialize(head, torch.Generator().manual_seed(key(config.seed, "weights")))
    if is_calibrated(config, preprocessing):
        head.add_module("calibrate", Calibrate(preprocessing.outputs))
    return head


def is_calibrated(config: Config, preprocessing: Preprocessing) -> bool:
    """Return whether the network ends in a `Calibrate` layer."""
    return bool(config.train.calibrate) and 0 < len(preprocessing.classes) <= MAX_DENSE_CLASSES


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def own_regularizers(config: Config, preprocessing: Preprocessing) -> dict[str, float | bool]:
    """Return the regularizers that are layers of the user's own network, with their strengths."""
    if not config.model.file:
        return {}
    with torch.random.fork_rng([]):
        architecture = _architecture(config, preprocessing, RandomStreams(config.seed))
        return find_regularizers(create_foreign_network(config.model, architecture, download=False))


def load_weights(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load saved weights. Raises RuntimeError if they are another network's."""
    tensors = dict(tensors)
    # Format 1 took the probabilities of a user's network for logits, and its runs keep their predictions.
    for name, child in list(network.named_children()):
        if isinstance(child, OutputAdapter) and f"{name}.was_used" not in tensors:
            network.add_module(name, nn.Identity())
    # Format 1 added dropout to a user's or timm's network by wrapping one layer in a Sequential, a lone layer in two.
    for name in network.state_dict().keys() - tensors.keys():
        layer, _, tensor = name.rpartition(".")
        for stored in {f"{layer}.1.{tensor}", f"{layer}.0.1.{tensor}"} & tensors.keys():
            tensors[name] = tensors.pop(stored)
    network.load_state_dict(tensors)


def weights_of(network: nn.Module) -> list[nn.Parameter]:
    """Return what penalties and decay act on: trained matrices and kernels, but no bias, norm parameter or token."""
    found = {
        id(parameter): parameter
        for layer in network.modules()
        if "Norm" not in type(layer).__name__
        for name, parameter in layer.named_parameters(recurse=False)
        if parameter.requires_grad and parameter.ndim > 1 and not any(part in name for part in NOT_WEIGHTS)
    }
    return list(found.values())


def hidden_weights(network: nn.Module, shape: tuple[int, ...]) -> list[nn.Parameter]:
    """Return the weights of all layers but the first and the last."""
    first, last = first_and_last_layers(network, shape)
    first = [layer for layer in network.children() if isinstance(layer, TableEmbedding)] or first
    outer = {id(parameter) for layer in first + last for parameter in layer.parameters()}
    return [weight for weight in weights_of(network) if id(weight) not in outer]


def require_memory(needed: int) -> None:
    if needed > (limit := memory()):
        raise SettingError(
            "model",
            f"training this needs over {needed / 1e9:,.0f} GB of memory, and the limit here is {limit / 1e9:,.0f} GB. "
            "Lower model.width, model.depth, train.batch_size or data.image_size.",
        )


def _architecture(config: Config, preprocessing: Preprocessing, streams: RandomStreams) -> Architecture:
    slots, model = Slots(), config.model
    for regularizer in config.active_regularizers:
        slots = regularizer.slots(slots)
    return Architecture(
        shape=preprocessing.shape,
        outputs=preprocessing.outputs,
        width=model.width or 0,
        depth=model.depth or 0,
        slots=slots,
        streams=streams,
        bins=model.bins or 0,
        convolutions=model.convolutions or 1,
        stride=model.stride or 1,
        columns=ColumnLayout.of(preprocessing) if model.name == "tabular" else None,
    )
