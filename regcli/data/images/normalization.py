"""Fitting the scaling of images on the training split."""

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Examples, Source
from regcli.data.images.decoding import with_channels
from regcli.data.images.deep_pixels import stretch_bytes
from regcli.data.scaling import spread
from regcli.data.splits import Rows
from regcli.store.preprocessing import Preprocessing

BYTE_RANGE = (0.0, 255.0)
SAMPLE_VALUES = 4_000_000  # for the mean and standard deviation


def fit_images(
    source: Source, rows: Rows, data: Data
) -> tuple[Preprocessing, dict[str, tuple[np.ndarray, np.ndarray]]]:
    """Return the preprocessing of the images, and each split's pixels and rows."""
    low, high = _fit_range(source.parts["train"], rows["train"])
    if data.source == "folder" and source.parts["train"].eight_bit is not None and (low, high) == BYTE_RANGE:
        high += 1e-9  # `predict` knows a run on deep images by a range that is not that of bytes.
    pixels = {split: _in_one_range(part, (low, high)) for split, part in source.parts.items()}
    pool = pixels["train"]
    sample = pool[rows["train"][:: max(1, len(rows["train"]) * pool[0].size // SAMPLE_VALUES)]]
    channels = [(sample[..., channel].ravel() - np.float32(low)) / (high - low) for channel in range(pool.shape[3])]
    preprocessing = Preprocessing(
        shape=pool.shape[1:],
        mean=[float(values.mean(dtype=np.float64)) for values in channels],
        std=[float(spread(values)) for values in channels],
        pixel_range=(low, high),
        center_crop=data.center_crop,
        per_picture=data.normalize == "picture",
    )
    return preprocessing, {
        split: (with_channels(pixels.get(split, pool), pool.shape[3]), rows[split])
        for split in ("train", "val", "test")
    }


def _fit_range(examples: Examples, rows: np.ndarray) -> tuple[float, float]:
    pixels = np.asarray(examples.x)
    if pixels.dtype == np.uint8:
        return BYTE_RANGE
    if examples.eight_bit is not None and not examples.eight_bit[rows].all():
        rows = rows[~examples.eight_bit[rows]]
    flat = pixels.reshape(len(pixels), -1)
    low, high = float(flat.min(1)[rows].min()), float(flat.max(1)[rows].max())
    return low, high if high > low else low + 1


def _in_one_range(examples: Examples, pixel_range: tuple[float, float]) -> np.ndarray:
    """Return the pixels, with any 8-bit images among deeper ones stretched to their range."""
    pixels = np.asarray(examples.x)
    if examples.eight_bit is None or not examples.eight_bit.any():
        return pixels
    pixels = pixels.copy()
    pixels[examples.eight_bit] = stretch_bytes(pixels[examples.eight_bit], pixel_range)
    return pixels
