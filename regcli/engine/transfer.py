"""The rules of transfer learning that are needed before a network is built."""

from regcli.config.schema import Config
from regcli.data.dataset import Dataset


def trains_on_features(config: Config, dataset: Dataset) -> bool:
    """Return whether the backbone can run once, ahead of training. It cannot if the pixels change in every epoch."""
    changes_pixels = any(
        getattr(regularizer, "input", 0) if name == "dropout" else regularizer.overrides("mix") and name != "mixup"
        for name, regularizer in config.regularizers.items()
    )
    return config.model.freeze and not config.model.unfreeze and not changes_pixels and not dataset.world


def with_pretrained_inputs(config: Config) -> Config:
    """Return the config with its pretrained model's own input size and crop, unless it sets a size itself."""
    data = config.data
    if not config.model.pretrained or data.source != "folder" or data.image_size:
        return config
    import timm

    name = str(config.model.name)
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag, which building the model reports
        published = None
    if published is None:
        return config
    changes: dict[str, float] = {"image_size": published.input_size[-1]}
    if data.center_crop is None and data.task != "regression" and not data.target:  # a crop would move a position
        changes["center_crop"] = published.crop_pct
    return config.model_copy(update={"data": data.model_copy(update=changes)})
