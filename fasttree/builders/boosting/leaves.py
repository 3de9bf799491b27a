"""Leaf values that do not come from the histograms: those refitted to each leaf's residuals, and vector leaves."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ...kernels.boosting.gradients import Schedule
from ...kernels.boosting.losses import GivenDerivatives
from ...kernels.boosting.precision import LEAF_PRECISION
from ...kernels.boosting.scoring import exact_step
from ...kernels.boosting.state import NONE
from ...kernels.boosting.summing import WHOLE
from ...kernels.boosting.vector_leaves import (
    BLOCK_ROUNDS,
    ColumnSums,
    Projection,
    project_gradients,
    set_vectors,
    sum_columns,
)
from ...kernels.jit import Array
from .grower import TreeGrower
from .objectives.base import Gradients, Objective
from .scores import Scores


def values_by_leaf(
    objective: Objective, leaves: Array, n_nodes: int, scores: Scores, columns: slice
) -> Iterator[tuple[int, Array]]:
    """Each leaf with its (columns,) values, from its rows in all processes."""
    assert objective.leaf_values is not None
    rows, join = scores.rows, scores.communicator.allgather_rows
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
    for leaf, own in values_by_leaf(objective, grower.tree.rows.leaves, len(nodes), scores, columns):
        values[leaf] = own.clip(-limit, limit)
    average_upwards(nodes["left"], nodes["sum_hessians"], values)
    if directions is not None:  # The grower's bounds are on Newton's steps, which have another unit.
        keep_directions(nodes["left"], nodes["feature"], directions, values[:, 0])
        average_upwards(nodes["left"], nodes["sum_hessians"], values)
    return values


def average_upwards(lefts: Array, weights: Array, values: Array) -> None:
    """Give each inner node the mean of its two children's values."""
    sizes = weights.clip(1e-100).tolist()
    for index, left in reversed([*enumerate(lefts.tolist())]):
        if left != NONE:
            share = sizes[left] / (sizes[left] + sizes[left + 1])
            values[index] = share * values[left] + (1 - share) * values[left + 1]


def keep_directions(lefts: Array, features: Array, directions: Array, values: Array) -> None:
    """Clip the values to bounds that are found from the root down, so that they obey the monotonic constraints."""
    bounds = np.tile([-np.inf, np.inf], (len(lefts), 1))
    for index, (left, feature) in enumerate(zip(lefts.tolist(), features.tolist(), strict=True)):
        values[index] = values[index].clip(*bounds[index])
        if left != NONE:
            bounds[left : left + 2] = bounds[index]
            if directions[feature]:
                low, high = (left, left + 1) if directions[feature] > 0 else (left + 1, left)
                middle = (values[low] + values[high]) / 2 if values[low] <= values[high] else values[index]
                bounds[low, 1] = bounds[high, 0] = middle.clip(*bounds[index])


class VectorLeaves:
    """One tree for all columns of scores. `kernels.boosting.vector_leaves` describes the method.

    `out` takes each tree's (nodes, columns) values.
    """

    def __init__(
        self,
        grower: TreeGrower,
        scores: Scores,
        objective: Objective,
        gradients: Gradients,
        schedule: Schedule,
        out: Array,
    ) -> None:
        self.grower = grower
        self.scores = scores
        self.objective = objective
        self.schedule = schedule
        self.out = out
        self.block = -1  # the block of rounds that the directions are for
        self.projection = Projection(
            directions=np.empty((BLOCK_ROUNDS, objective.width)),
            along=GivenDerivatives(*np.empty((2, 1, scores.n_padded))),
            weighted=GivenDerivatives(*np.empty((2, objective.width, scores.n_padded))),
        )
        loss = gradients.loss if gradients.joint_loss is None else gradients.joint_loss
        self.projecting = project_gradients.bind(scores.threads, loss, scores.rows, schedule, self.projection)
        if objective.leaf_values:
            return
        self.fixed_step = gradients.bound and exact_step(gradients.bound * scores.rows.total_weight)
        self.reg_lambda = grower.penalties.reg_lambda
        self.columns = ColumnSums(np.empty((objective.width, 2)), np.empty((objective.width, 2 * len(out))))
        tree, weighted = grower.tree, self.projection.weighted
        self.summing = sum_columns.bind(
            scores.threads, weighted, tree.rows.leaves, tree.counts, tree.nodes, self.columns
        )
        self.stepping = set_vectors.bind(self.columns, grower.penalties, tree.counts, schedule.now, out)

    def project(self) -> None:
        """Write the derivatives along this round's direction to `projection.along`, for the tree to grow on."""
        block = int(self.schedule.now["number"][0]) // BLOCK_ROUNDS
        if block != self.block:
            rng = np.random.default_rng([int(self.schedule.seed), block])
            self.projection.directions[:] = self.objective.directions(
                rng.standard_normal((BLOCK_ROUNDS, self.objective.width))
            )
            self.block = block
        self.projecting()

    def set_values(self) -> None:
        """Give each node of the grown tree its value in every column."""
        if self.objective.leaf_values:
            steps = refit_values(self.objective, self.grower, self.scores, slice(None))
            self.out[: len(steps)] = self.schedule.now["learning_rate"] * steps
            return
        weighted = self.projection.weighted
        sums = self._sum_columns(self.fixed_step or self._exact_steps(weighted)).copy()
        n_rows = self.grower.nodes["n_rows"]
        if (n_rows * self.columns.steps[:, 1:] > LEAF_PRECISION * (sums[:, 1::2] + self.reg_lambda)).any():
            for array, steps in zip(weighted, self.columns.steps.T * WHOLE, strict=True):
                array -= array + steps[:, None] - steps[:, None]  # what the rounding has left over
            self._sum_columns(self.columns.steps * exact_step(float(self.grower.n_rows)))[:] += sums
        self.stepping()

    def _exact_steps(self, weighted: GivenDerivatives) -> Array:
        totals = np.column_stack([np.abs(array).sum(axis=1) for array in weighted])
        return np.vectorize(exact_step)(self.scores.communicator.allreduce_sum(totals))

    def _sum_columns(self, steps: Array | float) -> Array:
        """(columns, 2 × nodes): a view of the nodes' sums of the derivatives, rounded to multiples of `steps`."""
        self.columns.steps[:] = steps
        self.summing()
        used = self.columns.sums[:, : 2 * len(self.grower.nodes)]
        if self.scores.communicator.size > 1:
            used[:] = self.scores.communicator.allreduce_sum(used.copy())
        return used
