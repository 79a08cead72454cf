"""Decoding image files to the pixels that a viewer shows."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from regcli.data.images import deep_pixels
from regcli.resources import cores

# Files are recognized by their content. Formats for which Pillow would start another program, such as EPS, are absent.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000", "HEIF")
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .avif .jp2 .heic .heif".split()  # noqa: SIM905
)
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
BACKGROUND = "white"  # behind transparent pixels
SMALL_FILE = 8000  # bytes; smaller files are decoded mostly in Python, where threads only delay each other
FILES_PER_TASK = 16

warnings.filterwarnings("ignore", module=r"PIL\.")  # Odd metadata is harmless, and unreadable files are reported.


class Decoded(NamedTuple):
    pixels: np.ndarray  # (height, width, 1 or 3); zeros if the file cannot be read
    problem: str | None = None  # why the file cannot be read
    deep: bool = False  # whether the file has more than 8 bits for each value
    transparent: bool = False
    thumbnail: np.ndarray | None = None  # grey and independent of the image size, for finding near duplicates


@dataclass(frozen=True)
class Decoding:
    """How to decode the files of one data set."""

    height: int
    width: int
    deep: bool = False  # whether to keep the files' own values as float32, instead of bytes from 0 to 255
    thumbnails: bool = False
    center_crop: float | None = None  # the share of the shorter side that a central square keeps; None for no crop

    def decode(self, file: Path) -> Decoded:
        try:
            with open_image(file) as stored:
                deep = deep_pixels.is_deep(stored)
                if deep and self.deep:
                    return self._decode_deep(stored, file)
                side = round(max(self.height, self.width) / (self.center_crop or 1))
                stored.draft(None, (side, side))  # JPEG decodes far faster at 1/2, 1/4 or 1/8 of its size.
                image = to_displayed(stored)
                if transparent := image.mode == "RGBA":
                    transparent = image.getchannel("A").getextrema() != (255, 255)
                    image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image).convert("RGB")
                pixels = resize(image, self.height, self.width, self.center_crop)
                thumbnail = _make_thumbnail(image, pixels) if self.thumbnails else None
                return Decoded(pixels.astype(np.float32) if self.deep else pixels, None, deep, transparent, thumbnail)
        except Exception as error:  # Pillow's decoders raise many kinds.
            blank = np.zeros((self.height, self.width, 1), np.float32 if self.deep else np.uint8)
            return Decoded(blank, _describe_failure(file, error))

    def _decode_deep(self, stored: ImageFile.ImageFile, file: Path) -> Decoded:
        channels = [Image.fromarray(values) for values in deep_pixels.read_channels(stored, lambda: open_image(file))]
        pixels = np.concatenate([resize(channel, self.height, self.width, self.center_crop) for channel in channels], 2)
        thumbnail = _make_thumbnail(channels[len(channels) // 2], pixels) if self.thumbnails else None
        return Decoded(pixels, deep=True, thumbnail=thumbnail)

    def decode_all(self, files: Sequence[Path]) -> Iterator[Decoded]:
        """Decode the files in order, on all cores where that is faster, and never far ahead of the consumer."""
        threads = min(cores(), 16)
        if threads == 1 or _mean_file_size(files) < SMALL_FILE:
            yield from map(self.decode, files)
            return
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[list[Decoded]]] = deque()
            for start in range(0, len(files), FILES_PER_TASK):
                ahead.append(pool.submit(list, map(self.decode, files[start : start + FILES_PER_TASK])))
                if len(ahead) > 2 * threads:
                    yield from ahead.popleft().result()
            for future in ahead:
                yield from future.result()


@cache
def available_formats() -> tuple[str, ...]:
    """Return the formats that can be read here. HEIF is among them only if its optional decoder is installed."""
    Image.init()
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    return tuple(name for name in FORMATS if name in Image.OPEN)


def open_image(file: Path) -> ImageFile.ImageFile:
    return Image.open(file, formats=available_formats())


def to_displayed(image: ImageFile.ImageFile) -> Image.Image:
    """Return the image upright and in 8 bits: as RGBA if it has transparency, and otherwise as L or RGB."""
    if (hidden := image.info.get("transparency")) is not None and image.format == "PNG":
        # Pillow gives the transparent colour of some PNG files in the file's own bit depth, not in that of the pixels.
        raw_mode = deep_pixels.raw_mode(image)
        if raw_mode == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in hidden)
        elif raw_mode in ("L;2", "L;4") and hidden < (levels := 2 ** int(raw_mode[2])):
            image.info["transparency"] = hidden * 255 // (levels - 1)
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    shown: Image.Image = image
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these to white.
        values = np.asarray(image)
        white = (1 if values.max() <= 1 else 255) if image.mode == "F" else 65535
        shown = Image.fromarray((np.nan_to_num(values) * (255 / white)).round().clip(0, 255).astype(np.uint8))
        if hidden is not None:
            shown.putalpha(Image.fromarray((values != hidden).astype(np.uint8) * 255))
    if shown.has_transparency_data:
        return shown.convert("RGBA")
    return shown if shown.mode in ("L", "RGB") else shown.convert("RGB")


def resize(image: Image.Image, height: int, width: int, center_crop: float | None = None) -> np.ndarray:
    """Return the pixels of the whole image, or of a central square, as (height, width, channels)."""
    if center_crop:
        x, y, half = image.width / 2, image.height / 2, center_crop * min(image.size) / 2
        image = image.resize((width, height), Image.Resampling.BILINEAR, (x - half, y - half, x + half, y + half))
    elif image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    dtype = np.float32 if image.mode == "F" else np.uint8
    return np.frombuffer(image.tobytes(), dtype).reshape(height, width, -1)


def _make_thumbnail(image: Image.Image, resized: np.ndarray) -> np.ndarray:
    width, height = image.size
    if resized.shape == (height, width, 1):
        return resized
    if max(width, height) > 256:
        width = height = 128
    return resize(image.convert("L") if image.mode == "RGB" else image, height, width)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Convert images, or one image, between grey and colour so that they match the training images."""
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return np.broadcast_to(pixels, (*pixels.shape[:-1], 3))
    if pixels.ndim == 4:
        return np.stack([with_channels(image, 1) for image in pixels])
    if pixels.dtype == np.uint8:
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return (pixels @ np.array([[0.299], [0.587], [0.114]])).astype(np.float32)


def sample_headers(files: Sequence[Path]) -> list[tuple[int, bool]]:
    """Return the longer side of a few evenly spaced images, and whether each has more than 8 bits."""
    headers = []
    for file in _sample(files):
        with suppress(Exception), open_image(file) as image:  # Unreadable files are reported when they are decoded.
            headers.append((max(image.size), deep_pixels.is_deep(image)))
    return headers


def typical_size(files: Sequence[Path]) -> int:
    """Return the median of the images' longer sides, and at least the smallest `image_size`."""
    return max(4, int(np.median([side for side, _ in sample_headers(files)] or [0])))


def _sample(files: Sequence[Path]) -> Sequence[Path]:
    return files[:: max(1, len(files) // 32)]


def _mean_file_size(files: Sequence[Path]) -> float:
    return float(np.mean([file.stat().st_size for file in _sample(files) if file.is_file()] or [0]))


def _describe_failure(file: Path, error: Exception) -> str:
    if not isinstance(error, UnidentifiedImageError):
        return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
    with file.open("rb") as stream:
        start = stream.read(12)
    if start[4:8] == b"ftyp" and start[8:] in HEIC_BRANDS and "HEIF" not in available_formats():
        return "a HEIC image; to read it, run: pip install pillow-heif"
    return "not an image in a known format" if start else "an empty file"
