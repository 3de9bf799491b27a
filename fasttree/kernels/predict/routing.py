"""The one rule that sends a row from a node to a child."""

from __future__ import annotations

from typing import Any

from ..jit import Array, float64, inline, int64
from ..matrix import Matrix
from ..nodes import (
    BIT_SET,
    FIRST_WORD,
    GROUP_SET,
    MISSING_BLEND,
    MULTIWAY,
    OBLIQUE,
    THRESHOLD,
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
    """As `branch`. `routes` needs the fields of `Routes`, and X the method `at` of a `Matrix`."""
    if routes.terms.shape[1] and routes.kind[node] == OBLIQUE:
        x = project(routes.terms[node], routes.coefficients[node], X, row)
    else:
        x = float64(X.at(row, routes.feature[node]))
    return branch(routes, tree, node, x)
