"""Ranking runs: seeds are grouped, each group is tested against the best, and unlike data stays apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.metrics import direction
from regcli.errors import UserError, counted
from regcli.store.finding import Found, find
from regcli.store.folder import RunFolder, deciding_settings
from regcli.store.records import Number, Record, Result
from regcli.store.studies import Effect, Study


class Group(Record):
    name: str
    runs: int
    mean: Number
    low: Number
    high: Number
    differs: dict[str, Any]
    verdict: str  # "best", or the verdict on choosing this group over the best
    metric: str
    gap: Number  # how much better the kept weights do on training data than on validation data
    test: float | None
    diverged: int
    diagnosis: str
    against_best: Effect | None
    data: str  # groups are ranked only among those with the same value here
    paths: list[str]


class Comparison(Record):
    groups: list[Group]
    problems: list[str]


@dataclass(frozen=True)
class _Entry:
    name: str
    arm: Arm
    settings: dict[str, Any]
    stands_for: int = 1  # how many settings it was picked from


def compare(found: Found, margin: float | None = None, show_test: bool = False) -> Comparison:
    problems = list(found.problems)
    entries = _entries(found.results, problems)
    for study in found.studies:
        entries += _folded(study, problems)
    by_data: dict[tuple[str, bool], list[_Entry]] = defaultdict(list)
    for entry in entries:
        by_data[entry.arm.results[0].split_id, bool(entry.arm.results[0].classes)].append(entry)
    blocks = sorted(by_data.values(), key=len, reverse=True)
    return Comparison(
        groups=[group for block in blocks for group in _ranked(block, margin, show_test)], problems=problems
    )


def setting_of(result: Result) -> Hashable:
    """Equal for runs that are replicates of one another."""
    return repr(sorted(_settings(result).items())), result.data_id, result.split_id, result.code_id


def _entries(results: Iterable[Result], problems: list[str]) -> list[_Entry]:
    grouped: dict[object, list[Result]] = defaultdict(list)
    for result in results:
        grouped[setting_of(result)].append(result)
    arms = [Arm(some, problems=problems) for some in grouped.values()]
    return [_Entry(arm.results[0].name, arm, _settings(arm.results[0])) for arm in arms if arm.results]


def _settings(result: Result) -> dict[str, Any]:
    """Without those that only number a replicate, or say how the split, which `split_id` covers, was asked for."""
    apart = ("seed", "data.fold", "data.val", "data.test", "data.task")
    return {key: value for key, value in deciding_settings(result.config).items() if key not in apart} | {
        "train.metric": result.metric
    }


def _folded(study: Study, problems: list[str]) -> list[_Entry]:
    """One row for a study: its winner, or while it has none, its best setting so far."""
    folder = Path(study.path)
    try:
        leaders = [RunFolder(folder / Path(name).name).read_result() for name in study.leader]
        entries = _entries(leaders or find([folder]).results, problems)
    except UserError as error:
        problems.append(str(error))
        return []
    if not entries:
        return []
    best = entries[rank_arms([entry.arm for entry in entries], study.metric)[0]]
    sizes = {
        "tune": (len(study.trials), "trial"),
        "sweep": (len(study.points), "value"),
        "ablate": (len(study.effects), "effect"),
    }
    size = counted(*sizes[study.kind]) if study.status == "done" else "unfinished"
    among = len(study.finalists or study.points or study.effects or entries)
    return [_Entry(f"{study.name} ({study.kind}, {size})", best.arm, best.settings, among)]


def _ranked(entries: list[_Entry], margin: float | None, show_test: bool) -> list[Group]:
    metric = Counter(entry.arm.results[0].metric for entry in entries).most_common(1)[0][0]
    entries = [entries[index] for index in rank_arms([entry.arm for entry in entries], metric)]
    best, count = entries[0], sum(entry.stands_for for entry in entries)
    comparisons = max(1, math.comb(count, 2))  # the best is picked after the fact, so every pair was in play
    settings = [entry.settings for entry in entries]
    for label in ("data_id", "code_id"):  # what differs may be in no setting: the data itself, or the user's network
        if len({(repr(e.settings), getattr(e.arm.results[0], label)) for e in entries}) > len(
            {repr(e.settings) for e in entries}
        ):
            settings = [flat | {label: getattr(e.arm.results[0], label)[:6]} for flat, e in zip(settings, entries)]
    keys = dict.fromkeys(key for flat in settings for key in flat)
    varying = [key for key in keys if any(flat.get(key) != settings[0].get(key) for flat in settings)]
    first = best.arm.results[0]
    data = first.config["data"]
    path = Path(str(data.get("path") or data["source"]))
    place = f"{path.parent.name}/{path.name}" if path.stem.lower().startswith("train") else path.name
    held_out = (
        f"{data['folds']} folds" if data.get("folds") else counted(first.examples.get("val", 0), "validation example")
    )

    groups = []
    for entry, flat in zip(entries, settings):
        arm = entry.arm
        mean = arm.score(metric)
        low, high = arm.estimate(metric).interval() if len(arm.results) > 1 else (math.nan, math.nan)
        effect = None if entry is best else arm.against(best.arm, metric, margin, comparisons)
        test = arm.mean_of("best", "test", metric)
        crowned = entry is best and math.isfinite(mean) and arm.diverged < len(arm.results)
        groups.append(
            Group(
                name=entry.name,
                runs=len(arm.results),
                mean=mean,
                low=low,
                high=high,
                differs={key: flat.get(key) for key in varying},
                verdict=effect.verdict if effect else "best" if crowned else "inconclusive",
                metric=metric,
                gap=direction(metric) * (arm.mean_of("best", "train", metric) - mean),
                test=test if show_test and math.isfinite(test) else None,
                diverged=arm.diverged,
                diagnosis=Counter(r.diagnosis.verdict if r.diagnosis else r.status for r in arm.results).most_common(1)[
                    0
                ][0],
                against_best=effect,
                data=f"{place}, {held_out} (split {first.split_id[:6]})",
                paths=[result.path for result in arm.results],
            )
        )
    return groups
