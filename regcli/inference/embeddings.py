"""A frozen backbone's features outside of training: computed ahead of it, or used as embeddings of the images."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch

from regcli.config.schema import Config
from regcli.data.dataset import Dataset, Split
from regcli.engine.backbone import Backbone, View, load_backbone
from regcli.engine.batches import Inputs
from regcli.engine.device import choose_device
from regcli.engine.feature_batches import FeatureSource
from regcli.models.foreign import with_published_normalization
from regcli.resources import cores

FIRST_IMAGES = 16  # for each core, in the first step; the steps then double
MOST_DOUBLINGS = 3


def cache_features(config: Config, dataset: Dataset, device: str) -> Iterator[tuple[int, int]]:
    """Compute every feature that a run of this config needs.

    After each step, yield the number of images that it handled and the number still to do.
    """
    backbone = _load(config, dataset, device)
    if backbone is None:
        return
    source = FeatureSource(backbone, config, _say_nothing, torch.zeros(1), torch.ones(1))
    total = sum(dataset.sizes.values())
    ends, size = [0], FIRST_IMAGES * cores()
    while ends[-1] < total:
        ends.append(min(total, ends[-1] + size * 2 ** min(len(ends) - 1, MOST_DOUBLINGS)))
    yield 0, total
    for start, end in pairwise(ends):
        # Each step takes its share of every split, so that all steps cost the same for each image.
        train, val, test = (
            _take(split, slice(len(split) * start // total, len(split) * end // total))
            for split in (dataset.train, dataset.val, dataset.test)
        )
        source.train_loader(train)
        for split in (train, val, test):
            source.eval_loader(split)
        yield end - start, total - end


def embed(config: Config, dataset: Dataset, device: str) -> list[np.ndarray] | None:
    """Return the features of the training, validation and test images, or None if the network has no plain head."""
    backbone = _load(config, dataset, device)
    if backbone is None:
        return None
    found = (backbone.features(split, View(), _say_nothing) for split in (dataset.train, dataset.val, dataset.test))
    return [table.features[rows].numpy() for table, rows in found]


def _load(config: Config, dataset: Dataset, device: str) -> Backbone | None:
    preprocessing = with_published_normalization(str(config.model.name), dataset.preprocessing)
    return load_backbone(config, dataset.data_id, Inputs(preprocessing, choose_device(device)), cores())


def _take(split: Split, part: slice) -> Split:
    return Split(split.x, split.rows[part], split.y[part], split.groups[part])


def _say_nothing(text: str) -> None:
    pass
