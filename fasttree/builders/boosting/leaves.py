"""Leaf values other than Newton's step, for objectives that find them from each leaf's residuals."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...kernels.boosting.state import NONE
from ...kernels.jit import Array
from .grower import TreeGrower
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
    weights = None if (own := objective.leaf_weights(scores)) is None else join(own)[order]
    bounds = [0, *np.bincount(leaves, minlength=n_nodes).cumsum().tolist()]
    for leaf, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if start < stop:
            own_weights = None if weights is None else weights[start:stop]
            yield leaf, objective.leaf_values(residuals[:, start:stop], own_weights, columns)


def refit_values(objective: Objective, grower: TreeGrower, scores: Scores, columns: slice) -> Array:
    """(nodes, columns): each leaf's value of the least loss that the limits allow. An inner node has their mean."""
    nodes, limit, directions = grower.nodes, grower.params.max_delta_step, grower.params.directions
    values = np.zeros((len(nodes), len(range(objective.width)[columns])))
    for leaf, own in _leaf_values(objective, grower.tree.rows.leaves, len(nodes), scores, columns):
        values[leaf] = own.clip(-limit, limit)
    _average_upwards(nodes, values)
    if directions is not None:
        _keep_directions(nodes, directions, values[:, 0])
        _average_upwards(nodes, values)
    return values


def _average_upwards(nodes: Array, values: Array) -> None:
    sizes = nodes["sum_hessians"].clip(1e-100).tolist()
    for index, left in reversed([*enumerate(nodes["left"].tolist())]):
        if left != NONE:
            share = sizes[left] / (sizes[left] + sizes[left + 1])
            values[index] = share * values[left] + (1 - share) * values[left + 1]


def _keep_directions(nodes: Array, directions: Array, values: Array) -> None:
    """The grower's bounds are on Newton's steps, which have another unit. So these are found from the root down."""
    bounds = np.tile([-np.inf, np.inf], (len(nodes), 1))
    for index, (left, feature) in enumerate(nodes[["left", "feature"]].tolist()):
        values[index] = values[index].clip(*bounds[index])
        if left != NONE:
            bounds[left : left + 2] = bounds[index]
            if directions[feature]:
                low, high = (left, left + 1) if directions[feature] > 0 else (left + 1, left)
                middle = (values[low] + values[high]) / 2 if values[low] <= values[high] else values[index]
                bounds[low, 1] = bounds[high, 0] = middle.clip(*bounds[index])
