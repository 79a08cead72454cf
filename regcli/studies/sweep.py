"""Training and validation scores along one setting."""

import math
from collections.abc import Sequence
from typing import Any

from regcli.analysis.arms import Arm, rank_arms
from regcli.config import keys, rules
from regcli.config.load import require_key, validated, vary
from regcli.config.schema import NEUTRAL, Config
from regcli.errors import SettingError
from regcli.execution.runner import Runner
from regcli.store.studies import Point, Study
from regcli.studies.design import fixed_metric, for_study, open_study, run_arms, save_findings

SWEEPABLE_DATA = ("data.limit", "data.label_noise", "data.image_size")


def swept_configs(config: Config, key: str, values: Sequence[Any]) -> list[Config]:
    require_key(key)
    if key not in SWEEPABLE_DATA and (
        key.split(".")[0] not in ("model", "train", "regularizers") or key == "train.metric"
    ):
        raise SettingError(
            key,
            (
                "its values would not be scored alike. Sweep a model, train or regularizers setting, "
                f"or {', '.join(SWEEPABLE_DATA)}."
            ),
        )

    def with_value(value: Any) -> Config:
        if key in ("model.name", "train.optimizer"):  # these decide which other settings apply
            return vary(config, {key: value})
        return validated(keys.changed(config.document(), {key: value}))

    configs = list({repr(varied): varied for varied in map(with_value, values)}.values())
    if len(configs) < 2:
        raise SettingError(key, "a sweep needs at least two different values.")
    for varied in configs:
        rules.check(varied, varied.problem())
    return configs


def sweep(
    runner: Runner, config: Config, key: str, values: Sequence[Any], seeds: int | None, margin: float | None
) -> Study:
    swept_configs(config, key, values)  # refuse a mistake before any data is read
    dataset = runner.dataset(config)
    design, config = for_study(config, dataset, seeds), fixed_metric(config, dataset)
    configs = swept_configs(config, key, values)
    off = 0 if key.startswith("regularizers.") else NEUTRAL.get(key)
    values = [off if (value := keys.value_at(varied.document(), key)) is None else value for varied in configs]

    with open_study(runner, "sweep", config, design, key) as study:
        results, metric = run_arms(runner, study, design, configs), study.metric
        arms = [Arm(some) for some in results]
        best = arms[rank_arms(arms, metric)[0]]
        points = []
        for value, arm in zip(values, arms):
            low, high = arm.estimate(metric).interval()
            points.append(
                Point(
                    value=value,
                    parameters=max(result.parameters for result in arm.results),
                    train=arm.mean_of("best", "train", metric),
                    val=arm.score(metric),
                    low=low,
                    high=high,
                    last=Arm(arm.results, at_best=False).score(metric),
                    diverged=arm.diverged,
                    against_best=None if arm is best else arm.against(best, metric, margin, math.comb(len(arms), 2)),
                )
            )
        chosen = points[arms.index(best)]
        smallest = None
        if key in ("model.width", "model.depth", "model.name") and design.replicates > 1:
            # "Not shown to be worse" is too weak where the interval is wide, so this is the one-standard-error rule.
            noise = best.estimate(metric)
            reach = max(math.sqrt(noise.seed_variance + noise.example_variance), margin or 0)
            near = [
                p
                for p in points
                if p is chosen
                or (
                    p.against_best
                    and not p.diverged
                    and p.against_best.verdict != "hurts"
                    and -p.against_best.mean <= reach
                )
            ]
            smallest = min(near, key=lambda point: point.parameters).value
        return save_findings(
            study, results, best, key=key, points=points, best_value=chosen.value, smallest_within_noise=smallest
        )
