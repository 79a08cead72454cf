"""The changes to a config that are worth an experiment, in the order in which they should be tried."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from regcli.analysis.metrics import COUNTING_METRICS
from regcli.config.load import change, format_value, vary
from regcli.config.schema import Config
from regcli.config.training import NETWORKS
from regcli.data.checks import list_leaks_and_shifts
from regcli.data.dataset import Dataset
from regcli.engine.transfer import trains_on_features
from regcli.errors import SettingError
from regcli.regularizers import Regularizer, applicable_regularizers
from regcli.store.studies import Params
from regcli.studies.strengths import scale_strength

FAR_FROM_USUAL = 12  # the factor from which a learning rate is suspect
FEW_EPOCHS, FEW_UNITS, MANY_UNITS = 8, 8, 512
FEW_EXAMPLES, MOST_BINNED_INPUTS = 5000, 100
# The regularizers that help most often come first. Any other comes after these.
USUAL_ORDER = ("augmentation", "l2", "dropout", "l1", "weight_decay", "mixup", "label_smoothing", "batch_norm", "ema")


@dataclass(frozen=True)
class Move:
    """One change. `cause` is what is wrong with the config if the change helps."""

    name: str  # shared by the moves that differ only in strength
    text: str
    changes: Params
    cause: str | None = None
    # Whether it should fit the training data more closely or less closely. A recipe replaces the whole network.
    aim: Literal["fit", "regularize", "recipe", "other"] = "other"
    is_urgent: bool = False  # it undoes a setting that is far from usual
    stronger: "Move | None" = None
    weaker: "Move | None" = None


# Gives the recipes that `regcli init` would write for this data. They come from a layer above the studies.
Recipes = Callable[[Config, Dataset], Sequence[Move]]


def list_moves(config: Config, dataset: Dataset, overfits: bool) -> list[Move]:
    """Return the moves that apply to a config: urgent ones, then two against its state for each one with it."""
    moves = [
        *_change_training(config, dataset),
        *_change_capacity(config, dataset.preprocessing.shape),
    ]
    moves += _change_regularizers(config, dataset, overfits)
    moves = [move for move in moves if apply_move(config, move, dataset)]
    likely_aim = "regularize" if overfits else "fit"
    likely = [move for move in moves if move.aim == likely_aim and not move.is_urgent]
    others = [move for move in moves if move.aim != likely_aim and not move.is_urgent]
    places: dict[str, float] = {move.name: number for number, move in enumerate(likely)}
    places |= {move.name: 1.5 * number + 1.25 for number, move in enumerate(others)}
    return sorted(moves, key=lambda move: -1 if move.is_urgent else places[move.name])


def apply_move(config: Config, move: Move, dataset: Dataset) -> Config | None:
    """Return the changed config, or None if the move changes nothing or cannot apply."""
    with suppress(SettingError):
        changed = vary(config, move.changes, dataset.problem(config))
        keeps_its_cache = trains_on_features(changed, dataset) or not trains_on_features(config, dataset)
        if overrides_between(config, changed) and (keeps_its_cache or move.aim == "recipe"):
            return changed
    return None


def overrides_between(config: Config, target: Config) -> Params:
    """Return the dotted keys that turn one config into another. None removes a setting."""

    def settings(one: Config) -> Params:
        document = one.document()
        sections = ("data", "model", "train", "regularizers")
        return {f"{section}.{key}": value for section in sections for key, value in document[section].items()}

    wanted = settings(target)

    def differences(present: Params) -> Params:
        return {key: wanted.get(key) for key in present | wanted if present.get(key) != wanted.get(key)}

    overrides = differences(settings(config))
    # A default may follow the first changes to a value that the target does not have.
    return overrides | differences(settings(change(config, overrides))) if overrides else {}


def leave_out_columns(config: Config, dataset: Dataset) -> Iterator[Move]:
    """Yield moves that drop a column which the data checks found to leak or to shift."""
    inputs = [column.name for column in dataset.preprocessing.columns]
    flagged = (finding.column for finding in list_leaks_and_shifts(dataset))
    for name in dict.fromkeys(flagged):
        if name in inputs and len(inputs) > 1:
            changes: Params = {"data.exclude": [*(config.data.exclude or ()), name]}
            if config.data.columns:
                changes = {"data.columns": [other for other in inputs if other != name]}
            yield Move(f"without {name}", f'Leave out the column "{name}"', changes, is_urgent=True)


def _change_training(config: Config, dataset: Dataset) -> Iterator[Move]:
    train = config.train
    rate = train.learning_rate or 0.0
    usual = change(config, {"train.learning_rate": None}).train.learning_rate or 0.0
    if train.optimizer == "muon":
        usual *= 5

    def set_rate(name: str, value: float, cause: str, is_urgent: bool) -> Move:
        value = float(f"{value:.2g}")
        text = f"{name.split()[0].capitalize()} the learning rate to {value:g}"
        return Move(name, text, {"train.learning_rate": value}, cause, "fit", is_urgent)

    epochs = 30 if train.epochs <= FEW_EPOCHS else 3 * train.epochs
    longer = {"train.epochs": epochs}
    yield Move("longer", f"Train for {epochs:,} epochs", longer, "too few epochs", "fit", train.epochs <= FEW_EPOCHS)
    is_low, is_high = rate * FAR_FROM_USUAL < usual, rate > usual * FAR_FROM_USUAL
    if not is_high:
        yield set_rate("raise rate", usual if is_low else 4 * rate, "too little training", is_low)
    if not is_low:
        yield set_rate("lower rate", usual if is_high else rate / 4, "learning rate too high", is_high)
    if train.batch_size > max(128, len(dataset.train) / 3):
        batch = {"train.batch_size": 64}
        yield Move("batch", "Take more steps, in batches of 64", batch, "too little training", "fit", True)
    if train.optimizer == "sgd":
        adamw = {"train.optimizer": "adamw", "train.learning_rate": None}
        yield Move("optimizer", "Use AdamW in place of SGD", adamw, "too little training", "fit")
    if train.schedule == "constant":
        text = "Lower the learning rate along a cosine"
        yield Move("schedule", text, {"train.schedule": "cosine"}, "learning rate too high")
    if dataset.metric(config) in COUNTING_METRICS and train.select != "loss":
        yield Move("select", "Pick the best epoch by the validation loss", {"train.select": "loss"})
    if dataset.metric(config) in ("balanced_accuracy", "f1") and not train.class_weights:
        yield Move("class weights", "Weigh all classes alike", {"train.class_weights": "balanced"}, is_urgent=True)


def _change_capacity(config: Config, shape: tuple[int, ...]) -> Iterator[Move]:
    name, width, depth = str(config.model.name), config.model.width, config.model.depth
    if name not in NETWORKS or depth is None:
        return
    usual_width, usual_depth = NETWORKS[name]
    larger: Params
    smaller: Params
    if width is None or usual_width is None:
        larger, smaller = {"model.depth": max(2 * depth, 3)}, {"model.depth": max(1, min(depth // 2, 5))}
        is_small, is_large = depth < 2, depth > 8
    else:
        is_small = (width <= FEW_UNITS and width * 4 < usual_width) or depth == 0
        is_large = width >= MANY_UNITS and width >= 4 * usual_width
        step = 4 if name == "mlp" else 2
        larger = {"model.width": max(width * step, usual_width * is_small), "model.depth": max(depth, usual_depth or 0)}
        if depth == 0:
            larger["model.width"] = max(width, usual_width)
        smaller = {"model.width": max(1, min(width, usual_width) // step)}
        if name == "mlp":
            smaller["model.depth"] = min(depth, 2)

    def describe(changes: Params) -> str:
        return ", ".join(f"{key.removeprefix('model.')} {value}" for key, value in changes.items())

    if not is_large:
        yield Move(
            "larger", f"Use a larger network ({describe(larger)})", larger, "too little capacity", "fit", is_small
        )
    if not is_small:
        text = f"Use a smaller network ({describe(smaller)})"
        yield Move("smaller", text, smaller, "too much capacity", "regularize", is_large)
    if name == "mlp" and not config.model.bins and len(shape) == 1 and shape[0] <= MOST_BINNED_INPUTS:
        yield Move("bins", "Give the network each number in 8 bins too", {"model.bins": 8}, aim="fit")


def _change_regularizers(config: Config, dataset: Dataset, overfits: bool) -> Iterator[Move]:
    problem = dataset.problem(config)
    usual, present = applicable_regularizers(problem, config.regularizer_types), dict(config.regularizers.items())
    excessive = {name: one.milder_strength(config.train.optimizer) for name, one in present.items()}
    if milder := {f"regularizers.{name}": value for name, value in excessive.items() if value is not None}:
        text = "Weaken " + " and ".join(f"{key.partition('.')[2]} to {value:g}" for key, value in milder.items())
        yield Move("milder", text, milder, "too much regularization", "fit", True)
    if len(restraining := [name for name, one in present.items() if scale_strength(one, -1)]) > 1:
        removed = {f"regularizers.{name}": None for name in restraining}
        yield Move("plain", f"Remove {', '.join(restraining)}", removed, "too much regularization", "fit")

    def place(name: str) -> int:
        is_input_noise = name == "augmentation" and not problem.images
        return USUAL_ORDER.index(name) + 4 * is_input_noise if name in USUAL_ORDER else len(USUAL_ORDER)

    for name in sorted(usual | present, key=place):
        if name in present:
            yield from _adjust(name, present[name])
        elif not usual[name].overrides("stopping_rule"):  # the best epoch is kept anyway
            # The usual strength of a penalty suits thousands of examples, and fewer need more.
            is_penalty = usual[name].overrides("penalty") or usual[name].overrides("shrink")
            needs_more = overfits and is_penalty and len(dataset.train) < FEW_EXAMPLES
            yield _add(name, (needs_more and scale_strength(usual[name], 1)) or usual[name])
        if name == "augmentation" and problem.images and problem.classification:
            yield _toggle_flips(present.get(name))


def _set(name: str, regularizer: Regularizer | None, verb: str, **details: Any) -> Move | None:
    if regularizer is None:
        return None
    value = regularizer.model_dump()
    setting = "" if value is True or (isinstance(value, dict) and len(value) > 2) else f" {format_value(value)}"
    text = f"{verb} {name}{' to' * bool(setting and verb != 'Add')}{setting}"
    return Move(f"{name} {details['aim']}", text, {f"regularizers.{name}": value}, **details)


def _add(name: str, usual: Regularizer) -> Move:
    has_strength = scale_strength(usual, 1) or scale_strength(usual, -1)
    details = {"cause": "too little regularization" if has_strength else None, "aim": "regularize"}
    stronger, weaker = (_set(name, scale_strength(usual, steps), "Add", **details) for steps in (1, -1))
    move = _set(name, usual, "Add", **details)
    assert move
    if stronger and stronger.text == move.text:
        stronger = replace(stronger, text=f"Add strong {name}")
    if weaker and weaker.text == move.text:
        weaker = replace(weaker, text=f"Add mild {name}")
    return replace(move, stronger=stronger, weaker=weaker)


def _adjust(name: str, present: Regularizer) -> Iterator[Move]:
    too_little = {"cause": "too little regularization", "aim": "regularize"}
    if stronger := _set(name, scale_strength(present, 1), "Strengthen", **too_little):
        yield replace(stronger, stronger=_set(name, scale_strength(present, 2), "Strengthen", **too_little))
    cause = "too much regularization"
    if weaker := _set(name, scale_strength(present, -1), "Weaken", cause=cause, aim="fit"):
        yield replace(
            weaker, stronger=Move(weaker.name, f"Remove {name}", {f"regularizers.{name}": None}, cause, "fit")
        )


def _toggle_flips(augmentation: Regularizer | None) -> Move:
    flips = [field for field in ("flip", "vertical_flip") if getattr(augmentation, field, 0)]
    if flips:
        changes: Params = {f"regularizers.augmentation.{field}": None for field in flips} | {"model.mirror": None}
        return Move("flips", "Stop flipping the images", changes, "too much regularization", "other", True)
    text = "Flip the images left to right"
    return Move("flips", text, {"regularizers.augmentation.flip": 0.5}, "too little regularization", "regularize")
