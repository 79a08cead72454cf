"""Checking an accelerator against the CPU.

Some builds of torch list a device that they cannot run, such as a CUDA card that is too old or too new for them. Others
run and give wrong numbers, as batch norm on channels-last images did on Apple's GPUs before torch 2.13.
"""

from functools import cache

import torch
from torch import Tensor, nn

from regcli.config.training import Train
from regcli.engine.batches import Batch
from regcli.engine.losses import cross_entropy
from regcli.engine.optimizers import Optimizer
from regcli.engine.state import TrainState
from regcli.engine.step import loss_and_gradients
from regcli.errors import first_line
from regcli.models.layers import Dropout, FlattenPixels
from regcli.seeds import RandomStreams

TOLERANCE = 0.05  # of each tensor's norm, which allows for TF32


@cache
def why_unusable(device: str) -> str | None:
    """Return what goes wrong in a tiny training step on the device, or None if it agrees with the CPU."""
    try:
        results = tiny_step(device)
    except Exception as error:  # each backend raises its own kinds
        return f"fails on a small test network ({first_line(error)})"
    for found, expected in zip(results, tiny_step("cpu")):
        if not (found - expected).norm() <= TOLERANCE * expected.norm():
            return "gives other results than the CPU on a small test network"
    return None


def tiny_step(device: str) -> list[Tensor]:
    """Return the loss, the gradients and the updated weights of one step of a small convolutional network."""
    streams = RandomStreams(0, device)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        layers = [nn.Conv2d(3, 8, 3, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(8), nn.ReLU(), FlattenPixels()]
        model = nn.Sequential(*layers, nn.Linear(8 * 3 * 3, 4)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    parameters = list(model.parameters())
    optimizer = Optimizer(Train(), parameters, [False] * len(parameters))
    x = streams.uniform("x", -1, 1, 16, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    batch = Batch(x, streams.uniform("y", -3, 3, 16, 4).softmax(1))

    with torch.enable_grad():
        loss, gradients = loss_and_gradients(TrainState.create(model, optimizer, cross_entropy, []), batch)
    with torch.no_grad():
        optimizer.update(gradients, x.new_tensor(0.01), x.new_tensor(0.0), torch.float32)
    kept = Dropout(0.5, streams, "dropout")(x.new_ones(100_000)).mean()  # masks differ between devices, but not this
    return [tensor.detach().cpu() for tensor in (loss, kept, *gradients, *parameters)]
