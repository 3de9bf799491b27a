"""Leaf values other than Newton's step, for objectives that find them from each leaf's residuals."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...kernels.jit import Array
from .objectives.base import Objective
from .scores import Scores


def _leaf_values(
    objective: Objective, leaves: Array, n_nodes: int, scores: Scores, columns: slice
) -> Iterator[tuple[int, Array]]:
    """Each leaf with its (columns,) values, from its rows in all processes."""
    assert objective.leaf_values is not None
    rows, join = scores.rows, scores.communicator.join
    targets = rows.ys[columns] if len(rows.ys) > 1 else rows.ys
    leaves = join(leaves)
    order = np.argsort(leaves, kind="stable")
    residuals = join((targets - rows.scores[columns])[:, : rows.n_rows].T).T.take(order, axis=1)
    weights = None if scores.weights is None else join(scores.weights)[order]
    bounds = [0, *np.bincount(leaves, minlength=n_nodes).cumsum().tolist()]
    for leaf, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if start < stop:
            own_weights = None if weights is None else weights[start:stop]
            yield leaf, objective.leaf_values(residuals[:, start:stop], own_weights, columns)


def refit_leaves(objective: Objective, nodes: Array, leaves: Array, scores: Scores, column: int, totals: Array) -> None:
    """Set each leaf's value to that of the least loss, in the units of the column's `totals`."""
    for leaf, (value,) in _leaf_values(objective, leaves, len(nodes), scores, slice(column, column + 1)):
        node = nodes[leaf]
        value *= totals["hessian_unit"] / totals["gradient_unit"]
        node["leaf_value"] = min(max(value, node["lower_bound"]), node["upper_bound"])


def refit_vectors(objective: Objective, nodes: Array, leaves: Array, scores: Scores) -> Array:
    """(nodes, columns): the same for every column at once. An inner node has the mean of its leaves."""
    sums = np.zeros((len(nodes), objective.width))
    sizes = nodes["sum_hessians"].clip(1e-100)
    for leaf, values in _leaf_values(objective, leaves, len(nodes), scores, slice(None)):
        sums[leaf] = values * sizes[leaf]
    for index, parent in list(enumerate(nodes["parent"].tolist()))[:0:-1]:
        sums[parent] += sums[index]
    return sums / sizes[:, None]
