"""How a study repeats each setting, over seeds and folds."""

from dataclasses import dataclass

import numpy as np

from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import SettingError

REPLICATES = 5
FEW_VALIDATION_EXAMPLES = 500
FRESH_SEEDS = 1000  # an offset that keeps the seeds which make a choice apart from those which score it


@dataclass(frozen=True)
class Design:
    """Replicate `n` of a setting has its own seed. With folds, it validates on fold `n mod folds`."""

    replicates: int
    folds: int | None = None
    seed_offset: int = 0

    @property
    def round_size(self) -> int:
        """How many replicates are added at a time: one for each fold."""
        return self.folds or REPLICATES

    def replicate(self, config: Config, number: int) -> Config:
        data = config.data
        if self.folds:
            data = data.model_copy(update={"val": None, "folds": self.folds, "fold": number % self.folds})
        return config.model_copy(update={"seed": config.seed + self.seed_offset + number, "data": data})

    def configs(self, config: Config) -> list[Config]:
        return [self.replicate(config, number) for number in range(self.replicates)]


def configured_design(config: Config, seeds: int) -> Design:
    """Return a design of `seeds` runs, or with `data.folds` of that many rounds of the folds."""
    folds = config.data.folds if config.data.fold is None else None
    return Design(seeds * (folds or 1), folds)


def study_design(config: Config, dataset: Dataset, seeds: int | None) -> Design:
    """Return the design of a study. It uses cross-validation where regcli's own validation split would be small."""
    if not len(dataset.val):
        raise SettingError("data.val", "a study compares on validation data, and there is none. Set data.val=0.15.")
    if config.data.folds and config.data.fold is None:
        return configured_design(config, seeds or 1)
    is_small = len(dataset.val) < FEW_VALIDATION_EXAMPLES and not dataset.own_validation
    has_enough_groups = len(np.unique(dataset.train.groups)) >= 2 * REPLICATES
    can_fold = has_enough_groups and not config.data.time and not config.data.folds
    return Design(seeds or REPLICATES, REPLICATES if is_small and can_fold and seeds != 1 else None)


def fix_metric(config: Config, dataset: Dataset) -> Config:
    """Return the config with its metric written out, so that every arm and fold picks its best epoch by the same."""
    return config.model_copy(update={"train": config.train.model_copy(update={"metric": dataset.metric(config)})})


def require_common_metric(config: Config, key: str) -> None:
    """Refuse to vary the loss function in a study that ranks its runs by the loss."""
    if key == "train.loss" and config.train.metric == "loss":
        raise SettingError(
            "train.metric",
            "a squared and an absolute loss cannot be compared with each other. "
            "To vary train.loss, set train.metric to rmse, mae or r2.",
        )
