"""Sending tables through trees."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.tables import Table
from ..kernels import traversal
from ..kernels.compiler import Array
from ..kernels.nodes import BIT_SET, GAP_BLEND, THRESHOLD
from ..kernels.parallel import Team, gather_team
from .trees import Trees

# Rows × trees per kernel call: a few tenths of a second, so that Ctrl-C gets through.
WALKS_PER_CALL = 4_000_000
# Rows that one task takes through all trees. More reuse a tree's cached nodes; fewer keep their own cells cached.
SLAB_ROWS = 16_384
STEPS_PER_WALK = 10  # a rough depth, to judge whether threads pay
NO_SKIPS = np.empty((0, 0), np.uint8)


class Predictor:
    """Picks the cheapest kernels that can follow these trees."""

    def __init__(self, trees: Trees) -> None:
        self.trees, kind = trees, int(trees.nodes.kind.max())
        self.blends = int(trees.nodes.gap.max()) == GAP_BLEND
        self.stepper: Any = traversal.AnySplit()
        if not self.blends and kind <= BIT_SET:
            self.stepper = traversal.Thresholds() if kind == THRESHOLD else traversal.Binary()

    def _walk(self, table: Table, n_jobs: int | None, recorder_for: Any, skipped: Array = NO_SKIPS) -> None:
        n_trees = len(self.trees)
        with gather_team(n_jobs, table.shape[0] * n_trees * STEPS_PER_WALK) as team:
            for rows, block in table.blocks(max(traversal.FLOCK, WALKS_PER_CALL // n_trees) * team.n_threads):
                n_rows = rows.stop - rows.start
                batch = traversal.Batch(block, n_rows, _slab_rows(team, n_rows), skipped, rows.start)
                traversal.walk_trees(team, self.trees.routes, self.stepper, batch, recorder_for(rows))

    def sum_values(self, table: Table, n_jobs: int | None, votes: bool = False, skipped: Array = NO_SKIPS) -> Array:
        """(rows, k): the sum of the trees' values, or their votes. Bit `row` of `skipped[tree]` leaves one out."""
        value = self.trees.nodes.value
        out = np.zeros((table.shape[0], value.shape[1]))
        if votes or self.blends:
            self._walk(table, n_jobs, lambda rows: traversal.Blends(value, out[rows], votes, np.zeros_like(out[rows])), skipped)
        else:
            self._walk(table, n_jobs, lambda rows: traversal.Sums(value, out[rows]), skipped)
        return out

    def find_leaves(self, table: Table, n_jobs: int | None) -> Array:
        """(rows, trees): the leaf reached. A gap that goes down every branch is followed down the heaviest."""
        out = np.empty((table.shape[0], len(self.trees)), np.int64)
        self._walk(table, n_jobs, lambda rows: traversal.Leaves(out[rows]))
        return out


def _slab_rows(team: Team, n_rows: int) -> int:
    rounds = -(-n_rows // (SLAB_ROWS * team.n_threads))
    return -(-n_rows // (rounds * team.n_threads))
