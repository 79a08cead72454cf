"""Measurements of the given config: the scale of its errors, its learning curve, and the columns that it relies on."""

import math
from collections import defaultdict
from contextlib import suppress

import numpy as np

from regcli.analysis.arms import Arm
from regcli.analysis.evidence import ErrorScale
from regcli.analysis.forecast import CurvePoint, forecast_gains
from regcli.analysis.metrics import COUNTING_METRICS, Scorer
from regcli.analysis.statistics import Sample, estimate, pool_seed_variances
from regcli.config.load import change
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.store.diagnosis import ColumnEffect, MoreData, SubsetScore
from regcli.studies.climb import FEWEST_REPLICATES
from regcli.studies.clock import OutOfTime, now
from regcli.studies.experiments import Experiments

MULTIPLES = (2, 4)
HALVINGS = 3
FEWEST_EXAMPLES = 8
LONGEST_SHUFFLING = 0.1  # of the budget
MOST_SHUFFLED_ROWS, MOST_SHUFFLED_VALUES = 2000, 100_000  # the second counts a row once for each input


def measure_scale(config: Config, dataset: Dataset) -> ErrorScale:
    """Return the scale on which the error of always guessing the commonest class, or the mean, is 1."""
    metric, classes = dataset.metric(config), len(dataset.preprocessing.classes)
    y = dataset.val.y if dataset.world else np.concatenate([dataset.train_sample.y, dataset.val.y[:2000]])
    guess = np.log(np.bincount(y, minlength=classes) + 1e-3) if classes else y.mean(0)
    scorer = Scorer.of(dataset.preprocessing, config.train.loss)
    return ErrorScale(metric, scorer.score(metric, np.broadcast_to(guess, (len(y), len(guess))), y))


def forecast_more_data(
    experiments: Experiments,
    config: Config,
    dataset: Dataset,
    scale: ErrorScale,
    replicates: int,
    until: float,
    latest: float,
) -> tuple[list[SubsetScore], list[MoreData]]:
    """Train on nested subsets, and return the learning curve with the gains that it forecasts.

    The runs are planned to end by `until`. If even the fewest take longer, they may go on until `latest`.
    """
    metric = experiments.metric
    trained = experiments.train([config], 1, until)[0].results[0].examples["train"]
    fewest = max(FEWEST_EXAMPLES, len(dataset.preprocessing.classes) // 2)
    sizes = [size for halvings in range(1, HALVINGS + 1) if (size := trained >> halvings) >= fewest]
    if dataset.world or not sizes:
        return [], []
    configs = [config, *(change(config, {"data.limit": size, "train.metric": metric}) for size in sizes)]
    replicates = max(experiments.count_affordable(configs, replicates, until), min(FEWEST_REPLICATES, replicates))
    arms: list[Arm] = []
    with suppress(OutOfTime):
        for one in configs:  # one size at a time, since the loader keeps only a few data sets
            arms += experiments.train([one], replicates, latest)
    points = [(size, arm) for size, arm in zip([trained, *sizes], arms) if not arm.diverged]
    if len(points) < 2 or arms[0].diverged:
        return [], []
    curve = [
        CurvePoint(size, scale.error(arm.score(metric)), arm.gain_over(arms[0], metric).standard_error)
        for size, arm in points
    ]
    present = max(trained, len(dataset.train))
    scores = [
        SubsetScore(examples=size, train=arm.mean_of("best", "train", metric), val=arm.score(metric))
        for size, arm in reversed(points)
    ]
    if not all(math.isfinite(point.error + point.noise) for point in curve):
        return scores, []
    gains = forecast_gains(curve, present, MULTIPLES)
    return scores, [
        MoreData(times=n, mean=gain.mean, low=gain.low, high=gain.high) for n, gain in zip(MULTIPLES, gains)
    ]


def measure_columns(
    experiments: Experiments, config: Config, dataset: Dataset, replicates: int, until: float
) -> list[ColumnEffect]:
    """Return the columns by their permutation importance on validation data, for as many runs as there is time for."""
    if dataset.preprocessing.images:
        return []
    from regcli.inference.importance import shuffle_columns

    rows = max(100, min(MOST_SHUFFLED_ROWS, MOST_SHUFFLED_VALUES // dataset.preprocessing.shape[0]))
    source = config.model.name if config.model.file else None
    samples: dict[str, list[Sample]] = defaultdict(list)
    latest = experiments.clock.allow(LONGEST_SHUFFLING)  # for the first runs, without which there is no interval
    with suppress(OutOfTime):
        for number, (run, result) in enumerate(experiments.list_finished(config, replicates)):
            found = {}
            for name, sample in shuffle_columns(result, source, experiments.runner.dataset(run).val.sample(rows)):
                if now() > (until if number >= FEWEST_REPLICATES else latest):
                    raise OutOfTime
                found[name] = sample
            for name, sample in found.items():
                samples[name].append(sample)
    estimates = [estimate(some, experiments.metric in COUNTING_METRICS) for some in samples.values()]
    effects = []
    for name, one in zip(samples, pool_seed_variances(estimates, len(estimates))):
        low, high = one.interval()
        effects.append(ColumnEffect(column=name, mean=one.mean, low=low, high=high))
    return sorted(effects, key=lambda effect: -effect.mean)
