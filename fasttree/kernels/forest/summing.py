"""Adding a node's rows to histograms: the innermost loop of a large node.

`entries` is a struct that says what rows add, with three methods:

- `prepare(forest, work, chunk)` works that out for some rows, and may return a sum over them.
- `position(i, slot, bin)` is where row `i` of the chunk adds, counted from the start of its feature's slot.
- `add(histogram, position, i)` adds it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit import Array, int64, prefetch, stack_array, unvectorised
from ..matrix import Matrix
from .state import SLOT, ForestState, Work, row_of

TOGETHER = 3  # features in one pass over the rows; more would not stay in registers
CHUNK_ROWS = 256  # whose bins stay in the cache from one pass to the next
CACHED_BYTES = 1 << 19  # of a table whose bins need no prefetching
CACHED_ROWS = 512  # A smaller node's rows were read for its parent a moment ago.
NEAR_BYTES = 32  # A row of so few bins mostly lies in one cache line.


@unvectorised
def _prefetch_rows(matrix: Matrix, chunk: Array, features: Array) -> None:
    for sample in chunk:
        for feature in features[: 1 if matrix.row_step <= NEAR_BYTES else len(features)]:
            prefetch(matrix.cells, row_of(sample) * matrix.row_step + feature)


@unvectorised
def _add_to_slots(matrix: Matrix, chunk: Array, features: Array, slots: range, entries: Any, histogram: Array) -> None:
    """The slots' number is a constant. Two rows' bins are read before any is added to, so no read waits for a write."""
    offsets, positions = stack_array(TOGETHER, np.int64), stack_array(TOGETHER, np.int64, 2)
    count, origin = slots.stop - slots.start, slots.start * SLOT
    for k in range(count):
        offsets[k] = features[slots.start + k] * matrix.column_step
    for i in range(0, len(chunk) - 1, 2):
        for turn in range(2):
            for k in range(count):
                bin_index = int64(matrix.cells[row_of(chunk[i + turn]) * matrix.row_step + offsets[k]])
                positions[turn, k] = entries.position(i + turn, slots.start + k, bin_index)
        for turn in range(2):
            for k in range(count):
                entries.add(histogram, origin + k * SLOT + positions[turn, k], i + turn)


@unvectorised
def add_rows(forest: ForestState, work: Work, samples: Array, features: Array, entries: Any, histogram: Array) -> int:
    """Add each row to a slot for each feature, and return the sum of what `entries.prepare` does."""
    matrix, total = forest.bins.layout_for(len(samples)), 0
    is_scattered = matrix.row_step > 1 and len(samples) > CACHED_ROWS and len(matrix.cells) > CACHED_BYTES
    for first in range(0, len(samples), CHUNK_ROWS):
        chunk = samples[first : first + CHUNK_ROWS]
        if is_scattered:
            _prefetch_rows(matrix, chunk, features)
        total += entries.prepare(forest, work, chunk)
        for slot in range(0, len(features), TOGETHER):
            if slot + TOGETHER <= len(features):
                _add_to_slots(matrix, chunk, features, range(slot, slot + TOGETHER), entries, histogram)
            elif slot + 2 == len(features):
                _add_to_slots(matrix, chunk, features, range(slot, slot + 2), entries, histogram)
            else:
                _add_to_slots(matrix, chunk, features, range(slot, slot + 1), entries, histogram)
        for slot in range(len(features) * (len(chunk) & 1)):
            bin_index = int64(matrix.at(row_of(chunk[len(chunk) - 1]), features[slot]))
            entries.add(histogram, slot * SLOT + entries.position(len(chunk) - 1, slot, bin_index), len(chunk) - 1)
    return total
