"""One run in progress: its learner and data, its curve so far, and its way to and from the disk."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from regcli.analysis.metrics import Scorer, direction
from regcli.analysis.selection import Selection
from regcli.config.schema import NETWORKS, Config
from regcli.data.dataset import Dataset
from regcli.engine import checkpoint
from regcli.engine.batches import BatchLoader, Inputs, RenderingLoader, batch_sizes
from regcli.engine.device import environment
from regcli.engine.step import Learner
from regcli.errors import SettingError
from regcli.models.build import build_network, measure_cost, require_memory
from regcli.models.foreign import with_own_normalization
from regcli.seeds import RandomStreams
from regcli.store.folder import RunFolder
from regcli.store.records import Epoch

EVALUATION_ACTIVATIONS = {"cpu": 1 << 22, "cuda": 1 << 27, "mps": 1 << 25}  # at once


class Run:
    def __init__(self, config: Config, dataset: Dataset, folder: RunFolder, device: torch.device, threads: int) -> None:
        self.config, self.dataset, self.folder = config, dataset, folder
        self.streams = RandomStreams(config.seed, device)
        self.foreign = config.model.name not in NETWORKS
        preprocessing = dataset.preprocessing
        network = build_network(config, preprocessing, self.streams)
        self.preprocessing = (
            with_own_normalization(str(config.model.name), preprocessing) if config.model.pretrained else preprocessing
        )
        cost = measure_cost(network, preprocessing)
        self.batches = batch_sizes(len(dataset.train), config.train.batch_size)
        require_memory(self.batches[0] * cost.activations * 8)
        if self.batches[0] == 1 and any(isinstance(layer, torch.nn.BatchNorm1d) for layer in network.modules()):
            raise SettingError("train.batch_size", "batch norm needs at least 2 examples a batch.")
        self.environment = environment(config, device, cost.multiplications, threads)
        self.learner = Learner(
            network.to(device), config, bool(preprocessing.classes), config.train.epochs * len(self.batches)
        )
        inputs = Inputs(self.preprocessing, device)
        self.train = RenderingLoader(dataset, config, inputs) if dataset.world else BatchLoader(dataset.train, inputs)
        sample = (
            self.train.sample(500, config.data.split_seed)
            if isinstance(self.train, RenderingLoader)
            else dataset.train_sample
        )
        self.train_sample, self.val = BatchLoader(sample, inputs), BatchLoader(dataset.val, inputs)
        self.evaluation_batch = max(
            1, EVALUATION_ACTIVATIONS[device.type] // (cost.activations + math.prod(preprocessing.shape))
        )

        self.metric, self.scorer = dataset.metric(config), Scorer.of(preprocessing, config.train.loss)
        usual = ("accuracy",) if preprocessing.classes else ("rmse", "mae", "r2")
        self.curve_metrics = tuple(dict.fromkeys(("loss", *usual, self.metric)))
        self.selection = Selection(self.scorer, self.metric, dataset.val.y, dataset.val.groups)
        self.history: list[Epoch] = []
        self.best_epoch, self.seconds = 0, 0.0
        self.best_weights: dict[str, Tensor] = {}

    @property
    def diverged(self) -> bool:
        return bool(self.history) and not all(
            math.isfinite(v) for k, v in self.history[-1].items() if k.endswith("loss")
        )

    @property
    def over(self) -> bool:
        train = self.config.train
        if len(self.history) == train.epochs or self.diverged:
            return True
        return any(
            regularizer.stops(
                [direction(self.metric) * row[f"val_{self.metric}"] for row in self.history],
                train.epochs,
                train.schedule != "constant",
            )
            for regularizer in self.config.using("stops")
        )

    @torch.no_grad()
    def outputs(self, feed: BatchLoader) -> np.ndarray:
        """What the scored network says of a split. The caller sets its mode."""
        # Filled in place: small results kept between the large batches would stop the heap from being reused.
        outputs, length = (
            torch.empty(len(feed.split), self.preprocessing.outputs, device=feed.device),
            self.evaluation_batch,
        )
        with self.learner.casting():
            for number, x in enumerate(feed.clean(length)):
                outputs[number * length : (number + 1) * length] = self.learner.scored(x)
        return outputs.cpu().numpy()

    @torch.no_grad()
    def record_epoch(self, running_loss: float, rate: float) -> None:
        """Score training and validation data by one procedure, and keep the weights if they are the best so far."""
        if self.learner.scored.training:  # a stack's members never leave evaluation mode
            self.learner.scored.eval()
        train_outputs, val_outputs = self.outputs(self.train_sample), self.outputs(self.val)
        train = self.scorer.scores(self.curve_metrics, train_outputs, self.train_sample.split.y)
        val, *halves = self.selection.scores(self.curve_metrics, val_outputs)
        row: Epoch = {"epoch": len(self.history) + 1}
        for metric in self.curve_metrics:
            row |= {f"train_{metric}": train[metric]} | ({f"val_{metric}": val[metric]} if val else {})
        weight_norm = math.hypot(*torch.stack(torch._foreach_norm(self.learner.weights)).tolist())
        self.history.append(row | {"running_loss": running_loss, "learning_rate": rate, "weight_norm": weight_norm})
        if not self.diverged and self.selection.offer(val_outputs, [val, *halves]):
            self.selection.arrays["best_train"] = train_outputs
            self.best_epoch, self.best_weights = len(self.history), checkpoint.packed(self.scored_tensors)
        self.selection.arrays |= {"last": val_outputs, "last_train": train_outputs}

    @cached_property
    def scored_tensors(self) -> dict[str, Tensor]:
        return self.learner.scored.state_dict(keep_vars=True)

    def save(self) -> None:
        tensors = self.learner.state() | {f"best.{name}": weight for name, weight in self.best_weights.items()}
        tensors |= {f"selection.{name}": torch.from_numpy(array) for name, array in self.selection.arrays.items()}
        progress = checkpoint.Progress(
            history=self.history, best_epoch=self.best_epoch, seconds=self.seconds, environment=self.environment
        )
        checkpoint.write_checkpoint(self.folder.checkpoint_file, tensors, progress)
        self.folder.write_history(self.history)

    @torch.no_grad()
    def restore(self) -> None:
        tensors, progress = checkpoint.read_checkpoint(self.folder.checkpoint_file)
        for name, tensor in self.learner.state().items():
            tensor.copy_(tensors[name])

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        self.best_weights = under("best.")
        self.selection.arrays = {name: tensor.numpy().copy() for name, tensor in under("selection.").items()}
        self.history = [row | {"epoch": int(row["epoch"])} for row in progress.history]
        self.best_epoch, self.seconds = progress.best_epoch, progress.seconds
        if progress.environment.device == self.environment.device:
            kept = progress.environment.model_dump(include={"threads", "precision", "seat", "seats"})
            self.environment = self.environment.model_copy(update=kept)
