"""Trying moves one at a time, and combining those that gain. `diagnose` and a guided search share this."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from regcli.analysis.arms import Arm, default_margin
from regcli.analysis.metrics import COUNTING_METRICS
from regcli.analysis.statistics import Estimate
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import UserError
from regcli.store.diagnosis import Untried
from regcli.studies.clock import OutOfTime, now
from regcli.studies.experiments import Experiments
from regcli.studies.moves import Move, apply_move, list_moves

FEWEST_REPLICATES = 2
BATCH_SHARE = 0.2  # of the budget, for the runs that are started together
MOST_ROUNDS, PLANNED_MOVES = 5, 14
LARGE_GAIN = 4  # standard errors, after which what was measured before the move no longer holds


@dataclass(frozen=True)
class Tested:
    """A move, the config that it gave, and that config's gain over the one that it was applied to."""

    move: Move
    start: Config
    config: Config
    arm: Arm
    reference: Arm
    gain: Estimate

    @cached_property
    def loss_gain(self) -> Estimate:
        return self.arm.gain_over(self.reference, "loss")

    @cached_property
    def merit(self) -> float:
        """The gain, less a part of its noise, so that a lucky move with few runs does not beat a steady one.

        A metric that counts examples is coarse, so the loss may move the merit by up to one standard error.
        """
        deviations = -0.5
        if self.arm.results[0].metric in COUNTING_METRICS and self.loss_gain.standard_error > 0:
            deviations += min(max(0.5 * self.loss_gain.mean / self.loss_gain.standard_error, -1), 1)
        merit = self.gain.mean + deviations * self.gain.standard_error
        return merit if math.isfinite(merit) and not self.arm.diverged else -math.inf


@dataclass
class Climb:
    experiments: Experiments
    dataset: Dataset
    replicates: int = FEWEST_REPLICATES
    on_tested: Callable[[Tested], None] = lambda _: None
    count_room: Callable[[], int] = lambda: 1_000_000  # how many more configs may be tried
    untried: dict[str, Untried] = field(default_factory=dict)  # by the names of the moves

    def choose_replicates(self, start: Config, moves: Sequence[Move], share: float) -> None:
        """Give each config as many runs as let all the moves be tried in this share of the time that is left.

        That is whole rounds of the folds where possible, and never fewer than two runs.
        """
        experiments, round_size = self.experiments, self.experiments.design.round_size
        configs = [apply_move(start, move, self.dataset) for move in moves[:PLANNED_MOVES]]
        known = [config for config in configs if config and not self._is_unknown(start, config)] or [start]
        counts = [2 * round_size] * bool(experiments.design.folds) + list(range(round_size, FEWEST_REPLICATES, -1))
        # A round of folds is worth more than the last few moves, since it scores every example.
        fitting = (
            count
            for count in counts
            if experiments.seconds_anew(known, count) <= share * experiments.clock.left * (1 + (count <= round_size))
        )
        self.replicates = next(fitting, FEWEST_REPLICATES)

    def try_moves(self, start: Config, moves: Sequence[Move], until: float) -> list[Tested]:
        """Try as many of the moves as there is time for, in their order."""
        experiments, tested = self.experiments, []
        waiting = [(move, config) for move in moves if (config := apply_move(start, move, self.dataset))]
        while waiting and (most := self.count_room()) > 0:
            move, config = waiting.pop(0)
            if self._is_unknown(start, config):
                tested += self._try_unknown(start, move, config, until)
                continue
            # No single move may take much of the time that the others are waiting for.
            share = now() + (until - now()) / (1 if move.is_urgent or not waiting else 2)
            replicates = experiments.count_affordable([start, config], self.replicates, share)
            if replicates < min(FEWEST_REPLICATES, self.replicates):
                self._skip(move, experiments.seconds([config], self.replicates))
                continue
            # Further moves join the batch, which keeps all workers busy and lets small networks share a stack.
            batch, end = [(move, config)], min(until, experiments.clock.allow(BATCH_SHARE))
            for entry in list(waiting) if replicates == self.replicates else ():
                configs = [start, entry[1], *(member for _, member in batch)]
                is_alike = entry[1].model.name == config.model.name and not self._is_unknown(start, entry[1])
                if is_alike and len(batch) < most and experiments.can_afford(configs, replicates, end):
                    batch.append(entry)
                    waiting.remove(entry)
            tested += self._train(start, batch, replicates, until)
        return tested

    def fit_strengths(self, start: Config, tested: Sequence[Tested], until: float) -> list[Tested]:
        """Try the next strength of each move, the most promising first. Return all that were tried, old and new."""
        follow_ups = []
        for one in sorted(tested, key=lambda one: -one.gain.mean):
            is_too_strong = one.gain.mean < -one.gain.standard_error
            if move := one.move.weaker if is_too_strong else one.move.stronger:
                follow_ups.append(move)
        skipped = dict(self.untried)
        found = [*tested, *self.try_moves(start, follow_ups, until)]
        self.untried = skipped
        return found

    def combine(
        self, tested: Sequence[Tested], until: float, is_allowed: Callable[[Tested], bool] = lambda _: True
    ) -> list[Tested]:
        """Return the steps of a greedy climb. Each is the move that gains most on top of those before."""
        steps: list[Tested] = []
        skipped = dict(self.untried)
        for _ in range(MOST_ROUNDS):
            best = self.pick(list(filter(is_allowed, tested)))
            if best is None:
                break
            steps.append(best)
            moves = self._list_next_moves(best, tested)
            tested = self.try_moves(best.config, moves, now() + 0.6 * (until - now()))
        self.untried = skipped
        return steps

    def pick(self, tested: Sequence[Tested]) -> Tested | None:
        """Return the best of the moves, or None if every gain is too small or too uncertain to build on."""
        metric = self.experiments.metric
        gaining = (one for one in tested if one.gain.mean > default_margin(metric, one.reference.score(metric)) / 4)
        return max((one for one in gaining if one.merit > 0), key=lambda one: one.merit, default=None)

    def _list_next_moves(self, taken: Tested, tested: Sequence[Tested]) -> list[Move]:
        """Return the moves that gained beside the one taken, and after a large gain all the others too."""
        fresh = {move.name: move for move in list_moves(taken.config, self.dataset, overfits(taken.arm))}
        if taken.move.aim == "recipe":
            return list(fresh.values())
        promising = []
        for one in sorted(pick_best_strengths(tested), key=lambda one: -one.merit):
            if one.gain.mean > 0 and one.move.aim != "recipe":
                overlaps = any(key in taken.move.changes for key in one.move.changes)
                if move := fresh.get(one.move.name) if overlaps else one.move:
                    promising.append(move)
        compatible = [move for move in promising if not set(move.changes) & set(taken.move.changes)][:2]
        if len(compatible) == 2 and not set(compatible[0].changes) & set(compatible[1].changes):
            promising.insert(1, join_moves(compatible))
        moves = [*(move for move in fresh.values() if move.is_urgent), *promising]
        if taken.gain.mean > LARGE_GAIN * taken.gain.standard_error:
            moves += fresh.values()
        first_of_name: dict[str, Move] = {}
        for move in moves:
            first_of_name.setdefault(move.name, move)
        return list(first_of_name.values())

    def _is_unknown(self, start: Config, config: Config) -> bool:
        return config.data != start.data or not self.experiments.is_timed(config)

    def _try_unknown(self, start: Config, move: Move, config: Config, until: float) -> list[Tested]:
        """Try a network whose speed is not known yet, or a change to the data. Either may turn out to be impossible."""
        experiments, few = self.experiments, min(FEWEST_REPLICATES, self.replicates)
        if (resizing := experiments.seconds_to_resize(start, config)) >= until - now():  # it cannot be interrupted
            self._skip(move, resizing or math.inf)
            return []
        try:
            splits = [experiments.runner.dataset(experiments.design.replicate(one, 0)) for one in (start, config)]
            if splits[0].split_id != splits[1].split_id:
                raise UserError("it would change which examples are held out")
            (arm,) = experiments.train([config], few, until)
            if error := next((result.error for result in arm.results if result.status == "failed"), None):
                raise UserError(error)
        except UserError as error:
            self.untried[move.name] = Untried(text=move.text, reason=str(error).rstrip("."))
            return []
        except OutOfTime as error:
            self._skip(move, error.needed)
            return []
        affordable = experiments.count_affordable([start, config], self.replicates, until)
        return self._train(start, [(move, config)], max(few, affordable), until)

    def _train(self, start: Config, batch: list[tuple[Move, Config]], replicates: int, until: float) -> list[Tested]:
        """Train a batch of moves. A slow one is dropped after two replicates if it has clearly failed by then.

        Those are whole runs, so strong regularization, which starts slowly, is at no disadvantage.
        """
        is_raced = replicates > FEWEST_REPLICATES + 1
        slow = [entry for entry in batch if is_raced and not self.experiments.can_stack(entry[1])]
        try:
            tested = [one for one in self._compare(start, slow, FEWEST_REPLICATES, until) if self._has_failed(one)]
            dropped = [one.move for one in tested]
            tested += self._compare(start, [entry for entry in batch if entry[0] not in dropped], replicates, until)
        except OutOfTime:
            tested = []
            for move, config in batch:
                trained = min(self.experiments.count_trained(one, replicates) for one in (start, config))
                if trained >= min(FEWEST_REPLICATES, replicates):
                    tested += self._compare(start, [(move, config)], trained, until)
                else:
                    self._skip(move, math.inf)
        for one in tested:
            self.untried.pop(one.move.name, None)
            self.on_tested(one)
        return tested

    def _compare(self, start: Config, batch: list[tuple[Move, Config]], replicates: int, until: float) -> list[Tested]:
        if not batch:
            return []
        reference, *arms = self.experiments.train([start, *(config for _, config in batch)], replicates, until)
        tested = []
        for (move, config), arm in zip(batch, arms):
            if errors := [result.error for result in arm.results if result.error and result.status == "failed"]:
                self.untried[move.name] = Untried(text=move.text, reason=errors[0].rstrip("."))
            else:
                gain = arm.gain_over(reference, self.experiments.metric)
                tested.append(Tested(move, start, config, arm, reference, gain))
        return tested

    def _has_failed(self, one: Tested) -> bool:
        margin = default_margin(self.experiments.metric, one.reference.score(self.experiments.metric))
        return bool(one.arm.diverged) or one.gain.mean + 2 * one.gain.standard_error < -margin

    def _skip(self, move: Move, seconds: float) -> None:
        self.untried[move.name] = Untried(text=move.text, seconds=seconds if math.isfinite(seconds) else None)


def pick_best_strengths(tested: Sequence[Tested]) -> list[Tested]:
    """Return the best of the moves of each name."""
    return list({one.move.name: one for one in sorted(tested, key=lambda one: one.merit)}.values())


def join_moves(moves: Sequence[Move]) -> Move:
    if len(moves) == 1:
        return moves[0]
    texts = [
        move.text
        for number, move in enumerate(moves, 1)
        if not set(move.changes) <= {key for later in moves[number:] for key in later.changes}
    ]
    text = "; ".join([texts[0], *(text[0].lower() + text[1:] for text in texts[1:])])
    changes = {key: value for move in moves for key, value in move.changes.items()}
    aims = {move.aim for move in moves}
    causes = {move.cause for move in moves}
    name, cause = " + ".join(move.name for move in moves), causes.pop() if len(causes) == 1 else None
    return Move(name, text, changes, cause, aims.pop() if len(aims) == 1 else "other")


def overfits(arm: Arm) -> bool:
    """Return whether the last epoch's loss is clearly lower on training than on validation data."""
    return arm.mean_of("last", "train", "loss") < 0.75 * arm.mean_of("last", "val", "loss")
