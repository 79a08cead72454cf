"""What each regularizer is worth: added alone to a network with none, and left out of the whole set."""

import math
from typing import Any, Literal

from regcli.analysis.arms import Arm, default_margin, rank_arms
from regcli.config.keys import Document
from regcli.config.load import vary
from regcli.config.schema import Config
from regcli.errors import UserError
from regcli.execution.runner import Runner
from regcli.regularizers import REGULARIZERS, applicable_regularizers
from regcli.store.studies import RegularizerEffect, Study
from regcli.studies.design import fixed_metric, for_study, open_study, run_arms, save_findings


def ablate(runner: Runner, config: Config, seeds: int | None, split: str, margin: float | None) -> Study:
    dataset = runner.dataset(config)
    if split == "test" and not len(dataset.test):
        raise UserError("--split test: this config has no test data.")
    design, problem = for_study(config, dataset, seeds), dataset.problem(config)
    config = fixed_metric(config, dataset)
    own = config.document()["regularizers"]
    regularizers: dict[str, Any] = own or {
        name: regularizer.model_dump()
        for name, regularizer in applicable_regularizers(problem, config.regularizer_types).items()
    }

    # (regularizer, mode, its setting, the arm with it, the arm without it)
    contrasts: list[tuple[str, Literal["alone", "left_out"], Any, Document, Document]] = [
        (name, "alone", setting, {name: setting}, {}) for name, setting in regularizers.items()
    ]
    contrasts += [
        (name, "left_out", setting, own, {k: v for k, v in own.items() if k != name}) for name, setting in own.items()
    ]
    for name, setting in own.items():
        for factor in setting if REGULARIZERS[name].ablates_fields and len(setting) > 1 else ():
            rest = {k: v for k, v in setting.items() if k != factor}
            contrasts.append((f"{name}.{factor}", "left_out", setting[factor], own, own | {name: rest}))
    settings = {repr(arm): arm for *_, having, lacking in contrasts for arm in (lacking, having)}
    comparisons = len({(repr(having), repr(lacking)) for *_, having, lacking in contrasts})

    with open_study(runner, "ablate", config, design) as study:
        results = run_arms(
            runner, study, design, [vary(config, {"regularizers": arm}, problem) for arm in settings.values()]
        )
        # Keeping the best epoch is itself early stopping, so an arm without that regularizer is scored at its last.
        arms = {
            key: Arm(some, split, at_best="early_stopping" in settings[key]) for key, some in zip(settings, results)
        }
        plain = arms["{}"].score(study.metric)
        if margin is None:  # from the arm with no regularizer, which is the first, unless its runs failed
            scored = filter(math.isfinite, (arm.score(study.metric) for arm in arms.values()))
            margin = default_margin(study.metric, next(scored, 0))
        effects = []
        for name, mode, setting, having, lacking in contrasts:
            with_it, without = arms[repr(having)], arms[repr(lacking)]
            effect = with_it.against(without, study.metric, margin, comparisons)
            effects.append(
                RegularizerEffect(
                    **dict(effect),
                    remedy=name,
                    mode=mode,
                    setting=setting,
                    diverged=with_it.diverged + without.diverged,
                )
            )
        scores = {"none": plain} | ({"all": arms[repr(own)].score(study.metric)} if own else {})
        at_best = [Arm(some) for some in results]
        leader = at_best[rank_arms(at_best, study.metric)[0]]
        return save_findings(study, results, leader, effects=effects, scores=scores, split=split, margin=margin)
