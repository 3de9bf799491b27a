"""The one loop over rounds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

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
    n_cells = max(1, *training.communicator.gather(boosters[0].dataset.n_cells))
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
