"""The records of studies. A study's runs are the folders inside its folder, and `study.json` holds its findings."""

import math
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from regcli.store import atomic
from regcli.store.diagnosis import DiagnosisFindings, Subset
from regcli.store.effects import Effect
from regcli.store.folder import read_record, write_record
from regcli.store.records import Number, Record, Viewable

STUDY_FILE = "study.json"
BEST_CONFIG_FILE = "best.yaml"
PILOT_FOLDER = "pilot"  # inside a study's folder: the runs that choose strengths, and score nothing

Params = dict[str, Any]  # the values of some settings, by their dotted keys


class Arguments(Record):
    """What the command asked for, besides the config."""

    seeds: int | None = None
    minutes: float | None = None
    trials: int | None = None
    timeout: float | None = None
    target: float | None = None
    margin: float | None = None
    split: str = "val"
    values: list[Any] = []

    def extends(self, earlier: "Arguments") -> bool:
        """Return whether these arguments ask the same question as `earlier`, with at least the same budget."""
        budgets = {"seeds", "minutes", "trials", "timeout"}
        if self.model_dump(exclude=budgets) != earlier.model_dump(exclude=budgets):
            return False
        if (self.timeout or math.inf) < (earlier.timeout or math.inf):
            return False
        return all((getattr(self, name) or 0) >= (getattr(earlier, name) or 0) for name in budgets - {"timeout"})


class Study(Viewable):
    """What all kinds of study record."""

    format: Literal[1, 2] = 2
    kind: Literal["tune", "sweep", "ablate", "diagnose"]
    status: Literal["running", "done", "failed"] = "running"
    path: str
    name: str
    config: dict[str, Any]
    arguments: Arguments | None = None  # None in format 1
    metric: str
    replicates: int
    folds: int | None
    leader: list[str] = []  # the runs of the best setting, which stand for the study in `compare` and `predict`
    errors: list[str] = []

    def __fspath__(self) -> str:
        return self.path

    @staticmethod
    def read(folder: Path) -> "Study":
        """Return the study in a folder, as the record type of its kind."""
        file = folder / STUDY_FILE
        return read_record(STUDY_TYPES[read_record(Study, file).kind], file).move_to(folder)

    def move_to(self, folder: Path) -> Self:
        """Return the record with the paths that hold in `folder`, since a study may have been moved."""
        return self.model_copy(update={"path": str(folder)}).with_best_config(folder / BEST_CONFIG_FILE)

    def with_best_config(self, file: Path) -> Self:
        """Return the record with this file as its best config, if it is of a kind that names one."""
        return self

    def write(self, best_config: str | None = None) -> Self:
        """Save the record, and the text of `best.yaml` if given. Different findings from before are kept too."""
        folder = Path(self.path)
        earlier = Study.read(folder) if (folder / STUDY_FILE).exists() else None
        unchanged = earlier is not None and earlier.model_dump_json() == self.model_dump_json()
        if earlier and earlier.status == "done" and not unchanged:
            _archive(earlier)
        if best_config and not (unchanged and (folder / BEST_CONFIG_FILE).exists()):
            atomic.write(folder / BEST_CONFIG_FILE, best_config)
        if not unchanged:
            write_record(self, folder / STUDY_FILE)
        return self


class RegularizerEffect(Effect):
    """What a regularizer adds: to a network with none (`alone`), or to all the others (`left_out`)."""

    remedy: str  # the regularizer's name
    mode: Literal["alone", "left_out"]
    setting: Any
    diverged: int = 0


class RegularizerSummary(Record):
    """What an ablation found about one regularizer, beyond its entries in `effects`."""

    name: str
    setting: Any
    # Where the setting comes from: the config, the user's own network, pilot runs, or the regularizer's default.
    source: Literal["config", "network", "pilot", "usual"]
    average: Effect | None = None  # the mean of `alone` and `left_out`, where these are different comparisons
    interaction: Effect | None = None  # `left_out` minus `alone`; set only where it is beyond noise
    weaker: RegularizerEffect | None = None  # for a regularizer that hurts: the effect of a weaker setting


class AblationStudy(Study):
    kind: Literal["ablate"] = "ablate"
    split: str = "val"
    margin: float | None = None
    scores: dict[str, Number] = {}  # of the arms with no regularizer ("none") and with all ("all")
    regularizers: list[RegularizerSummary] = []  # empty in format 1
    effects: list[RegularizerEffect] = []


class Point(Record):
    value: Any
    parameters: int
    train: Number
    val: Number
    low: Number
    high: Number
    last: Number  # the validation score of the last epoch
    last_train: Number = math.nan  # the training score of the last epoch; not in format 1
    diverged: int
    against_best: Effect | None


class SweepStudy(Study):
    kind: Literal["sweep"] = "sweep"
    key: str | None = None  # None in an unfinished study of format 1
    points: list[Point] = []
    best_value: Any = None
    smallest_within_noise: Any = None


class Trial(Record):
    params: Params
    score: float | None
    status: Literal["done", "diverged", "failed"]
    error: str | None = None
    runs: list[str] = []


class Finalist(Record):
    params: Params
    val: Number
    is_start: bool


class Winner(Record):
    params: Params
    config: str
    val: Number
    test: float | None
    optimistic: bool  # there is no test data, and the validation score took part in the choice
    start: Number  # the starting config's score, on the same data as the gain
    gain: Effect | None  # None when the starting config won


class SearchStudy(Study):
    kind: Literal["tune"] = "tune"
    method: str | None = None
    round_size: int = 1
    seconds: float = 0.0
    ended_by: str | None = None
    trials: list[Trial] = []
    finalists: list[Finalist] = []
    best: Winner | None = None

    def with_best_config(self, file: Path) -> Self:
        return self.model_copy(update={"best": self.best and self.best.model_copy(update={"config": str(file)})})


class DiagnosisStudy(Study):
    kind: Literal["diagnose"] = "diagnose"
    subset: Subset | None = None  # saved as soon as it is chosen, so that a resumed study trains the same runs
    diagnosis: DiagnosisFindings | None = None

    def with_best_config(self, file: Path) -> Self:
        paths = {"path": self.path, "config": str(file)}
        return self.model_copy(update={"diagnosis": self.diagnosis and self.diagnosis.model_copy(update=paths)})


STUDY_TYPES: Mapping[str, type[Study]] = {
    "ablate": AblationStudy,
    "sweep": SweepStudy,
    "tune": SearchStudy,
    "diagnose": DiagnosisStudy,
}


def _archive(study: Study) -> None:
    """Keep a finished study's findings as `study-1.json` and `best-1.yaml`, or under the next free number."""
    folder = Path(study.path)
    number = next(number for number in count(1) if not (folder / f"study-{number}.json").exists())
    if (folder / BEST_CONFIG_FILE).exists():
        kept_config = folder / f"best-{number}.yaml"
        atomic.write(kept_config, (folder / BEST_CONFIG_FILE).read_bytes())
        study = study.with_best_config(kept_config)
    write_record(study, folder / f"study-{number}.json")
