"""The fitted preprocessing of a run, as `preprocessing.json` stores it."""

from typing import Literal

from regcli.store.records import Record

CYCLES = {"year": 365.2425, "week": 7, "day": 1}  # of a date, in days


class Column(Record):
    """How one column of a table becomes inputs."""

    name: str
    kind: Literal["number", "date", "category"]
    fill: float = 0.0  # stands in for a missing number or date
    flags_missing: bool = False
    categories: list[str] = []
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None

    @property
    def features(self) -> list[str]:
        """The names of the inputs that it gives."""
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories]
        waves = [f"{self.name} {wave}({cycle})" for cycle in CYCLES for wave in ("sin", "cos")]
        return [self.name, *[f"{self.name} is missing"] * self.flags_missing, *waves * (self.kind == "date")]


class Preprocessing(Record):
    """All that stands between a raw example and the network, fitted on training data alone."""

    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    mean: list[float]  # a channel or feature
    std: list[float]
    pixel_range: tuple[float, float] = (0, 255)
    per_picture: bool = False  # each image is scaled by its own mean and contrast instead
    columns: list[Column] = []
    table_width: int = 0
    classes: list[str] = []
    targets: list[str] = []
    target_mean: list[float] = []
    target_std: list[float] = []
    target_transform: Literal["log", "none"] = "none"  # applied before the targets are standardized

    @property
    def images(self) -> bool:
        return len(self.shape) == 3

    @property
    def outputs(self) -> int:
        return len(self.classes or self.target_mean)
