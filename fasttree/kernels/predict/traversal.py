"""Prediction: the one rule that sends a row from a node to a child, and the walk of rows down trees.

A node that many rows reach partitions them, as in growing. Below such nodes, rows walk together a level at a time, so
their cache misses overlap. A row stops at a leaf, or at a node that blends its missing value; see `add_blend`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import (
    Array,
    Threads,
    choose,
    float64,
    inline,
    int64,
    kernel,
    parallel_for,
    prefetch,
    stack_array,
    unvectorised,
)
from ..matrix import Matrix
from ..nodes import (
    BIT_SET,
    FIRST_NODE,
    FIRST_WORD,
    GROUP_SET,
    MISSING_BLEND,
    MULTIWAY,
    OBLIQUE,
    THRESHOLD,
    LeafValues,
    Routes,
    bit_set_branch,
    group_set_branch,
)

NO_CHILD = -1  # The row goes down every branch.


@inline
def _is_listed(categories: Array, start: int, code: int) -> bool:
    """Binary search in the `CODE_LIST` at `categories[start]`."""
    low = start + 1
    high = start + 1 + int64(categories[start])
    while low < high:
        middle = (low + high) >> 1
        if categories[middle] == code:
            return True
        if categories[middle] < code:
            low = middle + 1
        else:
            high = middle
    return False


@inline
def branch(routes: Routes, tree: int, node: int, x: float) -> int:
    """Which child of an inner node, counted from 0, the value `x` goes to; `NO_CHILD` for all of them.

    `node` indexes the arrays. At a categorical node `x` is NaN or one of the feature's codes.
    """
    if x != x:
        missing = int64(routes.gap[node])
        return NO_CHILD if missing == MISSING_BLEND else missing
    kind = routes.kind[node]
    if (kind == THRESHOLD) | (kind == OBLIQUE):
        return int64(x > routes.threshold[node])
    if kind == MULTIWAY:
        return int64(x)
    start = routes.starts[tree, FIRST_WORD] + int64(routes.threshold[node])
    if kind == BIT_SET:
        return bit_set_branch(routes.categories, start, int64(x))
    if kind == GROUP_SET:
        return group_set_branch(routes.categories, start, int64(x))
    return 0 if _is_listed(routes.categories, start, int64(x)) else 1


@inline
def project(terms: Array, coefficients: Array, X: Matrix, row: int) -> float:
    """An oblique test's sum for one row. `terms` and `coefficients` are the node's own lines."""
    x = 0.0
    for k in range(len(terms)):
        if terms[k] >= 0:
            x += coefficients[k] * X.at(row, terms[k])
    return x


@inline
def branch_of_row(routes: Any, tree: int, node: int, X: Any, row: int) -> int:
    """The branch that a row takes. `routes` needs the fields of `Routes`, and X the method `at` of a `Matrix`."""
    if routes.terms.shape[1] and routes.kind[node] == OBLIQUE:
        x = project(routes.terms[node], routes.coefficients[node], X, row)
    else:
        x = float64(X.at(row, routes.feature[node]))
    return branch(routes, tree, node, x)


# Rows that walk together: enough to hide a miss, few enough that their cells stay in the cache.
WALK_ROWS = 256
FEWEST_PARTITIONED = 8  # rows; for fewer, a node's mispredicted branches cost more than walking them
BLOCK = 8  # rows whose cells are read before any is written
LOOKAHEAD = 32  # rows
MOST_PENDING = 32  # The smaller child goes first, so nodes wait only where the rows halve.
NODE, START, STOP, SIDE = range(4)  # of a pending node
# A blend's pending branches. The heaviest is visited last, so each further one has at most half the share.
BLEND_DEPTH = 64


@inline
def _fetch_node(routes: Routes, node: int) -> None:
    prefetch(routes.feature, node)
    prefetch(routes.threshold, node)
    prefetch(routes.left, node)
    prefetch(routes.kind, node)
    prefetch(routes.gap, node)


@unvectorised
def walk(routes: Routes, tree: int, X: Matrix, rows: Array, ends: Array) -> None:
    """Take up to `WALK_ROWS` rows from the nodes in `ends` to those where they stop."""
    live = stack_array(WALK_ROWS, np.int64)
    first, kept = routes.starts[tree, FIRST_NODE], len(rows)
    for i in range(kept):
        live[i] = i
    while kept:
        n_live = 0
        for k in range(kept):
            i = live[k]
            live[n_live] = i
            n_live += routes.feature[ends[i]] >= 0
            prefetch(X.cells, rows[i] * X.row_step + routes.feature[ends[i]] * X.column_step)
        for k in range(n_live if len(routes.categories) else 0):
            place = choose(routes.kind[ends[live[k]]] == THRESHOLD, 0.0, routes.threshold[ends[live[k]]])
            prefetch(routes.categories, routes.starts[tree, FIRST_WORD] + int64(place))
        kept = 0
        for k in range(n_live):
            i = live[k]
            node = ends[i]
            taken = branch_of_row(routes, tree, node, X, rows[i])
            child = first + routes.left[node] + taken
            _fetch_node(routes, child)
            ends[i] = choose(taken != NO_CHILD, child, node)
            live[kept] = i
            kept += taken != NO_CHILD


@inline
def descend(routes: Routes, tree: int, node: int, X: Matrix, row: int) -> int:
    """Where one row stops, from `node` on."""
    while routes.feature[node] >= 0:
        taken = branch_of_row(routes, tree, node, X, row)
        if taken == NO_CHILD:
            break
        node = routes.starts[tree, FIRST_NODE] + routes.left[node] + taken
    return node


@inline
def heaviest_child(routes: Routes, tree: int, node: int) -> int:
    first = routes.starts[tree, FIRST_NODE]
    heaviest = first + routes.left[node]
    for child in range(heaviest + 1, first + routes.right[node] + 1):
        if routes.weight[child] > routes.weight[heaviest]:
            heaviest = child
    return heaviest


@inline
def add_blend(routes: Any, values: LeafValues, tree: int, node: int, X: Any, row: int, out: Array) -> None:
    """Add to `out` the values of the leaves below `node`, each by the share of the row that reaches it."""
    parents = stack_array(BLEND_DEPTH, np.int64)
    cursors = stack_array(BLEND_DEPTH, np.int64)
    heaviest = stack_array(BLEND_DEPTH, np.int64)
    shares = stack_array(BLEND_DEPTH, np.float64)
    first = routes.starts[tree, FIRST_NODE]
    depth = 0
    share = 1.0
    while True:
        node = descend(routes, tree, node, X, row) if share > 0 else node
        if routes.feature[node] < 0:
            values.add(node, share, out, 0)
        elif routes.weight[node] > 0 and share > 0 and depth < BLEND_DEPTH:
            parents[depth] = node
            cursors[depth] = first + routes.left[node]
            shares[depth] = share
            heaviest[depth] = heaviest_child(routes, tree, node)
            depth += 1
        if depth == 0:
            return
        top = depth - 1
        node = cursors[top] + (cursors[top] == heaviest[top])
        cursors[top] = node + 1
        if node > first + routes.right[parents[top]]:
            node = heaviest[top]
            depth = top
        share = shares[top] * (routes.weight[node] / routes.weight[parents[top]])


@inline
def first_largest(values: Array) -> int:
    """The first of the largest values, where a difference within rounding is none."""
    best = 0
    for k in range(1, len(values)):
        best = choose(values[k] > values[best] + 1e-12, k, best)
    return best


class SumValues(NamedTuple):
    """Adds each tree's value to the row's line of `out`."""

    values: LeafValues
    out: Array

    @inline
    def record(self, routes: Routes, tree: int, X: Matrix, rows: Array, ends: Array) -> None:
        column = tree * self.values.width() % self.out.shape[1]
        for i in range(len(rows)):
            self.values.fetch(ends[i])
            prefetch(self.out, (rows[i], column))
        for i in range(len(rows)):
            self.values.add(ends[i], 1.0, self.out[rows[i]], column)


class SumBlends(NamedTuple):
    """Sums the leaves' values of trees that blend missing values, or that vote."""

    values: LeafValues
    out: Array
    votes: bool
    blend: Array  # (rows, k) zeros if the trees vote

    @inline
    def record(self, routes: Routes, tree: int, X: Matrix, rows: Array, ends: Array) -> None:
        for i in range(len(rows)):
            line = self.blend[rows[i]] if self.votes else self.out[rows[i]]
            add_blend(routes, self.values, tree, ends[i], X, rows[i], line)
            if self.votes:
                self.out[rows[i], first_largest(line)] += 1.0
                for k in range(len(line)):
                    line[k] = 0.0


class RecordLeaves(NamedTuple):
    """Writes each tree's leaf to `out[row, tree]`. A blended missing value follows the heaviest branch."""

    out: Array

    @inline
    def record(self, routes: Routes, tree: int, X: Matrix, rows: Array, ends: Array) -> None:
        for i in range(len(rows)):
            node = ends[i]
            while routes.feature[node] >= 0:
                node = descend(routes, tree, heaviest_child(routes, tree, node), X, rows[i])
            self.out[rows[i], tree] = node - routes.starts[tree, FIRST_NODE]


class Batch(NamedTuple):
    X: Matrix
    n_rows: int
    chunk: int  # rows per task; a tree stays in the cache while they all walk it
    skipped: Array  # (trees, bytes): bit `first_bit + row` set keeps the row from the tree; may be empty
    first_bit: int
    lists: Array  # (threads, 2, chunk) int32: a node's rows are in one, and its children's in the other


@unvectorised
def _partition(routes: Routes, tree: int, node: int, X: Matrix, rows: Array, out: Array) -> int:
    """Write the rows that go left from the front and the others from the back, and count the former."""
    column, sides = X.cells[routes.feature[node] * X.column_step :], stack_array(BLOCK, np.int64)
    threshold, missing = routes.threshold[node], int64(routes.gap[node])
    for row in rows[:LOOKAHEAD]:
        prefetch(column, row * X.row_step)
    left, right = 0, len(rows) - 1
    is_cut = routes.kind[node] == THRESHOLD
    for first in range(0, len(rows), BLOCK):
        block = rows[first : first + BLOCK]
        if first + LOOKAHEAD + BLOCK <= len(rows):
            for k in range(BLOCK):
                prefetch(column, rows[first + LOOKAHEAD + k] * X.row_step)
        if is_cut:
            for k in range(BLOCK):  # The last row fills up a short block, so that the loop's length is a constant.
                x = float64(column[block[min(k, len(block) - 1)] * X.row_step])
                sides[k] = choose(x != x, missing, int64(x > threshold))
        else:
            for k in range(len(block)):
                sides[k] = branch(routes, tree, node, float64(column[block[k] * X.row_step]))
        for k in range(len(block)):
            out[left] = out[right] = block[k]
            left += 1 - sides[k]
            right -= sides[k]
    return left


@inline
def _has_two_ways(routes: Routes, node: int) -> bool:
    """Whether a node tests one feature, and sends each row to one of two children."""
    kind = routes.kind[node]
    return (routes.feature[node] >= 0) & (kind != MULTIWAY) & (kind != OBLIQUE) & (routes.gap[node] != MISSING_BLEND)


@unvectorised
def _walk_chunk(chunk: int, worker: int, routes: Routes, batch: Batch, recorder: Any) -> None:
    rows, ends = stack_array(WALK_ROWS, np.int64), stack_array(WALK_ROWS, np.int64)
    pending, lists = stack_array(4, np.int64, MOST_PENDING), batch.lists[worker]
    for tree in range(len(routes.starts) - 1):
        root, size = routes.starts[tree, FIRST_NODE], 0
        for row in range(chunk * batch.chunk, min(batch.n_rows, (chunk + 1) * batch.chunk)):
            lists[0, size], bit = row, batch.first_bit + row
            size += 1 - ((batch.skipped[tree, bit >> 3] >> (bit & 7)) & 1) if len(batch.skipped) else 1
        pending[0, NODE], pending[0, START], pending[0, STOP], pending[0, SIDE] = root, 0, size, 0
        height, n_walkers = 1, 0
        while height:
            top = pending[height - 1]
            node, start, stop, side = top[NODE], top[START], top[STOP], top[SIDE]
            if stop - start >= FEWEST_PARTITIONED and _has_two_ways(routes, node):
                _fetch_node(routes, root + routes.left[node])
                n_left = _partition(routes, tree, node, batch.X, lists[side, start:stop], lists[1 - side, start:])
                for way in range(2):
                    child = pending[height - 1 + (way ^ (2 * n_left <= stop - start))]
                    child[NODE], child[SIDE] = root + routes.left[node] + way, 1 - side
                    child[START], child[STOP] = start + way * n_left, stop if way else start + n_left
                height += 1
                continue
            n_taken = min(stop - start, WALK_ROWS - n_walkers)
            for k in range(n_taken):
                rows[n_walkers + k], ends[n_walkers + k] = lists[side, start + k], node
            n_walkers += n_taken
            top[START] += n_taken
            height -= start + n_taken == stop
            if n_walkers == WALK_ROWS or height == 0:
                walk(routes, tree, batch.X, rows[:n_walkers], ends)
                recorder.record(routes, tree, batch.X, rows[:n_walkers], ends[:n_walkers])
                n_walkers = 0


@kernel
def walk_trees(threads: Threads, routes: Routes, batch: Batch, recorder: Any) -> None:
    """Walk every row down every tree, and hand the nodes reached to the recorder."""
    parallel_for(threads, -(-batch.n_rows // batch.chunk), _walk_chunk, (routes, batch, recorder))


@kernel
def pick_largest(values: Array, picks: Array) -> None:
    """`first_largest` of each line of the (rows, k) `values`."""
    for row in range(len(picks)):
        picks[row] = first_largest(values[row])
