"""Findings in plain words, the same for the terminal and the report."""

import math
from collections.abc import Mapping
from typing import Any

from regcli.analysis.metrics import LOWER_IS_BETTER, formatted
from regcli.config.load import format_value
from regcli.errors import counted, listing
from regcli.store.records import Result
from regcli.store.studies import Effect, Study


def short_key(key: str) -> str:
    return key.partition(".")[2] if key != "model.name" and "." in key else key.removesuffix(".name")


def short_value(value: Any) -> str:
    return "off" if value is None or value is False else "on" if value is True else format_value(value)


def changes(params: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> str:
    """The settings that differ from `before`; without it, those that are on."""
    shown = {
        key: value
        for key, value in params.items()
        if (value != before.get(key) if before is not None else value or (value == 0 and key == "model.depth"))
    }
    grouped: dict[str, Any] = {}
    for key, value in shown.items():  # the fields of one regularizer go together
        regularizer, _, field = key.rpartition(".")
        if "." in regularizer and sum(other.startswith(f"{regularizer}.") for other in shown) > 1:
            grouped.setdefault(regularizer, {})[field] = value
        else:
            grouped[key] = value
    return " ".join(f"{short_key(key)}={short_value(value)}" for key, value in grouped.items())


def metric_name(metric: str) -> str:
    return {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "auc": "AUC", "f1": "F1"}.get(metric, metric.replace("_", " "))


def unit(metric: str) -> str:
    return "points" if metric.endswith("accuracy") else metric_name(metric)


def span(metric: str, low: float, high: float, signed: bool = False) -> str:
    if not math.isfinite(high - low):
        return "n/a"
    if not signed:  # a score cannot leave its range, though a symmetric interval can
        low, high = low if metric == "r2" else max(low, 0), high if metric in LOWER_IS_BETTER else min(high, 1)
    return f"{formatted(metric, low, signed)} to {formatted(metric, high, signed)}"


def effect_in_words(metric: str, effect: Effect) -> str:
    interval = f" (95% interval {span(metric, effect.low, effect.high, True)})" if math.isfinite(effect.high) else ""
    return f"{formatted(metric, effect.mean, True)} {unit(metric)}{interval}"


def transfer_in_words(result: Result) -> str:
    transfer, metric = result.transfer, result.metric
    assert transfer
    cm = " cm" if result.config["data"]["source"] == "mujoco" and metric in ("distance", "rmse", "mae") else ""
    other = (
        f"real {'test' if transfer.split == 'test' else 'validation'} photos" if transfer.real else "the held-out look"
    )
    return (
        f"{metric_name(metric).capitalize()}: {formatted(metric, transfer.synthetic)}{cm} on synthetic images, "
        f"{formatted(metric, transfer.held_out)}{cm} on {other}; "
        f"a gap of {formatted(metric, transfer.gap, True)}{cm or ' ' + unit(metric)}."
    )


def to_settle(effect: Effect) -> str:
    if effect.examples_needed:
        return f"{effect.examples_needed:,} examples, {effect.seeds_needed} seeds"
    return f"{effect.seeds_needed} seeds" if effect.seeds_needed else ""


def replicates(study: Study) -> str:
    return counted(study.replicates, "seed") + (f" over {study.folds} folds" if study.folds else "")


def conclusion(study: Study) -> list[str]:
    if study.status != "done":
        return ["This study is unfinished." if study.status == "running" else "Every run diverged or failed."]
    return {"tune": _tuned, "sweep": _swept, "ablate": _ablated}[study.kind](study)


def _tuned(study: Study) -> list[str]:
    best, metric = study.best, study.metric
    assert best
    name = metric_name(metric)
    if best.test is None:
        score = (
            f"{formatted(metric, best.val)} validation {name}, which is optimistic: there is no test data, "
            "and these examples chose it"
        )
    else:
        score = f"{formatted(metric, best.test)} test {name}"
    if best.gain is None:
        return [f"No setting beat the starting config on fresh seeds. It scores {score}."]
    judgement = {
        "helps": "The gain is real" if best.test is not None else "It gains on validation data",
        "hurts": "It is in fact worse than the starting config",
        "negligible": "The difference is negligible",
        "inconclusive": "The difference is inconclusive, and may be noise",
    }[best.gain.verdict]
    return [
        f"The winner scores {score}; the starting config scores {formatted(metric, best.start)}.",
        f"{judgement}: {effect_in_words(metric, best.gain)}.",
    ]


def _swept(study: Study) -> list[str]:
    best = next(point for point in study.points if point.against_best is None)
    lines = [
        f"Best: {study.key}={short_value(best.value)}, "
        f"with {formatted(study.metric, best.val)} validation {metric_name(study.metric)}."
    ]
    if study.smallest_within_noise is not None:
        lines.append(f"The smallest model within noise of it: {study.key}={short_value(study.smallest_within_noise)}.")
    if worse := [short_value(p.value) for p in study.points if p.against_best and p.against_best.verdict == "hurts"]:
        return [*lines, f"Clearly worse: {listing(worse, 10)}."]
    return [*lines, "No other value is clearly worse."]


def _ablated(study: Study) -> list[str]:
    lines = []
    for mode, phrase in (("alone", "Added alone"), ("left_out", "On top of the others")):
        for verdict in ("helps", "hurts"):
            found = sorted(
                (e for e in study.effects if (e.mode, e.verdict) == (mode, verdict)), key=lambda e: -abs(e.mean)
            )
            if found and (mode == "alone" or len(study.effects) > 2):
                named = ", ".join(
                    f"{e.remedy} ({formatted(study.metric, e.mean, True)} {unit(study.metric)})" for e in found
                )
                lines.append(f"{phrase}, {named} {verdict if len(found) == 1 else verdict.removesuffix('s')}.")
    return [
        *(lines or ["No regularizer clearly helps or hurts."]),
        "This holds at these strengths and settings; at others it may not.",
    ]
