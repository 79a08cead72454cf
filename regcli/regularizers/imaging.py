"""Changes to a batch of images, with separate parameters for each image.

Images are (batch, channels, height, width), from 0 to 1. Pairs of numbers are (x, y). No input is changed.
"""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

CACHED_VALUES = 1 << 18  # that fit in one core's cache


def affine(
    aspect: float,
    mirror: Tensor,
    degrees: Tensor,
    shift: Tensor,
    zoom: Tensor,
    window_size: Tensor,
    window_centre: Tensor,
) -> Tensor:
    """Return (batch, 2, 3) maps from output to input that crop, mirror, zoom, turn anticlockwise and shift."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    # Both sides run from -1 to 1, so without `aspect` a turn would shear an image that is not square.
    turn = torch.stack([cos, -sin / aspect, sin * aspect, cos], 1).view(-1, 2, 2)
    linear = (window_size * (1 - 2 * mirror.float()) / zoom[:, None])[:, :, None] * turn
    offset = (2 * window_centre - 1)[:, :, None] - linear @ (2 * shift)[:, :, None]
    return torch.cat([linear, offset], 2)


def warp(
    x: Tensor, maps: Tensor, outside: str = "border", side: int | None = None, bend: Tensor | None = None
) -> Tensor:
    """Resample once, bilinearly, by (batch, 2, 3) affine or (batch, 3, 3) perspective maps, plus any `bend`.

    By default edge pixels are repeated, since reflecting would mirror digits and text.
    """
    height, width = (side, side) if side else x.shape[2:]
    columns, rows = 2 * _centres(width, x) - 1, 2 * _centres(height, x) - 1
    points = torch.stack([columns.repeat(height), rows.repeat_interleave(width), x.new_ones(height * width)])

    def warp_part(some: slice) -> Tensor:
        grid = (maps[some].flatten(0, 1) @ points).view(-1, maps.shape[1], height, width)  # F.affine_grid is slower
        grid = grid if maps.shape[1] == 2 else grid[:, :2] / grid[:, 2:]
        grid = grid if bend is None else grid + bend[some]
        return F.grid_sample(x[some].contiguous(), grid.permute(0, 2, 3, 1), padding_mode=outside, align_corners=False)

    # Reading pixels out of order takes half as long when they were just copied, and so are in the CPU's cache.
    step = max(1, CACHED_VALUES // x[0].numel()) * torch.get_num_threads()
    if x.device.type != "cpu" or len(x) <= 2 * step:
        return warp_part(slice(None))
    return torch.cat([warp_part(slice(start, start + step)) for start in range(0, len(x), step)])


def brightness(x: Tensor, factor: Tensor) -> Tensor:
    return (x * _each(factor)).clamp_(0, 1)


def contrast(x: Tensor, factor: Tensor) -> Tensor:
    mean = grey(x.mean((2, 3), keepdim=True))
    return (x * _each(factor)).add_(mean * (1 - _each(factor))).clamp_(0, 1)


def saturation(x: Tensor, factor: Tensor) -> Tensor:
    return (x * _each(factor)).add_(grey(x) * (1 - _each(factor))).clamp_(0, 1)


def hue(x: Tensor, turn: Tensor) -> Tensor:
    """Add `turn`, a share of the colour wheel, to the H of HSV."""
    red, green, blue = x.split(1, 1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    sixths = torch.where(
        value == red, green - blue, torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    ) / chroma.clamp_min(1e-12)
    place = sixths + (6 * _each(turn) + x.new_tensor([5, 3, 1]).view(1, 3, 1, 1))
    place = place - 6 * (place / 6).floor()
    return value - chroma * place.minimum(4 - place).clamp_(0, 1)


def gamma(x: Tensor, power: Tensor) -> Tensor:
    return x.clamp_min(0) ** _each(power)


def blur(x: Tensor, sigma: Tensor) -> Tensor:
    """Apply a Gaussian blur with a (batch, 2) σ in pixels. At the edges it averages only what is inside."""

    def weights(pixels: int, sigma: Tensor) -> Tensor:
        distances = torch.arange(1 - pixels, pixels, device=x.device)
        kernel = (-0.5 * (distances / sigma.clamp_min(1e-3)[:, None]) ** 2).clamp_(min=-30).exp_()  # never denormal
        rows = kernel.unfold(1, pixels, 1).flip(1)
        return rows.div_(rows.sum(2, keepdim=True))

    count, channels, height, width = x.shape
    # The channels are folded into the sides that a product leaves alone, so that each image takes two large products.
    x = weights(height, sigma[:, 1]) @ x.transpose(1, 2).reshape(count, height, channels * width)
    x = x.view(count, height * channels, width) @ weights(width, sigma[:, 0]).mT
    return x.view(count, height, channels, width).transpose(1, 2)


def median_blur(x: Tensor, chosen: Tensor) -> Tensor:
    """Apply a 3x3 median filter to the chosen images."""
    if not x.is_cpu:  # picking the images out would wait for the device
        return _median_of_nine(x).where(_each(chosen), x)
    filtered = x.clone()
    for indices in chosen.nonzero()[:, 0].split(max(1, CACHED_VALUES // (4 * x[0].numel()))):
        filtered[indices] = _median_of_nine(x[indices])
    return filtered


def _median_of_nine(x: Tensor) -> Tensor:
    """Sort each column of three. The result is the median of the largest low, the median middle and the least high."""

    def median(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
        return a.minimum(b).maximum(a.maximum(b).minimum(c))

    padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
    column = padded[:, :, :-2], padded[:, :, 1:-1], padded[:, :, 2:]
    lows, middles, highs = (
        (values[..., :-2], values[..., 1:-1], values[..., 2:])
        for values in (reduce(torch.minimum, column), median(*column), reduce(torch.maximum, column))
    )
    return median(reduce(torch.maximum, lows), median(*middles), reduce(torch.minimum, highs))


def noise(x: Tensor, sigma: float | Tensor, generator: torch.Generator) -> Tensor:
    """Add noise to images, or to (batch, features) rows, which are not clipped."""
    noisy = torch.randn(x.shape, generator=generator, device=x.device).mul_(sigma).add_(x)
    return noisy.clamp_(0, 1) if x.ndim == 4 else noisy


def erase(x: Tensor, area: Tensor, aspect: Tensor, place: Tensor) -> Tensor:
    """Fill a box with mid-grey. `place` runs from 0 to 1 over the positions at which the whole box fits."""
    size = torch.cat([area * aspect, area / aspect], 1).sqrt()
    return x.masked_fill(boxes(x, size / 2 + place * (1 - size), size), 0.5)


def boxes(x: Tensor, centre: Tensor, size: Tensor) -> Tensor:
    """Return a (batch, 1, height, width) mask with one box for each image, given in shares of the sides."""
    columns = (_centres(x.shape[3], centre) - centre[:, :1]).abs() < size[:, :1] / 2
    rows = (_centres(x.shape[2], centre) - centre[:, 1:]).abs() < size[:, 1:] / 2
    return rows[:, None, :, None] & columns[:, None, None, :]


def grey(x: Tensor) -> Tensor:
    return x if x.shape[1] != 3 else 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]


def _centres(pixels: int, like: Tensor) -> Tensor:
    return (torch.arange(pixels, device=like.device) + 0.5) / pixels


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)
