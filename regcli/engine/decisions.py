"""Calibrating a trained classifier, and fixing how its probabilities become predicted classes."""

import math
from dataclasses import replace

import numpy as np
import torch

from regcli.analysis.calibration import cross_calibrate, decision_offsets, fit_calibration
from regcli.engine.run import Run
from regcli.models.build import is_calibrated
from regcli.store.records import Decision


def calibrate(run: Run, outputs: dict[str, np.ndarray]) -> Run:
    """Calibrate the best weights, the validation outputs and the given test outputs, all in place.

    Return the run with the scorer that decides as `regcli predict` will.
    """
    progress, y = run.progress, run.dataset.val.y
    arrays, halves = progress.selection.arrays, progress.selection.halves
    if not is_calibrated(run.config, run.preprocessing) or not len(y) or "test.best" not in outputs:
        return run
    for epoch in ("best", "last"):
        if f"test.{epoch}" not in outputs:
            continue
        calibration = fit_calibration(arrays[epoch], y)
        arrays[f"{epoch}_train"] = calibration.apply(arrays[f"{epoch}_train"])
        for name in outputs.keys() & {f"test.{epoch}", f"boundary.{epoch}"}:
            outputs[name] = calibration.apply(outputs[name])
        if epoch == "best":
            arrays["best"] = calibration.apply(arrays["best"])
            progress.best_weights["calibrate.scale"].mul_(calibration.scale)
            progress.best_weights["calibrate.bias"].mul_(calibration.scale).add_(torch.from_numpy(calibration.bias))
    for name in ("crossed", "last"):  # comparisons use these, so they must not profit from their own calibration
        arrays[name] = cross_calibrate(arrays[name], y, halves)
    offsets = decision_offsets(run.metric, run.dataset.class_counts, arrays["best"])
    return replace(run, scorer=replace(run.scorer, offsets=offsets))


def describe_decision(run: Run) -> Decision | None:
    classes, positive = run.preprocessing.classes, run.scorer.positive
    if not classes:
        return None
    offsets, threshold = list(run.scorer.offsets), None
    if len(classes) == 2 and positive is not None:
        threshold = 1 / (1 + math.exp(offsets[positive] - offsets[1 - positive])) if offsets else 0.5
    return Decision(positive=None if positive is None else classes[positive], threshold=threshold, offsets=offsets)
