"""A finished run's curves, in the terms that a diagnosis uses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regcli.analysis.baselines import Baselines
from regcli.analysis.metrics import formatted
from regcli.config.schema import Config
from regcli.regularizers.base import Problem
from regcli.store.records import Epoch


@dataclass(frozen=True)
class Curves:
    config: Config
    problem: Problem
    history: list[Epoch]
    metric: str
    best_epoch: int
    diverged: bool
    parameters: int  # those that are trained
    train_examples: int
    val_examples: int
    gap_noise: float  # the standard error of the last gap in loss
    baselines: Baselines

    def curve(self, name: str) -> np.ndarray:
        """A column of the history. With no validation data, the training curve stands in for its curve."""
        name = name if name in self.history[0] else name.replace("val_", "train_")
        return np.array([row[name] for row in self.history])

    def smooth(self, name: str) -> np.ndarray:
        """The running median over about a tenth of the run, so that one odd epoch decides nothing."""
        curve, half = self.curve(name), min(len(self.history) // 20, 10)
        return np.median(np.lib.stride_tricks.sliding_window_view(np.pad(curve, half, "edge"), 2 * half + 1), 1)

    @cached_property
    def train_loss(self) -> np.ndarray:
        return self.smooth("train_loss")

    @cached_property
    def val_loss(self) -> np.ndarray:
        return self.smooth("val_loss")

    def error(self, split: str) -> float:
        """At the last epoch: the share of wrong labels, or 1 − R²."""
        return float(1 - self.smooth(f"{split}_{self.plain_metric}")[-1])

    @property
    def plain_metric(self) -> str:
        return "accuracy" if self.problem.classification else "r2"

    def error_noise(self, error: float, examples: int) -> float:
        """The standard error of an error of this size, measured on so many examples."""
        if self.problem.classification:
            return float(np.sqrt((max(error * (1 - error), 0) + 1 / examples) / examples))
        return float(error * np.sqrt(2 / examples))

    def said(self, error: float) -> str:
        return (
            f"{formatted('accuracy', 1 - error)} accuracy"
            if self.problem.classification
            else f"R² {formatted('r2', 1 - error)}"
        )

    @property
    def steps(self) -> int:
        return len(self.history) * -(-self.train_examples // self.config.train.batch_size)

    @property
    def rate(self) -> float:
        """The peak learning rate on Adam's scale, where it is about how far a step moves a weight."""
        train = self.config.train
        return (train.learning_rate or 0) / (30 * (1 - train.momentum) if train.optimizer == "sgd" else 1)

    @property
    def travel(self) -> float:
        """How far training could have moved a weight. Pretrained weights have come most of the way."""
        return self.rate * self.steps * (100 if self.config.model.pretrained else 1)

    def has(self, regularizer: str) -> bool:
        return getattr(self.config.regularizers, regularizer) is not None
