"""What `regcli explain` says about each verdict on a model, each cause and each search method."""

from collections.abc import Mapping

Rows = list[tuple[str, str]]


def _condition(meaning: str, signs: str, fix: str, command: str = "regcli diagnose") -> Rows:
    return [("What it means", meaning), ("How it shows", signs), ("What helps", fix), ("Try it", command)]


def _method(name: str, does: str, suits: str) -> tuple[str, Rows]:
    return name, [("What it does", does), ("When to use it", suits), ("Try it", f"regcli tune --method {name}")]


VERDICTS = {
    "overfitting": _condition(
        "The model has learned details of its training examples that do not hold for new ones.",
        "It does clearly better on training than on validation data. Often the validation loss rises while the "
        "training loss falls.",
        "That depends on the cause: more data, a regularizer, a smaller network, or corrected labels.",
    ),
    "underfitting": _condition(
        "The model has not learned the pattern even in its training data.",
        "It does badly on both splits, or a simple model does better on validation data than it does in training.",
        "Another learning rate, more epochs, a larger network, or weaker regularizers.",
    ),
    "still improving": _condition(
        "Training ended before the model had stopped getting better.",
        "The validation loss was still falling over the last quarter of training.",
        "More epochs, or a higher learning rate.",
        "regcli sweep train.epochs=30,100,300",
    ),
    "good fit": _condition(
        "The saved model shows neither overfitting nor underfitting.",
        "The gap between training and validation data is small or within noise, and the loss has levelled off.",
        "More data or another network may still gain, which only an experiment can show.",
    ),
    "diverged": _condition(
        "Training became unstable, and the loss grew instead of falling.",
        "The last loss is not finite, or is far above that of a model that knows nothing.",
        "A lower learning rate.",
        "regcli sweep train.learning_rate=0.0001,0.001,0.01",
    ),
}

CAUSES = {
    "too little data": _condition(
        "There are too few training examples to tell the pattern from chance.",
        "There is a gap, and the validation score still rises with the number of training examples.",
        "More examples. Failing that, augmentation or a pretrained model.",
        "regcli sweep data.limit=50,100,200,400",
    ),
    "too much capacity": _condition(
        "The network is so flexible that it fits the noise in the training data.",
        "There is a gap, and a smaller network or a linear model does better on validation data.",
        "A narrower or shallower network, or a regularizer.",
        "regcli sweep model.width=8,32,128,512",
    ),
    "too little regularization": _condition(
        "Nothing holds the network back from memorizing its training examples.",
        "A new or stronger regularizer gains on validation data and narrows the gap.",
        "The regularizers that an ablation shows to help.",
        "regcli ablate",
    ),
    "trained too long": _condition(
        "Training went on after the best epoch, and made the model worse.",
        "In a training log, the validation curve turns for the worse while training continues.",
        "Keep the weights of the best epoch, as regcli does, and stop early to save the time.",
        "regcli train regularizers.early_stopping=true",
    ),
    "noisy labels": _condition(
        "Some training labels are wrong, and the network learns them by heart.",
        "Models that have not seen an example contradict its label even where they are surest.",
        "Check the suspects that a diagnosis lists. Early stopping, label smoothing and mixup limit the harm.",
    ),
    "distribution shift": _condition(
        "The held-out data differs from the training data in more than chance.",
        "A classifier can tell the splits apart, or simple models do worse on validation data than on training "
        "examples that they have not seen.",
        "Check units and sources, and add training data that is like the held-out data. Regularizers help little.",
    ),
    "domain gap": _condition(
        "The synthetic training images look different from the images that the model is scored on.",
        "There is a gap although every training image is new.",
        "Randomize more of the renders' look, or add real backgrounds.",
        "regcli ablate",
    ),
    "leakage": _condition(
        "The inputs give the answer away, so the scores are better than they will be in use.",
        "A column restates the target, or validation examples have near copies in the training data.",
        "Leave the column out with data.exclude, or keep related examples in one split with data.group.",
    ),
    "learning rate too high": _condition(
        "The optimizer's steps overshoot, so the loss cannot settle.",
        "The loss grows, jumps or stalls, and a lower rate gains on both training and validation data.",
        "A learning rate that is three to ten times lower.",
        "regcli sweep train.learning_rate=0.0001,0.001,0.01",
    ),
    "too little training": _condition(
        "The optimizer's steps were too few or too small to move the weights far.",
        "The model underfits, and a higher rate or smaller batches gain on both training and validation data.",
        "A higher learning rate, smaller batches, or more epochs.",
        "regcli sweep train.learning_rate=0.001,0.003,0.01",
    ),
    "too few epochs": _condition(
        "The model needs more passes over the data than it got.",
        "The loss was still falling at the end, or a longer run gains on both training and validation data.",
        "More epochs, with early stopping to end the run when they no longer gain.",
        "regcli sweep train.epochs=30,100,300",
    ),
    "too little capacity": _condition(
        "The network is too small, or too much of it is frozen, to express the pattern.",
        "The model underfits, and a larger network gains on both training and validation data.",
        "A wider or deeper network, or fewer frozen layers.",
        "regcli sweep model.width=8,32,128,512",
    ),
    "too much regularization": _condition(
        "A regularizer is so strong that it keeps the network from learning the pattern.",
        "The model underfits, and a weaker regularizer gains on both training and validation data.",
        "Weaken or remove the regularizer that an ablation shows to hurt.",
        "regcli ablate",
    ),
    "limit of the inputs": _condition(
        "The inputs do not decide the target, so some error remains for any model.",
        "No model that was tried gets under that error, and more data would add little.",
        "New inputs that say more about the target. Many wrong labels look the same, so check those too.",
    ),
}

METHODS = dict(
    [
        _method(
            "guided",
            "Tries configs and changes that are often good, combines those that gain, and searches around the result.",
            "It is the default, and needs no search space. It may change the network and the epochs.",
        ),
        _method(
            "twiddle",
            "Moves one setting by one step, keeps the move if the score improves, and later halves the steps.",
            "When the config is nearly right, or to see what each change does. It runs one trial at a time, and can "
            "miss settings that only help together.",
        ),
        _method(
            "grid",
            "Tries every combination of steps, in random order, until the budget ends.",
            "For a tune.space of two or three settings. Each further setting multiplies the combinations.",
        ),
        _method(
            "random",
            "Draws each trial's settings at random from the search space.",
            "As a baseline, or with many workers, because no trial depends on another.",
        ),
        _method(
            "bayesian",
            "Starts with random trials, and then samples where the better ones lie, with Optuna's TPE sampler.",
            "For a search space of your own, with a budget of a few dozen trials or more.",
        ),
        _method(
            "evolutionary",
            "Breeds new trials from the better ones by crossover and mutation, with Optuna's NSGA-II sampler.",
            "For many quick trials, because it needs several generations of eight.",
        ),
    ]
)

TOPICS: Mapping[str, Mapping[str, Rows]] = {"Verdicts": VERDICTS, "Causes": CAUSES, "Search methods": METHODS}
GLOSSARY = {name: rows for entries in TOPICS.values() for name, rows in entries.items()}
