"""The five methods as ask/tell objects.

What a searcher asks depends only on its seed and on what it was told. So a study resumes by replaying against its
finished runs, and needs no database. Scores are higher-is-better; None is a trial that diverged or failed.
"""

import math
import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any

from regcli.seeds import key, stream
from regcli.studies.space import Params, Space

REFINEMENTS = 3


class Searcher:
    round_size: int | None = None  # the most trials that may be open at once; None for any number

    def __init__(self, space: Space, start: Params, seed: int) -> None:
        self.space, self.start, self.seed = space, start, seed
        self.random = stream(seed, "search")
        self.asked: set[tuple[str, ...]] = set()
        self._proposals = self.proposals()

    def ask(self) -> Params | None:
        """Settings that were never asked before, or None when there are no more."""
        for params in self._proposals:
            if (mark := self.mark(params)) not in self.asked:
                self.asked.add(mark)
                return params
        return None

    def tell(self, params: Params, score: float | None) -> None:
        pass

    def proposals(self) -> Iterator[Params]:
        raise NotImplementedError

    def mark(self, params: Params) -> tuple[str, ...]:
        return tuple(repr(float(v)) if isinstance(v, int | float) else repr(v) for v in map(params.get, self.space))


class Twiddle(Searcher):
    """Move one setting one step, and keep the move if it improves the score."""

    round_size = 1
    best_score = -math.inf

    def proposals(self) -> Iterator[Params]:
        self.best = self.start
        yield self.start
        for refinements in range(REFINEMENTS + 1):
            while moves := [
                moved
                for name, axis in self.space.items()
                for value in axis.neighbours(self.best[name], refinements)
                if self.mark(moved := self.best | {name: value}) not in self.asked
            ]:
                yield moves[self.random.integers(len(moves))]

    def tell(self, params: Params, score: float | None) -> None:
        if score is not None and score > self.best_score:
            self.best, self.best_score = params, score


class Grid(Searcher):
    """Every combination of rungs, in random order, so that a small budget still covers the space evenly."""

    def proposals(self) -> Iterator[Params]:
        grid_values = [axis.grid_values() for axis in self.space.values()]
        if math.prod(map(len, grid_values)) <= 200_000:
            combinations = list(product(*grid_values))
            for number in self.random.permutation(len(combinations)):
                yield dict(zip(self.space, combinations[number]))
            return
        while True:  # too many to list, and more than any budget
            yield {name: some[self.random.integers(len(some))] for name, some in zip(self.space, grid_values)}


class Sampled(Searcher):
    """One of Optuna's samplers on the unit cube, which each axis maps to its own values. So all take choices."""

    PATIENCE = 50  # repeats in a row, after which the sampler has converged or the space is used up

    def sampler(self, samplers: Any, seed: int) -> Any:
        return samplers.RandomSampler(seed)

    def proposals(self) -> Iterator[Params]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        shares = {name: axis.share_of(self.start[name]) for name, axis in self.space.items()}
        self.study = optuna.create_study(
            direction="maximize", sampler=self.sampler(optuna.samplers, key(self.seed, "sampler") % 2**31)
        )
        cube: dict[str, Any] = dict.fromkeys(self.space, optuna.distributions.FloatDistribution(0, 1))
        self.open: dict[tuple[str, ...], list[Any]] = {}
        self.scores: dict[tuple[str, ...], float] = {}
        if None not in shares.values():
            self.study.enqueue_trial(shares)
            self.open[self.mark(self.start)] = [self.study.ask(cube)]
            yield self.start
        repeats = 0
        while repeats < self.PATIENCE:
            trial = self.study.ask(cube)
            params = {name: axis.at(trial.params[name]) for name, axis in self.space.items()}
            repeats = repeats + 1 if (mark := self.mark(params)) in self.asked else 0
            if mark in self.scores:
                self.study.tell(trial, self.scores[mark])
            else:
                self.open.setdefault(mark, []).append(trial)
                yield params
        for _ in range(100 * self.PATIENCE):  # whatever the sampler has left untried
            yield {name: axis.at(self.random.random()) for name, axis in self.space.items()}

    def tell(self, params: Params, score: float | None) -> None:
        # Samplers ignore failed trials, and would return to where runs diverge. They rank, so any low score will do.
        self.scores[self.mark(params)] = score = -1e30 if score is None else score
        for trial in self.open.pop(self.mark(params), []):
            self.study.tell(trial, score)


class Bayesian(Sampled):
    def sampler(self, samplers: Any, seed: int) -> Any:
        return samplers.TPESampler(seed=seed, n_startup_trials=8, multivariate=True, constant_liar=True)


class Evolutionary(Sampled):
    def sampler(self, samplers: Any, seed: int) -> Any:
        """A genetic algorithm. Unlike CMA-ES it is at home with choices, and it breeds from the starting config."""
        return samplers.NSGAIISampler(seed=seed, population_size=8)


SEARCHERS = {"twiddle": Twiddle, "grid": Grid, "random": Sampled, "bayesian": Bayesian, "evolutionary": Evolutionary}
