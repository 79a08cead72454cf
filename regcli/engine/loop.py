"""The training loop."""

import time
from collections.abc import Callable
from pathlib import Path

from regcli.engine.checkpoint import save_checkpoint
from regcli.engine.evaluate import evaluate_epoch
from regcli.engine.finish import finish
from regcli.engine.launch import Launcher
from regcli.engine.run import Run

CHECKPOINT_SECONDS = 5.0


def train(launcher: Launcher, report: Callable[[Run, float], None], on_save: Callable[[Path], None]) -> None:
    """Train the launcher's runs until each has ended. There is usually one; several advance in lockstep.

    `report` is told how many epochs a run has done, and `on_save` which folder has new files.
    """
    runs = launcher.runs
    steps_per_epoch = runs[0].steps_per_epoch
    last_saved = time.monotonic()

    for epoch in range(len(runs[0].progress.history), runs[0].config.train.epochs):
        started = time.monotonic()
        for run in runs:
            run.streams.start_epoch(epoch)

        for step, batch in enumerate(launcher.batches(runs), start=epoch * steps_per_epoch):
            launcher.step(batch, step)  # calls `train_step`
            report(runs[0], (step + 1) / steps_per_epoch)

        for run, running_loss in zip(runs, launcher.running_losses(runs)):
            evaluate_epoch(run, running_loss)
        seconds = time.monotonic() - started

        for run in runs:
            run.progress.seconds += seconds / len(runs)
            report(run, epoch + 1)
            if run.progress.ended:  # it was the last epoch, or the run stopped early or diverged
                finish(run)
                on_save(run.folder.path)
        runs = [run for run in runs if not run.progress.ended]
        if not runs:
            break

        # Save now if waiting for one more epoch would put more than CHECKPOINT_SECONDS of work at risk.
        if time.monotonic() - last_saved + seconds >= CHECKPOINT_SECONDS:
            for run in runs:
                save_checkpoint(run)
                on_save(run.folder.path)
            last_saved = time.monotonic()
