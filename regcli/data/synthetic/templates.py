"""Rendering photo-like images from drawings, in batches on the training device. Each factor has its own stream."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from regcli.data.synthetic.patterns import degrade, make_textures, rotated_grid, sample_uniform, smooth_noise
from regcli.data.synthetic.renderer import Look
from regcli.regularizers import imaging
from regcli.seeds import RandomStreams

PLAIN_SIZE = 0.8  # of the image's side
PLAIN_BACKGROUND = 0.5


class TemplateRenderer:
    def __init__(
        self,
        drawings: np.ndarray,
        labels: np.ndarray,
        backgrounds: np.ndarray | None,
        side: int,
        grey: bool,
        look: Look,
        device: str,
    ) -> None:
        self.side, self.grey, self.factors, self.held_out = side, grey, look.factors, look.held_out
        self.channels = 1 if self.grey else 3
        pixels = torch.tensor(drawings, device=device).permute(0, 3, 1, 2) / 255
        self.pixels = torch.cat([self._match_channels(pixels[:, :3]), pixels[:, 3:]], 1).contiguous()
        self.photos = None if backgrounds is None else torch.tensor(backgrounds, device=device)
        self.counts = np.bincount(labels)

    def render(self, numbers: np.ndarray, streams: RandomStreams) -> tuple[Tensor, np.ndarray]:
        factors, count = self.factors, len(numbers)
        labels = numbers % len(self.counts)
        chosen = np.cumsum(self.counts)[labels] - 1 - streams.host("drawing").integers(self.counts[labels])
        placed = imaging.warp(
            self.pixels[chosen],
            self._sample_placement(count, streams),
            "zeros",
            self.side,
            self._sample_bend(count, streams),
        )
        colour, alpha = placed[:, :-1], placed[:, -1:]
        x = torch.full_like(colour, PLAIN_BACKGROUND)
        if factors.textures:
            x = x.lerp(self._make_background(count, streams), factors.textures)
            colour = self._add_wear(colour, alpha, streams)
        for _ in range(3 if factors.distractors else 0):
            x = self._add_shape(x, streams, 0.7 * factors.distractors, 0.7)
        x = colour + x * (1 - alpha)
        if factors.distractors:  # small, so that the class can still be read
            x = self._add_shape(x, streams, 0.3 * factors.distractors, 0.2)
        if factors.lighting:
            x = self._apply_lighting(x, streams)
        if factors.noise:
            x = degrade(x, factors.noise, streams, 0.035)
        return (x.clamp(0, 1) * 255).round_().div_(255), labels

    def close(self) -> None:
        pass

    def _sample_placement(self, count: int, streams: RandomStreams) -> Tensor:
        """Return (batch, 3, 3) perspective maps from the image to the drawing."""
        camera, position = self.factors.camera * (1.25 if self.held_out else 1), self.factors.position
        stretch = streams.uniform("camera", -camera, camera, count, 2).mul(0.13).exp()
        maps = imaging.affine(
            aspect=1,
            mirror=torch.zeros_like(stretch),
            degrees=streams.uniform("camera", -camera, camera, count, 2).sum(1) * 9,
            shift=streams.uniform("position", -position, position, count, 2, 2).sum(2) * 0.06,
            zoom=PLAIN_SIZE * (1 + streams.uniform("position", -0.3 * position, 0.25 * position, count)),
            window_size=stretch,
            window_centre=torch.full_like(stretch, 0.5),
        )
        maps[:, 0] += maps[:, 1] * streams.uniform("camera", -0.12 * camera, 0.12 * camera, count, 1)  # shear
        tilt = streams.uniform("camera", -0.15 * camera, 0.15 * camera, count, 1, 2)
        return torch.cat([maps, F.pad(tilt, (0, 1), value=1)], 1)

    def _sample_bend(self, count: int, streams: RandomStreams) -> Tensor | None:
        """Return a gentle distortion, which also covers the ways in which a drawing differs from the real shape."""
        if not self.factors.camera:
            return None
        return smooth_noise(streams, "camera", count, 2, self.side, 6) * (0.045 * self.factors.camera)

    def _make_background(self, count: int, streams: RandomStreams) -> Tensor:
        made = self._match_channels(make_textures(streams, count, self.side, self.held_out))
        made = made + smooth_noise(streams, "textures", count, 1, self.side, 10) * sample_uniform(
            streams, "textures", 0, 0.3, count
        )
        if self.photos is None:
            return made.clamp_(0, 1)
        photos = self.photos[streams.host("photos").integers(len(self.photos), size=count)].permute(0, 3, 1, 2) / 255
        window = streams.uniform("photos", 0.3, 1, count, 1).expand(-1, 2)
        still = torch.zeros_like(window)
        centre = 0.5 + (1 - window) * streams.uniform("photos", -0.5, 0.5, count, 2)
        crops = imaging.warp(
            self._match_channels(photos),
            imaging.affine(1, still, still[:, 0], still, still[:, 0] + 1, window, centre),
            side=self.side,
        )
        return crops.where(streams.chance("photos", 0.7, count).view(-1, 1, 1, 1), made.clamp_(0, 1))

    def _add_wear(self, colour: Tensor, alpha: Tensor, streams: RandomStreams) -> Tensor:
        """Fade and soil the paint, and let its light or dark parts bleed. Hues stay, since they may mark a class."""
        count, strength = len(colour), self.factors.textures
        sign = sample_uniform(streams, "wear", -1, 1, count)
        neighbours = F.pad(colour * sign.sign(), (1, 1, 1, 1), mode="replicate")
        across = neighbours[..., :-2].maximum(neighbours[..., 2:])[:, :, 1:-1]
        down = neighbours[:, :, :-2].maximum(neighbours[:, :, 2:])[..., 1:-1]
        bled = across.maximum(down).maximum(neighbours[:, :, 1:-1, 1:-1]) * sign.sign()
        colour = colour.lerp(bled, sign.abs() * min(1, self.side / 80) * strength)
        # Inks differ: each channel has its own curve, which moves mid-tones and leaves black and white.
        colour = colour + colour * (alpha - colour) * sample_uniform(
            streams, "wear", -strength, strength, count, self.channels
        )
        dirt = (smooth_noise(streams, "wear", count, 1, self.side, 7) + 1) * sample_uniform(
            streams, "wear", 0, 0.25 * strength, count
        )
        return colour.lerp(alpha * sample_uniform(streams, "wear", 0, 1, count, self.channels), dirt)

    def _add_shape(self, x: Tensor, streams: RandomStreams, probability: float, largest: float) -> Tensor:
        """Draw a bar, box or ellipse of one colour over each image."""
        count, purpose = len(x), "distractors"
        along, across = (
            (
                (axis - sample_uniform(streams, purpose, -1, 1, count))
                / sample_uniform(streams, purpose, 0.03, largest, count)
            ).abs_()
            for axis in rotated_grid(streams, purpose, count, self.side)
        )
        distance = (along**2 + across**2).where(
            sample_uniform(streams, purpose, 0, 1, count) < 0.5, along.maximum(across)
        )
        cover = (4 - 4 * distance).clamp_(0, 1) * (sample_uniform(streams, purpose, 0, 1, count) < probability)
        return x.lerp(sample_uniform(streams, purpose, 0, 1, count, self.channels), cover)

    def _apply_lighting(self, x: Tensor, streams: RandomStreams) -> Tensor:
        count, strength = len(x), self.factors.lighting * (1.2 if self.held_out else 1)

        def sample(low: float, high: float, channels: int = 1) -> Tensor:
            return sample_uniform(streams, "lighting", low * strength, high * strength, count, channels)

        along, across = rotated_grid(streams, "lighting", count, self.side)
        edge = across + smooth_noise(streams, "lighting", count, 1, self.side, 5) - sample(-1, 1)
        shadow = (edge * 5).clamp_(0, 1) * sample(-0.9, 0.7).clamp_(min=0)
        x = x * (1 + along * sample(0, 0.35)) * (1 - shadow)
        x = x.lerp(x.mean((2, 3), keepdim=True), sample(-0.5, 0.6).clamp_(min=0))  # haze and glare
        x = x * (sample(-1.8, 0.6) + sample(-0.2, 0.2, self.channels)).exp()  # exposure and colour cast
        return imaging.gamma(x.clamp_(1e-4, 1), sample(-0.45, 0.45).exp())

    def _match_channels(self, x: Tensor) -> Tensor:
        return imaging.grey(x) if self.grey else x
