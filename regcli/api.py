"""regcli from Python. The command line calls these same functions.

`config` is a YAML file, or the mapping that such a file would hold. `overrides` maps dotted keys to values. A mistake
in either of them, or in the data, raises `UserError`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from regcli.config import load as loading
from regcli.config import rules
from regcli.config.load import ConfigSource
from regcli.config.mistakes import Origin
from regcli.config.schema import Config
from regcli.errors import UserError
from regcli.studies.clock import Clock, check_minutes

if TYPE_CHECKING:
    from regcli.analysis.comparison import Comparison
    from regcli.execution.runner import Runner
    from regcli.execution.watcher import Watcher
    from regcli.inference.evaluation import Evaluation
    from regcli.inference.model import Model
    from regcli.store.diagnosis import DiagnosisFindings
    from regcli.store.records import Result
    from regcli.store.studies import AblationStudy, SearchStudy, SweepStudy
    from regcli.studies.log_diagnosis import LogDiagnosis

Overrides = Mapping[str, Any] | None
Network = str | Callable[..., Any] | None  # FILE.py:FUNCTION, a module, or a function or class that builds one
Folder = str | os.PathLike[str]  # a result or a study stands for its folder
Folders = Folder | Sequence[Folder]  # such as the list that `train` returns
Loaded = tuple[Config, Origin]


class Where(TypedDict, total=False):
    """Where and how runs are trained. These are the command line's options."""

    runs: Path | str
    device: str
    workers: int | None
    cluster: str | None
    resources: str | None
    fresh: bool
    tensorboard: bool
    watcher: Watcher | None


def train(
    config: ConfigSource = None, overrides: Overrides = None, *, seeds: int = 1, **where: Unpack[Where]
) -> list[Result]:
    """Return a result for each seed and fold. Finished runs are read, and unfinished ones are resumed."""
    with _open_runner(_load_config(config, overrides), seeds, where) as (runner, loaded):
        from regcli.studies import training

        return training.train(runner, loaded, seeds)


def diagnose(
    source: Any = None, overrides: Overrides = None, *, minutes: float = 2.0, **where: Unpack[Where]
) -> DiagnosisFindings | LogDiagnosis:
    """Find the causes of a model's errors by experiment, and test what would help, in at most `minutes`.

    `source` is a config or the folder of a run. It may also be the log of another tool, as a file or as its curves.
    Then nothing is trained, and only the curves are judged.
    """
    clock = Clock.start(minutes)
    from regcli.data.logs import is_log

    if is_log(source):
        from regcli.studies.log_diagnosis import diagnose_log

        if overrides:
            raise UserError("A training log has no settings to override. Give a config or a run instead.")
        return diagnose_log(source)

    related = []
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):  # noqa: PTH112 (is_dir raises on long names)
        from regcli.studies.diagnose.source import find_config

        related = [Path(source), Path(source).parent]
        source, whole_run = find_config(Path(source))
        overrides = {**whole_run, **(overrides or {})}
    with _open_runner(_load_config(source, overrides), None, where) as (runner, loaded):
        from regcli.starter.candidates import list_recipes
        from regcli.studies.diagnose import study

        return study.diagnose(runner, loaded, clock, list_recipes, related)


def tune(
    config: ConfigSource = None,
    overrides: Overrides = None,
    *,
    method: str = "guided",
    trials: int | None = None,
    minutes: float | None = None,
    seeds: int | None = None,
    margin: float | None = None,
    **where: Unpack[Where],
) -> SearchStudy:
    """Search for better settings. The findings are in `trials` and `best`.

    `minutes` bounds the whole call. With it, the number of trials has no limit unless one is set.
    """
    clock = Clock.start(minutes)
    if trials is not None:
        overrides = {**(overrides or {}), "tune.trials": trials}
    with _open_runner(_load_config(config, overrides), seeds, where) as (runner, loaded):
        from regcli.starter.candidates import list_recipes
        from regcli.studies import tune

        return tune.tune(runner, loaded, method, seeds, margin, clock, list_recipes)


def sweep(
    config: ConfigSource,
    key: str,
    values: Sequence[Any],
    overrides: Overrides = None,
    *,
    seeds: int | None = None,
    margin: float | None = None,
    **where: Unpack[Where],
) -> SweepStudy:
    """Score each value of one setting. The findings are in `points`."""
    with _open_runner(_load_sweep_start(config, overrides, key, values), seeds, where) as (runner, loaded):
        from regcli.studies import sweep

        return sweep.sweep(runner, loaded, key, values, seeds, margin)


def ablate(
    config: ConfigSource = None,
    overrides: Overrides = None,
    *,
    seeds: int | None = None,
    minutes: float | None = None,
    split: Literal["val", "test"] = "val",
    margin: float | None = None,
    **where: Unpack[Where],
) -> AblationStudy:
    """Measure what each regularizer adds, alone and on top of the others.

    The findings are in `effects` and `regularizers`. Runs are added until the verdicts are settled or `minutes` of work
    (default: 1) is spent. `seeds` without `minutes` fixes the number of runs of each setting instead.
    """
    check_minutes(minutes)
    if split not in ("val", "test"):
        raise UserError(f'--split: "{split}" is not val or test.')
    with _open_runner(_load_config(config, overrides), seeds, where) as (runner, loaded):
        from regcli.studies import ablate

        return ablate.ablate(runner, loaded, seeds, minutes, split, margin)


def compare(
    *paths: Folders,
    margin: float | None = None,
    test: bool = False,
    output: Path | str | None = None,
    force: bool = False,
) -> Comparison:
    """Rank the runs and studies under `paths` on validation data. `test` adds their test scores.

    `output` also writes the table to a .csv or .md file.
    """
    from regcli.analysis import comparison
    from regcli.reporting.tables import as_csv, as_markdown
    from regcli.store import atomic, outputs
    from regcli.store.finding import find

    found = find(_list_paths(paths or ["runs"]))
    if output:
        configs = [*(run.config for run in found.results), *(study.config for study in found.studies)]
        outputs.COMPARISON.check(Path(output), force, outputs.data_paths(configs))
    ranking = comparison.compare(found, margin, test)
    if output:
        atomic.write(Path(output), (as_csv if Path(output).suffix.lower() == ".csv" else as_markdown)(ranking))
    return ranking


def report(
    *paths: Folders,
    output: Path | str,
    figures: Path | str | None = None,
    figure_format: str = "svg",
    force: bool = False,
) -> list[str]:
    """Write one HTML page on the runs, studies and training logs under `paths`. Return what had to be left out."""
    from regcli.store import outputs
    from regcli.store.finding import Found, find
    from regcli.studies.log_diagnosis import diagnose_logs_among

    if figure_format not in ("svg", "png"):
        raise UserError(f'--format: "{figure_format}" is not svg or png.')
    outputs.REPORT.check(Path(output), force)
    problems: list[str] = []
    logs, others = diagnose_logs_among(_list_paths(paths or ["runs"]), problems)
    found = find(others) if others else Found()
    found.problems += problems

    from regcli.reporting.log_sections import build_log_sections
    from regcli.reporting.page import write_report

    folder = Path(figures) if figures else None
    return write_report(found, Path(output), folder, figure_format, force, build_log_sections(logs))


def preview(
    config: ConfigSource = None, overrides: Overrides = None, *, output: Path | str, force: bool = False
) -> None:
    """Write a PNG of training images beside their augmented or randomized versions."""
    from regcli.store import atomic, outputs

    with _open_runner(_load_config(config, overrides), None, {}) as (runner, loaded):
        outputs.PREVIEW.check(Path(output), force, outputs.data_paths([loaded.document()]))

        from regcli.reporting.preview import preview

        atomic.write(Path(output), preview(loaded, runner.dataset(loaded)))


def load(*runs: Folders, model: Network = None, device: str = "auto") -> Model:
    """Return the saved model of a run, or the average of several. If the network is your own, pass it as `model`."""
    from regcli.inference.model import Model

    return Model(_list_paths(runs), model, device)


def evaluate(
    run: Model | Folders, data: Any, overrides: Overrides = None, *, model: Network = None, device: str = "auto"
) -> Evaluation:
    """Score a run, or a model that `load` returned, on new labelled data.

    `data` is a path, a pair `(x, y)`, a torch Dataset, or a frame that has the target column. `overrides` change how
    it is read, as in `{"data.labels": {"rich": ">50K"}}`.
    """
    from regcli.inference import evaluation
    from regcli.inference.model import Model

    loaded = run if isinstance(run, Model) else load(run, model=model, device=device)
    return evaluation.evaluate(loaded, data, overrides)


def _list_paths(given: Sequence[Folders]) -> list[Path]:
    items: list[Any] = [item for one in given for item in (one if isinstance(one, list | tuple) else [one])]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise UserError(f"Give a path, or a result or study that regcli returned, not a {type(item).__name__}.")
    return [Path(item) for item in items]


def _load_sweep_start(source: ConfigSource, overrides: Overrides, key: str, values: Sequence[Any]) -> Loaded:
    """Return the config that a sweep varies, and refuse a mistake in the values before data is read.

    That config leaves the swept key as the file has it, so that the order of the values does not matter. But some
    overrides apply only together with one of the values, such as a momentum in a sweep of optimizers.
    """
    others = dict(overrides or {})
    with_values = [{**others, key: value} for value in values] or [others]
    # If nothing loads, the first value gives the message.
    config, origin = _load_config(source, others, *with_values, with_values[0])
    with replace(origin, overrides={**origin.overrides, key: None}).locate_errors():
        rules.require_variable_key(key)
        for value in values:
            loading.change(config, {key: value})
    return config, origin


def _load_config(source: ConfigSource, *candidates: Overrides) -> Loaded:
    if source is None:
        from regcli.studies.diagnose.source import check_default_config

        check_default_config()
    return loading.load_first_valid(source, [overrides or {} for overrides in candidates])


@contextmanager
def _open_runner(loaded: Loaded, seeds: int | None, where: Where) -> Iterator[tuple[Runner, Config]]:
    config, origin = loaded
    if seeds is not None and not 1 <= seeds <= 10_000:
        raise UserError("--seeds must be from 1 to 10,000.")
    from regcli.execution.runner import Options, Runner  # only now: a mistake in the config needs no NumPy

    given: dict[str, Any] = {**where, "runs": Path(where.get("runs", "runs"))}
    watcher = given.pop("watcher", None)
    with origin.locate_errors(), Runner(Options(**given), watcher) as runner:
        runner.watcher.begin(config, runner.dataset(config))
        yield runner, config
