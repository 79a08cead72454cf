"""Scenarios against real Ray. test_cluster.py runs each as a program, in a network namespace of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

REGCLI = [sys.executable, "-m", "regcli"]
ADDRESS = "127.0.0.2:6391"
SECOND = [f"--address={ADDRESS}", "--node-ip-address=127.0.0.3"]
RAY = str(Path(sys.executable).with_name("ray"))
Path("sizes.py").write_text("WIDTH = 32\n")
Path("net.py").write_text(
    "from torch import nn\nfrom sizes import WIDTH\ndef net(outputs):\n"
    "    return nn.Sequential(nn.Flatten(), nn.Linear(64, WIDTH), nn.Dropout(), nn.Linear(WIDTH, outputs))\n"
)
Path("mine.py").write_text(
    "import regcli\nfrom sizes import WIDTH\nclass Crush(regcli.Regularizer):\n    strength: float = 0.01\n"
    "    def penalty(self, weight):\n        return self.strength * weight.abs() / WIDTH\n"
)
Path("config.yaml").write_text(
    "data: {source: digits, limit: 600}\nmodel: {name: cnn, width: 8}\nregularizers: {dropout: 0.2}\ntrain: "
    "{epochs: 3}\n"
)


def make_home(name):
    """Return a home folder with a cluster file in it, so that Ray asks no metadata server where it runs."""
    home = Path(name).resolve()
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return home


# Authentication stays on, as it is by default. All processes share this home, and so the token in it.
for name in [name for name in os.environ if name.startswith("RAY_AUTH")]:
    del os.environ[name]
os.environ |= {
    "HOME": str(make_home("home")),
    "OMP_NUM_THREADS": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def start(*arguments, **options):
    return subprocess.Popen([*REGCLI, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, status=0):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == status, output + errors
    return output + errors


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_files(runs):
    files = [file for file in Path(runs).rglob("[!.]*") if file.is_file()]
    return {
        str(file.relative_to(runs)): None if file.name in ("result.json", "study.json") else file.read_bytes()
        for file in files
    }


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    with suppress(psutil.NoSuchProcess):
        process.wait()


@contextmanager
def node(*arguments, **environment):
    command = [
        RAY,
        "start",
        "--block",
        "--num-cpus=1",
        "--object-store-memory=100000000",
        *arguments,
    ]
    quick = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "1000",
        "RAY_health_check_failure_threshold": "3",
    }
    # It runs in another folder than the driver, so no relative path can reach across.
    process = subprocess.Popen(
        command,
        cwd="/",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | quick | {"PYTHONUNBUFFERED": "1"} | environment,
    )
    try:
        said = []
        assert any(said.append(line) or "Ray runtime started" in line for line in process.stdout), "".join(said)
        yield process
    finally:
        kill_tree(process)


def head():
    subprocess.run([RAY, "get-auth-token", "--generate"], capture_output=True, check=True)
    return node(
        "--head", "--node-ip-address=127.0.0.2", "--port=6391", "--include-dashboard=false", "--disable-usage-stats"
    )


def private_cluster():
    if sys.argv[2:] == ["isolated"]:  # a routable address, which Ray would prefer
        subprocess.run(
            "ip addr add 192.0.2.1/32 dev lo && ip route add default dev lo src 192.0.2.1", shell=True, check=True
        )
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "RAY_ADDRESS": "127.0.0.1:9"
    }
    arguments = [
        "train",
        "model=net.py:net",
        "plugins=mine.py",
        "regularizers.crush=true",
        "--seeds",
        "2",
        "--workers",
        "2",
    ]
    driver, listening, family = start(*arguments, "--cluster", "local", env=plain), set(), set()
    code = {file: file.read_text() for file in Path().glob("*.py")}
    while driver.poll() is None:
        for file in code if listening else ():  # Once Ray is up, its workers must do without the user's files.
            file.unlink(missing_ok=True)
        with suppress(psutil.Error):
            family |= set(psutil.Process(driver.pid).children(recursive=True)) | {psutil.Process(driver.pid)}
        for member in family:
            with suppress(psutil.Error):
                listening |= {
                    (c.laddr.ip, c.laddr.port, member.name()) for c in member.net_connections() if c.status == "LISTEN"
                }
        time.sleep(0.2)
    finish(driver)
    assert len(listening) > 2
    assert all(ip in ("127.0.0.1", "::1", "::ffff:127.0.0.1") and port != 8265 for ip, port, _ in listening), listening
    wait_for(lambda: not any(member.is_running() and member.status() != "zombie" for member in family))
    for file, text in code.items():
        file.write_text(text)
    finish(start(*arguments, "--runs", "here"))
    assert read_files("runs") == read_files("here")


def lost_node_and_driver():
    # The runs crawl while this file exists, so that they outlast a checkpoint and a node's start on any machine.
    (brake := Path("brake").resolve()).touch()
    pause = (
        "import os, time\nclass Pause(nn.Flatten):\n    def forward(self, x):\n"
        f"        time.sleep(0.5 * self.training * os.path.exists({str(brake)!r}))\n        return super().forward(x)\n"
    )
    Path("slow.py").write_text(Path("net.py").read_text().replace("nn.Flatten", "Pause") + pause)
    study = ["sweep", "regularizers.dropout=0,0.2", "model=slow.py:net", "train.epochs=60", "--seeds", "2", "--json"]

    def checkpoints():
        return list(Path("runs").glob("*/*/checkpoint.safetensors"))

    with head():
        driver = start(*study, "--cluster", ADDRESS)
        wait_for(lambda: checkpoints() or driver.poll() is not None)
        driver.kill()
        finish(driver, -9)
        driver = start(*study, "--cluster", ADDRESS)
        with node(*SECOND):  # it joins late, takes a run, and is killed
            wait_for(lambda: len(checkpoints()) == 2)
        brake.unlink()
        assert finish(driver).count("Resuming") >= 2
    finish(start(*study, "--runs", "here", "--workers", "1"))
    assert read_files("runs") == read_files("here")
    there, here = (json.loads(next(Path(runs).glob("*/study.json")).read_text()) for runs in ("runs", "here"))
    assert there["points"] == here["points"]


def refusals():
    Path("other/torch-1.0.dist-info").mkdir(parents=True)
    Path("other/torch-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 1.0\n")
    Path("dies.py").write_text("import os\ndef net():\n    os._exit(1)\n")
    assert "nothing answers" in finish(start("train", "--cluster", ADDRESS), 2)
    with head():
        without_token = os.environ | {"HOME": str(make_home("stranger"))}
        for environment in (without_token, without_token | {"RAY_AUTH_TOKEN": "0" * 64}):
            assert "auth_token" in finish(start("train", "--cluster", ADDRESS, env=environment), 2)
        assert "lost 3 times" in finish(start("train", "model=dies.py:net", "--cluster", ADDRESS), 1)
        with node(*SECOND, PYTHONPATH=str(Path("other").resolve())):
            assert "torch 1.0" in finish(start("train", "--cluster", ADDRESS), 2)
    assert not list(Path("runs").glob("*/metrics.csv"))


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]]()
    finally:
        for child in psutil.Process().children():
            kill_tree(child)
    print("scenario passed")
