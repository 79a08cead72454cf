"""The worlds from which images are synthesized. Each imports its renderer on use, because that loads torch."""

from dataclasses import dataclass

import numpy as np

from regcli.data.synthetic.mjcf import Mjcf
from regcli.data.synthetic.renderer import Look, Renderer

__all__ = ["Drawings", "Look", "Renderer", "Scene"]


@dataclass(frozen=True, eq=False)
class Drawings:
    side: int
    grey: bool
    pixels: np.ndarray  # (drawings, height, width, 4) bytes, with the colour multiplied by alpha
    labels: np.ndarray  # ascending class numbers
    backgrounds: np.ndarray | None

    def renderer(self, look: Look, device: str = "cpu") -> Renderer:
        from regcli.data.synthetic.templates import TemplateRenderer

        return TemplateRenderer(self.pixels, self.labels, self.backgrounds, self.side, self.grey, look, device)


@dataclass(frozen=True, eq=False)
class Scene:
    side: int
    grey: bool
    mjcf: Mjcf

    def renderer(self, look: Look, device: str = "cpu") -> Renderer:
        from regcli.data.synthetic.simulator import SceneRenderer

        return SceneRenderer(self.mjcf, self.side, self.grey, look)
