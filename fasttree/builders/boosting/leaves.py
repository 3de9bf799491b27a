"""Leaf values other than Newton's step: quantiles for losses without a hessian, and clipping after an overshoot."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...kernels.boosting.gradients import Units
from ...kernels.jit import Array
from ...kernels.nodes import FIRST_NODE, Nodes
from .losses import weighted_quantile
from .scores import Scores

# A tree whose values stay below this cannot overshoot a log loss by much, and is kept without a check.
SAFE_VALUE = 0.5
# If a round raises a classifier's loss, its values are clipped at each of these in turn, until it no longer does.
CLIP_LIMITS = (16.0, 4.0, 1.0, 0.25, 0.05, 0.01)


def refit_to_quantiles(nodes: Array, leaves: Array, scores: Scores, units: Units) -> None:
    """Set each leaf's value to the quantile of its rows' residuals, where the loss is least."""
    n_rows, join = scores.rows.n_rows, scores.communicator.join
    leaves = join(leaves)
    residuals = join(scores.rows.y[:n_rows] - scores.raw[0, :n_rows])
    weights = None
    if len(scores.rows.weights) or scores.communicator.size > 1:
        weights = join(scores.rows.weights[:n_rows] if len(scores.rows.weights) else np.ones(n_rows))
    order = np.argsort(leaves, kind="stable")
    ends = np.bincount(leaves, minlength=len(nodes)).cumsum()
    for node, rows in zip(nodes, np.split(order, ends[:-1]), strict=True):
        if len(rows):
            value = weighted_quantile(
                residuals[rows], None if weights is None else weights[rows], scores.loss.level or 0.5
            )
            node["leaf_value"] = min(
                max(value * units.hessian / units.gradient, node["lower_bound"]), node["upper_bound"]
            )


class LargeStep(NamedTuple):
    """A tree with a value above `SAFE_VALUE`, and what it takes to add it again."""

    column: int
    tree: int
    leaves: Array
    earlier_scores: Array


def clip_steps(steps: list[LargeStep], out: Nodes, starts: Array, limit: float, scores: Scores) -> None:
    """Where the hessians are tiny and nothing penalises the leaves, Newton's step can overshoot without bound."""
    for step in steps:
        values = out.value[starts[step.tree, FIRST_NODE] : starts[step.tree + 1, FIRST_NODE]]
        np.clip(values, -limit, limit, out=values)
        scores.raw[step.column : step.column + values.shape[1]] = step.earlier_scores
        scores.add_tree(step.column, step.leaves, values)
