"""Which runs share a stack."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from regcli.data.dataset import Dataset
from regcli.execution.task import Job, Task
from regcli.regularizers.base import SHARED_HOOKS

MOST_SEATS = 32
SMALL = 6e6  # multiplications a batch, up to which a step is mostly overhead


def stack_key(job: Job, dataset: Dataset) -> Hashable | None:
    """Equal for runs that can share a stack; None for a run that gains nothing from one."""
    config, preprocessing = job.config, dataset.preprocessing
    model, train, examples = config.model, config.train, len(dataset.train)
    if model.name not in ("mlp", "polynomial") or train.precision == "bfloat16" or dataset.world:
        return None
    sides = [
        math.prod(preprocessing.shape) * (1 + (model.bins or 0)),
        *[model.width or 1] * (model.depth or 0),
        preprocessing.outputs,
    ]
    if sum(a * b for a, b in zip(sides, sides[1:])) * min(train.batch_size, examples) > SMALL:  # noqa: RUF007
        return None
    shared = tuple(regularizer for hook in SHARED_HOOKS for regularizer in config.using(hook))
    train = train.model_copy(update={"learning_rate": None})  # each seat has its own
    # Folds may differ in their last batch. (One example left over joins the batch before it.)
    batches = ("folds", (examples - 2) // train.batch_size) if config.data.folds and train.batch_size > 1 else examples
    return (
        model,
        train,
        shared,
        config.regularizers.model_dump()["batch_norm"],
        preprocessing.shape,
        preprocessing.outputs,
        batches,
    )


def plan_tasks(jobs: Sequence[tuple[Job, Hashable | None]], width: int) -> list[Task]:
    """Tasks for `width` workers. The plan covers finished runs too, so that a resumed command makes the same one."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job, key in jobs:
        groups[job.folder if key is None else key].append(job)
    tasks = []
    for group in groups.values():
        parts = max(math.ceil(len(group) / MOST_SEATS), min(width // len(groups), len(group) // 2))
        for part in range(parts):
            members = group[part * len(group) // parts : (part + 1) * len(group) // parts]
            tasks.append(tuple(replace(job, seat=seat, seats=len(members)) for seat, job in enumerate(members)))
    return tasks
