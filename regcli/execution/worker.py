"""A local worker process. It takes tasks on standard input, and answers on standard output."""

import gc
import os
import pickle
import queue
import sys
import threading

from regcli.config import user_code
from regcli.config.data import Data
from regcli.config.network_objects import unpack_networks
from regcli.data.dataset import Dataset
from regcli.data.loading import loader
from regcli.execution.local import Request
from regcli.execution.task import execute, make_picklable


def serve(device: str, threads: int) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a user's code prints must not reach the pipe.
    tasks: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                tasks.put(pickle.load(requests))
        finally:  # The pipe closes when the command ends, even by kill -9, so no worker is left behind.
            os._exit(0)

    def answer(message: object) -> None:
        try:
            pickle.dump(message, answers)
            answers.flush()
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    load = loader()
    datasets: dict[Data, Dataset] = {}

    def train(request: Request) -> None:
        nonlocal datasets
        datasets = {data: dataset or datasets[data] for data, dataset in request.datasets.items()}
        with user_code.pin(request.code), unpack_networks(request.networks):
            execute(request.task, lambda data: datasets.get(data) or load(data), device, threads, answer)

    while True:
        try:
            train(tasks.get())
        except Exception as error:
            answer(make_picklable(user_code.locate_in_user_code(error)))
        else:
            answer(None)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # By default, garbage collection takes a tenth of the time to import torch.
    serve(sys.argv[1], int(sys.argv[2]))
