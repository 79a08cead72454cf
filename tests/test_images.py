"""Folders of images, the cache, and torchvision's sets."""

import gzip
import os
import pickle
import shutil
import struct
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, dataset, train, write_images, write_table
from PIL import Image
from scipy.io import savemat

from regcli import UserError
from regcli.data.images import decoding

SCENE = np.kron(
    np.array([[[250, 10, 10], [10, 250, 10]], [[10, 10, 250], [128, 128, 128]]], np.uint8),
    np.ones((16, 16, 1), np.uint8),
)


def folder(path="photos", **more):
    return dataset(source="folder", path=path, **more)


def shown(file, side=32):
    return decoding.with_channels(decoding.Decoding(side, side).decode(Path(file)).pixels, 3).astype(int)


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [
        ("a.jpg", "CMYK", "JPEG"),
        ("a.jpg", "RGB", "BMP"),
        ("a.jpg", "RGB", "PNG"),
        ("a.png", "P", "PNG"),
        ("a.webp", "RGB", "WEBP"),
        ("a.tif", "RGB", "TIFF"),
    ],
)
def test_formats(name, mode, kind):
    Image.fromarray(SCENE).convert(mode, palette=Image.Palette.ADAPTIVE).save(name, kind, quality=95)
    assert np.abs(shown(name) - SCENE).mean() < 6


def test_exif_rotation():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(SCENE)).save("a.jpg", exif=exif, quality=95)
    assert np.abs(shown("a.jpg") - SCENE).mean() < 6


def test_sixteen_bits():
    Image.fromarray(SCENE[..., 0].astype(np.uint16) * 257).save("a.png")
    assert np.array_equal(shown("a.png")[..., 1], SCENE[..., 0])


def test_hidden_pixels_stay_hidden():
    Image.fromarray(np.dstack([SCENE, np.zeros((32, 32), np.uint8)])).save("a.png")
    assert (shown("a.png", 11) == 255).all()


def test_every_real_format_loads_as_a_viewer_shows_it(real_data):
    formats = real_data / "formats"
    decoded = {file.name: shown(file) for file in formats.glob("*/*")}
    assert len(decoded) > 60
    for number in range(9):
        assert np.abs(decoded[f"Landscape_{number}.jpg"] - decoded["Landscape_1.jpg"]).mean() < 4
    for name in decoded:
        if name.startswith("basi") and (plain := name.replace("basi", "basn")) in decoded:
            assert np.array_equal(decoded[name], decoded[plain])
        if name.startswith("tb"):  # these have a transparent corner
            assert (decoded[name][0, 0] == 255).all(), name
    assert decoded["basn0g16.png"].std() > 50
    assert np.abs(decoded["pil_sample_cmyk.jpg"] - decoded["pil_sample_rgb.jpg"]).mean() < 20


def test_clutter_is_neither_class_nor_example():
    clean = folder(write_images("photos"))
    for junk in (
        ".ipynb_checkpoints/a.png",
        "__MACOSX/cats/._1.png",
        "cats/.DS_Store",
        "cats/Thumbs.db",
        "dogs/._0_0.png",
        "dogs/notes.txt",
    ):
        Path("photos", junk).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", junk).write_bytes(b"junk")
    assert (folder().data_id, folder().skipped) == (clean.data_id, [])


def test_broken_files_are_named_and_too_many_are_refused():
    write_images("photos", 40)
    whole = Path("photos/cats/0_0.png").read_bytes()
    for name, content in (("empty.jpg", b""), ("cut.png", whole[:300]), ("text.jpg", b"hello")):
        Path("photos/dogs", name).write_bytes(content)
    result = train({"data": {"source": "folder", "path": "photos"}, "train": {"epochs": 1}})
    assert sorted(Path(item.input).name for item in result.skipped) == ["cut.png", "empty.jpg", "text.jpg"]
    assert sum(result.examples.values()) == 80
    for name in "ab":
        Path(f"photos/cats/{name}.png").touch()
    with pytest.raises(UserError, match="over 5%"):
        folder()


def test_split_folders_and_images_in_two_of_them():
    write_images("photos/Train")
    write_images("photos/valid", 5, seed=1)
    Image.open("photos/Train/cats/0_0.png").save("photos/valid/cats/copy.bmp")
    data = folder()
    assert data.sizes == {"train": 39, "val": 11, "test": 0}
    assert folder(test=0.15).sizes == {"train": 33, "val": 11, "test": 6}
    assert "Left out 1 train example also in the val data." in data.notes
    assert folder(test="photos/valid").sizes == {"train": 33, "val": 6, "test": 11}  # never both validation and test


def test_a_class_may_be_called_train():
    assert folder(write_images("photos", classes=("car", "train"))).preprocessing.classes == ["car", "train"]


def test_groups_by_file_name():
    data = folder(write_images("photos"), group=r"^(\d+)_")
    names = [file.name.split("_")[0] for file in sorted(Path("photos").glob("*/*"))]
    assert sum(len({names[row] for row in split.rows}) for split in (data.train, data.val, data.test)) == 10


def test_the_cache_is_used_notices_changes_and_writes_nothing_beside_the_data(monkeypatch):
    first = folder(write_images("photos"))
    files = sorted(Path("photos").rglob("*"))
    with monkeypatch.context() as patch:
        patch.setattr(decoding.Decoding, "decode_all", None)
        assert folder().data_id == first.data_id
    changed = Path("photos/cats/0_0.png")
    before = changed.stat()
    shutil.copyfile("photos/dogs/0_0.png", changed)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert folder().data_id != first.data_id
    assert sorted(Path("photos").rglob("*")) == files


def test_grey_images_get_one_channel_unless_among_colour():
    for file in sorted(Path(write_images("photos")).glob("*/*")):
        Image.open(file).convert("L").save(file)
    data = folder(test=write_images("colour", seed=1))
    assert data.preprocessing.shape == data.test.x.shape[1:] == (16, 16, 1)
    assert np.array_equal(data.train.x[-1, ..., 0], Image.open(file))
    Image.fromarray(SCENE).save("photos/cats/large.png")
    assert folder().preprocessing.shape == (16, 16, 3)


def test_a_table_of_file_names_gives_classes_and_regression_targets():
    files = sorted(Path(write_images("photos")).glob("*/*"))
    write_table(
        [
            ["file", "kind", "x", "y"],
            *([str(f).replace("/", "\\"), f.parent.name, str(n / 3), str(-n)] for n, f in enumerate(files)),
        ]
    )
    assert np.array_equal(folder("table.csv", target="kind").val.rows, folder().val.rows)
    config = {"data": {"source": "folder", "path": "table.csv", "target": ["x", "y"]}, "train": {"epochs": 1}}
    assert train(config).best.val["distance"] > 0
    with pytest.raises(UserError, match="position target"):
        train(config, {"regularizers.augmentation.flip": 0.5})
    assert train(config, {"regularizers.augmentation.flip": 0.5, "data.positions": False}).status == "done"


@pytest.mark.parametrize("shape", [(30, 6, 7), (30, 3, 6, 7), (30, 6, 7, 3)])
def test_arrays_of_images(shape):
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=shape), y=np.arange(30) % 2)
    assert dataset(source="arrays", path="a.npz").preprocessing.shape == (6, 7, 1 if len(shape) == 3 else 3)
    assert (
        train({"data": {"source": "arrays", "path": "a.npz"}, "model": "cnn", "train": {"epochs": 1}}).status == "done"
    )


def test_a_published_set_is_read_from_its_files():
    Path("files").mkdir()
    pixels = np.random.default_rng(0).integers(0, 255, (60, 28, 28), np.uint8)
    for part, some in (("train", pixels[:40]), ("t10k", pixels[40:])):
        Path(f"files/{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 2051, *some.shape) + some.tobytes())
        )
        Path(f"files/{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, len(some)) + bytes(n % 10 for n in range(len(some))))
        )
    data = dataset(source="fashion_mnist", path="files")
    assert data.sizes == {"train": 34, "val": 6, "test": 20}
    assert np.array_equal(data.test.x[..., 0], pixels[40:])
    assert (data.preprocessing.classes[1], data.test.y[1]) == ("Trouser", 1)
    assert len(list(Path("files").iterdir())) == 4
    with pytest.raises(UserError, match=r"cifar-10-python\.tar\.gz"):
        dataset(source="cifar10", path="files")


def test_cifar_and_svhn_are_read_from_their_published_files(monkeypatch):
    pixels, labels = np.random.default_rng(0).integers(0, 255, (20, 3, 32, 32), np.uint8), np.arange(20) % 10
    Path("cifar-100-python").mkdir()
    for name, some in (("train", slice(10)), ("test", slice(10, None))):
        Path("cifar-100-python", name).write_bytes(
            pickle.dumps({"data": pixels[some].reshape(10, -1), "fine_labels": list(labels[some])})
        )
        savemat(
            f"{name}_32x32.mat",
            {"X": pixels[some].transpose(2, 3, 1, 0), "y": np.where(labels, labels, 10)[some, None]},
        )
    Path("cifar-100-python/meta").write_bytes(pickle.dumps({"fine_label_names": list("0123456789")}))
    shutil.make_archive("cifar-100-python", "gztar", base_dir="cifar-100-python")
    shutil.rmtree("cifar-100-python")
    with pytest.raises(UserError, match="damaged"):  # only the published bytes are ever unpickled
        dataset(source="cifar100", path=".")
    for source, module in (("cifar100", "cifar"), ("svhn", "svhn")):
        monkeypatch.setattr(f"torchvision.datasets.{module}.check_integrity", lambda file, _: Path(file).exists())
        data = dataset(source=source, path=".", val=0)
        assert np.array_equal(data.test.x, pixels[10:].transpose(0, 2, 3, 1))
        assert data.test.y.tolist() == list(range(10))


def test_with_no_network_a_published_set_says_where_its_files_go():
    closed = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:9") | {
        "no_proxy": "",
        "NO_PROXY": "",
    }
    started = time.monotonic()
    assert (
        "Put train-images-idx3-ubyte.gz" in cli("train", "data.source=mnist", status=2, env=os.environ | closed).stderr
    )
    assert time.monotonic() - started < 40
