"""Networks that others wrote: timm's and the user's own, fitted with the slots that can apply."""

import contextlib
import importlib.util
import inspect
import math
import sys
import traceback
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from regcli.config.schema import NETWORKS, Model
from regcli.errors import SettingError, suggest
from regcli.models.builtin import Plan
from regcli.models.layers import Dropout
from regcli.store.preprocessing import Preprocessing


class Frozen(nn.Module):
    """Trains only the last layer. The rest stays in evaluation mode, so its batch-norm statistics hold too."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        network.get_submodule(_last_layer(network, "model.freeze")).requires_grad_(True)

    def train(self, mode: bool = True) -> "Frozen":
        super().train(False)
        for layer in self.modules():
            layer.training = mode and (layer is self or isinstance(layer, Dropout))
        return self

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)


def foreign_network(model: Model, plan: Plan, download: bool) -> nn.Module:
    network = _users(model, plan) if model.file else _timms(model, plan, download)
    if plan.slots.dropout:
        network = nn.Sequential(network) if isinstance(network, nn.Linear) else network
        parent, _, name = _last_layer(network, "regularizers.dropout").rpartition(".")
        holder = network.get_submodule(parent)
        setattr(holder, name, nn.Sequential(plan.dropout(0), getattr(holder, name)))
    return Frozen(network) if model.freeze else network


def with_own_normalization(name: str, preprocessing: Preprocessing) -> Preprocessing:
    """Pretrained weights expect inputs scaled as theirs were."""
    import timm

    published = timm.get_pretrained_cfg(name)
    if published is None or len(published.mean) != 3:
        return preprocessing
    channels = preprocessing.shape[2]
    mean, std = (
        list(values) if channels == 3 else [sum(values) / 3] * channels for values in (published.mean, published.std)
    )
    return preprocessing.model_copy(update={"mean": mean, "std": std})


def _timms(model: Model, plan: Plan, download: bool) -> nn.Module:
    import timm

    name = str(model.name)
    if ":" in name or "/" in name or not timm.is_model(name):
        raise SettingError("model.name", f'unknown model "{name}". {suggest(name, [*NETWORKS, *timm.list_models()])}')
    options: dict[str, Any] = {"num_classes": plan.outputs, "in_chans": plan.shape[2]}
    if plan.slots.stochastic_depth:
        options["drop_path_rate"] = plan.slots.stochastic_depth
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = plan.shape[:2]
        with contextlib.redirect_stdout(sys.stderr):
            network = timm.create_model(name, pretrained=model.pretrained and download, **options)
    except Exception as error:  # timm and its hub client raise many kinds
        key = "regularizers.stochastic_depth" if "drop_path_rate" in str(error) else "model.name"
        raise SettingError(key, f"timm cannot provide {name} this way: {str(error).splitlines()[0][:200]}") from None
    skips = [(path, layer) for path, layer in network.named_modules() if isinstance(layer, timm.layers.DropPath)]
    if plan.slots.stochastic_depth and (not skips or model.freeze):
        raise SettingError("regularizers.stochastic_depth", f"this has no effect: {name} has no trained block to skip.")
    for path, layer in skips:  # ours draws from a keyed stream
        network.set_submodule(path, Dropout(layer.drop_prob, plan.streams, f"depth {path}", whole=True))
    return network


def _users(model: Model, plan: Plan) -> nn.Module:
    """The function may take any of `shape` (channels first), `inputs` (their number) and `outputs`, by name."""
    file, name = Path(str(model.file)), str(model.name).rpartition(":")[2]
    shape = (plan.shape[2], *plan.shape[:2]) if len(plan.shape) == 3 else plan.shape
    offered = {"shape": shape, "input_shape": shape, "inputs": math.prod(shape), "in_features": math.prod(shape)}
    offered |= {"outputs": plan.outputs, "num_classes": plan.outputs, "out_features": plan.outputs}
    spec = importlib.util.spec_from_loader("regcli_user_model", None, origin=str(file))
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(file)
    sys.path.insert(0, str(file.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
            if not callable(function := getattr(module, name, None)):
                defined = [key for key, value in vars(module).items() if callable(value)]
                raise SettingError("model.name", f'{file} defines no "{name}". {suggest(name, defined)}')
            wanted = inspect.signature(function).parameters
            network = function(**{key: value for key, value in offered.items() if key in wanted})
    except SettingError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{file}:{lines[-1]}" if lines else str(file)
        hint = "" if lines else " The function may take the arguments shape, inputs and outputs."
        raise SettingError("model.name", f"{place}: {type(error).__name__}: {error}.{hint}") from None
    finally:
        sys.path.remove(str(file.parent))
    if not isinstance(network, nn.Module):
        raise SettingError("model.name", f"{name} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def _last_layer(network: nn.Module, asker: str) -> str:
    layers = [path for path, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers:
        raise SettingError(asker, "this cannot apply: the network has no linear or convolution layer.")
    return layers[-1]
