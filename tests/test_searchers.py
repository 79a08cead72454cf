"""One contract for all five methods, on known noisy functions."""

import math

import pytest

from regcli.seeds import digest, stream
from regcli.settings import Range
from regcli.studies.searchers import SEARCHERS
from regcli.studies.space import Choices, Numbers

SPACE = {
    "rate": Numbers(Range(low=1e-5, high=1, factor=10), False),
    "depth": Numbers(Range(low=1, high=8, factor=2), True),
    "dropout": Numbers(Range(low=0.1, high=0.9, step=0.1, off=True), False),
    "optimizer": Choices(["adamw", "sgd"]),
}
START = {"rate": 1e-4, "depth": 1, "dropout": 0, "optimizer": "sgd"}


def bowl(p):
    return (
        -((math.log10(p["rate"]) + 2) ** 2)
        - (math.log2(p["depth"]) - 2) ** 2
        - 10 * (p["dropout"] - 0.3) ** 2
        - (p["optimizer"] == "sgd")
    )


def noisy_with_a_cliff(p):
    return None if p["rate"] > 0.2 else bowl(p) + stream(0, digest(p)).normal(0, 0.02)


def search(method, trials, seed=0, space=SPACE, start=START, function=noisy_with_a_cliff):
    searcher, history = SEARCHERS[method](space, start, seed), []
    while len(history) < trials:
        asked = [
            p for _ in range(min(searcher.round_size or 4, trials - len(history))) if (p := searcher.ask()) is not None
        ]
        if not asked:
            break
        for params in asked:
            searcher.tell(params, function(params))
        history += asked
    return history


@pytest.mark.parametrize("method", SEARCHERS)
class TestEverySearcher:
    def test_bounds_and_no_repeats(self, method):
        history = search(method, 60)
        assert len({repr(params) for params in history}) == len(history) >= 25
        for p in history:
            assert 1e-5 <= p["rate"] <= 1
            assert p["depth"] in range(1, 9)
            assert p["dropout"] == 0 or 0.1 <= p["dropout"] <= 0.9
            assert p["optimizer"] in ("adamw", "sgd")

    def test_it_repeats_from_its_seed_and_a_longer_search_extends_a_shorter(self, method):
        assert search(method, 14) == search(method, 25)[:14] != search(method, 14, seed=1)

    def test_it_gets_near_the_optimum(self, method):
        assert bowl(START) < -9
        assert sum(max(map(bowl, search(method, 60, seed))) for seed in range(3)) / 3 > -1

    def test_it_ends_when_the_space_is_used_up(self, method):
        space = {"a": Choices([1, 2, 3]), "b": Numbers(Range(low=1, high=2, step=1), True)}
        history = search(method, 1000, space=space, start={"a": 1, "b": 1}, function=lambda p: p["a"] + p["b"])
        assert {"a": 3, "b": 2} in history
        assert len(history) == 6 or method == "twiddle"

    def test_it_survives_when_everything_diverges(self, method):
        assert len(search(method, 12, function=lambda p: None)) == 12


def test_twiddle_moves_one_setting_from_the_best_so_far_and_never_spins():
    history = search("twiddle", 10_000, function=bowl)
    assert history[0] == START
    assert len(history) < 80
    for number, params in enumerate(history[1:], 1):
        best = max(history[:number], key=bowl)
        assert sum(params[key] != best[key] for key in SPACE) == 1
    assert max(history, key=bowl) == {"rate": 0.01, "depth": 4, "dropout": 0.3, "optimizer": "adamw"}


def test_steps():
    assert SPACE["rate"].neighbours(0.003, 0) == [0.0003, 0.03]
    assert SPACE["rate"].neighbours(0.01, 1) == [0.00316, 0.0316]
    assert [SPACE["depth"].neighbours(depth, 0) for depth in (1, 3, 8)] == [[2], [1, 6], [4]]
    assert [SPACE["dropout"].neighbours(p, 0) for p in (0, 0.1, 0.3, 0.9)] == [[0.1], [0, 0.2], [0.2, 0.4], [0.8]]
    assert SPACE["dropout"].grid_values() == [n / 10 for n in range(10)]
    assert len(search("grid", 1000)) == 6 * 4 * 10 * 2
