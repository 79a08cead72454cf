"""The figures of one run."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from regcli.analysis.metrics import Scorer, confidences, predicted_classes
from regcli.analysis.outcomes import stored_scorer
from regcli.reporting.drawing import (
    BAD,
    GOOD,
    GREY,
    TRAIN,
    VAL,
    WIDTH,
    Drawing,
    add_legend,
    label_score_axis,
    new_figure,
    use_log_scale,
    wrap_label,
)
from regcli.reporting.model_figures import Arrays, Network, network_figures
from regcli.reporting.positive_class import positive_class_figures
from regcli.reporting.sentences import metric_name
from regcli.store.folder import RunFolder
from regcli.store.records import Epoch, Result

MOST_CLASSES = 12  # in a confusion matrix


def run_figures(result: Result, siblings: Sequence[Result] = ()) -> Iterator[Drawing]:
    """Yield the figures of a run. Those of the positive class pool the outputs of `siblings`, its seeds and folds."""
    folder = RunFolder(Path(result.path))
    history, stored = folder.read_history(), folder.read_outcomes()
    if not result.best:
        return
    for metric in dict.fromkeys(("loss", result.metric)):
        yield _draw_curves(result, history, metric)
    scorer = stored_scorer(result, stored)
    if "curve.fit" in stored:
        yield _draw_fitted_curve(stored, scorer)
    networks = [Network(f"best epoch, {result.best.epoch}", result, stored, "best")]
    if result.epochs > result.best.epoch:
        networks.append(Network(f"last epoch, {result.epochs}", result, stored, "last"))
    yield from network_figures(networks, "of the network")
    if len(stored["val.y"]) and result.classes:
        predicted, confidence = predicted_classes(stored["val.best"], scorer.offsets), confidences(stored["val.best"])
        yield _draw_confusion(result.classes, predicted, stored["val.y"])
        if len(stored.get("mistakes.places", ())):
            yield _draw_mistakes(result.classes, predicted, confidence, stored)
        if scorer.positive is None or stored["val.best"].ndim == 3:
            yield _draw_calibration(confidence, predicted_classes(stored["val.best"]) == stored["val.y"])
        else:
            yield from positive_class_figures(siblings or [result])
    elif len(stored["val.y"]):
        yield _draw_predicted_against_actual(stored, scorer)
    yield _draw_weights(history)
    if len(stored.get("layers", ())) > 1:
        yield _draw_layers(stored["layers"])


def _draw_curves(result: Result, history: list[Epoch], metric: str) -> Drawing:
    assert result.best
    figure, axes = new_figure()
    epochs = [row["epoch"] for row in history]
    for split, name, colour in (("train", "training", TRAIN), ("val", "validation", VAL)):
        if f"{split}_{metric}" in history[0]:
            values = [row[f"{split}_{metric}"] for row in history]
            axes.plot(epochs, values, color=colour, label=name, marker="o" if len(epochs) < 6 else "")
    axes.plot(
        result.best.epoch,
        values[result.best.epoch - 1],
        "*",
        color=GOOD,
        markersize=13,
        label=f"best epoch, {result.best.epoch}",
    )
    if result.epochs < result.config["train"]["epochs"]:
        axes.axvline(
            result.epochs,
            color=BAD,
            linestyle=":",
            label="diverged" if result.status == "diverged" else "stopped early",
        )
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    label_score_axis(axes, metric)
    add_legend(figure)
    caption = "Both splits are scored without augmentation, dropout or penalties. A gap that widens is overfitting."
    if metric != "loss":
        curve = "the loss" if result.config["train"].get("select") == "loss" else "this curve"
        caption = f"The best epoch is picked on {curve}, and its weights are kept."
    return Drawing(metric, f"The {metric_name(metric)} by epoch. {caption}", figure)


def _draw_confusion(classes: list[str], predicted: np.ndarray, y: np.ndarray) -> Drawing:
    wrong = predicted != y
    trouble = np.bincount(np.r_[y[wrong], predicted[wrong]], minlength=len(classes))
    shown = np.sort(np.argsort(-trouble, kind="stable")[:MOST_CLASSES])
    counts = (y[:, None] == shown).T.astype(float) @ (predicted[:, None] == shown)
    shares = counts / np.bincount(y, minlength=len(classes))[shown, None].clip(1)
    figure, axes = new_figure(3.1 if len(shown) < 5 else 4.2)
    axes.grid(False)
    axes.pcolormesh(np.arange(len(shown)), np.arange(len(shown)), shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column,
            row,
            f"{counts[row, column]:.0f}",
            ha="center",
            va="center",
            color=colour,
            size=11 if len(shown) < 7 else 8,
        )
    names = [wrap_label(classes[number], 18) for number in shown]
    slanted = sum(map(len, names)) > 36
    axes.set_xticks(range(len(shown)), names, rotation=45 if slanted else 0, ha="right" if slanted else "center")
    axes.set_yticks(range(len(shown)), names)
    axes.set(xlabel="predicted", ylabel="true")
    axes.invert_yaxis()
    some = f", for the {MOST_CLASSES} most confused classes" if len(classes) > MOST_CLASSES else ""
    return Drawing(
        "confusion", f"Confusion matrix of the validation data{some}. Shade is the share of the true class.", figure
    )


def draw_images(images: np.ndarray, titles: Sequence[Sequence[str]]) -> Figure:
    """Return a grid of as many images as there are titles. Each title is a few short lines."""
    rows = -(-len(titles) // 4)
    figure = Figure((WIDTH, (1.25 + 0.15 * len(titles[0])) * rows), layout="constrained")
    for number, (lines, pixels) in enumerate(zip(titles, images)):
        axes = figure.add_subplot(rows, 4, number + 1)
        axes.imshow(
            pixels if pixels.shape[2] == 3 else pixels[..., 0], cmap="gray", vmin=0, vmax=255, interpolation="none"
        )
        axes.set_title("\n".join(wrap_label(line, 17) for line in lines), size=8, pad=3)
        axes.axis("off")
    return figure


def _draw_mistakes(classes: list[str], predicted: np.ndarray, confidence: np.ndarray, stored: Arrays) -> Drawing:
    titles = [
        (f"{classes[predicted[place]]} {confidence[place]:.0%}", f"label: {classes[stored['val.y'][place]]}")
        for place in stored["mistakes.places"][:12]
    ]
    figure = draw_images(stored["mistakes.pixels"], titles)
    return Drawing(
        "mistakes", "The most confident mistakes on validation data. Wrong labels tend to show up here.", figure
    )


def _draw_calibration(confidence: np.ndarray, correct: np.ndarray) -> Drawing:
    bins = np.array_split(np.argsort(confidence), int(np.clip(len(correct) // 30, 1, 10)))
    claimed, right = (np.array([values[some].mean() for some in bins]) for values in (confidence, correct))
    figure, axes = new_figure()
    low = min(claimed.min(), right.min(), 0.9) - 0.05
    axes.plot([low, 1], [low, 1], color=GREY, linestyle="--", linewidth=1, label="perfect")
    axes.plot(claimed, right, "o-", color=VAL, label="validation")
    label_score_axis(axes, "accuracy")
    label_score_axis(axes, "accuracy", "x")
    axes.set_xlabel("confidence")
    add_legend(figure)
    error = np.average(np.abs(claimed - right), weights=[len(some) for some in bins])
    return Drawing(
        "calibration",
        (
            "Calibration, in bins of equal size. Points below the line are overconfident; "
            f"they miss it by {100 * error:.1f} points on average."
        ),
        figure,
    )


def _draw_predicted_against_actual(stored: Arrays, scorer: Scorer) -> Drawing:
    step = -(-len(stored["val.y"]) // 1000)
    actual, predicted = (scorer.in_units(stored[name][::step])[:, 0] for name in ("val.y", "val.best"))
    figure, axes = new_figure()
    axes.plot(actual, predicted, ".", color=VAL, alpha=0.5, markeredgewidth=0)
    axes.plot(*[[actual.min(), actual.max()]] * 2, color=GREY, linestyle="--", linewidth=1)
    axes.set(xlabel="actual", ylabel="predicted")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if scorer.log_targets:
        use_log_scale(axes, "x")
        use_log_scale(axes, "y")
    return Drawing("predictions", "Predicted against actual values of the (first) target, on validation data.", figure)


def _draw_fitted_curve(stored: Arrays, scorer: Scorer) -> Drawing:
    figure, axes = new_figure()

    def points(name: str) -> tuple[np.ndarray, np.ndarray]:
        return stored[f"curve.{name}"][:, 0], scorer.in_units(stored[f"curve.{name}"][:, 1:])[:, 0]

    axes.plot(*points("val"), ".", color=VAL, alpha=0.4, markeredgewidth=0, label="validation")
    axes.plot(
        *points("train"), "o", color=TRAIN, markersize=5 if len(stored["curve.train"]) < 50 else 2, label="training"
    )
    limits = axes.get_ylim()  # a wild fit leaves the plot instead of flattening the data
    axes.plot(*points("fit"), color="black", linewidth=1.4, label="best epoch")
    if "curve.last" in stored and not np.allclose(stored["curve.last"], stored["curve.fit"]):
        axes.plot(*points("last"), color=BAD, linewidth=1.2, linestyle="--", label="last epoch")
    axes.set(
        xlabel="input", ylabel="target", ylim=(limits[0] - 0.15 * np.ptp(limits), limits[1] + 0.15 * np.ptp(limits))
    )
    add_legend(figure)
    return Drawing("fit", "The fitted curve. One that bends to meet each training point is overfitting.", figure)


def _draw_weights(history: list[Epoch]) -> Drawing:
    figure, axes = new_figure()
    axes.plot(
        [row["epoch"] for row in history],
        [row["weight_norm"] for row in history],
        color=TRAIN,
        marker="o" if len(history) < 6 else "",
    )
    axes.set(xlabel="epoch", ylabel="norm of all weights")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Drawing("weights", "The size of the weights. Penalties, decay and max-norm hold it down.", figure)


def _draw_layers(sizes: np.ndarray) -> Drawing:
    figure, axes = new_figure()
    numbers = np.arange(1, len(sizes) + 1)
    axes.plot(numbers, sizes[:, 0], "o-", color=TRAIN, markersize=4, label="activations")
    axes.plot(numbers, sizes[:, 1], "s-", color=BAD, markersize=4, label="gradients")
    use_log_scale(axes, "y")
    axes.set(xlabel="layer", ylabel="root mean square")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure)
    return Drawing(
        "layers",
        (
            "Activations and gradients at each layer's input, at the best epoch. "
            "Good initialization and batch norm keep them from fading or growing with depth."
        ),
        figure,
    )
