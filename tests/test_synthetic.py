"""Domain randomization from drawings and from MuJoCo."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, cli, dataset, train, weights, write_images, write_table
from PIL import Image
from test_regularizers import kill_midway

import regcli
from regcli import UserError
from regcli.data.synthetic.source import render_batches
from regcli.data.synthetic.world import Look
from regcli.regularizers.randomization import DomainRandomization

FACTORS = list(DomainRandomization.model_fields)
SIGNS = {
    "source": "templates",
    "path": str(ROOT / "configs/signs"),
    "image_size": 24,
    "limit": 64,
    "val": 0.01,
    "test": 0,
}
TABLE = {"source": "mujoco", "image_size": 32, "limit": 64, "val": 0.01, "test": 0}
OVERHEAD = """<mujoco><worldbody><light pos="0 0 2"/><camera name="above" pos="0 0 1" fovy="53.13"/>
<geom type="plane" size="1 1 .1" rgba="0 0 1 1"/>
<body name="puck" pos="0.1 0 0.002"><freejoint/>
<geom type="cylinder" size=".06 .002" rgba="1 0 0 1"/></body></worldbody></mujoco>"""


@pytest.fixture(params=[SIGNS, TABLE], ids=["templates", "mujoco"])
def source(request):
    return request.param


def renders(data, seed=0, **factors):
    return next(render_batches(dataset(**data).world, Look(DomainRandomization(**factors)), 32, seed))


def test_each_factor_changes_the_images_and_no_target(source):
    plain, y = renders(source, textures=1)
    for factor in FACTORS:
        x, same_y = renders(source, **{"textures": 1, factor: float(factor != "textures")})
        assert np.array_equal(y, same_y)
        assert not np.array_equal(x, plain), factor
    assert np.array_equal(renders(source, textures=1)[0], plain)
    assert not np.array_equal(renders(source, 1, textures=1)[0], plain)


def test_off_is_one_plain_look_but_a_label_still_varies():
    assert len(np.unique(renders(SIGNS)[0], axis=0)) <= len(list(Path(SIGNS["path"]).glob("*/*")))
    x, y = renders(TABLE)
    assert len(np.unique(y, axis=0)) == 32
    assert (x == np.median(x, 0)).mean() > 0.95


def test_the_target_is_where_the_object_is_drawn():
    Path("scene.xml").write_text(OVERHEAD)
    data = TABLE | {
        "path": "scene.xml",
        "body": "puck",
        "camera": "above",
        "image_size": 100,
    }  # a pixel is a centimetre
    x, y = renders(data, position=1)
    centres = np.array([np.argwhere(image[..., 0] > image[..., 2]).mean(0) + 0.5 for image in x])
    np.testing.assert_allclose(np.c_[centres[:, 1] - 50, 50 - centres[:, 0]], y, atol=0.5)
    with pytest.raises(UserError, match='Did you mean "puck"'):
        dataset(**data | {"body": "puk"})


def test_a_killed_simulator_run_resumes_to_the_same_bits():
    config = {
        "data": TABLE,
        "model": {"width": 4},
        "train": {"epochs": 6, "batch_size": 32},
        "regularizers": {"domain_randomization": True},
    }
    kill_midway([config], "killed")
    whole = train(config)
    assert weights(train(config, runs="killed")) == weights(whole)
    assert (whole.metric, whole.transfer.real) == ("distance", False)


def test_ablate_takes_the_factors_one_by_one_on_the_same_images():
    config = {
        "data": SIGNS,
        "model": {"width": 4},
        "train": {"epochs": 1},
        "regularizers": {"domain_randomization": True},
    }
    study = regcli.ablate(config, seeds=1, workers=1)
    assert [effect.remedy for effect in study.effects[2:]] == [f"domain_randomization.{factor}" for factor in FACTORS]
    groups = regcli.compare(study.path).groups
    assert (len(groups), len({group.data for group in groups})) == (8, 1)


def test_real_photos_as_a_table_of_positions():
    x, y = renders(TABLE)
    for number, image in enumerate(x):
        Image.fromarray(image).save(f"{number}.png")
    write_table([["file", "y", "x"], *([f"{n}.png", str(b), str(a)] for n, (a, b) in enumerate(y))])
    result = train(
        {"data": TABLE | {"limit": 1500, "test": "table.csv"}, "model": {"width": 8}, "train": {"epochs": 3}}
    )
    assert result.transfer.real
    assert result.transfer.held_out == result.best.test["distance"]
    assert result.last.test["distance"] < 5


def test_drawings_named_by_class_on_the_users_backgrounds():
    Path("drawings").mkdir()
    for speed in (20, 70):
        shutil.copy(ROOT / f"configs/signs/{speed}/bold.png", f"drawings/{speed}.png")
    data = SIGNS | {"path": "drawings"}
    assert dataset(**data).preprocessing.classes == ["20", "70"]
    assert not np.array_equal(
        renders(data, textures=1)[0], renders(data | {"backgrounds": write_images("photos")}, textures=1)[0]
    )


def test_randomization_carries_over_to_real_signs(real_data):
    overrides = {
        "data.test": str(real_data / "signs"),
        "data.val": 0.02,
        "data.image_size": 32,
        "model": {"name": "cnn", "width": 16},
        "train.epochs": 3,
    }
    varied = train(ROOT / "configs/signs.yaml", overrides)
    plain = train(
        ROOT / "configs/signs.yaml", overrides | {"regularizers.domain_randomization": False, "train.epochs": 1}
    )
    assert varied.transfer.held_out > 0.7 > 0.5 > plain.transfer.held_out


def test_a_missing_extra_or_gl_library_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(UserError, match=r'pip install "\.\[sim\]"'):
        dataset(**TABLE)
    assert (
        "apt-get install libosmesa6"
        in cli("train", "data=mujoco", status=2, env=os.environ | {"MUJOCO_GL": "none"}).stderr
    )
