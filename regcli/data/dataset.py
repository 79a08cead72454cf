"""The one type that training reads."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from regcli.config.schema import Config
from regcli.data import splits
from regcli.data.synthetic.world import Drawings, Scene
from regcli.data.targets import match_label
from regcli.errors import SettingError, suggest
from regcli.regularizers.base import Problem
from regcli.store.folder import code_id
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding, Result, Skipped

GAP_SAMPLE = 2000  # training examples that are scored after each epoch


@dataclass(frozen=True)
class Split:
    """The inputs are `x[rows]`: images stay in the cache that they share, and are never copied whole."""

    x: np.ndarray  # (n, height, width, channels) raw pixels, or (n, features) standardized
    rows: np.ndarray
    y: np.ndarray  # class numbers, or (examples, outputs) standardized targets
    groups: np.ndarray  # examples with one number are not independent; the same numbers in every fold

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, count: int) -> Split:
        chosen = splits.subset(np.arange(len(self)), self.y, count, 0, "sample")
        return Split(self.x, self.rows[chosen], self.y[chosen], self.groups[chosen])


@dataclass(frozen=True)
class Dataset:
    train: Split
    val: Split
    test: Split
    preprocessing: Preprocessing
    default_metric: str
    own_validation: bool  # whether the user or the source gave the validation data
    data_id: str
    split_id: str
    notes: list[str]
    skipped: list[Skipped]
    world: Drawings | Scene | None = None  # renders the training images, of which `train` then holds only the number
    real: tuple[str, ...] = ()  # with a world: the splits that are photos
    findings: list[Finding] = field(default_factory=list)
    # Stored with the run as `train.fingerprints`, so that `evaluate` can count the examples that it trained on.
    train_fingerprints: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def sizes(self) -> dict[str, int]:
        return {"train": len(self.train), "val": len(self.val), "test": len(self.test)}

    @cached_property
    def class_counts(self) -> np.ndarray:
        """The number of training examples of each class."""
        return np.bincount(self.train.y, minlength=len(self.preprocessing.classes))

    @cached_property
    def train_sample(self) -> Split:
        """Fixed, unaugmented training examples, scored exactly as validation is, so that the gap is like for like."""
        # Images are costly to score, and a sample much larger than the validation set would not sharpen the gap.
        return self.train.sample(min(GAP_SAMPLE, max(500, len(self.val))) if self.preprocessing.images else GAP_SAMPLE)

    def positive_class(self, config: Config) -> int | None:
        """Return the class that precision, recall and the threshold refer to. By default it is the rarer of two."""
        classes = self.preprocessing.classes
        if (named := config.data.positive) is not None:
            if (found := match_label(named, classes)) is None:
                raise SettingError("data.positive", f'there is no class "{named}". {suggest(named, classes)}')
            return classes.index(found)
        if len(classes) != 2:
            return None
        counts = self.class_counts + np.bincount(self.val.y, minlength=2)  # the same in every fold
        return int(counts[1] <= counts[0])

    def metric(self, config: Config) -> str:
        return config.train.metric or self.default_metric

    def result(self, config: Config, path: Path, status: Literal["done", "diverged", "failed"]) -> Result:
        """As much of a run's result as is known before it trains."""
        return Result(
            status=status,
            path=str(path),
            name=config.name,
            seed=config.seed,
            classes=self.preprocessing.classes,
            examples=self.sizes,
            metric=self.metric(config),
            notes=self.notes,
            findings=self.findings,
            skipped=self.skipped,
            config=config.document(),
            data_id=self.data_id,
            split_id=self.split_id,
            code_id=code_id(config),
        )

    def problem(self, config: Config) -> Problem:
        preprocessing = self.preprocessing
        return config.problem(
            images=preprocessing.images,
            colour=preprocessing.images and preprocessing.shape[2] == 3,
            classification=bool(preprocessing.classes),
        )
