"""What to try next, as overrides that are ready to run. The first is the likeliest to help."""

from collections.abc import Iterator
from typing import Any

from regcli.analysis.fitted_run import Curves
from regcli.config import keys, rules
from regcli.config.load import validated
from regcli.config.schema import NETWORKS
from regcli.errors import SettingError
from regcli.store.records import Advice, Verdict

Suggestions = Iterator[tuple[str, dict[str, Any]]]


def advice_for(curves: Curves, verdict: Verdict, causes: list[str]) -> list[Advice]:
    suggestions = (
        _against_overfitting(curves) if verdict == "overfitting" else (s for c in causes for s in _against(c, curves))
    )
    return [Advice(text=text, overrides=changes) for text, changes in suggestions if _applies(curves, changes)][:3]


def strong_regularizers(curves: Curves) -> dict[str, Any]:
    """Return a mild strength for each regularizer whose strength is excessive."""
    optimizer = curves.config.train.optimizer
    milder = {name: regularizer.milder_strength(optimizer) for name, regularizer in curves.config.regularizers.items()}
    return {name: strength for name, strength in milder.items() if strength is not None}


def _against_overfitting(curves: Curves) -> Suggestions:
    config, problem = curves.config, curves.problem
    model, epochs = config.model, config.train.epochs
    penalty = float(f"{min(1 / curves.train_examples, 0.01):.1g}")  # a fixed prior weighs less as the data grows
    if problem.synthetic:
        yield "Randomize every factor of the renders", {"regularizers.domain_randomization": True}
        yield "Cancel differences in exposure", {"data.normalize": "picture"}
        yield "Train for longer", {"train.epochs": 2 * epochs}
        return
    if problem.images and not curves.has("augmentation"):
        longer = {"train.epochs": 2 * epochs} if epochs <= 50 else {}
        yield (
            "Augment: small turns, shifts and changes of light make each image new",
            {"regularizers.augmentation": True} | longer,
        )
    if model.name == "polynomial" or model.depth == 0:
        l2 = keys.value_at(config.document(), "regularizers.l2")
        yield "Penalize large weights", {"regularizers.l2": 10 * l2 if l2 else 0.01}
    if not curves.has("dropout"):
        also = {} if problem.images or curves.has("l1") or curves.has("l2") else {"regularizers.l2": penalty}
        yield "Add dropout" + " and a penalty on large weights" * bool(also), {"regularizers.dropout": 0.3} | also
    if problem.classification and not curves.has("mixup") and not curves.has("label_smoothing"):
        yield "Soften the labels", {"regularizers.mixup": 0.4, "regularizers.label_smoothing": 0.1}
    if not curves.has("weight_decay"):
        yield "Decay the weights", {"regularizers.weight_decay": 0.005 if config.train.optimizer == "sgd" else 0.3}
    if config.data.limit and config.data.limit == curves.train_examples:
        yield "Use all the training data", {"data.limit": None}
    if model.name == "polynomial":
        yield "Lower the degree", {"model.depth": max(1, (model.depth or 0) // 2)}
    if model.width:
        yield "Make the network narrower", {"model.width": max(1, model.width // 2)}
    if not curves.has("early_stopping"):
        yield "Stop when validation stops improving", {"regularizers.early_stopping": True}


def _against(cause: str, curves: Curves) -> Suggestions:
    model, train = curves.config.model, curves.config.train
    assert train.learning_rate is not None
    usual_rate = 0.05 if train.optimizer == "sgd" else 0.003
    if cause == "learning rate too high":
        yield (
            "Lower the learning rate",
            {"train.learning_rate": float(f"{min(train.learning_rate / 10, usual_rate):.3g}")},
        )
    if cause in ("too few epochs", "too little training"):
        if train.learning_rate < usual_rate / 4 and not model.pretrained:
            yield (
                "Raise the learning rate" + " and train for longer" * (train.epochs < 10),
                {"train.learning_rate": usual_rate, "train.epochs": max(10, train.epochs)},
            )
        yield "Train for longer", {"train.epochs": max(10, 3 * train.epochs)}
    if cause == "too much regularization":
        yield (
            "Weaken the regularizers",
            {f"regularizers.{name}": mild for name, mild in strong_regularizers(curves).items()},
        )
    if cause == "too little capacity":
        if model.name == "polynomial":
            yield "Raise the degree", {"model.depth": (model.depth or 0) + 2}
        elif model.width:
            width, depth = NETWORKS[str(model.name)]
            deeper = {"model.depth": depth} if (model.depth or 0) < depth else {}
            yield "Make the network larger", {"model.width": max(2 * model.width, (width or 0) // 2)} | deeper
        if model.freeze:
            yield "Train the whole network", {"model.freeze": False, "train.learning_rate": 3e-4}
        if not curves.has("batch_norm"):
            yield "Add batch norm", {"regularizers.batch_norm": True}
        yield "Train for longer", {"train.epochs": 3 * train.epochs}


def _applies(curves: Curves, changes: dict[str, Any]) -> bool:
    try:
        config = validated(keys.changed(curves.config.document(), changes))
        rules.check(config, config.problem(**curves.problem.facts))
    except SettingError:
        return False
    return config != curves.config
