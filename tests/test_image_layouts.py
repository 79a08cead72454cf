"""The layouts in which image data sets are downloaded, through init, a written config, predict and evaluate."""

from pathlib import Path

import numpy as np
import pytest
from conftest import dataset, train, write_table
from PIL import Image

import regcli
from regcli import UserError
from regcli.config.data import Data
from regcli.data.examples import Source
from regcli.data.images import folders
from regcli.inference.evaluation import evaluate
from regcli.inference.image_inputs import list_image_files
from regcli.starter.images import inspect_folder

CLASSES = ["blue", "green", "red"]


def write(pattern, count=30, seed=0):
    """Write noise whose brightest channel is its class, and return each image's number and class."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        pixels, label = random.integers(0, 100, (8, 8, 3), np.uint8), CLASSES[(number + seed) % 3]
        pixels[..., 2 - CLASSES.index(label)] += 150
        file = Path(pattern.format(n=number, c=label))
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file, "PNG")
        rows.append([str(number), label])
    return rows


def table(name, header, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    write_table([header, *rows], name)


def named(rows, pattern="{}.png"):
    return [[pattern.format(number), *rest] for number, *rest in rows]


def class_folders(top):
    write(top + "/train/{c}/{n}.png")
    write(top + "/test/{n}.png", 9, 1)
    return 0, 0


def unknown_folder(top):
    write(top + "/train/{c}/{n}.png")
    write(top + "/test/unknown/{n}.png", 9, 1)
    return 0, 0


def beside_the_classes(top):
    write(top + "/{c}/{n}.png")
    write(top + "/test/{n}.png", 9, 1)
    return 0, 0


def file_names(top):
    write(top + "/train/train/{c}.{n}.png")
    write(top + "/test1/test1/{n}.png", 9, 1)
    return 0, 0


def flat_file_names(top):
    write(top + "/{n}_{c}.png")
    return 0, 0


def prefixed_splits(top):
    write(top + "/seg_train/seg_train/{c}/{n}.png")
    write(top + "/seg_test/seg_test/{c}/{n}.png", 9, 1)
    write(top + "/seg_pred/seg_pred/{n}.png", 9, 2)
    return 0, 9


def kaggle_ids(top):
    """The test images reuse the ids of the training images, and the sample submission has made-up labels."""
    table(top + "/trainLabels.csv", ["id", "kind"], write(top + "/train/{n}.png"))
    write(top + "/test/{n}.png", 9, 1)
    table(top + "/sample_submission.csv", ["id", "kind"], [[str(n), "red"] for n in range(9)])
    return 0, 0


def kaggle_shared_table(top):
    table(top + "/labels.csv", ["id", "kind"], named(write(top + "/train_images/{n}.png")))
    write(top + "/test_images/{n}.png", 24, 1)
    return 0, 0


def one_table_for_all_splits(top):
    rows = named(write(top + "/train/a{n}.png"), "a{}") + named(write(top + "/val/b{n}.png", 6, 1), "b{}")
    table(top + "/annotations/all.csv", ["image", "label", "camera"], [[*row, "x"] for row in rows])
    return 6, 0


def split_tables(top):
    table(top + "/train.csv", ["file", "kind"], named(write(top + "/images/a{n}.png"), "a{}.png"))
    table(top + "/val.csv", ["file", "kind"], named(write(top + "/images/b{n}.png", 6, 1), "b{}.png"))
    table(top + "/test.csv", ["file"], [[f"c{row[0]}.png"] for row in write(top + "/images/c{n}.png", 9, 2)])
    return 6, 0


def split_column(top):
    rows = [[*row, "train"] for row in named(write(top + "/images_part_1/a{n}.png"), "a{}")]
    rows += [[*row, "test"] for row in named(write(top + "/images_part_2/b{n}.png", 9, 1), "b{}")]
    table(top + "/metadata.csv", ["image_id", "kind", "set"], rows)
    return 0, 9


def roboflow(top):
    for split, count, seed in (("train", 30, 0), ("valid", 6, 1), ("test", 9, 2)):
        rows = named(write(f"{top}/{split}/{{n}}.png", count, seed))
        one_hot = [[name, " 0", *(f" {int(label == c)}" for c in CLASSES)] for name, label in rows]
        table(f"{top}/{split}/_classes.csv", ["filename", " Unlabeled", *(f" {c}" for c in CLASSES)], one_hot)
    return 6, 9


@pytest.mark.parametrize("top", ["d", "d/archive/wrapper"])
@pytest.mark.parametrize(
    "layout",
    [
        class_folders,
        unknown_folder,
        beside_the_classes,
        file_names,
        flat_file_names,
        prefixed_splits,
        kaggle_ids,
        kaggle_shared_table,
        one_table_for_all_splits,
        split_tables,
        split_column,
        roboflow,
    ],
)
def test_each_layout_gives_every_image_its_true_class(layout, top):
    val, test = layout(top)
    for settings in ({"source": "folder"}, inspect_folder(Path("d"), None, [])):
        data = dataset(**settings, path="d")
        assert data.preprocessing.classes == CLASSES
        assert sum(data.sizes.values()) == 30 + val + test
        assert not val or (data.sizes["val"], data.sizes["test"]) == (val, test)
        assert not test or data.sizes["test"] == test
        for split in (data.train, data.val, data.test):
            assert np.array_equal(2 - split.x[split.rows].mean((1, 2)).argmax(1), split.y)


def test_an_unlabelled_folder_is_named_once_and_evaluate_refuses_it():
    kaggle_shared_table("d")
    assert sum("left for `regcli predict`" in note for note in dataset(source="folder", path="d").notes) == 1
    with pytest.raises(UserError, match="no labelled images"):
        folders.list_images(Path("d/test_images"), Data(source="folder", target="kind"), Source({}))


def test_a_table_of_test_ids_finds_the_test_images():
    kaggle_ids("d")
    for data in (Data(source="folder"), Data(source="folder", path="d/trainLabels.csv", images="d/train")):
        assert list_image_files(Path("d/sample_submission.csv"), data) == [Path(f"d/test/{n}.png") for n in range(9)]


def test_predict_and_evaluate_read_the_layouts():
    roboflow("d")
    result = train({"data": {"source": "folder", "path": "d"}, "model": {"name": "mlp"}, "train": {"epochs": 2}})
    model = regcli.load(result.path)
    write("by_folder/{c}/{n}.png", 9, 2)
    write("by_name/{c}.{n}.png", 9, 2)
    table("by_id/labels.csv", ["id", "kind"], write("by_id/images/{n}.png", 9, 2))
    for path in ("d", "d/test", "d/test/_classes.csv", "by_folder", "by_name", "by_id", "by_id/labels.csv"):
        assert evaluate(model, Path(path)).scores["loss"] == pytest.approx(result.best.test["loss"], abs=1e-5), path


def test_the_target_and_the_folder_of_images_can_be_named():
    rows = [[*row, str(int(row[0]) * 1.5)] for row in write("d/elsewhere/{n}.png")]
    write("d/masks/{n}.png", seed=1)
    table("d/sheet.csv", ["id", "kind", "weight"], rows)
    with pytest.raises(UserError, match=r"data\.images.*could be"):
        dataset(source="folder", path="d/sheet.csv", target="kind")
    with pytest.raises(UserError, match=r"data\.target.*kind, weight"):
        dataset(source="folder", path="d/sheet.csv", images="d/elsewhere")
    for path in ("d", "d/sheet.csv"):
        data = dataset(source="folder", path=path, images="d/elsewhere", target="kind")
        assert np.array_equal(2 - data.train.x[data.train.rows].mean((1, 2)).argmax(1), data.train.y)
    overrides = {"data.images": "d/elsewhere", "data.target": "kind"}
    assert inspect_folder(Path("d"), None, [], overrides)["target"] == "kind"
    table("e/sheet.csv", ["id", "kind", "weight"], [[*row, str(n * 1.5)] for n, row in enumerate(write("e/{n}.png"))])
    assert dataset(**inspect_folder(Path("e"), "weight", []), path="e").preprocessing.targets == ["weight"]


def test_several_labels_for_one_image_are_refused():
    table("d/_classes.csv", ["file", "a", "b"], [[name, "1", "1"] for name, _ in named(write("d/{n}.png"))])
    with pytest.raises(UserError, match="multi-label"):
        dataset(source="folder", path="d")
    table("d/_classes.csv", ["file", "class"], [[f"{n // 2}.png", "ab"[n % 2]] for n in range(60)])
    with pytest.raises(UserError, match="object detection"):
        dataset(source="folder", path="d")


def test_what_only_looks_like_a_split_or_a_label():
    for classes in (["invalid", "valid"], ["beaker", "test_tube"], ["bullet_train", "bus"]):
        for seed, name in enumerate(classes):
            write(f"{classes[0]}/{name}/{{n}}.png", 9, seed)
        assert dataset(source="folder", path=classes[0]).preprocessing.classes == classes
    write("camera/IMG_{n}.png")
    write("camera/DSC{n}.png", seed=1)
    table("camera/predictions.csv", ["input", "prediction"], [[f"IMG_{n}.png", CLASSES[n % 3]] for n in range(30)])
    with pytest.raises(UserError, match="no labelled images"):
        dataset(source="folder", path="camera")


def test_a_group_pattern_may_look_around_and_cannot_hang(monkeypatch):
    write("d/{c}/" + "a" * 60 + "{n}.png")
    assert len(set(dataset(source="folder", path="d", group=r"(?<=a)\d", val=0, test=0).train.groups)) == 10
    monkeypatch.setattr("regcli.data.images.listing.PATTERN_SECONDS", 0.1)
    with pytest.raises(UserError, match="takes too long"):
        dataset(source="folder", path="d", group=r"^(a|aa)+$")
