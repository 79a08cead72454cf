"""Regularizers that soften the targets. Class targets are probability vectors, so these compose freely."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from regcli.regularizers.base import Card, Problem, Regularizer
from regcli.settings import Range

if TYPE_CHECKING:
    from torch import Tensor

    from regcli.seeds import RandomStreams

NEEDS_CLASSES = {"": "it needs classes, and this is a regression"}
NEEDS_PARTNER = {"": "it combines the examples of a batch, so train.batch_size must be at least 2"}


class LabelSmoothing(Regularizer):
    card = Card(
        does="Moves a share ε of each label's probability evenly onto all classes.",
        helps="When the network is overconfident, or some labels are wrong.",
        usual="0.05 to 0.2",
        source="Szegedy et al. 2016",
    )
    search = Range(low=0.05, high=0.3, step=0.05, off=True)
    mild, excessive = 0.1, 0.5
    stackable = True

    share: float = Field(0.1, ge=0, lt=1, description="ε, the share that is moved.")

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        return NEEDS_CLASSES if problem.classification is False else {}

    def targets(self, y: Tensor) -> Tensor:
        return y * (1 - self.share) + self.share / y.shape[1]


class Mixup(Regularizer):
    card = Card(
        does="Blends each example and its target with another of its batch, by a share drawn from Beta(α, α).",
        helps="When labels are noisy or data is scarce; it needs more epochs.",
        usual="0.1 to 1",
        source="Zhang et al. 2018",
    )
    search = Range(low=0.1, high=1.6, factor=2, off=True)
    mild, excessive = 0.2, 2.0
    stackable = True

    alpha: float = Field(0.4, ge=0, description="α: the larger, the more evenly two examples are blended.")

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        return NEEDS_PARTNER if problem.batch_size < 2 else {}

    def mix(self, x: Tensor, y: Tensor, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        # The batch is already shuffled, so an example's neighbour is a random partner.
        share = streams.tensor(streams.host("mixup").beta(self.alpha, self.alpha, (len(x), 1)))
        return x.lerp(x.roll(1, 0), share.view(-1, *[1] * (x.ndim - 1))), y.lerp(y.roll(1, 0), share)


class CutMix(Regularizer):
    card = Card(
        does="Pastes a box from another image of the batch, and mixes the labels by the area of the box.",
        helps="On photos, in long runs, when the network leans on one part of the image.",
        usual="1",
        source="Yun et al. 2019",
    )
    search = Range(low=0.25, high=2, factor=2, off=True)
    stackable = True

    alpha: float = Field(1.0, ge=0, description="α: the box covers a share of the image drawn from Beta(α, α).")

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        if problem.images is False:
            return {"": "it needs images; use mixup on tables"}
        if problem.classification is False:
            return NEEDS_CLASSES
        return NEEDS_PARTNER if problem.batch_size < 2 else {}

    def mix(self, x: Tensor, y: Tensor, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        from regcli.regularizers.imaging import boxes

        side = streams.tensor(streams.host("cutmix").beta(self.alpha, self.alpha, (len(x), 1))).sqrt()
        inside = boxes(x, centre=streams.uniform("cutmix", 0, 1, len(x), 2), size=side.expand(-1, 2))
        share = inside.float().mean((2, 3))  # counted, because a box may reach over the edge
        return x.roll(1, 0).where(inside, x), y.lerp(y.roll(1, 0), share)
