"""Executors on this machine: this process itself, or long-lived worker processes."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from regcli.config.data import Data
from regcli.config.data_objects import uses_objects
from regcli.config.network_objects import pack_networks
from regcli.config.plugins import read_user_code
from regcli.config.snapshot import Snapshot
from regcli.config.user_code import locate_in_user_code
from regcli.data.dataset import Dataset
from regcli.errors import is_interrupt
from regcli.execution.task import Report, Task, Update, execute
from regcli.resources import cores

ATTEMPTS = 3  # for a task whose worker dies
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def list_devices(name: str) -> list[str]:
    """Return the devices that `--device` stands for. torch is loaded only if there may be an accelerator."""
    if name == "auto" and sys.platform == "linux" and not any(map(os.path.exists, GPU_DEVICE_FILES)):
        name = "cpu"
    if name == "cpu":
        return [name]
    import torch

    from regcli.engine.device import choose_device

    device = choose_device(name)
    return [f"cuda:{n}" for n in range(torch.cuda.device_count())] if str(device) == "cuda" else [str(device)]


class InProcess:
    width = 1

    def __init__(self, load: Callable[[Data], Dataset], device: str) -> None:
        self.load, self.device = load, device

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        for task in tasks:
            try:
                execute(task, self.load, self.device, cores(), report)
            except Exception as error:
                if is_interrupt(error):  # A library turned Ctrl-C into an error of its own.
                    raise KeyboardInterrupt from None
                yield task, locate_in_user_code(error)
            else:
                yield task, None

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Request:
    """A task, as it is sent to a worker."""

    task: Task
    datasets: dict[Data, Dataset | None]  # None for one that came with the worker's previous task
    code: list[Snapshot]
    networks: dict[str, bytes]


class Workers:
    """Each worker imports torch once, and has its share of the cores or one GPU.

    A table is sent with its task, since that is far quicker than reading it again. So is data from Python.
    Workers open other data themselves.
    """

    def __init__(self, load: Callable[[Data], Dataset], width: int, device_names: list[str]) -> None:
        self.load = load
        self.width, self.threads = width, max(1, cores() // width)
        self.devices = [device_names[n % len(device_names)] for n in range(width)]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.sent: dict[int, set[Data]] = {}  # the datasets that each worker holds
        self.inbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        waiting, deaths = deque(tasks), Counter[object]()
        busy: dict[int, Task] = {}
        while waiting or busy:
            idle = [slot for slot in range(self.width) if slot not in busy][: len(waiting)]
            for slot in idle:  # Start them all first, because sending waits until the worker reads.
                if slot not in self.processes:
                    self._start(slot)
            for slot in idle:
                busy[slot] = waiting.popleft()
                self._send(slot, busy[slot])
            try:
                slot, message = self.inbox.get(timeout=0.2)  # On Windows, Ctrl-C cannot end a wait with no timeout.
            except queue.Empty:
                continue
            if isinstance(message, Update):
                report(message)
            elif message is not EOFError:
                yield busy.pop(slot), message
            else:
                status = _stop(self.processes.pop(slot))
                if task := busy.pop(slot, None):
                    deaths[task[0].folder] += 1
                    if deaths[task[0].folder] < ATTEMPTS:
                        waiting.appendleft(task)  # It resumes from its checkpoint.
                    else:
                        reason = f"its worker died {ATTEMPTS} times (status {status}), perhaps for lack of memory"
                        yield task, RuntimeError(reason)

    def _start(self, slot: int) -> None:
        threads, self.sent[slot] = str(self.threads), set()
        search_path = os.pathsep.join(map(os.path.abspath, sys.path))
        process = self.processes[slot] = subprocess.Popen(
            [sys.executable, "-P", "-m", "regcli.execution.worker", self.devices[slot], threads],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": threads, "PYTHONPATH": search_path},
            # Ctrl-C must reach only this process, which then ends the workers. The second option is for Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        threading.Thread(target=self._listen, args=(slot, process), daemon=True).start()

    def _send(self, slot: int, task: Task) -> None:
        needed = [data for job in task if (data := job.config.data).source == "table" or uses_objects(data)]
        datasets = {data: None if data in self.sent[slot] else self.load(data) for data in needed}
        self.sent[slot] = set(needed)
        code = [snapshot for job in task for snapshot in read_user_code(job.config)]
        networks = pack_networks(job.config for job in task)
        pipe = self.processes[slot].stdin
        assert pipe
        with suppress(OSError):  # The worker has died, which the listener reports.
            pickle.dump(Request(task, datasets, code, networks), pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()

    def _listen(self, slot: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.inbox.put((slot, pickle.load(process.stdout)))
        self.inbox.put((slot, EOFError))

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    with suppress(OSError):
        assert process.stdin
        process.stdin.close()
    return process.wait()
