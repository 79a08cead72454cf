"""The settings that a search may move, in the three ways that searchers need: steps, rungs and the unit interval."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from regcli.config import keys
from regcli.config.load import validated
from regcli.config.schema import NEUTRAL, Config, Dimension
from regcli.data.dataset import Dataset
from regcli.regularizers import REGULARIZERS, applicable_regularizers
from regcli.regularizers.randomization import FACTOR_RANGE
from regcli.settings import Range

Params = dict[str, Any]
OFF_SHARE = 0.6  # of random draws. Most regularizers are best left off, and a dozen at once choke any network.
MAX_GRID_VALUES = 10_000


@dataclass(frozen=True)
class Choices:
    values: list[Any]

    def grid_values(self) -> list[Any]:
        return self.values

    def neighbours(self, value: Any, refinements: int) -> list[Any]:
        return [other for other in self.values if other != value]

    def at(self, share: float) -> Any:
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]

    def share_of(self, value: Any) -> float | None:
        return (self.values.index(value) + 0.5) / len(self.values) if value in self.values else None


@dataclass(frozen=True)
class Numbers:
    range: Range
    whole: bool

    def grid_values(self) -> list[Any]:
        low, high = self.range.low, self.range.high
        steps = (self._moved(low, count, 0) for count in range(min(MAX_GRID_VALUES, int(self._span() + 1e-9) + 1)))
        return [0] * self.range.off + list(dict.fromkeys(value for value in steps if value <= high))

    def neighbours(self, value: Any, refinements: int) -> list[Any]:
        """One step down and one up. Each refinement halves the step, on its own scale."""
        low, high, off = self._tidy(self.range.low), self._tidy(self.range.high), self.range.off
        if not isinstance(value, int | float) or value < low:
            return [low, 0] if off and value else [low]
        if value > high:
            return [high]
        down, up = (self._moved(value, sign, refinements) for sign in (-1, 1))
        below = [down] if down >= low else [0] if off else [low] if self.whole or refinements else []
        above = [up] if up <= high else [high] if refinements else []
        return [other for other in below + above if other != value]

    def at(self, share: float) -> Any:
        if self.range.off:
            if share < OFF_SHARE:
                return 0
            share = (share - OFF_SHARE) / (1 - OFF_SHARE)
        low, high = self._ends()
        value = low + share * (high - low)
        value = math.exp(value) if self.range.factor else value
        return self._tidy(
            min(max(value if self.whole else float(f"{value:.{self._digits()}g}"), self.range.low), self.range.high)
        )

    def share_of(self, value: Any) -> float | None:
        if self.range.off and not value:
            return OFF_SHARE / 2
        if not isinstance(value, int | float) or not self.range.low <= value <= self.range.high:
            return None
        low, high = self._ends()
        share = ((math.log(value) if self.range.factor else value) - low) / (high - low)
        return OFF_SHARE + share * (1 - OFF_SHARE) if self.range.off else share

    def _ends(self) -> tuple[float, float]:
        """Whole numbers at the ends get as wide a slice as the others."""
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

    def _moved(self, value: float, steps: int, refinements: int) -> Any:
        distance = steps / 2**refinements
        moved = value * self.range.factor**distance if self.range.factor else round(value + self._step() * distance, 12)
        if self.whole and self.range.factor and not refinements and steps < 0:
            return max(1, int(moved))
        return self._tidy(float(f"{moved:.{self._digits()}g}") if refinements and not self.whole else moved)

    def _tidy(self, value: float) -> Any:
        return round(value) if self.whole else float(f"{value:.10g}")


Space = dict[str, Choices | Numbers]


def space_of(config: Config, dataset: Dataset) -> Space:
    whole = {key for key, field in keys.fields() if int in (field.annotation, *get_args(field.annotation))}
    space: Space = {}
    for key, dimension in (config.tune.space or dict(_default_space(config, dataset))).items():
        if isinstance(dimension, Range):
            space[key] = Numbers(dimension, key in whole or key == "regularizers.early_stopping")
        else:  # as the schema reads them, since YAML gave text
            typed = [current(validated(keys.changed(config.document(), {key: value})), key) for value in dimension]
            space[key] = Choices([value for n, value in enumerate(typed) if value not in typed[:n]])
    return space


def current(config: Config, key: str) -> Any:
    """A regularizer that is off is at 0, or at false where it has no strength."""
    value, (section, *rest) = keys.value_at(config.document(), key), key.split(".")
    if value is None and section == "regularizers" and rest:
        return 0 if len(rest) > 1 or REGULARIZERS[rest[0]].search else False
    return NEUTRAL.get(key) if value is None else value


def _default_space(config: Config, dataset: Dataset) -> Iterator[tuple[str, Dimension]]:
    model, train, problem = config.model, config.train, dataset.problem(config)

    def holding(key: str, bounds: Range) -> tuple[str, Range]:
        value = current(config, key) or bounds.low
        return key, bounds.model_copy(update={"low": min(bounds.low, value), "high": max(bounds.high, value)})

    scale = 10 if train.optimizer == "sgd" else 1
    yield holding("train.learning_rate", Range(low=1e-5 * scale, high=0.1 * scale, factor=10))
    yield "train.batch_size", Range(low=max(1, train.batch_size // 4), high=4 * train.batch_size, factor=2)
    if model.width:
        yield (
            "model.width",
            Range(low=max(1, model.width // 4), high=model.width * (4 if model.name == "mlp" else 2), factor=2),
        )
    if model.depth:
        yield holding("model.depth", Range(low=1, high={"mlp": 8, "polynomial": 32}.get(str(model.name), 6), factor=2))
    if model.name == "mlp" and not problem.images and dataset.preprocessing.shape[0] <= 100:
        yield holding("model.bins", Range(low=8, high=64, factor=2, off=True))
    for name, usual in applicable_regularizers(problem, config.regularizer_types).items():
        key = f"regularizers.{name}"
        if usual.search:
            yield holding(f"{key}.{usual.main}" if isinstance(current(config, key), dict) else key, usual.search)
        elif usual.ablates_fields:
            yield from (holding(f"{key}.{factor}", FACTOR_RANGE) for factor, _ in usual)
        elif name == "augmentation" and not problem.images:
            yield holding(f"{key}.noise", Range(low=0.025, high=0.4, factor=2, off=True))
        else:
            yield key, [False, current(config, key) or usual.model_dump()]
