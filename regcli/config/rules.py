"""Rules between settings. A setting that can have no effect is a mistake, so that nobody believes it had one."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from regcli.config.schema import (
    CLASS_METRICS,
    NETWORKS,
    PICTURE_SOURCES,
    PUBLISHED_SETS,
    REGRESSION_METRICS,
    SYNTHETIC_SOURCES,
    Config,
)
from regcli.errors import SettingError
from regcli.regularizers.base import Situation

OWN_DATA = ("folder", "table", "arrays")
# The sources that a `data` setting serves.
SERVES = {
    "path": (*OWN_DATA, *PUBLISHED_SETS, *SYNTHETIC_SOURCES),
    "normalize": (*PICTURE_SOURCES, "arrays"),
    "positions": ("folder", "arrays"),
    "grey": SYNTHETIC_SOURCES,
    "backgrounds": ("templates",),
    **dict.fromkeys(("body", "camera", "reach"), ("mujoco",)),
    "image_size": PICTURE_SOURCES,
    "task": OWN_DATA,
    "columns": ("table",),
    "time": ("table",),
    "date_order": ("table",),
    **dict.fromkeys(("target", "group", "encoding", "decimal", "header"), ("table", "folder", *SYNTHETIC_SOURCES)),
}


def check(config: Config, situation: Situation) -> None:
    for key, reason in contradictions(config, situation):
        raise SettingError(key, reason)
    for key, reason in idle_settings(config, situation):
        raise SettingError(key, f"this cannot apply: {reason}.")


def contradictions(config: Config, situation: Situation) -> Iterator[tuple[str, str]]:
    data, model = config.data, config.model
    name = str(model.name)
    if data.source in (*OWN_DATA, "templates") and not data.path:
        yield "data.source", f"{data.source} needs data.path."
    if data.source == "table" and not data.target:
        yield "data.source", "a table needs data.target, the column to predict."
    shares = [share for share in (data.val, data.test) if isinstance(share, float)]
    if sum(shares) >= 1:
        yield "data.test", "val and test leave nothing to train on."
    for split in ("val", "test"):
        if isinstance(getattr(data, split), str) and data.source not in (*OWN_DATA, *SYNTHETIC_SOURCES):
            yield f"data.{split}", f"give a share such as 0.15; {data.source} takes no path here."
    for key in ("folds", "label_noise") if situation.synthetic else ():
        if getattr(data, key):
            yield f"data.{key}", "synthetic data is made anew in every epoch, so it has no fixed examples for this."
    if data.fold is not None and data.fold >= (data.folds or 0):
        yield "data.fold", "it must be below data.folds."
    if data.folds and data.val is not None:
        yield "data.folds", "the folds are the validation data; remove data.val."
    if data.folds and data.time:
        yield "data.folds", "folds would train on the future; remove them or data.time."
    if data.group and data.time:
        yield "data.group", "a group may span the time at which the data is cut; remove it or data.time."
    if data.group and data.source != "table" and not data.target:
        try:
            re.compile(data.group)
        except re.error as error:
            yield "data.group", rf"this is not a regular expression ({error}). An example: '^(\d+)_'."

    # Only timm knows its names, and it loads torch. But they carry digits, and slips of our own names do not.
    if name not in NETWORKS and name.isalpha() and (near := get_close_matches(name.lower(), NETWORKS, 1, 0.65)):
        yield "model.name", f'unknown model "{name}". Did you mean "{near[0]}"?'
    if name.endswith(".py"):
        yield "model.name", f"name the function that builds the network too: {name}:FUNCTION."
    if situation.images is False and name not in ("mlp", "polynomial") and not model.file:
        yield "model.name", f"{name} needs pictures. Use mlp for rows of numbers."
    if situation.images and name == "polynomial":
        yield "model.name", "polynomial needs rows of numbers. Use cnn for pictures."
    if model.depth == 0 and name in ("cnn", "resnet", "polynomial"):
        yield "model.depth", f"{name} needs a depth of at least 1."
    if model.freeze and not model.pretrained:
        yield "model.freeze", "it would freeze random weights. Add pretrained: true."

    if situation.classification is not None:
        metrics = (*(CLASS_METRICS if situation.classification else REGRESSION_METRICS), "loss")
        if config.train.metric not in (*metrics, None):
            task = "classification" if situation.classification else "regression"
            yield "train.metric", f"this is a {task}; choose from {', '.join(metrics)}, or set data.task."


def idle_settings(config: Config, situation: Situation) -> Iterator[tuple[str, str]]:
    data, model, train = config.data, config.model, config.train
    for key, sources in SERVES.items():
        if getattr(data, key) is not None and data.source not in sources:
            yield f"data.{key}", f"it serves {', '.join(sources)}, and the source is {data.source}"
    built_in = model.name in NETWORKS
    if model.width is not None and (not built_in or model.name == "polynomial"):
        yield "model.width", f"{model.name} has no width to set; remove it, or override it with null"
    if model.depth is not None and not built_in:
        yield "model.depth", f"{model.name} has no depth to set; remove it, or override it with null"
    if model.pretrained and (built_in or model.file):
        yield "model.pretrained", "only timm models, such as resnet18, have published weights"
    if model.convolutions and model.name != "cnn":
        yield "model.convolutions", "it serves a cnn"
    if model.bins and (model.name != "mlp" or situation.images):
        yield "model.bins", "it serves an mlp on rows of numbers"
    if model.mirror and (situation.images is False or situation.classification is False):
        yield "model.mirror", "it serves the classification of pictures"
    if train.momentum and train.optimizer != "sgd":
        yield "train.momentum", f"it serves sgd, and the optimizer is {train.optimizer}"
    if train.loss and situation.classification:
        yield "train.loss", "it serves regression; classification uses cross-entropy"
    if train.class_weights and situation.classification is False:
        yield "train.class_weights", "a regression has no classes"
    for name, remedy in config.regularizers.items():
        for field, reason in remedy.unfit(situation).items():
            yield f"regularizers.{name}.{field}".rstrip("."), reason
