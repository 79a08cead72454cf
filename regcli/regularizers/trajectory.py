"""Regularizers that choose where along the course of training the model is taken."""

from pydantic import Field

from regcli.regularizers.base import Card, Problem, Regularizer


class EarlyStopping(Regularizer):
    card = Card(
        does="Stops after `patience` epochs without a gain of `min_delta` in the validation metric.",
        helps="When the validation score peaks and then falls. It also saves time.",
        usual="true; or a patience of 5 to 20 under a constant learning rate",
        source="Prechelt 1998",
    )
    main = "patience"

    patience: int | None = Field(
        None,
        ge=1,
        description="Epochs to wait for a gain. Default: 10 under a constant rate; under a falling one, half of "
        "train.epochs (at least 5), so that a slow run is not cut off before its rate anneals.",
    )
    min_delta: float = Field(0.0, ge=0, description="The smallest change of the metric that counts as a gain.")

    @property
    def active(self) -> bool:
        return True

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        return {"": "it watches validation data, and data.val is 0"} if problem.validation is False else {}

    def stops(self, scores: list[float], epochs: int, anneals: bool) -> bool:
        patience = self.patience or (max(5, epochs // 2) if anneals else 10)
        last_gain = 0
        for epoch, score in enumerate(scores):
            if score > scores[last_gain] and score - scores[last_gain] >= self.min_delta:
                last_gain = epoch
        return len(scores) - 1 - last_gain >= patience


class Ema(Regularizer):
    card = Card(
        does="Scores and keeps an exponential moving average of the weights and the batch-norm statistics.",
        helps="When the validation score jumps about from epoch to epoch, as under a high or constant rate.",
        usual="0.99 to 0.999",
        source="Polyak and Juditsky 1992",
    )
    main = "decay"

    decay: float = Field(0.99, ge=0, lt=1, description="The share of the average that survives a step.")

    def averaging(self, step: int) -> float:
        # The warm-up lets a short run forget its random initial weights.
        return min(self.decay, step / (step + 9))
