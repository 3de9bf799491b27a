"""Sending tables through trees, by the quickest kernels that can follow them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.sparse import SparseMatrix, read_only
from ..data.tables import Derived, DerivedTable, SparseTable, Table, select_columns
from ..kernels.jit import Array, Threads, frozen, per_thread, use_threads
from ..kernels.nodes import BIT_SET, GROUP_SET, MISSING_BLEND
from ..kernels.predict import traversal
from ..kernels.predict.sparse import WORD_ROWS, SparseBatch, walk_sparse_rows
from ..lazy import cached_property
from ..memory import check_memory, is_short_of
from .groups import unfold_groups
from .layouts import MAX_COLUMNS, WALKS_PER_CALL, PackedForest, Quantizer, ShallowForest, are_bytes, chunk_rows
from .trees import Trees

NO_SKIPS = np.empty((0, 0), np.uint8)
# Costs in steps through the flat arrays. Small jobs never repay loading or compiling further kernels.
STEPS_TO_PACK_NODE = 4
STEPS_TO_PREPARE = 500_000
STEPS_TO_RANK_CELL = 1
FEWEST_PACKED_ROWS = 32
# A table is walked by its stored cells if it stores less than this share, and is large enough to repay the kernel.
SPARSE_SHARE = 1 / 8
FEWEST_CELLS = 100_000


def _walk_sparse(threads: Threads, trees: Trees, matrix: SparseMatrix, recorder_for: Any, skipped: Array) -> None:
    step = max(1, WALKS_PER_CALL // len(trees) // WORD_ROWS) * WORD_ROWS * threads.n_threads
    block_starts = np.append(matrix.rows.starts[::WORD_ROWS], matrix.size)
    n_slots = 1 + min(matrix.shape[1], int(np.diff(block_starts).max()))
    slots = per_thread(threads.n_threads, (matrix.shape[1],), np.int32)
    stored = per_thread(threads.n_threads, (n_slots,), np.int64)
    cells = np.empty((threads.n_threads, n_slots * WORD_ROWS), matrix.dtype)
    for first in range(0, len(matrix), step):
        rows = slice(first, min(len(matrix), first + step))
        batch = SparseBatch(read_only(matrix[rows].rows), frozen(matrix.fills), skipped, first, slots, stored, cells)
        walk_sparse_rows(threads, trees.routes, batch, recorder_for(rows))


def walk_table(threads: Threads, trees: Trees, table: Table, recorder_for: Any, skipped: Array = NO_SKIPS) -> None:
    """Send every row through the flat arrays. `recorder_for` takes a slice of rows."""
    if isinstance(table, SparseTable) and is_very_sparse(table):
        if trees.takes_sparse_rows:
            return _walk_sparse(threads, trees, table.matrix, recorder_for, skipped)
        trees, columns = trees.on_used_columns()
        table = select_columns(table, columns)
    for rows, block in table.blocks(max(traversal.WALK_ROWS, WALKS_PER_CALL // len(trees)) * threads.n_threads):
        n_rows = rows.stop - rows.start
        batch = traversal.Batch(block, n_rows, chunk_rows(threads, n_rows), skipped, rows.start)
        traversal.walk_trees(threads, trees.routes, batch, recorder_for(rows))


def check_outputs(n_rows: int, width: int, n_copies: int = 1) -> None:
    if is_short_of(n_bytes := 8 * n_rows * width * n_copies):
        check_memory(n_bytes, f"predicting {width:,} number(s) for each of {n_rows:,} rows", "take fewer rows at once")


def is_very_sparse(table: Table) -> bool:
    """Whether making its rows dense would cost more than walking them."""
    return isinstance(table, SparseTable) and table.shape[0] * table.shape[1] > max(
        table.n_stored / SPARSE_SHARE, FEWEST_CELLS
    )


class Predictor:
    def __init__(self, trees: Trees, schema: Schema) -> None:
        self.trees = trees
        self.schema = schema
        self.blends = int(trees.nodes.gap.max()) == MISSING_BLEND
        last_kind = int(trees.nodes.kind.max())
        self.is_binary = last_kind <= BIT_SET
        self.tests_groups = last_kind == GROUP_SET
        self.steps_per_row = len(trees) * (1 + trees.mean_depth)
        self.steps_taken = 0.0
        self._packed: dict[bool, PackedForest | ShallowForest] = {}

    @cached_property
    def quantizer(self) -> Quantizer | None:
        return Quantizer.of(self.trees, self.schema)

    @cached_property
    def _unfolded(self) -> tuple[Predictor, list[Derived]]:
        trees, schema, columns = unfold_groups(self.trees, self.schema)
        predictor = Predictor(trees, schema)
        predictor.steps_taken = self.steps_taken
        return predictor, columns

    def _is_layout_due(self, table: Table) -> bool:
        """Whether the rows so far would have paid for a derived layout."""
        self.steps_taken += table.shape[0] * self.steps_per_row
        is_due = self.steps_taken > STEPS_TO_PREPARE + STEPS_TO_PACK_NODE * len(self.trees.nodes.feature)
        return is_due and table.shape[0] >= FEWEST_PACKED_ROWS

    def _layout_for(self, threads: Threads, table: Table) -> PackedForest | ShallowForest | None:
        quantizer = None
        if not (are_bytes(table) and table.shape[1] <= MAX_COLUMNS):
            quantizer = self.quantizer
            if quantizer is None or STEPS_TO_RANK_CELL * len(quantizer.features) > self.steps_per_row:
                return None
        if (quantizer is None) not in self._packed:
            parts = self.trees, self.schema, quantizer
            self._packed[quantizer is None] = (
                ShallowForest(*parts) if ShallowForest.suits(*parts) else PackedForest(threads, *parts)
            )
        return self._packed[quantizer is None]

    def add_values(
        self, table: Table, n_jobs: int | None, out: Array, votes: bool = False, skipped: Array = NO_SKIPS
    ) -> None:
        """Add the trees' values, or their votes, to `out[row]`. Bit `row` of `skipped[tree]` leaves one out.

        Trees with fewer values than `out` has columns take turns at them.
        """
        values = self.trees.values

        def recorder_for(rows: slice) -> Any:
            if votes or self.blends:
                return traversal.SumBlends(values, out[rows], votes, np.zeros_like(out[rows]))
            return traversal.SumValues(values, out[rows])

        is_due = not (votes or len(skipped) or self.blends or is_very_sparse(table)) and self._is_layout_due(table)
        if is_due and self.tests_groups:
            predictor, columns = self._unfolded
            predictor.add_values(DerivedTable(table, columns), n_jobs, out)
            return
        with use_threads(n_jobs, table.shape[0] * self.steps_per_row) as threads:
            layout = self._layout_for(threads, table) if is_due and self.is_binary else None
            if layout is None:
                walk_table(threads, self.trees, table, recorder_for, skipped)
            else:
                layout.add_values(threads, table, out)

    def find_leaves(self, table: Table, n_jobs: int | None) -> Array:
        """(rows, trees): the leaf reached.

        A missing value that goes down every branch is followed down the heaviest.
        """
        check_outputs(table.shape[0], len(self.trees))
        out = np.empty((table.shape[0], len(self.trees)), np.int64)
        with use_threads(n_jobs, table.shape[0] * self.steps_per_row) as threads:
            walk_table(threads, self.trees, table, lambda rows: traversal.RecordLeaves(out[rows]))
        return out
