"""What the diagnosis knows of a finished run. It holds nothing of the test data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from regcli.analysis.baselines import Baselines, Difference, compare_errors
from regcli.analysis.curves import Curves, Gap, Trend
from regcli.analysis.metrics import LOWER_IS_BETTER, format_score
from regcli.config.schema import Config
from regcli.regularizers.base import Problem
from regcli.store.records import Epoch, Finding

BRIEF = 0.7  # the learning rate times the number of steps
POOR_FIT = 0.9  # the training error, as a share of a constant guess's
POOR_IMAGE_FIT = 0.3  # the same for images, whose labels are seldom in doubt
CLEAR_LEAD = 0.03  # of one model over another, as a share of a constant guess's error


@dataclass(frozen=True)
class SavedModel:
    """The errors of the best epoch's weights in the run's metric, with a term for each example."""

    epoch: int
    train_errors: np.ndarray
    val_errors: np.ndarray  # empty without validation data
    compared_errors: np.ndarray  # on the examples on which the baselines are scored


@dataclass(frozen=True)
class FittedRun:
    config: Config
    problem: Problem
    history: list[Epoch]
    metric: str
    diverged: bool
    saved: SavedModel | None  # None only if the first epoch diverged
    train_examples: int
    baselines: Baselines
    findings: list[Finding]

    @property
    def model(self) -> SavedModel:
        """The saved model of a run that did not diverge."""
        assert self.saved
        return self.saved

    @property
    def has_validation(self) -> bool:
        return "val_loss" in self.history[0]

    def column(self, name: str) -> np.ndarray:
        return np.array([row[name] for row in self.history])

    def to_error(self, score: float) -> float:
        """Turn a score in the run's metric into its distance from a perfect one, or back."""
        return score if self.metric in LOWER_IS_BETTER else 1 - score

    def format_error(self, error: float) -> str:
        return format_score(self.metric, self.to_error(float(error)))

    @cached_property
    def curves(self) -> Curves:
        scale = self.baselines.constant_loss
        return Curves(
            train=Trend(self.column("train_loss"), scale),
            val=Trend(self.column("val_loss"), scale) if self.has_validation else None,
            saved=self.model.epoch - 1,
            gap=self._measure_gap() if self.has_validation else None,
            learning_rates=self.column("learning_rate"),
        )

    @property
    def train_loss(self) -> Trend:
        assert self.curves.train
        return self.curves.train

    def measure_lead_of(self, simple_model: str) -> Difference:
        """Return how much lower a simple model's validation error is than the saved model's."""
        return compare_errors(self.model.compared_errors, self.baselines.val_errors[simple_model], paired=True)

    def is_beaten_by(self, simple_model: str) -> bool:
        return self.measure_lead_of(simple_model).exceeds(CLEAR_LEAD * self.baselines.constant_error, 2)

    @cached_property
    def lowest_train_error(self) -> float:
        """The best fit that any epoch reached. It shows what the network is able to learn."""
        return min(self.to_error(row[f"train_{self.metric}"]) for row in self.history)

    @property
    def is_outdone(self) -> bool:
        """Whether a simple model does better on new data than the network ever did on its own training data."""
        simple_model = self.baselines.best_model
        simple_error = self.baselines.val_errors[simple_model].mean()
        fitted_later = self.curves.turns_upward and self.lowest_train_error < simple_error
        trails = self.model.train_errors.mean() > simple_error and not fitted_later
        return self.has_validation and bool(trails) and self.is_beaten_by(simple_model)

    @property
    def learned_nothing(self) -> bool:
        """Whether the saved model is hardly better than a constant guess, on training data and on new data."""
        errors = min(self.model.train_errors.mean(), self.model.compared_errors.mean())
        return bool(errors > POOR_FIT * self.baselines.constant_error)

    @property
    def fits_poorly(self) -> bool:
        lowest_error = min(self.lowest_train_error, self.model.compared_errors.mean())
        misfits_images = self.problem.images and lowest_error > POOR_IMAGE_FIT * self.baselines.constant_error
        return self.is_outdone or self.learned_nothing or bool(misfits_images)

    @property
    def steps(self) -> int:
        return len(self.history) * math.ceil(self.train_examples / self.config.train.batch_size)

    @property
    def step_size(self) -> float:
        """The peak learning rate on Adam's scale, where it is about how far a step moves a weight."""
        train = self.config.train
        return (train.learning_rate or 0) / (30 * (1 - train.momentum) if train.optimizer == "sgd" else 1)

    @property
    def was_brief(self) -> bool:
        """Whether training could not have moved a weight far. Pretrained weights have come most of the way."""
        return self.step_size * self.steps * (100 if self.config.model.pretrained else 1) < BRIEF

    @cached_property
    def excessive_regularizers(self) -> dict[str, Any]:
        """A mild strength for each regularizer whose strength is excessive."""
        optimizer = self.config.train.optimizer
        milder = {
            name: regularizer.milder_strength(optimizer) for name, regularizer in self.config.regularizers.items()
        }
        return {name: strength for name, strength in milder.items() if strength is not None}

    def uses(self, regularizer: str) -> bool:
        return getattr(self.config.regularizers, regularizer) is not None

    def _measure_gap(self) -> Gap:
        train, val = self.model.train_errors, self.model.val_errors
        noise = compare_errors(val, train, paired=False).noise
        return Gap(float(train.mean()), float(val.mean()), self.baselines.constant_error, noise, self.metric == "loss")
