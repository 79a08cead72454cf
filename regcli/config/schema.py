"""A whole config, with its `regularizers` and `tune` sections. The other sections have files of their own."""

import re
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    Discriminator,
    Field,
    Tag,
    create_model,
    field_validator,
)

from regcli.config.data import IMAGE_SOURCES, PUBLISHED_SETS, SYNTHETIC_SOURCES, Data, is_number
from regcli.config.snapshot import Snapshot
from regcli.config.training import Model, Train, dependent_defaults
from regcli.errors import UserError
from regcli.regularizers import REGULARIZERS, Regularizer
from regcli.regularizers.base import OFF, Problem
from regcli.settings import Range, Settings


def require_device_name(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise UserError(f'--device: "{name}" is not one of auto, cpu, cuda, cuda:N and mps.')


Dimension = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[list[Any], Field(min_length=1), Tag("<choices>")],
    Discriminator(lambda value: "<range>" if isinstance(value, dict | Range) else "<choices>"),
]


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
