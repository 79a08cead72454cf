"""Gathering what the diagnosis needs from a finished run. The test data is not looked at."""

import weakref

import numpy as np

from regcli.analysis.baselines import Baselines, Examples, compute_errors, fit_baselines
from regcli.analysis.fitted_run import FittedRun, SavedModel
from regcli.analysis.metrics import COUNTING_METRICS, Scorer
from regcli.data.checks import list_leaks_and_shifts
from regcli.data.dataset import Split
from regcli.engine.run import Run
from regcli.store.records import Epoch

MAX_COMPARED_EXAMPLES = 1000
MAX_COLUMNS, IMAGE_SIDE = 1000, 12  # of the simple models' inputs

# By the `id` of a data set, for as long as it lives. The runs of a study share theirs.
_baselines: dict[tuple[int, Scorer, str], Baselines] = {}


def gather_evidence(run: Run, diverged: bool) -> FittedRun:
    dataset = run.dataset
    return FittedRun(
        config=run.config,
        problem=dataset.problem(run.config),
        history=_history_as_saved(run),
        metric=run.metric,
        diverged=diverged,
        saved=_score_saved_model(run) if run.progress.best_epoch else None,
        train_examples=len(dataset.train),
        baselines=_get_baselines(run),
        findings=list_leaks_and_shifts(dataset),
    )


def _history_as_saved(run: Run) -> list[Epoch]:
    """Return the history, with the best epoch's metric as it is after calibration has moved some decisions."""
    progress, history = run.progress, list(run.progress.history)
    if progress.best_epoch and len(run.dataset.val) and run.config.train.calibrate and run.metric in COUNTING_METRICS:
        arrays, train_y = progress.selection.arrays, run.loaders.train_sample.split.y
        history[progress.best_epoch - 1] = history[progress.best_epoch - 1] | {
            f"train_{run.metric}": run.scorer.score(run.metric, arrays["best_train"], train_y),
            f"val_{run.metric}": run.scorer.score(run.metric, arrays["best"], run.dataset.val.y),
        }
    return history


def _choose_compared(run: Run) -> tuple[Split, np.ndarray]:
    """Return the split on which the network is compared with simple models, and a sample of its examples."""
    split = run.dataset.val if len(run.dataset.val) else run.loaders.train_sample.split
    return split, np.linspace(0, len(split) - 1, min(len(split), MAX_COMPARED_EXAMPLES)).round().astype(int)


def _score_saved_model(run: Run) -> SavedModel:
    arrays, val = run.progress.selection.arrays, run.dataset.val
    split, chosen = _choose_compared(run)

    def score(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        return compute_errors(run.scorer, run.metric, outputs, y) if len(y) else np.zeros(0)

    return SavedModel(
        epoch=run.progress.best_epoch,
        train_errors=score(arrays["best_train"], run.loaders.train_sample.split.y),
        val_errors=score(arrays["best"], val.y),
        compared_errors=score(arrays["best" if len(val) else "best_train"][chosen], split.y[chosen]),
    )


def _get_baselines(run: Run) -> Baselines:
    if run.dataset.world:  # the training images are rendered for this run alone
        return _fit_baselines(run)
    key = (id(run.dataset), run.scorer, run.metric)
    if key not in _baselines:
        _baselines[key] = _fit_baselines(run)
        weakref.finalize(run.dataset, _baselines.pop, key, None)
    return _baselines[key]


def _fit_baselines(run: Run) -> Baselines:
    def select(split: Split, chosen: np.ndarray | slice) -> Examples:
        if not run.preprocessing.images:
            return Examples(split.x[split.rows[chosen], :MAX_COLUMNS], split.y[chosen])
        stride = max(1, max(split.x.shape[1:3]) // IMAGE_SIDE)
        return Examples(split.x[:, ::stride, ::stride][split.rows[chosen]], split.y[chosen])

    train = run.loaders.train_sample.split
    return fit_baselines(
        select(train, slice(None)), train.groups, select(*_choose_compared(run)), run.scorer, run.metric
    )
