"""Splitting each batch over threads."""

import copy
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import curves, train, weights
from test_regularizers import kill_midway

from regcli.config.load import load
from regcli.data.loading import loader
from regcli.engine.batches import Batch
from regcli.engine.device import torch_settings
from regcli.engine.launch import create_launchers
from regcli.engine.run import build_run
from regcli.engine.threads import parallel_map
from regcli.execution.task import Job, execute
from regcli.store.folder import RunFolder

CPU = torch.device("cpu")
SHARDED = {
    "data": {"source": "digits", "limit": 300},
    "model": {"name": "cnn", "width": 64, "depth": 3},
    "train": {"epochs": 3, "batch_size": 128, "optimizer": "muon"},
    "regularizers": {"batch_norm": True, "dropout": 0.3, "augmentation": True, "ema": 0.9, "sam": True},
}


@pytest.mark.parametrize(("examples", "shards"), [(128, [64, 64]), (129, [64, 65]), (70, [70])])
def test_a_step_equals_a_plain_one_with_ghost_batch_norm(examples, shards):
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "schedule": "constant", "precision": "float32"}
    config = load(
        SHARDED | {"train": settings | {"batch_size": 128}, "regularizers": {"batch_norm": True, "l2": 0.01}}
    )[0]
    run = build_run(config, loader()(config.data), RunFolder(Path("run")), CPU, 2)
    plain = [copy.deepcopy(run.state.model).train() for _ in shards]
    x, y = torch.randn(examples, 1, 8, 8, generator=torch.Generator().manual_seed(0)), torch.arange(examples) % 10
    (launcher,) = create_launchers([run])
    launcher.batches([run])
    with torch_settings(CPU, 2, shards=run.environment.shards):
        launcher.step(Batch(x, F.one_hot(y).float()), 0)

    F.cross_entropy(torch.cat([model(part) for model, part in zip(plain, x.split(shards))]), y).backward()
    for ours, *theirs in zip(run.state.model.parameters(), *(model.parameters() for model in plain)):
        gradient = sum(parameter.grad for parameter in theirs) + (0.02 * theirs[0] if ours.ndim > 1 else 0)
        torch.testing.assert_close(ours, theirs[0] - 0.1 * gradient, atol=1e-5, rtol=1e-4)
    for ours, *theirs in zip(run.state.model.buffers(), *(model.buffers() for model in plain)):
        torch.testing.assert_close(ours.float(), sum(theirs) / len(theirs))


def test_one_core_two_cores_and_a_killed_run_give_the_same_bits():
    config = load(SHARDED)[0]
    results = []
    for threads in (1, 2):
        job = Job(config, Path(f"on {threads}").resolve(), loader()(config.data).data_id)
        execute((job,), loader(), "cpu", threads, lambda _: None)
        results.append(RunFolder(job.folder).read_result())
    assert [(r.environment.threads, r.environment.shards) for r in results] == [(1, 2), (2, 2)]
    assert (weights(results[0]), curves(results[0])) == (weights(results[1]), curves(results[1]))

    kill_midway([SHARDED], "killed")
    assert list(Path("killed").glob("*/checkpoint.safetensors"))
    assert weights(train(SHARDED, runs="killed")) == weights(train(SHARDED, runs="whole"))


def test_threads_take_the_callers_modes_and_end_with_the_run():
    def modes(_):
        return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_num_threads()

    before = threading.active_count(), torch.get_num_threads()
    with torch_settings(CPU, 2, shards=2), torch.no_grad(), torch.autocast("cpu"):
        assert set(parallel_map(modes, range(20))) == {(False, True, 1)}
        assert list(parallel_map(abs, range(0, -20, -1))) == list(range(20))
    assert (threading.active_count(), torch.get_num_threads()) == before
