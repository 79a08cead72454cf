"""Finding held-out data that a simple classifier can tell from the training data. No target is used."""

import numpy as np

from regcli.config.data import Data
from regcli.data.checks.features import list_inputs
from regcli.data.dataset import Dataset, Split
from regcli.data.examples import Source
from regcli.errors import listing
from regcli.seeds import stream
from regcli.store.records import Finding

MOST_ROWS, MOST_IMAGES, FEWEST = 1000, 400, 20  # from each side
MOST_FEATURES = 100
FOLDS = 4
LEAST_AUC = 0.7
LEAST_DEVIATIONS = 4  # how far above chance the AUC must be, in its standard errors
GRID = 4  # an image is summarized by the mean colour of this many blocks a side
IMAGE_TRAITS = ("brightness", "colour", "contrast", "sharpness or noise", "layout")
OPENING = "A simple classifier tells the {} data from the training data"


def find_shifts(source: Source, dataset: Dataset, data: Data) -> list[Finding]:
    """Check the user's own held-out data, and the latest rows of a series. A random split cannot be shifted."""
    findings = []
    for split, title in (("val", "validation"), ("test", "test")):
        held_out = getattr(dataset, split)
        if not (split in source.parts or data.time) or min(len(held_out), len(dataset.train)) < FEWEST:
            continue
        (ours, names, our_groups), (theirs, _, their_groups) = (
            _describe(side, dataset, data) for side in (dataset.train, held_out)
        )
        if not names:
            continue
        x, is_held_out = np.vstack([ours, theirs]), np.arange(len(ours) + len(theirs)) >= len(ours)
        x = ((x - np.median(x, 0)) / (x.std(0) + 1e-9)).clip(-4, 4)
        x, names = np.hstack([x, np.abs(x)]), names * 2  # distances from the middle show a change of spread
        auc = _cross_validate(x, is_held_out, np.concatenate([our_groups, their_groups]))
        error = np.sqrt((1 / (our_groups.max() + 1) + 1 / (their_groups.max() + 1)) / 12)
        if auc < max(LEAST_AUC, 0.5 + LEAST_DEVIATIONS * error):
            continue
        effects = _measure_effects(x, is_held_out)
        changed = list(dict.fromkeys(names[n] for n in np.argsort(-effects) if effects[n] >= effects.max() / 2))[:3]
        images = dataset.preprocessing.images
        culprits = listing(name if images else f'"{name}"' for name in changed)
        text = (
            f"{OPENING.format(title)} (AUC {auc:.2f}, where 0.5 is chance), "
            f"mostly by {culprits}. "
            "This shift can lower held-out scores, and regularizers do not remove it."
        )
        findings.append(Finding(kind="shift", column=None if images else changed[0], text=text))
    return findings


def is_validation_shift(finding: Finding) -> bool:
    return finding.text.startswith(OPENING.format("validation"))


def _describe(split: Split, dataset: Dataset, data: Data) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return the features of a sample, the column or trait behind each feature, and group numbers from 0."""
    preprocessing = dataset.preprocessing
    chosen = np.sort(stream(0, "shift").permutation(len(split))[: MOST_IMAGES if preprocessing.images else MOST_ROWS])
    rows, groups = split.rows[chosen], np.unique(split.groups[chosen], return_inverse=True)[1]
    if preprocessing.images:
        described = [_describe_image(split.x[row]) for row in rows]
        names = [name for name, values in zip(IMAGE_TRAITS, described[0]) for _ in values]
        return np.array([np.concatenate(traits) for traits in described]), names, groups
    places: list[int] = []
    names = []
    for one in list_inputs(preprocessing):
        is_time = one.name.casefold() == (data.time or "").casefold() or (one.column and one.column.kind == "date")
        if not (data.time and is_time):  # a split by time differs in time by design
            places += range(one.features.start, one.features.stop)
            names += [one.name] * (one.features.stop - one.features.start)
    return split.x[rows][:, places], names, groups


def _describe_image(image: np.ndarray) -> list[np.ndarray]:
    """Return the values of each of `IMAGE_TRAITS`."""
    step = max(1, min(image.shape[:2]) // 32)
    small = image[::step, ::step].astype(np.float32)
    grey = small.mean(2)
    brightness, contrast = grey.mean(), grey.std() + 1e-6
    edges = np.abs(np.diff(image[::step, :, 0].astype(np.float32), axis=1, prepend=image[::step, :1, 0]))
    starts = [np.arange(GRID) * side // GRID for side in grey.shape]
    blocks = np.add.reduceat(np.add.reduceat((grey - brightness) / contrast, starts[0], 0), starts[1], 1)
    colour = np.append(small.mean((0, 1)) - brightness, np.abs(small[..., 0] - grey).mean())
    sharpness = np.array([edges.mean(), np.median(edges)]) / contrast
    return [np.array([brightness]), colour, np.array([contrast]), sharpness, blocks.ravel()]


def _measure_effects(x: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    return np.abs(x[is_held_out].mean(0) - x[~is_held_out].mean(0)) / (x.std(0) + 1e-9)


def _cross_validate(x: np.ndarray, is_held_out: np.ndarray, groups: np.ndarray) -> float:
    """Return the mean AUC of a ridge classifier over folds that keep groups whole."""
    aucs = []
    for fold in range(FOLDS):
        scored = groups % FOLDS == fold
        labels = is_held_out[~scored]
        if len(np.unique(is_held_out[scored])) < 2 or len(np.unique(labels)) < 2:
            continue
        kept = np.argsort(-_measure_effects(x[~scored], labels))[:MOST_FEATURES]
        fitted = x[~scored][:, kept].astype(np.float64)
        fitted -= fitted.mean(0)
        weights = np.linalg.solve(fitted.T @ fitted + 0.1 * len(fitted) * np.eye(len(kept)), fitted.T @ labels)
        scores = x[scored][:, kept] @ weights
        differences = scores[is_held_out[scored], None] - scores[~is_held_out[scored]]
        aucs.append((np.sign(differences).mean() + 1) / 2)
    return float(np.mean(aucs)) if aucs else 0.5
