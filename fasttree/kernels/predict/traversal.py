"""Prediction: walking rows down trees.

Many rows walk a tree together, a level at a time, so their cache misses overlap and nothing branches on the
data. A row stops at a leaf, or at a node that blends its missing value; `add_blend` finishes those.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, choose, inline, kernel, parallel_for, prefetch, stack_array
from ..matrix import Matrix
from ..nodes import FIRST_NODE, Routes
from ..values import LeafValues
from .routing import NO_CHILD, branch_of_row

# Rows that walk together: enough to hide a miss, few enough that their cells stay in the cache.
WALK_ROWS = 256
# A blend's pending branches. The heaviest is visited last, so each further one has at most half the share.
BLEND_DEPTH = 64


@inline
def walk(routes: Routes, tree: int, X: Matrix, rows: Array, ends: Array) -> None:
    """Write, for each of up to `WALK_ROWS` rows, the node where it stops."""
    live = stack_array(WALK_ROWS, np.int64)
    first = routes.starts[tree, FIRST_NODE]
    for i in range(len(rows)):
        live[i] = i
        ends[i] = first
    n_live = len(rows) if routes.feature[first] >= 0 else 0
    while n_live:
        kept = 0
        for k in range(n_live):
            i = live[k]
            node = ends[i]
            taken = branch_of_row(routes, tree, node, X, rows[i])
            child = first + routes.left[node] + taken
            prefetch(routes.threshold, child)
            prefetch(routes.left, child)
            prefetch(routes.feature, child)
            ends[i] = choose(taken != NO_CHILD, child, node)
            live[kept] = i
            kept += taken != NO_CHILD
        n_live = 0
        for k in range(kept):
            i = live[k]
            live[n_live] = i
            n_live += routes.feature[ends[i]] >= 0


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
        for node in ends:
            self.values.fetch(node)
        for i in range(len(rows)):
            self.values.add(ends[i], 1.0, self.out[rows[i]], column)


class SumBlends(NamedTuple):
    """As `SumValues`, for trees that blend missing values, or that vote."""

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


@inline
def _walk_chunk(chunk: int, worker: int, routes: Routes, batch: Batch, recorder: Any) -> None:
    rows = stack_array(WALK_ROWS, np.int64)
    ends = stack_array(WALK_ROWS, np.int64)
    stop = min(batch.n_rows, (chunk + 1) * batch.chunk)
    for tree in range(len(routes.starts) - 1):
        row = chunk * batch.chunk
        while row < stop:
            n = 0
            while n < WALK_ROWS and row < stop:
                rows[n] = row
                bit = batch.first_bit + row
                n += 1 - ((batch.skipped[tree, bit >> 3] >> (bit & 7)) & 1) if len(batch.skipped) else 1
                row += 1
            walk(routes, tree, batch.X, rows[:n], ends)
            recorder.record(routes, tree, batch.X, rows[:n], ends[:n])


@kernel
def walk_trees(threads: Threads, routes: Routes, batch: Batch, recorder: Any) -> None:
    """Walk every row down every tree, and hand the nodes reached to the recorder."""
    parallel_for(threads, -(-batch.n_rows // batch.chunk), _walk_chunk, (routes, batch, recorder))


@kernel
def pick_largest(values: Array, picks: Array) -> None:
    """`first_largest` of each line of the (rows, k) `values`."""
    for row in range(len(picks)):
        picks[row] = first_largest(values[row])
