"""A local worker: takes tasks on standard input, and answers on standard output."""

import gc
import os
import pickle
import queue
import sys
import threading

from regcli.config.data import Data
from regcli.data.dataset import Dataset
from regcli.data.loading import loader
from regcli.execution.task import Task, execute, make_picklable


def serve(device: str, threads: int) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's network prints must not reach the pipe
    tasks: queue.SimpleQueue[tuple[Task, dict[Data, Dataset]]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:  # the pipe closes when the command ends, even by kill -9, so no worker is ever left behind
            os._exit(0)

    def answer(message: object) -> None:
        try:
            pickle.dump(message, answers)
            answers.flush()
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    load = loader()

    def work(task: Task, sent: dict[Data, Dataset]) -> None:
        execute(task, lambda data: sent.get(data) or load(data), device, threads, answer)

    while True:
        try:
            work(*tasks.get())
        except Exception as error:
            answer(make_picklable(error))
        else:
            answer(None)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # the default spends a tenth of torch's import on collections
    serve(sys.argv[1], int(sys.argv[2]))
