"""What a trial pass through a network shows: whether it fits the data, what it costs, and which layers come last."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from regcli.errors import SettingError, first_line

LARGE_IMAGE_SIDE = 224


@dataclass(frozen=True)
class Cost:
    """The cost of one example's forward pass."""

    multiplications: int
    activations: int


def weight_layers(network: nn.Module) -> list[nn.Module]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d)]


def blank_input(shape: tuple[int, ...]) -> Tensor:
    """Return two examples of zeros. Images are in channels-last memory, as they are in training."""
    x = torch.zeros(2, *shape)
    return x.permute(0, 3, 1, 2) if len(shape) == 3 else x


@contextmanager
def keep_buffers(network: nn.Module) -> Iterator[None]:
    """Afterwards, put back the statistics that a pass in training mode has moved."""
    values = [buffer.clone() for buffer in network.buffers()]
    yield
    for buffer, value in zip(network.buffers(), values):
        buffer.detach().copy_(value)


def trial_pass(network: nn.Module, x: Tensor, training: bool = False) -> Any:
    """Return the network's output. If it fails, the error says why."""
    try:
        return network.train(training)(x)
    except Exception as error:
        problem = f"the network fails on input of shape {tuple(x.shape)}: {first_line(error).rstrip('.')}."
    is_small_image = x.ndim == 4 and x.shape[2] < LARGE_IMAGE_SIDE
    if is_small_image and accepts(network, blank_input((LARGE_IMAGE_SIDE, LARGE_IMAGE_SIDE, x.shape[1]))):
        problem += f" It works on images of {LARGE_IMAGE_SIDE} pixels, so raise data.image_size."
    raise SettingError("model.name", problem)


@torch.no_grad()
def measure_cost(network: nn.Sequential, shape: tuple[int, ...], outputs: int) -> Cost:
    """Count the work in the weight layers, and check the shape of the output.

    torch's own FLOP counter would add over a second of imports to every run.
    """
    multiplications = activations = 0

    def count(layer: Any, _: object, output: Tensor) -> None:
        nonlocal multiplications, activations
        multiplications += output.numel() * layer.weight[0].numel()
        activations += output.numel()

    with _watching(network, count):
        output = trial_pass(nn.Sequential(*network), blank_input(shape))  # one pass, even if mirrored
    if tuple(getattr(output, "shape", ())) != (2, outputs):
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise SettingError("model.name", f"for 2 examples the network must return shape (2, {outputs}), not {found}.")
    return Cost(multiplications // 2, activations // 2)


def require_size(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Raise SettingError unless the network takes the images with which progressive resizing starts."""
    if not accepts(network, blank_input(shape)):
        raise SettingError(
            "train.start_size", f"the network fails on images of {shape[0]}x{shape[1]} pixels. Raise or remove this."
        )


def first_and_last_layers(network: nn.Module, shape: tuple[int, ...]) -> tuple[list[nn.Module], list[nn.Module]]:
    """Return the weight layer that runs first, and those whose outputs reach the network's with no other in between.

    The order in which layers are registered says nothing about this, and a network may have several heads.
    """
    called: list[nn.Module] = []
    layer_of_node: dict[Any, nn.Module] = {}

    def record(layer: nn.Module, _: object, output: Tensor) -> None:
        called.append(layer)
        layer_of_node[output.grad_fn] = layer

    with torch.enable_grad(), _watching(network, record):
        output = trial_pass(network, blank_input(shape).requires_grad_().clone())
    pending, seen, last = [getattr(output, "grad_fn", None)], set(), []
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if node in layer_of_node:
            last.append(layer_of_node[node])
        else:
            pending += [earlier for earlier, _ in node.next_functions]
    return called[:1], [layer for layer in dict.fromkeys(called) if layer in last]


@contextmanager
def _watching(network: nn.Module, hook: Callable[..., None]) -> Iterator[None]:
    handles = [layer.register_forward_hook(hook) for layer in weight_layers(network)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@torch.no_grad()
def accepts(network: nn.Module, x: Tensor) -> bool:
    try:
        network.eval()(x)
    except Exception:
        return False
    return True
