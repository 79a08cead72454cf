"""Ranking runs. Seeds of one setting form a group, and each group is tested against the best on the same data."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.metrics import direction
from regcli.errors import UserError, counted
from regcli.store.finding import Found, find
from regcli.store.folder import RunFolder, deciding_settings
from regcli.store.records import Number, Record, Result, Viewable
from regcli.store.studies import (
    PILOT_FOLDER,
    AblationStudy,
    DiagnosisStudy,
    Effect,
    Params,
    SearchStudy,
    Study,
    SweepStudy,
)


class Group(Record):
    name: str
    runs: int
    mean: Number
    low: Number
    high: Number
    differs: Params
    verdict: str  # "best", or the verdict on choosing this group over the best
    metric: str
    gap: Number  # how much better the kept weights do on training data than on validation data
    test: float | None
    diverged: int
    diagnosis: str
    against_best: Effect | None
    data: str  # groups are ranked only among those with the same value here
    paths: list[str]
    confirmed: bool = True  # false for a search's trial or an unfinished study, whose score may be luck


class Comparison(Viewable):
    groups: list[Group]
    problems: list[str]


@dataclass(frozen=True)
class _Entry:
    name: str
    arm: Arm
    settings: Params
    picked_from: int = 1  # the number of settings of which it was the best
    confirmed: bool = True

    @property
    def first_run(self) -> Result:
        return self.arm.results[0]


def compare(found: Found, margin: float | None = None, show_test: bool = False) -> Comparison:
    problems = list(found.problems)
    entries = _group_named_runs(found, problems)
    for study in found.studies:
        entries += _represent_study(study, problems)
    by_data: dict[tuple[str, bool], list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_data[entry.first_run.split_id, bool(entry.first_run.classes)].append(entry)
    blocks = sorted(by_data.values(), key=len, reverse=True)
    groups = [group for block in blocks for group in _rank(block, margin, show_test)]
    return Comparison(groups=groups, problems=problems)


def setting_of(result: Result) -> Hashable:
    """Return a key that is equal for runs that are replicates of one another."""
    return repr(sorted(_settings(result).items())), result.data_id, result.split_id, result.code_id


def _settings(result: Result) -> Params:
    """Return a run's settings, without those that only number a replicate or that `split_id` already covers."""
    ignored = ("seed", "data.fold", "data.val", "data.test", "data.task")
    settings = {key: value for key, value in deciding_settings(result.config).items() if key not in ignored}
    return settings | {"train.metric": result.metric}


def _group_runs(results: Iterable[Result], problems: list[str]) -> list[_Entry]:
    grouped: dict[Hashable, list[Result]] = defaultdict(list)
    for result in results:
        grouped[setting_of(result)].append(result)
    arms = [Arm(some, problems=problems) for some in grouped.values()]
    return [_Entry(arm.results[0].name, arm, _settings(arm.results[0])) for arm in arms if arm.results]


def _group_named_runs(found: Found, problems: list[str]) -> list[_Entry]:
    """Return an entry for each setting among single runs and the runs of the studies that the user named."""
    pilots = {Path(study.path, PILOT_FOLDER) for study in found.named_studies}
    searches = [study for study in found.named_studies if isinstance(study, SearchStudy)]
    trials = {Path(study.path, name) for study in searches for trial in study.trials for name in trial.runs}
    unfinished = {Path(study.path) for study in searches if study.status == "running"}

    def is_trial(result: Result) -> bool:
        return Path(result.path) in trials or Path(result.path).parent in unfinished

    results = [result for result in found.results if Path(result.path).parent not in pilots]
    confirmed = _group_runs((result for result in results if not is_trial(result)), problems)
    settings = {setting_of(entry.first_run) for entry in confirmed}
    others = _group_runs((result for result in results if setting_of(result) not in settings), problems)
    return confirmed + [replace(entry, name=f"{entry.name} (trial)", confirmed=False) for entry in others]


def _represent_study(study: Study, problems: list[str]) -> list[_Entry]:
    """Return one entry for a study: its winner, or while it has none, its best setting so far."""
    folder = Path(study.path)
    try:
        results = [RunFolder(folder / Path(name).name).read_result() for name in study.leader]
        results = results or [result for result in find([folder]).results if Path(result.path).parent == folder]
        entries = _group_runs(results, problems)
    except UserError as error:
        problems.append(str(error))
        return []
    if not entries:
        return []
    best = entries[rank_arms([entry.arm for entry in entries], study.metric)[0]]
    size, picked_from = "unfinished" if study.status == "running" else "failed", len(entries)
    if isinstance(study, SearchStudy) and study.status == "done":
        size, picked_from = counted(len(study.trials), "trial"), len(study.finalists)
    elif isinstance(study, SweepStudy) and study.status == "done":
        size, picked_from = counted(len(study.points), "value"), len(study.points)
    elif isinstance(study, AblationStudy) and study.status == "done":
        size, picked_from = counted(len(study.effects), "effect"), len(study.effects)
    elif isinstance(study, DiagnosisStudy) and study.diagnosis:
        size, picked_from = counted(len(study.diagnosis.options), "option"), 1  # its runs are on fresh seeds
    name = f"{study.name} ({study.kind}, {size})"
    return [_Entry(name, best.arm, best.settings, picked_from, confirmed=study.status != "running")]


def _rank(entries: list[_Entry], margin: float | None, show_test: bool) -> list[Group]:
    """Return the groups of one data split, best first. Unconfirmed ones come last, and get no verdict."""
    metric = _choose_metric(entries)
    entries = [entries[index] for index in rank_arms([entry.arm for entry in entries], metric)]
    entries.sort(key=lambda entry: not entry.confirmed)
    best = entries[0]
    # The best is picked after the fact, so every pair of settings counts as a comparison.
    comparisons = max(1, math.comb(sum(entry.picked_from for entry in entries if entry.confirmed), 2))
    data = _identify_data(best.first_run)
    groups = []
    for entry, differs in zip(entries, _find_differences(entries)):
        arm = entry.arm.on_scale_of(best.arm)
        mean, test = arm.score(metric), arm.mean_of("best", "test", metric)
        low, high = arm.estimate(metric).interval() if len(arm.results) > 1 else (math.nan, math.nan)
        effect, verdict = None, "inconclusive"
        if entry.confirmed and entry is not best:
            effect = arm.against(best.arm, metric, margin, comparisons)
            verdict = effect.verdict
        elif entry.confirmed and math.isfinite(mean) and arm.diverged < len(arm.results):
            verdict = "best"
        diagnoses = Counter(run.diagnosis.verdict if run.diagnosis else run.status for run in arm.results)
        groups.append(
            Group(
                name=entry.name,
                runs=len(arm.results),
                mean=mean,
                low=low,
                high=high,
                differs=differs,
                verdict=verdict,
                metric=metric,
                gap=direction(metric) * (arm.mean_of("best", "train", metric) - entry.arm.score(metric)),
                test=test if show_test and math.isfinite(test) else None,
                diverged=arm.diverged,
                diagnosis=diagnoses.most_common(1)[0][0],
                against_best=effect,
                data=data,
                paths=[result.path for result in arm.results],
                confirmed=entry.confirmed,
            )
        )
    return groups


def _choose_metric(entries: list[_Entry]) -> str:
    """Return the most common metric. If that is the loss and the runs have different losses, return RMSE."""
    metric = Counter(entry.first_run.metric for entry in entries).most_common(1)[0][0]
    has_one_loss = metric != "loss" or all(entry.arm.has_same_loss(entries[0].arm) for entry in entries)
    return metric if has_one_loss else "rmse"


def _find_differences(entries: list[_Entry]) -> list[Params]:
    """Return each entry's values of the settings in which the entries differ."""
    settings = [entry.settings for entry in entries]
    distinct_settings = len({repr(entry.settings) for entry in entries})
    for label in ("data_id", "code_id"):  # what differs may be in no setting: the data itself, or the user's network
        ids = [getattr(entry.first_run, label) for entry in entries]
        if len({(repr(entry.settings), one) for entry, one in zip(entries, ids)}) > distinct_settings:
            settings = [some | {label: one[:6]} for some, one in zip(settings, ids)]
    keys = dict.fromkeys(key for some in settings for key in some)
    varying = [key for key in keys if any(some.get(key) != settings[0].get(key) for some in settings)]
    return [{key: some.get(key) for key in varying} for some in settings]


def _identify_data(result: Result) -> str:
    """Return a readable key for the examples that a run is scored on."""
    data: dict[str, Any] = result.config["data"]
    path = Path(str(data.get("path") or data["source"]))
    place = f"{path.parent.name}/{path.name}" if path.stem.lower().startswith("train") else path.name
    held_out = counted(result.examples.get("val", 0), "validation example")
    if data.get("folds"):
        held_out = f"{data['folds']} folds"
    return f"{place}, {held_out} (split {result.split_id[:6]})"
