"""By simulation: verdicts keep their error rate, intervals cover the truth, and real effects are found."""

import numpy as np
import pytest
from scipy import stats

from regcli.analysis.metrics import Scorer
from regcli.analysis.selection import Selection
from regcli.analysis.statistics import Sample, estimate, paired_effect

STUDIES = 600


def slack(rate, count=STUDIES):
    """Two standard errors of the simulation itself."""
    return 2 * np.sqrt(rate * (1 - rate) / count)


def arm(random, hardness, seeds, shift=0.0, seed_noise=0.1, example_noise=0.3, groups=None):
    """Right or wrong, for each seed and example. An arm has its own liking for examples, and each seed its own luck."""
    groups = np.arange(len(hardness)) if groups is None else groups
    liking = example_noise * random.normal(size=groups.max() + 1)[groups]
    skill = (
        1.2
        + shift
        + liking
        + seed_noise * random.normal(size=(seeds, 1))
        + 0.3 * random.normal(size=(seeds, len(hardness)))
    )
    return (skill > hardness) * 1.0


def true_effect(shift, seed_noise=0.1, example_noise=0.3):
    spread = np.sqrt(1 + seed_noise**2 + example_noise**2 + 0.3**2)
    return stats.norm.cdf((1.2 + shift) / spread) - stats.norm.cdf(1.2 / spread)


def difference(ours, theirs, groups=None, folds=False):
    groups = np.arange(ours.shape[1]) if groups is None else groups
    own = [np.arange(ours.shape[1]) % 5 == seed % 5 if folds else slice(None) for seed in range(len(ours))]
    return estimate([Sample((a - b)[some], groups[some]) for a, b, some in zip(ours, theirs, own)], 1)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(
    "noise",
    [{"seed_noise": 0.3, "example_noise": 0}, {"seed_noise": 0.02, "example_noise": 0.6}],
    ids=["seeds", "examples"],
)
def test_false_alarms_over_several_arms(seeds, noise):
    random, alarms = np.random.default_rng(seeds), 0
    for _ in range(STUDIES):
        hardness = random.normal(size=300)
        plain, *others = (arm(random, hardness, seeds, **noise) for _ in range(5))
        alarms += any(
            paired_effect(difference(other, plain), 0.01, 4).verdict in ("helps", "hurts") for other in others
        )
    print(f"false alarms, {seeds} seeds, {noise}: {alarms / STUDIES:.1%}")
    assert alarms / STUDIES <= 0.05 + slack(0.05)


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_false_alarms_with_best_epoch_selection(seeds):
    """Every epoch is equally good. One arm keeps its best of 12 and the other its last, so any gain is selection."""
    random, y, groups = np.random.default_rng(seeds), np.zeros(200, int), np.arange(200)
    alarms, naive_alarms, studies = 0, 0, 120

    def outputs(hardness):
        return np.stack([1 - hardness + 0.7 * random.normal(size=200), np.zeros(200)], 1)

    for _ in range(studies):
        hardness, kept = random.normal(size=200), {"crossed": [], "best": [], "last": []}
        for _ in range(seeds):
            selection = Selection(Scorer(), "accuracy", y, groups)
            for epoch in (outputs(hardness) for _ in range(12)):
                selection.offer(epoch, selection.scores(("accuracy", "loss"), epoch))
            for name, some in (selection.arrays | {"last": outputs(hardness)}).items():
                kept.get(name, []).append(some)
        right = {name: np.array([Scorer().terms("accuracy", some, y) for some in all_]) for name, all_ in kept.items()}
        honest, naive = (
            paired_effect(difference(right[name], right["last"]), 0.01, 1).verdict for name in ("crossed", "best")
        )
        alarms, naive_alarms = alarms + (honest in ("helps", "hurts")), naive_alarms + (naive == "helps")
    print(
        f"false alarms, {seeds} seeds, selection: {alarms / studies:.1%}; without crossing: "
        f"{naive_alarms / studies:.1%}"
    )
    assert alarms / studies <= 0.05 + slack(0.05, studies) < naive_alarms / studies


@pytest.mark.parametrize(
    ("noise", "grouped", "folds"),
    [
        ({"seed_noise": 0.3, "example_noise": 0}, False, False),
        ({"seed_noise": 0.01, "example_noise": 0.8}, False, False),
        ({"seed_noise": 0.05, "example_noise": 0.8}, True, False),
        ({"seed_noise": 0.1, "example_noise": 0.3}, False, True),
    ],
    ids=["seed noise", "example noise", "groups", "folds"],
)
def test_coverage(noise, grouped, folds):
    random, covered, studies = np.random.default_rng(0), 0, 2000
    groups = np.arange(500) // 10 if grouped else None
    for _ in range(studies):
        hardness = random.normal(size=500)
        low, high = difference(
            *(arm(random, hardness, 5, shift, groups=groups, **noise) for shift in (0.2, 0)), groups, folds
        ).interval()
        covered += low <= true_effect(0.2, **noise) <= high
    print(f"coverage, {noise}, grouped {grouped}, folds {folds}: {covered / studies:.1%}")
    assert covered / studies >= 0.93


@pytest.mark.parametrize(("shift", "seeds", "least"), [(0.3, 3, 0.8), (0.3, 5, 0.95), (0.15, 5, 0.75), (0.15, 10, 0.9)])
def test_power(shift, seeds, least):
    random, found = np.random.default_rng(0), 0
    for _ in range(STUDIES):
        hardness = random.normal(size=1000)
        found += (
            paired_effect(difference(*(arm(random, hardness, seeds, s, 0.04) for s in (shift, 0))), 0.01, 1).verdict
            == "helps"
        )
    print(f"power, {100 * true_effect(shift, 0.04):.1f} points, {seeds} seeds: {found / STUDIES:.0%}")
    assert found / STUDIES >= least


def test_without_example_noise_it_is_the_paired_t_interval():
    means = [0.1, 0.25, 0.18, 0.3]
    ours = estimate([Sample(np.full(50, mean), np.arange(50)) for mean in means]).interval()
    assert ours == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


def test_verdicts():
    def verdict(terms, seeds=5):
        return paired_effect(estimate([Sample(np.array(terms, float), np.arange(len(terms)))] * seeds, 1), 0.01, 1)

    assert [verdict(terms).verdict for terms in ([1, 0] * 50, [-1, 0] * 50, [0] * 1000)] == [
        "helps",
        "hurts",
        "negligible",
    ]
    assert verdict([1] * 100, seeds=1).verdict == "inconclusive"
    assert verdict([0] * 30).verdict == "inconclusive"  # agreement on 30 examples shows little
    open_case = [1] * 6 + [-1] * 3 + [0] * 91
    needed = verdict(open_case).examples_needed
    assert verdict(open_case * (needed // 100 + 1), 20).verdict == "helps"
    assert verdict(open_case * (needed // 200), 20).verdict == "inconclusive"
