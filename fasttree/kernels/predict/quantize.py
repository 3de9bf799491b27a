"""Replacing each value by its rank among a model's thresholds, so that a node compares small integers.

With the sorted thresholds t of a feature, `x > t[i]` exactly if x's key, the number of them below it, is
`i + 1` or more. A category's key is its code plus 1, and a missing value's among categories is 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..binning.assign import find_bin
from ..jit import Array, Threads, choose, inline, int64, kernel, parallel_for, uint64
from ..jit.bits import BYTE_BLOCK
from ..matrix import Matrix
from ..nodes import THRESHOLD, Routes
from ..random import draw_bits

# A cell of the hash table of a model's distinct tests; `feature` is -1 while it is free.
DISTINCT_TEST = np.dtype([("threshold", np.float64), ("feature", np.int32), ("bound", np.int32)], align=True)


@inline
def find_test(tests: Array, feature: int, threshold: float) -> int:
    """The cell that holds this test, or the free one where it belongs. The table's size is a power of two."""
    mask = uint64(len(tests) - 1)
    cell = draw_bits(np.float64(threshold + 0.0).view(np.uint64), int64(feature)) & mask
    while (tests[cell].feature >= 0) & ((tests[cell].feature != feature) | (tests[cell].threshold != threshold)):
        cell = (cell + uint64(1)) & mask
    return int64(cell)


@kernel
def collect_tests(routes: Routes, tests: Array) -> bool:
    """Enter every threshold in the table, and every set as the threshold 0. False if the table is too small."""
    n_tests = 0
    for node in range(len(routes.feature)):
        feature = routes.feature[node]
        threshold = choose(routes.kind[node] == THRESHOLD, routes.threshold[node], 0.0)
        if feature >= 0:
            test = tests[find_test(tests, feature, threshold)]
            if test.feature < 0:
                test.feature = feature
                test.threshold = threshold
                n_tests = n_tests + 1
                if 4 * n_tests > len(tests):
                    return False
    return True


class SearchIndexes(NamedTuple):
    """One entry per column of keys, that is, per feature that the model uses."""

    features: Array
    starts: Array
    n_levels: Array  # 0 for a categorical feature
    cuts: Array  # the search indexes end to end, in the input's float type

    @inline
    def quantize_block(self, block: int, X: Matrix, n_rows: int, keys: Matrix, origin: int) -> bool:
        """Write a block's keys, where the row `origin` has the first.

        A missing number is the highest, and is reported.
        """
        rows = range(block * BYTE_BLOCK, min(n_rows, (block + 1) * BYTE_BLOCK))
        has_missing = False
        for column in range(len(self.features)):
            feature = self.features[column]
            start = self.starts[column]
            n_levels = self.n_levels[column]
            for row in rows:
                value = X.at(row, feature)
                if n_levels == 2:  # the usual case, unrolled
                    key = find_bin(self.cuts, start, 2, value)
                else:
                    key = find_bin(self.cuts, start, n_levels, value) if n_levels else int64(value) + 1
                cell = (row - origin) * keys.row_step + column * keys.column_step
                keys.cells[cell] = choose(value != value, -1 if n_levels else 0, key)
                has_missing |= (value != value) & (n_levels > 0)
        return has_missing


@inline
def _quantize_block(
    block: int, worker: int, X: Matrix, n_rows: int, indexes: SearchIndexes, keys: Matrix, saw_missing: Array
) -> None:
    if indexes.quantize_block(block, X, n_rows, keys, 0):
        saw_missing[0] = True


@kernel
def quantize_rows(
    threads: Threads, X: Matrix, n_rows: int, indexes: SearchIndexes, keys: Matrix, saw_missing: Array
) -> None:
    """Write the rows' keys, and set `saw_missing[0]` if they have missing values."""
    parallel_for(threads, -(-n_rows // BYTE_BLOCK), _quantize_block, (X, n_rows, indexes, keys, saw_missing))
