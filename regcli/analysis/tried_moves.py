"""Checking a run's advice against the other runs in its folder.

This happens when a result is shown or returned. What is stored must not depend on which runs finished first.
"""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from regcli.analysis.metrics import direction, format_score
from regcli.config.load import format_override
from regcli.store.folder import deciding_settings
from regcli.store.records import Advice, Result

NEVER_JUDGED = ("data.exclude", "data.columns")  # removing a leak lowers the score, and is right all the same


@dataclass(frozen=True)
class Sibling:
    """A finished run on the same split, scored in the same metric."""

    settings: dict[str, Any]  # flat, and without the seed
    merit: float  # its validation score, of which more is better
    seed: int
    advised: list[dict[str, Any]]  # the overrides of its advice


def drop_harmful_advice(results: Sequence[Result]) -> list[Result]:
    """Return the results without the advice that the runs beside them, or in a study there, have shown to hurt.

    A remark names what was dropped, and says so if the run itself followed advice that did not help.
    """
    siblings: dict[tuple[Path, str, str], list[Sibling]] = {}
    answers: dict[str, bool] = {}  # the seeds of one config get the same advice
    checked = []
    for result in results:
        diagnosis = result.diagnosis
        if diagnosis is None:
            checked.append(result)
            continue
        folder = Path(result.path).parent
        place = (
            folder.parent if (folder / "config.yaml").exists() and "fold" in result.config["data"] else folder,
            result.split_id,
            result.metric,
        )
        if place not in siblings:
            siblings[place] = list(_read_siblings(*place))
        settings, harmful = _flatten(result.config), []
        for advice in diagnosis.advice:
            question = repr((place, settings, advice.overrides))
            if question not in answers:
                answers[question] = _has_hurt(advice, settings, siblings[place])
            if answers[question]:
                harmful.append(advice)

        remarks = [*diagnosis.remarks, *_remark_on_followed_advice(result, settings, siblings[place])]
        if harmful:
            moves = "; ".join(_format_move(advice.overrides) for advice in harmful)
            remarks.append(f"Not advised, because such a change lowered the score of other runs here: {moves}.")
        update = {"advice": [advice for advice in diagnosis.advice if advice not in harmful], "remarks": remarks}
        checked.append(result.model_copy(update={"diagnosis": diagnosis.model_copy(update=update)}))
    return checked


def _remark_on_followed_advice(result: Result, settings: dict[str, Any], siblings: list[Sibling]) -> Iterator[str]:
    """Say so if this run is what a sibling with the same seed advised, and scores worse than that sibling."""
    if result.best is None or result.metric not in result.best.val:
        return
    sign, score = direction(result.metric), result.best.val[result.metric]
    better = (sibling for sibling in siblings if sibling.seed == result.seed and sibling.merit > sign * score)
    for sibling in better:
        for changes in sibling.advised:
            targets = [_to_position(key, value, value) for key, value in changes.items()]
            if not changes.keys().isdisjoint(NEVER_JUDGED) or _locate(settings, changes) != targets:
                continue
            if _describe_rest(settings, changes) == _describe_rest(sibling.settings, changes):
                yield (
                    f"The advised {_format_move(changes)} did not help. Without it, the validation score was "
                    f"{format_score(result.metric, sign * sibling.merit)}, "
                    f"against {format_score(result.metric, score)} here."
                )
                return


def _format_move(changes: dict[str, Any]) -> str:
    return " ".join(format_override(*change) for change in changes.items())


def _describe_rest(settings: dict[str, Any], changes: dict[str, Any]) -> str:
    """Return a text that is equal for settings that differ only in the keys of the changes."""
    prefixes = tuple(f"{key}." for key in changes)
    return repr(
        sorted(item for item in settings.items() if item[0] not in changes and not item[0].startswith(prefixes))
    )


def _flatten(config: dict[str, Any]) -> dict[str, Any]:
    settings = deciding_settings(config)
    settings.pop("seed", None)
    return settings


def _list_result_files(folder: str, depth: int = 2) -> Iterator[str]:
    """Yield the result files of the runs in a folder and in its studies. Plain strings are faster than paths here."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if os.path.exists(file := f"{entry.path}/result.json"):  # noqa: PTH110
                yield file
            elif depth > 1 and entry.is_dir():
                yield from _list_result_files(entry.path, depth - 1)


def _read_siblings(folder: Path, split_id: str, metric: str) -> Iterator[Sibling]:
    """Read only the few fields that are needed, and pass over damaged files, which `compare` reports."""
    for file in _list_result_files(str(folder)):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            content = Path(file).read_bytes()
            stored = json.loads(content) if split_id.encode() in content else None
            if stored and (stored["split_id"], stored["metric"]) == (split_id, metric) and stored["status"] != "failed":
                merit = -math.inf
                if stored["status"] == "done":
                    merit = float(stored["best"]["val"][metric]) * direction(metric)
                advised = [dict(advice["overrides"]) for advice in stored["diagnosis"]["advice"]]
                yield Sibling(_flatten(stored["config"]), merit, stored["seed"], advised)


def _has_hurt(advice: Advice, settings: dict[str, Any], siblings: list[Sibling]) -> bool:
    """Return whether the whole move, or its main change alone, lowered the validation score where it was made."""
    changes = list(advice.overrides.items())
    if not changes or changes[0][0] in NEVER_JUDGED:
        return False
    gains = _measure_gains(dict(changes), settings, siblings)
    if not gains and len(changes) > 1:
        gains = _measure_gains(dict(changes[:1]), settings, siblings)
    return bool(gains) and sum(gains) < 0


def _measure_gains(changes: dict[str, Any], settings: dict[str, Any], siblings: list[Sibling]) -> list[float]:
    """Return the gain of each step in the advised direction between runs that differ in nothing else.

    Of several steps, only the last one that does not pass the advised values counts: that a width of 8 is worse than
    16 says nothing against going from 512 to 256.
    """
    targets = [_to_position(key, value, value) for key, value in changes.items()]
    signs = [1 if target >= start else -1 for target, start in zip(targets, _locate(settings, changes))]
    goal = tuple(sign * target for sign, target in zip(signs, targets))

    groups: dict[str, dict[tuple[float, ...], list[float]]] = defaultdict(lambda: defaultdict(list))
    for sibling in siblings:
        position = tuple(sign * value for sign, value in zip(signs, _locate(sibling.settings, changes)))
        if all(value <= limit for value, limit in zip(position, goal)):
            groups[_describe_rest(sibling.settings, changes)][position].append(sibling.merit)

    gains = {}
    for rest, merits in groups.items():
        *earlier, after = sorted(merits)
        before = [
            position for position in earlier if all(a < b or a == b == c for a, b, c in zip(position, after, goal))
        ]
        if before and not math.isnan(gain := fmean(merits[after]) - fmean(merits[before[-1]])):
            gains[rest] = gain
    own = _describe_rest(settings, changes)
    return [gains[own]] if own in gains else list(gains.values())  # the run's own neighbours know best


def _locate(settings: dict[str, Any], changes: dict[str, Any]) -> list[float]:
    positions = []
    for key, advised in changes.items():
        value = settings.get(key)
        if value is None and any(name.startswith(f"{key}.") for name in settings):
            value = True  # a regularizer with several settings
        positions.append(_to_position(key, value, advised))
    return positions


def _to_position(key: str, value: Any, advised: Any) -> float:
    """Return a number that orders a setting's values. A choice among names is 1 for the advised one and else 0."""
    if key == "data.limit" and value is None:
        return math.inf
    if isinstance(advised, str):
        return float(value == advised)
    return float(value) if isinstance(value, int | float) and not isinstance(advised, bool) else float(bool(value))
