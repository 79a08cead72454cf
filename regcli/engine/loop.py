"""The one training loop. It advances a list of runs; one run is a list of one."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from regcli.engine.device import arithmetic
from regcli.engine.finish import finish
from regcli.engine.optimizers import scheduled
from regcli.engine.run import Run
from regcli.engine.stack import Stack
from regcli.seeds import key

CHECKPOINT_SECONDS = 5.0


def train(runs: list[Run], report: Callable[[Run, float], None], on_save: Callable[[Path], None]) -> None:
    """Train runs that `stacks` grouped to their ends. `report` hears how many epochs each has done."""
    first = runs[0]
    with arithmetic(first.environment.threads, first.config.train.deterministic and first.environment.device != "cpu"):
        stack = Stack(runs)
        saved = time.monotonic()
        while runs:
            started, epoch = time.monotonic(), len(runs[0].history)
            for run in runs:
                run.streams.start(epoch)
            if first.foreign:  # networks that others wrote draw from the global generator
                torch.manual_seed(key(first.config.seed, "global", epoch))

            for done, summed_losses in stack.epoch(runs, epoch):  # noqa: B007
                report(runs[0], epoch + done)

            losses = summed_losses.tolist()
            share = scheduled(first.config.train, (epoch + 1) * len(first.batches) - 1, first.learner.steps)
            for run in runs:
                run.record_epoch(losses[run.environment.seat] / len(run.dataset.train), run.learner.peak_rate * share)
            seconds = time.monotonic() - started
            going_on = []
            for run in runs:
                run.seconds += seconds / len(runs)
                report(run, epoch + 1)
                if run.over:
                    finish(run)
                    on_save(run.folder.path)
                else:
                    going_on.append(run)
            runs = going_on

            # Save now if waiting for one more epoch would put more than CHECKPOINT_SECONDS of work at risk.
            if time.monotonic() - saved + seconds >= CHECKPOINT_SECONDS:
                for run in runs:
                    run.save()
                    on_save(run.folder.path)
                saved = time.monotonic()
