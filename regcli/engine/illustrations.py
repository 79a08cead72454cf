"""The arrays that a report draws, taken while the data and the network are still at hand."""

import numpy as np
import torch
from torch import Tensor, nn

from regcli.analysis.metrics import log_probabilities
from regcli.engine.run import Run

MISTAKES_KEPT = 16


def illustrations(run: Run) -> dict[str, np.ndarray]:
    """What a report draws of the best weights, so that it needs neither the data nor the network."""
    drawn, preprocessing, val = _layer_sizes(run), run.preprocessing, run.dataset.val
    if preprocessing.images and preprocessing.classes and len(val):
        confidence = log_probabilities(run.selection.arrays["best"])
        wrong = np.flatnonzero(confidence.argmax(1) != val.y)
        worst = wrong[np.argsort(-confidence[wrong].max(1), kind="stable")][:MISTAKES_KEPT]
        step = -(-max(preprocessing.shape[:2]) // 128)
        pixels = run.val.inputs.unit_range(run.val.stored(worst))[:, :, ::step, ::step].clamp(0, 1)
        drawn |= {
            "mistakes.places": worst,
            "mistakes.pixels": (pixels * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy(),
        }
    return drawn


@torch.no_grad()
def fitted_curve(run: Run, name: str) -> dict[str, np.ndarray]:
    """For one input and one target: (input, standardized target) points of the data and of the present weights."""
    preprocessing = run.preprocessing
    if preprocessing.shape != (1,) or len(preprocessing.target_mean) != 1:
        return {}
    splits = {"train": run.train_sample.split.sample(300), "val": run.dataset.val.sample(300)}
    points = {split: np.hstack([some.x[some.rows], some.y]) for split, some in splits.items()}
    xs = np.concatenate(list(points.values()))[:, 0]
    grid = torch.linspace(float(xs.min()), float(xs.max()), 400, device=run.val.device)[:, None]
    points[name] = torch.cat([grid, run.learner.scored(grid)], 1).cpu().numpy()
    return {
        f"curve.{key}": pairs * [preprocessing.std[0], 1] + [preprocessing.mean[0], 0] for key, pairs in points.items()
    }


def _layer_sizes(run: Run) -> dict[str, np.ndarray]:
    """The root mean square of each weight layer's input and of the gradient there, on a few training examples."""
    network, seen = run.learner.scored, []

    def watch(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and inputs[0].requires_grad:
            seen.append(inputs[0])

    x = next(run.train_sample.clean(min(32, run.evaluation_batch))).requires_grad_()
    hooks = [
        layer.register_forward_pre_hook(watch)
        for layer in network.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    outputs = network(x.clone())
    for hook in hooks:
        hook.remove()
    if not seen:
        return {}
    loss = run.learner.loss(outputs, run.train_sample.targets(run.train_sample.split.y[: len(x)]))
    gradients = torch.autograd.grad(loss, seen, materialize_grads=True)
    sizes = [[tensor.detach().square().mean().sqrt().item() for tensor in pair] for pair in zip(seen, gradients)]
    return {"layers": np.array(sizes)}
