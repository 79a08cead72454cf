"""`source: templates` and `source: mujoco`: a world to render training images from, and fixed held-out data.

Held-out data is real photos where the user gives them, and otherwise renders in the held-out look. Neither depends on
the regularizer, so every config of a study is scored on the same images.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from regcli.config.data import Data
from regcli.data.dataset import Dataset, Split
from regcli.data.examples import Source, natural_order
from regcli.data.images import decoding, folders
from regcli.data.images.cache import Metadata, cache_images
from regcli.data.images.files import walk
from regcli.data.images.layouts import list_split
from regcli.data.images.listing import Listing
from regcli.data.splits import DEFAULT_SHARE, remove_leaks, units
from regcli.data.synthetic.mjcf import Mjcf, compile_scene
from regcli.data.synthetic.renderer import HELD_OUT, RENDERING_VERSION, Look
from regcli.data.synthetic.world import Drawings, Scene
from regcli.data.targets import encode_targets
from regcli.errors import UserError
from regcli.seeds import RandomStreams, digest, key
from regcli.store.preprocessing import Preprocessing

EXAMPLES = 10_000  # in each epoch, unless data.limit says otherwise
HELD_OUT_RENDERS = 5000  # A held-out share is a share of this many.
MOST_BACKGROUNDS = 2000
TABLETOP = Path(__file__).with_name("tabletop.xml")


def synthetic_dataset(data: Data) -> Dataset:
    source = Source({})
    world, preprocessing, world_id = _read_drawings(data, source) if data.source == "templates" else _read_scene(data)
    preprocessing = preprocessing.model_copy(update={"per_picture": data.normalize == "picture"})
    real = [split for split in ("val", "test") if isinstance(getattr(data, split), str)]
    task = "classification" if preprocessing.classes else "regression"
    labelling = data.model_copy(update={"task": task, "target": data.target or tuple(preprocessing.targets) or None})
    listings = {
        split: list_split(Path(getattr(data, split)), labelling, source.notes, preprocessing.classes) for split in real
    }
    folders.decode_listings(listings, decoding.Decoding(world.side, world.side), source)
    rows = remove_leaks(source.parts, source.notes)

    held_out: dict[str, Split] = {}
    identities = []
    for split in ("val", "test"):
        share = getattr(data, split)
        if split in real:
            part = source.parts[split]
            x = decoding.with_channels(np.asarray(part.x), preprocessing.shape[2])
            y = encode_targets(part.y[rows[split]], preprocessing, split)
            held_out[split] = Split(x, rows[split], y, units(part, rows[split]))
            identities.append((part.identity, part.content))
        else:
            if share is None:
                share = 0 if real == ["val"] else DEFAULT_SHARE
            count = max(round(share * HELD_OUT_RENDERS), share > 0)
            identities.append((digest(world_id, world.side, world.grey, count, key(data.split_seed, split)),) * 2)
            held_out[split] = _render_held_out(
                world, preprocessing, count, key(data.split_seed, split), identities[-1][0]
            )
    if rendered := [
        name for split, name in (("val", "validation"), ("test", "test")) if split not in real and len(held_out[split])
    ]:
        source.notes.append(
            f"The {' and '.join(rendered)} images are rendered in a look that training never sees; "
            "they are not real photos."
        )

    count = data.limit or EXAMPLES
    y = np.arange(count) % len(preprocessing.classes) if preprocessing.classes else np.zeros((count, 2), np.float32)
    return Dataset(
        train=Split(np.zeros((0, *preprocessing.shape), np.uint8), np.arange(count), y, np.arange(count)),
        val=held_out["val"],
        test=held_out["test"],
        preprocessing=preprocessing,
        default_metric="accuracy" if preprocessing.classes else "distance",
        own_validation=True,
        data_id=digest(world_id, [content for _, content in identities]),
        split_id=digest([identity for identity, _ in identities]),
        notes=source.notes,
        skipped=source.skipped,
        world=world,
        real=tuple(real),
    )


def render_batches(
    world: Drawings | Scene, look: Look, count: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a fixed set of images as bytes, with their targets, a few at a time."""
    streams = RandomStreams(seed)
    with closing(world.renderer(look)) as renderer:
        for start in range(0, count, 50):
            x, y = renderer.render(np.arange(start, min(start + 50, count)), streams)
            yield x.mul(255).round().byte().permute(0, 2, 3, 1).contiguous().numpy(), y


def make_split(x: np.ndarray, y: np.ndarray, preprocessing: Preprocessing) -> Split:
    return Split(
        x, np.arange(len(x)), y if preprocessing.classes else encode_targets(y, preprocessing, ""), np.arange(len(x))
    )


def _render_held_out(
    world: Drawings | Scene, preprocessing: Preprocessing, count: int, seed: int, identity: str
) -> Split:
    if not count:
        return make_split(
            np.zeros((0, *preprocessing.shape), np.uint8),
            np.zeros(0, np.int64) if preprocessing.classes else np.zeros((0, 2)),
            preprocessing,
        )

    def decode(metadata: Metadata) -> Iterator[np.ndarray]:
        metadata["y"] = []
        for x, y in render_batches(world, HELD_OUT, count, seed):
            metadata["y"] += y.tolist()
            yield from x

    stored = cache_images(identity, (), decode)
    return make_split(
        decoding.with_channels(stored.pixels, preprocessing.shape[2]), np.array(stored.metadata["y"]), preprocessing
    )


def _build_preprocessing(side: int, data: Data, **targets: Any) -> Preprocessing:
    channels = 1 if data.grey else 3
    return Preprocessing(shape=(side, side, channels), mean=[0.45] * channels, std=[0.25] * channels, **targets)


def _read_drawings(data: Data, source: Source) -> tuple[Drawings, Preprocessing, str]:
    """Return the world, its preprocessing and its digest. A class is a folder of drawings, or one named file."""
    root, side = Path(str(data.path)), data.image_size or 40
    files: dict[str, list[Path]] = {}
    for file in walk(root):
        if file.suffix.lower() in decoding.SUFFIXES:
            files.setdefault(file.stem if file.parent == root else file.relative_to(root).parts[0], []).append(file)
    classes = natural_order(files)
    if len(classes) < 2:
        raise UserError(
            f"{root} must hold drawings of at least two classes: an image named after each, or a folder for each."
        )
    pixels = np.stack([_cut_out(file, round(1.25 * side)) for name in classes for file in files[name]])
    labels = np.repeat(np.arange(len(classes)), [len(files[name]) for name in classes])
    backgrounds = None
    if data.backgrounds:
        photos = list(walk(Path(data.backgrounds)))
        photos = photos[:: -(-len(photos) // MOST_BACKGROUNDS) or 1]
        backgrounds = _read_backgrounds(Path(data.backgrounds), photos, 2 * side, source)
    world = Drawings(side, bool(data.grey), pixels, labels, backgrounds)
    return (
        world,
        _build_preprocessing(side, data, classes=classes),
        digest(RENDERING_VERSION, classes, pixels, labels, backgrounds),
    )


def _read_backgrounds(folder: Path, photos: list[Path], side: int, source: Source) -> np.ndarray:
    if photos:
        listing = Listing(folder, photos, np.zeros(len(photos)))
        examples, _ = folders.decode_listing(listing, decoding.Decoding(side, side), source.skipped)
        if len(examples.rows):
            return decoding.with_channels(np.asarray(examples.x)[examples.rows], 3)
    raise UserError(f"data.backgrounds: {folder} holds no image that can be read.")


def _cut_out(file: Path, side: int) -> np.ndarray:
    """Return the drawing cropped to its visible part and centred in a square. An opaque one stays whole."""
    try:
        with decoding.open_image(file) as stored:
            image = decoding.to_displayed(stored).convert("RGBA")
    except Exception as error:
        raise UserError(f"Cannot read the drawing {file}: {error}") from None
    if (box := image.getbbox()) is None:
        raise UserError(f"The drawing {file} is wholly transparent.")
    return np.asarray(
        ImageOps.pad(image.crop(box).convert("RGBa"), (side, side), Image.Resampling.HAMMING, color=(0, 0, 0, 0))
    )


def _read_scene(data: Data) -> tuple[Scene, Preprocessing, str]:
    side, file = data.image_size or 64, Path(data.path or TABLETOP)
    if not file.is_file():
        raise UserError(f"{file} is not a file. For source: mujoco, data.path is an MJCF scene.")
    mjcf = Mjcf(
        str(file),
        file.read_text("utf-8", "replace"),
        data.body or "target",
        data.camera or "camera",
        data.reach or 25.0,
    )
    model = compile_scene(mjcf)
    home = 100 * model.body(mjcf.body).pos[:2]
    preprocessing = _build_preprocessing(
        side, data, targets=["x", "y"], target_mean=home.tolist(), target_std=[mjcf.reach / 3**0.5] * 2
    )
    # The compiled model covers included files, meshes and textures too.
    parts = [
        getattr(model, name)
        for name in (
            "body_pos",
            "geom_type",
            "geom_size",
            "geom_pos",
            "geom_quat",
            "geom_rgba",
            "mat_rgba",
            "cam_pos",
            "cam_quat",
            "light_pos",
            "mesh_vert",
            "tex_data",
        )
    ]
    return (
        Scene(side, bool(data.grey), mjcf),
        preprocessing,
        digest(RENDERING_VERSION, mjcf.text, mjcf.body, mjcf.camera, mjcf.reach, *parts),
    )
