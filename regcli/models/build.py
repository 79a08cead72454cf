"""From a config to an initialized network."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, nn

from regcli.config.schema import Config
from regcli.errors import SettingError
from regcli.models.builtin import BUILDERS, Plan, initialize
from regcli.models.foreign import foreign_network
from regcli.models.layers import Dropout, Mirrored
from regcli.regularizers.base import Slots
from regcli.resources import memory
from regcli.seeds import RandomStreams, key
from regcli.store.preprocessing import Preprocessing

BYTES_A_PARAMETER = 24  # the weight, its gradient, two optimizer moments, the best copy and a checkpoint


@dataclass(frozen=True)
class Cost:
    """Of one example's forward pass."""

    multiplications: int
    activations: int


def build_network(
    config: Config, preprocessing: Preprocessing, streams: RandomStreams, download: bool = True
) -> nn.Sequential:
    model = config.model
    slots = reduce(lambda slots, regularizer: regularizer.slots(slots), config.active_regularizers, Slots())
    plan = Plan(
        preprocessing.shape,
        preprocessing.outputs,
        model.width or 0,
        model.depth or 0,
        slots,
        streams,
        model.bins or 0,
        model.convolutions or 1,
    )
    input_dropout = Dropout(slots.input_dropout, streams, "input dropout")
    whole = Mirrored if model.mirror else nn.Sequential
    with torch.random.fork_rng([]):  # layers draw their default weights from the global generator
        torch.manual_seed(key(config.seed, "initialization"))
        if builder := BUILDERS.get(str(model.name)):
            with torch.device("meta"):
                require_memory(
                    sum(p.numel() for layer in builder(plan) for p in layer.parameters()) * BYTES_A_PARAMETER
                )
            network = whole(input_dropout, *builder(plan))
            initialize(network, torch.Generator().manual_seed(key(config.seed, "weights")))
        else:
            network = whole(input_dropout, foreign_network(model, plan, download))
    return network.to(memory_format=torch.channels_last)


def weights_of(network: nn.Module) -> list[nn.Parameter]:
    """What penalties and decay act on: trained matrices and kernels, but no bias, norm parameter or learnt token."""
    found = {
        id(parameter): parameter
        for layer in network.modules()
        if "Norm" not in type(layer).__name__
        for name, parameter in layer.named_parameters(recurse=False)
        if parameter.requires_grad
        and parameter.ndim > 1
        and not any(w in name for w in ("bias", "token", "embed", "gamma"))
    }
    return list(found.values())


@torch.no_grad()
def measure_cost(network: nn.Sequential, preprocessing: Preprocessing) -> Cost:
    """Try the network on blank input, which also shows whether it fits the data."""
    multiplications = activations = 0

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        nonlocal multiplications, activations
        multiplications += output.numel() * layer.get_parameter("weight")[0].numel()
        activations += output.numel()

    x = torch.zeros(2, *preprocessing.shape)
    x = x.permute(0, 3, 1, 2) if preprocessing.images else x
    hooks = [
        layer.register_forward_hook(count) for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    try:
        output = nn.Sequential.forward(network.eval(), x)
    except Exception as error:
        fix = " A larger data.image_size may help." if preprocessing.images else ""
        raise SettingError(
            "model.name", f"the network fails on input of shape {tuple(x.shape)}: {str(error).splitlines()[0]}.{fix}"
        ) from None
    finally:
        for hook in hooks:
            hook.remove()
    if (shape := tuple(getattr(output, "shape", ()))) != (2, preprocessing.outputs):
        raise SettingError(
            "model.name", f"for 2 examples the network must give shape (2, {preprocessing.outputs}), not {shape}."
        )
    if not weights_of(network):
        raise SettingError("model.name", "the network has no weights to train.")
    return Cost(multiplications // 2, activations // 2)


def require_memory(needed: int) -> None:
    if needed > (limit := memory()):
        raise SettingError(
            "model",
            f"training this needs over {needed / 1e9:,.0f} GB of memory, "
            f"and the limit is the machine's {limit / 1e9:,.0f} GB. "
            "Lower model.width, model.depth, train.batch_size or data.image_size.",
        )
