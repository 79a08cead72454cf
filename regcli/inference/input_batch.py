"""The record in which new inputs reach a model."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class InputBatch:
    """Some new inputs, prepared for each run."""

    names: list[str]
    xs: list[np.ndarray]  # one for each run: folds and image sizes differ in their preprocessing
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by name
    id_column: str | None = None
    ids: list[str] = field(default_factory=list)  # each row's cell in the id column, if there is one
