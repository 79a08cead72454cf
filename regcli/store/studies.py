"""What a study's folder says. Its runs are the folders inside it; `study.json` holds its findings."""

from pathlib import Path
from typing import Any, Literal

from regcli.store.folder import read_record, write_record
from regcli.store.records import Number, Record

STUDY_FILE = "study.json"


class Effect(Record):
    """A paired difference with its 95% interval. Positive is better, whatever the metric."""

    mean: Number
    low: Number
    high: Number
    verdict: Literal["helps", "hurts", "negligible", "inconclusive"]
    seeds_needed: int | None = None
    examples_needed: int | None = None
    loss: "Effect | None" = None


class RegularizerEffect(Effect):
    remedy: str
    mode: Literal["alone", "left_out"]
    setting: Any
    diverged: int = 0


class Trial(Record):
    params: dict[str, Any]
    score: float | None
    status: Literal["done", "diverged", "failed"]
    error: str | None = None
    runs: list[str] = []


class Finalist(Record):
    params: dict[str, Any]
    val: Number
    is_start: bool


class Winner(Record):
    params: dict[str, Any]
    config: str
    val: Number
    test: float | None
    optimistic: bool  # there is no test data, and the validation score took part in the choice
    start: Number  # the starting config's score, on the same data as the gain
    gain: Effect | None  # None when the starting config won


class Point(Record):
    value: Any
    parameters: int
    train: Number
    val: Number
    low: Number
    high: Number
    last: Number  # the validation score of the last epoch
    diverged: int
    against_best: Effect | None


class Study(Record):
    format: Literal[1] = 1
    kind: Literal["tune", "sweep", "ablate"]
    status: Literal["running", "done", "failed"] = "running"
    path: str
    name: str
    config: dict[str, Any]
    metric: str
    replicates: int
    folds: int | None
    leader: list[str] = []  # the runs that stand for the study in `compare`
    errors: list[str] = []

    # tune
    method: str | None = None
    round_size: int = 1
    seconds: float = 0.0
    ended_by: str | None = None
    trials: list[Trial] = []
    finalists: list[Finalist] = []
    best: Winner | None = None
    # sweep
    key: str | None = None
    points: list[Point] = []
    best_value: Any = None
    smallest_within_noise: Any = None
    # ablate
    split: str = "val"
    margin: float | None = None
    scores: dict[str, Number] = {}  # of the arms with no regularizer and with all
    effects: list[RegularizerEffect] = []

    def write(self) -> "Study":
        write_record(self, Path(self.path) / STUDY_FILE)
        return self

    @classmethod
    def read(cls, folder: Path) -> "Study":
        return read_record(cls, folder / STUDY_FILE).model_copy(update={"path": str(folder)})
