"""Walking sparse rows down trees, 64 at a time as the bits of a word.

Rows that omit a node's feature all take one branch, together. Only those that store it are tested one by one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, inline, int64, kernel, lowest_bit, parallel_for, stack_array, uint64
from ..matrix import Matrix
from ..nodes import FIRST_NODE, Routes
from ..sparse import CompressedMatrix
from .traversal import branch

WORD_ROWS = 64


class SparseBatch(NamedTuple):
    rows: CompressedMatrix
    fills: Array  # (features,); just one if all are 0, since each step down a tree waits for its fill
    skipped: Array  # as in `Batch`
    first_bit: int
    # Each thread's view of the rows of a block, by feature:
    slots: Array  # (threads, features): its line in the next two; 0, where no row stores it, between uses
    stored: Array  # (threads, lines): the rows that store it
    cells: Array  # (threads, lines × WORD_ROWS)


@inline
def _read_block(batch: SparseBatch, first: int, n_rows: int, worker: int) -> None:
    slots, stored, cells = batch.slots[worker], batch.stored[worker], batch.cells[worker]
    n_slots = 1
    for i in range(n_rows):
        for entry in range(batch.rows.starts[first + i], batch.rows.starts[first + i + 1]):
            feature = batch.rows.indices[entry]
            if slots[feature] == 0:
                slots[feature] = n_slots
                stored[n_slots] = 0
                n_slots += 1
            stored[slots[feature]] |= int64(uint64(1) << uint64(i))
            cells[slots[feature] * WORD_ROWS + i] = batch.rows.cells[entry]


@inline
def _walk_block(routes: Routes, tree: int, batch: SparseBatch, worker: int, here: int, ends: Array) -> None:
    """Write the leaf of each row in the word `here`."""
    slots, stored, cells = batch.slots[worker], batch.stored[worker], batch.cells[worker]
    pending = stack_array(2, np.int64, WORD_ROWS)  # nodes with their rows; each has at least one
    root = node = routes.starts[tree, FIRST_NODE]
    n_pending = 0
    while True:
        feature = routes.feature[node]
        if feature >= 0:
            slot, left = int64(slots[feature]), root + routes.left[node]
            default_branch = branch(routes, tree, node, batch.fills[min(feature, len(batch.fills) - 1)])
            tested, parting = here & stored[slot], 0
            while tested:
                i = lowest_bit(tested)
                tested ^= int64(uint64(1) << uint64(i))
                parting |= int64(
                    uint64(branch(routes, tree, node, cells[slot * WORD_ROWS + i]) != default_branch) << uint64(i)
                )
            if parting and parting != here:
                pending[n_pending, 0], pending[n_pending, 1] = left + 1 - default_branch, parting
                n_pending += 1
                here ^= parting
                parting = 0
            node = left + (default_branch ^ (parting != 0))
            continue
        while here:
            i = lowest_bit(here)
            here ^= int64(uint64(1) << uint64(i))
            ends[i] = node
        if n_pending == 0:
            return
        n_pending -= 1
        node, here = pending[n_pending, 0], pending[n_pending, 1]


@inline
def _walk_rows(block: int, worker: int, routes: Routes, batch: SparseBatch, recorder: Any) -> None:
    first = block * WORD_ROWS
    n_rows = min(WORD_ROWS, len(batch.rows.starts) - 1 - first)
    rows, ends = stack_array(WORD_ROWS, np.int64), stack_array(WORD_ROWS, np.int64)
    _read_block(batch, first, n_rows, worker)
    for tree in range(len(routes.starts) - 1):
        n = here = 0
        for i in range(n_rows):
            bit = batch.first_bit + first + i
            is_walked = 1 - ((batch.skipped[tree, bit >> 3] >> (bit & 7)) & 1) if len(batch.skipped) else 1
            here |= int64(uint64(is_walked) << uint64(i))
            rows[n] = first + i
            n += is_walked
        _walk_block(routes, tree, batch, worker, here, ends)
        for k in range(n):
            ends[k] = ends[rows[k] - first]
        recorder.record(routes, tree, Matrix(batch.fills, 0, 0), rows[:n], ends[:n])
    for entry in range(batch.rows.starts[first], batch.rows.starts[first + n_rows]):
        batch.slots[worker, batch.rows.indices[entry]] = 0


@kernel
def walk_sparse_rows(threads: Threads, routes: Routes, batch: SparseBatch, recorder: Any) -> None:
    """Walk sparse rows down trees whose every test has one feature, and sends a row one of two ways."""
    parallel_for(threads, -(-(len(batch.rows.starts) - 1) // WORD_ROWS), _walk_rows, (routes, batch, recorder))
