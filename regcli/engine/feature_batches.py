"""Training the head of a frozen backbone on cached features in place of images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from regcli.config.schema import Config
from regcli.data.dataset import Split
from regcli.engine.backbone import Backbone, View
from regcli.engine.batches import CHUNK_VALUES, BatchLoader
from regcli.seeds import RandomStreams

AUGMENTED_VIEWS = 3  # of each training image, beside the image itself


@dataclass(frozen=True)
class FeatureSource:
    """Gives one run its features, standardized on its training data so that one learning rate suits any backbone."""

    backbone: Backbone
    config: Config
    say: Callable[[str], None]
    mean: Tensor
    std: Tensor

    @classmethod
    def fit(cls, backbone: Backbone, config: Config, train: Split, say: Callable[[str], None]) -> "FeatureSource":
        table, rows = backbone.features(train, View(), say)
        features = table.features[rows]
        mean = features.mean(0)
        return cls(backbone, config, say, mean, (features - mean).square().mean().sqrt().clamp_min(1e-6))

    def train_loader(self, split: Split) -> "FeatureLoader":
        augmentations = tuple(self.config.using("augment"))
        views = [View(number + 1, augmentations) for number in range(AUGMENTED_VIEWS)] if augmentations else []
        return FeatureLoader(split, self, [View(), *views])

    def eval_loader(self, split: Split) -> "FeatureLoader":
        views = [View(), View(mirrored=True)] if self.config.model.mirror else [View()]
        return FeatureLoader(split, self, views)

    def whole_network(self, head: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the weights of the backbone with this head, into which the scaling of the features is folded."""
        weight = head["1.weight"] / self.std
        calibration = {name: tensor for name, tensor in head.items() if name.startswith("calibrate.")}
        return self.backbone.with_head(weight, head["1.bias"] - weight @ self.mean) | calibration


class FeatureLoader(BatchLoader):
    """In training, each example is one of its views at random. In evaluation, it is the mean of its views."""

    def __init__(self, split: Split, source: FeatureSource, views: list[View]) -> None:
        super().__init__(split, source.backbone.inputs)
        self.source = source
        self.views = [source.backbone.features(split, view, source.say) for view in views]
        self.chunk_size = max(1, CHUNK_VALUES[self.device.type] // len(source.mean))

    def eval_batches(self, batch_size: int) -> Iterator[Tensor]:
        for start in range(0, len(self.split), batch_size):
            views = [table.features[rows[start : start + batch_size]] for table, rows in self.views]
            yield self.standardize((torch.stack(views).mean(0) if len(views) > 1 else views[0]).to(self.device))

    def examples(self, indices: np.ndarray, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        (table, rows), *augmented = self.views
        x = table.features.index_select(0, rows[indices])
        chosen = streams.host("view").integers(len(self.views), size=len(indices))
        for number, (table, rows) in enumerate(augmented, 1):
            x[chosen == number] = table.features.index_select(0, rows[indices[chosen == number]])
        return x.to(self.device), self.targets(self.split.y[indices])

    def augment_inputs(self, x: Tensor, config: Config, streams: RandomStreams) -> Tensor:
        return x  # the views were augmented before the backbone saw them

    def standardize(self, x: Tensor) -> Tensor:
        return (x - self.source.mean.to(self.device)).div_(self.source.std)
