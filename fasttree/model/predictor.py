"""Sending tables through trees, by the quickest kernels that can follow them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Table
from ..kernels import traversal
from ..kernels.compiler import Array
from ..kernels.nodes import BIT_SET, GAP_BLEND
from ..kernels.parallel import Team, gather_team
from .layouts import MAX_COLUMNS, WALKS_PER_CALL, PackedForest, Ranks, ShallowForest, are_bytes, slab_rows
from .trees import Trees

NO_SKIPS = np.empty((0, 0), np.uint8)
# Costs in steps through the flat arrays. Small jobs never repay loading or compiling further kernels.
STEPS_TO_PACK_NODE = 4
STEPS_TO_PREPARE = 500_000
STEPS_TO_RANK_CELL = 1
FEWEST_PACKED_ROWS = 32


class Predictor:
    def __init__(self, trees: Trees, schema: Schema) -> None:
        self.trees, self.schema = trees, schema
        self.blends = int(trees.nodes.gap.max()) == GAP_BLEND
        self.is_binary = not self.blends and int(trees.nodes.kind.max()) <= BIT_SET
        self.steps_per_row, self.steps_taken = len(trees) * (1 + trees.mean_depth), 0.0
        self._packed: dict[bool, PackedForest | ShallowForest] = {}

    @functools.cached_property
    def ranks(self) -> Ranks | None:
        return Ranks.of(self.trees, self.schema)

    def _layout_for(self, team: Team, table: Table) -> PackedForest | ShallowForest | None:
        """A derived layout, once the rows so far would have paid for it."""
        self.steps_taken += table.shape[0] * self.steps_per_row
        is_due = self.steps_taken > STEPS_TO_PREPARE + STEPS_TO_PACK_NODE * len(self.trees.nodes.feature)
        if not (is_due and self.is_binary and table.shape[0] >= FEWEST_PACKED_ROWS):
            return None
        ranks = None
        if not (are_bytes(table) and table.shape[1] <= MAX_COLUMNS):
            ranks = self.ranks
            if ranks is None or STEPS_TO_RANK_CELL * len(ranks.features) > self.steps_per_row:
                return None
        if (ranks is None) not in self._packed:
            parts = self.trees, self.schema, ranks
            self._packed[ranks is None] = (
                ShallowForest(*parts) if ShallowForest.suits(*parts) else PackedForest(team, *parts)
            )
        return self._packed[ranks is None]

    def _walk(self, team: Team, table: Table, recorder_for: Any, skipped: Array = NO_SKIPS) -> None:
        for rows, block in table.blocks(max(traversal.FLOCK, WALKS_PER_CALL // len(self.trees)) * team.n_threads):
            n_rows = rows.stop - rows.start
            batch = traversal.Batch(block, n_rows, slab_rows(team, n_rows), skipped, rows.start)
            traversal.walk_trees(team, self.trees.routes, batch, recorder_for(rows))

    def add_values(
        self, table: Table, n_jobs: int | None, out: Array, votes: bool = False, skipped: Array = NO_SKIPS
    ) -> None:
        """Add the trees' values, or their votes, to `out[row]`. Bit `row` of `skipped[tree]` leaves one out.

        Trees with fewer values than `out` has columns take turns at them.
        """
        value = self.trees.nodes.value

        def recorder_for(rows: slice) -> Any:
            if votes or self.blends:
                return traversal.Blends(value, out[rows], votes, np.zeros_like(out[rows]))
            return traversal.Sums(value, out[rows])

        with gather_team(n_jobs, table.shape[0] * self.steps_per_row) as team:
            layout = None if votes or len(skipped) else self._layout_for(team, table)
            if layout is None:
                self._walk(team, table, recorder_for, skipped)
            else:
                layout.add_values(team, table, out)

    def find_leaves(self, table: Table, n_jobs: int | None) -> Array:
        """(rows, trees): the leaf reached. A gap that goes down every branch is followed down the heaviest."""
        out = np.empty((table.shape[0], len(self.trees)), np.int64)
        with gather_team(n_jobs, table.shape[0] * self.steps_per_row) as team:
            self._walk(team, table, lambda rows: traversal.Leaves(out[rows]))
        return out
