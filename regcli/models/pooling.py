"""2x2 max-pooling that is about twice as quick on a CPU for large channels-last images.

torch's kernel writes an eight-byte index for every output and scatters the gradient through it. Two rounds of pairwise
maxima need only elementwise operations on long runs of memory.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PAYS_FROM = 1 << 17  # values in a batch


class MaxPool(nn.MaxPool2d):
    def __init__(self, ceil_mode: bool = False) -> None:
        super().__init__(2, ceil_mode=ceil_mode)

    def forward(self, x: Tensor) -> Tensor:
        ragged = self.ceil_mode and (x.shape[2] % 2 or x.shape[3] % 2)
        if x.device.type != "cpu" or torch.compiler.is_compiling() or ragged:
            return F.max_pool2d(x, 2, ceil_mode=self.ceil_mode)
        if not x.requires_grad:
            return torch.maximum(*_columns(torch.maximum(*_rows(x.permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)
        return _Pairwise.apply(x) if x.numel() >= PAYS_FROM else F.max_pool2d(x, 2)


class _Pairwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        pixels, winners = x.permute(0, 2, 3, 1), []
        context.shape = pixels.shape
        for halves in (_rows, _columns):
            first, second = halves(pixels)
            pixels = torch.maximum(first, second)
            winners.append(torch.eq(_bits(first), _bits(pixels), out=torch.empty_like(_bits(pixels))))
        context.save_for_backward(*winners)
        return pixels.permute(0, 3, 1, 2).detach()  # a view could not be changed in place by the ReLU after it

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        top_won, left_won = context.saved_tensors
        gradient, shape = _bits(gradients[0].permute(0, 2, 3, 1)), context.shape
        whole = gradient.new_zeros(shape) if shape[1] % 2 or shape[2] % 2 else gradient.new_empty(shape)
        for halves, first_won, wider in ((_columns, left_won, torch.empty_like(top_won)), (_rows, top_won, whole)):
            first, second = halves(wider)
            torch.sub(gradient, torch.mul(gradient, first_won, out=first), out=second)
            gradient = wider
        return whole.view(gradients[0].dtype).permute(0, 3, 1, 2)


def _bits(values: Tensor) -> Tensor:
    """Choosing between a value and zero works on its bits as well, and needs no conversion to float32."""
    return values.view(torch.int16 if values.element_size() == 2 else torch.int32)


def _rows(pixels: Tensor) -> tuple[Tensor, Tensor]:
    even = pixels[:, : pixels.shape[1] // 2 * 2, : pixels.shape[2] // 2 * 2]
    return even[:, 0::2], even[:, 1::2]


def _columns(pixels: Tensor) -> tuple[Tensor, Tensor]:
    return pixels[:, :, 0::2], pixels[:, :, 1::2]
