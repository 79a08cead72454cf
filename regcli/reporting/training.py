"""The results of one `train` command: the pooled scores of its folds, its decision rule and its baselines."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regcli.analysis.arms import Arm
from regcli.analysis.metrics import format_score, log_probabilities
from regcli.analysis.outcomes import Outcome
from regcli.errors import counted
from regcli.reporting.sentences import format_amount, metric_name, shown_metrics, span
from regcli.reporting.tables import TextTable
from regcli.store.records import Result


def _average(outcomes: list[Outcome]) -> Outcome:
    """Return the outcome of several networks' average on the same examples, as `regcli predict` computes it."""
    first, scorer = outcomes[0], outcomes[0].scorer
    if scorer.target_std:
        values = np.mean([each.scorer.in_units(each.outputs) for each in outcomes], 0)
        values = np.log(values) if scorer.log_targets else values
        return replace(first, outputs=(values - scorer.target_mean) / scorer.target_std)
    probabilities = np.mean([np.exp(log_probabilities(each.outputs)) for each in outcomes], 0)
    offsets = tuple(np.mean([each.scorer.offsets for each in outcomes], 0).tolist())
    return replace(first, outputs=np.log(probabilities.clip(1e-300)), scorer=replace(scorer, offsets=offsets))


def ensemble_table(results: Sequence[Result]) -> TextTable | None:
    """Return the scores of networks that were trained on folds, as those of one model."""
    done = [result for result in results if result.status == "done"]
    if not done:
        return None
    first, pooled, on_test = done[0], Arm(done), Arm(done, "test")
    tested = [
        outcome for outcome in on_test.outcomes.values() if outcome.outputs.ndim == 2
    ]  # sparse ones do not average
    averaged = _average(tested) if tested else None
    rows = []
    for metric, label in shown_metrics(first).items():
        row = [
            label,
            format_score(metric, pooled.mean_of("best", "train", metric)),
            format_score(metric, pooled.score(metric)),
        ]
        row.append(span(metric, *pooled.estimate(metric).interval()))
        if averaged:
            row.append(format_score(metric, averaged.scorer.score(metric, averaged.outputs, averaged.y)))
        rows.append(row)

    lost = f" ({len(results) - len(done)} more diverged or failed)" if len(done) < len(results) else ""
    seconds = sum(result.timings["seconds"] for result in done)
    return TextTable(
        f"The average of {counted(len(done), 'network')}{lost}; {first.parameters:,} parameters each; "
        f"{seconds:.1f} s of training",
        ["", "train", "out-of-fold", "95% interval", *(["test"] if averaged else [])],
        rows,
        (1, 2, 3, 4),
        "Out-of-fold scores come from single networks, so the average usually does a little better on new data.",
    )


def decision_in_words(results: Sequence[Result]) -> str | None:
    """Say how probabilities become classes, if that is not simply by the largest."""
    decisions = [result.decision for result in results if result.decision and result.decision.offsets]
    if not decisions:
        return None
    metric = metric_name(results[0].metric)
    if decisions[0].threshold is None:
        return f"Rare classes are predicted at lower probabilities, which suits {metric}. train.metric changes that."
    threshold = np.mean([decision.threshold or 0 for decision in decisions])
    return (
        f'"{decisions[0].positive}" is predicted from a probability of {threshold:.2g}, which suits {metric}. '
        "`regcli predict --threshold` changes that."
    )


def baselines_in_words(result: Result) -> str | None:
    """Give the other models' scores, and say so if one of them wins."""
    if not result.baselines:
        return None
    metric = result.metric
    scores = ", ".join(f"{baseline.model} {format_score(metric, baseline.score)}" for baseline in result.baselines)
    sentence = f"Baselines on the same validation examples ({metric_name(metric)}): {scores}."
    if sample := result.baselines[0].sample:
        sentence += f" They learned from only {sample:,} of the training rows."
    best = max(result.baselines, key=lambda baseline: baseline.gain)
    if best.gain > 0:
        certainty = "Consider using that model instead" if best.beyond_noise else "That may be noise"
        sentence += f" The network is {format_amount(metric, best.gain)} behind the {best.model}. {certainty}."
    return sentence
