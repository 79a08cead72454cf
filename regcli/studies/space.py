"""The settings that a search may move, as searchers need them: by steps, on a grid, or on the unit interval."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from regcli.config import keys
from regcli.config.load import change
from regcli.config.schema import Config, Dimension
from regcli.config.training import NEUTRAL
from regcli.data.dataset import Dataset
from regcli.regularizers import applicable_regularizers
from regcli.regularizers.randomization import FACTOR_RANGE
from regcli.settings import Range

OFF_SHARE = 0.6  # of random draws. Most regularizers are best left off, and a dozen at once prevent learning.
MAX_GRID_VALUES = 10_000


@dataclass(frozen=True)
class Choices:
    """An axis with a list of values."""

    values: list[Any]

    def grid_values(self) -> list[Any]:
        return self.values

    def neighbours(self, value: Any, refinements: int) -> list[Any]:
        return [other for other in self.values if other != value]

    def value_at(self, share: float) -> Any:
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]

    def share_of(self, value: Any) -> float | None:
        return (self.values.index(value) + 0.5) / len(self.values) if value in self.values else None


@dataclass(frozen=True)
class Numbers:
    """An axis with a range of numbers, which are integers if `whole` is set."""

    range: Range
    whole: bool

    def grid_values(self) -> list[Any]:
        low, high = self.range.low, self.range.high
        steps = (self._move(low, count, 0) for count in range(min(MAX_GRID_VALUES, int(self._span() + 1e-9) + 1)))
        return [0] * self.range.off + list(dict.fromkeys(value for value in steps if value <= high))

    def neighbours(self, value: Any, refinements: int) -> list[Any]:
        """Return the values one step down and one step up. Each refinement halves the step."""
        low, high, off = self._round(self.range.low), self._round(self.range.high), self.range.off
        if not isinstance(value, int | float) or value < low:
            return [low, 0] if off and value else [low]
        if value > high:
            return [high]
        down, up = (self._move(value, sign, refinements) for sign in (-1, 1))
        if down < low and off:
            down = 0
        elif down < low:
            down = low if self.whole or refinements else value
        if up > high:
            up = high if refinements else value
        return [other for other in (down, up) if other != value]

    def value_at(self, share: float) -> Any:
        if self.range.off:
            if share < OFF_SHARE:
                return 0
            share = (share - OFF_SHARE) / (1 - OFF_SHARE)
        low, high = self._ends()
        value = low + share * (high - low)
        value = math.exp(value) if self.range.factor else value
        if not self.whole:
            value = float(f"{value:.{self._digits()}g}")
        return self._round(min(max(value, self.range.low), self.range.high))

    def share_of(self, value: Any) -> float | None:
        if self.range.off and not value:
            return OFF_SHARE / 2
        if not isinstance(value, int | float) or not self.range.low <= value <= self.range.high:
            return None
        low, high = self._ends()
        share = ((math.log(value) if self.range.factor else value) - low) / (high - low)
        return OFF_SHARE + share * (1 - OFF_SHARE) if self.range.off else share

    def _ends(self) -> tuple[float, float]:
        """Return the ends on the axis's own scale. An integer at an end gets as wide a slice as the others."""
        low, high = self.range.low - 0.499 * self.whole, self.range.high + 0.499 * self.whole
        return (math.log(low), math.log(high)) if self.range.factor else (low, high)

    def _digits(self) -> int:
        return 3 + max(0, int(math.log10(abs(self.range.high) / (self.range.high - self.range.low) + 1)))

    def _step(self) -> float:
        quarter = (self.range.high - self.range.low) / 4
        return self.range.step or (max(1, round(quarter)) if self.whole else quarter)

    def _span(self) -> float:
        low, high, factor = self.range.low, self.range.high, self.range.factor
        return math.log(high / low, factor) if factor else (high - low) / self._step()

    def _move(self, value: float, steps: int, refinements: int) -> Any:
        distance = steps / 2**refinements
        moved = value * self.range.factor**distance if self.range.factor else round(value + self._step() * distance, 12)
        if self.whole and self.range.factor and not refinements and steps < 0:
            return max(1, int(moved))
        return self._round(float(f"{moved:.{self._digits()}g}") if refinements and not self.whole else moved)

    def _round(self, value: float) -> Any:
        return round(value) if self.whole else float(f"{value:.10g}")


Space = dict[str, Choices | Numbers]


def search_space(config: Config, dataset: Dataset) -> Space:
    """Return the space that `tune.space` gives, or else the default one for this model and data."""
    whole = {key for key, field in keys.fields() if int in (field.annotation, *get_args(field.annotation))}
    space: Space = {}
    for key, dimension in (config.tune.space or dict(_default_space(config, dataset))).items():
        if isinstance(dimension, Range):
            space[key] = Numbers(dimension, key in whole or key == "regularizers.early_stopping")
        else:  # as the schema reads them, since YAML gave text
            typed = [current_value(change(config, {key: value}), key) for value in dimension]
            space[key] = Choices([value for n, value in enumerate(typed) if value not in typed[:n]])
    return space


def current_value(config: Config, key: str) -> Any:
    """Return a setting's value. A regularizer that is off is at 0, or at false if it has no strength."""
    value = keys.value_at(config.document(), key)
    section, *rest = key.split(".")
    if value is None and section == "regularizers" and rest:
        return 0 if len(rest) > 1 or config.regularizer_types[rest[0]].search else False
    return NEUTRAL.get(key) if value is None else value


def _default_space(config: Config, dataset: Dataset) -> Iterator[tuple[str, Dimension]]:
    model, train, problem = config.model, config.train, dataset.problem(config)

    def widen(key: str, bounds: Range) -> tuple[str, Range]:
        """Return the key with its range, widened to include the config's own value."""
        value = current_value(config, key) or bounds.low
        return key, bounds.model_copy(update={"low": min(bounds.low, value), "high": max(bounds.high, value)})

    scale = 10 if train.optimizer == "sgd" else 1
    yield widen("train.learning_rate", Range(low=1e-5 * scale, high=0.1 * scale, factor=10))
    yield "train.batch_size", Range(low=max(1, train.batch_size // 4), high=4 * train.batch_size, factor=2)
    if model.width:
        yield (
            "model.width",
            Range(low=max(1, model.width // 4), high=model.width * (4 if model.name == "mlp" else 2), factor=2),
        )
    if model.depth:
        yield widen("model.depth", Range(low=1, high={"mlp": 8, "polynomial": 32}.get(str(model.name), 6), factor=2))
    if model.name == "mlp" and not problem.images and dataset.preprocessing.shape[0] <= 100:
        yield widen("model.bins", Range(low=8, high=64, factor=2, off=True))
    for name, usual in applicable_regularizers(problem, config.regularizer_types).items():
        key = f"regularizers.{name}"
        if usual.search:
            yield widen(f"{key}.{usual.main}" if isinstance(current_value(config, key), dict) else key, usual.search)
        elif usual.ablates_fields:
            yield from (widen(f"{key}.{factor}", FACTOR_RANGE) for factor, _ in usual)
        elif name == "augmentation" and not problem.images:
            yield widen(f"{key}.noise", Range(low=0.025, high=0.4, factor=2, off=True))
        else:
            yield key, [False, current_value(config, key) or usual.model_dump()]
