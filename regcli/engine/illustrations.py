"""The arrays that a report draws, computed while the data and the model are still in memory."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from regcli.analysis.metrics import confidences, predicted_classes
from regcli.data.scaling import unscale_feature
from regcli.engine.run import Run
from regcli.models.build import weights_of
from regcli.models.tracing import weight_layers

MISTAKES_KEPT, MISTAKE_SIDE = 16, 128
BOUNDARY_SIDE, MOST_BOUNDARY_CLASSES = 64, 10
WEIGHT_POWERS = np.linspace(-8, 2, 61)  # the edges of the histogram of absolute weights, as powers of ten
MOST_WEIGHTS_COUNTED = 1_000_000


def illustrations(run: Run) -> dict[str, np.ndarray]:
    """Return what a report draws of the best weights, so that it needs neither the data nor the model."""
    arrays = _layer_statistics(run)
    if run.preprocessing.images and run.preprocessing.classes and len(run.dataset.val):
        arrays |= _worst_mistakes(run)
    return arrays


@torch.no_grad()
def fitted_curve(run: Run, name: str) -> dict[str, np.ndarray]:
    """For one input and one target, return (input, standardized target) points of the data and of the model."""
    preprocessing = run.preprocessing
    if preprocessing.shape != (1,) or len(preprocessing.target_mean) != 1:
        return {}
    splits = {"train": run.loaders.train_sample.split.sample(300), "val": run.dataset.val.sample(300)}
    points = {label: np.hstack([split.x[split.rows], split.y]) for label, split in splits.items()}
    xs = np.concatenate(list(points.values()))[:, 0]
    grid = torch.linspace(float(xs.min()), float(xs.max()), 400, device=run.loaders.val.device)[:, None]
    points[name] = torch.cat([grid, run.state.eval_model(grid)], 1).cpu().numpy()
    return {
        f"curve.{label}": np.c_[unscale_feature(pairs[:, 0], 0, preprocessing), pairs[:, 1]]
        for label, pairs in points.items()
    }


def epoch_illustrations(run: Run, epoch: str) -> dict[str, np.ndarray]:
    """Return what a report draws of both the "best" and the "last" weights, whichever the model holds now."""
    return _decision_boundary(run, epoch) | _count_weight_sizes(run, epoch)


@torch.no_grad()
def _decision_boundary(run: Run, epoch: str) -> dict[str, np.ndarray]:
    """For a classifier of two numbers, return its outputs on a grid over the inputs, and some training examples."""
    preprocessing = run.preprocessing
    has_two_numbers = preprocessing.shape == (2,) and len(preprocessing.ranges) == 2
    if not has_two_numbers or not 2 <= len(preprocessing.classes) <= MOST_BOUNDARY_CLASSES:
        return {}
    sample = run.loaders.train_sample.split.sample(300)
    x = sample.x[sample.rows]
    margin = 0.1 * np.ptp(x, axis=0) + 0.01
    axes = np.linspace(x.min(0) - margin, x.max(0) + margin, BOUNDARY_SIDE)
    grid = torch.tensor(np.dstack(np.meshgrid(*axes.T)).reshape(-1, 2), device=run.loaders.val.device).float()
    outputs = torch.cat([run.state.eval_model(batch) for batch in grid.split(run.eval_batch_size)])

    def unscale(points: np.ndarray) -> np.ndarray:
        return np.stack([unscale_feature(values, place, preprocessing) for place, values in enumerate(points.T)])

    return {
        f"boundary.{epoch}": outputs.float().cpu().numpy(),
        "boundary.axes": unscale(axes),
        "boundary.x": unscale(x).T,
        "boundary.y": sample.y,
    }


def _count_weight_sizes(run: Run, epoch: str) -> dict[str, np.ndarray]:
    """Return a histogram of the weights that penalties act on. A large network's are sampled."""
    weights = [weight.detach().flatten() for weight in weights_of(run.state.eval_model)]
    if not weights:
        return {}
    step = math.ceil(sum(map(len, weights)) / MOST_WEIGHTS_COUNTED)
    sizes = torch.cat([weight[::step] for weight in weights]).abs().float().cpu().numpy()
    powers = np.log10(sizes.clip(1e-30)).clip(WEIGHT_POWERS[0], WEIGHT_POWERS[-1])
    return {f"weight_sizes.{epoch}": np.histogram(powers, WEIGHT_POWERS)[0], "weight_sizes.powers": WEIGHT_POWERS}


def _worst_mistakes(run: Run) -> dict[str, np.ndarray]:
    """Return the validation images that the best weights get wrong with the most confidence."""
    outputs, loader = run.progress.selection.arrays["best"], run.loaders.val
    wrong = np.flatnonzero(predicted_classes(outputs) != loader.split.y)
    worst = wrong[np.argsort(-confidences(outputs)[wrong], kind="stable")][:MISTAKES_KEPT]
    stride = math.ceil(max(run.preprocessing.shape[:2]) / MISTAKE_SIDE)
    pixels = loader.inputs.unit_range(loader.stored(worst))[:, :, ::stride, ::stride].clamp(0, 1)
    return {
        "mistakes.places": worst,
        "mistakes.pixels": (pixels * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy(),
    }


def _layer_statistics(run: Run) -> dict[str, np.ndarray]:
    """Return the root mean square of each weight layer's input, and of the gradient there, on a few examples."""
    model, loader = run.state.eval_model, run.loaders.train_sample
    layer_inputs: list[Tensor] = []

    def record(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and inputs[0].requires_grad:
            layer_inputs.append(inputs[0])

    x = next(loader.eval_batches(min(32, run.eval_batch_size))).requires_grad_()
    hooks = [layer.register_forward_pre_hook(record) for layer in weight_layers(model)]
    outputs = model(x.clone())
    for hook in hooks:
        hook.remove()
    if not layer_inputs:
        return {}
    loss = run.state.loss_function(outputs, loader.targets(loader.split.y[: len(x)])).mean()
    gradients = torch.autograd.grad(loss, layer_inputs, materialize_grads=True)
    sizes = [
        [tensor.detach().square().mean().sqrt().item() for tensor in pair] for pair in zip(layer_inputs, gradients)
    ]
    return {"layers": np.array(sizes)}
