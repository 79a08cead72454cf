"""Every setting, with its type, range, default and meaning."""

import re
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from regcli.config.data import IMAGE_SOURCES, PUBLISHED_SETS, SYNTHETIC_SOURCES, Data, is_number
from regcli.config.snapshot import Snapshot
from regcli.errors import UserError
from regcli.regularizers import REGULARIZERS, Regularizer
from regcli.regularizers.base import OFF, ON, Problem
from regcli.settings import Range, Settings

# The default (width, depth) of each built-in network.
NETWORKS = {"mlp": (128, 2), "tabular": (128, 3), "cnn": (32, 3), "resnet": (32, 3), "polynomial": (None, 3)}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "f1", "auc")
REGRESSION_METRICS = ("rmse", "mae", "r2", "distance")

Metric = Literal["accuracy", "balanced_accuracy", "f1", "auc", "rmse", "mae", "r2", "distance", "loss"]


def require_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UserError(f'--device: "{name}" is not one of auto, cpu, cuda, cuda:N and mps.')


Dimension = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[list[Any], Field(min_length=1), Tag("<choices>")],
    Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<choices>"),
]


NEUTRAL = {
    "model.bins": 0,
    "model.convolutions": 1,
    "model.stride": 1,
    "model.unfreeze": 0,
    "model.keep_weights": False,
    "train.start_size": 1,
}  # values that are the same as leaving the key out


def dependent_defaults(value_of: Callable[[str], Any]) -> dict[str, Any]:
    """Return the defaults that depend on other settings. `value_of` gives the value of a dotted key, or None."""
    default_model = "cnn" if value_of("data.source") in IMAGE_SOURCES else "mlp"
    model = str(value_of("model.name") or default_model)
    width, depth = NETWORKS.get(model, (None, None))
    learning_rate = 0.05 if value_of("train.optimizer") == "sgd" else 0.003
    if _is_true(value_of("model.pretrained")) and (
        not _is_true(value_of("model.freeze")) or str(value_of("model.unfreeze") or 0) != "0"
    ):
        learning_rate = 0.002 if value_of("train.optimizer") == "sgd" else 0.0001  # more would undo the pretraining
    defaults = {
        "model.name": default_model,
        "model.width": width,
        "model.depth": depth,
        "train.learning_rate": learning_rate,
        "train.warmup": 0.0 if value_of("train.schedule") == "constant" else 0.05,
    }
    if model == "tabular":
        defaults |= {"train.select": "loss", "train.calibrate": True}
    return {key: value for key, value in defaults.items() if value is not None}


def _is_true(value: object) -> bool:
    return str(value).lower() in ON


class Model(Settings):
    name: str | None = Field(
        None,
        description=(
            "The network: mlp, tabular, cnn, resnet, polynomial, a timm model's name, or FILE.py:FUNCTION for your "
            "own. Default: cnn for images, otherwise mlp."
        ),
    )
    width: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description=(
            "The units in each hidden layer of an mlp or the tabular network (default: 128), "
            "or the channels in the first block of a cnn or resnet (default: 32)."
        ),
    )
    depth: int | None = Field(
        None,
        ge=0,
        le=1000,
        description=(
            "The hidden layers of an mlp (default: 2; 0 is a linear model) or the tabular network (3), "
            "the blocks of a cnn or resnet (3), or the degree of a polynomial (3)."
        ),
    )
    convolutions: int | None = Field(
        None,
        ge=1,
        le=100,
        description="The 3x3 convolutions in each block of a cnn (default: 1). Pooling follows the last one.",
    )
    stride: int | None = Field(
        None,
        ge=1,
        le=16,
        description="The stride of a cnn's first convolution (default: 1). 2 leaves a quarter of the work.",
    )
    bins: int | None = Field(
        None,
        ge=0,
        le=256,
        description=(
            "For an mlp on a table: also encode each input as a piecewise-linear function with this many bins, "
            "so that the network can follow sharp changes as trees do."
        ),
    )
    strip: tuple[Literal["dropout", "batch_norm", "stochastic_depth"], ...] | None = Field(
        None, description="For your own network: remove its layers of these kinds. `ablate` uses this."
    )
    keep_weights: bool | None = Field(
        None,
        description="For a torch module given from Python: start from its weights. Default: each seed draws new ones.",
    )
    pretrained: bool = Field(
        False,
        description="Start a timm model from its published weights (transfer learning), with their normalization.",
    )
    freeze: bool = Field(
        False, description="Train only the last layer of a pretrained model. Batch-norm statistics stay fixed too."
    )
    unfreeze: int | None = Field(
        None, ge=0, description="With freeze: also fine-tune this many of the last stages of the backbone."
    )
    mirror: bool = Field(
        False, description="Test-time augmentation: average the outputs for an image and its mirror image."
    )

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("bins", "convolutions", "stride", "unfreeze", "keep_weights")
    @classmethod
    def _treat_neutral_as_absent(cls, value: int | None, field: ValidationInfo) -> int | None:
        return None if value == NEUTRAL[f"model.{field.field_name}"] else value

    @property
    def file(self) -> str | None:
        """The Python file that defines the network, if it is the user's own. For an object, that is <memory>.py."""
        return self.name.rpartition(":")[0] if self.name and ".py:" in self.name else None


class Train(Settings):
    epochs: int = Field(30, ge=1, le=1_000_000, description="The number of passes over the training data.")
    batch_size: int = Field(64, ge=1, description="The number of examples in each training step.")
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = Field(
        "adamw",
        description="The optimizer. adam and adamw are the same, because weight decay is set under regularizers.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        le=1e30,
        description="The peak learning rate. Default: 0.003, or 0.05 for sgd. When pretrained weights are "
        "fine-tuned, 0.0001, or 0.002 for sgd.",
    )
    momentum: float = Field(0.0, ge=0, lt=1, description="The momentum of sgd.")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="The learning rate schedule after the warm-up. cosine and linear fall to zero."
    )
    warmup: float | None = Field(
        None,
        ge=0,
        lt=1,
        description=(
            "The fraction of all steps over which the learning rate rises to its peak. "
            "Default: 0.05, or 0 with a constant schedule."
        ),
    )
    start_size: float | None = Field(
        None,
        gt=0,
        le=1,
        description=(
            "Progressive resizing: the training images start at this fraction of their side, and grow to their full "
            "size over the first three quarters of the epochs. 0.5 saves about a third of the time."
        ),
    )
    loss: Literal["mse", "mae"] | None = Field(
        None,
        description="The regression loss, on standardized targets: mse is ½(ŷ−y)² (the default), and mae is |ŷ−y|.",
    )
    metric: Metric | None = Field(
        None,
        description=(
            "The metric that scores and ranks runs. Default: accuracy, or balanced_accuracy if one class is 4 times as "
            "large as another, or rmse for regression. f1 is the macro average over the classes."
        ),
    )
    select: Literal["metric", "loss"] | None = Field(
        None,
        description=(
            "What picks the best epoch and drives early stopping. The validation loss is less noisy than a metric "
            "that counts examples. Default: loss for the tabular network, otherwise metric."
        ),
    )
    calibrate: bool | None = Field(
        None,
        description=(
            "For classification: calibrate the probabilities on the validation data, and choose the decision "
            "threshold that suits the metric. Default: true for the tabular network, otherwise false."
        ),
    )
    class_weights: Literal["balanced"] | None = Field(
        None, description="For imbalanced data: weight the training loss so that every class counts equally."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="auto uses bfloat16 (mixed precision) if the hardware has it and the network is large enough.",
    )
    deterministic: bool = Field(
        False, description="On a GPU, use only kernels that are reproducible bit for bit. CPU runs always are."
    )

    @field_validator("start_size")
    @classmethod
    def _treat_full_size_as_absent(cls, value: float | None) -> float | None:
        return None if value == NEUTRAL["train.start_size"] else value


class Tune(Settings):
    trials: int = Field(40, ge=1, le=100_000, description="The number of configs to try.")
    target: float | None = Field(None, description="End the search once the validation metric is this good.")
    timeout: float | None = Field(None, gt=0, description="Start no trial after this many seconds of searching.")
    space: dict[str, Dimension] = Field(
        {},
        description=(
            "The search space, as KEY: {low, high, factor or step} or KEY: [choices]. Default: the learning rate, "
            "the batch size, the model's size and every regularizer that applies."
        ),
    )


class _RegularizerFields(Settings):
    """The base of the `regularizers` section. A regularizer that is off is None."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _treat_off_as_absent(cls, value: Any, validate: Any) -> Regularizer | None:
        if value is None or str(value).lower() in OFF or (is_number(value) and float(value) == 0):
            return None
        regularizer = validate(value)
        return regularizer if regularizer.active else None

    def items(self) -> Iterator[tuple[str, Regularizer]]:
        return ((name, regularizer) for name, regularizer in self if regularizer is not None)


def make_regularizers_section(types: Mapping[str, type[Regularizer]]) -> type[_RegularizerFields]:
    """Return the class of the `regularizers` section, with one optional field for each of these types."""
    fields: dict[str, Any] = {
        name: (kind | None, Field(None, description=kind.card.does)) for name, kind in types.items()
    }
    return create_model("Regularizers", __base__=_RegularizerFields, **fields)


if TYPE_CHECKING:
    Regularizers = _RegularizerFields
else:
    Regularizers = make_regularizers_section(REGULARIZERS)


class Config(Settings):
    # Every regularizer that this config may name, by its key. The class of a config with plugins has more.
    regularizer_types: ClassVar[dict[str, type[Regularizer]]] = REGULARIZERS
    plugin_snapshots: ClassVar[tuple[Snapshot, ...]] = ()

    name: str = Field(
        "run",
        min_length=1,
        max_length=200,
        description="The start of the run folder's name. Default: the config file's name.",
    )
    seed: int = Field(
        0, ge=0, description="The random seed for the initial weights, the data order, dropout and augmentation."
    )
    plugins: tuple[str, ...] = Field(
        (), description="Python files that define further regularizers, as subclasses of `regcli.Regularizer`."
    )
    data: Data
    model: Model = Field(default_factory=Model)
    train: Train = Field(default_factory=Train)
    regularizers: Regularizers = Field(default_factory=Regularizers)
    tune: Tune = Field(default_factory=Tune)
    from_defaults: tuple[str, ...] = Field(
        (),
        description=(
            "Written by regcli in saved configs: the keys whose values are defaults that depend on other settings. "
            "They follow an override, such as another optimizer. You need not set this."
        ),
    )

    @property
    def active_regularizers(self) -> list[Regularizer]:
        return [regularizer for _, regularizer in self.regularizers.items()]

    def using(self, hook: str) -> list[Regularizer]:
        """Return the active regularizers that override this hook."""
        return [regularizer for regularizer in self.active_regularizers if regularizer.overrides(hook)]

    def fill_defaults(self) -> Self:
        """Return the config with its dependent defaults filled in, and listed in `from_defaults`."""
        defaults = dependent_defaults(lambda key: attrgetter(key)(self))
        sections = {"data": self.data, "model": self.model, "train": self.train}
        filled = []
        for key, default in defaults.items():
            section, field = key.split(".")
            value = getattr(sections[section], field)
            if value is None or (key in self.from_defaults and value == default):
                sections[section] = sections[section].model_copy(update={field: default})
                filled.append(key)
        return self.model_copy(update={**sections, "from_defaults": tuple(filled)})

    def problem(self, **known: bool | None) -> Problem:
        """Return the facts about the problem that the config gives, updated with those `known` from the data."""
        source, task = self.data.source, self.data.task
        if source in ("digits", *PUBLISHED_SETS, "curve", "moons", *SYNTHETIC_SOURCES):
            task = "regression" if source in ("curve", "mujoco") else "classification"
        facts = {
            "images": None if source == "arrays" else source in IMAGE_SOURCES,
            "colour": False if source in ("digits", "mnist", "fashion_mnist") or self.data.grey else None,
            "classification": None if task is None else task == "classification",
            "validation": self.data.val != 0,
        }
        facts |= known
        facts["positions"] = facts["images"] and facts["classification"] is False and self.data.positions is not False
        return Problem(
            str(self.model.name),
            self.model.depth,
            self.train.batch_size,
            synthetic=source in SYNTHETIC_SOURCES,
            **facts,
        )

    def document(self) -> dict[str, Any]:
        """Return the config as plain values, as in a YAML file. Loading them gives this config again."""
        document = self.model_dump(mode="json", exclude_none=True, exclude={"tune"})
        for key in ("plugins", "from_defaults"):
            if not document[key]:
                del document[key]
        if self.data.target and len(self.data.target) == 1:
            document["data"]["target"] = self.data.target[0]
        if tune := self.tune.model_dump(mode="json", exclude_defaults=True):
            document["tune"] = tune
        return document
