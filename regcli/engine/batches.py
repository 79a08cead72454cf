"""From stored examples to what the network takes, many batches at a time."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from regcli.config.schema import Config
from regcli.data.dataset import Dataset, Split
from regcli.data.scaling import encoded_targets
from regcli.data.synthetic.source import as_split, rendered
from regcli.data.synthetic.world import Look, Renderer
from regcli.regularizers.randomization import DomainRandomization
from regcli.seeds import RandomStreams, key
from regcli.store.preprocessing import Preprocessing

# Input values prepared at once: enough to spread each call's overhead, and few enough to stay in a CPU's cache.
CHUNK_VALUES = {"cpu": 1 << 19, "cuda": 1 << 25, "mps": 1 << 23}
_resident: WeakValueDictionary[tuple[int, str], Tensor] = WeakValueDictionary()


@dataclass(frozen=True)
class Chunk:
    x: Tensor
    y: Tensor
    sizes: list[int]  # of the batches in it


def batch_sizes(examples: int, batch_size: int) -> list[int]:
    """Every example is used. A last one left over joins the batch before it, since batch norm needs two."""
    full, rest = divmod(examples, batch_size)
    if rest == 1 and full:
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * (rest > 0)


class Inputs:
    """Turns stored examples into network inputs, for training, evaluation, prediction and export alike."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self.preprocessing, self.device = preprocessing, device
        self.mean, self.std = (
            torch.tensor(values, device=device).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std)
        )

    def unit_range(self, stored: Tensor) -> Tensor:
        """Images become (batch, channels, height, width) from 0 to 1. Rows are stored standardized."""
        if not self.preprocessing.images:
            return stored
        low, high = self.preprocessing.pixel_range
        x = stored.permute(0, 3, 1, 2).float()
        return (x - low if low else x) / (high - low)

    def standardized(self, x: Tensor) -> Tensor:
        if not self.preprocessing.images:
            return x
        if self.preprocessing.per_picture:
            x = x - x.mean((2, 3), keepdim=True)
            return (x * (x.square().mean((1, 2, 3), keepdim=True) + 1e-5).rsqrt()).contiguous(
                memory_format=torch.channels_last
            )
        return (x - self.mean).div_(self.std).contiguous(memory_format=torch.channels_last)


class BatchLoader:
    """One split, resident on the device where it fits."""

    def __init__(self, split: Split, inputs: Inputs) -> None:
        self.split, self.inputs, self.device = split, inputs, inputs.device
        self._on_device = _placed(split.x, self.device)
        self.chunk_length = max(1, CHUNK_VALUES[self.device.type] // math.prod(inputs.preprocessing.shape))

    def stored(self, places: np.ndarray | slice) -> Tensor:
        rows = self.split.rows[places]
        if self._on_device is not None:
            return self._on_device[torch.from_numpy(rows).to(self.device, non_blocking=True)]
        x = self.split.x
        some = torch.from_numpy(x.take(rows, 0) if x.flags.c_contiguous else x[rows])  # `take` would copy it all
        return (
            some.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else some.to(self.device)
        )

    def clean(self, length: int) -> Iterator[Tensor]:
        """The inputs in order and unaugmented, `length` at a time."""
        for start in range(0, len(self.split), length):
            yield self.inputs.standardized(self.inputs.unit_range(self.stored(slice(start, start + length))))

    def epoch(self, config: Config, streams: RandomStreams) -> Iterator[Chunk]:
        """The training data of the epoch that `streams` is at: shuffled, augmented and mixed."""
        order = streams.host("order").permutation(len(self.split))
        sizes = batch_sizes(len(order), config.train.batch_size)
        at_once, start = max(1, self.chunk_length // config.train.batch_size), 0
        for first in range(0, len(sizes), at_once):
            some = sizes[first : first + at_once]
            x, y = self.varied(order[start : (start := start + sum(some))], some, config, streams)
            if config.train.class_weights:
                counts = np.bincount(self.split.y, minlength=y.shape[1])
                y = y * streams.tensor(np.where(counts, len(order) / (np.count_nonzero(counts) * counts.clip(1)), 1))
            yield Chunk(self.inputs.standardized(x), y, some)

    def varied(
        self, places: np.ndarray, sizes: list[int], config: Config, streams: RandomStreams
    ) -> tuple[Tensor, Tensor]:
        """Examples as the regularizers change them, in batches of the given sizes."""
        x, y = self.examples(places, streams)
        for regularizer in config.active_regularizers:
            x, y = regularizer.augment(x, streams), regularizer.targets(y)
        for regularizer in config.using("mix"):
            mixed = [regularizer.mix(*batch, streams) for batch in zip(x.split(sizes), y.split(sizes))]
            x, y = map(torch.cat, zip(*mixed))
        return x, y

    def examples(self, places: np.ndarray, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        return self.inputs.unit_range(self.stored(places)), self.targets(self.split.y[places])

    def targets(self, values: np.ndarray) -> Tensor:
        y = torch.from_numpy(values).to(self.device, non_blocking=True)
        if not self.inputs.preprocessing.classes:
            return y
        return torch.zeros(len(y), self.inputs.preprocessing.outputs, device=self.device).scatter_(1, y[:, None], 1)

    def close(self) -> None:
        pass


class RenderingLoader(BatchLoader):
    """Training images that are rendered as they are needed, so that none is seen twice."""

    def __init__(self, dataset: Dataset, config: Config, inputs: Inputs) -> None:
        assert dataset.world
        super().__init__(dataset.train, inputs)
        self.world = dataset.world
        self.look = Look(dict(config.regularizers.items()).get("domain_randomization") or DomainRandomization())  # type: ignore[arg-type]
        self.renderer: Renderer | None = None

    def examples(self, places: np.ndarray, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        self.renderer = self.renderer or self.world.renderer(self.look, str(self.device))
        x, y = self.renderer.render(places, streams)
        preprocessing = self.inputs.preprocessing
        return x, self.targets(y if preprocessing.classes else encoded_targets(y, preprocessing, "train"))

    def sample(self, count: int, seed: int) -> Split:
        """Fixed renders in the training look, from a stream of their own: the synthetic score."""
        x, y = zip(*rendered(self.world, self.look, count, key(seed, "training sample")))
        return as_split(np.concatenate(x), np.concatenate(y), self.inputs.preprocessing)

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
            self.renderer = None


def _placed(x: np.ndarray, device: torch.device) -> Tensor | None:
    """One copy on an accelerator for all the splits and runs that share `x`. None where it stays in host memory."""
    if device.type == "cpu":
        return None
    if (tensor := _resident.get((id(x), str(device)))) is None:
        if device.type == "cuda" and x.nbytes > torch.cuda.mem_get_info(device)[0] / 2:
            return None
        with warnings.catch_warnings(action="ignore"):  # the cache is read-only, and is only read
            tensor = _resident[id(x), str(device)] = torch.from_numpy(x).to(device)
    return tensor
