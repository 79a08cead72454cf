"""`source: templates` and `source: mujoco`: a world to render training images from, and fixed data to judge them on.

Held-out data is real photos where the user gives them, and otherwise renders in the held-out look. Neither depends on
the regularizer, so every arm of a study is judged on the same images, and none on its own.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from regcli.config.data import Data
from regcli.data.dataset import Dataset, Split
from regcli.data.examples import Examples, Source, natural_order
from regcli.data.images import decoding, folders
from regcli.data.images.cache import cached
from regcli.data.scaling import encoded_targets
from regcli.data.splits import DEFAULT_SHARE, units, without_leaks
from regcli.data.synthetic.world import HELD_OUT, RENDERING, Drawings, Look, Scene
from regcli.errors import UserError
from regcli.seeds import RandomStreams, digest, key
from regcli.store.preprocessing import Preprocessing

EXAMPLES = 10_000  # an epoch, unless data.limit says otherwise
SHARES_OF = 5000  # a held-out share is of this many renders
MOST_BACKGROUNDS = 2000
TABLETOP = Path(__file__).with_name("tabletop.xml")


def synthetic_dataset(data: Data) -> Dataset:
    source = Source({})
    world, preprocessing, world_id = _drawings(data, source) if data.source == "templates" else _scene(data)
    preprocessing = preprocessing.model_copy(update={"per_picture": data.normalize == "picture"})
    real = [split for split in ("val", "test") if isinstance(getattr(data, split), str)]
    for split in real:
        task = "classification" if preprocessing.classes else "regression"
        listed = folders.list_images(
            Path(getattr(data, split)),
            data.model_copy(update={"task": task, "target": data.target or tuple(preprocessing.targets) or None}),
            source,
        )
        source.parts[split] = folders.decoded(listed, world.side, world.side, source.skipped)
    folders.require_readable(source)
    rows = without_leaks(source.parts, source.notes)

    held_out, identities = {}, []
    for split in ("val", "test"):
        share = getattr(data, split)
        if split in real:
            part = source.parts[split]
            x, y, groups = (
                decoding.with_channels(np.asarray(part.x), preprocessing.shape[2]),
                part.y[rows[split]],
                units(part, rows[split]),
            )
            held_out[split] = Split(x, rows[split], encoded_targets(y, preprocessing, split), groups)
            identities.append((part.identity, part.content))
        else:
            share = share if share is not None else 0 if real == ["val"] else DEFAULT_SHARE
            count = max(round(share * SHARES_OF), share > 0)
            identities.append((digest(world_id, world.side, world.grey, count, key(data.split_seed, split)),) * 2)
            held_out[split] = _held_out(world, preprocessing, count, key(data.split_seed, split), identities[-1][0])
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


def rendered(world: Drawings | Scene, look: Look, count: int, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A fixed set of images as bytes, with their targets, a few at a time."""
    streams = RandomStreams(seed)
    with closing(world.renderer(look)) as renderer:
        for start in range(0, count, 50):
            x, y = renderer.render(np.arange(start, min(start + 50, count)), streams)
            yield x.mul(255).round().byte().permute(0, 2, 3, 1).contiguous().numpy(), y


def as_split(x: np.ndarray, y: np.ndarray, preprocessing: Preprocessing) -> Split:
    return Split(
        x, np.arange(len(x)), y if preprocessing.classes else encoded_targets(y, preprocessing, ""), np.arange(len(x))
    )


def _held_out(world: Drawings | Scene, preprocessing: Preprocessing, count: int, seed: int, identity: str) -> Split:
    if not count:
        return as_split(
            np.zeros((0, *preprocessing.shape), np.uint8),
            np.zeros(0, np.int64) if preprocessing.classes else np.zeros((0, 2)),
            preprocessing,
        )

    def decode(facts: dict[str, Any]) -> Iterator[np.ndarray]:
        facts["y"] = []
        for x, y in rendered(world, HELD_OUT, count, seed):
            facts["y"] += y.tolist()
            yield from x

    stored = cached(identity, (), decode)
    return as_split(
        decoding.with_channels(stored.pixels, preprocessing.shape[2]), np.array(stored.facts["y"]), preprocessing
    )


def _known(side: int, data: Data, **targets: Any) -> Preprocessing:
    channels = 1 if data.grey else 3
    return Preprocessing(shape=(side, side, channels), mean=[0.45] * channels, std=[0.25] * channels, **targets)


def _drawings(data: Data, source: Source) -> tuple[Drawings, Preprocessing, str]:
    """A class is a folder of drawings, or one file named after it."""
    root, side = Path(str(data.path)), data.image_size or 40
    files: dict[str, list[Path]] = {}
    for file in folders.walk(root):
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
        photos = list(folders.walk(Path(data.backgrounds)))
        photos = photos[:: -(-len(photos) // MOST_BACKGROUNDS) or 1]
        found = photos and folders.decoded(
            folders.Listing(Path(data.backgrounds), photos, np.zeros(len(photos))), 2 * side, 2 * side, source.skipped
        )
        if not isinstance(found, Examples) or not len(found.rows):
            raise UserError(f"data.backgrounds: {data.backgrounds} holds no image that can be read.")
        backgrounds = decoding.with_channels(np.asarray(found.x)[found.rows], 3)
    world = Drawings(side, bool(data.grey), pixels, labels, backgrounds)
    return world, _known(side, data, classes=classes), digest(RENDERING, classes, pixels, labels, backgrounds)


def _cut_out(file: Path, side: int) -> np.ndarray:
    """Cropped to what is not transparent, and centred in a square. A drawing with no transparency is a card."""
    try:
        with decoding.open_image(file) as stored:
            image = decoding.as_shown(stored).convert("RGBA")
    except Exception as error:
        raise UserError(f"Cannot read the drawing {file}: {error}") from None
    if (box := image.getbbox()) is None:
        raise UserError(f"The drawing {file} is wholly transparent.")
    return np.asarray(
        ImageOps.pad(image.crop(box).convert("RGBa"), (side, side), Image.Resampling.HAMMING, color=(0, 0, 0, 0))
    )


def _scene(data: Data) -> tuple[Scene, Preprocessing, str]:
    from regcli.data.synthetic.simulator import compiled

    side, file = data.image_size or 64, Path(data.path or TABLETOP)
    if not file.is_file():
        raise UserError(f"{file} is not a file. For source: mujoco, data.path is an MJCF scene.")
    world = Scene(
        side,
        bool(data.grey),
        str(file),
        file.read_text("utf-8", "replace"),
        data.body or "target",
        data.camera or "camera",
        data.reach or 25.0,
    )
    model = compiled(world, extended=False)
    home = 100 * model.body(world.body).pos[:2]
    preprocessing = _known(
        side, data, targets=["x", "y"], target_mean=home.tolist(), target_std=[world.reach / 3**0.5] * 2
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
    return world, preprocessing, digest(RENDERING, world.text, world.body, world.camera, world.reach, *parts)
