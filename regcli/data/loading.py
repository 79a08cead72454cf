"""How a source becomes a `Dataset`: read, split, fit on the training part, encode."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module

import numpy as np

from regcli.config.data import PUBLISHED_SETS, SYNTHETIC_SOURCES, Data
from regcli.data import splits
from regcli.data.dataset import Dataset, Split
from regcli.data.examples import MAX_CLASSES, Examples, Source, natural_order
from regcli.data.scaling import encoded_targets, spread, standardized
from regcli.errors import UserError, counted, listing
from regcli.seeds import digest, stream
from regcli.store.preprocessing import Preprocessing

# source -> module and function. Imported on use, so that images do not wait for the table libraries.
READERS = {
    "digits": ("builtin", "read_digits"),
    "curve": ("builtin", "read_curve"),
    **dict.fromkeys(PUBLISHED_SETS, ("builtin", "read_published")),
    "folder": ("images.folders", "read_folder"),
    "table": ("tables.source", "read_tables"),
    "arrays": ("arrays", "read_arrays"),
}
UNEVEN = 4  # the ratio of the largest class to the smallest from which plain accuracy misleads


def loader() -> Callable[[Data], Dataset]:
    """A `load` for one command, which reads a source once for all its seeds, folds and subsets."""
    read = lru_cache(2)(read_source)
    only_splitting = {"split_seed": 0, "fold": None, "limit": None, "label_noise": 0.0}

    @lru_cache(6)
    def load(data: Data) -> Dataset:
        if data.source in SYNTHETIC_SOURCES:
            from regcli.data.synthetic.source import synthetic_dataset

            return synthetic_dataset(data)
        return prepared(read(data.model_copy(update=only_splitting)), data)

    return load


def read_source(data: Data) -> Source:
    module, function = READERS[data.source]
    return getattr(import_module(f"regcli.data.{module}"), function)(data)


def prepared(source: Source, data: Data) -> Dataset:
    notes = list(source.notes)
    rows = splits.split_rows(source.parts, data, notes)
    parts = {split: source.parts.get(split, source.parts["train"]) for split in ("train", "val", "test")}
    pool, whole_training = parts["train"], rows["train"]
    if data.limit:
        if data.limit > len(whole_training):
            notes.append(
                f"data.limit is {data.limit:,}, but there are only {counted(len(whole_training), 'training example')}."
            )
        rows["train"] = splits.subset(whole_training, pool.spread_over, data.limit, data.split_seed, "limit")

    preprocessing, inputs = _fit_inputs(source, parts, rows, whole_training, data, notes)
    preprocessing = preprocessing.model_copy(update=_fit_targets(source, rows["train"]))
    y = {split: encoded_targets(parts[split].y[rows[split]], preprocessing, split) for split in parts}
    metric = _default_metric(y, preprocessing, notes)
    if data.label_noise:
        y["train"] = _with_noise(y["train"], len(preprocessing.classes), data)
    ready = {}
    for split, part in parts.items():
        group = np.zeros(len(part.y), np.int64)
        group[part.rows] = splits.units(Examples(part.x, part.y, "", "", part.duplicates, part.groups), part.rows)
        ready[split] = Split(*inputs[split], y[split], group[rows[split]])

    scored = np.union1d(whole_training, rows["val"]) if data.folds else rows["val"]
    return Dataset(
        ready["train"],
        ready["val"],
        ready["test"],
        preprocessing=preprocessing,
        default_metric=metric,
        own_validation="val" in source.parts,
        data_id=digest([(split, part.content) for split, part in source.parts.items()]),
        split_id=digest(
            parts["val"].identity,
            scored,
            data.folds and (data.folds, data.split_seed),
            parts["test"].identity,
            rows["test"],
        ),
        notes=list(dict.fromkeys(notes)),
        skipped=source.skipped,
        findings=source.findings,
        train_fingerprints=np.zeros(0, np.int64) if pool.fingerprints is None else pool.fingerprints[rows["train"]],
    )


def _fit_inputs(
    source: Source,
    parts: dict[str, Examples],
    rows: splits.Rows,
    whole_training: np.ndarray,
    data: Data,
    notes: list[str],
) -> tuple[Preprocessing, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """The preprocessing of the inputs, and each split's `x` and `rows`."""
    pool = parts["train"].x
    if not isinstance(pool, np.ndarray):
        from regcli.data.tables import columns

        preprocessing = columns.fitted(pool, rows["train"], whole_training, data, notes)
        encoded = {split: columns.encoded(part.x, rows[split], preprocessing) for split, part in parts.items()}  # type: ignore[arg-type]
        return preprocessing, {split: (x, np.arange(len(x))) for split, x in encoded.items()}

    xs = {split: np.asarray(part.x) for split, part in parts.items()}
    if pool.ndim == 2:
        train = pool[rows["train"]]
        preprocessing = Preprocessing(
            shape=pool.shape[1:], mean=train.mean(0, dtype=np.float64).tolist(), std=spread(train).tolist()
        )
        return preprocessing, {
            split: (standardized(x[rows[split]], preprocessing), np.arange(len(rows[split]))) for split, x in xs.items()
        }

    from regcli.data.images.normalization import fit_images

    return fit_images(source, rows, data)


def _fit_targets(source: Source, rows: np.ndarray) -> dict[str, object]:
    pool = source.parts["train"]
    if pool.y.ndim == 2:
        y = pool.y[rows]
        names = source.targets if len(source.targets) == y.shape[1] else [f"y{n + 1}" for n in range(y.shape[1])]
        return {"targets": names, "target_mean": y.mean(0).tolist(), "target_std": spread(y).tolist()}
    classes = source.classes or natural_order(np.unique(pool.y[pool.rows]).tolist())
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"Classification needs 2 to {MAX_CLASSES:,} classes, and the data has {len(classes):,}: "
            f"{listing(classes)}. Check data.path and data.target."
        )
    return {"targets": source.targets, "classes": classes}


def _default_metric(y: dict[str, np.ndarray], preprocessing: Preprocessing, notes: list[str]) -> str:
    if not preprocessing.classes:
        return "rmse"
    counts = {split: np.bincount(labels, minlength=len(preprocessing.classes)) for split, labels in y.items()}
    for split, name in (("train", "training"), ("val", "validation"), ("test", "test")):
        if len(y[split]) and (absent := [c for c, count in zip(preprocessing.classes, counts[split]) if not count]):
            notes.append(f"The {name} data has no example of: {listing(absent)}. A rare class goes to training first.")
    seen = counts["train"] + counts["val"]  # the same in every fold
    if seen.max() < UNEVEN * seen[seen > 0].min():
        return "accuracy"
    notes.append(
        f"The classes are uneven ({seen.max():,} to {seen[seen > 0].min():,}), "
        "so the default metric is balanced accuracy."
    )
    return "balanced_accuracy"


def _with_noise(y: np.ndarray, classes: int, data: Data) -> np.ndarray:
    """Exactly the given share gets another class, or in a regression another example's target."""
    random = stream(data.split_seed, "label_noise")
    chosen = random.permutation(len(y))[: round(data.label_noise * len(y))]
    noisy = y.copy()
    if classes:
        noisy[chosen] = (y[chosen] + random.integers(1, classes, len(chosen))) % classes
    else:
        noisy[chosen] = y[random.integers(0, len(y), len(chosen))]
    return noisy
