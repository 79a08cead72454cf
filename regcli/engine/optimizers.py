"""Update rules and the learning-rate schedule.

These call torch's fused kernels as functions. The `torch.optim` classes would add over a second
of imports to every run and more overhead to every step. No rule decays weights: that is a regularizer.
"""

import math

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from regcli.config.schema import Train

MUON_MOMENTUM = 0.95


def scheduled(train: Train, step: int, steps: int) -> float:
    """The share of the learning rate at `step`, counted from 0, of `steps`."""
    warmup = int((train.warmup or 0) * steps)
    if step < warmup:
        return (step + 1) / warmup
    progress = (step - warmup) / (steps - warmup)
    return {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[train.schedule]


class Optimizer:
    """`hidden` are the matrices that Muon takes; the first and last layers, biases and norms go to Adam."""

    def __init__(self, train: Train, parameters: list[Tensor], hidden: list[Tensor], stacked: bool) -> None:
        self.train, self.parameters, self.stacked = train, parameters, stacked
        is_hidden = [train.optimizer == "muon" and any(p is h for h in hidden) for p in parameters]
        self.by_muon = [n for n, flag in enumerate(is_hidden) if flag]
        self.by_adam = [n for n, flag in enumerate(is_hidden) if not flag and train.optimizer != "sgd"]
        keeps_momentum = train.optimizer != "sgd" or train.momentum
        self.momenta = [torch.zeros_like(p) for p in parameters] if keeps_momentum else []
        self.variances = [torch.zeros_like(parameters[n]) for n in self.by_adam]
        self._clock = torch.zeros((), device=parameters[0].device)
        self._moves = [torch.zeros_like(p) for p in parameters] if stacked else []

    def state(self) -> dict[str, Tensor]:
        return {f"momentum.{n}": m for n, m in enumerate(self.momenta)} | {
            f"variance.{n}": v for n, v in enumerate(self.variances)
        }

    def update(self, gradients: list[Tensor], rate: float | Tensor, step: int, precision: torch.dtype) -> None:
        if not isinstance(rate, Tensor):
            self._descend(self.parameters, gradients, rate, step, precision)
            return
        # The kernels take one rate. Every rule's move is proportional to it, so a stack scales the move at rate 1.
        torch._foreach_zero_(self._moves)
        self._descend(self._moves, gradients, 1.0, step, precision)
        rates = {3: rate, 2: rate[:, 0]}
        torch._foreach_addcmul_(self.parameters, self._moves, [rates[move.ndim] for move in self._moves])

    def _descend(
        self, moved: list[Tensor], gradients: list[Tensor], rate: float, step: int, precision: torch.dtype
    ) -> None:
        # The fused kernels walk memory in order, so each gradient must lie as its parameter does.
        gradients = [g if g.stride() == p.stride() else torch.empty_like(p).copy_(g) for g, p in zip(gradients, moved)]
        if self.train.optimizer == "sgd":
            sgd(moved, gradients, list(self.momenta), fused=True, lr=rate, momentum=self.train.momentum,
                weight_decay=0, dampening=0, nesterov=False, maximize=False)  # fmt: skip
            return
        self._clock.fill_(step + 1)
        parameters, adam_gradients, momenta = (
            [some[n] for n in self.by_adam] for some in (moved, gradients, self.momenta)
        )
        torch._fused_adam_(parameters, adam_gradients, momenta, self.variances, [], [self._clock] * len(parameters),
                           lr=rate, beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False,
                           maximize=False)  # fmt: skip
        for n in self.by_muon:
            self._muon(moved[n], gradients[n], self.momenta[n], rate, precision)

    def _muon(self, weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float, precision: torch.dtype) -> None:
        """Nesterov momentum, orthogonalized (Jordan et al. 2024), scaled to take Adam's rates (Liu et al. 2025)."""
        update = gradient.lerp(momentum.lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
        if kernel := update.ndim == 4:
            weight, update = weight.permute(0, 2, 3, 1), update.permute(0, 2, 3, 1)
        matrix = update.flatten(1) if kernel or not self.stacked else update
        weight.sub_(
            orthogonalized(matrix.to(precision)).reshape(weight.shape),
            alpha=rate * 0.2 * math.sqrt(max(matrix.shape[-2:])),
        )


def orthogonalized(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    tall = matrix.shape[-2] > matrix.shape[-1]
    x = matrix.mT if tall else matrix
    x = x / x.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-7)
    multiply_add = torch.addmm if x.ndim == 2 else torch.baddbmm
    for _ in range(5):
        gram = x @ x.mT
        x = multiply_add(x, multiply_add(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x
