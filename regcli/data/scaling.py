"""Applying fitted preprocessing to arrays."""

import numpy as np

from regcli.errors import UserError, listing
from regcli.store.preprocessing import Preprocessing


def encoded_targets(y: np.ndarray, preprocessing: Preprocessing, split: str) -> np.ndarray:
    if not preprocessing.classes:
        return ((y - preprocessing.target_mean) / preprocessing.target_std).astype(np.float32)
    names, label = np.unique(y, return_inverse=True)
    number = {name: place for place, name in enumerate(preprocessing.classes)}
    # Folders are often retyped from one split to the next.
    number = {name.strip().casefold(): place for name, place in number.items()} | number
    places = [number.get(name, number.get(name.strip().casefold())) for name in names.tolist()]
    if unseen := [name for name, place in zip(names, places) if place is None]:
        raise UserError(
            f"The {split} data has classes that training lacks: {listing(unseen)}. "
            f"Training has {listing(preprocessing.classes)}."
        )
    return np.array(places, np.int64)[label]


def standardized(x: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    return ((x - np.array(preprocessing.mean)) / np.array(preprocessing.std)).astype(np.float32)


def spread(values: np.ndarray) -> np.ndarray:
    """The standard deviation along the first axis, and 1 for a constant, whose deviation is rounding error."""
    return np.where(values.max(0) > values.min(0), values.std(0, dtype=np.float64), 1.0)
