"""Damaged files are noticed, and an interrupted command loses nothing and leaves nothing behind."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import DIGITS, ROOT, train, weights
from pydantic import BaseModel, model_serializer

import regcli
from regcli.engine import loop
from regcli.execution.watcher import Watcher
from regcli.store import atomic, tensor_files
from regcli.store.folder import DamagedFile, RunFolder

HERE = {"workers": 1, "device": "cpu"}


def zero_data(file):
    """Zero all that follows a safetensors header, or the second half of a text file."""
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little") if file.suffix == ".safetensors" else len(content) // 2
    file.write_bytes(content[:start].ljust(len(content), b"\0"))


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-3]),
    "zeroed": zero_data,
}


@pytest.mark.parametrize("name", ["best.safetensors", "outcomes.safetensors", "metrics.csv", "preprocessing.json"])
def test_compare_names_a_damaged_file_and_train_repairs_it(name):
    sound, result = train(DIGITS, {"model.width": 4}), train()
    file = Path(result.path, name)
    original = file.read_bytes()
    for damage in DAMAGE.values():
        damage(file)
        comparison = regcli.compare("runs")
        assert {str(file) in problem for problem in comparison.problems} == {True}
        assert [sound.path] in [group.paths for group in comparison.groups]
        assert train().path == result.path
        assert file.read_bytes() == original
    assert len(list(Path(result.path).glob(".damaged-*/result.json"))) == len(DAMAGE)


def test_a_quick_check_sees_zeroed_weights_in_a_large_file(monkeypatch):
    monkeypatch.setattr(tensor_files, "QUICK_CHECK_BYTES", 0)
    file = Path(train(DIGITS, {"model.width": 512, "train.epochs": 1}).path, "best.safetensors")
    assert tensor_files.verify(file, quick=True)
    zero_data(file)
    with pytest.raises(ValueError, match="checksum"):
        tensor_files.verify(file, quick=True)


@pytest.mark.parametrize("name", ["people-e435515636bb", "curve-1dc961124ec3"])
def test_zeroed_outcomes_of_format_1_are_noticed(name):
    folder = RunFolder(Path(shutil.copytree(ROOT / "tests/formats/1" / name, "run")))
    assert "val.crossed" in folder.read_outcomes()
    zero_data(folder.outcomes_file)
    with pytest.raises(DamagedFile, match="outcomes"):
        folder.read_outcomes()


def test_metrics_that_are_open_in_a_spreadsheet_do_not_stop_training(monkeypatch):
    replace = Path.replace

    def refuse_metrics(source, target):
        if target.name == "metrics.csv":
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_metrics)
    result = train()
    assert len(RunFolder(Path(result.path)).read_history()) == 3
    assert regcli.compare("runs").problems == []


def test_an_interrupted_fresh_command_goes_on_in_its_own_folders():
    class Interrupt(Watcher):
        def ended(self, result, trained):
            raise KeyboardInterrupt

    config = DIGITS | {"model": {"name": "cnn", "width": 2, "depth": 1}, "train": {"epochs": 1}}
    first = regcli.train(config, seeds=2, **HERE)
    with pytest.raises(KeyboardInterrupt):
        regcli.train(config, seeds=2, fresh=True, watcher=Interrupt(), **HERE)
    written = Path(f"{first[0].path}-2", "result.json").stat().st_mtime_ns
    again = regcli.train(config, seeds=2, fresh=True, **HERE)
    assert [result.path for result in again] == [f"{result.path}-2" for result in first]
    assert Path(again[0].path, "result.json").stat().st_mtime_ns == written
    assert weights(again[1]) == weights(first[1])
    assert regcli.train(config, seeds=2, fresh=True, **HERE)[0].path.endswith("-3")


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)


def test_the_next_write_removes_a_killed_writers_partial_file_but_not_a_live_ones():
    program = "import os, pathlib\nfrom regcli.store import atomic\n"
    run_python(program + "with atomic.replacing(pathlib.Path('a.csv')) as p: p.write_text('x'); os._exit(1)")
    assert len(list(Path().iterdir())) == 1
    with atomic.replacing(Path("b.csv")) as partial:
        partial.write_text("b")
        atomic.write(Path("c.csv"), "c")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"b.csv": "b", "c.csv": "c"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("then", ["for _ in range(3000): time.sleep(0.01)", "raise ImportError"])
def test_a_swallowed_signal_still_stops_the_command(number, then):
    done = run_python(f"""
import signal, time
from regcli.cli import main
def command(**_):
    try:
        signal.raise_signal({number.value})
    except KeyboardInterrupt:
        pass
    {then}
    print("went on")
signal.signal(signal.SIGINT, signal.default_int_handler)
main.app = command
main.main()
""")
    assert (done.returncode, done.stdout) == (130, "")
    assert "Traceback" not in done.stderr


def test_an_interrupt_inside_pydantic_is_not_a_failed_run(monkeypatch):
    class Interrupted(BaseModel):
        @model_serializer
        def write(self):
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "finish", lambda run: Interrupted().model_dump_json())
    with pytest.raises(KeyboardInterrupt):
        regcli.train(DIGITS, {"train.epochs": 1}, seeds=2, **HERE)


def test_training_works_where_the_caller_has_gradients_off():
    with torch.no_grad():
        (result,) = regcli.train(DIGITS, {"train.epochs": 1}, **HERE)
        assert (result.status, torch.is_grad_enabled()) == ("done", False)
