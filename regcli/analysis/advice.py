"""What to try next, as overrides that are ready to run. It is untested, and the first is the likeliest to help."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from regcli.analysis.fitted_run import FittedRun
from regcli.config import keys, rules
from regcli.config.load import validate_document
from regcli.config.training import NETWORKS
from regcli.errors import SettingError, listing
from regcli.store.records import Advice, Verdict

MAX_ADVICE = 3
MAX_EPOCHS = 1000  # advice never asks for more
MAX_GROWTH = 4  # advice keeps a width within this factor of the network's usual one
Moves = Iterator[tuple[str, dict[str, Any]]]


def advise(run: FittedRun, verdict: Verdict, causes: list[str]) -> list[Advice]:
    moves = dict(_propose_moves(run, verdict, causes))  # two causes may propose the same move
    usable = (Advice(text=text, overrides=changes) for text, changes in moves.items() if _is_valid(run, changes))
    return list(islice(usable, MAX_ADVICE))


def _propose_moves(run: FittedRun, verdict: Verdict, causes: list[str]) -> Moves:
    if "leakage" in causes:
        yield from _remove_leaks(run)
    if "domain gap" in causes:
        yield "Randomize every factor of the renders", {"regularizers.domain_randomization": True}
        yield "Cancel differences in exposure", {"data.normalize": "picture"}
        yield from _train_longer(run, 2)
        return
    for cause in causes:
        yield from _counter(cause, run)
    if verdict == "overfitting" or (verdict == "good_fit" and "noisy labels" in causes):
        yield from _regularize(run, "too much capacity" in causes)
    if verdict == "underfitting" and not causes:
        yield from _train_longer(run, 3)
        yield from _enlarge(run)


def _remove_leaks(run: FittedRun) -> Moves:
    data = run.config.document()["data"]
    leaks = [finding.column for finding in run.findings if finding.kind == "leak" and finding.column]
    text = f"Leave out {listing(leaks)}, if not known at the time of a prediction. The score will fall to a true one"
    if leaks and data.get("columns"):
        yield text, {"data.columns": [column for column in data["columns"] if column not in leaks]}
    elif leaks:
        yield text, {"data.exclude": [*data.get("exclude", ()), *leaks]}


def _regularize(run: FittedRun, is_too_large: bool) -> Moves:
    config, problem, model = run.config, run.problem, run.config.model
    penalty = float(f"{min(1 / run.train_examples, 0.01):.1g}")  # a fixed prior weighs less as the data grows
    if problem.images and not run.uses("augmentation"):
        longer = {"train.epochs": 2 * config.train.epochs} if config.train.epochs <= 50 else {}
        yield (
            "Augment the images with small turns, shifts and changes of light",
            {"regularizers.augmentation": True} | longer,
        )
    if model.name == "polynomial" or model.depth == 0:
        l2 = keys.value_at(config.document(), "regularizers.l2") or 0.001
        if l2 < 0.1:
            yield "Penalize large weights", {"regularizers.l2": float(f"{10 * l2:.3g}")}
    if not run.uses("dropout"):
        if problem.images or run.uses("l1") or run.uses("l2"):
            yield "Add dropout", {"regularizers.dropout": 0.3}
        else:
            yield (
                "Add dropout and a penalty on large weights",
                {"regularizers.dropout": 0.3, "regularizers.l2": penalty},
            )
    if config.data.limit == run.train_examples:
        yield "Use all the training data", {"data.limit": None}
    if problem.classification and not run.uses("mixup") and not run.uses("label_smoothing"):
        yield "Soften the labels", {"regularizers.mixup": 0.4, "regularizers.label_smoothing": 0.1}
    if is_too_large and model.name == "polynomial":
        yield "Lower the degree", {"model.depth": max(1, (model.depth or 0) // 2)}
    usual_width = NETWORKS.get(str(model.name), (None, None))[0]
    if is_too_large and model.width and usual_width and model.width // 2 >= usual_width // MAX_GROWTH:
        yield "Make the network narrower", {"model.width": model.width // 2}
    if not run.uses("weight_decay"):
        yield "Decay the weights", {"regularizers.weight_decay": 0.005 if config.train.optimizer == "sgd" else 0.3}


def _counter(cause: str, run: FittedRun) -> Moves:
    train = run.config.train
    assert train.learning_rate is not None
    usual_rate = 0.05 if train.optimizer == "sgd" else 0.003
    if cause == "learning rate too high":
        rate = float(f"{min(train.learning_rate / 10, usual_rate):.3g}")
        yield "Lower the learning rate", {"train.learning_rate": rate}
    if cause in ("too few epochs", "too little training"):
        if train.learning_rate < usual_rate / 4 and not run.config.model.pretrained:
            if train.epochs < 10:
                yield (
                    "Raise the learning rate and train for longer",
                    {"train.learning_rate": usual_rate, "train.epochs": 10},
                )
            else:
                yield "Raise the learning rate", {"train.learning_rate": usual_rate}
        yield from _train_longer(run, 3)
    if cause == "too much regularization":
        yield (
            "Weaken the regularizers",
            {f"regularizers.{name}": mild for name, mild in run.excessive_regularizers.items()},
        )
    if cause == "too little capacity":
        yield from _enlarge(run)
        yield from _train_longer(run, 3)


def _train_longer(run: FittedRun, factor: int) -> Moves:
    epochs = run.config.train.epochs
    if len(run.history) == epochs < MAX_EPOCHS:  # more epochs would not be used by a run that stopped early
        yield "Train for longer", {"train.epochs": min(max(10, factor * epochs), MAX_EPOCHS)}


def _enlarge(run: FittedRun) -> Moves:
    model = run.config.model
    usual_width, usual_depth = NETWORKS.get(str(model.name), (None, None))
    if model.name == "polynomial":
        yield "Raise the degree", {"model.depth": (model.depth or 0) + 2}
    elif model.width and usual_width and usual_depth and model.width < MAX_GROWTH * usual_width:
        deeper = {"model.depth": usual_depth} if (model.depth or 0) < usual_depth else {}
        yield "Make the network larger", {"model.width": max(2 * model.width, usual_width // 2)} | deeper
    elif model.depth == 0 and usual_depth:
        yield "Add hidden layers", {"model.depth": usual_depth}
    if model.freeze:
        yield "Train the whole network", {"model.freeze": False, "train.learning_rate": 3e-4}
    if not run.uses("batch_norm") and not model.pretrained:
        yield "Add batch norm", {"regularizers.batch_norm": True}


def _is_valid(run: FittedRun, changes: dict[str, Any]) -> bool:
    """Return whether the changes give another config that can be trained on the same data."""
    try:
        config = validate_document(keys.apply_changes(run.config.document(), changes))
        rules.check(config, config.problem(**run.problem.facts))
    except SettingError:
        return False
    return config != run.config
