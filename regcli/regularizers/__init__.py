"""The regularizers. An entry in `REGULARIZERS` gives one its YAML key, help, search range, ablation arm and tests."""

from collections.abc import Mapping

from regcli.regularizers.augmentation import Augmentation
from regcli.regularizers.base import Problem, Regularizer
from regcli.regularizers.layers import BatchNorm, Dropout, StochasticDepth
from regcli.regularizers.randomization import DomainRandomization
from regcli.regularizers.sharpness import Sam
from regcli.regularizers.targets import CutMix, LabelSmoothing, Mixup
from regcli.regularizers.trajectory import Distillation, EarlyStopping, Ema
from regcli.regularizers.weights import L1, L2, MaxNorm, WeightDecay

# Hooks run in this order, whatever the order in the config.
REGULARIZERS: dict[str, type[Regularizer]] = {
    "early_stopping": EarlyStopping,
    "l1": L1,
    "l2": L2,
    "weight_decay": WeightDecay,
    "dropout": Dropout,
    "batch_norm": BatchNorm,
    "augmentation": Augmentation,
    "domain_randomization": DomainRandomization,
    "label_smoothing": LabelSmoothing,
    "mixup": Mixup,
    "cutmix": CutMix,
    "max_norm": MaxNorm,
    "ema": Ema,
    "stochastic_depth": StochasticDepth,
    "sam": Sam,
    "distillation": Distillation,
}


def applicable_regularizers(problem: Problem, types: Mapping[str, type[Regularizer]]) -> dict[str, Regularizer]:
    """Return every regularizer that can have an effect here, at its usual strength."""
    usual = {name: kind.usual(problem) for name, kind in types.items()}
    return {name: regularizer for name, regularizer in usual.items() if not regularizer.why_inapplicable(problem)}
