"""What all studies share: their replicates, their folder, and running arms side by side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from regcli.analysis.arms import Arm
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import SettingError
from regcli.execution.runner import Runner
from regcli.store.folder import folder_name, locked
from regcli.store.records import Result
from regcli.store.studies import STUDY_FILE, Study

REPLICATES = 5
FEW_VALIDATION_EXAMPLES = 500


@dataclass(frozen=True)
class Design:
    """How each setting is repeated. Replicate `n` has its own seed, and with folds validates on fold `n mod folds`."""

    replicates: int
    folds: int | None = None

    def configs(self, config: Config, first_seed: int = 0) -> list[Config]:
        def replicate(number: int) -> Config:
            data = config.data
            if self.folds:
                data = data.model_copy(update={"val": None, "folds": self.folds, "fold": number % self.folds})
            return config.model_copy(update={"seed": config.seed + first_seed + number, "data": data})

        return [replicate(number) for number in range(self.replicates)]


def as_configured(config: Config, seeds: int) -> Design:
    """`seeds` runs, or with `data.folds` that many rounds of the folds."""
    folds = config.data.folds if config.data.fold is None else None
    return Design(seeds * (folds or 1), folds)


def for_study(config: Config, dataset: Dataset, seeds: int | None) -> Design:
    if not len(dataset.val):
        raise SettingError("data.val", "a study compares on validation data, and there is none.")
    if config.data.folds and config.data.fold is None:
        return as_configured(config, seeds or 1)
    few = len(dataset.val) < FEW_VALIDATION_EXAMPLES and not dataset.own_validation
    foldable = (
        not config.data.time
        and not config.data.folds
        and len({*dataset.train.groups[:10_000].tolist()}) >= 2 * REPLICATES
    )
    return Design(seeds or REPLICATES, REPLICATES if few and foldable and seeds != 1 else None)


@contextmanager
def open_study(
    runner: Runner, kind: Literal["tune", "sweep", "ablate"], config: Config, design: Design, *identity: Any
) -> Iterator[Study]:
    """The study's record as it was left, or a new one. The number of seeds or trials is no part of its identity."""
    dataset = runner.dataset(config)
    folder = runner.folder(folder_name(config, dataset.data_id, kind, design.folds, *identity))
    with locked(folder, lambda: runner.watcher.say(f"Waiting for another command that is running {folder}.")):
        if (folder / STUDY_FILE).exists():
            yield Study.read(folder).model_copy(update={"replicates": design.replicates})
        else:
            yield Study(
                kind=kind,
                path=str(folder),
                name=config.name,
                config=config.document(),
                metric=dataset.metric(config),
                replicates=design.replicates,
                folds=design.folds,
            ).write()


def run_arms(
    runner: Runner, study: Study, design: Design, configs: Sequence[Config], first_seed: int = 0
) -> list[list[Result]]:
    """The replicates of each config."""
    runs = [run for config in configs for run in design.configs(config, first_seed)]
    results = runner.run_all(runs, Path(study.path), more=study.kind == "tune" and len(runs) > 1)
    return [results[start : start + design.replicates] for start in range(0, len(results), design.replicates)]


def save_findings(study: Study, results: Sequence[Sequence[Result]], leader: Arm | None, **findings: Any) -> Study:
    flat = [result for some in results for result in some]
    summary = {
        "status": "done" if any(result.status == "done" for result in flat) else "failed",
        "leader": [Path(result.path).name for result in leader.results if result.status != "failed"] if leader else [],
        "errors": list(dict.fromkeys(result.error for result in flat if result.error)),
    }
    return study.model_copy(update=summary | findings).write()


def fixed_metric(config: Config, dataset: Dataset) -> Config:
    """So that every arm picks its best epoch by the same metric, whatever its subset of the data."""
    return config.model_copy(update={"train": config.train.model_copy(update={"metric": dataset.metric(config)})})
