"""Regularizers that use the path of training: where to stop on it, and the average of the weights along it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from pydantic import Field

from regcli.regularizers.base import Card, Problem, Regularizer
from regcli.settings import Range

if TYPE_CHECKING:
    from torch import Tensor, nn

    from regcli.regularizers.averaging import WeightAverage


class EarlyStopping(Regularizer):
    card = Card(
        does="Stops after `patience` epochs without a gain of `min_delta` in the validation metric.",
        helps="When the validation score peaks and then falls. It also saves time.",
        usual="true; or a patience of 5 to 20 under a constant learning rate",
        source="Prechelt 1998",
    )
    main = "patience"
    stackable = True

    patience: int | None = Field(
        None,
        ge=1,
        description="Epochs to wait for a gain. Default: 10 under a constant learning rate; under a falling one, half "
        "of train.epochs (at least 5), so that a slow run is not cut off before its learning rate anneals.",
    )
    min_delta: float = Field(0.0, ge=0, description="The smallest change of the metric that counts as a gain.")

    @property
    def active(self) -> bool:
        return True

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        return {"": "it needs validation data, and data.val is 0"} if problem.validation is False else {}

    def stopping_rule(self, epochs: int, anneals: bool) -> Callable[[float], bool]:
        patience = self.patience or (max(5, epochs // 2) if anneals else 10)
        best: float | None = None
        waited = 0

        def should_stop(score: float) -> bool:
            nonlocal best, waited
            if best is None or (score > best and score - best >= self.min_delta):
                best, waited = score, 0
            else:
                waited += 1
            return waited >= patience

        return should_stop


class Ema(Regularizer):
    card = Card(
        does="Evaluates and saves an exponential moving average (EMA) of the weights and the batch-norm statistics.",
        helps="When the validation score jumps about from epoch to epoch, as under a high or constant learning rate.",
        usual="0.99 to 0.999",
        source="Polyak and Juditsky 1992",
    )
    stackable = True

    decay: float = Field(0.99, ge=0, lt=1, description="The share of the average that is kept at each step.")

    def create_state(self, model: nn.Module) -> WeightAverage:
        from regcli.regularizers.averaging import WeightAverage

        return WeightAverage(model)

    def update_state(self, state: WeightAverage, step: Tensor) -> None:
        state.update(self.decay, step)

    def eval_model(self, model: nn.Module, state: WeightAverage) -> nn.Module:
        return state.model


class Distillation(Regularizer):
    card = Card(
        does="Adds a loss for disagreeing with a teacher, which is a moving average of the network's own weights.",
        helps="When labels are noisy, because the slower teacher has not yet memorized the wrong ones.",
        usual="0.3 to 3",
        source="Tarvainen and Valpola 2017",
    )
    main = "strength"
    search = Range(low=0.25, high=8, factor=2, off=True)
    mild, excessive = 1.0, 30.0

    strength: float = Field(
        1.0,
        ge=0,
        description="The weight of the added loss: the KL divergence from the teacher's probabilities, or for "
        "regression half the squared difference from its outputs.",
    )
    decay: float = Field(0.99, ge=0, lt=1, description="The share of the teacher's weights that is kept at each step.")

    @property
    def active(self) -> bool:
        return self.strength > 0

    def create_state(self, model: nn.Module) -> WeightAverage:
        from regcli.regularizers.averaging import WeightAverage

        return WeightAverage(model)

    def extra_loss(self, x: Tensor, outputs: Tensor, state: WeightAverage, classification: bool) -> Tensor:
        import torch

        with torch.no_grad():
            teacher = state.model(x).float()
        if not classification:
            return self.strength * 0.5 * (outputs - teacher).square().mean()
        teacher = teacher.log_softmax(-1)
        return self.strength * (teacher.exp() * (teacher - outputs.log_softmax(-1))).sum(-1).mean()

    def update_state(self, state: WeightAverage, step: Tensor) -> None:
        state.update(self.decay, step)
