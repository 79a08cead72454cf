"""The rules of transfer learning that are needed before a network is built. This module does not load torch."""

from regcli.config.schema import Config
from regcli.data.dataset import Dataset


def trains_on_features(config: Config, dataset: Dataset) -> bool:
    """Return whether the backbone can run once, ahead of training. It cannot if the pixels change in every epoch."""
    changes_pixels = any(
        getattr(regularizer, "input", 0) if name == "dropout" else regularizer.overrides("mix") and name != "mixup"
        for name, regularizer in config.regularizers.items()
    )
    return config.model.freeze and not config.model.unfreeze and not changes_pixels and not dataset.world
