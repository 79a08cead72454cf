"""The sources that need no data from the user: digits, curve, moons and torchvision's sets."""

import contextlib
import gzip
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from regcli.config.data import Data
from regcli.data.examples import Examples, Source
from regcli.data.images.cache import CachedImages, Metadata, cache_folder, cache_images, stamp_files
from regcli.errors import UserError
from regcli.seeds import digest, stream

IDX_FILES = tuple(f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
# For each source, torchvision's class, and the files that its makers publish
PUBLISHED = {
    "mnist": ("MNIST", IDX_FILES),
    "fashion_mnist": ("FashionMNIST", IDX_FILES),
    "cifar10": ("CIFAR10", ("cifar-10-python.tar.gz",)),
    "cifar100": ("CIFAR100", ("cifar-100-python.tar.gz",)),
    "svhn": ("SVHN", ("train_32x32.mat", "test_32x32.mat")),
}
NETWORK_TIMEOUT = 10  # seconds


def read_curve(data: Data) -> Source:
    """Return points of y = sin(πx) + noise of σ 0.3, for x from -1 to 1."""
    random = stream(0, "curve")
    x = random.uniform(-1, 1, (1500, 1))
    y = np.sin(np.pi * x) + random.normal(0, 0.3, x.shape)
    return Source({"train": Examples(x, y, digest(x, y), digest(x, y), strata=x)}, targets=["y"])


def read_moons(data: Data) -> Source:
    """Return points of two interleaved half circles, with noise of σ 0.3 that makes the classes overlap."""
    random = stream(0, "moons")
    is_lower = np.arange(4000) % 2 == 1
    angles = random.uniform(0, np.pi, len(is_lower))
    x = np.c_[np.cos(angles), np.sin(angles)]
    x[is_lower] = (1, 0.5) - x[is_lower]
    x += random.normal(0, 0.3, x.shape)
    y = np.where(is_lower, "lower", "upper")
    return Source({"train": Examples(x, y, digest(x, y), digest(x, y))})


def read_digits(data: Data) -> Source:
    def decode(metadata: Metadata) -> Iterator[np.ndarray]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        metadata["labels"] = digits.target.tolist()
        return _resize_all((digits.images[..., None] * (255 / 16)).round().astype(np.uint8), data.image_size)

    return Source({"train": _build_examples("digits", cache_images(("digits", data.image_size), (), decode))})


def read_published(data: Data) -> Source:
    folder = Path(data.path) if data.path else cache_folder() / "downloads" / data.source
    if data.path and not folder.is_dir():
        raise UserError(
            f"{folder} is not a folder. data.path must be the folder that holds {', '.join(PUBLISHED[data.source][1])}."
        )

    def read_part(train: bool) -> CachedImages:
        def decode(metadata: Metadata) -> Iterator[np.ndarray]:
            pixels, metadata["labels"], metadata["classes"] = _load_with_torchvision(
                data.source, folder, train, download=not data.path
            )
            return _resize_all(pixels, data.image_size)

        stamp = stamp_files(sorted(_find_published_files(data.source, folder).values())) if data.path else ()
        return cache_images((data.source, str(folder), train, data.image_size), stamp, decode)

    stored = {"train": read_part(True)} | ({"test": read_part(False)} if data.test is None else {})
    parts = {split: _build_examples((data.source, split), some) for split, some in stored.items()}
    return Source(parts, classes=stored["train"].metadata["classes"])


def _build_examples(name: object, stored: CachedImages) -> Examples:
    y = np.array(stored.metadata["labels"]).astype(str)
    return Examples(
        stored.pixels, y, digest(name, y), digest(stored.hashes, y), stored.hashes, fingerprints=stored.fingerprints
    )


def _resize_all(pixels: Iterable[np.ndarray], side: int | None) -> Iterator[np.ndarray]:
    from PIL import Image

    from regcli.data.images.decoding import resize

    for image in pixels:
        if side and image.shape[:2] != (side, side):
            image = resize(Image.fromarray(image.squeeze()), side, side)
        yield image


def _find_published_files(source: str, folder: Path) -> dict[str, Path]:
    """Return the set's files, packed or unpacked, from the folder itself or from where torchvision puts them."""
    kind, names = PUBLISHED[source]
    unpacked = {"cifar10": ["cifar-10-batches-py"], "cifar100": ["cifar-100-python"]}.get(source, [])
    wanted = [*names, *(name.removesuffix(".gz") for name in names), *unpacked]
    return {
        name: place / name for name in wanted for place in (folder / kind / "raw", folder) if (place / name).exists()
    }


def _load_with_torchvision(
    source: str, folder: Path, train: bool, download: bool
) -> tuple[np.ndarray, list[str], list[str]]:
    from torchvision import datasets

    kind, names = PUBLISHED[source]
    make = getattr(datasets, kind)
    which = {"split": "train" if train else "test"} if source == "svhn" else {"train": train}
    fix = f"Put {', '.join(names)} in {folder}" + (", or set data.path to their folder." if download else ".")
    timeout = socket.getdefaulttimeout()
    try:
        socket.setdefaulttimeout(NETWORK_TIMEOUT)
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            found = _find_published_files(source, folder)
            try:  # torchvision wants its own layout, and the user's folder may be read-only
                _unpack_files(found, Path(scratch) / kind / "raw" if names == IDX_FILES else Path(scratch))
                loaded = make(scratch, **which)
            except (RuntimeError, OSError, EOFError):
                if not download:
                    raise
                loaded = make(str(folder), download=True, **which)
    except Exception as error:
        reason = "it could not be downloaded" if download else "its files are missing or damaged"
        raise UserError(f"Cannot read {source}: {reason} ({str(error).splitlines()[-1][:120]}). {fix}") from None
    finally:
        socket.setdefaulttimeout(timeout)
    pixels = np.asarray(loaded.data)
    pixels = pixels.transpose(0, 2, 3, 1) if source == "svhn" else pixels.reshape(*pixels.shape[:3], -1)
    classes = [str(digit) for digit in range(10)] if source in ("mnist", "svhn") else list(loaded.classes)
    return (
        pixels,
        [classes[label] for label in np.asarray(loaded.labels if source == "svhn" else loaded.targets)],
        classes,
    )


def _unpack_files(found: dict[str, Path], place: Path) -> None:
    place.mkdir(parents=True, exist_ok=True)
    for name, file in found.items():
        if name.endswith(".tar.gz"):
            shutil.unpack_archive(file, place, filter="data")
        elif name.endswith(".gz"):
            (place / name.removesuffix(".gz")).write_bytes(gzip.decompress(file.read_bytes()))
        elif file.is_dir():
            shutil.copytree(file, place / name, dirs_exist_ok=True, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(file, place / name)
