"""Settings, scores and effects in plain words, the same for the terminal and the report."""

import math
from collections.abc import Mapping
from typing import Any

from regcli.analysis.metrics import LOWER_IS_BETTER, POSITIVE_METRICS, format_score
from regcli.config.load import format_value
from regcli.errors import counted
from regcli.store.records import Result
from regcli.store.studies import Effect, Study


def short_key(key: str) -> str:
    """Return a dotted key without its section: `dropout` for `regularizers.dropout`, `model` for `model.name`."""
    if key == "model.name":
        return "model"
    return key.partition(".")[2] or key


def short_value(value: Any) -> str:
    if value is None or value is False:
        return "off"
    return "on" if value is True else format_value(value)


def changes(params: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> str:
    """Return the settings that differ from `before`, or without it those that are on, as `key=value` words."""
    if before is None:
        shown = {key: value for key, value in params.items() if value or (value == 0 and key == "model.depth")}
    else:
        shown = {key: value for key, value in params.items() if value != before.get(key)}
    grouped: dict[str, Any] = {}
    for key, value in shown.items():  # the fields of one regularizer go together
        regularizer, _, field = key.rpartition(".")
        if "." in regularizer and sum(other.startswith(f"{regularizer}.") for other in shown) > 1:
            grouped.setdefault(regularizer, {})[field] = value
        else:
            grouped[key] = value
    return " ".join(f"{short_key(key)}={short_value(value)}" for key, value in grouped.items())


def name_with_strength(name: str, setting: Any) -> str:
    """Return `dropout 0.3`, or only the name of a regularizer that has no single strength."""
    return name if isinstance(setting, dict | bool) else f"{name} {short_value(setting)}"


def metric_name(metric: str) -> str:
    return {"r2": "R²", "rmse": "RMSE", "mae": "MAE", "auc": "AUC", "f1": "macro F1"}.get(
        metric, metric.replace("_", " ")
    )


def metric_label(metric: str, positive: str | None) -> str:
    """Return a metric's name, with the class that it refers to if it refers to one."""
    if metric not in POSITIVE_METRICS:
        return metric_name(metric)
    return f'{"F1" if metric == "positive_f1" else metric} of "{str(positive)[:20]}"'


def shown_metrics(result: Result) -> dict[str, str]:
    """Return the label of each metric that a table of scores shows. A rare or a named class gets its own."""
    positive = result.decision.positive if result.decision else None
    metrics = [result.metric, *(["accuracy"] if result.classes else ["rmse", "mae", "r2"])]
    if positive is not None and (result.metric != "accuracy" or "positive" in result.config["data"]):
        metrics += [*POSITIVE_METRICS, "auc"]
    return {metric: metric_label(metric, positive) for metric in (*metrics, "loss")}


def capitalize(words: str) -> str:
    """Return the words with a capital first letter. Unlike `str.capitalize`, this leaves `RMSE` as it is."""
    return words[:1].upper() + words[1:]


def unit(metric: str) -> str:
    return "points" if metric.endswith("accuracy") else metric_name(metric)


def format_amount(metric: str, difference: float, signed: bool = False) -> str:
    """Return the size of a difference, such as `1.5 points` or `0.031`."""
    number = format_score(metric, difference if signed else abs(difference), signed=True)
    return (number if signed else number.lstrip("+")) + (" points" if metric.endswith("accuracy") else "")


def clip_score(metric: str, score: float) -> float:
    """Return the nearest value that the metric can take. A symmetric interval may reach beyond those."""
    lowest = -math.inf if metric == "r2" else 0
    highest = math.inf if metric in LOWER_IS_BETTER else 1
    return min(max(score, lowest), highest)


def span(metric: str, low: float, high: float, signed: bool = False) -> str:
    """Return the interval of a score, or with `signed` that of a difference."""
    if not math.isfinite(high - low):
        return "n/a"
    if not signed:
        low, high = clip_score(metric, low), clip_score(metric, high)
    return f"{format_score(metric, low, signed)} to {format_score(metric, high, signed)}"


def effect_in_words(metric: str, effect: Effect) -> str:
    interval = f" (95% interval {span(metric, effect.low, effect.high, True)})" if math.isfinite(effect.high) else ""
    return f"{format_score(metric, effect.mean, True)} {unit(metric)}{interval}"


def transfer_in_words(result: Result) -> str:
    transfer, metric = result.transfer, result.metric
    assert transfer
    cm = " cm" if result.config["data"]["source"] == "mujoco" and metric in ("distance", "rmse", "mae") else ""
    other = "the held-out look"
    if transfer.real:
        other = "real test photos" if transfer.split == "test" else "real validation photos"
    return (
        f"{capitalize(metric_name(metric))}: {format_score(metric, transfer.synthetic)}{cm} on synthetic images, "
        f"{format_score(metric, transfer.held_out)}{cm} on {other}; "
        f"a gap of {format_score(metric, transfer.gap, True)}{cm or ' ' + unit(metric)}."
    )


def replicates_in_words(study: Study) -> str:
    return counted(study.replicates, "seed") + (f" over {study.folds} folds" if study.folds else "")
