"""By simulation: whole ablations, with pooled variances, Holm's method and adaptive stopping, keep their error rates.

`REGCLI_SIMULATIONS=1000 pytest -s tests/test_sequential.py` prints the rates more precisely.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from regcli.analysis.arms import Arm
from regcli.analysis.sequential import Contrast, Experiment
from regcli.analysis.statistics import Estimate, Sample, estimate, pool_seed_variances, step_down

STUDIES = int(os.environ.get("REGCLI_SIMULATIONS", 50))
EXAMPLES, ARMS = 400, 6
CONTRASTS = [Contrast(((arm, 0),)) for arm in range(1, ARMS)]


class SimulatedArm(Arm):
    def __init__(self, leads, folds):
        """`leads` holds, for each replicate and example, by how much the run's skill exceeds the example's hardness."""
        super().__init__([])
        self.scored = {"accuracy": {}, "loss": {}}
        for number, lead in enumerate(leads):
            rows = np.arange(number % folds, EXAMPLES, folds)
            self.scored["accuracy"][number % folds, number] = Sample((lead[rows] > 0) * 1.0, rows)
            self.scored["loss"][number % folds, number] = Sample(5 - lead[rows], rows)

    def samples(self, metric):
        return self.scored[metric]


def simulate(random, shifts, seed_noise, stages, folds=5, example_noise=0.3):
    """Return each effect with the truth, and the replicates that were trained. Each arm likes other examples."""
    hardness, shape = random.normal(size=EXAMPLES), (ARMS, stages[-1], EXAMPLES)
    spread = np.sqrt(1 + np.square(seed_noise) + example_noise**2 + 0.3**2)
    skill = (0.8 + np.array(shifts)) * spread  # so that equal shifts mean equal accuracy, whatever the noise
    leads = skill[:, None, None] - hardness + 0.3 * random.normal(size=shape)
    leads += example_noise * random.normal(size=(ARMS, 1, EXAMPLES))
    leads += np.array(seed_noise)[:, None, None] * random.normal(size=(*shape[:2], 1))
    trained = np.zeros(ARMS, int)

    def get_arms(numbers, replicates):
        trained[list(numbers)] = replicates
        return [SimulatedArm(leads[number, :replicates], folds) for number in numbers]

    effects = Experiment(get_arms, "accuracy").measure(CONTRASTS, stages)
    accuracy = stats.norm.cdf(skill / spread)
    pairs = []
    for arm, effect in enumerate(effects.values(), 1):
        pairs += [(effect, accuracy[arm] - accuracy[0]), (effect.loss, skill[arm] - skill[0])]
    return pairs, trained


NO_EFFECT, SOME_EFFECTS = [0] * ARMS, [0, 0.6, -0.6, 0.15, 0, 0]
SCENARIOS = {
    "no effect, staged": (NO_EFFECT, [0.05] * ARMS, [5, 10, 20]),
    "some effects, staged": (SOME_EFFECTS, [0.05] * ARMS, [5, 10, 20]),
    "noisy seeds, one round": (NO_EFFECT, [0.3] * ARMS, [5]),
    "one noisy arm, one round": (NO_EFFECT, [0.02] * (ARMS - 1) + [0.3], [5]),
    "one noisy arm, staged, no folds": (NO_EFFECT, [0.02] * (ARMS - 1) + [0.3], [5, 10], 1),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_false_alarms_and_coverage(name):
    random, alarms, covered = np.random.default_rng(0), 0, []
    for _ in range(STUDIES):
        pairs, _ = simulate(random, *SCENARIOS[name])
        alarms += any(effect.is_clear and not effect.mean * truth > 1e-12 for effect, truth in pairs)
        covered.append([effect.low <= truth <= effect.high for effect, truth in pairs])
    each, together = np.mean(covered, 0).min(), np.all(covered, 1).mean()
    print(f"\n{name}: false alarms {alarms / STUDIES:.1%}; coverage {each:.1%} at worst, {together:.1%} all at once")
    slack = 2 * np.sqrt(0.05 * 0.95 / STUDIES)
    assert alarms / STUDIES <= 0.05 + slack
    assert each >= 0.95 - slack


def test_replicates_go_only_where_the_verdict_is_open():
    pairs, trained = simulate(np.random.default_rng(0), [0, 1.5, 0, 0, 0, 0], [0.1] * ARMS, [5, 10, 20], 5, 0.05)
    assert (pairs[0][0].verdict, pairs[0][0].replicates) == ("helps", 5)
    assert trained.tolist() == [20, 5, 20, 20, 20, 20]


def test_no_replicates_are_added_where_only_more_data_would_help():
    _, trained = simulate(np.random.default_rng(0), NO_EFFECT, [0] * ARMS, [10, 20, 40], 1, example_noise=2)
    assert trained.tolist() == [10] * ARMS


def test_step_down_rejects_what_holms_method_rejects():
    random = np.random.default_rng(0)
    for _ in range(100):
        z = random.normal(2, 1, 8)
        differences = [Estimate(mean, 0, 1, replicates=2, groups=10**9) for mean in z]
        ours = sum(abs(one.mean) > one.half_width(m) for one, m in zip(differences, step_down(differences, [1] * 8)))
        passes = np.sort(2 * stats.norm.sf(abs(z))) < 0.05 / np.arange(8, 0, -1)
        assert ours == np.cumprod(passes).sum()


def test_pooling_narrows_like_estimates_and_leaves_an_unlike_one_wide():
    random = np.random.default_rng(0)
    like = [estimate([Sample(random.normal(size=100), np.arange(100) + 100 * f) for f in range(5)]) for _ in range(8)]
    pooled = pool_seed_variances(like, 8)
    assert np.mean([after.half_width(16) / before.half_width(16) for before, after in zip(like, pooled)]) < 0.75
    unlike = replace(like[0], seed_variance=100 * like[0].cell_variance)
    assert pool_seed_variances([unlike, *like[1:]], 8)[0].standard_error > 0.8 * unlike.standard_error
