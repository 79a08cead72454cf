"""A running average of a model's weights."""

from copy import deepcopy

from torch import Tensor, nn


class WeightAverage(nn.Module):
    """Holds a copy of a model whose weights and batch-norm statistics follow the original's."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = deepcopy(model).eval()
        self._pairs = list(zip(_float_tensors(self.model), _float_tensors(model)))

    def update(self, decay: float, step: Tensor) -> None:
        # The warm-up lets a short run forget its random initial weights.
        share = (9 / (step + 9)).clamp_(min=1 - decay)
        for average, current in self._pairs:
            average.lerp_(current, share)


def _float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*model.parameters(), *model.buffers()) if tensor.is_floating_point()]
