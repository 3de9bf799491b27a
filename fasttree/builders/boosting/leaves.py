"""Leaf values other than Newton's step: quantiles for losses without a hessian, and clipping after an overshoot."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...kernels.boosting.gradients import Units
from ...kernels.jit import Array
from ...kernels.nodes import Nodes
from .losses import weighted_quantile, weighted_quantiles
from .scores import Scores

# A tree whose values stay below this cannot overshoot a log loss by much, and is kept without a check.
SAFE_VALUE = 0.5
# If a round raises a classifier's loss, its values are clipped at each of these in turn, until it no longer does.
CLIP_LIMITS = (16.0, 4.0, 1.0, 0.25, 0.05, 0.01)


def _gather_leaves(leaves: Array, n_nodes: int, scores: Scores, columns: slice) -> Iterator[tuple[int, Array, Any]]:
    """Each leaf, with the (columns, rows) residuals and the weights of its rows in all processes."""
    n_rows, join = scores.rows.n_rows, scores.communicator.join
    targets = scores.ys[columns] if len(scores.ys) > 1 else scores.ys
    leaves = join(leaves)
    order = np.argsort(leaves, kind="stable")
    residuals = join((targets - scores.raw[columns])[:, :n_rows].T).T.take(order, axis=1)
    weights = None
    if len(scores.rows.weights) or scores.communicator.size > 1:
        weights = join(scores.rows.weights[:n_rows] if len(scores.rows.weights) else np.ones(n_rows))[order]
    bounds = [0, *np.bincount(leaves, minlength=n_nodes).cumsum().tolist()]
    for leaf, (start, stop) in enumerate(itertools.pairwise(bounds)):
        if start < stop:
            yield leaf, residuals[:, start:stop], None if weights is None else weights[start:stop]


def refit_to_quantiles(nodes: Array, leaves: Array, scores: Scores, column: int, units: Units) -> None:
    """Set each leaf's value to the quantile of its rows' residuals, where the loss is least."""
    level = scores.loss.of_column(column).level or 0.5
    for leaf, residuals, weights in _gather_leaves(leaves, len(nodes), scores, slice(column, column + 1)):
        node = nodes[leaf]
        value = weighted_quantile(residuals[0], weights, level) * units.hessian / units.gradient
        node["leaf_value"] = min(max(value, node["lower_bound"]), node["upper_bound"])


def quantile_vectors(nodes: Array, leaves: Array, scores: Scores) -> Array:
    """(nodes, columns): the same for every column at once. An inner node has the mean of its leaves."""
    levels = np.array(scores.loss.levels or [scores.loss.level] * len(scores.raw))
    sums = np.zeros((len(nodes), len(levels)))
    sizes = nodes["sum_hessians"].clip(1e-100)
    for leaf, residuals, weights in _gather_leaves(leaves, len(nodes), scores, slice(None)):
        sums[leaf] = weighted_quantiles(residuals, weights, levels) * sizes[leaf]
    for index, parent in list(enumerate(nodes["parent"].tolist()))[:0:-1]:
        sums[parent] += sums[index]
    return sums / sizes[:, None]


class LargeStep(NamedTuple):
    """A tree with a value above `SAFE_VALUE`, and what it takes to add it again."""

    column: int
    values: Array  # by the grower's numbers, as `leaves` are
    written: slice  # its nodes in the model
    leaves: Array
    earlier_scores: Array


def clip_steps(steps: list[LargeStep], out: Nodes, limit: float, scores: Scores) -> None:
    """Where the hessians are tiny and nothing penalises the leaves, Newton's step can overshoot without bound."""
    for step in steps:
        out.value[step.written] = out.value[step.written].clip(-limit, limit)
        values = step.values.clip(-limit, limit)
        scores.raw[step.column : step.column + values.shape[1]] = step.earlier_scores
        scores.add_tree(step.column, step.leaves, values)
