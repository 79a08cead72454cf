"""The fitted preprocessing of a run, as `preprocessing.json` stores it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from regcli.config.data import ColumnType
from regcli.store.records import Record

CYCLES = {"year": 365.2425, "week": 7, "day": 1}  # of a date, in days
# A code is divided by this, like a feature by its deviation. That is exact, and leaves it too small to affect a network
# that does not look it up in an embedding.
CODE_SCALE = 2.0**24
DAY = 86_400  # seconds


class Column(Record):
    """How one column of a table becomes inputs. Each default is what runs did before that field was stored."""

    name: str
    kind: ColumnType
    fill: float = 0.0  # stands in for a missing value
    flags_missing: bool = False
    categories: list[str] = []  # each has a one-hot input
    rare_categories: list[str] = []  # the others, which share one input that holds their place here, counted from 1
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    missing_codes: list[float] = []
    limits: tuple[float, float] | None = None  # a value beyond these is a mistake, and is treated as missing
    utc: bool = True  # whether a time stamp is converted to UTC, or read as the clock that it shows
    yes_no: bool = False  # whether the numbers are 0 and 1, for which another file may have no and yes

    @property
    def periods(self) -> dict[str, float]:
        """The cycles whose phases are inputs, with their lengths in the unit of the column."""
        return CYCLES if self.kind == "date" else {"day": DAY} if self.kind == "time" else {}

    @property
    def features(self) -> list[str]:
        """The names of the inputs that the column gives."""
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories]
        flag = [f"{self.name} is missing"] if self.flags_missing else []
        return [
            self.name,
            *flag,
            *(f"{self.name} {wave}({cycle})" for cycle in self.periods for wave in ("sin", "cos")),
        ]


class Tails(NamedTuple):
    """How a numeric feature is compressed before it is standardized.

    Values from `low` to `high` stay as they are. A distance d beyond them becomes `width * log(1 + d / width)`.
    """

    low: float
    high: float
    width: float


class Preprocessing(Record):
    """The steps from a raw example to the network's input, fitted on training data alone."""

    shape: tuple[int, ...]  # (height, width, channels) or (features,)
    mean: list[float]  # a channel or feature
    std: list[float]
    tails: dict[int, Tails] = {}  # by feature number; `mean` and `std` are those of the compressed values
    ranges: dict[int, tuple[float, float]] = {}  # the smallest and largest training value of each numeric feature
    pixel_range: tuple[float, float] = (0, 255)
    center_crop: float | None = None
    per_picture: bool = False  # each image is scaled by its own mean and contrast instead
    columns: list[Column] = []
    table_width: int = 0
    id_column: str | None = None
    classes: list[str] = []
    targets: list[str] = []
    target_codes: dict[str, list[float]] = {}  # the numbers that mean missing in each target column
    target_mean: list[float] = []
    target_std: list[float] = []
    target_transform: Literal["log", "none"] = "none"  # applied before the targets are standardized

    def locate_columns(self) -> Iterator[tuple[Column, int]]:
        """Yield each column with the number of its first feature."""
        start = 0
        for column in self.columns:
            yield column, start
            start += len(column.features)

    @property
    def coded_columns(self) -> list[Column]:
        """The columns that have rare categories. Their codes are the last inputs, in this order."""
        return [column for column in self.columns if column.rare_categories]

    @property
    def feature_names(self) -> list[str]:
        names = [name for column in self.columns for name in column.features]
        return names + [f"{column.name} code" for column in self.coded_columns]

    @property
    def images(self) -> bool:
        return len(self.shape) == 3

    @property
    def outputs(self) -> int:
        return len(self.classes or self.target_mean)
