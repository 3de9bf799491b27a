"""Deep binary trees in eight bytes a node, for large batches. This layout is derived, and never saved.

A leaf is its own child, so eight rows take several steps together with no test for the end.
A category set lies just before its node's children, and arrives in the same cache line.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import int64, uint64

from .binning import Matrix
from .compiler import Array, Record, kernel, step
from .machine import choose, prefetch, stack_array
from .nodes import BIT_SET, GAP_RIGHT, Routes, bit_set_branch
from .parallel import Team, parallel_for
from .ranking import find_test

# Keys of `bound` or more go right. `column` is twice the column of keys, plus 1 if gaps go right: rows with
# gaps have each key twice, the lowest and the highest standing for a gap. A set is a bit per key.
PACKED = np.dtype([("left", np.uint32), ("column", np.uint16), ("bound", np.uint16)], align=True)
# A leaf whose value is 1 in column k and 0 elsewhere has the bound `LEAF_BOUND + 1 + k`, which saves looking it up.
LEAF_BOUND, SET_BOUND, MOST_PURE = 0xFF00, 0, 254
DOUBLING_TASKS = 64
MARGIN = 1  # nodes before the first tree

ABREAST = 8  # rows whose nodes stay in registers
FLOCK = 256  # rows under way at once; a round through them outlasts a miss to memory
FLOCK_ROOM = FLOCK + ABREAST


class Packed(NamedTuple):
    nodes: Array  # PACKED
    words: Array  # the same memory, as uint64
    firsts: Array  # per tree, where its root is
    origins: Array  # per packed node, its number in its tree; empty if there are no sets, and they agree
    n_steps: int  # taken between two checks for leaves


class Packing(NamedTuple):
    """How tests become keys."""

    tests: Array  # with their bounds; empty if the keys are the input's own bytes
    columns: Array  # per feature, its column of keys
    n_codes: Array  # per feature
    value: Array
    places: Array  # per node, working space; empty if there are no sets


@step
def _place_nodes(routes: Routes, tree: int, n_codes: Array, places: Array) -> None:
    """Number a tree's nodes anew, leaving room for each set."""
    first = routes.starts[tree, 0]
    for node in range(len(places)):
        places[node] = node > 0
    for node in range(first, first + len(places)):
        if routes.kind[node] == BIT_SET:
            places[routes.left[node]] += (n_codes[routes.feature[node]] + 64) >> 6
    for node in range(1, len(places)):
        places[node] += places[node - 1]


@step
def _pack_set(routes: Routes, start: int, n_codes: int, gap: int, words: Array, end: int) -> None:
    words[end - 1] = gap  # the key 0; a category's key is its code plus 1
    for key in range(1, n_codes + 1):
        words[end - 1 - (key >> 6)] |= uint64(bit_set_branch(routes.categories, start, key - 1)) << uint64(key & 63)


@step
def _pure_column(value: Array) -> int:
    column, n_others = -1, 0
    for k in range(len(value)):
        column, n_others = choose(value[k] == 1, k, column), n_others + (value[k] != 0)
    return column if n_others == 1 and column < MOST_PURE else -1


@step
def _pack(tree: int, worker: int, routes: Routes, packing: Packing, packed: Packed) -> None:
    first, stop, root = routes.starts[tree, 0], routes.starts[tree + 1, 0], packed.firsts[tree]
    places, has_sets = packing.places[first:stop], len(packing.places) > 0
    if has_sets:
        _place_nodes(routes, tree, packing.n_codes, places)
    for node in range(first, stop):
        place = int64(places[node - first]) if has_sets else node - first
        out, feature, threshold = packed.nodes[root + place], routes.feature[node], routes.threshold[node]
        if has_sets:
            packed.origins[root + place] = node - first
        if feature < 0:
            out.left, out.column, out.bound = place, 0, LEAF_BOUND + 1 + _pure_column(packing.value[node])
            continue
        out.left = places[routes.left[node]] if has_sets else routes.left[node]
        out.column = 2 * packing.columns[feature] + (routes.gap[node] == GAP_RIGHT)
        if routes.kind[node] == BIT_SET:
            out.bound, start = SET_BOUND, routes.starts[tree, 1] + int64(threshold)
            _pack_set(routes, start, packing.n_codes[feature], routes.gap[node], packed.words, root + out.left)
        elif len(packing.tests):
            out.bound = packing.tests[find_test(packing.tests, feature, threshold)].bound
        else:
            out.bound = int64(min(max(threshold + 1.0, 0.0), 256.0)) if threshold >= 0 else 0


@kernel
def pack(team: Team, routes: Routes, packing: Packing, packed: Packed) -> None:
    parallel_for(team, len(packed.firsts), _pack, (routes, packing, packed))


class Numbers(NamedTuple):
    """Steps through trees without sets."""

    @step
    def branch(self, node: Record, key: int, words: Array) -> int:
        return uint64(key >= node.bound)


class NumbersAndSets(NamedTuple):
    @step
    def branch(self, node: Record, key: int, words: Array) -> int:
        is_set = node.bound == SET_BOUND
        word = words[uint64(node.left) - choose(is_set, uint64(key) >> uint64(6), uint64(0))]
        return choose(is_set, (word >> (uint64(key) & uint64(63))) & uint64(1), uint64(key >= node.bound))


class Single(NamedTuple):
    """Keys of rows without gaps."""

    @step
    def column(self, node: Record) -> int:
        return uint64(node.column >> 1)


class Doubled(NamedTuple):
    @step
    def column(self, node: Record) -> int:
        return uint64(node.column)


@step
def _advance(stepper: Any, packed: Packed, tree: int, keys: Matrix, rows: Array, reached: Array, n: int) -> None:
    """Take the first `n` rows `n_steps` further down. `stepper` is how to find a key, and how to test it."""
    nodes, words = packed.nodes[packed.firsts[tree] :], packed.words[packed.firsts[tree] - MARGIN :]
    at, starts = stack_array(ABREAST, np.uint64), stack_array(ABREAST, np.uint64)
    for k in range(0, n, ABREAST):
        for lane in range(ABREAST):
            at[lane], starts[lane] = reached[k + lane], rows[k + lane] * keys.row_step
        for _ in range(packed.n_steps):
            for lane in range(ABREAST):
                node = nodes[at[lane]]
                key = keys.cells[starts[lane] + stepper[0].column(node)]
                at[lane] = node.left + stepper[1].branch(node, key, words)
        for lane in range(ABREAST):
            reached[k + lane] = at[lane]
            prefetch(nodes, at[lane])


@step
def _add_leaves(packed: Packed, tree: int, value: Array, rows: Array, leaves: Array, n: int, out: Array) -> None:
    nodes, width, n_all, n = packed.nodes[packed.firsts[tree] :], value.shape[1], n, 0
    column = tree * width % out.shape[1]
    for k in range(n_all):
        row, leaf = rows[k], leaves[k]
        pure = nodes[leaf].bound - (LEAF_BOUND + 1)
        if pure >= 0:
            out[row, column + pure] += 1.0
            continue
        rows[n], leaves[n] = row, packed.origins[packed.firsts[tree] + leaf] if len(packed.origins) else leaf
        prefetch(value, (leaves[n], 0))
        n += 1
    for k in range(n):
        row, leaf = rows[k], leaves[k]
        out[row, column] += value[leaf, 0]
        for j in range(1, width):
            out[row, column + j] += value[leaf, j]


class Walk(NamedTuple):
    keys: Matrix  # row-major
    n_rows: int
    slab: int  # rows per task
    starts: Array  # as in `Routes`
    value: Array
    out: Array


@step
def _sum_slab(slab: int, worker: int, stepper: Any, packed: Packed, walk: Walk) -> None:
    rows, reached = stack_array(FLOCK_ROOM, np.uint32), stack_array(FLOCK_ROOM, np.uint32)
    ended, leaves = stack_array(FLOCK_ROOM, np.uint32), stack_array(FLOCK_ROOM, np.uint32)
    for tree in range(len(packed.firsts)):
        nodes, value = packed.nodes[packed.firsts[tree] :], walk.value[walk.starts[tree, 0] :]
        row, stop, n_live = slab * walk.slab, min(walk.n_rows, (slab + 1) * walk.slab), 0
        while row < stop or n_live:
            n_new = min(FLOCK - n_live, stop - row)
            for k in range(n_new + ABREAST):  # the last few only fill up the lanes
                rows[n_live + k], reached[n_live + k] = min(row + k, stop - 1), 0
            row, n_live = row + n_new, n_live + n_new
            _advance(stepper, packed, tree, walk.keys, rows, reached, n_live)
            n_ended = 0
            for k in range(n_live):
                walker, node = rows[k], reached[k]
                rows[k - n_ended], reached[k - n_ended] = walker, node
                ended[n_ended], leaves[n_ended] = walker, node
                n_ended += nodes[node].bound >= LEAF_BOUND
            n_live -= n_ended
            _add_leaves(packed, tree, value, ended, leaves, n_ended, walk.out)


@kernel
def sum_leaves(team: Team, stepper: Any, packed: Packed, walk: Walk) -> None:
    """Add each tree's leaf value to the row's line of `walk.out`."""
    parallel_for(team, -(-walk.n_rows // walk.slab), _sum_slab, (stepper, packed, walk))


@step
def _double_block(block: int, worker: int, keys: Array, out: Array) -> None:
    for i in range(block * len(keys) // DOUBLING_TASKS, (block + 1) * len(keys) // DOUBLING_TASKS):
        out[2 * i], out[2 * i + 1] = choose(keys[i] == 0xFFFF, 0, int64(keys[i])), keys[i]


@kernel
def double_keys(team: Team, keys: Array, out: Array) -> None:
    parallel_for(team, DOUBLING_TASKS, _double_block, (keys, out))
