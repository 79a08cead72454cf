"""A user's network and plugins: their source decides the run's hash, and only the user can make it run."""

import pickle
import shutil
import sys
from pathlib import Path

import pytest
from conftest import DIGITS, cli, train, weights

import regcli
from regcli import UserError
from regcli.config import user_code
from regcli.config.load import load, validate_document
from regcli.store.folder import code_id

HERE = {"workers": 1, "device": "cpu"}
CRUSH = '''import regcli
from powers import POWER

class Crush(regcli.Regularizer):
    """Penalize large weights."""

    strength: float = 0.01

    def penalty(self, weight):
        return self.strength * weight.abs() ** POWER
'''
WITH_CRUSH = DIGITS | {"plugins": ["mine.py"], "regularizers": {"crush": 0.01}}


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def plugin():
    write_files({"mine.py": CRUSH, "powers.py": "POWER = 1"})


@pytest.mark.parametrize(
    ("main", "edited"),
    [
        ("import a", "code/b.py"),
        ("def net():\n    from pkg import sub", "code/pkg/deep.py"),
        ("from pkg import *", "code/pkg/sub.py"),
        ("import plain.inner", "code/plain/inner.py"),
        ("import importlib\nimportlib.import_module('pkg.' + input())", "code/pkg/deep.py"),
        (
            "import sys, pathlib\nsys.path.append(str(pathlib.Path(__file__).parents[1] / 'lib'))\nimport far",
            "lib/far.py",
        ),
        ("import on_path", "path/on_path.py"),
    ],
)
def test_every_imported_file_counts_and_none_is_run(main, edited, monkeypatch):
    empty = ["code/b.py", "code/unused.txt", "code/pkg/__init__.py", "code/pkg/deep.py", "code/plain/inner.py"]
    write_files(dict.fromkeys([*empty, "lib/far.py", "path/on_path.py"], "open('ran', 'w')\n"))
    write_files({"code/net.py": main, "code/a.py": "import b, os", "code/pkg/sub.py": "from . import deep"})
    monkeypatch.syspath_prepend(Path("path").resolve())
    config = load({"data": "digits", "model": "code/net.py:net"})[0]
    before = code_id(config)
    write_files({"code/unused.py": "", "lib/unused.py": ""} if "importlib" not in main else {})
    assert code_id(config) == before
    write_files({edited: "x = 1"})
    assert code_id(config) != before
    assert not Path("ran").exists()


def test_a_second_train_in_one_process_sees_an_edit():
    net = "from torch import nn\nfrom sizes import WIDTH\ndef net(outputs):\n"
    net += "    return nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH), nn.Linear(WIDTH, outputs))"
    for width in (2, 3):
        write_files({"net.py": net, "sizes.py": f"WIDTH = {width}"})
        assert train(DIGITS | {"model": "net.py:net"}).parameters == 65 * width + 10 * (width + 1)
    assert "sizes" not in sys.modules


def test_a_snapshot_runs_without_its_files():
    write_files({"code/net.py": "def f():\n    from pkg.a import X\n    return X", "code/pkg/a.py": "X = 7"})
    snapshot = user_code.read_snapshot("code/net.py")
    shutil.rmtree("code")
    with user_code.pin([snapshot]):
        assert user_code.load_module("code/net.py").f() == 7


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"powers.py": "\nPOWER = 1 / 0"}, r"powers\.py:2: ZeroDivisionError"),
        ({"powers.py": "\n\nPOWER = = 1"}, r"powers\.py:3: SyntaxError"),
        ({"mine.py": "import nowhere"}, r"mine\.py:1: ModuleNotFoundError"),
        ({"mine.py": "x = 1"}, "defines no subclass"),
        ({"mine.py": CRUSH.replace("penalty", "penality")}, "overrides no hook"),
        ({"mine.py": CRUSH.replace(" = 0.01", "")}, "needs a default"),
        ({"mine.py": CRUSH.replace("Crush", "WeightDecay")}, '"weight_decay" is taken'),
        ({"mine.py": CRUSH.replace("Crush", "Crash")}, 'Did you mean "crash"'),
    ],
)
def test_a_mistake_in_a_plugin_is_named(plugin, files, message):
    write_files(files)
    with pytest.raises(UserError, match=message):
        load(WITH_CRUSH)


def test_a_plugin_trains_like_the_built_in_it_copies_and_its_path_does_not_count(plugin):
    result = train(WITH_CRUSH)
    assert result.best.val == pytest.approx(train(DIGITS, {"regularizers.l1": 0.01}).best.val, rel=1e-4)
    assert result.best.val != train(DIGITS).best.val
    write_files({"moved/other.py": CRUSH, "moved/powers.py": "POWER = 1"})
    assert train(WITH_CRUSH, {"plugins": "moved/other.py"}).path == result.path
    assert train(Path(result.path, "config.yaml")).path == result.path
    write_files({"powers.py": "POWER = 2"})
    assert weights(train(WITH_CRUSH)) != weights(result)


def test_an_error_in_a_hook_names_its_line(plugin):
    write_files({"powers.py": "POWER = None"})
    assert "mine.py:10: TypeError" in train(WITH_CRUSH).error


def test_a_plugin_belongs_to_its_own_config(plugin):
    config = load(WITH_CRUSH)[0]
    assert "crush" in config.regularizer_types
    assert pickle.loads(pickle.dumps(config)) == config
    assert "crush" not in load(DIGITS)[0].regularizer_types
    with pytest.raises(UserError, match='unknown key "crush"'):
        load(DIGITS, {"regularizers.crush": 0.1})


def test_a_plugin_works_in_workers(plugin):
    short = {"train.epochs": 1}
    on_workers = regcli.train(WITH_CRUSH, short, seeds=2, workers=2, device="cpu", runs="workers")
    assert on_workers[0].best.val == pytest.approx(train(WITH_CRUSH, short).best.val, rel=1e-4)


def test_a_plugin_works_in_every_study(plugin):
    short = {"train.epochs": 1}
    points = regcli.sweep(WITH_CRUSH, "regularizers.crush", [0, 0.01], short, seeds=1, **HERE).points
    assert [point.value for point in points] == [0, 0.01]
    assert "crush" in {effect.remedy for effect in regcli.ablate(WITH_CRUSH, short, seeds=1, **HERE).effects}
    study = regcli.tune(WITH_CRUSH, short, method="random", trials=2, seeds=1, **HERE)
    assert "regularizers.crush" in study.trials[-1].params
    assert "crush" in load(study.best.config)[0].regularizer_types


def test_a_run_folder_never_runs_its_plugin(plugin):
    result = train(WITH_CRUSH)
    write_files({"mine.py": f"open({str(Path('ran').resolve())!r}, 'w')"})
    assert validate_document(result.config).active_regularizers == []
    assert regcli.compare("runs").problems == regcli.report("runs", output="report.html") == []
    assert regcli.load(result.path).classes == list("0123456789")
    assert "Unknown regularizer" in cli("explain", "crush", cwd=result.path, status=2).stderr
    assert not Path("ran").exists()


def test_explain_knows_the_plugins_of_the_config(plugin):
    write_files({"config.yaml": "plugins: [mine.py]"})
    assert "Penalize large weights." in cli("explain", "crush").stdout
