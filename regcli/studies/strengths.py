"""Fair strengths: a regularizer is judged at a strength that suits the data, chosen on runs that do not score it."""

import math
from collections.abc import Sequence

from pydantic import ValidationError

from regcli.analysis.arms import Arm
from regcli.regularizers import Regularizer
from regcli.regularizers.base import Problem
from regcli.studies.trainer import ArmTrainer


def scale_strength(regularizer: Regularizer, steps: int) -> Regularizer | None:
    """Return the regularizer so many steps stronger, or weaker if negative. Return None if there is no such setting."""
    kind, search = type(regularizer), regularizer.search
    if search is None and (kind.overrides("stopping_rule") or kind.overrides("eval_model")):
        return None  # it picks a model along the way, and has no strength
    if kind.overrides("project"):
        steps = -steps  # a constraint is stronger when its limit is lower
    factor = (search.factor if search and search.factor else 2) ** steps
    fields = dict(regularizer)
    scaled = {name: value for name, value in fields.items() if isinstance(value, float) and value}
    if search and regularizer.main in scaled:
        scaled = {regularizer.main: scaled[regularizer.main]}
    if not scaled:
        return None
    try:
        return kind.model_validate(fields | {name: float(f"{value * factor:.3g}") for name, value in scaled.items()})
    except ValidationError:  # out of its bounds
        return None


def candidate_strengths(usual: Regularizer) -> list[Regularizer]:
    """Return the usual strength, then a weaker and a stronger one where these exist."""
    return [candidate for candidate in (usual, scale_strength(usual, -1), scale_strength(usual, 1)) if candidate]


def weaker_strengths(regularizer: Regularizer, problem: Problem) -> list[Regularizer]:
    """Return what to try in place of a setting that hurts: one step weaker, and usual ones that are weaker still."""
    weaker = scale_strength(regularizer, -1)
    if weaker is None:
        return []
    kind, main = type(regularizer), regularizer.main
    if not main or not regularizer.search:
        return [weaker]
    sign = -1 if kind.overrides("project") else 1
    others = candidate_strengths(kind.usual(problem))[:2]
    return [weaker, *(other for other in others if sign * getattr(other, main) < sign * getattr(weaker, main))]


def choose_candidates(pilot: ArmTrainer, groups: Sequence[Sequence[int]], metric: str) -> list[int]:
    """Train groups of the pilot's arms, and return the position of the best arm in each. Ties go to the first."""
    contested = [number for group in groups if len(group) > 1 for number in group]
    if not contested or not pilot.design.replicates:
        return [0] * len(groups)
    arms = dict(zip(contested, pilot.get_arms(contested, pilot.design.replicates)))
    return [_find_best([arms[number] for number in group], metric) if len(group) > 1 else 0 for group in groups]


def _find_best(arms: list[Arm], metric: str) -> int:
    """Rank by the metric and the loss together, each in units of its noise. A few runs say little about either."""
    merits = [0.0] * len(arms)
    for name in dict.fromkeys((metric, "loss")):
        gains = [arm.gain_over(arms[0], name) for arm in arms]
        noise = max(gain.standard_error for gain in gains)
        for index, gain in enumerate(gains):
            if noise > 0 and math.isfinite(gain.mean / noise):
                merits[index] += gain.mean / noise
    return max(range(len(arms)), key=lambda index: (not arms[index].diverged, merits[index]))
