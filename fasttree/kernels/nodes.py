"""The model as kernels see it: flat parallel arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .jit import Array, allocating, frozen, inline, int64, kernel, prefetch

# What a node tests. A set is stored at `categories[int(threshold)]`, and what it holds goes left.
THRESHOLD = 0  # x <= threshold goes left
BIT_SET = 1  # one bit per category of the feature
CODE_LIST = 2  # a count, then that many codes in ascending order
MULTIWAY = 3  # category x goes to the child left + x
OBLIQUE = 4  # as THRESHOLD, where x is the sum of `coefficients` × the features in `terms`
GROUP_SET = 5  # where a table of groups starts in `categories`, then one bit per group
GROUP_SET_WORDS = 9
MAX_GROUPS = 255  # A table has a byte for each category of a feature. Tables come before the first tree's words.
MAX_BIT_SET = 256  # a feature with more categories lists them, so a node's size follows its rows

# Where a missing value goes.
MISSING_LEFT = 0
MISSING_RIGHT = 1
MISSING_BLEND = 2  # down every branch, in proportion to the branches' weights


# Columns of `starts`, which says where each tree begins.
FIRST_NODE, FIRST_WORD = range(2)


class Nodes(NamedTuple):
    """Parallel arrays with one entry per node. Children and set offsets count from their own tree's start."""

    feature: Array  # int32; -1 at a leaf
    threshold: Array  # float64
    left: Array  # int32; the children are the nodes from `left` to `right`, and follow their parent
    right: Array  # int32
    value: Array  # float64 (nodes, k): class shares, or one column per target
    weight: Array  # float64
    impurity: Array  # float64
    n_rows: Array  # int32
    kind: Array  # uint8
    gap: Array  # uint8: where a missing value goes; the name is that of the file format and of `tree_`
    terms: Array  # int32 (nodes, width): features, padded with -1; the width is 0 unless the trees are oblique
    coefficients: Array  # float64 (nodes, width)
    categories: Array  # uint32; not per node


class Routes(NamedTuple):
    """The part of `Nodes` that routing reads, for trees laid end to end."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    weight: Array
    kind: Array
    gap: Array
    terms: Array
    coefficients: Array
    categories: Array
    starts: Array  # (trees + 1, 2): each tree's first node and first category word


@allocating
def empty_nodes(n_nodes: int, n_values: int, n_words: int, n_terms: int) -> Nodes:
    return Nodes(
        feature=np.empty(n_nodes, np.int32),
        threshold=np.empty(n_nodes),
        left=np.empty(n_nodes, np.int32),
        right=np.empty(n_nodes, np.int32),
        value=np.empty((n_nodes, n_values)),
        weight=np.empty(n_nodes),
        impurity=np.empty(n_nodes),
        n_rows=np.empty(n_nodes, np.int32),
        kind=np.empty(n_nodes, np.uint8),
        gap=np.empty(n_nodes, np.uint8),
        terms=np.empty((n_nodes, n_terms), np.int32),
        coefficients=np.empty((n_nodes, n_terms)),
        categories=np.empty(n_words, np.uint32),
    )


@inline
def count_set_words(kind: int, n_categories: int, n_chosen: int) -> int:
    """The words of `Nodes.categories` that a category set takes."""
    return (n_categories + 31) >> 5 if kind == BIT_SET else n_chosen + 1


@inline
def bit_set_branch(categories: Array, start: int, code: int) -> int:
    """0 if the set at `categories[start]` holds the category, and else 1."""
    return 1 - ((int64(categories[start + (code >> 5)]) >> (code & 31)) & 1)


@inline
def group_set_branch(categories: Array, start: int, code: int) -> int:
    """0 if the `GROUP_SET` at `categories[start]` holds the category's group, and else 1."""
    four_groups = int64(categories[int64(categories[start]) + (code >> 2)])
    return bit_set_branch(categories, start + 1, (four_groups >> 8 * (code & 3)) & 255)


@inline
def clear_split(nodes: Nodes, node: int) -> None:
    """Make a node a leaf."""
    nodes.feature[node] = nodes.left[node] = nodes.right[node] = -1
    nodes.kind[node] = nodes.gap[node] = 0
    nodes.threshold[node] = 0.0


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
