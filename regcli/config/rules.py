"""Rules between settings. A setting that can have no effect is a mistake, so that nobody believes it had one."""

from collections.abc import Iterator
from difflib import get_close_matches

from regcli.config.data import data_contradictions, inapplicable_data_settings
from regcli.config.keys import require_key
from regcli.config.objects import is_in_memory
from regcli.config.schema import Config
from regcli.config.training import CLASS_METRICS, NETWORKS, REGRESSION_METRICS
from regcli.errors import SettingError, SettingErrors
from regcli.regularizers.base import Problem

# The data settings that leave the held-out examples and their labels the same.
VARIABLE_DATA_KEYS = ("data.limit", "data.label_noise", "data.image_size")


def require_variable_key(key: str) -> None:
    """Raise SettingError unless a study (a sweep or a search) may vary this key."""
    if not key.startswith("regularizers."):  # Which of those exist depends on the plugins, so `load.change` checks it.
        require_key(key)
    if key == "model.keep_weights":
        raise SettingError(key, "a study cannot vary this. Train with it and without it, and compare the runs.")
    in_variable_section = key.split(".")[0] in ("model", "train", "regularizers") and key != "train.metric"
    if not in_variable_section and key not in VARIABLE_DATA_KEYS:
        raise SettingError(
            key,
            "runs that differ in this setting are not scored alike, so they cannot be compared. "
            f"Vary a model, train or regularizers setting, or one of {', '.join(VARIABLE_DATA_KEYS)}.",
        )


def check(config: Config, problem: Problem) -> None:
    """Raise SettingError for the first contradiction, or else for all the settings that do not apply."""
    for key, reason in find_contradictions(config, problem):
        raise SettingError(key, reason)
    errors = [
        SettingError(key, f"this cannot apply: {why}.") for key, why in find_inapplicable_settings(config, problem)
    ]
    if errors:
        raise errors[0] if len(errors) == 1 else SettingErrors(errors)


def find_contradictions(config: Config, problem: Problem) -> Iterator[tuple[str, str]]:
    """Yield the key and the reason for each setting that makes training impossible."""
    model = config.model
    name = str(model.name)
    yield from data_contradictions(config.data)
    # Only timm knows its names, and it loads torch. But they have digits, and misspellings of our names do not.
    if name not in NETWORKS and name.isalpha() and (near := get_close_matches(name.lower(), NETWORKS, 1, 0.65)):
        yield "model.name", f'unknown model "{name}". Did you mean "{near[0]}"?'
    if name.endswith(".py"):
        yield "model.name", f"also name the function that builds the network: {name}:FUNCTION."
    if problem.images is False and name not in ("mlp", "tabular", "polynomial") and not model.file:
        yield "model.name", f"{name} needs images. Use tabular or mlp for rows of numbers."
    if problem.images and name in ("tabular", "polynomial"):
        yield "model.name", f"{name} needs rows of numbers. Use cnn for images."
    if model.depth == 0 and name in ("cnn", "resnet", "polynomial"):
        yield "model.depth", f"{name} needs a depth of at least 1."


def find_inapplicable_settings(config: Config, problem: Problem) -> Iterator[tuple[str, str]]:
    """Yield the key and the reason for each setting that does not apply, so that removing it is the fix."""
    yield from inapplicable_data_settings(config.data)
    if config.data.positive and problem.classification is False:
        yield "data.positive", "a regression has no classes"
    yield from _find_inapplicable_model_settings(config, problem)
    yield from _find_inapplicable_train_settings(config, problem)
    for name, regularizer in config.regularizers.items():
        for field, reason in regularizer.why_inapplicable(problem).items():
            yield f"regularizers.{name}.{field}".rstrip("."), reason


def _find_inapplicable_model_settings(config: Config, problem: Problem) -> Iterator[tuple[str, str]]:
    model = config.model
    built_in = model.name in NETWORKS
    if model.width is not None and (not built_in or model.name == "polynomial"):
        yield "model.width", f"{model.name} has no width to set"
    if model.depth is not None and not built_in:
        yield "model.depth", f"{model.name} has no depth to set"
    if model.pretrained and (built_in or model.file):
        yield "model.pretrained", "only timm models, such as resnet18, have published weights"
    if model.freeze and (not model.pretrained or built_in or model.file):
        yield "model.freeze", "it would freeze random weights. It needs a timm model with pretrained: true"
    if model.unfreeze and not (model.freeze and model.pretrained and not built_in and not model.file):
        yield "model.unfreeze", "it applies only to a pretrained model with freeze: true"
    if model.strip and not model.file:
        yield "model.strip", "it applies only to your own network, given as FILE.py:FUNCTION"
    if model.keep_weights and not is_in_memory(model.name):
        yield "model.keep_weights", "it applies only to a torch module that is given from Python"
    for key in ("convolutions", "stride"):
        if getattr(model, key) and model.name != "cnn":
            yield f"model.{key}", "it applies only to a cnn"
    if model.bins and (model.name != "mlp" or problem.images):
        yield "model.bins", "it applies only to an mlp on rows of numbers"
    if model.mirror and (problem.images is False or problem.classification is False):
        yield "model.mirror", "it applies only to image classification"


def _find_inapplicable_train_settings(config: Config, problem: Problem) -> Iterator[tuple[str, str]]:
    train = config.train
    if train.momentum and train.optimizer != "sgd":
        yield "train.momentum", f"it applies only to sgd, and the optimizer is {train.optimizer}"
    if train.start_size and (problem.images is False or config.model.name == "mlp" or config.model.freeze):
        yield "train.start_size", "it needs a convolutional network that is trained as a whole"
    if train.loss and problem.classification:
        yield "train.loss", "it applies only to regression; classification uses cross-entropy"
    if train.class_weights and problem.classification is False:
        yield "train.class_weights", "a regression has no classes"
    if train.calibrate and problem.classification is False and "train.calibrate" not in config.from_defaults:
        yield "train.calibrate", "a regression has no probabilities"
    if train.metric and problem.classification is not None:
        metrics = (*(CLASS_METRICS if problem.classification else REGRESSION_METRICS), "loss")
        if train.metric not in metrics:
            task = "classification" if problem.classification else "regression"
            yield "train.metric", f"this is a {task}; choose from {', '.join(metrics)}, or set data.task"
