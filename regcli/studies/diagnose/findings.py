"""From all that the experiments of a diagnosis measured to its findings."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Literal

import numpy as np

from regcli.analysis.arms import Arm
from regcli.analysis.evidence import (
    FITS_TOO_CLOSELY,
    FITS_TOO_LOOSELY,
    LEAST_DEVIATIONS,
    Change,
    ErrorScale,
    Evidence,
    find_causes,
)
from regcli.analysis.metrics import direction
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.store.diagnosis import (
    ColumnEffect,
    DiagnosisFindings,
    MoreData,
    Scores,
    Subset,
    SubsetScore,
)
from regcli.store.records import Cause, Result, Verdict
from regcli.store.studies import BEST_CONFIG_FILE
from regcli.studies.climb import Climb, Tested, join_moves
from regcli.studies.diagnose.examples import ExampleChecks, compare_with_arm
from regcli.studies.diagnose.options import Confirmation, holds_at_full_size, judge_options


@dataclass
class Measurements:
    """All that the experiments found. Each part stays empty if there was no time for it."""

    arm: Arm | None = None
    subset: Subset | None = None
    examples: ExampleChecks = field(default_factory=ExampleChecks)
    curve: list[SubsetScore] = field(default_factory=list)
    more_data: list[MoreData] = field(default_factory=list)
    columns: list[ColumnEffect] = field(default_factory=list)
    tested: list[Tested] = field(default_factory=list)
    steps: list[Tested] = field(default_factory=list)
    confirmation: Confirmation | None = None


def conclude(
    climb: Climb, config: Config, scale: ErrorScale, found: Measurements, own_run: Result | None
) -> DiagnosisFindings:
    experiments, dataset, metric = climb.experiments, climb.dataset, scale.metric
    runs = [own_run] if own_run else found.arm.results if found.arm else []
    scores = None
    if found.arm:
        scores = Scores(train=found.arm.mean_of("best", "train", metric), val=found.arm.score(metric))
    causes = find_causes(_gather_evidence(config, dataset, scale, found, scores))
    if dataset.world:  # renders cannot be checked as examples, so the runs' own evidence stands
        said = (cause for run in runs[:1] if run.diagnosis for cause in run.diagnosis.causes)
        causes = [*(cause for cause in said if cause.cause == "domain gap"), *causes]

    if not own_run and found.subset and found.subset.epochs < found.subset.full_epochs:
        runs = []  # the curves of shortened runs say nothing about full ones

    options, unconfirmed = judge_options(config, found.tested, metric), None
    if confirmed := found.confirmation:
        others = [option for option in options if option.overrides != confirmed.option.overrides]
        options = sorted([confirmed.option, *others], key=lambda option: -np.nan_to_num(option.mean, nan=-math.inf))
    elif found.steps:
        unconfirmed = join_moves([step.move for step in found.steps]).text
    best_epochs = [run.best.epoch for run in runs if run.best]
    path = experiments.workspace.study.path
    return DiagnosisFindings(
        verdict=_choose_verdict(runs, causes),
        best_epoch=median_low(best_epochs) if best_epochs else None,
        causes=causes,
        findings=dataset.findings,
        options=options,
        config=str(Path(path) / BEST_CONFIG_FILE),
        more_data=found.more_data,
        suspects=found.examples.suspects,
        columns=found.columns,
        path=path,
        metric=metric,
        scores=scores,
        recommended=confirmed.recommendation if confirmed else None,
        untried=list(climb.untried.values()),
        curve=found.curve,
        labels_checked=found.examples.checked,
        subset=found.subset,
        unconfirmed=unconfirmed,
        runs=experiments.runs,
        minutes=experiments.clock.minutes or 0.0,
        seconds=round(experiments.clock.used, 1),
    )


def _gather_evidence(
    config: Config, dataset: Dataset, scale: ErrorScale, found: Measurements, scores: Scores | None
) -> Evidence:
    metric, sign, checks = scale.metric, direction(scale.metric), found.examples

    def describe(one: Tested) -> Change:
        train_gain = sign * (one.arm.mean_of("best", "train", metric) - one.reference.mean_of("best", "train", metric))
        is_pretrained = one.config.model.pretrained and not config.model.pretrained
        move, gain = one.move, one.gain
        loss = one.loss_gain
        lowers_loss = loss.mean > max(LEAST_DEVIATIONS * loss.standard_error, 0.1 * one.reference.score("loss"))
        return Change(
            move.text, move.cause, move.aim, gain.mean, gain.standard_error, train_gain, is_pretrained, lowers_loss
        )

    tested = [one for one in found.tested if holds_at_full_size(one, config, found.subset)]
    if found.confirmation and len(found.steps) == 1:  # fresh seeds have measured that one change without its luck
        tested = [found.confirmation.tested if one is found.steps[0] else one for one in tested]
    elif found.confirmation:
        tested.append(found.confirmation.tested)
    full_size = None if found.subset else found.arm
    linear, blended = (compare_with_arm(simple, full_size, metric) for simple in (checks.linear, checks.blended))
    best_score = math.nan
    if scores and not found.subset:  # models that were cut short say nothing about what the inputs allow
        gains = [one.gain.mean for one in tested if math.isfinite(one.merit)]
        reached = [scores.val + sign * max([0.0, *gains]), checks.blended.terms.mean() if checks.blended else math.nan]
        best_score = sign * max((sign * score for score in reached if math.isfinite(score)), default=math.nan)
    return Evidence(
        scale=scale,
        train_score=scores.train if scores else math.nan,
        val_score=scores.val if scores else math.nan,
        train_examples=len(dataset.train),
        diverged=found.arm.diverged if found.arm else 0,
        changes=[describe(one) for one in tested],
        more_data=(found.more_data[0].mean, found.more_data[1].mean) if found.more_data else None,
        best_score=best_score,
        linear_gain=(linear.mean, linear.standard_error),
        blended_gain=(blended.mean, blended.standard_error),
        noise=checks.noise,
        planted_noise=config.data.label_noise,
        shift=checks.shift,
        near_copies=checks.near_copies,
        leaking_columns=checks.leaking_columns,
        findings=dataset.findings,
    )


def _choose_verdict(runs: Sequence[Result], causes: Sequence[Cause]) -> Verdict | Literal["inconclusive"]:
    """Return the verdict that the experiments support, or else the one that most runs' own curves gave."""
    verdicts = Counter(run.diagnosis.verdict for run in runs if run.diagnosis)
    if verdicts["diverged"]:
        return "diverged"
    first = causes[0].cause if causes else None
    if first == "too few epochs":
        return "still_improving"
    if first in (*FITS_TOO_LOOSELY, *FITS_TOO_CLOSELY):
        return "underfitting" if first in FITS_TOO_LOOSELY else "overfitting"
    return verdicts.most_common(1)[0][0] if verdicts else "inconclusive"
