"""A run's stored outputs on held-out examples, which every comparison is computed from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from regcli.analysis.metrics import Scorer
from regcli.store.folder import RunFolder, damaged
from regcli.store.records import Result

MOST_DENSE_CLASSES = 256  # a run with more classes stores sparse outputs

# "crossed" scores each half of the validation data at the epoch that the other half selects.
ScoredEpoch = Literal["best", "crossed", "last"]


@dataclass(frozen=True)
class Outcome:
    """One run's outputs and targets on one split. Regression values are on the scale of `scorer`."""

    outputs: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    scorer: Scorer

    def rescale(self, scorer: Scorer) -> "Outcome":
        """Return the same outcome, standardized as `scorer` expects. Each fold has its own mean and deviation."""
        if scorer == self.scorer or not scorer.target_std:
            return self

        def convert(standardized: np.ndarray) -> np.ndarray:
            values = standardized.astype(np.float64) * self.scorer.target_std + self.scorer.target_mean
            if scorer.log_targets != self.scorer.log_targets:
                values = np.log(values) if scorer.log_targets else np.exp(values)
            return (values - scorer.target_mean) / scorer.target_std

        return Outcome(convert(self.outputs), convert(self.y), self.groups, scorer)


def stored_scorer(result: Result, stored: Mapping[str, np.ndarray]) -> Scorer:
    """Return the scorer of a run, given its stored outcomes. Format 1 had no logged targets."""
    decision = result.decision
    return Scorer(
        target_std=tuple(stored["target_std"].tolist()),
        absolute=result.config["train"].get("loss") == "mae",
        target_mean=tuple(stored["target_mean"].tolist()),
        log_targets=bool(np.any(stored.get("target_log", False))),
        offsets=tuple(decision.offsets) if decision else (),
        positive=result.classes.index(decision.positive) if decision and decision.positive in result.classes else None,
    )


def read_outcome(result: Result, split: str, epoch: ScoredEpoch) -> Outcome:
    """Return a run's outcome. A diverged run is scored as a blind guess, so that it counts against its setting."""
    stored = RunFolder(Path(result.path)).read_outcomes()
    try:
        y = stored[f"{split}.y"]
        outputs = stored[f"{split}.{epoch}"] if result.status == "done" else _guess_blindly(y, len(result.classes))
        return Outcome(outputs, y, stored[f"{split}.groups"], stored_scorer(result, stored))
    except KeyError as error:
        raise damaged(Path(result.path) / "outcomes.safetensors", f"no {error}") from None


def _guess_blindly(y: np.ndarray, classes: int) -> np.ndarray:
    """Return the outputs of a model that has learnt nothing: the mean target, or equal probabilities."""
    if not classes:
        return np.zeros(y.shape)
    rows = np.arange(len(y))
    guesses = (y + rows) % classes  # right exactly as often as chance would be
    if classes > MOST_DENSE_CLASSES:
        label_and_guess = np.stack([y, guesses], 1)
        return np.stack([label_and_guess, np.full(label_and_guess.shape, -np.log(classes))], 2)
    logits = np.zeros((len(y), classes))
    logits[rows, guesses] = 1e-3
    return logits
