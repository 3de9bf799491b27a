"""What watches a training: early stopping, a time limit, progress, snapshots and the user's functions."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...notices import Progress
from .training import Callback, Training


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
        answers = communicator.gather(communicator.together(lambda: call(latest_round(training))))
        training.learning_rate = answers[0][1]
        return any(stops for stops, _ in answers)

    return Every(1, call_everywhere)
