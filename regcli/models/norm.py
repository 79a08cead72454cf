"""Batch norm that is several times as quick on a CPU for few channels in bfloat16.

torch's kernel takes 16 channels at once and the rest one by one. So neighbouring pixels are read as further channels,
and the statistics of these folds are then pooled.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FOLDS = 16
PAYS_FROM = 1 << 17  # values in a batch


class FoldedNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        pays = x.is_cpu and x.dtype == torch.bfloat16 and x.shape[1] % 16 and x.numel() >= PAYS_FROM
        if not pays or (pixels := x.numel() // x.shape[1]) % FOLDS:
            return super().forward(x)
        assert self.running_mean is not None and self.running_var is not None and self.num_batches_tracked is not None
        if not self.training:
            return _normalized(x, self.running_mean, self.running_var, self.weight, self.bias, self.eps)
        with torch.no_grad():
            blank = self.running_mean.new_zeros(FOLDS * x.shape[1])  # running statistics, for results in float32
            found = torch.batch_norm_update_stats(_folded(x), blank, blank.clone(), 0)
            means, variances = (t.view(FOLDS, -1) for t in found)
            mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
            self.running_mean.lerp_(mean, self.momentum or 0)
            self.running_var.lerp_(variance * (pixels / (pixels - 1)), self.momentum or 0)
            self.num_batches_tracked += 1
        return _ByBatch.apply(x, mean, variance, self.weight, self.bias, self.eps)


class _ByBatch(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> Tensor:
        context.save_for_backward(x, mean, (variance + eps).rsqrt(), weight)
        return _normalized(x, mean, variance, weight, bias, eps).detach()  # no view, for the in-place ReLU after it

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, mean, precision, weight), gradient = context.saved_tensors, _folded(gradients[0])
        weights, means, precisions = (t.repeat(FOLDS) for t in (weight, mean, precision))
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            gradient, _folded(x), weights, None, None, means, precisions, True, 0, [False, True, True]
        )
        of_weight, of_bias = (t.view(FOLDS, -1).sum(0) for t in sums)
        scale = (weight * precision).to(x.dtype)
        share = scale.float() * (-x.shape[1] / x.numel())
        of_x = _normalized(x, mean, precision**-2, share * of_weight, share * of_bias, 1e-30)  # through the statistics
        _folded(of_x).addcmul_(gradient, scale.repeat(FOLDS))
        return of_x, None, None, of_weight, of_bias, None


def _normalized(x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    mean, variance, weight, bias = (t.repeat(FOLDS) for t in (mean, variance, weight, bias))
    rows = F.batch_norm(_folded(x), mean, variance, weight, bias, eps=eps)
    return rows.view(x.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


def _folded(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, FOLDS * x.shape[1])
