"""The layers that the built-in networks need beyond PyTorch's own."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regcli.seeds import RandomStreams


class Dropout(nn.Module):
    """Inverted dropout on a stream of its own. With `whole`, it drops whole examples: stochastic depth."""

    def __init__(self, probability: float, streams: RandomStreams, purpose: str, whole: bool = False) -> None:
        super().__init__()
        self.probability, self.streams, self.purpose, self.whole = probability, streams, purpose, whole
        # A mask costs 16 random bits a unit, a quarter of one draw; `bernoulli_` spends a whole draw.
        self.threshold = min(round(probability * 2**16), 2**16 - 1) - 2**15

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.probability:
            return x
        shape = (len(x), *[1] * (x.ndim - 1)) if self.whole else x.shape
        count = math.prod(shape)
        bits = self.streams.fill_with_bits(
            self.purpose, torch.empty(-(-count // 4), dtype=torch.int64, device=x.device)
        )
        kept = bits.view(torch.int16)[:count].ge_(self.threshold)  # in place, since booleans are slow on a CPU
        return x * kept.view(shape).to(x.dtype) / (1 - self.probability)


class TrimmedConv(nn.Conv2d):
    """A 3x3 convolution before 2x2 pooling, which leaves out the last of an odd number of rows or columns.

    Pooling would drop them anyway, and at 7x7 they are a quarter of the work.
    """

    @staticmethod
    def pays(height: int, width: int) -> bool:
        """Return whether trimming saves more than the extra padding costs."""
        return any(side % 2 and side < 16 for side in (height, width))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(F.pad(x, (1, 1 - x.shape[3] % 2, 1, 1 - x.shape[2] % 2)), self.weight, self.bias)


class Head(nn.Linear):
    """The last layer, always in float32: bfloat16 would leave logits and regression outputs three digits."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class Calibrate(nn.Module):
    """Rescales and shifts the logits in evaluation mode. The engine fits it on validation data after training."""

    scale: Tensor
    bias: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, logits: Tensor) -> Tensor:
        return logits if self.training else self.scale * logits.float() + self.bias


class FlattenPixels(nn.Module):
    """Flattens in (height, width, channels) order, which is free for channels-last images.

    A feature map of another size than `size` is first stretched to it, so that the images can be smaller.
    """

    def __init__(self, size: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        if self.size and x.shape[2:] != self.size:
            x = F.adaptive_avg_pool2d(x, self.size)
        return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x


class GlobalPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).relu_()


class Mirrored(nn.Sequential):
    """In evaluation, the mean of the outputs for an image and its mirror image."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.training else (super().forward(x) + super().forward(x.flip(3))) / 2


class PiecewiseLinear(nn.Module):
    """Each standardized input, and its piecewise-linear encoding (Gorishniy et al. 2022) from -2.5 to 2.5."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins

    def forward(self, x: Tensor) -> Tensor:
        edges = torch.arange(self.bins, device=x.device)
        ramps = ((x[..., None] + 2.5) * (self.bins / 5) - edges).clamp_(0, 1) - (
            edges < self.bins / 2
        ).float()  # 0 at the mean
        return torch.cat([x, ramps.flatten(-2)], -1)


class Powers(nn.Module):
    """A basis for polynomials of each input, with no cross terms: Chebyshev's, with the k-th divided by k.

    Plain powers are so alike that gradient descent would need millions of steps to overfit with them. The division
    makes a penalty on the weights a penalty on slope, so that it smooths the curve.
    """

    def __init__(self, degree: int) -> None:
        super().__init__()
        self.degree = degree

    def forward(self, x: Tensor) -> Tensor:
        x = x / 1.9  # an evenly spread, standardized input then stays between -1 and 1, where the basis is tame
        terms = [torch.ones_like(x), x]
        for _ in range(self.degree - 1):
            terms.append(2 * x * terms[-1] - terms[-2])
        return torch.cat([term / k for k, term in enumerate(terms) if k], -1)
