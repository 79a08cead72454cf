"""The typed records that a run's `result.json` holds."""

import math
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes

# JSON has no NaN, so a diverged score is stored as null.
Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Scores = dict[str, Number]
Epoch = dict[str, Number]  # one row of metrics.csv
Verdict = Literal["overfitting", "underfitting", "still_improving", "good_fit", "diverged"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Viewable(Record):
    """A record that the Python functions return. It prints as one line, and shows its findings in a notebook."""

    def table(self) -> "pl.DataFrame":
        """Return the record's numbers: a row for each epoch, value, effect, trial, option or setting."""
        return _import_views().tabulate(self)

    def plot(self, figure: str | None = None) -> "Axes":
        """Draw the main figure, or the report's figure of this name. Return the axes."""
        return _import_views().plot(self, figure)

    def __repr__(self) -> str:
        return _import_views().summarize(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return _import_views().render_html(self)


def _import_views() -> ModuleType:
    """Return the module that shows records. It uses the report's sentences and figures, so it is in a later layer."""
    from regcli.reporting import views

    return views


class Snapshot(Record):
    """The scores of one epoch's weights, all in evaluation mode and with the plain loss."""

    epoch: int
    train: Scores
    val: Scores
    test: Scores


class Cause(Record):
    cause: str
    evidence: str


class Advice(Record):
    """A change that usually helps in such a case. `regcli diagnose` gives changes that it has tested instead."""

    text: str
    overrides: dict[str, Any]
    command: str = ""
    tested: bool = False


class Diagnosis(Record):
    """The verdict on a run's saved model."""

    verdict: Verdict
    summary: str
    causes: list[Cause] = []
    remarks: list[str] = []  # on later epochs and on earlier runs
    advice: list[Advice] = []


class Transfer(Record):
    """For a network trained on synthetic images: its metric on fresh renders and on data of another look."""

    synthetic: Number
    held_out: Number
    gap: Number  # positive where the score on renders is the better one
    split: str
    real: bool  # photos, as opposed to renders in the held-out look


class Decision(Record):
    """How a classifier's probabilities become a predicted class."""

    positive: str | None  # the class that precision, recall and the threshold refer to
    threshold: float | None  # with two classes: the probability of the positive one from which it is predicted
    offsets: list[float]  # added to the log-probabilities before the largest is taken; empty for none


class Baseline(Record):
    """The validation score of another kind of model, on the same examples as all the runs of one `train` command."""

    model: str
    score: Number
    gain: Number  # positive where it does better than the network
    beyond_noise: bool
    sample: int | None = None  # the number of training rows that it learned from, if those were not all


class Skipped(Record):
    input: str
    reason: str


class Finding(Record):
    """A problem in the data that a check found."""

    kind: Literal["missing_code", "outlier", "skew", "leak", "near_duplicates", "shift", "unknown_values", "overlap"]
    column: str | None = None
    text: str


class Environment(Record):
    """How the arithmetic is done. A resumed run keeps its threads, its precision and its index in its stack."""

    regcli: str
    torch: str
    python: str
    device: str
    threads: int
    precision: Literal["float32", "bfloat16"]
    shards: int = 1  # the parts of a batch whose gradients are computed separately
    seat: int = 0  # the run's index in its stack
    seats: int = 1  # the size of the stack; 1 for a run that trains alone


class Result(Viewable):
    format: Literal[1, 2] = 2
    status: Literal["done", "diverged", "failed"]
    path: str
    name: str
    seed: int
    parameters: int = 0
    classes: list[str] = []
    examples: dict[str, int] = {}
    epochs: int = 0
    metric: str
    best: Snapshot | None = None
    last: Snapshot | None = None
    decision: Decision | None = None
    baselines: list[Baseline] = []  # only in what `train` returns; the run's folder does not hold them
    transfer: Transfer | None = None
    diagnosis: Diagnosis | None = None
    error: str | None = None
    notes: list[str] = []
    findings: list[Finding] = []
    skipped: list[Skipped] = []
    config: dict[str, Any]
    data_id: str  # equal for runs that read the same examples
    split_id: str  # equal for runs that are scored on the same examples
    code_id: str  # equal for runs with the same training arithmetic and the same source of a user's network
    environment: Environment | None = None
    timings: dict[str, float] = {}

    @field_validator("config")
    @classmethod
    def _is_whole(cls, config: dict[str, Any]) -> dict[str, Any]:
        if (
            not all(isinstance(config.get(section), dict) for section in ("data", "model", "train"))
            or "source" not in config["data"]
        ):
            raise ValueError("lacks a section")
        return config

    def __fspath__(self) -> str:
        return self.path

    def plot(self, figure: str | None = None, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw the curves of a metric (default: the loss), or another figure of the report. Return the axes.

        Pass `ax` and `label` to overlay the curves of several runs.
        """
        return _import_views().plot(self, figure, ax, label)
