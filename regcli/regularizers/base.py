"""The base class of all regularizers: their settings, their documentation, and the hooks through which they act."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from regcli.settings import Range, Settings

if TYPE_CHECKING:
    from torch import Tensor, nn

    from regcli.seeds import RandomStreams

OFF = ("false", "off", "no", "none")
ON = ("true", "on", "yes")


@dataclass(frozen=True)
class Problem:
    """The facts that decide whether a regularizer can have any effect. None means "unknown until the data is read"."""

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
        """The facts that hold for any config on the same data."""
        return {"images": self.images, "colour": self.colour, "classification": self.classification}


@dataclass(frozen=True)
class Slots:
    """The optional layers that regularizers ask a network to include."""

    dropout: float = 0.0
    input_dropout: float = 0.0
    batch_norm: bool = False
    stochastic_depth: float = 0.0


@dataclass(frozen=True)
class Card:
    """What `regcli explain` and the config reference say about a regularizer."""

    does: str
    helps: str = ""
    usual: str = ""
    source: str = ""


class Regularizer(Settings):
    """A regularizer declares its settings as fields, and overrides the few hooks that it needs.

    The defaults of the fields are its usual strength, which `NAME: true` selects. Instances are frozen: whatever
    changes during training belongs in the module that `create_state` returns, and random numbers come from the given
    streams. That is what makes a resumed run exact.
    """

    # Default: made from the docstring.
    card: ClassVar[Card]
    # The field that a bare value sets: `dropout: 0.3` is short for `dropout: {hidden: 0.3}`. Default: the only field.
    main: ClassVar[str | None] = None
    # The range in which a search moves that value. Without one, a search only turns the regularizer on and off.
    # Default: a factor of 100 either way, where the only field is a positive number with no upper bound.
    search: ClassVar[Range | None] = None
    # Above `excessive`, the diagnosis suspects that the regularizer keeps the network from fitting, and advises `mild`.
    mild: ClassVar[float | None] = None
    excessive: ClassVar[float | None] = None
    # Whether `ablate` also leaves out the fields one by one.
    ablates_fields: ClassVar[bool] = False
    # Whether several models that use it can train as one batched model; see `engine/launch/stacked.py`. Its `penalty`
    # and `shrink` must then be elementwise, accept tensors in place of its settings, and do nothing at a strength of 0.
    stackable: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Fill in the class attributes that a subclass leaves out."""
        super().__pydantic_init_subclass__(**options)
        if "stackable" not in vars(cls):
            cls.stackable = False  # a subclass of a stackable regularizer may break the conditions
        if "card" not in vars(cls):
            cls.card = Card(does=" ".join(inspect.cleandoc(cls.__doc__ or cls.__name__).split()))
        if len(cls.model_fields) != 1 or cls.main:
            return
        ((cls.main, field),) = cls.model_fields.items()
        bounded = any(hasattr(bound, "le") or hasattr(bound, "lt") for bound in field.metadata)
        if "search" not in vars(cls) and isinstance(field.default, float) and field.default > 0 and not bounded:
            cls.search = Range(low=field.default / 100, high=field.default * 100, factor=10, off=True)

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, value: Any) -> Any:
        return cls.expand_short_form(value)

    @model_serializer(mode="wrap")
    def _write_short_form(self, write: SerializerFunctionWrapHandler) -> Any:
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        fields = {name: value for name, value in write(self).items() if value or defaults[name] or name == self.main}
        if self.main and set(fields) == {self.main}:
            return True if fields[self.main] is None else fields[self.main]
        return fields or True

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        """Return the fields that a value in a config stands for, such as `true` or `0.3`."""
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
        """Return the regularizer at its usual strength for this problem."""
        return cls()

    @classmethod
    def overrides(cls, hook: str) -> bool:
        """Return whether this regularizer acts through the named hook."""
        return getattr(cls, hook) is not getattr(Regularizer, hook)

    @property
    def active(self) -> bool:
        """False at zero strength, which is the same as being absent."""
        return not type(self).model_fields or any(value for _, value in self)

    def milder_strength(self, optimizer: str) -> float | None:
        """Return a mild strength if the present one is excessive, and otherwise None."""
        if self.excessive is not None and max(value for _, value in self) > self.excessive:
            return self.mild
        return None

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        """Return the reason why each field can have no effect here. The key "" stands for the whole regularizer."""
        return {}

    # Hooks on the network

    def slots(self, slots: Slots) -> Slots:
        """Return the optional layers to build the network with."""
        return slots

    # Hooks on the training data

    def augment(self, x: Tensor, streams: RandomStreams) -> Tensor:
        """Return changed inputs. `x` holds several batches: images from 0 to 1, or standardized rows."""
        return x

    def targets(self, y: Tensor) -> Tensor:
        """Return changed targets: (examples, classes) probabilities, or (examples, outputs) standardized values."""
        return y

    def mix(self, x: Tensor, y: Tensor, streams: RandomStreams) -> tuple[Tensor, Tensor]:
        """Return one batch in which examples are combined with each other."""
        return x, y

    # Hooks on the step, in the order in which it calls them

    def create_state(self, model: nn.Module) -> nn.Module | None:
        """Return a module whose tensors the engine saves in checkpoints. Other hooks receive it as `state`."""
        return None

    def extra_loss(self, x: Tensor, outputs: Tensor, state: Any, classification: bool) -> Tensor:
        """Return a scalar to add to the mean loss of a batch, given its inputs and the model's outputs."""
        return outputs.new_zeros(())

    def penalty(self, weight: Tensor) -> Tensor:
        """Return what one weight tensor adds to the mean loss, as a scalar or entry by entry."""
        return weight.new_zeros(())

    def gradients(
        self, parameters: list[Tensor], gradients: list[Tensor], recompute: Callable[[], list[Tensor]]
    ) -> list[Tensor]:
        """Return the gradients to update with. `recompute` gives the same batch's gradients at the present weights."""
        return gradients

    def shrink(self, lr: Tensor) -> Tensor | float:
        """Return the factor by which the weights are multiplied at a step with this learning rate."""
        return 1.0

    def project(self, weight: Tensor) -> Tensor:
        """Return what one weight tensor, shaped (units, ...), becomes after the update."""
        return weight

    def update_state(self, state: Any, step: Tensor) -> None:
        """Change `state` in place after the update. `step` counts from 0."""

    # Hooks on the loop

    def eval_model(self, model: nn.Module, state: Any) -> nn.Module:
        """Return the model that is evaluated and saved."""
        return model

    def stopping_rule(self, epochs: int, anneals: bool) -> Callable[[float], bool]:
        """Return a function that takes each epoch's validation score (higher is better) and says when to stop."""
        return lambda score: False
