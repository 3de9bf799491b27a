"""What follows from a forest's bootstrap samples: the rows that each tree saw, and predictions without them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...data.tables import Table
from ...kernels.jit import Array
from ...kernels.tree.roots import count_draws
from ...model.fitted import Model
from ...model.predictor import Predictor

SKIP_BITS = 1 << 29  # rows × trees whose bag membership is held at once


class Bags(NamedTuple):
    """A bootstrap sample is a function of its seed, so it is drawn again instead of being stored."""

    seeds: Array
    n_draws: int  # 0 if every tree saw every row once
    n_rows: int
    kept: Array | None  # the rows of positive weight, if there are others

    def times_drawn(self, tree: int) -> Array:
        times = np.empty(self.n_rows if self.kept is None else len(self.kept), np.uint32)
        count_draws(self.seeds[tree], self.n_draws, times)
        if self.kept is None:
            return times
        everyone = np.zeros(self.n_rows, np.uint32)
        everyone[self.kept] = times
        return everyone


def predict_out_of_bag(model: Model, table: Table, bags: Bags, votes: bool, n_jobs: int | None) -> Array:
    """(rows, k): each row's output from the trees that did not see it; NaN if all did."""
    trees = model.trees
    sums = np.zeros((bags.n_rows, trees.n_values))
    counts = np.zeros(bags.n_rows)
    step = max(1, SKIP_BITS // bags.n_rows)
    for first in range(0, len(trees), step):
        part = trees.slice(first, min(first + step, len(trees)))
        skipped = np.empty((len(part), -(-bags.n_rows // 8)), np.uint8)
        for t, bits in enumerate(skipped):
            is_drawn = bags.times_drawn(first + t) > 0
            bits[:] = np.packbits(is_drawn, bitorder="little")
            counts += ~is_drawn
        Predictor(part, model.schema).add_values(table, n_jobs, sums, votes, skipped)
    with np.errstate(invalid="ignore"):
        return sums / counts[:, None]
