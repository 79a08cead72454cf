"""From stored examples to the batches that a network takes."""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from regcli.config.schema import Config
from regcli.data.dataset import Dataset, Split
from regcli.data.synthetic.source import make_split, render_batches
from regcli.data.synthetic.world import Look, Renderer
from regcli.data.targets import encode_targets
from regcli.engine.resizing import resize_for_epoch
from regcli.regularizers import Regularizer
from regcli.regularizers.randomization import DomainRandomization
from regcli.seeds import RandomStreams, key, to_device
from regcli.store.preprocessing import Preprocessing

# Values prepared at once: enough to spread each call's overhead, and few enough to stay in a CPU's cache.
CHUNK_VALUES = {"cpu": 1 << 19, "cuda": 1 << 25, "mps": 1 << 23}
_on_gpu: WeakValueDictionary[tuple[int, str], Tensor] = WeakValueDictionary()


class Batch(NamedTuple):
    x: Tensor
    y: Tensor  # class probabilities, or standardized targets
    weight: Tensor | None = None  # of each example in the loss; None if all count alike

    def split(self, sizes: list[int], dim: int = 0) -> Iterator["Batch"]:
        return map(Batch, *(tensor.split(sizes, dim) for tensor in self if tensor is not None))


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """Return the size of each batch of an epoch. A lone last example joins the batch before, for batch norm's sake."""
    full, rest = divmod(examples, batch_size)
    if rest == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + ([rest] if rest else [])


def balanced_class_weights(counts: np.ndarray) -> np.ndarray:
    """Return a weight for each class, such that all classes count equally and the mean over the examples is 1."""
    return counts.sum() / (np.count_nonzero(counts) * counts.clip(1))


class Inputs:
    """Turns stored examples into network inputs, for training, evaluation, prediction and export alike."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.preprocessing, self.device = preprocessing, device
        self.mean = torch.tensor(preprocessing.mean, device=device).view(-1, 1, 1)
        self.std = torch.tensor(preprocessing.std, device=device).view(-1, 1, 1)

    def unit_range(self, stored: Tensor) -> Tensor:
        """Return images as (batch, channels, height, width) from 0 to 1. Rows are stored ready for use."""
        if not self.preprocessing.images:
            return stored
        low, high = self.preprocessing.pixel_range
        x = stored.permute(0, 3, 1, 2).float()
        return (x - low if low else x) / (high - low)

    def standardize(self, x: Tensor) -> Tensor:
        """Return images with zero mean and unit variance, in channels-last memory."""
        if not self.preprocessing.images:
            return x
        if self.preprocessing.per_picture:
            x = x - x.mean((2, 3), keepdim=True)
            x = x * (x.square().mean((1, 2, 3), keepdim=True) + 1e-5).rsqrt()
        else:
            x = (x - self.mean).div_(self.std)
        return x.contiguous(memory_format=torch.channels_last)


class BatchLoader:
    """Gives the batches of one split. On a CUDA device, the split is held there if it fits."""

    def __init__(self, split: Split, inputs: Inputs) -> None:
        self.split, self.inputs, self.device = split, inputs, inputs.device
        self._on_device = _copy_to_gpu(split.x, self.device)
        values_per_example = max(math.prod(inputs.preprocessing.shape), inputs.preprocessing.outputs)
        self.chunk_size = max(1, CHUNK_VALUES[self.device.type] // values_per_example)

    def eval_batches(self, batch_size: int) -> Iterator[Tensor]:
        """Yield the inputs in order, with no augmentation."""
        for start in range(0, len(self.split), batch_size):
            yield self.standardize(self.inputs.unit_range(self.stored(slice(start, start + batch_size))))

    def train_chunks(self, config: Config, streams: RandomStreams) -> Iterator[tuple[Batch, list[int]]]:
        """Yield one epoch's shuffled and augmented examples several batches at a time, with those batches' sizes."""
        order = streams.host("order").permutation(len(self.split))
        all_sizes = batch_sizes(len(order), config.train.batch_size)
        batches_per_chunk, start = max(1, self.chunk_size // config.train.batch_size), 0
        class_weights = None
        if config.train.class_weights:
            class_weights = balanced_class_weights(
                np.bincount(self.split.y, minlength=self.inputs.preprocessing.outputs)
            )
        for first in range(0, len(all_sizes), batches_per_chunk):
            sizes = all_sizes[first : first + batches_per_chunk]
            indices = order[start : start + sum(sizes)]
            start += len(indices)
            chunk = self.augment(indices, sizes, config, streams, class_weights)
            yield chunk._replace(x=self.standardize(chunk.x)), sizes

    def augment(
        self,
        indices: np.ndarray,
        sizes: list[int],
        config: Config,
        streams: RandomStreams,
        class_weights: np.ndarray | None = None,
    ) -> Batch:
        """Return examples as the regularizers change them. They are mixed within batches of the given sizes."""
        x, y = self.examples(indices, streams)
        x = resize_for_epoch(x, config.train, streams.epoch)
        weight = None if class_weights is None else streams.tensor(class_weights)[y.argmax(1)]
        codes = len(self.inputs.preprocessing.coded_columns)  # the last inputs, which no regularizer may distort
        augmented = self.augment_inputs(x, config, streams)
        x = torch.cat([augmented[:, :-codes], x[:, -codes:]], 1) if codes else augmented
        for regularizer in config.using("targets"):
            y = regularizer.targets(y)
        if not (mixers := config.using("mix")):
            return Batch(x, y, weight)

        # Weighted targets are mixed, so that each part of a mixed example keeps the weight of its own true class.
        y = y if weight is None else y * weight[:, None]
        for regularizer in mixers:
            mixed = [_mix(regularizer, *batch, streams, codes) for batch in zip(x.split(sizes), y.split(sizes))]
            x, y = map(torch.cat, zip(*mixed))
        return Batch(x, y) if weight is None else Batch(x, y / y.sum(1, keepdim=True), y.sum(1))

    def examples(self, indices: np.ndarray, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        """Return the inputs and targets of some examples, before any regularizer."""
        return self.inputs.unit_range(self.stored(indices)), self.targets(self.split.y[indices])

    def augment_inputs(self, x: Tensor, config: Config, streams: RandomStreams) -> Tensor:
        for regularizer in config.using("augment"):
            x = regularizer.augment(x, streams)
        return x

    def standardize(self, x: Tensor) -> Tensor:
        return self.inputs.standardize(x)

    def stored(self, indices: np.ndarray | slice) -> Tensor:
        """Return some inputs as they are stored, on the device."""
        rows, x = self.split.rows[indices], self.split.x
        if self._on_device is not None:
            return self._on_device[to_device(rows, self.device)]
        return to_device(x.take(rows, 0) if x.flags.c_contiguous else x[rows], self.device)  # `take` would copy it all

    def targets(self, values: np.ndarray) -> Tensor:
        """Return class numbers as one-hot probabilities, or regression targets as they are."""
        y, classes = to_device(values, self.device), len(self.inputs.preprocessing.classes)
        return torch.zeros(len(y), classes, device=self.device).scatter_(1, y[:, None], 1) if classes else y

    def close(self) -> None:
        pass


class RenderingLoader(BatchLoader):
    """Renders synthetic training images as they are needed, so that none is seen twice."""

    def __init__(self, dataset: Dataset, config: Config, inputs: Inputs) -> None:
        assert dataset.world
        super().__init__(dataset.train, inputs)
        self.world = dataset.world
        factors = [each for each in config.active_regularizers if isinstance(each, DomainRandomization)]
        self.look = Look(factors[0] if factors else DomainRandomization())
        self.renderer: Renderer | None = None

    def examples(self, indices: np.ndarray, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        self.renderer = self.renderer or self.world.renderer(self.look, str(self.device))
        x, y = self.renderer.render(indices, streams)
        preprocessing = self.inputs.preprocessing
        return x, self.targets(y if preprocessing.classes else encode_targets(y, preprocessing, "train"))

    def render_sample(self, count: int, seed: int) -> Split:
        """Return fixed images in the training look, on which the synthetic score is measured."""
        x, y = zip(*render_batches(self.world, self.look, count, key(seed, "training sample")))
        return make_split(np.concatenate(x), np.concatenate(y), self.inputs.preprocessing)

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
            self.renderer = None


def _mix(regularizer: Regularizer, x: Tensor, y: Tensor, streams: RandomStreams, codes: int) -> tuple[Tensor, Tensor]:
    """Mix one batch. Category codes cannot be blended, so each mixture takes those of its main ingredient."""
    if not codes:
        return regularizer.mix(x, y, streams)
    mixed, y_and_shares = regularizer.mix(x, torch.cat([y, torch.eye(len(y), device=y.device)], 1), streams)
    y, shares = y_and_shares.split([y.shape[1], len(y)], 1)
    return torch.cat([mixed[:, :-codes], x[shares.argmax(1), -codes:]], 1), y


def _copy_to_gpu(x: np.ndarray, device: torch.device) -> Tensor | None:
    """Return one copy on a CUDA device for all the splits and runs that share `x`, or None if `x` stays on the host.

    Apple's GPUs share the host's memory, so a copy there would only double it.
    """
    if device.type != "cuda":
        return None
    if (tensor := _on_gpu.get((id(x), str(device)))) is None:
        if x.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return None
        with warnings.catch_warnings(action="ignore"):  # the cache is read-only, and is only read
            tensor = _on_gpu[id(x), str(device)] = torch.from_numpy(x).to(device)
    return tensor
