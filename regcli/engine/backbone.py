"""A frozen backbone, which runs once for each view of each image. Its outputs, the features, are cached on disk.

A view is the image as it is, or one fixed draw of the augmentation. The features of a view depend only on the pixels,
so all epochs, seeds, folds and trials share them, and training the head on them is as cheap as training on a table.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from regcli.config.schema import Config
from regcli.config.training import Train
from regcli.data.dataset import Split
from regcli.data.examples import content_hashes
from regcli.data.images.cache import cache_folder
from regcli.engine.batches import Inputs
from regcli.engine.device import torch_settings
from regcli.engine.tensor_files import copy_to_cpu, read_tensors, write_tensors
from regcli.engine.threads import parallel_map
from regcli.errors import counted
from regcli.models.build import build_network, count_parameters
from regcli.models.tracing import blank_input, first_and_last_layers
from regcli.regularizers import Regularizer
from regcli.seeds import RandomStreams, digest, to_device
from regcli.store.folder import DamagedFile, code_id, locked

BATCH_SIZE = {"cpu": 8, "cuda": 256, "mps": 64}
IMAGES_PER_FILE = 512  # the most work that an interruption loses


@dataclass(frozen=True)
class View:
    number: int = 0  # 0 is the image as it is
    augmentations: Sequence[Regularizer] = ()
    mirrored: bool = False


@dataclass
class FeatureTable:
    """The features of one view of some images, found by the images' content hashes."""

    features: Tensor
    row_of: dict[int, int] = field(default_factory=dict)
    part_names: set[str] = field(default_factory=set)

    def add(self, parts: list[dict[str, Tensor]]) -> None:
        hashes = (hash_ for part in parts for hash_ in part["hashes"].tolist())
        self.row_of |= {hash_: row for row, hash_ in enumerate(hashes, len(self.features))}
        self.part_names.update(map(_part_name, parts))
        self.features = torch.cat([self.features, *(part["features"] for part in parts)])


class Backbone:
    """A pretrained network without its last layer."""

    def __init__(self, config: Config, data_id: str, inputs: Inputs, threads: int) -> None:
        plain = config.model_copy(update={"regularizers": type(config.regularizers)(), "train": Train()})
        self.network = build_network(plain, inputs.preprocessing, RandomStreams(0)).eval()
        self.name, self.inputs, self.threads = str(config.model.name), inputs, threads
        self.head_name, self.head = _find_linear_head(self.network[1], inputs.preprocessing.shape)
        self.weights = copy_to_cpu(self.network.state_dict())
        self.parameters = count_parameters(self.network)
        self.tables: dict[str, FeatureTable] = {}
        self.hashes: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        if self.head is None:
            return
        self.network.set_submodule(f"1.{self.head_name}", nn.Identity())
        self.network.to(inputs.device)
        frozen_weights = (tensor.numpy() for tensor in copy_to_cpu(self.network.state_dict()).values())
        scaling = inputs.preprocessing.model_dump(include={"shape", "mean", "std", "pixel_range", "per_picture"})
        self.identity = digest(self.name, *frozen_weights, scaling, data_id, inputs.device.type, code_id(config))

    def features(self, split: Split, view: View, say: Callable[[str], None]) -> tuple[FeatureTable, Tensor]:
        """Return a table that holds the split's features, and the row of each example in it."""
        assert self.head
        name, hashes = digest(self.identity, view), self._hashes(split).tolist()
        table = self.tables.setdefault(name, FeatureTable(torch.empty(0, self.head.in_features)))
        folder = cache_folder() / "features" / name
        if not all(hash_ in table.row_of for hash_ in hashes):
            new_files = sorted(file for file in folder.glob("*.safetensors") if file.stem not in table.part_names)
            table.add([part for file in new_files for part in _read_or_discard(file)])
        if missing := {hash_: row for hash_, row in zip(hashes, split.rows) if hash_ not in table.row_of}:
            kind = f"augmented view {view.number}" if view.number else "mirror images" if view.mirrored else "images"
            say(f"Running {self.name} once on {counted(len(missing), 'example')} ({kind}), and caching the features.")
            items = list(missing.items())
            parts = (items[start : start + IMAGES_PER_FILE] for start in range(0, len(items), IMAGES_PER_FILE))
            table.add([self._compute_and_store(split.x, part, view, folder) for part in parts])
        return table, torch.tensor([table.row_of[hash_] for hash_ in hashes], dtype=torch.int64)

    def with_head(self, weight: Tensor, bias: Tensor) -> dict[str, Tensor]:
        """Return the weights of the whole network, with the given last layer."""
        return self.weights | {f"1.{self.head_name}.weight": weight, f"1.{self.head_name}.bias": bias}

    def _hashes(self, split: Split) -> np.ndarray:
        # The array is kept beside its hashes, so that its id cannot pass to another.
        _, hashes = self.hashes.setdefault(id(split.x), (split.x, np.zeros(len(split.x), np.int64)))
        for row in split.rows[hashes[split.rows] == 0]:
            hashes[row] = content_hashes(split.x[row : row + 1])[0]
        return hashes[split.rows]

    def _compute_and_store(
        self, pixels: np.ndarray, items: list[tuple[int, int]], view: View, folder: Path
    ) -> dict[str, Tensor]:
        """Run the backbone on (hash, row) pairs. Each thread takes whole batches, so a busy core holds up no other."""
        device, size = self.inputs.device, BATCH_SIZE[self.inputs.device.type]

        @torch.no_grad()
        def compute(batch: list[tuple[int, int]]) -> Tensor:
            x = self.inputs.unit_range(to_device(pixels[[row for _, row in batch]], device))
            for regularizer in view.augmentations:
                streams = (RandomStreams(hash_ + view.number, device) for hash_, _ in batch)
                x = torch.cat([regularizer.augment(*pair) for pair in zip(x.split(1), streams)])
            x = torch.cat([x, x.new_zeros(size - len(x), *x.shape[1:])])  # kernels round differently at other sizes
            return self.network[1](self.inputs.standardize(x.flip(3) if view.mirrored else x))[: len(batch)].cpu()

        threads = self.threads if device.type == "cpu" else 1
        with torch_settings(device, threads, shards=threads):
            batches = (items[start : start + size] for start in range(0, len(items), size))
            features = torch.cat(list(parallel_map(compute, batches)))
        part = {"hashes": torch.tensor([hash_ for hash_, _ in items]), "features": features}
        with suppress(OSError), locked(folder):  # a cache that cannot be written only costs time
            write_tensors(folder / f"{_part_name(part)}.safetensors", part)
        return part


_last_used: dict[str, Backbone] = {}


def load_backbone(config: Config, data_id: str, inputs: Inputs, threads: int) -> Backbone | None:
    """Return the config's backbone, or None if its network does not end in one linear layer."""
    scaling = inputs.preprocessing.model_dump(exclude={"target_mean", "target_std"})
    name = digest(config.model.name, scaling, data_id, inputs.device, code_id(config), cache_folder())
    if name not in _last_used:
        _last_used.clear()
        _last_used[name] = Backbone(config, data_id, inputs, threads)
    return _last_used[name] if _last_used[name].head else None


def _find_linear_head(network: nn.Module, shape: tuple[int, ...]) -> tuple[str, nn.Linear | None]:
    """Return the name of the linear layer whose output is the network's output, and that layer."""
    head, *other_heads = first_and_last_layers(network, shape)[1]
    if other_heads or not isinstance(head, nn.Linear) or head.bias is None:
        return "", None
    head_inputs: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0])), torch.no_grad():
        output = network(blank_input(shape))
    if not torch.equal(output, nn.functional.linear(head_inputs[-1], head.weight, head.bias)):
        return "", None
    return next(name for name, layer in network.named_modules() if layer is head), head


def _part_name(part: dict[str, Tensor]) -> str:
    return digest(part["hashes"].numpy())


def _read_or_discard(file: Path) -> list[dict[str, Tensor]]:
    try:
        return [read_tensors(file)]
    except DamagedFile:
        with suppress(OSError):
            file.unlink()
        return []
