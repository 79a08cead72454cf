"""What a renderer is given, and what it gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from regcli.regularizers.randomization import DomainRandomization

if TYPE_CHECKING:
    from torch import Tensor

    from regcli.seeds import RandomStreams

RENDERING = 1  # raise with any change to what the renderers draw


@dataclass(frozen=True)
class Look:
    """How images vary. The held-out look has texture families, light and camera that no strength ever trains on."""

    factors: DomainRandomization
    held_out: bool = False


HELD_OUT = Look(DomainRandomization.model_validate(True), held_out=True)


class Renderer(Protocol):
    def render(self, numbers: np.ndarray, streams: RandomStreams) -> tuple[Tensor, np.ndarray]:
        """An image from 0 to 1 for each number, with its class number or its (x, y) in centimetres."""

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class Drawings:
    side: int
    grey: bool
    pixels: np.ndarray  # (drawings, height, width, 4) bytes, with the colour multiplied by alpha
    labels: np.ndarray  # ascending class numbers
    backgrounds: np.ndarray | None

    def renderer(self, look: Look, device: str = "cpu") -> Renderer:
        from regcli.data.synthetic.templates import TemplateRenderer

        return TemplateRenderer(self, look, device)


@dataclass(frozen=True, eq=False)
class Scene:
    side: int
    grey: bool
    file: str
    text: str  # for a cluster node that lacks the file
    body: str
    camera: str
    reach: float  # centimetres

    def renderer(self, look: Look, device: str = "cpu") -> Renderer:
        from regcli.data.synthetic.simulator import SceneRenderer

        return SceneRenderer(self, look)
