"""Executors on this machine: this very process, or long-lived worker processes."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from regcli.config.data import Data
from regcli.data.dataset import Dataset
from regcli.execution.task import Report, Task, Update, execute
from regcli.resources import cores

ATTEMPTS = 3  # for a task whose worker dies


def devices(name: str) -> list[str]:
    """The devices that `--device` stands for. torch is asked only where there may be an accelerator."""
    if (
        name == "auto"
        and sys.platform == "linux"
        and not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")))
    ):
        name = "cpu"
    if name == "cpu":
        return [name]
    import torch

    from regcli.engine.device import chosen_device

    device = chosen_device(name)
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
                yield task, error
            else:
                yield task, None

    def close(self) -> None:
        pass


class Workers:
    """Each worker imports torch once, and has its share of the cores or one GPU.

    A table comes with its task, since reading it is far slower than passing it on. Workers open other data themselves.
    """

    def __init__(self, load: Callable[[Data], Dataset], width: int, device_names: list[str]) -> None:
        self.load = load
        self.width, self.threads = width, max(1, cores() // width)
        self.devices = [device_names[n % len(device_names)] for n in range(width)]
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.inbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

    def run(self, tasks: Sequence[Task], report: Report) -> Iterator[tuple[Task, BaseException | None]]:
        waiting, deaths = deque(tasks), Counter[object]()
        busy: dict[int, Task] = {}
        while waiting or busy:
            idle = [slot for slot in range(self.width) if slot not in busy][: len(waiting)]
            for slot in idle:  # all of them first, because sending waits for the worker to read
                if slot not in self.processes:
                    self._start(slot)
            for slot in idle:
                busy[slot] = waiting.popleft()
                self._send(slot, busy[slot])
            slot, message = self.inbox.get()
            if isinstance(message, Update):
                report(message)
            elif message is not EOFError:
                yield busy.pop(slot), message
            else:
                status = _end(self.processes.pop(slot))
                if task := busy.pop(slot, None):
                    deaths[task[0].folder] += 1
                    if deaths[task[0].folder] < ATTEMPTS:
                        waiting.appendleft(task)  # it goes on from its checkpoint
                    else:
                        yield (
                            task,
                            RuntimeError(
                                f"its worker died {ATTEMPTS} times (status {status}), perhaps for lack of memory"
                            ),
                        )

    def _start(self, slot: int) -> None:
        threads = str(self.threads)
        process = self.processes[slot] = subprocess.Popen(
            [sys.executable, "-P", "-m", "regcli.execution.worker", self.devices[slot], threads],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": threads, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C reaches this process only, which then ends the workers
        )
        threading.Thread(target=self._listen, args=(slot, process), daemon=True).start()

    def _send(self, slot: int, task: Task) -> None:
        tables = {data: self.load(data) for job in task if (data := job.config.data).source == "table"}
        pipe = self.processes[slot].stdin
        assert pipe
        with suppress(BrokenPipeError):  # the listener reports the death
            pickle.dump((task, tables), pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()

    def _listen(self, slot: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.inbox.put((slot, pickle.load(process.stdout)))
        self.inbox.put((slot, EOFError))

    def close(self) -> None:
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    with suppress(BrokenPipeError):
        assert process.stdin
        process.stdin.close()
    return process.wait()
