"""Networks that others wrote: timm's and the user's own, with the regularizers that can apply to them."""

import contextlib
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from regcli.config.network_objects import find_network
from regcli.config.objects import is_in_memory
from regcli.config.training import NETWORKS, Model
from regcli.config.user_code import explain_errors, load_function
from regcli.errors import SettingError, UserError, first_line, suggest
from regcli.models.builtin import Architecture
from regcli.models.copies import copy_module, reset_weights
from regcli.models.layers import Dropout
from regcli.models.outputs import create_adapters
from regcli.models.surgery import Frozen, choose_dimensions, choose_memory_format, remove_regularizers, set_dropout
from regcli.models.tracing import blank_input, trial_pass
from regcli.store.preprocessing import Preprocessing


def build_foreign_layers(model: Model, spec: Architecture, classes: int, download: bool) -> list[nn.Module]:
    """Return a timm model or the user's own network, with the config's dropout and freezing applied.

    An adapter follows it if its output has another form than regcli's.
    """
    network = create_foreign_network(model, spec, download)
    remove_regularizers(network, model.strip or ())
    with torch.random.fork_rng([]), torch.no_grad():
        x = blank_input(spec.shape).clone(memory_format=torch.contiguous_format)
        if model.file:
            choose_dimensions(network, x)
        trial_pass(network, x)  # sizes lazy layers
        choose_memory_format(network, spec.shape)
        adapters = create_adapters(network, spec.shape, classes) if model.file else []
    if spec.slots.dropout:
        set_dropout(network, spec, use_own_layers=bool(model.file))
    return [Frozen(network, spec.shape, _last_stages(network, model)) if model.freeze else network, *adapters]


def create_foreign_network(model: Model, spec: Architecture, download: bool) -> nn.Module:
    """Return the network as its author's code builds it."""
    return _create_users_network(model, spec) if model.file else _create_timm_model(model, spec, download)


def with_published_normalization(name: str, preprocessing: Preprocessing) -> Preprocessing:
    """Return the preprocessing with the mean and standard deviation that the pretrained weights expect."""
    import timm

    published = timm.get_pretrained_cfg(name)
    if published is None or len(published.mean) != 3:
        return preprocessing
    channels = preprocessing.shape[2]
    mean, std = (
        list(values) if channels == 3 else [sum(values) / 3] * channels for values in (published.mean, published.std)
    )
    return preprocessing.model_copy(update={"mean": mean, "std": std})


def _create_timm_model(model: Model, spec: Architecture, download: bool) -> nn.Module:
    import timm

    name = str(model.name)
    if ":" in name or "/" in name or not timm.is_model(name):
        raise SettingError("model.name", f'unknown model "{name}". {suggest(name, [*NETWORKS, *timm.list_models()])}')
    options: dict[str, Any] = {"num_classes": spec.outputs, "in_chans": spec.shape[2]}
    if spec.slots.stochastic_depth:
        options["drop_path_rate"] = spec.slots.stochastic_depth
    try:
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = spec.shape[:2]
        with contextlib.redirect_stdout(sys.stderr):
            network = timm.create_model(name, pretrained=model.pretrained and download, **options)
    except Exception as error:  # timm and its hub client raise many kinds
        key = "regularizers.stochastic_depth" if "drop_path_rate" in str(error) else "model.name"
        if model.pretrained and download and _is_download_error(error):
            raise SettingError(
                "model.pretrained",
                f"the weights of {name} could not be downloaded from huggingface.co ({first_line(error)[:100]}). "
                "Connect to the internet once, or copy the folder ~/.cache/huggingface from a machine that has them. "
                "To train from scratch instead, run `regcli init DATA model.pretrained=false --force`.",
            ) from None
        raise SettingError(key, f"timm cannot provide {name} this way: {first_line(error)}") from None
    skips = [(path, layer) for path, layer in network.named_modules() if isinstance(layer, timm.layers.DropPath)]
    if spec.slots.stochastic_depth and (not skips or model.freeze):
        raise SettingError("regularizers.stochastic_depth", f"this has no effect: {name} has no trained block to skip.")
    for path, layer in skips:  # ours draws from a keyed stream
        network.set_submodule(path, Dropout(layer.drop_prob, spec.streams, f"depth {path}", whole=True))
    return network


def _is_download_error(error: Exception) -> bool:
    return isinstance(error, OSError) or any(
        kind.__module__.startswith(("huggingface_hub", "httpx")) for kind in type(error).__mro__
    )


def _last_stages(network: Any, model: Model) -> list[nn.Parameter]:
    """Return the parameters of the stages that `model.unfreeze` asks for, with all that comes after them."""
    if not model.unfreeze:
        return []
    from timm.models import group_parameters

    groups = group_parameters(network, network.group_matcher(coarse=True), return_values=True)
    stages = [groups[number] for number in sorted(groups)][:-1]  # the last group is the classifier
    if model.unfreeze > len(stages):
        raise SettingError("model.unfreeze", f"{model.name} has only {len(stages)} stages.")
    return [parameter for number in sorted(groups)[-1 - model.unfreeze :] for parameter in groups[number]]


def _create_users_network(model: Model, spec: Architecture) -> nn.Module:
    name = str(model.name)
    given = find_network(name) if is_in_memory(name) else None
    try:
        if given is None:
            return _call_user_function(load_function(name), str(model.file), name.rpartition(":")[2], spec)
        label = name.rpartition(":")[2].partition("-")[0]
        # A function's result is copied too, because it may hold layers that exist outside it, such as a backbone.
        built = given if isinstance(given, nn.Module) else _call_user_function(given, label, label, spec)
        with explain_errors(f"while {label} was copied"):
            network = copy_module(built)
            if built is given and not model.keep_weights:
                reset_weights(network)
        return network
    except UserError as error:
        raise SettingError("model.name", str(error)) from None


def _call_user_function(function: Callable[..., object], file: str, name: str, spec: Architecture) -> nn.Module:
    """Call the user's function. It may take any of `shape` (channels first), `inputs` and `outputs`, by name."""
    shape = (spec.shape[2], *spec.shape[:2]) if len(spec.shape) == 3 else spec.shape
    offered = {"shape": shape, "input_shape": shape, "inputs": math.prod(shape), "in_features": math.prod(shape)}
    offered |= {"outputs": spec.outputs, "num_classes": spec.outputs, "out_features": spec.outputs}
    signature = inspect.signature(function)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(f"{name} is {error}. It may take the arguments shape, inputs and outputs.") from None
    with explain_errors(file):
        network = function(**arguments)
    if not isinstance(network, nn.Module):
        raise UserError(f"{name} must return a torch.nn.Module, not {type(network).__name__}.")
    return network
