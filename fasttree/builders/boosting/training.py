"""The one loop over rounds."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from ...kernels.jit import SERIAL, Threads
from ...kernels.jit.programs import Runner
from ..dataset import Dataset
from .booster import Booster, new_history

SMALL_CELLS = 2_000_000  # In a smaller table threads take whole boosters.


class Training:
    """Boosters that grow in step, as callbacks see them. `history` is their mean, by `shares` if those are given."""

    def __init__(self, boosters: Sequence[Booster], shares: Sequence[float] | None, set_names: Sequence[str]) -> None:
        self.boosters = boosters
        self.shares = shares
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
            lines = [[column[self.n_rounds :] for column in booster.history.columns] for booster in self.boosters]
            self.history.extend(np.average(lines, axis=0, weights=self.shares).T)


class Callback:
    def rounds_until_due(self, training: Training) -> float:
        """How many rounds may grow before it must be called. It may be called sooner, and 0 ends the training."""
        return 1

    def __call__(self, training: Training) -> bool:
        """Look at the rounds since the last call. True ends the training."""
        raise NotImplementedError


def train(
    boosters: Sequence[Booster],
    n_rounds: int,
    callbacks: Sequence[Callback] = (),
    threads: Threads = SERIAL,
    shares: Sequence[float] | None = None,
    set_names: Sequence[str] = (),
) -> Training:
    """Grow the boosters in step until they have `n_rounds`, or until a callback stops them.

    All the rounds until the next callback is due run in one compiled call. Boosters that have no threads of their own
    may be given `threads`, which then take a booster each. `set_names` rename the evaluation sets for the callbacks.
    """
    training, runner = Training(boosters, shares, set_names), Runner([booster.program for booster in boosters], threads)
    while True:
        limits = [booster.most_rounds for booster in boosters] + [x.rounds_until_due(training) for x in callbacks]
        count = int(min(n_rounds - training.n_rounds, *limits))
        if count <= 0:
            return training
        with contextlib.ExitStack() as stack:
            for booster in boosters:
                stack.enter_context(booster.advancing(count))
            runner.run(count)
        training.catch_up()
        if sum(callback(training) for callback in callbacks):  # All are called, whichever stops.
            return training


def divide_threads(threads: Threads, datasets: Sequence[Dataset]) -> tuple[Threads, Threads]:
    """The threads for each of the datasets' boosters, and those for `train`. Small trees are too little to share."""
    if len(datasets) > 1 and max(dataset.n_cells for dataset in datasets) < SMALL_CELLS:
        return SERIAL, threads
    return threads, SERIAL
