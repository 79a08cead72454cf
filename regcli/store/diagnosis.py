"""The findings of `regcli diagnose`, as `--json` prints them and the study's record stores them."""

from typing import Any, Literal

from regcli.store.effects import Effect
from regcli.store.records import Cause, Finding, Number, Record, Verdict, Viewable

SUSPECTS_FILE = "suspects.csv"
SUSPECT_IMAGES_FILE = "suspects.safetensors"


class Option(Effect):
    """A change to the config, with its gain on validation data."""

    text: str
    overrides: dict[str, Any]
    confirmed: bool = False  # whether the gain was measured on fresh seeds, after the choice was made


class Untried(Record):
    text: str
    reason: str | None = None  # None if there was no time
    seconds: float | None = None  # the time that it needs, where that is known


class MoreData(Record):
    """The forecast gain from so many times the training data."""

    times: int
    mean: Number
    low: Number
    high: Number


class SubsetScore(Record):
    """A point of the learning curve."""

    examples: int
    train: Number
    val: Number


class Suspect(Record):
    input: str  # a file, or a row counted from 1
    label: str | float
    suggested: str | float
    score: float  # from 0 to 1
    split: str
    file: str | None = None  # the table that a row is in, if the config names several


class ColumnEffect(Record):
    """How much worse the metric gets when a column is shuffled."""

    column: str
    mean: Number
    low: Number
    high: Number


class Subset(Record):
    """The smaller runs that stand in for a config which is too slow for the budget."""

    examples: int
    epochs: int
    full_examples: int
    full_epochs: int
    run_seconds: float  # of one run at full size
    minutes_needed: float  # to diagnose at full size


class Scores(Record):
    """The given config's scores, as means over its runs."""

    train: Number
    val: Number


class Recommendation(Record):
    """The change that `config` holds, with its gain over the given config."""

    text: str
    overrides: dict[str, Any]
    val: Effect  # on fresh seeds
    test: Effect | None  # None without test data


class DiagnosisFindings(Viewable):
    verdict: Verdict | Literal["inconclusive"]
    best_epoch: int | None
    causes: list[Cause]
    findings: list[Finding]
    options: list[Option] = []
    config: str  # the file of the config to use from now on
    more_data: list[MoreData] = []
    suspects: list[Suspect] = []
    columns: list[ColumnEffect] = []

    path: str  # the study's folder
    metric: str
    scores: Scores | None = None
    recommended: Recommendation | None = None  # None if nothing that was tried helps
    unconfirmed: str | None = None  # the best change, if there was no time to run it on fresh seeds
    untried: list[Untried] = []
    curve: list[SubsetScore] = []
    labels_checked: int = 0
    subset: Subset | None = None
    runs: int = 0
    minutes: float  # the budget
    seconds: float = 0.0

    def __fspath__(self) -> str:
        return self.path
