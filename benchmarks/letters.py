"""A second case for `source: templates`: letters drawn from three fonts, tested in unseen fonts on photo backgrounds.

python benchmarks/letters.py. It needs Debian's fonts-liberation and fonts-freefont-ttf. The test images are made
with Pillow, and share no code with the renderer.
"""

import random
import tempfile
from pathlib import Path

import matplotlib
from common import print_table, real_data
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import regcli

LETTERS = "ABCDEFGHJKLMNPRSTUVWXYZ"
SEEN = [Path(matplotlib.get_data_path(), "fonts/ttf", f"DejaVu{name}.ttf") for name in ("Sans", "Sans-Bold", "Serif")]
UNSEEN = sorted(
    font
    for family in ("liberation", "freefont")
    for font in Path("/usr/share/fonts/truetype", family).glob("*.ttf")
    if "talic" not in font.name and "blique" not in font.name
)


def glyph(letter: str, font: Path, colour: tuple[int, ...]) -> Image.Image:
    image = Image.new("RGBA", (160, 160))
    ImageDraw.Draw(image).text((80, 80), letter, colour, ImageFont.truetype(font, 100), "mm")
    return image.crop(image.getbbox())


def saved(image: Image.Image, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


def main(root: Path) -> None:
    chance, photos = random.Random(0), sorted((real_data() / "cats_and_dogs/validation").glob("*/*.jpg"))
    for letter in LETTERS:
        for font in SEEN:
            for ink in (0, 255):
                saved(glyph(letter, font, (ink,) * 3), root / "drawings" / letter / f"{font.stem}-{ink}.png")
        for number in range(40):
            photo = ImageOps.fit(Image.open(chance.choice(photos)).convert("RGB"), (96, 96))
            ink = (
                195 if photo.convert("L").resize((1, 1)).getpixel((0, 0)) < 128 else 0
            )  # legible, as a sign's would be
            mark = glyph(letter, chance.choice(UNSEEN), tuple(ink + chance.randrange(60) for _ in range(3)))
            mark = ImageOps.contain(
                mark.rotate(chance.uniform(-10, 10), Image.Resampling.BICUBIC, True), (chance.randrange(60, 86),) * 2
            )
            photo.paste(mark, tuple((96 - side) // 2 + chance.randint(-5, 5) for side in mark.size), mark)
            saved(
                photo.filter(ImageFilter.GaussianBlur(chance.uniform(0, 1.5))),
                root / "photos" / letter / f"{number}.jpg",
            )

    data = {"source": "templates", "path": str(root / "drawings"), "test": str(root / "photos")}
    config = {"data": data, "train": {"epochs": 10}, "regularizers": {"batch_norm": True}}
    print(f"{len(UNSEEN)} unseen fonts; every other setting at its default")
    results = {
        on: regcli.train(config, {"regularizers.domain_randomization": on}, runs=root / "runs")[0]
        for on in (False, True)
    }
    print_table(
        ["randomization", "synthetic", "photos"],
        ([on, f"{r.transfer.synthetic:.1%}", f"{r.transfer.held_out:.1%}"] for on, r in results.items()),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
