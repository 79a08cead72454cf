"""The base class of every group of settings, and the range of a search."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Settings(BaseModel):
    """A group of settings. It is immutable, and it refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Range(Settings):
    """The range in which a search varies one number, on a log scale (`factor`) or a linear one (`step`)."""

    low: float = Field(description="The smallest value.")
    high: float = Field(description="The largest value.")
    factor: float | None = Field(None, gt=1, description="Search on a log scale; twiddle and grid step by this factor.")
    step: float | None = Field(None, gt=0, description="Search on a linear scale; twiddle and grid step by this much.")
    off: bool = Field(False, description="Also try 0, which turns a regularizer off, as one more value below `low`.")

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.factor and self.step:
            raise ValueError("give factor (log scale) or step (linear scale), not both")
        if self.factor and self.low <= 0:
            raise ValueError("a log scale needs low above 0; add `off: true` to try 0 too")
        return self
