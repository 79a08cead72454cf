"""Evaluation after each epoch. Training and validation data are scored by the same procedure."""

import numpy as np
import torch
from torch.nn.utils import get_total_norm

from regcli.analysis.curves import losses_are_finite
from regcli.analysis.metrics import sparse_outputs
from regcli.engine.batches import BatchLoader
from regcli.engine.resizing import resize_for_epoch
from regcli.engine.run import Run
from regcli.engine.tensor_files import copy_to_cpu
from regcli.engine.threads import parallel_map
from regcli.models.build import MAX_DENSE_CLASSES
from regcli.store.records import Epoch


@torch.no_grad()
def evaluate_epoch(run: Run, running_loss: float) -> None:
    """Add an epoch to the run's history, and keep its weights if they are the best so far."""
    progress, model = run.progress, run.state.eval_model
    epoch = len(progress.history) + 1
    usual_metrics = ("accuracy",) if run.preprocessing.classes else ("rmse", "mae", "r2")
    metrics = tuple(dict.fromkeys(("loss", *usual_metrics, run.metric, progress.selection.metric)))

    with run.state.autocast():
        train_outputs, val_outputs = predict(run, run.loaders.train_sample), predict(run, run.loaders.val)
    train_scores = run.scorer.scores(metrics, train_outputs, run.loaders.train_sample.split.y)
    val_scores, *half_scores = progress.selection.scores(metrics, val_outputs)

    row: Epoch = {"epoch": epoch}
    for metric in metrics:
        row[f"train_{metric}"] = train_scores[metric]
        if val_scores:
            row[f"val_{metric}"] = val_scores[metric]
    row["running_loss"] = running_loss
    row["learning_rate"] = (run.config.train.learning_rate or 0) * run.lr_factor(epoch * run.steps_per_epoch - 1)
    row["weight_norm"] = get_total_norm(run.state.weights).item()
    progress.add_epoch(row)

    can_be_best = losses_are_finite(row) and progress.is_at_full_size
    if can_be_best and progress.selection.offer(val_outputs, [val_scores, *half_scores]):
        progress.selection.arrays["best_train"] = train_outputs
        progress.best_epoch, progress.best_weights = epoch, copy_to_cpu(model.state_dict())
    progress.selection.arrays |= {"last": val_outputs, "last_train": train_outputs}


@torch.no_grad()
def predict(run: Run, loader: BatchLoader) -> np.ndarray:
    """Return the evaluation model's outputs for every example of a split. With many classes, they are sparse."""
    model, size, y = run.state.eval_model, run.eval_batch_size, loader.split.y
    if model.training:
        model.eval()

    def forward(x: torch.Tensor) -> torch.Tensor:
        return model(resize_for_epoch(x, run.config.train, run.streams.epoch))

    sparse = len(run.preprocessing.classes) > MAX_DENSE_CLASSES and run.metric != "auc"
    # Filled in place: small results kept between the large batches would stop the heap from being reused.
    outputs = np.empty((len(y), 2, 2) if sparse else (len(y), run.preprocessing.outputs), np.float32)
    for start, batch_outputs in zip(range(0, len(y), size), parallel_map(forward, loader.eval_batches(size))):
        values = batch_outputs.float().cpu().numpy()
        outputs[start : start + size] = sparse_outputs(values, y[start : start + size]) if sparse else values
    return outputs
