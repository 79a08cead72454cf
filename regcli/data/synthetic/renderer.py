"""The interface of a renderer, and the look in which it draws."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from regcli.regularizers.randomization import DomainRandomization

if TYPE_CHECKING:
    from torch import Tensor

    from regcli.seeds import RandomStreams

RENDERING_VERSION = 1  # Raise this with any change to what the renderers draw.


@dataclass(frozen=True)
class Look:
    """How images vary. The held-out look has texture families, light and camera that no strength ever trains on."""

    factors: DomainRandomization
    held_out: bool = False


HELD_OUT = Look(DomainRandomization.model_validate(True), held_out=True)


class Renderer(Protocol):
    def render(self, numbers: np.ndarray, streams: RandomStreams) -> tuple[Tensor, np.ndarray]:
        """Return an image from 0 to 1 for each number, with its class number or its (x, y) in centimetres."""

    def close(self) -> None: ...
