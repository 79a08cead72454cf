"""`regcli init` for images: the data settings for a folder, and the recipe."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from regcli.config.load import load
from regcli.config.training import NETWORKS
from regcli.data.dataset import Dataset
from regcli.data.images import decoding, folders
from regcli.data.images.listing import Listing
from regcli.escaping import shell_command
from regcli.regularizers.base import OFF
from regcli.starter.recipe import Line, Recipe

SIDED = r"left|right|east|west|clock|mirror|flip|turn|arrow|sign|stop|yield|text|letter|digit|zero|one$|two|three|logo"
IMAGE_BUDGET = 1.8e9  # pixels shown to the narrowest network in training: about two minutes on two cores
BACKBONE, BACKBONE_SIDE, BACKBONE_MEGABYTES = "mobilenetv3_large_100.ra_in1k", 224, 22
SMALLEST_PHOTO = 96  # pixels on the longer side
HEAD_STEPS = 600


def inspect_folder(
    path: Path, target: str | None, notes: list[str], overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the data settings for a folder of images. Its layout is described when the data set is loaded."""
    data_overrides = {key: value for key, value in (overrides or {}).items() if key.startswith("data.")}
    given = {"source": "folder", "path": str(path), "target": target}
    listings = folders.list_splits(load({"data": given}, data_overrides)[0].data, [])
    train = listings["train"]
    settings: dict[str, Any] = {"source": "folder"}
    if train.targets:
        settings["target"] = train.targets[0] if len(train.targets) == 1 else list(train.targets)
    largest = 96 if len(train.files) <= 5000 else folders.LARGEST_DEFAULT_SIZE
    settings["image_size"] = min(decoding.typical_size(train.files), largest)
    if wants_transfer(overrides or {}, _are_photos(train)):
        settings["image_size"] = BACKBONE_SIDE
    # Every image counts, so a tenth is enough for each split that the folder does not have.
    if len(train.files) >= 1000 and "val" not in listings:
        settings |= {split: 0.1 for split in ("val", "test") if split not in listings}
    return settings | _guess_group(listings, notes)


def wants_transfer(overrides: Mapping[str, Any], by_default: bool) -> bool:
    """Return whether to start from a pretrained model. Naming another model or setting `pretrained` decides it."""
    if overrides.get("model.pretrained") is not None:
        return str(overrides["model.pretrained"]).lower() not in (*OFF, "0")
    name = str(overrides.get("model.name") or overrides.get("model") or BACKBONE)
    return by_default and name not in NETWORKS and ".py:" not in name


def transfer_recipe(dataset: Dataset) -> Recipe:
    """Return the recipe that trains a new last layer on a frozen, pretrained backbone."""
    examples = len(dataset.train)
    batch_size = 64 if examples >= 500 else 16
    return {
        "model": [
            ("name", BACKBONE, "any timm model; this one is accurate for its processor time"),
            ("pretrained", True, ""),
            ("freeze", True, "the backbone runs once; add `unfreeze: 2` to fine-tune its last stages"),
        ],
        "train": [
            ("epochs", max(10, math.ceil(HEAD_STEPS * batch_size / examples)), ""),
            ("batch_size", batch_size, ""),
            ("select", "loss", "picks the best epoch"),
        ],
        "regularizers": [("l2", float(f"{5 / examples:.1g}"), "fewer images need more")],
    }


def describe_transfer(path: Path, name: str) -> str:
    size = f" ({BACKBONE_MEGABYTES} MB)" if name == BACKBONE else ""
    from_scratch = shell_command(["regcli", "init", str(path), "model.pretrained=false", "--force"])
    return (
        f"This config starts from the pretrained model {name}, which the first run downloads from "
        f"huggingface.co{size}. To train from scratch instead, run: {from_scratch}"
    )


def _are_photos(images: Listing) -> bool:
    """Return whether these are labelled with classes, and large, in colour and of 8 bits, as pretraining's were."""
    if images.y.ndim != 1 or decoding.typical_size(images.files) < SMALLEST_PHOTO:
        return False
    sample = list(decoding.Decoding(16, 16).decode_all(images.files[:: max(1, len(images.files) // 16)]))
    in_colour = [not image.deep and np.ptp(image.pixels, axis=2).max() > 8 for image in sample if not image.problem]
    return sum(in_colour) > len(in_colour) / 2


def mirrors_safely(dataset: Dataset) -> bool:
    """Return whether these are ordinary photos, which may face either way, and not digits, text or signs.

    They must be large and in colour, their classes must be words that name no direction, and no class may have a side:
    its mean image must not tell its examples from their mirror images.
    """
    preprocessing, train = dataset.preprocessing, dataset.train_sample
    words = all(
        re.fullmatch(r"[^\W\d]{3,}([ -][^\W\d]+)*", name) and not re.search(SIDED, name.lower())
        for name in preprocessing.classes
    )
    if not (preprocessing.classes and words and preprocessing.shape[2] == 3 and min(preprocessing.shape[:2]) >= 96):
        return False
    x = train.x[train.rows].mean(3, dtype=np.float32)
    lopsided = (x - x[:, :, ::-1])[:, ::3, ::3].reshape(len(x), -1)
    lopsided /= np.linalg.norm(lopsided, axis=1, keepdims=True) + 1e-6
    for label in range(len(preprocessing.classes)):
        members = lopsided[train.y == label]
        if len(members) < 20 or ((members * (members.sum(0) - members)).sum(1) > 0).mean() > 0.65:
            return False
    return True


def _guess_group(listings: dict[str, Listing], notes: list[str]) -> dict[str, Any]:
    """Return `data.group` for names such as `0012_0003.png`, whose first part recurs: frames or scans of one thing."""
    pattern = r"^(.*\d)[_-]\d+\.\w+$"
    objects = {}
    for split, found in listings.items():
        matches = [re.match(pattern, file.name) for file in found.files]
        if not all(matches):
            return {}
        objects[split] = {match[1] for match in matches if match}
    files, trained = listings["train"].files, objects.pop("train")
    # Where the user's own splits reuse all numbers, the numbers start again in each and do not identify an object.
    reused = trained & set().union(*objects.values())
    if not 10 <= len(trained) <= len(files) / 2 or len(reused) == len(trained):
        return {}
    notes.append(
        f'File names such as "{files[0].name}" look like frames of one object, '
        "so data.group keeps each object in one split."
    )
    return {"group": pattern}


def image_recipe(dataset: Dataset) -> Recipe:
    """Return the recipe that trains a small convolutional network from scratch."""
    preprocessing, examples = dataset.preprocessing, len(dataset.train)
    side = min(preprocessing.shape[:2])
    width, depth = (8, 6) if side >= 80 else (16, 5) if side >= 48 else (32, 3)
    # Within the budget, a second convolution a block pays on small images, and more epochs pay on large ones.
    deeper: list[Line] = [("convolutions", 2, "a block")] if side < 48 else []
    cost = 5 * side**2 if deeper else max(side, 64) ** 2
    epochs = int(min(max(IMAGE_BUDGET / (examples * cost), 5), 120)) // 5 * 5
    augmentation: dict[str, float] = {"brightness": 0.3, "contrast": 0.3}
    advice, mirror = "the targets may be positions, so images are not moved", []
    if mirrors_safely(dataset):
        augmentation = {
            "flip": 0.5,
            "rotate": 25,
            "shift": 0.15,
            "zoom": 0.3,
            "crop": 0.15,
            "saturation": 0.5,
        } | augmentation
        advice, mirror = (
            "",
            [("mirror", True, "these look like ordinary photos; if left and right matter, remove this and flip")],
        )
    elif preprocessing.classes:
        augmentation = {
            "rotate": 15 if side >= 48 else 8,
            "shift": 0.1,
            "zoom": 0.2 if side >= 48 else 0.1,
        } | augmentation
        advice = "add flip: 0.5 if a mirror image keeps its label"
    return {
        "model": [
            ("name", "cnn", ""),
            ("width", width, ""),
            ("depth", depth, ""),
            *deeper,
            *mirror,
        ],
        "train": [
            ("epochs", epochs, ""),
            ("batch_size", 64 if examples >= 500 else 16, ""),
            ("optimizer", "muon", ""),
            ("learning_rate", 0.02, ""),
            ("schedule", "linear", ""),
        ],
        "regularizers": [
            ("batch_norm", True, "`regcli explain` describes each regularizer"),
            ("weight_decay", 0.2, ""),
            ("dropout", 0.2, ""),
            ("ema", 0.99, ""),
            *([("label_smoothing", 0.1, "")] if preprocessing.classes else []),
            ("augmentation", augmentation, advice),
        ],
    }
