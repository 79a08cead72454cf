"""What a regularizer is: its settings, its card, and the hooks through which it acts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from regcli.settings import Range, Settings

if TYPE_CHECKING:
    from torch import Tensor

    from regcli.seeds import RandomStreams

OFF = ("false", "off", "no", "none")
ON = ("true", "on", "yes")
# The hooks that the step calls. The runs of a stack must agree in the shared ones. In the seated ones, every setting
# and the rate may be a (seats, 1, 1) tensor, so these hold only arithmetic, which does nothing at a strength of 0.
SHARED_HOOKS = ("project", "averaging")
SEATED_HOOKS = ("penalty", "shrink")


@dataclass(frozen=True)
class Problem:
    """What decides whether a regularizer can have any effect. None stands for "not known until the data is read"."""

    model: str
    depth: int | None
    batch_size: int
    images: bool | None = None
    colour: bool | None = None
    classification: bool | None = None
    validation: bool | None = None
    synthetic: bool = False
    positions: bool | None = None  # whether the targets may say where something is in the image

    @property
    def facts(self) -> dict[str, bool | None]:
        """What holds for any config on the same data."""
        return {"images": self.images, "colour": self.colour, "classification": self.classification}


@dataclass(frozen=True)
class Slots:
    """The places that a network keeps free for regularizers."""

    dropout: float = 0.0
    input_dropout: float = 0.0
    batch_norm: bool = False
    stochastic_depth: float = 0.0


@dataclass(frozen=True)
class Card:
    does: str
    helps: str
    usual: str
    source: str


class Regularizer(Settings):
    """A regularizer overrides the few hooks that it needs. Hooks return values and keep no state.

    The defaults of its fields are its usual strength, which `NAME: true` selects.
    """

    card: ClassVar[Card]
    # The field that a bare value sets: `dropout: 0.3` is short for `dropout: {hidden: 0.3}`.
    main: ClassVar[str | None] = None
    # Where a search moves that bare value. A regularizer without a range is tried on and off.
    search: ClassVar[Range | None] = None
    # Whether `ablate` also leaves out its fields one by one.
    ablates_fields: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return cls.spelled_out(value)

    @model_serializer(mode="wrap")
    def _write_short_form(self, write: SerializerFunctionWrapHandler) -> Any:
        fields = {name: value for name, value in write(self).items() if value or name == self.main}
        if self.main and set(fields) == {self.main}:
            return fields[self.main] if fields[self.main] is not None else True
        return fields or True

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        if isinstance(value, dict | cls):
            return value
        if str(value).lower() in ON or (not cls.model_fields and str(value) == "1"):
            return {}
        if cls.main is None:
            example = f", or settings such as {{{next(iter(cls.model_fields))}: 0.5}}" if cls.model_fields else ""
            raise ValueError(f"give true or false{example}")
        return {cls.main: value}

    @classmethod
    def usual(cls, problem: Problem) -> Regularizer:
        return cls()

    @property
    def active(self) -> bool:
        """False at zero strength, which is the same as being absent."""
        return not type(self).model_fields or any(value for _, value in self)

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        """Why the regularizer (under the key "") or one of its fields can have no effect here."""
        return {}

    def slots(self, slots: Slots) -> Slots:
        """What goes into the network as it is built."""
        return slots

    def augment(self, x: Tensor, streams: RandomStreams) -> Tensor:
        """Training inputs, several batches at once: images from 0 to 1 or standardized rows."""
        return x

    def targets(self, y: Tensor) -> Tensor:
        """Training targets: (examples, classes) probabilities or (examples, outputs) standardized values."""
        return y

    def mix(self, x: Tensor, y: Tensor, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        """One batch, for regularizers that combine its examples."""
        return x, y

    def penalty(self, weight: Tensor) -> Tensor:
        """What each entry of one weight tensor adds to the mean loss."""
        return 0 * weight

    def shrink(self, rate: float) -> float:
        """The factor on the weights at a step with this learning rate."""
        return 1.0

    def project(self, weight: Tensor) -> Tensor:
        """What one (units, ...) weight tensor becomes after a step."""
        return weight

    def averaging(self, step: int) -> float:
        """How much of the running average of the weights survives this step. The average is what gets scored."""
        return 0.0

    def stops(self, scores: list[float], epochs: int, anneals: bool) -> bool:
        """Whether to stop, given the validation score of each epoch so far (higher is better)."""
        return False
