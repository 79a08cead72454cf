"""The guided search: configs known to be good, then a diagnosis's moves, and then Optuna around the best of them."""

import math
from collections.abc import Iterator
from typing import Any

from regcli.analysis.metrics import direction
from regcli.config.load import format_override
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.settings import Range
from regcli.store.studies import Params, Trial
from regcli.studies.climb import Climb, Tested, overfits
from regcli.studies.clock import OutOfTime, now
from regcli.studies.experiments import identify
from regcli.studies.moves import FEW_EXAMPLES, Move, Recipes, apply_move, list_moves, overrides_between
from regcli.studies.search import MOST_UNAFFORDABLE, Search, Start, describe_trial
from regcli.studies.searchers import Bayesian
from regcli.studies.space import Numbers, Space, current_value, search_space

# The share of the time and of the trials that are left, which each stage may take.
KNOWN_SHARE, MOVES_SHARE, STRENGTHS_SHARE, COMBINING_SHARE = 0.4, 0.4, 0.2, 0.5
SHORT_TRIAL = 0.5  # seconds on the reference machine


class Local(Bayesian):
    """TPE in a small space around a good config, where a few random trials are enough to start from."""

    def make_sampler(self, samplers: Any, seed: int) -> Any:
        return samplers.TPESampler(seed=seed, n_startup_trials=4, multivariate=True, constant_liar=True)


def search_guided(search: Search, recipes: Recipes) -> None:
    _Guided(search).run(recipes)


def list_hints(start: Start) -> list[Params]:
    """Return a diagnosis's moves as steps for twiddle: those that change one setting, within the space."""
    hints = []
    for move in list_moves(start.config, start.dataset, overfits=len(start.dataset.train) < FEW_EXAMPLES):
        key, value = next(iter(move.changes.items()))
        if key in start.space and value is not None and start.space[key].share_of(value) is not None:
            hints.append({key: value})
    return hints


class _Guided:
    def __init__(self, search: Search) -> None:
        self.search, self.start, self.experiments = search, search.start, search.experiments
        self.climb = Climb(self.experiments, self.start.dataset, self.experiments.design.replicates, self._record)
        self.scores: dict[str, float] = {}  # of each config that was tried
        self.keys = list(self.start.space)
        if not self.start.config.tune.space:
            self.keys = ["model.name", "train.epochs", *self.keys]
        search.start_params = self._describe(self.start.config)

    def run(self, recipes: Recipes) -> None:
        search, config, dataset = self.search, self.start.config, self.start.dataset
        try:
            overfitting = self._try_start()
        except OutOfTime:
            search.end("--minutes")
            return
        if config.tune.space:  # the user has said what may change
            self._refine(config, self.start.space)
            return

        urgent = [move for move in list_moves(config, dataset, overfitting) if move.is_urgent]
        known = [
            *urgent,
            *filter(self._is_in_proportion, (*_list_known_configs(config, dataset), *recipes(config, dataset))),
        ]
        tested = self.climb.try_moves(config, known, self._allow(KNOWN_SHARE))
        if best := self.climb.pick(tested):
            config, overfitting = best.config, overfits(best.arm)
        tested = self.climb.try_moves(config, list_moves(config, dataset, overfitting), self._allow(MOVES_SHARE))
        tested = self.climb.fit_strengths(config, tested, self._allow(STRENGTHS_SHARE))
        steps = self.climb.combine(tested, self._allow(COMBINING_SHARE))
        config = steps[-1].config if steps else config
        self._refine(config, _surround(config, dataset))

    def _is_in_proportion(self, move: Move) -> bool:
        """With no time limit, one trial must not take far longer than the user expects the whole search to."""
        start, experiments = self.start.config, self.experiments
        config = apply_move(start, move, self.start.dataset)
        if experiments.clock.minutes or config is None:
            return True
        allowed = start.tune.trials * max(experiments.seconds_anew([start], self.climb.replicates) / 2, SHORT_TRIAL)
        if config.data != start.data:  # judged without decoding the images
            return experiments.seconds_to_resize(start, config) <= allowed
        return experiments.seconds_anew([config], self.climb.replicates) <= allowed

    def _try_start(self) -> bool:
        """Run the first trial, and choose how many folds the others get. Return whether the start overfits."""
        experiments, climb, config = self.experiments, self.climb, self.start.config
        most, end = experiments.design.replicates, experiments.clock.end
        if experiments.clock.minutes and most > 2:
            (arm,) = experiments.train([config], most if experiments.can_stack(config) else 2, end)
            climb.choose_replicates(config, list_moves(config, self.start.dataset, overfits(arm)), MOVES_SHARE)
            climb.replicates = min(climb.replicates, most)
        (arm,) = experiments.train([config], climb.replicates, end)
        self.scores[identify(config)] = score = arm.score(experiments.metric)
        self.search.add(describe_trial(self.search.start_params, arm, score), config)
        return overfits(arm)

    def _allow(self, share: float) -> float:
        """Limit the next stage to a share of the trials that are left, and return the moment at which it must end."""
        search = self.search
        last_trial = len(search.trials) + math.ceil(share * search.count_room())
        self.climb.count_room = lambda: min(search.count_room(), last_trial - len(search.trials))
        return now() + share * (search.until - now())

    def _refine(self, config: Config, space: Space) -> None:
        search, sign = self.search, direction(self.experiments.metric)
        searcher = Local(space, {key: current_value(config, key) for key in space}, config.seed)
        fruitless = 0
        while room := search.count_room():
            size = min(room, search.earlier.round_size)
            asked = [params for _ in range(size) if (params := searcher.ask()) is not None]
            if not asked:
                search.end("running out of settings to try")
                return
            moves = [Move(" ".join(format_override(*item) for item in one.items()), "", one) for one in asked]
            self.climb.untried.clear()
            self.climb.try_moves(config, moves, self._allow(1))
            for move in moves:
                moved = apply_move(config, move, self.start.dataset) or config
                score = self.scores.get(identify(moved), math.nan)
                searcher.tell(move.changes, sign * score if math.isfinite(score) else None)
                untried = self.climb.untried.get(move.name)
                fruitless = fruitless + 1 if untried and not untried.reason else 0
                if untried and untried.reason and search.count_room():
                    search.add(
                        Trial(params=self._describe(moved), score=None, status="failed", error=untried.reason), None
                    )
            if fruitless >= MOST_UNAFFORDABLE:
                search.end("--minutes")

    def _record(self, tested: Tested) -> None:
        if (key := identify(tested.config)) in self.scores or self.search.ended_by:
            return
        score = tested.arm.score(self.experiments.metric)
        if len(tested.arm.results) < self.climb.replicates:
            # It ran on fewer folds, so its score is made comparable through its paired gain.
            reference = self.scores.get(identify(tested.start), math.nan)
            score = reference + direction(self.experiments.metric) * tested.gain.mean
        trial = describe_trial(self._describe(tested.config), tested.arm, score)
        self.scores[key] = score
        self.search.add(trial, tested.config)

    def _describe(self, config: Config) -> Params:
        """Return the values that all trials list, with any further change to the start."""
        params = {key: current_value(config, key) for key in self.keys}
        further = overrides_between(self.start.config, config)
        if self.start.config.tune.space:
            return params
        parts = [key for key in params if key.rpartition(".")[0] in further]  # the whole regularizer is given instead
        listed = {key: value for key, value in params.items() if key not in parts}
        return listed | {key: value for key, value in further.items() if key not in params}


def _list_known_configs(config: Config, dataset: Dataset) -> Iterator[Move]:
    """Yield plain networks that do well on many tables, and that are quick enough to search around."""
    if dataset.preprocessing.images or config.model.name != "mlp":
        return
    examples = len(dataset.train)
    common = {
        "train.optimizer": "adamw",
        "train.schedule": "cosine",
        "train.learning_rate": 0.006,
        "train.batch_size": 64 if examples < FEW_EXAMPLES else 256,
        "train.epochs": 80 if examples < FEW_EXAMPLES else 40,
        "model.width": 128,
        "regularizers": {"dropout": 0.1, "weight_decay": 0.1},
    }
    if dataset.metric(config) in ("balanced_accuracy", "f1"):
        common["train.class_weights"] = "balanced"
    yield Move(
        "deep", "Use a deeper network, for longer", common | {"model.depth": 3, "model.bins": None}, aim="recipe"
    )
    if dataset.preprocessing.shape[0] <= 100:
        binned = {"model.depth": 2, "model.bins": 8, "train.epochs": 40}
        yield Move("binned", "Use a network with binned inputs", common | binned, aim="recipe")


def _surround(config: Config, dataset: Dataset) -> Space:
    """Return a space of the numbers that a config has switched on, each within a small factor of its value."""
    plain = config.model_copy(update={"tune": type(config.tune)()})
    space: Space = {}
    for key, axis in search_space(plain, dataset).items():
        value = current_value(config, key)
        if isinstance(axis, Numbers) and value and key not in ("model.depth", "regularizers.early_stopping"):
            factor = 4 if axis.range.factor == 10 else 2
            high = value * factor if axis.whole else min(value * factor, max(axis.range.high, value))
            space[key] = Numbers(Range(low=max(value / factor, axis.whole), high=high, factor=2), axis.whole)
    epochs = config.train.epochs
    return space | {"train.epochs": Numbers(Range(low=max(1, epochs // 2), high=2 * epochs, factor=2), True)}
