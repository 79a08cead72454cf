"""Deep images, HEIC, fingerprints, near duplicates, and damage to the cache."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from conftest import dataset, write_images
from PIL import Image, ImageEnhance, ImageOps

from regcli.config.data import Data
from regcli.data.examples import content_hashes
from regcli.data.images import cache, copies, decoding
from regcli.data.images.near_duplicates import compute_signatures, group_near_duplicates
from regcli.inference.image_inputs import read_images


def folder(path="photos", **more):
    return dataset(source="folder", path=path, **more)


def save(image, name, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name, **options)


def for_predict(data, path="photos"):
    return next(read_images(Path(path), Data(source="folder"), [data.preprocessing], 1000)).xs[0]


def in_unit_range(x, data):
    low, high = data.preprocessing.pixel_range
    return (x - low) / (high - low)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 1023, "u2"), (0, 255, "u2"), (-70_000, 70_000, "i4"), (280, 290, "f4"), (-4e-6, 1e-6, "f4")],
)
def test_deep_images_are_scaled_by_the_training_range_in_training_and_in_predict(low, high, dtype):
    truth = np.random.default_rng(0).random((20, 8, 8))
    truth[:, 0, :2] = 0, 1
    truth[:5] *= 0.5  # These must stay darker than the rest.
    for number, image in enumerate(truth):
        save(Image.fromarray((low + image * (high - low)).astype(dtype)), f"photos/{number // 10}/{number:02}.tif")
    save(Image.fromarray((truth[19] * 255).round().astype(np.uint8)), "photos/1/19.tif")
    save(Image.fromarray((low + 2 * truth[9] * (high - low)).astype(dtype)), "hotter/0/0.tif")
    data = folder(test="hotter")
    np.testing.assert_allclose(in_unit_range(data.train.x, data)[..., 0], truth, atol=0.005)
    np.testing.assert_array_equal(for_predict(data), data.train.x)
    assert in_unit_range(for_predict(data, "hotter"), data).max() == pytest.approx(2)


def test_sixteen_bit_colour_keeps_its_low_bits():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    values = np.random.default_rng(0).integers(0, 4096, (8, 8, 3)).astype(">u2")
    header, rows = struct.pack(">2I5B", 8, 8, 16, 2, 0, 0, 0), b"".join(b"\0" + row.tobytes() for row in values)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    assert np.array_equal(decoding.Decoding(8, 8, deep=True).decode(Path("a.png")).pixels, values)


def test_pixels_with_no_value_do_not_spoil_the_range():
    values = np.linspace(5, 6, 16, dtype=np.float32).reshape(4, 4)
    values[1, 1:] = np.nan, np.inf, -3.4e38
    Image.fromarray(values).save("a.tif")
    pixels = decoding.Decoding(4, 4, deep=True).decode(Path("a.tif")).pixels
    assert (pixels.min(), pixels.max()) == (5, 6)


def test_heic_is_read_or_names_its_decoder():
    if "HEIF" in decoding.available_formats():
        Image.new("RGB", (64, 64), "red").save("a.heic")
        assert np.abs(decoding.Decoding(8, 8).decode(Path("a.heic")).pixels - np.array([255, 0, 0])).max() < 5
    else:
        Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
        assert "pip install pillow-heif" in decoding.Decoding(8, 8).decode(Path("a.heic")).problem


@pytest.mark.parametrize("grey", [0, 25, 40])
def test_fingerprints_equal_the_hashes_of_what_predict_decodes(grey, monkeypatch):
    monkeypatch.setattr(cache, "BLOCK", 1000)
    files = sorted(Path(write_images("photos")).glob("*/*"))
    for file in files[:grey]:
        Image.open(file).convert("L").save(file)
    data = folder()
    assert np.array_equal(data.train_fingerprints, content_hashes(for_predict(data))[data.train.rows])
    assert np.array_equal(
        decoding.with_channels(data.train.x, 3), [np.asarray(Image.open(file).convert("RGB")) for file in files]
    )


def test_threads_decode_in_order(monkeypatch):
    files = sorted(Path(write_images("photos", 50)).glob("*/*"))
    monkeypatch.setattr(decoding, "cores", lambda: 2)
    monkeypatch.setattr(decoding, "SMALL_FILE", 0)
    decoded = [image.pixels for image in decoding.Decoding(16, 16).decode_all(files)]
    assert np.array_equal(decoded, [np.asarray(Image.open(file)) for file in files])


DAMAGE = {
    "zeroed": lambda content: bytes(len(content)),
    "cut off": lambda content: content[: len(content) // 2],
    "one bit": lambda content: content[:2001] + bytes([content[2001] ^ 1]) + content[2002:],
    "a list": lambda content: b"[]",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("pattern", ["*.bytes", "*.npz"])
def test_a_damaged_cache_is_rebuilt(damage, pattern, monkeypatch):
    monkeypatch.setenv("REGCLI_CACHE", "cache")
    monkeypatch.setattr(cache, "BLOCK", 64)  # This makes it a large cache, of which only a sample is usually checked.
    first = folder(write_images("photos"))
    pixels = first.train.x.copy()
    (file,) = Path("cache/images").glob(f"*/{pattern}")
    content = DAMAGE[damage](file.read_bytes())
    file.unlink()
    file.write_bytes(content)
    again = folder()
    assert again.data_id == first.data_id
    assert np.array_equal(again.train.x, pixels)


def test_a_cache_that_cannot_be_written(monkeypatch):
    first = folder(write_images("photos"))

    def refuse(folder):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(cache, "locked", refuse)
        patch.setattr(decoding.Decoding, "decode_all", None)
        assert folder().notes == first.notes
    Path("file").touch()
    monkeypatch.setenv("REGCLI_CACHE", "file/cache")
    again = folder()
    assert np.array_equal(again.train.x, first.train.x)
    assert any("REGCLI_CACHE" in note for note in again.notes)


def photo(seed):
    coarse = np.random.default_rng(seed).integers(30, 200, (10, 10, 3), np.uint8)
    return Image.fromarray(coarse).resize((64, 48), Image.Resampling.BICUBIC)


def variants(image):
    return [image, image.resize((40, 40)), ImageEnhance.Brightness(image).enhance(1.2), ImageOps.mirror(image)]


def find_groups(images):
    return group_near_duplicates(compute_signatures([np.atleast_3d(image.convert("L")) for image in images]))


def test_copies_stay_in_one_split_at_any_image_size_and_are_searched_for_once(monkeypatch):
    for number in range(30):
        for variant, image in enumerate(variants(photo(number))):
            save(image, f"photos/{number // 15}/{number:02}{'abcd'[variant]}.jpg", quality=60)
    data = folder()
    assert sum(len(set(split.rows // 4)) for split in (data.train, data.val, data.test)) == 30
    (finding,) = (finding for finding in data.findings if finding.kind == "near_duplicates")
    assert "120 images are near duplicates, in 30 groups" in finding.text
    assert not any("repeated" in note for note in data.notes)
    with monkeypatch.context() as patch:
        patch.setattr(copies, "group_near_duplicates", None)
        assert folder().split_id == data.split_id
    assert folder(image_size=8).split_id == data.split_id


def test_copies_across_the_users_splits_are_left_out_of_training():
    for number in range(20):
        save(photo(number), f"photos/train/{number % 2}/{number}.png")
    for number, image in enumerate(variants(photo(0))[1:2] + variants(photo(1))[3:] + [photo(2), photo(99)]):
        save(image, f"photos/val/{number % 2}/{number}.png")
    data = folder()
    assert data.sizes == {"train": 17, "val": 4, "test": 0}
    assert "Left out 1 train example also in the val data." in data.notes
    assert any("Left out 2 training images with a near duplicate" in finding.text for finding in data.findings)


@pytest.mark.parametrize(
    "names",
    [
        ("{0}_jpg.rf.{1:032x}",) * 3,
        ("cat{0}", "cat{0}_aug1", "cat{0}_rot-15"),
        ("cat.{0}", "aug_1_cat.{0}", "flipped_cat.{0}"),
    ],
)
def test_files_named_as_variants_of_one_photo_stay_together_however_much_they_differ(names):
    for number in range(60):
        save(photo(number), f"photos/{number // 30}/{names[number % 3].format(number % 30 // 3, number)}.png")
    data = folder()
    files = sorted(Path("photos").glob("*/*"))
    seeds = {content_hashes(np.asarray(photo(seed))[None])[0]: seed for seed in range(60)}
    original = np.array([seeds[content_hashes(np.asarray(Image.open(file))[None])[0]] // 3 for file in files])
    assert sum(len(set(original[split.rows])) for split in (data.train, data.val, data.test)) == 20
    assert sum(len(set(split.groups)) for split in (data.train, data.val, data.test)) == 20


def test_rotated_shifted_and_cropped_copies_stay_in_one_split():
    random = np.random.default_rng(0)
    for number in range(96):
        image = photo(number // 4).rotate(random.uniform(-20, 20), translate=tuple(random.integers(-4, 5, 2)))
        save(ImageOps.crop(image, int(random.integers(4))), f"photos/{number // 48}/{number:02}.png")
    data = folder()
    assert sum(len(set(split.groups)) for split in (data.train, data.val, data.test)) == 24
    assert sum(len(set(split.rows // 4)) for split in (data.train, data.val, data.test)) == 24


def test_a_class_of_one_pattern_is_still_validated():
    random = np.random.default_rng(0)
    for number in range(40):
        pixels = np.asarray(photo(number // 10)) + random.integers(0, 5, (48, 64, 3), np.uint8)
        save(Image.fromarray(pixels), f"photos/{number // 10}/{number}.png")
    assert set(folder().val.y) == {0, 1, 2, 3}


def test_copies_are_found_in_a_set_too_large_to_compare_in_full():
    originals = [photo(seed) for seed in range(2500)]
    groups = find_groups(originals + [variants(image)[1 + n % 3] for n, image in enumerate(originals[:300])])
    assert len(set(groups[:2500])) == 2500
    assert (groups[:300] == groups[2500:]).mean() > 0.97


def test_images_that_only_look_alike_are_not_grouped():
    from sklearn.datasets import load_digits

    random = np.random.default_rng(0)
    waves = np.sin(np.arange(24) * random.uniform(0.6, 1, (300, 1, 1)) + random.uniform(0, 6.3, (300, 1, 1)))
    stripes = 128 + 64 * waves + random.normal(0, 20, (300, 24, 24))
    for images in (stripes, load_digits().images * 15, np.arange(20)[:, None, None] * np.ones((9, 9))):
        groups = find_groups(Image.fromarray(image.clip(0, 255).astype(np.uint8)) for image in images)
        assert (np.bincount(groups)[groups] > 1).mean() < 0.01
    fade = [Image.blend(photo(0), photo(1), share) for share in np.linspace(0, 1, 30)]
    groups = find_groups(fade + [photo(seed) for seed in range(2, 900)])
    assert groups[0] != groups[29]
