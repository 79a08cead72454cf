"""New inputs that are Python objects: arrays, tensors, frames and PIL images."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from regcli.config.data import Data
from regcli.data.arrays import arrange_inputs
from regcli.data.images.decoding import Decoded, Decoding
from regcli.data.images.normalization import BYTE_RANGE
from regcli.data.objects import to_array
from regcli.errors import UserError
from regcli.inference.image_inputs import batch_images
from regcli.inference.input_batch import InputBatch
from regcli.store.preprocessing import Preprocessing

LABEL = "the input"


def as_image_list(given: object) -> Sequence[Image.Image]:
    """Return the PIL images that are given, or nothing if the inputs are of another kind."""
    images: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    return images if all(isinstance(image, Image.Image) for image in images) else []


def read_pil_images(
    images: Sequence[Image.Image], preprocessings: Sequence[Preprocessing], length: int
) -> Iterator[InputBatch]:
    """Return the images in batches, prepared by the decoder that reads files."""
    names = [str(number + 1) for number in range(len(images))]
    return batch_images(names, lambda decoding: (_decode(decoding, image) for image in images), preprocessings, length)


def _decode(decoding: Decoding, image: Image.Image) -> Decoded:
    # An image that was opened and never loaded is still its file, which may even have been closed.
    if getattr(image, "tile", None) and not image.tell() and (path := Path(getattr(image, "filename", ""))).is_file():
        return decoding.decode(path)
    file = BytesIO()
    try:
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            upright.convert("RGBA").save(file, "TIFF", compression="raw")
        else:
            is_plain = upright.mode in ("1", "L", "F") or upright.mode.startswith("I")
            (upright if is_plain else upright.convert("RGB")).save(file, "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise UserError(f"An image cannot be read: {error}.") from None
    return decoding.decode(file)  # type: ignore[arg-type]


def read_array(given: Any, data: Data, preprocessing: Preprocessing) -> np.ndarray:
    """Return examples, or a single one, in the layout and the range of values of the training data."""
    x = to_array(given, LABEL)
    if not x.ndim:
        raise UserError(
            f"predict takes a path, an array, a tensor, a frame, PIL images or a Dataset, not {type(given).__name__}."
        )
    if preprocessing.images:
        return _match_range(_arrange_images(x, preprocessing.shape), data, preprocessing)
    return arrange_inputs(x[None] if x.shape == preprocessing.shape and len(x) > 1 else x, LABEL)


def _arrange_images(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return x as a batch of images. Three dimensions are either several grey images or one with channels."""
    for batch in (x, x[None]):
        with suppress(UserError):
            if (arranged := arrange_inputs(batch, LABEL)).shape[1:] == shape:
                return arranged
    is_one = x.ndim == 2 or (x.ndim == 3 and (x.shape[2] <= 4 or x.shape[0] == shape[2]))
    return arrange_inputs(x[None] if is_one else x, LABEL)


def _match_range(x: np.ndarray, data: Data, preprocessing: Preprocessing) -> np.ndarray:
    low, high = preprocessing.pixel_range
    least, most = x.min(), x.max()
    if (low, high) == BYTE_RANGE:
        if x.dtype == np.uint8 or (data.source == "arrays" and least >= 0 and 1 < most <= 255):
            return x
        if least >= 0 and most <= 255:  # Floats up to 1 are what ToTensor makes of bytes.
            return (x * 255 if most <= 1 else x).round().astype(np.uint8)
    elif least >= low - 4 * (high - low) and most <= high + 4 * (high - low):
        return x
    raise UserError(
        f"The run was trained on images with values from {low:.4g} to {high:.4g}, and these range from {least:.4g} "
        f"to {most:.4g}. Scale them as the training images were scaled."
    )


def to_pil_images(x: np.ndarray) -> list[Image.Image]:
    return [Image.fromarray(image[..., 0] if image.shape[2] == 1 else image) for image in x]
