"""Regularizers that are layers of the network. They fill slots; `regcli.models` builds the layers."""

from dataclasses import replace
from typing import Any

from pydantic import Field

from regcli.regularizers.base import Card, Problem, Regularizer, Slots
from regcli.settings import Range


def _is_linear(problem: Problem) -> bool:
    return problem.model == "polynomial" or (problem.model in ("mlp", "tabular") and problem.depth == 0)


class Dropout(Regularizer):
    card = Card(
        does="Drops each unit with probability p in training and divides the rest by 1−p. Evaluation uses all units.",
        helps="When wide layers memorize the training data.",
        usual="0.1 to 0.5 on hidden units; up to 0.2 on inputs",
        source="Srivastava et al. 2014",
    )
    main = "hidden"
    search = Range(low=0.1, high=0.9, step=0.1, off=True)
    mild, excessive = 0.2, 0.6
    stackable = True

    hidden: float = Field(0.3, ge=0, lt=1, description="The probability of dropping a hidden unit.")
    input: float = Field(0.0, ge=0, lt=1, description="The probability of dropping an input value.")

    @classmethod
    def expand_short_form(cls, value: Any) -> Any:
        # `{input: 0.1}` asks for that alone, not for the usual hidden dropout too.
        return {"hidden": 0, **value} if isinstance(value, dict) and value else super().expand_short_form(value)

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        if self.hidden and _is_linear(problem):
            return {"hidden": "a linear model has no hidden units; {input: P} drops inputs"}
        return {}

    def slots(self, slots: Slots) -> Slots:
        return replace(slots, dropout=self.hidden, input_dropout=self.input)


class BatchNorm(Regularizer):
    card = Card(
        does="Standardizes each unit before its activation: by the batch in training, by running averages afterwards.",
        helps="In deep and convolutional networks, which then train faster and tolerate a higher learning rate.",
        usual="true, with batches of 16 or more",
        source="Ioffe and Szegedy 2015",
    )
    stackable = True

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        if _is_linear(problem):
            return {"": "a linear model has no hidden units to normalize"}
        if problem.model not in ("mlp", "tabular", "cnn", "resnet"):
            return {"": f"{problem.model} decides its own normalization; it can be added only to the built-in networks"}
        if problem.batch_size < 2:
            return {"": "it needs train.batch_size of at least 2"}
        return {}

    def slots(self, slots: Slots) -> Slots:
        return replace(slots, batch_norm=True)


class StochasticDepth(Regularizer):
    card = Card(
        does="Skips residual blocks at random for each example, with a probability that rises to p at the last block.",
        helps="In deep residual networks.",
        usual="0.05 to 0.3",
        source="Huang et al. 2016",
    )
    search = Range(low=0.1, high=0.5, step=0.1, off=True)
    mild, excessive = 0.1, 0.6

    probability: float = Field(0.1, ge=0, lt=1, description="The probability of skipping the last block.")

    def why_inapplicable(self, problem: Problem) -> dict[str, str]:
        if problem.model in ("mlp", "tabular", "cnn", "polynomial") or ".py:" in problem.model:
            return {"": f"it needs residual blocks that regcli knows, as in resnet; {problem.model} has none"}
        return {}

    def slots(self, slots: Slots) -> Slots:
        return replace(slots, stochastic_depth=self.probability)
