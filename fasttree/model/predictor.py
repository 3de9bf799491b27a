"""Sending tables through trees, by the quickest kernels that can follow them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.sparse import SparseMatrix, as_starts, read_only
from ..data.tables import ALL, Derived, DerivedTable, SparseTable, Table, as_codes, select_columns
from ..host import check_memory, is_short_of
from ..kernels.jit import SERIAL, Array, Threads, frozen, per_thread, use_threads
from ..kernels.nodes import BIT_SET, GROUP_SET, MISSING_BLEND
from ..kernels.predict import traversal
from ..kernels.predict.sliced import BLOCK_ROWS, MOST_LINES
from ..kernels.predict.sparse import WORD_ROWS, SparseBatch, walk_sparse_rows
from ..lazy import cached_property
from .groups import unfold_groups
from .layouts import (
    MAX_COLUMNS,
    WALKS_PER_CALL,
    PackedForest,
    Quantizer,
    SlicedForest,
    SmallCall,
    are_bytes,
    chunk_rows,
)
from .trees import Trees

NO_SKIPS = np.empty((0, 0), np.uint8)
# Measured costs, in steps of a row through a packed tree. Small jobs never repay loading or compiling further kernels.
STEPS_TO_PREPARE = 500_000
STEPS_TO_PACK_NODE = 24  # what a layout saves in so many steps repays making it
STEPS_TO_WALK_STEP = 3
STEPS_TO_END_WALK = 4
STEPS_TO_CALL = 20_000
STEPS_TO_WALK_FEW = 0.9
STEPS_TO_RANK_CELL = 2
STEPS_TO_SLICE_TREE = 100
STEPS_TO_ADD_VALUE = 0.5
NODES_PER_BLOCK = 200_000  # Each block of rows reads a forest anew, so a larger forest takes larger blocks.
FEWEST_UNFOLDED_ROWS = 32
FEW_ROWS = 256
FEWEST_PACKED_ROW_STEPS = 1500  # For one row through fewer, a call of the flat walk is quicker.
MOST_SERIAL_STEPS = 100_000
MOST_COPIED_COLUMNS = 4096
MANY_ROWS = 4096  # More change no choice.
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
    fills = frozen(matrix.fills if matrix.fills.any() else matrix.fills[:1])
    for first in range(0, len(matrix), step):
        rows = slice(first, min(len(matrix), first + step))
        batch = SparseBatch(read_only(matrix[rows].rows), fills, skipped, first, slots, stored, cells)
        walk_sparse_rows(threads, trees.routes, batch, recorder_for(rows))


def walk_table(threads: Threads, trees: Trees, table: Table, recorder_for: Any, skipped: Array = NO_SKIPS) -> None:
    """Send every row through the flat arrays. `recorder_for` takes a slice of rows."""
    if isinstance(table, SparseTable) and is_very_sparse(table):
        if trees.takes_sparse_rows:
            return _walk_sparse(threads, trees, table.matrix, recorder_for, skipped)
        trees, columns = trees.on_used_columns()
        table = select_columns(table, columns)
    most_rows = max(traversal.WALK_ROWS, WALKS_PER_CALL // len(trees)) * threads.n_threads
    n_times = min(threads.n_threads * 2, 1 + len(trees.nodes.feature) // NODES_PER_BLOCK)
    for rows, block in table.blocks(most_rows, n_times=n_times):
        n_rows = rows.stop - rows.start
        lists = np.empty((threads.n_threads, 2, chunk_rows(threads, n_rows)), np.int32)
        batch = traversal.Batch(block, n_rows, lists.shape[2], skipped, rows.start, lists)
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
        self.steps_to_prepare = STEPS_TO_PREPARE + STEPS_TO_PACK_NODE * len(trees.nodes.feature)
        self.is_small = len(trees.nodes.feature) < BLOCK_ROWS * self.steps_per_row  # or else slicing cannot pay
        self.is_narrow = schema.n_features <= MOST_COPIED_COLUMNS
        self.layouts: dict[str, PackedForest | SlicedForest] = {}
        self._choices: dict[tuple[int, bool], str] = {}
        self._calls: dict[Any, list[SmallCall]] = {}

    @cached_property
    def quantizer(self) -> Quantizer | None:
        return Quantizer.of(self.trees, self.schema)

    @cached_property
    def _unfolded(self) -> tuple[Predictor, list[Derived]]:
        trees, schema, columns = unfold_groups(self.trees, self.schema)
        predictor = Predictor(trees, schema)
        predictor.steps_taken = self.steps_taken
        return predictor, columns

    @cached_property
    def _sliced_costs(self) -> tuple[float, float]:
        """The cost of a sliced block, and that of each of its rows, in steps of `packed`."""
        trees, quantizer = self.trees, self.quantizer
        if quantizer is None or SlicedForest.count_lines(trees, quantizer) > MOST_LINES:
            return math.inf, math.inf
        n_members = self.schema.code_counts[trees.nodes.feature[trees.nodes.kind == BIT_SET]].sum() / 4
        per_block = len(trees.nodes.feature) + n_members + 2 * quantizer.n_keys.sum() + STEPS_TO_SLICE_TREE * len(trees)
        return float(per_block), STEPS_TO_ADD_VALUE * len(trees) * trees.n_values + len(quantizer.features)

    def _quickest(self, n_rows: int, has_bytes: bool) -> str:
        """The one place that chooses among the predictors."""
        if self.tests_groups:
            return "unfolded" if n_rows >= FEWEST_UNFOLDED_ROWS else "walk"
        costs = {"walk": n_rows * self.steps_per_row * STEPS_TO_WALK_STEP + STEPS_TO_CALL}
        packed = n_rows * (self.steps_per_row + STEPS_TO_END_WALK * len(self.trees))
        if self.is_binary and has_bytes:
            costs["bytes"] = packed + STEPS_TO_CALL
        if self.is_binary and (self.is_small or not has_bytes) and self.quantizer:
            ranking = n_rows * STEPS_TO_RANK_CELL * len(self.quantizer.features)
            per_block, per_row = self._sliced_costs
            costs["packed"] = packed + ranking + STEPS_TO_CALL
            costs["sliced"] = -(-n_rows // BLOCK_ROWS) * per_block + n_rows * per_row + ranking
            if n_rows <= FEW_ROWS and n_rows * self.steps_per_row < MOST_SERIAL_STEPS and self.is_narrow:
                costs["few"] = n_rows * self.steps_per_row * STEPS_TO_WALK_FEW + ranking
        return min(costs, key=costs.__getitem__)

    def _choose(self, table: Table) -> str:
        """A derived layout is made only once the rows so far would have paid for it."""
        n_rows = table.shape[0]
        self.steps_taken += n_rows * self.steps_per_row + STEPS_TO_CALL
        if self.steps_taken <= self.steps_to_prepare or is_very_sparse(table):
            return "walk"
        case = min(n_rows, MANY_ROWS), are_bytes(table) and table.shape[1] <= MAX_COLUMNS
        if case not in self._choices:
            self._choices[case] = self._quickest(*case)
        return self._choices[case]

    def _add_few(self, name: str, X: Array, out: Array) -> None:
        """Threads that call at once each take their own `SmallCall`."""
        idle = self._calls.setdefault((name, X.dtype, out.shape[1]), [])
        try:
            call = idle.pop()
        except IndexError:
            layout, n_rows = (
                self._layout(name.replace("few", "packed"), SERIAL),
                FEW_ROWS if name == "few" else BLOCK_ROWS,
            )
            call = SmallCall(layout, (n_rows, X.shape[1]), X.dtype, out.shape[1])
        call.add_values(X, out)
        idle.append(call)

    def count_calls_to_pack(self) -> float:
        """After so many single rows the packed layout would have paid for itself. Few trees never need it."""
        is_large = self.steps_per_row >= FEWEST_PACKED_ROW_STEPS and not self.blends
        return self.steps_to_prepare // (self.steps_per_row + STEPS_TO_CALL) if is_large else math.inf

    def row_adder(self) -> Callable[[Array, Array], None] | None:
        """A function that adds the trees' values for one row by the packed layout, if that is the quickest."""
        predictor, columns = self._unfolded if self.tests_groups else (self, [])
        if predictor._quickest(1, has_bytes=False) != "few":
            return None
        tables = [(j, lookup) for j, lookup, _ in columns if lookup is not None]
        if not tables:
            return partial(predictor._add_few, "few")
        sources, groups = np.array([j for j, _ in tables]), np.concatenate([x for _, x in tables], dtype=np.float64)
        firsts = as_starts([len(x) for _, x in tables])[:-1]

        def add(X: Array, out: Array) -> None:
            places = firsts + as_codes(X.take(sources))  # A missing value takes the NaN that ends the table before.
            predictor._add_few("few", np.concatenate((X[0], groups.take(places)))[None], out)

        return add

    def _layout(self, name: str, threads: Threads) -> PackedForest | SlicedForest:
        if name not in self.layouts:
            quantizer: Any = None if name == "bytes" else self.quantizer
            parts = self.trees, self.schema, quantizer
            self.layouts[name] = SlicedForest(*parts) if name == "sliced" else PackedForest(threads, *parts)
        return self.layouts[name]

    def add_values(
        self, table: Table, n_jobs: int | None, out: Array, votes: bool = False, skipped: Array = NO_SKIPS
    ) -> None:
        """Add the trees' values, or their votes, to `out[row]`. Bit `row` of `skipped[tree]` leaves one out.

        Trees with fewer values than `out` has columns take turns at them.
        """
        name = "walk" if votes or len(skipped) or self.blends else self._choose(table)
        self.add_by(name, table, n_jobs, out, votes, skipped)

    def add_by(
        self, name: str, table: Table, n_jobs: int | None, out: Array, votes: bool = False, skipped: Array = NO_SKIPS
    ) -> None:
        """Add the trees' values as `add_values` does, with the named predictor."""
        if name == "unfolded":
            predictor, columns = self._unfolded
            return predictor.add_values(DerivedTable(table, columns), n_jobs, out)
        if name == "few" or (name == "sliced" and table.shape[0] <= BLOCK_ROWS and self.is_narrow):
            return self._add_few(name, table.cells(ALL), out)

        def recorder_for(rows: slice) -> Any:
            if votes or self.blends:
                return traversal.SumBlends(self.trees.values, out[rows], votes, np.zeros_like(out[rows]))
            return traversal.SumValues(self.trees.values, out[rows])

        with use_threads(n_jobs, table.shape[0] * self.steps_per_row) as threads:
            if name == "walk":
                return walk_table(threads, self.trees, table, recorder_for, skipped)
            self._layout(name, threads).add_values(threads, table, out)

    def find_leaves(self, table: Table, n_jobs: int | None) -> Array:
        """(rows, trees): the leaf reached.

        A missing value that goes down every branch is followed down the heaviest.
        """
        check_outputs(table.shape[0], len(self.trees))
        out = np.empty((table.shape[0], len(self.trees)), np.int64)
        with use_threads(n_jobs, table.shape[0] * self.steps_per_row) as threads:
            walk_table(threads, self.trees, table, lambda rows: traversal.RecordLeaves(out[rows]))
        return out
