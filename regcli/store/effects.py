"""The record of a comparison between two settings."""

from typing import Literal

from regcli.store.records import Number, Record


class Effect(Record):
    """A paired difference with its 95% interval. Positive is better, whatever the metric."""

    mean: Number
    low: Number
    high: Number
    verdict: Literal["helps", "hurts", "negligible", "inconclusive"]
    replicates: int | None = None  # None in format 1
    seeds_needed: int | None = None
    examples_needed: int | None = None
    loss: "Effect | None" = None  # the same comparison on the loss; None if the two sides have different losses

    @property
    def is_clear(self) -> bool:
        """Whether the verdict is that it helps or hurts."""
        return self.verdict in ("helps", "hurts")
