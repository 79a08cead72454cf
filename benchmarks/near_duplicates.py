"""The near-duplicate search: false groups, recall of planted copies, and cost.

    python benchmarks/near_duplicates.py false | recall [train] | cost

The thresholds were chosen on the cats and dogs' train/ folder, so recall is reported on validation/.
"""

import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import fashion_examples, print_table, real_data
from PIL import Image, ImageEnhance, ImageOps

from regcli.config.data import Data
from regcli.data.images import folders
from regcli.data.images.copies import group_by_content
from regcli.data.images.decoding import Decoding
from regcli.data.images.near_duplicates import compute_signatures

CHANGES = {
    "half size": lambda image: image.resize((max(1, image.width // 2), max(1, image.height // 2))),
    "64 x 64": lambda image: image.resize((64, 64)),
    "JPEG quality 20": lambda image: Image.open(to_jpeg(image, 20)),
    "30% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "40% darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "mirrored": ImageOps.mirror,
    "turned by 90°": lambda image: image.rotate(90, expand=True),
    "smaller, brighter and mirrored": lambda image: ImageOps.mirror(
        ImageEnhance.Brightness(image.resize((128, 96))).enhance(1.2)
    ),
    "2% cropped from each side": lambda image: ImageOps.crop(image, min(image.size) // 50),
    "turned by 10°": lambda image: image.rotate(10),
    "15% cropped from the left": lambda image: image.crop((0.15 * image.width, 0, *image.size)),
    "turned by 20°, shifted and mirrored": lambda image: ImageOps.mirror(image.rotate(-20, translate=(20, 10))),
}


def to_jpeg(image, quality=85):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file


def sign_files(files):
    return compute_signatures([image.thumbnail for image in Decoding(64, 64, thumbnails=True).decode_all(files)])


def sign_arrays(images):
    return np.concatenate([compute_signatures(some[..., None]) for some in np.array_split(images, len(images) // 256)])


def label_by_folder(files):
    return np.unique([file.parent.name for file in files], return_inverse=True)[1]


def count_false_groups():
    from sklearn.datasets import load_digits

    photos, signs = (sorted(real_data().glob(pattern)) for pattern in ("cats_and_dogs/*/*/*.jpg", "signs/*/*.png"))
    tracks = np.unique([f"{file.parent.name}/{file.name[:5]}" for file in signs], return_inverse=True)[1]
    fashion, digits = fashion_examples(), load_digits()
    # Alignment is allowed here for all sets, although the small images would be spared it.
    for name, signatures, labels, origin in (
        ("cats and dogs", sign_files(photos), label_by_folder(photos), None),
        ("signs (groups that cross tracks)", sign_files(signs), label_by_folder(signs), tracks),
        ("Fashion-MNIST", sign_arrays(fashion[0]), fashion[1].astype(int), None),
        ("300 of Fashion-MNIST", sign_arrays(fashion[0][:300]), fashion[1][:300].astype(int), None),
        ("digits", sign_arrays((digits.images * 15).astype(np.uint8)), digits.target, None),
    ):
        groups = group_by_content(signatures, labels, detailed=True)
        origin = np.arange(len(groups)) if origin is None else origin
        mixed = np.bincount(np.unique([groups, origin], axis=1)[0])[groups] > 1
        yield name, len(groups), f"{mixed.sum()} ({mixed.mean():.2%})", np.bincount(groups).max()


def measure_recall(split):
    files = sorted(real_data().glob(f"cats_and_dogs/{split}/*/*.jpg"))
    originals, chosen = sign_files(files), np.arange(0, len(files), len(files) // 250)
    photos = [Image.open(files[row]).convert("RGB") for row in chosen]
    for name, change in CHANGES.items():
        copies = sign_files([to_jpeg(change(photo)) for photo in photos])
        labels = label_by_folder(files + [files[row] for row in chosen])
        groups = group_by_content(np.concatenate([originals, copies]), labels, detailed=True)
        yield name, len(chosen), f"{(groups[chosen] == groups[len(files) :]).mean():.1%}"


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_cost():
    """Small PNG files are the quickest to decode, so they are the worst case for the search's share."""
    fashion = fashion_examples()[0]
    images = np.concatenate([fashion, np.roll(fashion[:40_000], (3, 2), (1, 2))])
    signatures = sign_arrays(images)
    labels = np.arange(len(images)) % 10
    group_by_content(signatures[:5000], labels[:5000], False)  # This imports SciPy.
    for count in (10_000, 100_000):
        yield f"search, {count:,} images", f"{seconds(group_by_content, signatures[:count], labels[:count], False):.2f}"
    yield "signatures, 100,000 images", f"{seconds(sign_arrays, images):.2f}"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["REGCLI_CACHE"] = f"{scratch}/cache"
        for number, image in enumerate(images):
            (folder := Path(scratch, "images", f"class{number % 10}")).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png", compress_level=1)
        data = Data(source="folder", path=f"{scratch}/images")
        yield "first read of 100,000 files, with both", f"{seconds(folders.read_folder, data):.2f}"
        yield "later reads", f"{seconds(folders.read_folder, data):.2f}"


if __name__ == "__main__":
    job, *options = sys.argv[1:] or ["false"]
    if job == "false":
        print_table(["Data", "Images", "Grouped with another", "Largest group"], count_false_groups())
    elif job == "recall":
        print_table(["Copy", "Planted", "Found"], measure_recall(options[0] if options else "validation"))
    else:
        print_table(["Step", "CPU seconds"], measure_cost())
