"""Fitting the scaling of images on the training split."""

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Source
from regcli.data.images.decoding import with_channels
from regcli.data.scaling import spread
from regcli.data.splits import Rows
from regcli.store.preprocessing import Preprocessing


def fit_images(
    source: Source, rows: Rows, data: Data
) -> tuple[Preprocessing, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Return the preprocessing of the images, and each split's pixels and rows."""
    xs = {split: np.asarray(source.parts.get(split, source.parts["train"]).x) for split in ("train", "val", "test")}
    pool = xs["train"]
    sample = pool[rows["train"][:: max(1, len(rows["train"]) * pool[0].size // 4_000_000)]]
    low, high = (0.0, 255.0)
    if pool.dtype != np.uint8:
        flat = pool.reshape(len(pool), -1)
        low, high = float(flat.min(1)[rows["train"]].min()), float(flat.max(1)[rows["train"]].max())
        high = high if high > low else low + 1
    channels = [(sample[..., channel].ravel() - np.float32(low)) / (high - low) for channel in range(pool.shape[3])]
    mean, std = [float(c.mean(dtype=np.float64)) for c in channels], [float(spread(c)) for c in channels]
    preprocessing = Preprocessing(
        shape=pool.shape[1:], mean=mean, std=std, pixel_range=(low, high), per_picture=data.normalize == "picture"
    )
    return preprocessing, {split: (with_channels(x, pool.shape[3]), rows[split]) for split, x in xs.items()}
