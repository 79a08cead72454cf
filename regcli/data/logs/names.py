"""What a log's columns mean, judged by their names."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "val", "test"]
SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trn", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "dev", "holdout"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FILLER_WORDS = {"epoch", "step", "batch", "metrics", "avg", "average", "mean", "total", "history", "list"}
SYNONYMS = {"acc": "accuracy", "accs": "accuracy", "accuracies": "accuracy", "acc1": "top1", "losses": "loss"}
EPOCH_NAMES = ("epoch", "epochs", "ep", "epoch num", "epoch number")
STEP_NAMES = ("global step", "trainer global step", "step", "steps", "iteration", "iter")

# Both lists are in order of preference.
HIGHER_IS_BETTER = (
    r"map50 95", r"\btop ?1\b", r"^(?!.*top).*accuracy$", r"\bf1", r"auc|auroc", r"dice", r"iou|jaccard", r"\bmap",
    r"^(?!.*top).*accuracy", r"\br2\b", r"bleu|rouge|psnr|ssim|matthews|pearson|spearman|kappa", r"precision|recall",
)  # fmt: skip
LOWER_IS_BETTER = (
    r"^loss$",
    r"loss$",
    r"loss",
    r"cost|nll|entropy",
    r"mse|mae|mape",
    r"\berr|perplexity|\bppl|\b[wc]er\b",
)


@dataclass(frozen=True)
class Pair:
    """The training and validation columns of one quantity. Either may be missing."""

    quantity: str
    train: str | None
    val: str | None
    higher_is_better: bool


def split_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
    spaced = re.sub(r"^(train|valid|val|test)(?=loss|acc)", r"\1 ", spaced)
    return re.findall(r"[^\W_]+", spaced)


def find_column(names: Collection[str], wanted: tuple[str, ...]) -> str | None:
    """Return the column that has the first of the wanted names. Hugging Face's events put `train/` before `epoch`."""
    by_words = {" ".join(split_words(name)).removeprefix("train "): name for name in names}
    return next((by_words[name] for name in wanted if name in by_words), None)


def identify_tool(names: Collection[str]) -> str | None:
    """Return the tool that writes these columns, or None if they could be anyone's."""
    if any(name.startswith("metrics/") for name in names) and any(name.startswith("train/") for name in names):
        return "Ultralytics"
    if "eval_top1" in names:
        return "timm"
    if {"eval_runtime", "eval/runtime", "train_runtime"} & set(names) or {"eval_loss", "loss", "step"} <= set(names):
        return "Hugging Face"
    if list(names)[:3] == ["epoch", "train_loss", "valid_loss"]:
        return "fastai"
    if {"loss", "val_loss"} <= set(names) and "step" not in names:
        return "Keras"
    return None


def pair_columns(names: Collection[str], tool: str | None, held_out: Split) -> list[Pair]:
    """Return the quantities whose direction is known: losses first, then scores, each in order of preference."""
    by_quantity: dict[str, dict[Split | None, str]] = {}
    # Lightning logs both `loss_step` and `loss_epoch`. The mean over the epoch is the steadier one.
    for name in sorted(names, key=lambda name: bool({"step", "batch"} & set(split_words(name)))):
        split, quantity = _parse_name(name)
        by_quantity.setdefault(quantity, {}).setdefault(split, name)

    ranked = []
    for quantity, columns in by_quantity.items():
        train, val, plain = columns.get("train"), columns.get(held_out), columns.get(None)
        lower, higher = _rank(quantity, LOWER_IS_BETTER), _rank(quantity, HIGHER_IS_BETTER)
        if plain and not val and tool in ("fastai", "Ultralytics"):
            val = plain  # their metrics carry no prefix, and are measured on validation data
        elif plain and (tool == "Hugging Face" or not train):
            train = plain  # Hugging Face's `train_loss` is a closing summary, and its `loss` is the curve
        if not (train or val) or (quantity and lower is None and higher is None):
            continue
        is_score = higher is not None and "loss" not in quantity
        rank = higher if is_score else len(LOWER_IS_BETTER) if lower is None else lower
        ranked.append(((is_score, not val, not train, rank), Pair(quantity, train, val, is_score)))
    return [pair for _, pair in sorted(ranked, key=lambda entry: entry[0])]


def _parse_name(name: str) -> tuple[Split | None, str]:
    words = [SYNONYMS.get(word, word) for word in split_words(name)]
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
    quantity = " ".join(word for word in words if word not in SPLIT_WORDS and word not in FILLER_WORDS)
    if not quantity and not (split and len(words) == 1):  # only a bare `train` or `val` has no quantity
        return None, " ".join(words) or "unnamed"
    return split, quantity


def _rank(quantity: str, patterns: tuple[str, ...]) -> int | None:
    return next((rank for rank, pattern in enumerate(patterns) if re.search(pattern, quantity)), None)
