"""Regularizers that keep the weights small. Biases and norm parameters are never among the weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from regcli.regularizers.base import Card, Regularizer
from regcli.settings import Range

if TYPE_CHECKING:
    from torch import Tensor


class L1(Regularizer):
    card = Card(
        does="Adds λ·Σ|w| to the mean loss, which drives many weights to about zero.",
        helps="When only a few of many inputs matter.",
        usual="1e-6 to 1e-3",
        source="Tibshirani 1996",
    )
    search = Range(low=1e-6, high=1e-2, factor=10, off=True)
    mild, excessive = 1e-5, 3e-3
    stackable = True

    strength: float = Field(1e-4, ge=0, description="λ, the strength.")

    def penalty(self, weight: Tensor) -> Tensor:
        from regcli.regularizers.norms import NormPenalty

        return NormPenalty.apply(weight, self.strength, 1)


class L2(Regularizer):
    card = Card(
        does="Adds λ·Σw² to the mean loss, which favours smooth functions.",
        helps="When the weights keep growing while the validation loss rises.",
        usual="1e-5 to 1e-2",
        source="Hoerl and Kennard 1970",
    )
    search = Range(low=1e-6, high=1e-1, factor=10, off=True)
    mild, excessive = 1e-4, 2e-2
    stackable = True

    strength: float = Field(1e-3, ge=0, description="λ, the strength.")

    def penalty(self, weight: Tensor) -> Tensor:
        from regcli.regularizers.norms import NormPenalty

        return NormPenalty.apply(weight, self.strength, 2)


class WeightDecay(Regularizer):
    card = Card(
        does="Shrinks each weight by learning rate·λ·w at every step. Under plain SGD that equals l2 at λ/2.",
        helps="With AdamW and Muon, where it acts evenly on all weights and l2 does not.",
        usual="0.01 to 1 with AdamW or Muon; 1e-4 to 1e-2 with SGD",
        source="Loshchilov and Hutter 2019",
    )
    search = Range(low=1e-3, high=1, factor=10, off=True)
    mild, excessive = 0.05, 2.0
    stackable = True

    strength: float = Field(0.05, ge=0, description="λ, the strength.")

    def milder_strength(self, optimizer: str) -> float | None:
        if optimizer != "sgd":
            return super().milder_strength(optimizer)
        return 5e-4 if self.strength > 0.04 else None  # the decay grows with SGD's much higher learning rate

    def shrink(self, lr: Tensor) -> Tensor:
        return 1 - lr * self.strength


class MaxNorm(Regularizer):
    card = Card(
        does="After each step, scales down any unit whose incoming weights are longer than the limit.",
        helps="With dropout and a high learning rate.",
        usual="1 to 4",
        source="Srivastava et al. 2014",
    )
    search = Range(low=0.5, high=4, factor=2, off=True)
    stackable = True

    limit: float = Field(
        2.0, ge=0, description="The largest Euclidean norm of one unit's incoming weights; 0 for none."
    )

    def project(self, weight: Tensor) -> Tensor:
        return weight.renorm(2, 0, self.limit)
