"""Planning which runs train together in a stack."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

from regcli.data.dataset import Dataset
from regcli.engine.transfer import trains_on_features
from regcli.execution.task import Job, Task

MAX_STACK_SIZE = 32
MAX_STACKED_WORK = 6e6  # multiplications in a batch, up to which a step is mostly overhead
USUAL_FEATURES = 1000  # of a backbone, which is not built until the run starts


def stack_key(job: Job, dataset: Dataset) -> Hashable | None:
    """Return a value that is equal for runs that can share a stack, or None for a run that must train alone."""
    config, preprocessing = job.config, dataset.preprocessing
    model, train, examples = config.model, config.train, len(dataset.train)
    head_only = trains_on_features(config, dataset)
    if (
        not (head_only or model.name in ("mlp", "tabular", "polynomial"))
        or train.precision == "bfloat16"
        or dataset.world
    ):
        return None
    if not all(regularizer.stackable for regularizer in config.active_regularizers):
        return None
    inputs = USUAL_FEATURES if head_only else math.prod(preprocessing.shape) * (1 + (model.bins or 0))
    widths = [inputs, *[model.width or 1] * (model.depth or 0), preprocessing.outputs]
    if sum(a * b for a, b in pairwise(widths)) * min(train.batch_size, examples) > MAX_STACKED_WORK:
        return None

    # The runs of a stack may differ in learning rate, penalties, decay, dropout and whatever acts on the data.
    shared = (*config.using("project"), *config.using("create_state"))
    batch_norm = dict(config.regularizers.items()).get("batch_norm")
    settings = train.model_dump_json(exclude={"learning_rate"})
    # Folds may differ in their last batch. (A lone last example joins the batch before it.)
    batches = ("folds", (examples - 2) // train.batch_size) if config.data.folds and train.batch_size > 1 else examples
    columns = [(c.kind, len(c.features), len(c.rare_categories), c.yes_no) for c in preprocessing.columns]
    inputs_alike = preprocessing.shape, repr(columns) if model.name == "tabular" else None
    return model.model_dump_json(), settings, shared, batch_norm, inputs_alike, preprocessing.outputs, batches


def plan_tasks(jobs: Sequence[tuple[Job, Hashable | None]], workers: int) -> list[Task]:
    """Return tasks for so many workers. The plan covers finished runs too, so that a resumed command makes the same."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job, key in jobs:
        groups[job.folder if key is None else key].append(job)
    tasks = []
    for group in groups.values():
        parts = max(math.ceil(len(group) / MAX_STACK_SIZE), min(workers // len(groups), len(group) // 2))
        for part in range(parts):
            members = group[part * len(group) // parts : (part + 1) * len(group) // parts]
            tasks.append(tuple(replace(job, stack_index=i, stack_size=len(members)) for i, job in enumerate(members)))
    return tasks
