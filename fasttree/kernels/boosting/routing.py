"""Finding the leaves of binned rows in the tree that has just grown."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, choose, inline, int64, parallel_for, prefetch, stack_array, step
from ..jit.bits import BIT_TABLE, BYTE_BLOCK, copy_block, look_up_bits, route_block
from ..matrix import Matrix
from ..nodes import BIT_SET, MISSING_RIGHT
from .gradients import SUM_BLOCK
from .state import NONE

MOST_BYTE_NODES = 256
TEST = np.dtype(
    [
        ("start", np.int64),  # of the feature's column
        ("left", np.int64),  # NONE at a leaf
        ("node", np.uint8),  # This and the next serve only `ByBlocks`.
        ("right", np.uint8),
        ("first", np.uint8),  # The bins from `first` to `last` go right, unless the test is on a set.
        ("last", np.uint8),
        ("is_set", np.uint8),
    ],
    align=True,
)


class Tests(NamedTuple):
    records: Array  # (nodes,) TEST
    goes_right: Array  # (nodes, BIT_TABLE): for a set, a bit for each bin

    @inline
    def write(self, place: int, index: int, node: Record, words: Array, n_bins: int, column_step: int) -> None:
        test, table = self.records[place], self.goes_right[place]
        test.start = node.feature * column_step
        test.node, test.left, test.right = index, node.left, node.left + 1
        test.first, test.last = node.cut + 1, min(n_bins - 1 + (node.missing == MISSING_RIGHT), 255)
        test.is_set = node.kind == BIT_SET
        if test.is_set:
            for k in range(BIT_TABLE):
                table[k] = ~(int64(words[k >> 2]) >> 8 * (k & 3))
            table[n_bins >> 3] ^= (node.missing != MISSING_RIGHT) << (n_bins & 7)
            test.first, test.last = 1, 255  # what `look_up_bits` makes of a bit that is set


class ByBlocks(NamedTuple):
    """Routing in a tree of at most `MOST_BYTE_NODES`: each test is put to a whole block of rows, as vectors."""

    @inline
    def keeps_leaves(self) -> bool:
        return False

    @inline
    def route(self, tests: Tests, n_tests: int, cells: Array, leaves: Array) -> None:
        places = stack_array(BYTE_BLOCK, np.uint8)  # used only as a whole, so it lives in registers
        bits = stack_array(BYTE_BLOCK, np.uint8)
        copy_block(places, cells, 0)
        for place in range(n_tests):
            test = tests.records[place]
            source, start = cells, test.start
            for line in range(0, BYTE_BLOCK, 64):  # There are too many columns for the CPU to follow by itself.
                prefetch(cells, start + 2 * BYTE_BLOCK + line)
            if test.is_set:
                for row in range(0, BYTE_BLOCK, BIT_TABLE):
                    look_up_bits(cells, start + row, tests.goes_right[place], bits, row)
                source, start = bits, 0
            route: Any = test.node, test.right, np.uint8(test.left)
            route_block(source, start, test.first, test.last - test.first, places, route)
        copy_block(leaves, places, 255)


class ByLevels(NamedTuple):
    """Routing in any tree: a block's rows walk together, so that nothing branches on their bins."""

    @inline
    def keeps_leaves(self) -> bool:
        return True

    @inline
    def route(self, tests: Tests, n_tests: int, cells: Array, leaves: Array) -> None:
        live, places = stack_array(BYTE_BLOCK, np.int64), stack_array(BYTE_BLOCK, np.int64)
        for row in range(BYTE_BLOCK):
            live[row], places[row] = row, 0
        n_live = BYTE_BLOCK * (n_tests > 1)
        while n_live:
            n_kept = 0
            for row in live[:n_live]:
                test = tests.records[places[row]]
                bin_index = int64(cells[test.start + row])
                in_set = (int64(tests.goes_right[places[row], bin_index >> 3]) >> (bin_index & 7)) & 1
                in_range = int64((test.first <= bin_index) & (bin_index <= test.last))
                places[row] = test.left + choose(test.is_set > 0, in_set, in_range)
                live[n_kept] = row
                n_kept += tests.records[places[row]].left != NONE
            n_live = n_kept
        for row in range(BYTE_BLOCK):
            leaves[row] = places[row]


class Router(NamedTuple):
    method: Any  # ByBlocks or ByLevels
    bins: Matrix  # column-major bytes, with at least `BYTE_BLOCK` rows
    features: Array
    tests: Tests
    leaves: Array  # (rows,)
    n_rows: Array  # (threads, nodes): zeros, for counting the rows of each leaf; it has no lines if that is not wanted


@inline
def _route_shard(shard: int, worker: int, n_shards: int, router: Router, n_tests: int) -> None:
    n_rows = len(router.leaves)
    for first in range(shard * SUM_BLOCK, n_rows, n_shards * SUM_BLOCK):
        for row in range(first, min(n_rows, first + SUM_BLOCK), BYTE_BLOCK):
            start = min(row, n_rows - BYTE_BLOCK)  # The last block overlaps the one before it.
            router.method.route(router.tests, n_tests, router.bins.cells[start:], router.leaves[start:])
        for leaf in router.leaves[first : first + SUM_BLOCK * (len(router.n_rows) > 0)]:
            router.n_rows[shard, leaf] += 1


@step
def find_leaves(
    column: int, threads: Threads, counts: Array, nodes: Array, category_sets: Array, router: Router
) -> None:
    """Write `router.leaves`, and if wanted the nodes' `n_rows`. The arrays before it are those of a `GrowerState`."""
    n_tests = 0
    for index in range(counts[0].n_nodes):
        node = nodes[index]
        if node.left != NONE:
            n_bins = router.features[node.feature].n_bins
            router.tests.write(n_tests, index, node, category_sets[index], n_bins, router.bins.column_step)
            n_tests += 1
        elif router.method.keeps_leaves():
            router.tests.records[n_tests].left = NONE
            n_tests += 1
    parallel_for(threads, threads.n_threads, _route_shard, (threads.n_threads, router, n_tests))
    for index in range(counts[0].n_nodes * (len(router.n_rows) > 0) - 1, -1, -1):
        node = nodes[index]
        node.n_rows = 0 if node.left == NONE else nodes[node.left].n_rows + nodes[node.left + 1].n_rows
        for shard in range(len(router.n_rows)):
            node.n_rows += router.n_rows[shard, index]
            router.n_rows[shard, index] = 0
