"""Procedural textures, and what a cheap camera does to an image. Both renderers use them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from regcli.regularizers import imaging
from regcli.seeds import RandomStreams


def grid(side: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Return x and y from -1 to 1, shaped to broadcast against (batch, channels, side, side)."""
    line = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    return line.view(1, 1, 1, -1), line.view(1, 1, -1, 1)


def sample_uniform(
    streams: RandomStreams, purpose: str, low: float, high: float, count: int, channels: int = 1
) -> Tensor:
    return streams.uniform(purpose, low, high, count, channels, 1, 1)


def smooth_noise(streams: RandomStreams, purpose: str, count: int, channels: int, side: int, cells: int) -> Tensor:
    """Return smooth noise from -1 to 1, with `cells` bumps along each side."""
    coarse = streams.uniform(purpose, -1, 1, count * channels, cells, cells)
    spread = F.interpolate(torch.eye(cells, device=coarse.device)[None], side, mode="linear", align_corners=True)[0]
    return (spread.T @ coarse @ spread).view(count, channels, side, side)


def rotated_grid(streams: RandomStreams, purpose: str, count: int, side: int) -> tuple[Tensor, Tensor]:
    """Return the two coordinates of a plane that is rotated at random."""
    angle, (x, y) = sample_uniform(streams, purpose, 0, 2 * math.pi, count), grid(side, streams.device)
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def make_textures(streams: RandomStreams, count: int, side: int, held_out: bool) -> Tensor:
    """Return images of two random colours, mixed by a pattern of a random family.

    Training has plain, gradient, checker, cloud and patch families; the held-out look has stripes, waves and rings.
    """
    along, across = rotated_grid(streams, "textures", count, side)
    frequency = sample_uniform(streams, "textures", 3, 14, count)
    phase = sample_uniform(streams, "textures", 0, 2 * math.pi, count)
    first, second = (along * frequency + phase).sin(), (across * frequency + phase).sin()
    if held_out:
        families = [
            (first > 0).float(),
            (along * frequency + 2 * second).sin() / 2 + 0.5,
            ((along**2 + across**2).sqrt() * frequency).sin() / 2 + 0.5,
        ]
    else:
        large, small = (smooth_noise(streams, "textures", count, 1, side, cells) for cells in (4, 12))
        families = [
            torch.zeros_like(along),
            along / 3 + 0.5,
            (first * second > 0).float(),
            (large + small) / 3 + 0.5,
            (large + small / 2 > 0).float(),
        ]
    family = torch.from_numpy(streams.host("textures").integers(len(families), size=count)).to(along.device)
    mixture = torch.stack(families)[family, torch.arange(count, device=along.device)].clamp_(0, 1)
    one, other = (sample_uniform(streams, "textures", 0, 1, count, 3) for _ in range(2))
    return one + mixture * ((other - one) * sample_uniform(streams, "textures", 0.2, 1, count))


def degrade(x: Tensor, strength: float, streams: RandomStreams, max_blur: float) -> Tensor:
    """Add blur, motion, low resolution and sensor noise. `max_blur` is the largest blur as a share of the side."""
    count, side, largest = len(x), x.shape[3], strength * max_blur * x.shape[3]
    # Most images get little of each, as most photos do. Unequal blur along the two axes is motion.
    sigma = largest * streams.uniform("sensor", 0, 1, count, 1) * streams.uniform("sensor", 0.4, 1.2, count, 2)
    x = imaging.blur(x, sigma)
    coarse = F.interpolate(x, max(2, round(side * (1 - 0.4 * strength))), mode="bilinear")
    x = F.interpolate(coarse, side, mode="bilinear").where(streams.chance("sensor", 0.3, count).view(-1, 1, 1, 1), x)
    contrast = (x - x.mean((1, 2, 3), keepdim=True)).square_().mean((1, 2, 3), keepdim=True).sqrt()  # `std` is slower
    level = contrast * sample_uniform(streams, "sensor", 0, 0.5 * strength**0.5, count) ** 2
    return imaging.noise(x, level, streams.generator("sensor"))
