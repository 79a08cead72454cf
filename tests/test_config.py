import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import cli
from hypothesis import given
from hypothesis import strategies as st

from regcli import UserError
from regcli.config import keys
from regcli.config.load import load, parse_overrides, vary
from regcli.config.yaml_text import write_yaml

CLEAN = "data:\n  source: digits\ntrain:\n  learning_rate: 1e-3\nregularizers:\n  dropout: 0.25\n"


def loaded(text, *overrides):
    Path("pets.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load("pets.yaml", parse_overrides(overrides))[0]


def test_numbers_are_numbers_and_names_stay_text():
    assert loaded(CLEAN).train.learning_rate == 0.001
    config = loaded("name: on\ndata: {source: table, path: t.csv, target: no, columns: [010, 1e3, off]}")
    assert (config.name, config.data.target, config.data.columns) == ("on", ("no",), ("010", "1e3", "off"))


@pytest.mark.parametrize(
    "saved", [CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.replace("\n", "\r\n"), f"---\n{CLEAN}model:\n"]
)
def test_any_editor_gives_the_same_config(saved):
    assert loaded(saved) == loaded(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("dropout", "droput"), r'pets.yaml:6: .*unknown key "droput". Did you mean "dropout"\?'),
        (CLEAN + "  augmentation:\n    flp: 0.5\n", r'pets.yaml:8: .*Did you mean "flip"'),
        (CLEAN + "epochs: 3\n", r'pets.yaml:7: .*Did you mean "train.epochs"'),
        (CLEAN.replace("source", "sorce"), r'pets.yaml:2: .*Did you mean "source"'),
        (CLEAN.replace("digits", "digit"), r'pets.yaml:2: .*Did you mean "digits"'),
        (CLEAN + "model: {name: cnnn}", r'pets.yaml:7: .*Did you mean "cnn"'),
        (CLEAN + "  dropout: 0.1\n", r'pets.yaml:7: "dropout" is already set on line 6'),
        (CLEAN.replace("0.25", "1.5"), r"pets.yaml:6: regularizers.dropout: it must be less than 1"),
        (CLEAN.replace("0.25", "0,25"), "decimal point"),
        (CLEAN.replace("  source", "\tsource"), "pets.yaml:2: .*tab"),
        (CLEAN.replace("dropout: 0.25", "dropout:0.25"), "space after the colon"),
        ("", "empty"),
        ("name: café\ndata: digits".encode("cp1252"), "pets.yaml:1: .*UTF-8"),
        ("data: curve\nregularizers: {augmentation: {rotate: 5}}", "pets.yaml:2: .*rotate: .*needs images"),
        ("data: {source: digits, val: 0}\nregularizers: {early_stopping: {patience: 3}}", "validation data"),
        ("data: digits\ntrain: {momentum: 0.9}", "applies only to sgd"),
        ("data: mujoco\nregularizers: {augmentation: {flip: 0.5}}", "position target"),
        ("data: digits\nregularizers: {domain_randomization: true}", "templates or mujoco"),
        ("data: digits\ntune:\n  space:\n    train.epoch: [1, 2]", r'pets.yaml:4: .*Did you mean "epochs"'),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(UserError, match=message):
        loaded(text)


def test_no_break_spaces_are_spaces_except_inside_a_name():
    assert loaded(CLEAN.replace(" ", "\xa0").replace("0.25", "0.25\xa0# why")) == loaded(CLEAN)
    assert loaded("data: {source: table, path: t.csv,\xa0target: a\xa0b}").data.target == ("a\xa0b",)


def test_all_inapplicable_settings_are_listed_at_once():
    with pytest.raises(UserError) as caught:
        loaded("data: curve\ntrain:\n  momentum: 0.9\n  metric: auc\nregularizers:\n  augmentation: {rotate: 5}")
    assert [line.split(": this")[0] for line in str(caught.value).splitlines()] == [
        "pets.yaml:3: train.momentum",
        "pets.yaml:4: train.metric",
        "pets.yaml:6: regularizers.augmentation.rotate",
    ]


TABLE = "data: {source: table, path: t.csv, target: y}\n"


@pytest.mark.parametrize(
    ("common", "dropped", "override"),
    [
        ("data: digits\n", "train: {optimizer: sgd, momentum: 0.9}", "train.optimizer=adamw"),
        ("data: digits\n", "model: {width: 8, convolutions: 2}", "model.name=resnet18"),
        ("data: digits\n", "model: {name: resnet18, pretrained: true, freeze: true}", "model.name=cnn"),
        ("data: digits\nmodel: resnet\n", "regularizers: {stochastic_depth: 0.1}", "model=mlp"),
        (TABLE, "train: {class_weights: balanced, metric: auc}\nregularizers: {cutmix: 0}", "data.task=regression"),
        (TABLE, "regularizers: {label_smoothing: 0.1}", "data.task=regression"),
    ],
)
def test_a_switch_drops_the_files_settings_that_no_longer_apply(common, dropped, override, caplog):
    assert loaded(common + dropped, override) == loaded(common, override)
    assert "Dropped" in caplog.text
    assert "pets.yaml:" in caplog.text


def test_a_switch_hides_no_mistake():
    with pytest.raises(UserError, match=r"command line: train\.momentum"):
        loaded("data: digits\ntrain: {optimizer: sgd}", "train.optimizer=adamw", "train.momentum=0.9")
    with pytest.raises(UserError, match=r"pets\.yaml:2: train\.momentum"):
        loaded("data: digits\ntrain: {momentum: 0.9}", "model.name=mlp")


def test_overrides():
    config = loaded(CLEAN, "regularizers.dropout.input=0.1", "train.epochs=7", "regularizers.augmentation={flip: 0.5}")
    assert config.document()["regularizers"] == {
        "dropout": {"hidden": 0.25, "input": 0.1},
        "augmentation": {"flip": 0.5},
    }
    assert config.train.epochs == 7
    for off in ("0", "off", "false", "null"):
        assert loaded(CLEAN, f"regularizers.dropout={off}").active_regularizers == []
    with pytest.raises(UserError, match=r'command line: .*Did you mean "epochs"'):
        loaded(CLEAN, "train.epoch=3")
    with pytest.raises(UserError, match="twice"):
        loaded(CLEAN, "seed=1", "seed=2")


def test_paths_follow_the_file_or_the_current_folder(tmp_path):
    Path("sub").mkdir()
    Path("sub/c.yaml").write_text("data: {source: folder, path: photos, val: 0.2}")
    data = load("sub/c.yaml", {"data.test": "held"})[0].data
    assert (data.path, data.val, data.test) == (str(tmp_path / "sub/photos"), 0.2, str(tmp_path / "held"))


def test_a_resolved_config_loads_as_itself():
    config = loaded(CLEAN + "  early_stopping: true\n  batch_norm: on\n  augmentation: true\n  l2: 1e-5\n")
    assert loaded(write_yaml(config.document())) == config


def settings(config):
    return config.model.name, config.model.width, config.train.learning_rate, config.train.warmup


def test_defaults_follow_a_change_however_the_config_was_reached():
    changes = {"model.name": "mlp", "train.optimizer": "sgd", "train.schedule": "constant"}
    start = loaded("data: digits")
    Path("saved.yaml").write_text(write_yaml(start.document()))
    for config in (
        load("pets.yaml", changes)[0],
        load("saved.yaml", changes)[0],
        vary(start, changes),
        vary(start.model_copy(update={"seed": 3}), changes),
        vary(vary(start, {"train.optimizer": "muon", "model.name": "resnet18"}), changes),
    ):
        assert settings(config) == ("mlp", 128, 0.05, 0.0)


def test_written_settings_stay_even_where_they_equal_the_default():
    start = loaded("data: digits\nmodel: {width: 32}\ntrain: {learning_rate: 0.003}")
    changes = {"model.name": "mlp", "train.optimizer": "sgd"}
    Path("saved.yaml").write_text(write_yaml(start.document()).replace("warmup: 0.05", "warmup: 0.2"))
    assert settings(vary(start, changes)) == ("mlp", 32, 0.003, 0.05)
    assert settings(load("saved.yaml", changes)[0]) == ("mlp", 32, 0.003, 0.2)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    "text", ["#" * 1_100_000, "[" * 5000, BOMB, "a: &a [*a]"], ids=["large", "deep", "aliases", "loop"]
)
def test_limits_are_refused_quickly(text):
    started = time.monotonic()
    with pytest.raises(UserError, match=r"1 MB|50 deep"):
        loaded(text)
    assert time.monotonic() - started < 3


SCALARS = st.sampled_from(
    ["0", "1", "-1", "0.5", "1e400", "nan", "true", "off", "", "digits", "table", "sgd", "mlp", "a.py:f", "~", "\0"]
)
VALUES = st.recursive(
    SCALARS | st.none(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["low", "high", "hidden", "source", "seed", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(
    st.dictionaries(
        st.sampled_from([key for key, _ in keys.fields()] + ["tune.space.model.width"]), VALUES, max_size=4
    ),
    st.booleans(),
)
@pytest.mark.parametrize("round_", range(5))
def test_any_config_loads_or_gives_a_user_error(round_, changes, in_file):
    base = {
        "data": {
            "source": ["digits", "curve", "mujoco", "folder", "table"][round_],
            "path": "p" if round_ > 2 else None,
        }
    }
    try:
        config = loaded(write_yaml(keys.apply_changes(base, changes))) if in_file else load(base, changes)[0]
    except UserError as error:
        assert str(error)
    else:
        assert loaded(write_yaml(config.document())).document() == config.document()


@given(st.binary(max_size=40) | st.text("ab:-[]{}&*!|>'\"%@ \n?,#", max_size=25).map(str.encode))
def test_any_bytes_give_a_user_error(content):
    with pytest.raises(UserError):
        loaded(content)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["train", "regularizers.droput=1"], ["sweep", "model.widht=1,2"], ["explain", "l2"]]
)
def test_torch_is_not_loaded_for_help_or_a_mistake(arguments):
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "regcli", *arguments], capture_output=True, text=True
    ).stderr
    assert "typer" in imports
    assert "torch" not in imports
    assert "numpy" not in imports


def test_a_mistake_exits_with_2():
    assert 'Did you mean "dropout"' in cli("train", "regularizers.droput=1", status=2).stderr
