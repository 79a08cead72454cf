"""The search methods, as objects with `ask` and `tell`.

What a searcher asks depends only on its seed and on what it was told. A study therefore resumes by replaying its
finished runs, and needs no database. A higher score is better, and None stands for a trial that diverged or failed.
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from regcli.seeds import key, stream
from regcli.store.studies import Params
from regcli.studies.space import Space

REFINEMENTS = 3  # how often twiddle halves its steps
MOST_LISTED = 200_000  # combinations that the grid method will list


class Searcher:
    round_size: int | None = None  # the most trials that may be open at once; None for any number

    def __init__(
        self, space: Space, start: Params, seed: int, complete: Callable[[Params], Params] | None = None
    ) -> None:
        """`complete` turns some changes of the start into a value for every key. Defaults may follow the changes."""
        self.space, self.start, self.seed = space, start, seed
        self.complete = complete or (lambda changes: start | changes)
        self.random = stream(seed, "search")
        self.asked: set[tuple[str, ...]] = set()
        self._proposals = self.propose()

    def ask(self) -> Params | None:
        """Return settings that were not asked for before, or None when there are no more."""
        for params in self._proposals:
            if (identity := self.identify(params)) not in self.asked:
                self.asked.add(identity)
                return params
        return None

    def tell(self, params: Params, score: float | None) -> None:
        """Take note of a trial's score."""

    def propose(self) -> Iterator[Params]:
        raise NotImplementedError

    def identify(self, params: Params) -> tuple[str, ...]:
        """Return a key that is equal for equal settings."""
        return tuple(repr(float(v)) if isinstance(v, int | float) else repr(v) for v in map(params.get, self.space))


class Twiddle(Searcher):
    """Move one setting one step, and keep the move if it improves the score.

    A move that gained is repeated first. Then come the hints, and then the settings that were moved least often.
    """

    round_size = 1
    best_score = -math.inf
    hints: Sequence[Params] = ()  # single changes that often gain, the likeliest first

    def propose(self) -> Iterator[Params]:
        # Only the moves are kept, so that a default which was never moved, such as the rate, follows the optimizer.
        self.best_changes: Params = {}
        self.open_changes: Params = {}
        tries: Counter[str] = Counter()
        hints, gained = list(self.hints), None
        yield self.start
        for refinements in range(REFINEMENTS + 1):
            while moves := self._untried_moves(refinements):
                best = self.complete(self.best_changes)
                repeats = [move for move in moves if (move[0], _rises(best[move[0]], move[1])) == gained]
                if repeats:
                    name, value = repeats[0]
                elif hints:
                    ((name, value),) = hints.pop(0).items()
                    if name in self.best_changes:
                        continue
                else:
                    name, value = min(moves, key=lambda move: (tries[move[0]], self.random.random()))
                tries[name] += 1
                self.open_changes = self.best_changes | {name: value}
                yield self.complete(self.open_changes)
                gained = (name, _rises(best[name], value)) if self.best_changes is self.open_changes else None

    def _untried_moves(self, refinements: int) -> list[tuple[str, Any]]:
        best = self.complete(self.best_changes)
        return [
            (name, value)
            for name, axis in self.space.items()
            for value in axis.neighbours(best[name], refinements)
            if self.identify(self.complete(self.best_changes | {name: value})) not in self.asked
        ]

    def tell(self, params: Params, score: float | None) -> None:
        if score is not None and score > self.best_score:
            self.best_changes, self.best_score = self.open_changes, score


def _rises(old: Any, new: Any) -> bool | None:
    """Return whether a number goes up, or None for a choice, which has no direction."""
    return new > old if isinstance(old, int | float) and isinstance(new, int | float) else None


class Grid(Searcher):
    """Try every combination of grid values, in random order, so that a small budget still covers the space evenly."""

    def propose(self) -> Iterator[Params]:
        grid_values = [axis.grid_values() for axis in self.space.values()]
        if math.prod(map(len, grid_values)) <= MOST_LISTED:
            combinations = list(product(*grid_values))
            for number in self.random.permutation(len(combinations)):
                yield dict(zip(self.space, combinations[number]))
            return
        while True:  # too many to list, and more than any budget
            yield {name: some[self.random.integers(len(some))] for name, some in zip(self.space, grid_values)}


class Sampled(Searcher):
    """Run one of Optuna's samplers on the unit cube. Each axis maps its coordinate to a number or a choice."""

    PATIENCE = 50  # repeats in a row, after which the sampler has converged or the space is used up

    def make_sampler(self, samplers: Any, seed: int) -> Any:
        return samplers.RandomSampler(seed)

    def propose(self) -> Iterator[Params]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        shares = {name: axis.share_of(self.start[name]) for name, axis in self.space.items()}
        self.study = optuna.create_study(
            direction="maximize", sampler=self.make_sampler(optuna.samplers, key(self.seed, "sampler") % 2**31)
        )
        cube: dict[str, Any] = dict.fromkeys(self.space, optuna.distributions.FloatDistribution(0, 1))
        self.open: dict[tuple[str, ...], list[Any]] = {}
        self.scores: dict[tuple[str, ...], float] = {}
        if None not in shares.values():
            self.study.enqueue_trial(shares)
            self.open[self.identify(self.start)] = [self.study.ask(cube)]
            yield self.start
        repeats = 0
        while repeats < self.PATIENCE:
            trial = self.study.ask(cube)
            params = {name: axis.value_at(trial.params[name]) for name, axis in self.space.items()}
            repeats = repeats + 1 if (identity := self.identify(params)) in self.asked else 0
            if identity in self.scores:
                self.study.tell(trial, self.scores[identity])
            else:
                self.open.setdefault(identity, []).append(trial)
                yield params
        for _ in range(100 * self.PATIENCE):  # whatever the sampler has left untried
            yield {name: axis.value_at(self.random.random()) for name, axis in self.space.items()}

    def tell(self, params: Params, score: float | None) -> None:
        # Samplers ignore failed trials, and would return to where runs diverge. They rank, so any low score will do.
        self.scores[self.identify(params)] = score = -1e30 if score is None else score
        for trial in self.open.pop(self.identify(params), []):
            self.study.tell(trial, score)


class Bayesian(Sampled):
    def make_sampler(self, samplers: Any, seed: int) -> Any:
        return samplers.TPESampler(seed=seed, n_startup_trials=8, multivariate=True, constant_liar=True)


class Evolutionary(Sampled):
    def make_sampler(self, samplers: Any, seed: int) -> Any:
        """Return a genetic algorithm. Unlike CMA-ES, it handles choices and breeds from the starting config."""
        return samplers.NSGAIISampler(seed=seed, population_size=8)


SEARCHERS = {"twiddle": Twiddle, "grid": Grid, "random": Sampled, "bayesian": Bayesian, "evolutionary": Evolutionary}
