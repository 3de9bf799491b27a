"""What a forest keeps of its training rows: each tree's bootstrap sample, and for quantiles each leaf's targets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels.jit import Array
from ..kernels.tree.roots import count_draws


class Bags(NamedTuple):
    """A bootstrap sample is a function of its seed, so it is drawn again instead of being stored."""

    seeds: Array
    n_draws: int  # 0 if every tree saw every row once
    n_rows: int
    kept: Array | None = None  # the rows of positive weight, if there are others
    row_weights: Array | None = None  # of those, if the draws or the groups of categories depend on them
    draws_by_weight: bool | None = None

    @property
    def chances(self) -> Array | None:
        return np.cumsum(self.row_weights) if self.draws_by_weight and self.row_weights is not None else None

    def times_drawn(self, tree: int) -> Array:
        times = np.empty(self.n_rows if self.kept is None else len(self.kept), np.uint32)
        count_draws(
            self.seeds[tree], self.n_draws, np.empty(0) if (chances := self.chances) is None else chances, times
        )
        if self.kept is None:
            return times
        everyone = np.zeros(self.n_rows, np.uint32)
        everyone[self.kept] = times
        return everyone


class LeafSamples(NamedTuple):
    sample_targets: Array  # ascending
    sample_weights: Array
    leaf_members: Array  # uint32: places among those, leaf after leaf
    leaf_starts: Array  # (nodes of all trees + 1,)
