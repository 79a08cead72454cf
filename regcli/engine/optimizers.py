"""The optimizers and the learning-rate schedule.

These call torch's optimizers as functions, because the `torch.optim` classes would add over a second of imports to
every run and more overhead to every step. No optimizer decays weights: that is a regularizer.
"""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from regcli.config.training import Train
from regcli.engine.threads import parallel_map

MUON_MOMENTUM = 0.95
# The cost of orthogonalizing grows with the square of a matrix's shorter side, so longer sides are cut into blocks.
MUON_BLOCK = 256


def lr_factor(train: Train, step: int, total_steps: int) -> float:
    """Return the share of the peak learning rate at a step, which is counted from 0."""
    warmup_steps = int((train.warmup or 0) * total_steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    if train.schedule == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    return 1 - progress if train.schedule == "linear" else 1.0


class Optimizer:
    """SGD, Adam or Muon. Muon updates the parameters that `is_hidden` marks, and leaves the others to Adam."""

    def __init__(self, train: Train, parameters: list[Tensor], is_hidden: list[bool]) -> None:
        self.train, self.parameters, self.is_hidden = train, parameters, is_hidden
        uses_sgd = train.optimizer == "sgd"
        self.muon_indices = [index for index, hidden in enumerate(is_hidden) if hidden]
        self.adam_indices = [index for index, hidden in enumerate(is_hidden) if not hidden and not uses_sgd]
        self.momenta = [torch.zeros_like(p) for p in parameters] if train.momentum or not uses_sgd else []
        self.variances = [torch.zeros_like(parameters[index]) for index in self.adam_indices]
        # Adam wants a step count for each parameter. They are views of one tensor, so that one copy sets them all.
        self._step_counts = torch.zeros(len(self.adam_indices), device=parameters[0].device)
        self._step_count_views = list(self._step_counts.unbind())

    def tensors(self) -> dict[str, Tensor]:
        """Return the optimizer's state by name."""
        momenta = {f"momentum.{index}": momentum for index, momentum in enumerate(self.momenta)}
        return momenta | {f"variance.{index}": variance for index, variance in enumerate(self.variances)}

    def update(self, gradients: list[Tensor], lr: Tensor, step: Tensor, precision: torch.dtype) -> None:
        self.descend(self.parameters, gradients, lr, step, precision)

    def descend(
        self, tensors: list[Tensor], gradients: list[Tensor], lr: Tensor, step: Tensor, precision: torch.dtype
    ) -> None:
        """Add one update to `tensors`, which are shaped like the parameters."""
        # The fused kernels walk memory in order, so each gradient must have its parameter's memory layout.
        gradients = [
            g if g.stride() == t.stride() else torch.empty_like(t).copy_(g) for g, t in zip(gradients, tensors)
        ]
        if self.train.optimizer == "sgd":
            sgd(tensors, gradients, list(self.momenta), fused=True, lr=lr, momentum=self.train.momentum,
                weight_decay=0, dampening=0, nesterov=False, maximize=False)  # fmt: skip
            return

        def for_adam(values: list[Tensor]) -> list[Tensor]:
            return [values[index] for index in self.adam_indices]

        self._step_counts.copy_(step)
        adam(for_adam(tensors), for_adam(gradients), for_adam(self.momenta), self.variances, [], self._step_count_views,
             fused=True, lr=lr, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False,
             maximize=False)  # fmt: skip

        def update_hidden(index: int) -> None:
            self._muon(tensors[index], gradients[index], self.momenta[index], lr, precision)

        list(parallel_map(update_hidden, reversed(self.muon_indices)))  # The last layers take longest.

    def as_matrix(self, weight: Tensor) -> Tensor:
        """Return a weight tensor as the matrix that Muon orthogonalizes."""
        return weight.flatten(1)

    def _muon(self, weight: Tensor, gradient: Tensor, momentum: Tensor, lr: Tensor, precision: torch.dtype) -> None:
        """Apply Nesterov momentum, orthogonalized (Jordan et al. 2024) and scaled to Adam's size (Liu et al. 2025)."""
        update = gradient.lerp(momentum.lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
        if update.ndim == 4:  # kernels are stored channels-last, and flatten in that order without a copy
            weight, update = weight.permute(0, 2, 3, 1), update.permute(0, 2, 3, 1)
        matrix = self.as_matrix(update)
        scale = 0.2 * math.sqrt(max(matrix.shape[-2:]))
        weight.addcmul_(orthogonalize(matrix.to(precision)).reshape(weight.shape), lr, value=-scale)


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return the matrix after five Newton-Schulz steps, which bring every singular value near 1 (in each block)."""
    tall = matrix.shape[-2] > matrix.shape[-1]
    x = matrix.mT if tall else matrix
    shape, blocks = x.shape, _count_blocks(x.shape[-2])
    if blocks > 1:
        x = x.reshape(-1, shape[-2] // blocks, shape[-1])
    x = x / x.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-7)
    multiply_add = torch.addmm if x.ndim == 2 else torch.baddbmm
    if x.dtype == torch.float32 and x.shape[-1] >= 4 * x.shape[-2]:
        # Each step multiplies x by a square matrix. For a wide x it is cheaper to multiply those with each other.
        gram, product = x @ x.mT, None
        for step in range(5):
            factor = multiply_add(gram, gram, gram, beta=-4.775, alpha=2.0315)
            factor.diagonal(dim1=-2, dim2=-1).add_(3.4445)
            product = factor if product is None else factor @ product
            gram = factor @ gram @ factor if step < 4 else gram
        x = product @ x
    else:
        for _ in range(5):
            gram = x @ x.mT
            x = multiply_add(x, multiply_add(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.view(shape).mT if tall else x.view(shape)


def _count_blocks(rows: int) -> int:
    """Return the fewest equal blocks of at most MUON_BLOCK rows, or 1 if the rows do not divide into large ones."""
    fewest = math.ceil(rows / MUON_BLOCK)
    return next((blocks for blocks in range(fewest, 2 * fewest + 1) if rows % blocks == 0), 1)
