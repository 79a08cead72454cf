import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from conftest import DIGITS, ROOT, train, weights
from test_regularizers import kill_midway

from regcli import UserError
from regcli.engine import loop
from regcli.store import atomic


def test_the_fault_script_in_short():
    done = subprocess.run([sys.executable, ROOT / "benchmarks/faults.py", "8"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a killed driver: the same result" in done.stdout


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-9], lambda content: content[:-5000] + b"?" + content[-4999:]],
    ids=["cut", "flipped"],
)
def test_a_damaged_checkpoint_is_named_and_never_trained_on(damage):
    kill_midway([DIGITS], "runs")
    (file,) = Path("runs").glob("*/checkpoint.safetensors")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged.*--fresh"):
        train()
    assert weights(train(fresh=True)) == weights(train(runs="other"))


def test_a_full_disk_leaves_the_old_file_whole(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    atomic.write(Path("file"), "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="'file'"):
        atomic.write(Path("file"), "new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_two_commands_train_a_run_once(monkeypatch):
    trained, honest, results = [], loop.train, []
    monkeypatch.setattr(loop, "train", lambda launcher, *rest: (trained.extend(launcher.runs), honest(launcher, *rest)))
    threads = [threading.Thread(target=lambda: results.append(train(DIGITS, {"train.epochs": 100}))) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(trained) == 1
    assert results[0] == results[1]
