"""Replacing each value by its rank among a model's thresholds, so that a node compares small integers.

With the sorted thresholds t of a feature, `x > t[i]` exactly if x's key, the number of them below it, is
`i + 1` or more. A category's key is its code plus 1, and a gap's among categories is 0.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from .binning import BLOCK_ROWS, Matrix
from .compiler import Array, kernel, step
from .ladder import climb
from .machine import choose
from .nodes import THRESHOLD, Routes
from .parallel import Team, parallel_for
from .random import draw_bits

# A cell of the hash table of a model's distinct tests; `feature` is -1 while it is free.
TEST = np.dtype([("threshold", np.float64), ("feature", np.int32), ("bound", np.int32)], align=True)


@step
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
        feature, threshold = routes.feature[node], choose(routes.kind[node] == THRESHOLD, routes.threshold[node], 0.0)
        if feature >= 0:
            test = tests[find_test(tests, feature, threshold)]
            if test.feature < 0:
                test.feature, test.threshold, n_tests = feature, threshold, n_tests + 1
                if 4 * n_tests > len(tests):
                    return False
    return True


class Ladders(NamedTuple):
    """One entry per column of keys, that is, per feature that the model uses."""

    features: Array
    starts: Array
    n_levels: Array  # 0 for a categorical feature
    rungs: Array  # in the input's float type

    @step
    def rank_block(self, block: int, X: Matrix, n_rows: int, keys: Matrix, origin: int) -> bool:
        """Write a block's keys, where the row `origin` has the first. A numeric gap is the highest, and is reported."""
        rows, has_gaps = range(block * BLOCK_ROWS, min(n_rows, (block + 1) * BLOCK_ROWS)), False
        for column in range(len(self.features)):
            feature, start, n_levels = self.features[column], self.starts[column], self.n_levels[column]
            for row in rows:
                value = X.at(row, feature)
                if n_levels == 2:  # the usual case, unrolled
                    key = climb(self.rungs, start, 2, value)
                else:
                    key = climb(self.rungs, start, n_levels, value) if n_levels else int64(value) + 1
                keys.cells[(row - origin) * keys.row_step + column * keys.column_step] = choose(
                    value != value, -(n_levels > 0), key
                )
                has_gaps |= (value != value) & (n_levels > 0)
        return has_gaps


@step
def _rank_block(block: int, worker: int, X: Matrix, n_rows: int, ladders: Ladders, keys: Matrix, gaps: Array) -> None:
    if ladders.rank_block(block, X, n_rows, keys, 0):
        gaps[0] = True


@kernel
def rank_rows(team: Team, X: Matrix, n_rows: int, ladders: Ladders, keys: Matrix, gaps: Array) -> None:
    """Write the rows' keys, and set `gaps[0]` if they have gaps."""
    parallel_for(team, -(-n_rows // BLOCK_ROWS), _rank_block, (X, n_rows, ladders, keys, gaps))
