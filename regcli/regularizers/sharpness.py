"""Sharpness-aware minimization."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from regcli.regularizers.base import Card, Regularizer
from regcli.settings import Range

if TYPE_CHECKING:
    from torch import Tensor


class Sam(Regularizer):
    card = Card(
        does="Sharpness-aware minimization: updates with the gradient at the worst weights within a distance ρ, "
        "which leads to flat minima. Each step takes twice as long.",
        helps="When labels are noisy, or a large network generalizes poorly at a low training loss.",
        usual="0.02 to 0.2",
        source="Foret et al. 2021",
    )
    search = Range(low=0.0125, high=0.4, factor=2, off=True)
    mild, excessive = 0.05, 2.0

    rho: float = Field(0.05, ge=0, description="ρ, the Euclidean distance by which all the parameters are moved.")

    def gradients(
        self, parameters: list[Tensor], gradients: list[Tensor], recompute: Callable[[], list[Tensor]]
    ) -> list[Tensor]:
        from torch.nn.utils import get_total_norm

        scale = self.rho / (get_total_norm(gradients) + 1e-12)
        originals = [parameter.clone() for parameter in parameters]
        for parameter, gradient in zip(parameters, gradients):
            parameter.addcmul_(gradient, scale)
        gradients = recompute()
        for parameter, original in zip(parameters, originals):
            parameter.copy_(original)
        return gradients
