"""Images with more than 8 bits for each value: 10 to 16 bits, 32-bit integers and floats."""

import sys
from collections.abc import Callable

import numpy as np
from PIL import ImageFile, ImageOps

NO_DATA = 1e30  # Geographic rasters mark missing pixels with the largest float.


def raw_mode(image: ImageFile.ImageFile) -> str:
    """Return Pillow's name for the layout of the pixels in a PNG or TIFF file that is not yet loaded."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def is_deep(image: ImageFile.ImageFile) -> bool:
    if image.mode in ("RGB", "RGBA"):
        return raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16"))
    return image.mode.startswith(("I", "F"))


def read_channels(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> list[np.ndarray]:
    """Return the file's own values as one or three upright float32 arrays.

    Transparent pixels get the image's highest value, which stands for white. Pixels with no value get its lowest.
    """
    colour, hidden = image.mode.startswith("RGB"), image.info.get("transparency")
    values = _load_values(image)
    if colour:
        with reopen() as again:
            _select_low_bytes(again)
            values = values * 256 + _load_values(again)
    opacity = None
    if values.shape[2] == 4:
        values, opacity = values[..., :3], values[..., 3:] / 65535
    elif hidden is not None:
        opacity = (values != hidden).any(2, keepdims=True).astype(np.float32)
    valid = np.abs(values) < NO_DATA
    if not valid.all():
        values = np.where(valid, values, values[valid].min() if valid.any() else np.float32(0))
    if opacity is not None:
        white = np.where(opacity > 0, values, 0).max()
        values = values * opacity + white * (1 - opacity)
    return [np.ascontiguousarray(values[..., channel], np.float32) for channel in range(values.shape[2])]


def stretch_bytes(pixels: np.ndarray, pixel_range: tuple[float, float]) -> np.ndarray:
    """Map an 8-bit image onto the range of the deeper images among which it lies."""
    low, high = pixel_range
    return pixels * np.float32((high - low) / 255) + np.float32(low)


def _load_values(image: ImageFile.ImageFile) -> np.ndarray:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return np.atleast_3d(np.asarray(image)).astype(np.float32)


def _select_low_bytes(image: ImageFile.ImageFile) -> None:
    """Pillow keeps only the high byte of 16-bit colour. Declaring the other byte order makes it keep the low one."""
    mode = raw_mode(image)
    big_endian = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if big_endian else "B")
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
