"""An image of what the network will see: each row is an original, then its augmented or randomized versions."""

from contextlib import closing
from io import BytesIO

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.engine.batches import BatchLoader, Inputs, RenderingLoader
from regcli.errors import UserError
from regcli.seeds import RandomStreams

ROWS, VERSIONS = 8, 8
TILE, GAP, MARGIN, TOP = 104, 4, 120, 30


def preview(config: Config, dataset: Dataset) -> bytes:
    preprocessing = dataset.preprocessing
    if not preprocessing.images:
        raise UserError("preview draws images, and this data is rows of numbers.")
    inputs, split = Inputs(preprocessing, torch.device("cpu")), dataset.train
    if dataset.world:
        indices = np.arange(ROWS)
        plain = config.model_copy(update={"regularizers": type(config.regularizers)()})
        loaders: list[BatchLoader] = [RenderingLoader(dataset, plain, inputs), RenderingLoader(dataset, config, inputs)]
    else:
        split = split.sample(ROWS)
        indices = np.argsort(split.y, kind="stable") if preprocessing.classes else np.arange(len(split))
        loaders = [BatchLoader(split, inputs)] * 2

    streams = RandomStreams(config.seed)
    with closing(loaders[0]):
        originals, y = loaders[0].examples(indices, streams)
    with closing(loaders[1]):
        versions = [loaders[1].augment(indices, [len(indices)], config, streams)[0] for _ in range(VERSIONS)]
    tiles = (
        torch.stack([originals, *versions], 1)[:, :, :3]
        .clamp(0, 1)
        .mul(255)
        .round()
        .byte()
        .permute(0, 1, 3, 4, 2)
        .numpy()
    )

    step = TILE + GAP
    sheet = Image.new("RGB", (MARGIN + (VERSIONS + 1) * step + 3 * GAP, TOP + len(tiles) * step), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    changed = dataset.world or not torch.equal(originals, versions[0])
    pen.text((MARGIN, 6), "plain" if dataset.world else "original", "black", font)
    pen.text(
        (MARGIN + step + 3 * GAP, 6),
        "as the network sees it in training" + ("" if changed else " (no augmentation is set)"),
        "black",
        font,
    )
    for row, versions_of_one in enumerate(tiles):
        if preprocessing.classes:
            pen.text(
                (MARGIN - 10, TOP + row * step + TILE // 2),
                " ".join(preprocessing.classes[y[row].argmax()].split())[:13],
                "black",
                font,
                "rm",
            )
        for column, tile in enumerate(versions_of_one):
            image = Image.fromarray(tile if tile.shape[2] == 3 else tile[..., 0])
            image = image.resize(
                (TILE, TILE), Image.Resampling.NEAREST if image.width < TILE else Image.Resampling.LANCZOS
            )
            sheet.paste(image, (MARGIN + column * step + 3 * GAP * (column > 0), TOP + row * step))
    file = BytesIO()
    signature = PngInfo()
    signature.add_text("Software", "regcli preview")
    sheet.save(file, "PNG", pnginfo=signature)
    return file.getvalue()
