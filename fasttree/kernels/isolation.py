"""Growing an isolation tree (Liu, Ting and Zhou, 2008): random cuts of random columns, until rows stand alone."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .jit import Array, Record, inline, kernel
from .random import Seed, draw_below, draw_bits, draw_share
from .sparse import NOT_STORED, CompressedMatrix

NODE = np.dtype(
    [(name, np.int64) for name in ("start", "size", "depth", "feature", "left", "n_missing", "missing_left")]
    + [("threshold", np.float64)]
)
LARGEST = 1e300


class SparseCells(NamedTuple):
    """Sparse rows that are read as a `Matrix` is."""

    rows: CompressedMatrix
    fills: Array

    @inline
    def at(self, row: int, feature: int) -> float:
        entry = self.rows.find(row, feature)
        return self.fills[feature] if entry == NOT_STORED else self.rows.cells[entry]


@inline
def _position(cell: float, is_categorical: bool, seed: Seed) -> float:
    """Each node puts the categories in a random order."""
    if cell != cell:
        return cell
    return draw_share(draw_bits(seed, -1), int(cell)) if is_categorical else min(max(cell, -LARGEST), LARGEST)


@inline
def _split(cells: Any, are_categorical: Array, rows: Array, features: Array, seed: Seed, node: Record) -> int:
    """Draw among the columns that vary, and put the rows that go left first. Returns their count, or 0."""
    for n_drawn in range(len(features)):
        other = n_drawn + draw_below(seed, 2 + n_drawn, len(features) - n_drawn)
        features[n_drawn], features[other] = features[other], features[n_drawn]
        feature, low, high, n_missing = features[n_drawn], np.inf, -np.inf, 0
        for row in rows:
            x = _position(cells.at(row, feature), are_categorical[feature], seed)
            if x != x:
                n_missing += 1
            else:
                low, high = min(low, x), max(high, x)
        if low > high or (low == high and not n_missing):
            continue
        threshold = low + draw_share(seed, 0) * (high - low)
        node.feature, node.threshold, node.n_missing = feature, threshold if threshold < high else low, n_missing
        node.missing_left = low < high and draw_share(seed, 1) < 0.5
        n_left = 0
        for i in range(len(rows)):
            at = _position(cells.at(rows[i], feature), are_categorical[feature], seed)
            if at <= node.threshold or (at != at and node.missing_left == 1):
                rows[i], rows[n_left] = rows[n_left], rows[i]
                n_left += 1
        return n_left
    return 0


@kernel
def grow_isolation_tree(
    cells: Any, are_categorical: Array, features: Array, max_depth: int, seed: Seed, rows: Array, nodes: Array
) -> int:
    """`nodes` is zeros, twice as many as the `rows`, which are reordered. Returns how many it has filled."""
    nodes[0].size = len(rows)
    n_nodes, index = 1, 0
    while index < n_nodes:
        node = nodes[index]
        node.left, n_left = -1, 0
        if node.size > 1 and node.depth < max_depth:
            own = rows[node.start : node.start + node.size]
            n_left = _split(cells, are_categorical, own, features, draw_bits(seed, index), node)
        if n_left:
            left, right = nodes[n_nodes], nodes[n_nodes + 1]
            left.start, left.size, right.start, right.size = node.start, n_left, node.start + n_left, node.size - n_left
            left.depth = right.depth = node.depth + 1
            node.left = n_nodes
            n_nodes += 2
        index += 1
    return n_nodes
