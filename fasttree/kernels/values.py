"""The leaves' values as predictors read them, however a model stores them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .jit import Array, frozen, inline, int64, kernel, prefetch
from .nodes import FIRST_NODE, Nodes


class Shares(NamedTuple):
    """Lines of class shares, each listing only the classes that it has, in ascending order."""

    starts: Array  # (lines + 1,) uint32; empty if the values are a dense table instead
    classes: Array  # uint16
    shares: Array


NO_SHARES = Shares(*(frozen(np.empty(0, dtype)) for dtype in (np.uint32, np.uint16, np.float64)))
NO_LINES = frozen(np.empty(0))


class LeafValues(NamedTuple):
    table: Array  # (lines, k); without lines if `listed` has them
    lines: Array  # (nodes,) float64: each leaf's line; empty if each node has its own
    listed: Shares

    @inline
    def width(self) -> int:
        return self.table.shape[1]

    @inline
    def is_one_number(self) -> bool:
        """Whether a leaf's value is `table[node, 0]`."""
        return self.table.shape[1] == 1 and len(self.lines) == 0

    @inline
    def line_of(self, node: int) -> int:
        return int64(self.lines[node]) if len(self.lines) else int64(node)

    @inline
    def fetch(self, node: int) -> None:
        if len(self.lines):
            prefetch(self.lines, node)
        elif len(self.listed.starts):
            prefetch(self.listed.starts, node)
        else:
            prefetch(self.table, (node, 0))

    @inline
    def add(self, node: int, share: float, out: Array, column: int) -> None:
        """Add a share of a leaf's value to `out`, from `column` on."""
        line, listed = self.line_of(node), self.listed
        if len(listed.starts):
            for entry in range(int64(listed.starts[line]), int64(listed.starts[line + 1])):
                out[column + listed.classes[entry]] += share * listed.shares[entry]
            return
        out[column] += share * self.table[line, 0]
        for k in range(1, self.width()):
            out[column + k] += share * self.table[line, k]

    @inline
    def largest(self, node: int) -> tuple[int, float, int]:
        """A leaf's largest column, where a difference within rounding is none; its value; how many are not 0."""
        line, listed = self.line_of(node), self.listed
        is_listed = len(listed.starts) > 0
        first, stop = (int64(listed.starts[line]), int64(listed.starts[line + 1])) if is_listed else (0, self.width())
        column, best, n_present = 0, -np.inf, 0
        for entry in range(first, stop):
            value = listed.shares[entry] if is_listed else self.table[line, entry]
            n_present += value != 0
            if value > best + 1e-12:
                column, best = int64(listed.classes[entry]) if is_listed else entry, value
        return column, best, n_present


@kernel
def write_values(nodes: Nodes, starts: Array, values: LeafValues, out: Array) -> None:
    """Write every node's value to the (nodes, k) zeros.

    An inner node's class weights are the sums of its children's.
    """
    for tree in range(len(starts) - 1):
        first = starts[tree, FIRST_NODE]
        for node in range(starts[tree + 1, FIRST_NODE] - 1, first - 1, -1):
            if nodes.feature[node] < 0:
                values.add(node, 1.0, out[node], 0)
            elif len(nodes.impurity) and nodes.weight[node] > 0:
                for k in range(out.shape[1]):
                    total = 0.0
                    for child in range(first + nodes.left[node], first + nodes.right[node] + 1):
                        total += out[child, k] * nodes.weight[child]
                    whole = np.rint(total)  # Whole weights give the very shares that the grower saw.
                    out[node, k] = (whole if abs(total - whole) < 1e-14 * total else total) / nodes.weight[node]
