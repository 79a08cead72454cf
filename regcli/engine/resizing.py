"""Progressive resizing: the first epochs work on smaller images, which cost less."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from regcli.config.training import Train

GROWING_SHARE = 0.75  # of the epochs


def count_small_epochs(train: Train) -> int:
    """Return how many epochs come before the images have their full size."""
    return int(GROWING_SHARE * train.epochs) if train.start_size else 0


def size_at_epoch(train: Train, full_size: Sequence[int], epoch: int) -> tuple[int, ...]:
    """Return the height and width in an epoch, which is counted from 0. They grow in steps, to pool evenly."""
    if not train.start_size or epoch >= count_small_epochs(train):
        return tuple(full_size)
    share = train.start_size + (1 - train.start_size) * epoch / count_small_epochs(train)
    step = max(4, min(full_size) // 8)
    return tuple(min(side, step * max(1, int(share * side / step + 0.01))) for side in full_size)


def resize_for_epoch(x: Tensor, train: Train, epoch: int) -> Tensor:
    """Return a batch at the size of an epoch."""
    size = size_at_epoch(train, x.shape[2:], epoch)
    return x if size == x.shape[2:] else F.interpolate(x, size, mode="bilinear", antialias=True)
