"""Kill train and tune at random instants, fill the disk, kill a worker, and run two commands at once.

python benchmarks/faults.py [KILLS]. Every outcome must equal the undisturbed one, byte for byte.
"""

import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

CONFIG = """data: {source: digits, limit: 300, val: 0.3}
model: {name: mlp, width: 32}
regularizers: {dropout: 0.2, batch_norm: true, ema: true, augmentation: true, early_stopping: 60}
"""
COMMANDS = {
    "train": ["train", "train.epochs=120", "--workers", "1"],
    "tune": ["tune", "train.epochs=15", "--method", "random", "--trials", "6", "--seeds", "2", "--workers", "1"],
    "workers": ["train", "train.epochs=120", "--seeds", "4", "--workers", "2"],
}


def fork_command(arguments: list[str], runs: str, disk: int | None = None) -> int:
    """Start regcli without the wait for torch, so that kills land in the work. It saves after every epoch."""
    from regcli.cli.main import main
    from regcli.engine import loop

    sys.stdout.flush()
    if child := os.fork():
        return child
    loop.CHECKPOINT_SECONDS = 0
    if disk:
        resource.setrlimit(resource.RLIMIT_FSIZE, (disk, disk))
    with Path(f"{runs}.log").open("w") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
    sys.argv[1:] = [*arguments, "--runs", runs, "--device", "cpu"]
    main()


def wait_for_status(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def read_outcome(runs: str) -> dict[str, object]:
    found: dict[str, object] = {}
    for file in Path(runs).rglob("[!.]*.*"):
        content: object = file.read_bytes()
        if file.name in ("result.json", "study.json"):
            content = {
                k: v
                for k, v in json.loads(file.read_text().replace(f"{runs}/", "")).items()
                if k not in ("timings", "seconds")
            }
        found[str(file.relative_to(runs))] = content
    return found


def require_same(runs: str, command: str) -> None:
    found, expected = read_outcome(runs), read_outcome(f"{command}-undisturbed")
    if differing := sorted(name for name in found | expected if found.get(name) != expected.get(name)):
        sys.exit(f"{runs} differs from the undisturbed command in {', '.join(differing)}")


def main(kills: int) -> None:
    Path("config.yaml").write_text(CONFIG)
    import optuna  # noqa: F401

    import regcli.studies.tune  # noqa: F401

    seconds, generator = {}, random.Random(0)
    for name, arguments in COMMANDS.items():
        started = time.monotonic()
        assert wait_for_status(fork_command(arguments, f"{name}-undisturbed")) == 0, Path(
            f"{name}-undisturbed.log"
        ).read_text()
        seconds[name] = time.monotonic() - started

    for name in ("train", "tune"):
        landed = rounds = 0
        while landed < kills / 2:
            runs, rounds = f"{name}-{rounds}", rounds + 1
            while True:
                child, kind = (
                    fork_command(COMMANDS[name], runs),
                    generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]),
                )
                time.sleep(generator.uniform(0.05, 0.5 * seconds[name]))
                os.kill(child, kind)
                if (code := wait_for_status(child)) == 0:
                    break
                assert code in (130, -kind), Path(f"{runs}.log").read_text()
                landed += 1
            assert not list(Path(runs).rglob("*.partial")), runs
            require_same(runs, name)
        print(f"{name}: {landed} kills over {rounds} commands, and all ended as the undisturbed one")

    assert wait_for_status(fork_command(COMMANDS["train"], "full", disk=30_000)) == 1
    assert "Free some space" in Path("full.log").read_text()
    assert wait_for_status(fork_command(COMMANDS["train"], "full")) == 0
    require_same("full", "train")
    print("a write that does not fit: a clear message, and the same result afterwards")

    for name in ("train", "tune"):
        both = [fork_command(COMMANDS[name], f"twice-{name}") for _ in range(2)]
        assert list(map(wait_for_status, both)) == [0, 0]
        require_same(f"twice-{name}", name)
    print("two commands at once: the same result")

    for victim in ("worker", "driver"):
        driver = psutil.Process(fork_command(COMMANDS["workers"], victim))
        while not list(Path(victim).glob("*/config.yaml")):
            time.sleep(0.01)
        workers = driver.children()
        (workers[0] if victim == "worker" else driver).kill()
        assert wait_for_status(driver.pid) == (0 if victim == "worker" else -signal.SIGKILL)
        for worker in psutil.wait_procs(workers, 5)[1]:
            with suppress(psutil.NoSuchProcess):
                assert worker.status() == psutil.STATUS_ZOMBIE
        assert victim == "worker" or wait_for_status(fork_command(COMMANDS["workers"], victim)) == 0
        require_same(victim, "workers")
        print(f"a killed {victim}: the same result, and no worker left behind")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
