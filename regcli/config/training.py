"""The `model` and `train` sections of a config, and the defaults that depend on other settings."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import (
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from regcli.config.data import IMAGE_SOURCES
from regcli.regularizers.base import ON
from regcli.settings import Settings

# The default (width, depth) of each built-in network.
NETWORKS = {"mlp": (128, 2), "tabular": (128, 3), "cnn": (32, 3), "resnet": (32, 3), "polynomial": (None, 3)}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "f1", "auc")
REGRESSION_METRICS = ("rmse", "mae", "r2", "distance")

Metric = Literal["accuracy", "balanced_accuracy", "f1", "auc", "rmse", "mae", "r2", "distance", "loss"]


# The values that are the same as leaving the key out.
NEUTRAL = {
    "model.bins": 0,
    "model.convolutions": 1,
    "model.stride": 1,
    "model.unfreeze": 0,
    "model.keep_weights": False,
    "train.start_size": 1,
}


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
