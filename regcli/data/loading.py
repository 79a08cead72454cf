"""Making a `Dataset` from a source: read it, split it, fit on the training part, encode it and check it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib import import_module

import numpy as np

from regcli.config.data import OWN_DATA, PUBLISHED_SETS, SYNTHETIC_SOURCES, Data
from regcli.config.data_objects import uses_objects
from regcli.data import splits
from regcli.data.checks import check_dataset
from regcli.data.dataset import Dataset, Split
from regcli.data.examples import MAX_CLASSES, Examples, Source, content_hashes, natural_order
from regcli.data.scaling import fit_rows, scale_rows, spread
from regcli.data.targets import encode_targets, has_long_tail, rename_labels
from regcli.errors import SettingError, UserError, counted, listing
from regcli.seeds import digest, stream
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding

# The module and function that read each source. They are imported on use, so images do not wait for polars.
READERS = {
    "digits": ("builtin", "read_digits"),
    "curve": ("builtin", "read_curve"),
    "moons": ("builtin", "read_moons"),
    **dict.fromkeys(PUBLISHED_SETS, ("builtin", "read_published")),
    "folder": ("images.folders", "read_folder"),
    "table": ("tables.source", "read_tables"),
    "arrays": ("arrays", "read_arrays"),
}
WHOLE = {"fold": None, "limit": None, "label_noise": 0.0}  # the settings that leave the examples as they were read
UNEVEN = 4  # the ratio of the largest class to the smallest from which plain accuracy misleads


def cache_sources() -> Callable[[Data], Source]:
    """Return a `read_source` that reads a source once, however regcli then splits it."""
    read = lru_cache(2)(read_source)

    def read_unsplit(data: Data) -> Source:
        unsplit: dict[str, object] = {"split_seed": 0}
        if data.source in ("table", "arrays"):  # Which images are read can depend on these settings.
            unsplit |= {key: None for key in ("val", "test", "folds") if not isinstance(getattr(data, key), str)}
        return read(data.model_copy(update=WHOLE | unsplit))

    return read_unsplit


def loader(read: Callable[[Data], Source] | None = None) -> Callable[[Data], Dataset]:
    """Return a `load` for one command, which reads and checks a source once for all its seeds, folds and subsets."""
    source_of = read or cache_sources()

    @lru_cache(6)
    def prepare(data: Data) -> Dataset:
        return prepare_dataset(source_of(data), data)

    @lru_cache(64)
    def check(data: Data) -> list[Finding]:
        return check_dataset(source_of(data), prepare(data), data)

    @lru_cache(6)
    def load(data: Data) -> Dataset:
        if data.source in SYNTHETIC_SOURCES:
            from regcli.data.synthetic.source import synthetic_dataset

            return synthetic_dataset(data)
        dataset = prepare(data)
        return replace(dataset, findings=[*check(data.model_copy(update=WHOLE)), *dataset.findings])

    return load


def read_source(data: Data) -> Source:
    module, function = READERS[data.source]
    if uses_objects(data) and data.source not in ("table", "arrays"):
        raise SettingError("data.source", "data from Python needs the source table or arrays, for every split.")
    if uses_objects(data) and data.source == "table":
        module, function = "frames", "read_frames"
    source = getattr(import_module(f"regcli.data.{module}"), function)(data)
    return _rename_classes(source, data.labels) if data.labels else source


def prepare_dataset(source: Source, data: Data) -> Dataset:
    notes = list(source.notes)
    rows = splits.split_rows(source.parts, data, notes)
    parts = {split: source.parts.get(split, source.parts["train"]) for split in ("train", "val", "test")}
    pool, whole_training = parts["train"], rows["train"]
    # Every fold and subset must transform the targets alike, so that is decided on training and validation together.
    transform = _choose_transform(np.concatenate([parts[split].y[rows[split]] for split in ("train", "val")]), data)
    if data.limit:
        if data.limit > len(whole_training):
            notes.append(
                f"data.limit is {data.limit:,}, but there are only {counted(len(whole_training), 'training example')}."
            )
        rows["train"] = splits.subset(whole_training, pool.spread_over, data.limit, data.split_seed, "limit")

    preprocessing, inputs = _fit_inputs(source, parts, rows, whole_training, data, notes)
    preprocessing = preprocessing.model_copy(update=_fit_targets(source, rows["train"], transform, data))
    y = {split: encode_targets(parts[split].y[rows[split]], preprocessing, split, notes) for split in parts}
    metric = _default_metric(y, preprocessing, notes)
    if data.label_noise:
        y["train"] = _add_label_noise(y["train"], len(preprocessing.classes), data)
    ready = {}
    for split, part in parts.items():
        group = np.zeros(len(part.y), np.int64)
        group[part.rows] = splits.units(replace(part, times=None), part.rows)
        ready[split] = Split(*inputs[split], y[split], group[rows[split]])

    scored = np.union1d(whole_training, rows["val"]) if data.folds else rows["val"]
    folds = data.folds and (data.folds, data.split_seed)
    return Dataset(
        ready["train"],
        ready["val"],
        ready["test"],
        preprocessing=preprocessing,
        default_metric=metric,
        own_validation="val" in source.parts,
        data_id=digest([(split, part.content) for split, part in source.parts.items()]),
        split_id=digest(parts["val"].identity, scored, folds, parts["test"].identity, rows["test"]),
        notes=list(dict.fromkeys(notes)),
        skipped=source.skipped,
        findings=source.findings,
        train_fingerprints=_fingerprint(pool, rows["train"], ready["train"]),
    )


def _rename_classes(source: Source, labels: dict[str, str]) -> Source:
    parts = {}
    for split, part in source.parts.items():
        if part.y.ndim != 1:
            raise SettingError("data.labels", "it renames classes, and the targets are numbers. Set data.task.")
        y = rename_labels(part.y, labels)
        parts[split] = replace(part, y=y, identity=digest(part.identity, y), content=digest(part.content, y))
    classes = source.classes and list(dict.fromkeys(rename_labels(np.array(source.classes), labels).tolist()))
    return replace(source, parts=parts, classes=classes)


def _fit_inputs(
    source: Source,
    parts: dict[str, Examples],
    rows: splits.Rows,
    whole_training: np.ndarray,
    data: Data,
    notes: list[str],
) -> tuple[Preprocessing, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Return the preprocessing of the inputs, and each split's `x` and `rows`."""
    pool = parts["train"].x
    if not isinstance(pool, np.ndarray):
        from regcli.data.tables import columns

        preprocessing = columns.fit_columns(pool, rows["train"], whole_training, data, notes)
        xs = {split: columns.encode_rows(part.x, rows[split], preprocessing) for split, part in parts.items()}  # type: ignore[arg-type]
    elif pool.ndim == 2:
        preprocessing = fit_rows(pool[rows["train"]])
        xs = {split: scale_rows(np.asarray(part.x)[rows[split]], preprocessing) for split, part in parts.items()}
    else:
        from regcli.data.images.normalization import fit_images

        return fit_images(source, rows, data)
    return preprocessing, {split: (x, np.arange(len(x))) for split, x in xs.items()}


def _choose_transform(y: np.ndarray, data: Data) -> str:
    if y.ndim == 1:
        if data.target_transform == "log":
            raise SettingError("data.target_transform", "it applies to regression. Set data.task=regression.")
        return "none"
    if data.target_transform == "log" and (y <= 0).any():
        raise SettingError("data.target_transform", f"log needs positive targets, and the smallest is {y.min():g}.")
    return data.target_transform or ("log" if data.source in OWN_DATA and has_long_tail(y) else "none")


def _fit_targets(source: Source, rows: np.ndarray, transform: str, data: Data) -> dict[str, object]:
    pool = source.parts["train"]
    if pool.y.ndim == 1:
        classes = source.classes or natural_order(np.unique(pool.y[pool.rows]).tolist())
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(
                f"Classification needs 2 to {MAX_CLASSES:,} classes, and the data has {len(classes):,}: "
                f"{listing(classes)}. Check data.path and data.target."
            )
        return {"targets": source.targets, "classes": classes}
    y = np.log(pool.y[rows]) if transform == "log" else pool.y[rows]
    names = source.targets if len(source.targets) == y.shape[1] else [f"y{n + 1}" for n in range(y.shape[1])]
    codes = {}
    if not isinstance(pool.x, np.ndarray):
        from regcli.data.tables.target_columns import find_target_codes

        codes = {name: found for name in names if (found := find_target_codes(pool.x, name, data))}
    scaling = {"target_mean": y.mean(0).tolist(), "target_std": spread(y).tolist(), "target_transform": transform}
    return {"targets": names, "target_codes": codes, **scaling}


def _fingerprint(pool: Examples, rows: np.ndarray, train: Split) -> np.ndarray:
    """Return a hash of each training input, as `predict` will prepare it. Rows that repeat by nature get none."""
    if pool.fingerprints is not None:
        return pool.fingerprints[rows]
    return content_hashes(train.x) if train.x.ndim == 2 and pool.duplicates is not None else np.zeros(0, np.int64)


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


def _add_label_noise(y: np.ndarray, classes: int, data: Data) -> np.ndarray:
    """Give exactly the configured share another class, or in a regression another example's target."""
    random = stream(data.split_seed, "label_noise")
    chosen = random.permutation(len(y))[: round(data.label_noise * len(y))]
    noisy = y.copy()
    if classes:
        noisy[chosen] = (y[chosen] + random.integers(1, classes, len(chosen))) % classes
    else:
        noisy[chosen] = y[random.integers(0, len(y), len(chosen))]
    return noisy
