"""What simple models say about the examples themselves: wrong labels, a shift, and near copies across the split."""

import math
from dataclasses import dataclass, field

import numpy as np

from regcli.analysis.arms import Arm
from regcli.analysis.label_errors import LabelNoise, estimate_noise, score_classes, score_targets
from regcli.analysis.metrics import COUNTING_METRICS, Scorer, direction
from regcli.analysis.outcomes import MOST_DENSE_CLASSES
from regcli.analysis.reference_models import FOLDS, Labelled, predict_out_of_fold
from regcli.analysis.split_checks import (
    MOST_COMPARED,
    ErrorRise,
    group_near_copies,
    measure_leak,
    measure_reliance,
    measure_shift,
)
from regcli.analysis.statistics import Estimate, Sample, estimate
from regcli.config.schema import Config
from regcli.data.checks.features import list_inputs
from regcli.data.dataset import Dataset, Split
from regcli.data.origins import name_examples
from regcli.seeds import stream
from regcli.store.diagnosis import Suspect

SPLITS = ("train", "val", "test")
LEAST_SCORE = 0.4  # of a label that is listed
MOST_SUSPECTS, SHOWN_IMAGES, SHOWN_SIDE = 5000, 24, 128
PIXEL_SIDE = 16  # images without embeddings are averaged down to about this size
# How many examples the models learn from, for each second that they may take, and within which bounds.
FITTED_PER_SECOND, FEWEST_FITTED, MOST_FITTED = 400, 800, 3000
CHECKED_PER_FITTED = 20
MOST_VALUES = 30_000_000  # in the inputs or the outputs of the examples that are checked


@dataclass(frozen=True)
class ExampleChecks:
    checked: int = 0
    suspects: list[Suspect] = field(default_factory=list)
    images: np.ndarray | None = None  # of the first suspects, as bytes
    noise: LabelNoise | None = None
    shift: ErrorRise | None = None
    near_copies: ErrorRise | None = None
    leaking_columns: ErrorRise | None = None
    # The scores of the simple models on each held-out example, in the run's metric.
    blended: Sample | None = None
    linear: Sample | None = None


def compare_with_arm(simple: Sample | None, arm: Arm | None, metric: str) -> Estimate:
    """Return a simple model's gain over the runs of an arm, on the groups of examples that both have scored."""
    if simple is None or arm is None:
        return estimate([])
    groups, group_of = np.unique(simple.groups, return_inverse=True)
    means = np.bincount(group_of, simple.terms) / np.bincount(group_of)
    gains = []
    for sample in arm.samples(metric).values():
        if (shared := np.isin(sample.groups, groups)).any():
            theirs = means[np.searchsorted(groups, sample.groups[shared])]
            gains.append(Sample(direction(metric) * (theirs - sample.terms[shared]), sample.groups[shared]))
    return estimate(gains, metric in COUNTING_METRICS)


def check_examples(
    config: Config, dataset: Dataset, embeddings: list[np.ndarray] | None, seconds: float
) -> ExampleChecks:
    """Predict every example with models that have not seen it. No model and no cause rests on test data."""
    preprocessing, classes = dataset.preprocessing, len(dataset.preprocessing.classes)
    if dataset.world or classes > MOST_DENSE_CLASSES or len(np.unique(dataset.train.groups)) < 2 * FOLDS:
        return ExampleChecks()
    most_fitted = int(np.clip(FITTED_PER_SECOND * seconds, FEWEST_FITTED, MOST_FITTED))
    examples, split_of, positions = _gather(dataset, embeddings, CHECKED_PER_FITTED * most_fitted)
    is_train, is_val = split_of == 0, split_of == 1
    # Validation examples can teach the models too, unless that gives them more or better data than the network has.
    may_differ = dataset.own_validation or bool(config.data.time)
    in_pool = is_train if may_differ or config.data.label_noise or config.data.limit else is_train | is_val

    pool = examples.take(np.flatnonzero(in_pool))
    pool = Labelled(pool.x, pool.y, group_near_copies(pool))
    if len(np.unique(pool.groups)) < 2 * FOLDS:
        return ExampleChecks()
    predicted = predict_out_of_fold(pool, examples.x[len(pool) :], classes, most_fitted)
    outputs = predicted.blended

    shift = None
    if may_differ:
        shift = measure_shift(pool, outputs[is_train], examples.take(np.flatnonzero(is_val)), outputs[is_val])
    compared = np.flatnonzero(is_train | is_val)
    near_copies = None
    if len(compared) <= MOST_COMPARED:
        near_copies = measure_leak(examples.take(compared), is_val[compared], classes, most_fitted)
    leaking_columns = None
    if (flagged := _find_leaking_features(dataset)).any():
        leaking_columns = measure_reliance(pool, outputs[: len(pool)], flagged, classes, most_fitted)

    scored = in_pool if in_pool[is_val].all() else is_val
    scorer = Scorer.of(preprocessing, config.train.loss)
    metric = dataset.metric(config)
    # The models favour rare classes only if the network does, so that a comparison shows nothing but capacity.
    is_balanced = metric == "balanced_accuracy" and bool(config.train.class_weights or config.train.calibrate)

    def score(predictions: np.ndarray) -> np.ndarray:
        if classes:
            counts = np.bincount(pool.y, minlength=classes) + 1 if is_balanced else 1
            predictions = np.log(predictions / counts + 1e-12)
        return scorer.terms(metric, predictions[scored], examples.y[scored])

    ranked, suspects = _rank_suspects(outputs, examples.y, len(pool), dataset, scorer)
    places = [(SPLITS[split_of[row]], int(positions[row])) for row in ranked]
    names = name_examples(config.data, places) if places else []
    return ExampleChecks(
        checked=len(examples),
        suspects=[
            Suspect(input=name, file=file, split=split, label=label, suggested=suggested, score=round(doubt, 6))
            for (name, file), (split, _), (label, suggested, doubt) in zip(names, places, suspects)
        ],
        images=_shrink_images(dataset, places[:SHOWN_IMAGES]) if preprocessing.images and places else None,
        noise=estimate_noise(outputs[: len(pool)], pool.y),
        shift=shift,
        near_copies=near_copies,
        leaking_columns=leaking_columns,
        blended=Sample(score(outputs), examples.groups[scored]),
        linear=Sample(score(predicted.linear), examples.groups[scored]),
    )


def _find_leaking_features(dataset: Dataset) -> np.ndarray:
    """Return a mask of the features that come from columns which the data checks take for leaks."""
    names = {finding.column for finding in dataset.findings if finding.kind == "leak"}
    flagged = np.zeros(dataset.preprocessing.shape[0], bool)
    for column in list_inputs(dataset.preprocessing):
        flagged[column.features] = column.name in names
    return flagged


def _gather(
    dataset: Dataset, embeddings: list[np.ndarray] | None, most: int
) -> tuple[Labelled, np.ndarray, np.ndarray]:
    """Return at most so many examples as rows of numbers, with each one's split and its position there."""
    parts: list[Split] = [getattr(dataset, name) for name in SPLITS]
    width = embeddings[0].shape[1] if embeddings else _read_rows(parts[0], np.arange(1)).shape[1]
    most = min(most, MOST_VALUES // max(width, 3 * dataset.preprocessing.outputs))
    share = min(1.0, most / sum(map(len, parts)))
    chosen = [np.sort(stream(0, "checked").permutation(len(part))[: math.ceil(share * len(part))]) for part in parts]
    xs = [
        embeddings[number][rows] if embeddings else _read_rows(part, rows)
        for number, (part, rows) in enumerate(zip(parts, chosen))
        if len(rows)
    ]
    x = np.concatenate(xs, dtype=np.float32)
    if dataset.preprocessing.images:
        x = (x - xs[0].mean(0)) / (xs[0].std(0).mean() + 1e-6)
    groups = [part.groups[rows] for part, rows in zip(parts, chosen)]
    if dataset.own_validation:  # its groups are numbered on their own
        groups[0] = -1 - groups[0]
    y = np.concatenate([part.y[rows] for part, rows in zip(parts, chosen) if len(rows)])
    split_of = np.repeat(np.arange(len(parts)), [len(rows) for rows in chosen])
    return Labelled(x, y, np.concatenate(groups)), split_of, np.concatenate(chosen)


def _read_rows(split: Split, positions: np.ndarray) -> np.ndarray:
    if split.x.ndim == 2:
        return split.x[split.rows[positions]]
    height, width = split.x.shape[1:3]
    block = max(1, min(math.ceil(max(height, width) / PIXEL_SIDE), height, width))
    shape = (height // block, block, width // block, block, -1)
    images = (split.x[row, : height // block * block, : width // block * block] for row in split.rows[positions])
    return np.array([image.reshape(shape).sum(1, np.float32).mean(2).ravel() for image in images])


def _rank_suspects(
    outputs: np.ndarray, y: np.ndarray, pool_size: int, dataset: Dataset, scorer: Scorer
) -> tuple[np.ndarray, list[tuple[str | float, str | float, float]]]:
    """Return the rows of the suspects, the most doubtful first, and each one's label, suggestion and score."""
    if classes := dataset.preprocessing.classes:
        scores, suggested = score_classes(outputs, y)
    else:
        scores = score_targets(outputs, y, pool_size)
    ranked = np.argsort(-scores, kind="stable")[: min(MOST_SUSPECTS, int((scores >= LEAST_SCORE).sum()))]
    if classes:
        return ranked, [(classes[y[row]], classes[suggested[row]], float(scores[row])) for row in ranked]

    def describe(standardized: np.ndarray, digits: int) -> str | float:
        values = [f"{value:.{digits}g}" for value in scorer.in_units(standardized)]
        return float(values[0]) if len(values) == 1 else ", ".join(values)

    return ranked, [(describe(y[row], 6), describe(outputs[row], 3), float(scores[row])) for row in ranked]


def _shrink_images(dataset: Dataset, places: list[tuple[str, int]]) -> np.ndarray:
    step = math.ceil(max(dataset.preprocessing.shape[:2]) / SHOWN_SIDE)
    parts = [(getattr(dataset, split), position) for split, position in places]
    images = np.array([part.x[part.rows[position], ::step, ::step] for part, position in parts], np.float32)
    low, high = dataset.preprocessing.pixel_range
    return (255 * (images - low) / (high - low)).clip(0, 255).round().astype(np.uint8)
