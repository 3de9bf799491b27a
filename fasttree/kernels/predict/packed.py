"""Binary trees in eight bytes a node, for deep trees and for few rows. This layout is derived, and never saved.

A leaf is its own child, so eight rows, or one row in eight trees, take several steps with no test for the end.
A category set lies just before its node's children, and arrives in the same cache line.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import (
    Array,
    Record,
    Threads,
    choose,
    inline,
    int64,
    kernel,
    parallel_for,
    prefetch,
    stack_array,
    step,
    uint64,
)
from ..matrix import Matrix
from ..nodes import BIT_SET, FIRST_NODE, FIRST_WORD, MISSING_RIGHT, LeafValues, Routes, bit_set_branch
from .quantize import SearchIndexes, find_test

# Keys of `bound` or more go right. `column` is twice the column of keys, plus 1 if missing values go right: rows with
# missing values have each key twice, the lowest and the highest standing for a missing value. A set is a bit per key.
PACKED = np.dtype([("left", np.uint32), ("column", np.uint16), ("bound", np.uint16)], align=True)
# A leaf whose value is 1 in column k and 0 elsewhere has the bound `LEAF_BOUND + 1 + k`, which saves looking it up.
LEAF_BOUND = 0xFF00
MOST_PURE = 254
SET_BOUND = 0  # marks a category set
DOUBLING_TASKS = 64  # enough to keep any threads evenly busy
MARGIN = 1  # nodes before the first tree

INTERLEAVED = 8  # rows whose nodes stay in registers
LATER_STEPS = 3  # between checks, once a row has taken the usual number
ROWS_IN_FLIGHT = 256  # rows under way at once; a round through them outlasts a miss to memory
FLIGHT_ROOM = ROWS_IN_FLIGHT + INTERLEAVED


class Packed(NamedTuple):
    nodes: Array  # PACKED
    words: Array  # the same memory, as uint64
    firsts: Array  # per tree, where its root is
    origins: Array  # per packed node, its number in the flat arrays; empty if there are no sets to shift them
    n_steps: int  # taken between two checks for leaves

    @inline
    def origin(self, node: int) -> int:
        return int64(self.origins[node]) if len(self.origins) else int64(node) - MARGIN


class Packing(NamedTuple):
    """How tests become keys."""

    tests: Array  # with their bounds; empty if the keys are the input's own bytes
    columns: Array  # per feature, its column of keys
    n_categories: Array  # per feature
    values: LeafValues
    places: Array  # per node, working space; empty if there are no sets


@inline
def _place_nodes(routes: Routes, tree: int, n_categories: Array, places: Array) -> None:
    """Number a tree's nodes anew, leaving room for each set."""
    first = routes.starts[tree, FIRST_NODE]
    for node in range(len(places)):
        places[node] = node > 0
    for node in range(first, first + len(places)):
        if routes.kind[node] == BIT_SET:
            places[routes.left[node]] += (n_categories[routes.feature[node]] + 64) >> 6
    for node in range(1, len(places)):
        places[node] += places[node - 1]


@inline
def _pack_set(routes: Routes, start: int, n_categories: int, missing_branch: int, words: Array, end: int) -> None:
    words[end - 1] = missing_branch  # A missing value has the key 0, and a category's key is its code plus 1
    for key in range(1, n_categories + 1):
        words[end - 1 - (key >> 6)] |= uint64(bit_set_branch(routes.categories, start, key - 1)) << uint64(key & 63)


@inline
def _pure_column(values: LeafValues, node: int) -> int:
    """The column that holds 1 if all others hold 0, and else -1."""
    column, value, n_present = values.largest(node)
    return column if n_present == 1 and value == 1 and column < MOST_PURE else -1


@inline
def _pack(tree: int, worker: int, routes: Routes, packing: Packing, packed: Packed) -> None:
    first = routes.starts[tree, FIRST_NODE]
    stop = routes.starts[tree + 1, FIRST_NODE]
    root = packed.firsts[tree]
    places = packing.places[first:stop]
    has_sets = len(packing.places) > 0
    if has_sets:
        _place_nodes(routes, tree, packing.n_categories, places)
    for node in range(first, stop):
        place = int64(places[node - first]) if has_sets else node - first
        out = packed.nodes[root + place]
        feature = routes.feature[node]
        threshold = routes.threshold[node]
        if has_sets:
            packed.origins[root + place] = node
        if feature < 0:
            out.left = root + place
            out.column = 0
            out.bound = LEAF_BOUND + 1 + _pure_column(packing.values, node)
            continue
        out.left = root + (places[routes.left[node]] if has_sets else routes.left[node])
        out.column = 2 * packing.columns[feature] + (routes.gap[node] == MISSING_RIGHT)
        if routes.kind[node] == BIT_SET:
            out.bound = SET_BOUND
            start = routes.starts[tree, FIRST_WORD] + int64(threshold)
            _pack_set(routes, start, packing.n_categories[feature], routes.gap[node], packed.words, int64(out.left))
        elif len(packing.tests):
            out.bound = packing.tests[find_test(packing.tests, feature, threshold)].bound
        else:
            out.bound = int64(min(max(threshold + 1.0, 0.0), 256.0)) if threshold >= 0 else 0


@kernel
def pack(threads: Threads, routes: Routes, packing: Packing, packed: Packed) -> None:
    """Fill `packed`, which comes zeroed."""
    parallel_for(threads, len(packed.firsts), _pack, (routes, packing, packed))


class ThresholdTests(NamedTuple):
    """The tests of trees without category sets."""

    @inline
    def branch(self, node: Record, key: int, words: Array) -> int:
        return uint64(key >= node.bound)


class ThresholdAndSetTests(NamedTuple):
    @inline
    def branch(self, node: Record, key: int, words: Array) -> int:
        is_set = node.bound == SET_BOUND
        word = words[uint64(node.left) - uint64(1) - choose(is_set, uint64(key) >> uint64(6), uint64(0))]
        return choose(is_set, (word >> (uint64(key) & uint64(63))) & uint64(1), uint64(key >= node.bound))


class SingleKeys(NamedTuple):
    """Keys of rows without missing values."""

    @inline
    def column(self, node: Record) -> int:
        return uint64(node.column >> 1)


class DoubledKeys(NamedTuple):
    """Keys of rows with missing values: see `PACKED`."""

    @inline
    def column(self, node: Record) -> int:
        return uint64(node.column)


@inline
def _advance(reader: Any, tester: Any, packed: Packed, keys: Matrix, rows: Array, reached: Array, n: int) -> None:
    """Take the first `n` rows `n_steps` further down. `reader` finds a node's key, and `tester` its branch."""
    nodes, words = packed.nodes, packed.words
    at = stack_array(INTERLEAVED, np.uint64)
    starts = stack_array(INTERLEAVED, np.uint64)
    for k in range(0, n, INTERLEAVED):
        for lane in range(INTERLEAVED):
            at[lane] = reached[k + lane]
            starts[lane] = rows[k + lane] * keys.row_step
        for _ in range(packed.n_steps):
            for lane in range(INTERLEAVED):
                node = nodes[at[lane]]
                key = keys.cells[starts[lane] + reader.column(node)]
                at[lane] = node.left + tester.branch(node, key, words)
        for lane in range(INTERLEAVED):
            reached[k + lane] = at[lane]
            prefetch(nodes, at[lane])


@inline
def _add_leaves(packed: Packed, tree: int, walk: Walk, rows: Array, leaves: Array, n: int) -> None:
    """Add the values of the leaves that `n` rows have reached to their lines of `out`. Overwrites both lists."""
    nodes, values, out = packed.nodes, walk.values, walk.out
    n_mixed = 0
    column = tree * values.width() % out.shape[1]
    if values.is_one_number():
        for k in range(n):
            out[rows[k], column] += values.table[packed.origin(leaves[k]), 0]
        return
    for k in range(n):
        row = rows[k]
        leaf = leaves[k]
        pure = nodes[leaf].bound - (LEAF_BOUND + 1)
        if pure >= 0:
            out[row, column + pure] += 1.0
            continue
        rows[n_mixed] = row
        leaves[n_mixed] = packed.origin(leaf)
        values.fetch(leaves[n_mixed])
        n_mixed += 1
    for k in range(n_mixed):
        values.add(leaves[k], 1.0, out[rows[k]], column)


class Walk(NamedTuple):
    keys: Matrix  # row-major
    n_rows: int
    chunk: int  # rows per task
    values: LeafValues
    out: Array


@inline
def _sum_chunk(chunk: int, worker: int, reader: Any, tester: Any, packed: Packed, walk: Walk) -> None:
    rows = stack_array(FLIGHT_ROOM, np.uint32)
    reached = stack_array(FLIGHT_ROOM, np.uint32)
    ended = stack_array(FLIGHT_ROOM, np.uint32)
    leaves = stack_array(FLIGHT_ROOM, np.uint32)
    for tree in range(len(packed.firsts)):
        row = chunk * walk.chunk
        stop = min(walk.n_rows, (chunk + 1) * walk.chunk)
        n_live = 0
        while row < stop or n_live:
            n_new = min(ROWS_IN_FLIGHT - n_live, stop - row)
            for k in range(n_new + INTERLEAVED):  # the last few only fill up the lanes
                rows[n_live + k] = min(row + k, stop - 1)
                reached[n_live + k] = packed.firsts[tree]
            row, n_live = row + n_new, n_live + n_new
            _advance(reader, tester, packed, walk.keys, rows, reached, n_live)
            n_ended = 0
            for k in range(n_live):
                walker = rows[k]
                node = reached[k]
                rows[k - n_ended] = walker
                reached[k - n_ended] = node
                ended[n_ended] = walker
                leaves[n_ended] = node
                n_ended += packed.nodes[node].bound >= LEAF_BOUND
            n_live -= n_ended
            _add_leaves(packed, tree, walk, ended, leaves, n_ended)


@kernel
def sum_packed_leaves(threads: Threads, reader: Any, tester: Any, packed: Packed, walk: Walk) -> None:
    """Add each tree's leaf value to the row's line of `walk.out`."""
    parallel_for(threads, -(-walk.n_rows // walk.chunk), _sum_chunk, (reader, tester, packed, walk))


@inline
def _find_leaves(tester: Any, packed: Packed, first: int, keys: Array, leaves: Array) -> None:
    """Take one row, by its doubled keys, through the trees from `first` on."""
    at = stack_array(INTERLEAVED, np.uint64)
    for lane in range(INTERLEAVED):
        at[lane] = packed.firsts[min(first + lane, len(packed.firsts) - 1)]
    n_steps, lowest = packed.n_steps, 0
    while lowest < LEAF_BOUND:
        for _ in range(n_steps):
            for lane in range(INTERLEAVED):
                node = packed.nodes[at[lane]]
                at[lane] = node.left + tester.branch(node, keys[node.column], packed.words)
        n_steps, lowest = LATER_STEPS, 0xFFFF
        for lane in range(INTERLEAVED):
            lowest &= packed.nodes[at[lane]].bound
    for lane in range(INTERLEAVED):
        leaves[lane] = at[lane]


@step
def sum_few_leaves(
    n_rows: int,
    tester: Any,
    packed: Packed,
    indexes: SearchIndexes,
    X: Matrix,
    keys: Matrix,
    values: LeafValues,
    out: Array,
) -> None:
    """Sum the leaves of a few rows, with trees in the lanes. `keys` is room for the rows' doubled keys."""
    indexes.quantize_block(0, X, n_rows, keys, 0)
    for cell in range(0, n_rows * keys.row_step, 2):
        keys.cells[cell + 1] = keys.cells[cell]
        keys.cells[cell] = choose(keys.cells[cell] == 0xFFFF, 0, int64(keys.cells[cell]))
    leaves, width = stack_array(INTERLEAVED, np.uint64), values.width()
    for first in range(0, len(packed.firsts), INTERLEAVED):
        n_trees, first_column = min(INTERLEAVED, len(packed.firsts) - first), first * width % out.shape[1]
        for row in range(n_rows):
            _find_leaves(tester, packed, first, keys.cells[row * keys.row_step :], leaves)
            if values.is_one_number() and out.shape[1] == 1:
                total = out[row, 0]
                for leaf in leaves[:n_trees]:
                    total += values.table[packed.origin(leaf), 0]
                out[row, 0] = total
                continue
            column = first_column
            for leaf in leaves[:n_trees]:
                values.add(packed.origin(leaf), 1.0, out[row], column)
                column = column + width if column + width < out.shape[1] else 0


@inline
def _double_block(block: int, worker: int, keys: Array, out: Array) -> None:
    for i in range(block * len(keys) // DOUBLING_TASKS, (block + 1) * len(keys) // DOUBLING_TASKS):
        out[2 * i] = choose(keys[i] == 0xFFFF, 0, int64(keys[i]))
        out[2 * i + 1] = keys[i]


@kernel
def double_keys(threads: Threads, keys: Array, out: Array) -> None:
    """Write each uint16 key twice. A missing value's becomes the lowest and the highest."""
    parallel_for(threads, DOUBLING_TASKS, _double_block, (keys, out))
