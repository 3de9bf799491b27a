"""The model as kernels see it, and the one rule that sends a row from a node to a child."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import float64, int64

from .binning import Matrix
from .compiler import Array, step

# What a node tests. The two category sets are stored at `categories[int(threshold)]`, and go left.
THRESHOLD = 0  # x <= threshold goes left
BIT_SET = 1  # one bit per category of the feature
CODE_LIST = 2  # a count, then that many codes in ascending order
MULTIWAY = 3  # category x goes to the child left + x
OBLIQUE = 4  # as THRESHOLD, where x is the sum of `coefficients` × the features in `terms`
MAX_BIT_SET = 256  # a feature with more categories lists them, so a node's size follows its rows

# Where a gap goes.
GAP_LEFT = 0
GAP_RIGHT = 1
GAP_BLEND = 2  # down every branch, in proportion to the branches' weights

NO_CHILD = -1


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
    gap: Array  # uint8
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


@step
def _is_listed(categories: Array, start: int, code: int) -> bool:
    low, high = start + 1, start + 1 + int64(categories[start])
    while low < high:
        middle = (low + high) >> 1
        if categories[middle] == code:
            return True
        low, high = (middle + 1, high) if categories[middle] < code else (low, middle)
    return False


@step
def bit_set_branch(categories: Array, start: int, code: int) -> int:
    return 1 - ((int64(categories[start + (code >> 5)]) >> (code & 31)) & 1)


@step
def branch(routes: Routes, tree: int, node: int, x: float) -> int:
    """Which child of an inner node, counted from 0, the value `x` goes to; `NO_CHILD` for all of them.

    `node` indexes the arrays. At a categorical node `x` is NaN or one of the feature's codes.
    """
    if x != x:
        gap = int64(routes.gap[node])
        return NO_CHILD if gap == GAP_BLEND else gap
    kind = routes.kind[node]
    if (kind == THRESHOLD) | (kind == OBLIQUE):
        return int64(x > routes.threshold[node])
    if kind == MULTIWAY:
        return int64(x)
    start = routes.starts[tree, 1] + int64(routes.threshold[node])
    if kind == BIT_SET:
        return bit_set_branch(routes.categories, start, int64(x))
    return 0 if _is_listed(routes.categories, start, int64(x)) else 1


@step
def project(terms: Array, coefficients: Array, X: Matrix, row: int) -> float:
    x = 0.0
    for k in range(len(terms)):
        if terms[k] >= 0:
            x += coefficients[k] * X.at(row, terms[k])
    return x


@step
def branch_of_row(routes: Any, tree: int, node: int, X: Any, row: int) -> int:
    """As `branch`. `routes` needs the fields of `Routes`, and X the step `at` of a `Matrix`."""
    if routes.terms.shape[1] and routes.kind[node] == OBLIQUE:
        x = project(routes.terms[node], routes.coefficients[node], X, row)
    else:
        x = float64(X.at(row, routes.feature[node]))
    return branch(routes, tree, node, x)
