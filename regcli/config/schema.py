"""Every setting, with its type, range, default and meaning."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from regcli.errors import UserError
from regcli.regularizers import REMEDIES, Remedy
from regcli.regularizers.base import OFF, Situation
from regcli.settings import Range, Settings

PUBLISHED_SETS = ("mnist", "fashion_mnist", "cifar10", "cifar100", "svhn")
SYNTHETIC_SOURCES = ("templates", "mujoco")
PICTURE_SOURCES = ("digits", *PUBLISHED_SETS, "folder", *SYNTHETIC_SOURCES)
# The default (width, depth) of each built-in network.
NETWORKS = {"mlp": (128, 2), "cnn": (32, 3), "resnet": (32, 3), "polynomial": (None, 3)}
CLASS_METRICS = ("accuracy", "balanced_accuracy", "f1", "auc")
REGRESSION_METRICS = ("rmse", "mae", "r2", "distance")

Source = Literal[
    "digits",
    "curve",
    "mnist",
    "fashion_mnist",
    "cifar10",
    "cifar100",
    "svhn",
    "folder",
    "table",
    "arrays",
    "templates",
    "mujoco",
]
Metric = Literal["accuracy", "balanced_accuracy", "f1", "auc", "rmse", "mae", "r2", "distance", "loss"]


def is_number(value: Any) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", str(value).strip(), re.IGNORECASE) is not None


def require_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UserError(f'--device: "{name}" is not one of auto, cpu, cuda, cuda:N and mps.')


ShareOrPath = Annotated[
    Annotated[float, Field(ge=0, lt=1), Tag("<share>")] | Annotated[str, Tag("<path>")],
    Discriminator(lambda value: "<share>" if is_number(value) else "<path>"),
]
Names = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]
Dimension = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[list[Any], Field(min_length=1), Tag("<choices>")],
    Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<choices>"),
]


class Data(Settings):
    source: Source = Field(description="Where the examples come from.")
    path: str | None = Field(
        None, description="The folder or file; relative to the config, or in an override to the current folder."
    )
    target: Names | None = Field(None, description="The column to predict; for regression, also a list of columns.")
    task: Literal["classification", "regression"] | None = Field(None, description="Default: judged from the target.")
    columns: Names | None = Field(None, description="The input columns. Default: all but ids, free text and constants.")
    time: str | None = Field(None, description="A column of dates or numbers; the latest rows are held out.")
    group: str | None = Field(
        None, description="A column, or a regular expression on file names; equal values stay in one split."
    )
    encoding: str | None = Field(None, description="A table's text encoding. Default: UTF-8, UTF-16 or Windows-1252.")
    decimal: Literal[".", ","] | None = Field(
        None, description="A table's decimal mark. Default: judged from its numbers."
    )
    date_order: Literal["dmy", "mdy"] | None = Field(
        None, description="How to read 01/02/2024. Default: judged from the column."
    )
    header: bool | None = Field(
        None, description="Whether a table's first row names the columns. Default: judged from it."
    )
    image_size: int | None = Field(
        None,
        ge=4,
        le=1024,
        description="Pictures are resized to this square. Default: their own size, for a folder at most 64.",
    )
    val: ShareOrPath | None = Field(
        None, description="A share of the data, or a path. Default: the source's own split, else 0.15."
    )
    test: ShareOrPath | None = Field(None, description="Likewise; 0 for none.")
    split_seed: int = Field(
        0,
        ge=0,
        description="Decides the splits, the subset and the label noise; apart from `seed`, so that runs share them.",
    )
    folds: int | None = Field(
        None, ge=2, le=100, description="Cross-validate: each of this many parts validates in turn."
    )
    fold: int | None = Field(None, ge=0, description="Train only this one of the folds, counted from 0.")
    limit: int | None = Field(
        None,
        ge=1,
        description=(
            "Use only this many training examples. Subsets nest; held-out sets stay the same. For synthetic data: "
            "renders an epoch (10,000)."
        ),
    )
    label_noise: float = Field(
        0.0, ge=0, le=1, description="The share of training labels replaced by another at random."
    )

    positions: bool | None = Field(
        None,
        description=(
            "Whether numeric targets depend on where things are in the picture. Unless false, "
            "augmentation that moves pictures is refused for them."
        ),
    )
    normalize: Literal["dataset", "picture"] | None = Field(
        None,
        description=(
            "picture scales each picture by its own mean and contrast, which cancels exposure. Default: dataset."
        ),
    )
    grey: bool | None = Field(None, description="Render, and read real photos, without colour.")
    backgrounds: str | None = Field(
        None, description="A folder of photos to put behind templates. Default: procedural textures only."
    )
    body: str | None = Field(None, description="The MJCF body whose position is the target. Default: target.")
    camera: str | None = Field(None, description="The MJCF camera. Default: camera.")
    reach: float | None = Field(
        None,
        gt=0,
        description="The body lies up to this many centimetres from its place in the MJCF, along x and y. Default: 25.",
    )

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value


NEUTRAL = {"model.bins": 0, "model.convolutions": 1}  # values that are the same as leaving the key out


class Model(Settings):
    name: str | None = Field(
        None,
        description=(
            "mlp, cnn, resnet, polynomial, a timm name or FILE.py:FUNCTION. Default: cnn for pictures, else mlp."
        ),
    )
    width: int | None = Field(
        None,
        ge=1,
        le=1_000_000,
        description="Units a layer (mlp: 128), or channels of the first block (cnn, resnet: 32).",
    )
    depth: int | None = Field(
        None,
        ge=0,
        le=1000,
        description=(
            "Hidden layers (mlp: 2; 0 is a linear model), blocks (cnn, resnet: 3) or the degree (polynomial: 3)."
        ),
    )
    convolutions: int | None = Field(
        None, ge=1, le=100, description="For a cnn: 3x3 convolutions a block (1). Only the last is pooled."
    )
    bins: int | None = Field(
        None,
        ge=0,
        le=256,
        description=(
            "For an mlp on rows: also give it each input as this many ramps, "
            "so that it can follow sharp changes as trees do."
        ),
    )
    pretrained: bool = Field(
        False, description="Start a timm model from its published weights, with their normalization."
    )
    freeze: bool = Field(
        False, description="Train only the last layer of a pretrained model; batch-norm statistics stay fixed too."
    )

    mirror: bool = Field(False, description="In evaluation, average the outputs for a picture and its mirror image.")

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("bins", "convolutions")
    @classmethod
    def _neutral_is_absent(cls, value: int | None, field: ValidationInfo) -> int | None:
        return None if value == NEUTRAL[f"model.{field.field_name}"] else value

    @property
    def file(self) -> str | None:
        """The source file of a user's own network."""
        return self.name.rpartition(":")[0] if self.name and ".py:" in self.name else None


class Train(Settings):
    epochs: int = Field(30, ge=1, le=1_000_000, description="Passes over the training data.")
    batch_size: int = Field(64, ge=1, description="Examples a step.")
    optimizer: Literal["adamw", "adam", "sgd", "muon"] = Field(
        "adamw", description="adam and adamw are the same: decay is a remedy."
    )
    learning_rate: float | None = Field(None, gt=0, le=1e30, description="The peak rate. Default: 0.003, for sgd 0.05.")
    momentum: float = Field(0.0, ge=0, lt=1, description="For sgd.")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="How the rate falls to zero after the warm-up."
    )
    warmup: float | None = Field(
        None,
        ge=0,
        lt=1,
        description="The share of all steps over which the rate rises. Default: 0.05, under a constant schedule 0.",
    )
    loss: Literal["mse", "mae"] | None = Field(
        None, description="For regression: ½(ŷ−y)² (the default) or |ŷ−y|, on standardized targets."
    )
    metric: Metric | None = Field(
        None,
        description=(
            "Picks the best epoch and ranks runs. Default: accuracy; "
            "balanced_accuracy if one class is 4 times another; rmse for regression."
        ),
    )
    class_weights: Literal["balanced"] | None = Field(
        None, description="Weigh the training loss so that every class counts alike."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto takes bfloat16 where the hardware has it and the network is large enough to gain."
    )
    deterministic: bool = Field(
        False, description="On a GPU, use only kernels that repeat bit for bit. CPU runs always repeat."
    )


class Tune(Settings):
    trials: int = Field(40, ge=1, le=100_000, description="How many settings to try.")
    target: float | None = Field(None, description="End the search once the validation metric is this good.")
    timeout: float | None = Field(None, gt=0, description="Start no trial after this many seconds of searching.")
    space: dict[str, Dimension] = Field(
        {},
        description=(
            "KEY: {low, high, factor or step}, or KEY: [choices]. Default: rate, batch size, "
            "capacity and every remedy that fits."
        ),
    )


class _Remedies(Settings):
    """One optional field for each entry of `REMEDIES`."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _off_is_absent(cls, value: Any, validate: Any) -> Remedy | None:
        if value is None or str(value).lower() in OFF or (is_number(value) and float(value) == 0):
            return None
        remedy = validate(value)
        return remedy if remedy.active else None

    def items(self) -> Iterator[tuple[str, Remedy]]:
        return ((name, remedy) for name, remedy in self if remedy is not None)


if TYPE_CHECKING:
    Regularizers = _Remedies
else:
    Regularizers = create_model(
        "Regularizers",
        __base__=_Remedies,
        **{name: (kind | None, Field(None, description=kind.card.does)) for name, kind in REMEDIES.items()},
    )


class Config(Settings):
    name: str = Field(
        "run", min_length=1, max_length=200, description="Names the run's folder. Default: the file's stem."
    )
    seed: int = Field(0, ge=0, description="Decides initialization, order, dropout and augmentation.")
    data: Data
    model: Model = Field(default_factory=Model)
    train: Train = Field(default_factory=Train)
    regularizers: Regularizers = Field(default_factory=Regularizers)
    tune: Tune = Field(default_factory=Tune)

    @property
    def remedies(self) -> list[Remedy]:
        return [remedy for _, remedy in self.regularizers.items()]

    def using(self, hook: str) -> list[Remedy]:
        """The remedies that act through this hook."""
        return [remedy for remedy in self.remedies if getattr(type(remedy), hook) is not getattr(Remedy, hook)]

    def resolved(self) -> Self:
        """With the defaults filled in that depend on other settings."""
        name = self.model.name or ("cnn" if self.data.source in PICTURE_SOURCES else "mlp")
        width, depth = NETWORKS.get(name, (None, None))
        defaults: dict[str, dict[str, Any]] = {
            "model": {"name": name, "width": width, "depth": depth},
            "train": {
                "learning_rate": 0.05 if self.train.optimizer == "sgd" else 0.003,
                "warmup": 0.0 if self.train.schedule == "constant" else 0.05,
            },
        }
        sections = {}
        for section, values in defaults.items():
            given = getattr(self, section)
            sections[section] = given.model_copy(update={k: v for k, v in values.items() if getattr(given, k) is None})
        return self.model_copy(update=sections)

    def situation(self, **known: bool | None) -> Situation:
        """What the config alone tells of the problem, and what is `known` from the data."""
        source, task = self.data.source, self.data.task
        if source in ("digits", *PUBLISHED_SETS, "curve", *SYNTHETIC_SOURCES):
            task = "regression" if source in ("curve", "mujoco") else "classification"
        facts = {
            "images": None if source == "arrays" else source in PICTURE_SOURCES,
            "colour": False if source in ("digits", "mnist", "fashion_mnist") or self.data.grey else None,
            "classification": None if task is None else task == "classification",
            "validation": self.data.val != 0,
        }
        facts |= known
        facts["positions"] = facts["images"] and facts["classification"] is False and self.data.positions is not False
        return Situation(
            str(self.model.name),
            self.model.depth,
            self.train.batch_size,
            synthetic=source in SYNTHETIC_SOURCES,
            **facts,
        )

    def document(self) -> dict[str, Any]:
        """As plain values, the way a YAML file gives them; validating it gives this config again."""
        document = self.model_dump(mode="json", exclude_none=True, exclude={"tune"})
        if self.data.target and len(self.data.target) == 1:
            document["data"]["target"] = self.data.target[0]
        if tune := self.tune.model_dump(mode="json", exclude_defaults=True):
            document["tune"] = tune
        return document
