"""One image file to the pixels that a viewer shows."""

import os
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# By content, not by name. Formats for which Pillow would start another program, such as EPS, are not among them.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
BACKGROUND = "white"  # behind transparent pixels

warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata; a file that cannot be read is reported by name


def open_image(file: Path) -> Image.Image:
    Image.init()
    return Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN])


def as_shown(image: Image.Image) -> Image.Image:
    """Upright and in 8 bits: RGBA if it has transparency, else RGB."""
    # Pillow gives the transparent colour of some PNG files in the file's own bit depth, not in that of the pixels.
    stored_as = str(image.tile[0][3]) if image.format == "PNG" and image.tile else ""  # type: ignore[attr-defined]
    if (hidden := image.info.get("transparency")) is not None:
        if stored_as == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in hidden)
        elif stored_as in ("L;2", "L;4") and hidden < (levels := 2 ** int(stored_as[2])):
            image.info["transparency"] = hidden * 255 // (levels - 1)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to white
        values = np.asarray(image)
        white = (1 if values.max() <= 1 else 255) if image.mode == "F" else 65535
        image = Image.fromarray((np.nan_to_num(values) * (255 / white)).round().clip(0, 255).astype(np.uint8))
        if hidden is not None:
            image.putalpha(Image.fromarray((values != hidden).astype(np.uint8) * 255))
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def decode(file: Path, height: int, width: int) -> np.ndarray | str:
    """(height, width, 3) bytes, or the reason why there are none."""
    try:
        with open_image(file) as stored:
            side = max(height, width)
            stored.draft(None, (side, side))  # JPEG decodes far faster at 1/2, 1/4 or 1/8 of its size
            image = as_shown(stored)
            if image.mode == "RGBA":
                image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image).convert("RGB")
            return np.asarray(resized(image, height, width))
    except UnidentifiedImageError:
        return "an empty file" if file.stat().st_size == 0 else "not an image in a known format"
    except Exception as error:  # Pillow's decoders raise many kinds
        return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__


def resized(image: Image.Image, height: int, width: int) -> Image.Image:
    return image.resize((width, height), Image.Resampling.BILINEAR)


def decode_all(files: Sequence[Path], height: int, width: int) -> Iterator[np.ndarray | str]:
    """In order, on every core (Pillow frees the interpreter as it decodes), and never far ahead of the consumer."""
    threads, step = min(os.cpu_count() or 1, 16), 16
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[list[np.ndarray | str]]] = deque()
        for start in range(0, len(files), step):
            ahead.append(
                pool.submit(lambda some: [decode(f, height, width) for f in some], files[start : start + step])
            )
            if len(ahead) > 2 * threads:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey to colour or colour to grey, so that held-out images match the training images."""
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))
    return np.stack([np.asarray(Image.fromarray(one).convert("L")) for one in pixels])[..., None]
