"""Containers and Windows, through stand-ins for what they do differently."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND

from regcli import resources
from regcli.escaping import shell_command


@pytest.mark.parametrize(
    ("own", "files", "cores", "gigabytes"),
    [
        ("0::/", {"cpu.max": "200000 100000", "memory.max": "1000000000"}, 2, 1),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}, 2, 512),
        (
            "4:cpu,cpuacct:/docker/1\n3:memory:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "2000000000",
            },
            1,
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, 512),
    ],
)
def test_a_containers_limits_count(own, files, cores, gigabytes, monkeypatch):
    for name, text in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", Path())
    monkeypatch.setattr(resources, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 512 * 10**9}))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (resources.cores(), resources.memory()) == (cores, gigabytes * 10**9)


def test_commands_are_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    command = shell_command(["regcli", r"runs\a\config.yaml", "my data\\", "a={flip: 0.5}", "b=1,2", 'c="d"'])
    monkeypatch.undo()
    assert command == r'regcli runs\a\config.yaml "my data\\" "a={flip: 0.5}" "b=1,2" "c=""d"""'


def test_piped_output_is_utf8_whatever_the_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "train", "猫.yaml"], capture_output=True, env=environment)
    assert "猫.yaml" in done.stdout.decode()
