"""Turning `--minutes` into numbers of replicates.

The time of a run is estimated from its config, and never measured. The same command therefore does the same work and
gives the same findings on a busy machine, on a fast one, and after an interruption.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.engine.transfer import trains_on_features
from regcli.execution.planning import USUAL_FEATURES, stack_key
from regcli.execution.task import Job
from regcli.seeds import RandomStreams
from regcli.studies.design import Design

DEFAULT_MINUTES = 1.0
MOST_REPLICATES = 200
MOST_DEFAULT_REPLICATES = 80  # without --minutes, so that a tiny job does not fill a minute for little gain
MOST_STAGES = 4

# The reference machine: two cores of a laptop. `benchmarks/ablation.py cost` compares these figures with real runs.
CORES = 2
SECONDS_PER_RUN = 0.02
SECONDS_PER_EPOCH = 0.0006
SECONDS_PER_STEP = 0.0005
SECONDS_PER_STACKED_STEP = 0.00006
MULTIPLICATIONS_PER_SECOND = 4e10


@dataclass(frozen=True)
class Cost:
    """Estimates the time of runs that share a network and its data."""

    dataset: Dataset
    multiplications: int  # for one example, forwards
    has_folds: bool

    def seconds(self, configs: Iterable[Config]) -> float:
        """Return the time that the reference machine takes for one run of each config."""
        return sum(map(self._core_seconds, configs)) / CORES

    def _core_seconds(self, config: Config) -> float:
        dataset = self.dataset
        steps = math.ceil(len(dataset.train) / config.train.batch_size)
        overhead = steps * SECONDS_PER_STEP
        if stack_key(Job(config, Path(), dataset.data_id), dataset) is not None:
            # Folds differ in their last batch, so each takes that step outside the stack.
            overhead = steps * SECONDS_PER_STACKED_STEP + (2 * SECONDS_PER_STEP if self.has_folds else 0)
        # A backward pass costs two forward ones, and two splits are scored after every epoch.
        passes = 3 * len(dataset.train) + len(dataset.train_sample) + len(dataset.val)
        epoch = SECONDS_PER_EPOCH + overhead + passes * self.multiplications / MULTIPLICATIONS_PER_SECOND
        extra_passes = len(config.using("gradients")) + len(config.using("extra_loss")) / 2
        return SECONDS_PER_RUN + config.train.epochs * epoch * (1 + extra_passes)


def estimate_cost(config: Config, dataset: Dataset, design: Design) -> Cost:
    return Cost(dataset, _count_multiplications(config, dataset), bool(design.folds))


def plan_stages(
    design: Design, seconds_per_replicate: float, minutes: float | None, spent_seconds: float = 0, fewest: int = 2
) -> list[int]:
    """Return the rising numbers of replicates at which a study looks at its results.

    The default budget always allows the design's replicates. A budget that the user set may cut them down to `fewest`.
    """
    seconds = 60 * (minutes or DEFAULT_MINUTES) - spent_seconds
    affordable = int(min(seconds / seconds_per_replicate, MOST_REPLICATES if minutes else MOST_DEFAULT_REPLICATES))
    if affordable <= design.replicates:
        return [max(affordable, fewest) if minutes else design.replicates]
    rounds = affordable // design.round_size
    stages = {design.round_size * math.ceil(rounds / 2**halvings) for halvings in range(MOST_STAGES)}
    return sorted({max(stage, design.replicates) for stage in stages})


def _count_multiplications(config: Config, dataset: Dataset) -> int:
    model, preprocessing = config.model, dataset.preprocessing
    inputs = math.prod(preprocessing.shape)
    if model.name == "polynomial":
        return inputs * (model.depth or 1) * preprocessing.outputs
    if model.name == "mlp":
        widths = [inputs * (1 + (model.bins or 0)), *[model.width or 1] * (model.depth or 0), preprocessing.outputs]
        return sum(a * b for a, b in pairwise(widths))
    if trains_on_features(config, dataset):  # the backbone runs only once, however many runs follow
        return USUAL_FEATURES * preprocessing.outputs
    # These load torch, which takes longer than many small runs do.
    from regcli.models.build import build_network
    from regcli.models.tracing import measure_cost

    network = build_network(config, preprocessing, RandomStreams(config.seed), download=False)
    return measure_cost(network, preprocessing.shape, preprocessing.outputs).multiplications
