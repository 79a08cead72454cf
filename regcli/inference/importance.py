"""Permutation importance: how much worse a saved model does on held-out rows when one column is shuffled."""

from collections.abc import Iterator

import numpy as np
import torch

from regcli.analysis.metrics import Scorer, direction
from regcli.analysis.statistics import Sample
from regcli.data.checks.features import list_inputs
from regcli.data.dataset import Split
from regcli.inference.model import Member
from regcli.seeds import stream
from regcli.store.records import Result

ROWS_AT_ONCE = 1024


def shuffle_columns(result: Result, source: str | None, split: Split) -> Iterator[tuple[str, Sample]]:
    """Yield each column's name, with the fall of every example's score when that column is shuffled.

    The inputs that one column gives, such as the categories of a one-hot code, are shuffled together.
    """
    member = Member(result, source, torch.device("cpu"))
    scorer = Scorer.of(member.preprocessing, member.config.train.loss)

    @torch.no_grad()
    def score(x: np.ndarray) -> np.ndarray:
        outputs = torch.cat([member.outputs(rows) for rows in torch.from_numpy(x).split(ROWS_AT_ONCE)])
        return direction(result.metric) * scorer.terms(result.metric, outputs.numpy(), split.y)

    x = split.x[split.rows]
    intact = score(x)
    for column in list_inputs(member.preprocessing):
        original = x[:, column.features].copy()
        x[:, column.features] = stream(result.seed, f"shuffle {column.name}").permutation(original)
        yield column.name, Sample(intact - score(x), split.groups)
        x[:, column.features] = original
