"""A sweep: the training and validation scores along one setting."""

import math
from collections.abc import Sequence
from typing import Any

from regcli.analysis.arms import Arm, rank_arms
from regcli.config import keys, rules
from regcli.config.load import change, vary
from regcli.config.schema import Config
from regcli.config.training import NEUTRAL
from regcli.errors import SettingError
from regcli.execution.runner import Runner
from regcli.regularizers.base import Problem
from regcli.store.studies import Arguments, Effect, Point, SweepStudy
from regcli.studies.design import fix_metric, require_common_metric, study_design
from regcli.studies.workspace import open_study

CAPACITY_KEYS = ("model.width", "model.depth", "model.name")


def sweep(
    runner: Runner, config: Config, key: str, values: Sequence[Any], seeds: int | None, margin: float | None
) -> SweepStudy:
    dataset = runner.dataset(config)
    design, config = study_design(config, dataset, seeds), fix_metric(config, dataset)
    configs = make_configs(config, key, values, dataset.problem(config))
    values = [_swept_value(varied, key) for varied in configs]
    arguments = Arguments(seeds=design.replicates, margin=margin, values=values)

    with open_study(runner, SweepStudy, config, design, arguments, key, varied_key=key) as workspace:
        study = workspace.study.model_copy(update={"key": key})
        if study.status == "running":
            study.write()
        metric = study.metric
        arms = [Arm(results) for results in workspace.run_arms(configs, design)]
        best_index = rank_arms(arms, metric)[0]
        best = arms[best_index]
        comparisons = math.comb(len(arms), 2)  # the best is picked after the fact, so every pair counts
        points = []
        for value, arm in zip(values, arms):
            effect = None if arm is best else arm.against(best, metric, margin, comparisons)
            points.append(_make_point(value, arm, best, metric, effect))
        findings = {"points": points, "best_value": values[best_index], "smallest_within_noise": None}
        if key in CAPACITY_KEYS and design.replicates > 1:
            tolerance = max(best.estimate(metric).standard_error, margin or 0)
            findings["smallest_within_noise"] = _find_smallest_near_best(points, tolerance).value
        return workspace.save_findings(study.model_copy(update=findings), best)


def make_configs(config: Config, key: str, values: Sequence[Any], problem: Problem | None = None) -> list[Config]:
    """Return a config for each distinct value, or raise SettingError if the sweep makes no sense."""
    rules.require_variable_key(key)
    require_common_metric(config, key)
    configs: list[Config] = []
    for value in values:
        varied, changed = vary(config, {key: value}, problem), change(config, {key: value})
        if _swept_value(varied, key) != _swept_value(changed, key):
            # `vary` dropped the swept setting itself, as having no effect. The check says why.
            rules.check(changed, changed.problem(**(problem.facts if problem else {})))
        if varied not in configs:
            configs.append(varied)
    if len(configs) < 2:
        raise SettingError(key, "a sweep needs at least two different values.")
    return configs


def _swept_value(config: Config, key: str) -> Any:
    value = keys.value_at(config.document(), key)
    if value is None:
        return 0 if key.startswith("regularizers.") else NEUTRAL.get(key)
    return value


def _make_point(value: Any, arm: Arm, best: Arm, metric: str, against_best: Effect | None) -> Point:
    scored = arm.on_scale_of(best)
    low, high = scored.estimate(metric).interval()
    return Point(
        value=value,
        parameters=max(result.parameters for result in arm.results),
        train=arm.mean_of("best", "train", metric),
        val=scored.score(metric),
        low=low,
        high=high,
        last=Arm(arm.results, at_best=False).on_scale_of(best).score(metric),
        last_train=arm.mean_of("last", "train", metric),
        diverged=arm.diverged,
        against_best=against_best,
    )


def _find_smallest_near_best(points: list[Point], tolerance: float) -> Point:
    """Apply the one-standard-error rule. "Not shown to be worse" would be too weak where intervals are wide."""

    def is_near(point: Point) -> bool:
        effect = point.against_best
        return effect is None or (not point.diverged and effect.verdict != "hurts" and -effect.mean <= tolerance)

    return min(filter(is_near, points), key=lambda point: point.parameters)
