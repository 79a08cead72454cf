"""The `data` section of a config: its settings, and the rules between them."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from regcli.settings import Settings

PUBLISHED_SETS = ("mnist", "fashion_mnist", "cifar10", "cifar100", "svhn")
SYNTHETIC_SOURCES = ("templates", "mujoco")
IMAGE_SOURCES = ("digits", *PUBLISHED_SETS, "folder", *SYNTHETIC_SOURCES)
Source = Literal[
    "digits",
    "curve",
    "moons",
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


PATH_KEYS = ("data.path", "data.images", "data.backgrounds", "data.val", "data.test", "model.name")
# In an override, the values of these keys are taken as typed: a pattern or a file name is not YAML.
VERBATIM_KEYS = (
    "name",
    "data.path",
    "data.images",
    "data.backgrounds",
    "data.val",
    "data.test",
    "data.group",
    "data.time",
    "data.decimal",
    "data.sheet",
    "data.positive",
)
# The settings that say how a file is read. `predict` and `evaluate` take them from training, and accept overrides.
READING_KEYS = ("encoding", "decimal", "date_order", "header", "sheet", "missing", "labels")


def is_number(value: Any) -> bool:
    return re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", str(value).strip(), re.IGNORECASE) is not None


ShareOrPath = Annotated[
    Annotated[float, Field(ge=0, lt=1), Tag("<share>")] | Annotated[str, Tag("<path>")],
    Discriminator(lambda value: "<share>" if is_number(value) else "<path>"),
]
Names = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


class FrozenDict(dict[str, Any]):
    """A mapping that can be hashed, as every setting must be. It is never changed after validation."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _as_words(value: Any) -> Any:
    """Return one value or a list of them as text. YAML reads the word null as None."""
    values = value if isinstance(value, list | tuple) else [value]
    return tuple("null" if item is None else str(item) if isinstance(item, int | float) else item for item in values)


ColumnType = Literal["number", "category", "date", "time", "duration"]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
Words = Annotated[tuple[str, ...], BeforeValidator(_as_words)]
MissingValues = Annotated[
    Annotated[Words, Tag("<list>")] | Annotated[dict[str, Words], AfterValidator(FrozenDict), Tag("<columns>")],
    Discriminator(lambda value: "<columns>" if isinstance(value, dict) else "<list>"),
]


class Data(Settings):
    source: Source = Field(
        description="Where the examples come from. It may also be FILE.py:FUNCTION, for a function that returns them."
    )
    path: str | None = Field(
        None, description="The folder or file; relative to the config, or in an override to the current folder."
    )
    target: Names | None = Field(None, description="The column to predict; for regression, also a list of columns.")
    task: Literal["classification", "regression"] | None = Field(None, description="Default: judged from the target.")
    columns: Names | None = Field(None, description="The input columns. Default: all but ids, free text and constants.")
    exclude: Names | None = Field(None, description="Columns to leave out of the inputs.")
    types: Annotated[dict[str, ColumnType], AfterValidator(FrozenDict)] | None = Field(
        None,
        description="`{COLUMN: TYPE}`, with number, category, date, time or duration. Default: judged from the cells.",
    )
    missing: MissingValues | None = Field(
        None,
        description=(
            "The words and numbers that mean missing, as a list or as `{COLUMN: LIST}`; `[]` for blanks only. "
            "Default: words such as NA, and codes such as -9999 that lie far from a column's other values."
        ),
    )
    labels: Annotated[dict[Text, Text], AfterValidator(FrozenDict)] | None = Field(
        None, description="`{SPELLING: CLASS}` renames labels, or merges them into one class."
    )
    target_transform: Literal["log", "none"] | None = Field(
        None,
        description="log trains on the logarithm of the target. Default: log for a positive target with a long tail.",
    )
    sheet: Text | None = Field(None, description="A workbook's sheet. Default: the visible one that holds the data.")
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
        description="Images are resized to this square. Default: their own size, for a folder at most 64.",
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

    positive: str | None = Field(
        None, description="The class that precision, recall and the threshold refer to. Default: the rarer of two."
    )
    center_crop: float | None = Field(
        None,
        gt=0,
        le=1,
        description=(
            "Keep only a central square of each image, whose side is this share of the shorter side. Default: the "
            "whole image, or a pretrained model's own crop if image_size is not set."
        ),
    )
    near_duplicates: bool | None = Field(
        None, description="Whether to search for near-duplicate images and keep them in one split. Default: true."
    )
    images: str | None = Field(
        None, description="The folder that holds the files of a label table. Default: found beside the table."
    )
    positions: bool | None = Field(
        None,
        description=(
            "Whether numeric targets depend on where things are in the image. Unless false, "
            "augmentation that moves images is refused for them."
        ),
    )
    normalize: Literal["dataset", "picture"] | None = Field(
        None,
        description=(
            "picture scales each image by its own mean and contrast, which cancels exposure. Default: dataset."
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


OWN_DATA = ("folder", "table", "arrays")
# The sources that each `data` setting applies to.
APPLIES_TO = {
    "path": (*OWN_DATA, *PUBLISHED_SETS, *SYNTHETIC_SOURCES),
    "normalize": (*IMAGE_SOURCES, "arrays"),
    "positions": ("folder", "arrays"),
    "grey": SYNTHETIC_SOURCES,
    "backgrounds": ("templates",),
    **dict.fromkeys(("images", "center_crop", "near_duplicates"), ("folder",)),
    **dict.fromkeys(("body", "camera", "reach"), ("mujoco",)),
    "image_size": IMAGE_SOURCES,
    **dict.fromkeys(("task", "labels", "target_transform"), OWN_DATA),
    **dict.fromkeys(("columns", "exclude", "types", "time", "date_order"), ("table",)),
    **dict.fromkeys(("missing", "sheet"), ("table", "folder")),
    **dict.fromkeys(("target", "group", "encoding", "decimal", "header"), ("table", "folder", *SYNTHETIC_SOURCES)),
}


def data_contradictions(data: Data) -> Iterator[tuple[str, str]]:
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
    for key in ("folds", "label_noise") if data.source in SYNTHETIC_SOURCES else ():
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
    if both := set(data.columns or ()) & set(data.exclude or ()):
        yield "data.exclude", f'"{min(both)}" is also in data.columns; remove it from one of them.'
    if data.labels and data.task == "regression":
        yield "data.labels", "it renames classes, and the task is regression."
    if data.group and data.source != "table" and not data.target:
        try:
            re.compile(data.group)
        except re.error as error:
            yield "data.group", rf"this is not a regular expression ({error}). An example: '^(\d+)_'."


def inapplicable_data_settings(data: Data) -> Iterator[tuple[str, str]]:
    for key, sources in APPLIES_TO.items():
        if getattr(data, key) is not None and data.source not in sources:
            yield f"data.{key}", f"it applies to {', '.join(sources)}, and the source is {data.source}"
