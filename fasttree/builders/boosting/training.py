"""The one loop over rounds, and the callbacks that watch it."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...notices import Progress
from ...workers import taking_turns
from .booster import Booster, new_history

# Callbacks are called at least after so many rounds, or cells in all. More would delay progress reports.
BATCH_ROUNDS = 128
BATCH_CELLS = 50_000_000


class Training:
    """Boosters that grow in step, as callbacks see them.

    `history` is their mean, with `weighs_folds` by the weight of their held-out rows. `set_names` rename its sets.
    """

    def __init__(self, boosters: Sequence[Booster], weighs_folds: bool = False, set_names: Sequence[str] = ()) -> None:
        self.boosters = boosters
        held_out = [booster.eval_sets[-1].scores for booster in boosters if weighs_folds and booster.eval_sets]
        self.shares = [scores.rows.total_weight * scores.weight_unit for scores in held_out] or None
        self.communicator = boosters[0].communicator
        self.history = boosters[0].history
        if len(boosters) > 1 or set_names:
            self.history = new_history(set_names or list(self.history.metrics), boosters[0].metrics)
            self.catch_up()

    @property
    def n_rounds(self) -> int:
        return len(self.history.train_loss)

    @property
    def learning_rate(self) -> float:
        return self.boosters[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        for booster in self.boosters:
            booster.learning_rate = rate

    def catch_up(self) -> None:
        if self.history is not self.boosters[0].history and len(self.boosters[0].history.train_loss) > self.n_rounds:
            columns = [[column[self.n_rounds :] for column in booster.history.columns] for booster in self.boosters]
            self.history.extend(np.average(columns, axis=0, weights=self.shares).T)


class Callback:
    def rounds_until_due(self, training: Training) -> float:
        """How many rounds may grow before it must be called. It may be called sooner, and 0 ends the training."""
        return 1

    def __call__(self, training: Training) -> bool:
        """Look at the rounds since the last call. True ends the training."""
        raise NotImplementedError


def train(training: Training, n_rounds: int, callbacks: Sequence[Callback], n_threads: int = 1) -> None:
    """Grow the boosters in step until they have `n_rounds`, or until a callback stops them.

    Boosters that have no threads of their own may be given `n_threads`, which then take whole boosters.
    """
    boosters = training.boosters
    n_cells = max(1, *training.communicator.allgather(boosters[0].dataset.n_cells))
    most_rounds = np.clip(BATCH_CELLS // (n_cells * boosters[0].start.trees_per_round), 1, BATCH_ROUNDS)
    with taking_turns([booster.grow_round for booster in boosters], n_threads) as grow_rounds:
        while True:
            until_due = (callback.rounds_until_due(training) for callback in callbacks)
            count = int(min(n_rounds - training.n_rounds, most_rounds, *until_due))
            if count <= 0:
                return
            grow_rounds(count)
            training.catch_up()
            if sum(callback(training) for callback in callbacks):  # All are called, whichever stops.
                return


@dataclass(eq=False)
class EarlyStopping(Callback):
    """Stop after `patience` rounds without progress. Rounds count from 0, and a NaN is never better than a number.

    Progress is a value that beats the last progress by more than `min_delta` plus `min_share` of its size.
    """

    patience: float = math.inf
    is_maximised: bool = False
    watched: Callable[[Training], Sequence[float]] = lambda training: training.history.watched
    first: int = 0  # Earlier rounds are not looked at,
    period: int = 1  # and of the later ones only each so-manieth.
    min_delta: float = 0.0
    min_share: float = 0.0
    patience_share: float = 0.0  # The patience is at least this share of the rounds so far.
    # In scikit-learn, any round that the next `patience` do not beat ends the fit. Rounds that made no progress can
    # then be the one to beat too.
    tries_every_round: bool = False

    def __post_init__(self) -> None:
        self.best_round = self.progress_round = self.first + self.period - 1
        self._next = self.best_round + self.period

    def _beats(self, value: float, other: float, has_margin: bool) -> bool:
        margin = self.min_delta + self.min_share * abs(other) if has_margin and math.isfinite(other) else 0.0
        return math.isnan(other) or (value - other if self.is_maximised else other - value) > margin

    def look(self, values: Sequence[float]) -> None:
        """Take in the values that are new."""
        for number in range(self._next, len(values), self.period):
            if self._beats(values[number], values[self.best_round], has_margin=False):
                self.best_round = number
            while self.progress_round < number and self._is_beaten(values, number):
                self.progress_round = self.progress_round + self.period if self.tries_every_round else number
            self._next = number + self.period

    def _is_beaten(self, values: Sequence[float], last: int) -> bool:
        later = range(self.progress_round + self.period, last + 1, self.period) if self.tries_every_round else [last]
        return any(self._beats(values[number], values[self.progress_round], has_margin=True) for number in later)

    def rounds_until_due(self, training: Training) -> float:
        """No stop can come before the patience is up, so the rounds until then need no look."""
        self.look(values := self.watched(training))
        patience = max(self.patience, self.patience_share * len(values))
        if patience == math.inf:
            return math.inf
        return self.period * math.ceil((self.progress_round + 1 + patience - len(values)) / self.period)

    def __call__(self, training: Training) -> bool:
        return self.rounds_until_due(training) <= 0


@dataclass
class Every(Callback):
    """Call a function of the training after every so many rounds. With a period of infinity, whenever it is cheap."""

    period: float
    function: Callable[[Training], bool | None]

    def rounds_until_due(self, training: Training) -> float:
        return self.period - training.n_rounds % self.period

    def __call__(self, training: Training) -> bool:
        return (self.period == math.inf or training.n_rounds % self.period == 0) and bool(self.function(training))


def time_limit(deadline: float, period: int) -> Callback:
    """`deadline` is a reading of `time.monotonic`."""
    return Every(period, lambda _: time.monotonic() > deadline)


def showing(progress: Progress) -> Callback:
    def show(training: Training) -> None:
        if progress.is_shown:
            progress.advance(training.n_rounds - progress.done, str(latest_round(training)))

    return Every(math.inf, show)


@dataclass
class Round:
    """What the user's callback is given. Setting `learning_rate` changes it from the next round on."""

    iteration: int  # from 0
    metrics: dict[str, dict[str, float]]  # the latest of `evals_result_`
    train_loss: float
    learning_rate: float

    def __str__(self) -> str:
        values = (f"{name} {metric} {x:.5g}" for name, line in self.metrics.items() for metric, x in line.items())
        return ", ".join([f"train loss {self.train_loss:.5g}", *values])


def latest_round(training: Training) -> Round:
    train_loss, by_set = training.history
    metrics = {name: {metric: x[-1] for metric, x in columns.items()} for name, columns in by_set.items()}
    return Round(len(train_loss) - 1, metrics, train_loss[-1], training.learning_rate)


def calling(functions: Sequence[Callable[[Round], Any]]) -> Callback:
    """Any function of any process may stop the training. The first process's learning rate holds."""

    def call(state: Round) -> tuple[bool, float]:
        answers, rate = [function(state) for function in functions], state.learning_rate
        if isinstance(rate, bool) or not isinstance(rate, float | numbers.Real) or not 0 < rate < math.inf:
            raise ValueError(f"after the callbacks: learning_rate must be a number in (0, inf), but is {rate!r}")
        return any(answer is True or answer is np.True_ for answer in answers), float(rate)

    def call_everywhere(training: Training) -> bool:
        communicator = training.communicator
        answers = communicator.allgather(communicator.run_or_fail_all(lambda: call(latest_round(training))))
        training.learning_rate = answers[0][1]
        return any(stops for stops, _ in answers)

    return Every(1, call_everywhere)
