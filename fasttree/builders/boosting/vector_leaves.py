"""What a round adds where one tree serves all columns. `kernels.boosting.vector_leaves` describes the method."""

from __future__ import annotations

import numpy as np

from ...kernels.boosting.losses import GivenDerivatives
from ...kernels.boosting.rounding import exact_step
from ...kernels.boosting.schedule import BLOCK_ROUNDS, Schedule
from ...kernels.boosting.vector_leaves import ColumnSums, Projection, project_gradients, set_vectors, sum_columns
from ...kernels.jit import Array
from ...kernels.jit.programs import Line
from .grower import TreeGrower
from .leaves import refit_values
from .objectives.base import Gradients, Objective
from .scores import Scores


class VectorLeaves:
    def __init__(self, scores: Scores, objective: Objective, gradients: Gradients, schedule: Schedule) -> None:
        self.scores = scores
        self.objective = objective
        self.gradients = gradients
        self.schedule = schedule
        self.block = -1  # of rounds, that the directions are for
        self.projection = Projection(
            directions=np.empty((BLOCK_ROUNDS, objective.width)),
            along=GivenDerivatives(*np.empty((2, 1, scores.n_padded))),
            weighted=GivenDerivatives(*np.empty((2, objective.width, scores.n_padded))),
        )

    def draw_directions(self, block: int) -> None:
        if block != self.block:
            normals = np.random.default_rng([int(self.schedule.seed), block]).standard_normal(
                (BLOCK_ROUNDS, self.objective.width)
            )
            self.projection.directions[:] = self.objective.directions(normals)
            self.block = block

    def projecting(self) -> Line:
        """The line that writes `projection.along`, for the tree to grow on."""
        loss = self.gradients.loss if self.gradients.joint_loss is None else self.gradients.joint_loss
        return Line(project_gradients.bind(self.scores.threads, loss, self.scores.rows, self.schedule, self.projection))

    def valuing(self, grower: TreeGrower, out: Array) -> list[Line]:
        """The lines that write a grown tree's (nodes, columns) values."""
        scores, tree = self.scores, grower.tree

        def refit(_: int) -> None:
            steps = refit_values(self.objective, grower, scores, slice(None))
            out[: len(steps)] = self.schedule.now["learning_rate"] * steps

        if self.objective.leaf_values:
            return [Line(refit)]
        bound = self.gradients.bound
        columns = ColumnSums(
            steps=np.full((out.shape[1], 2), exact_step((bound or 0) * scores.rows.total_weight)),
            sums=np.empty((out.shape[1], 2 * len(out))),
        )

        def choose_steps(_: int) -> None:
            totals = np.column_stack([np.abs(array).sum(axis=1) for array in self.projection.weighted])
            columns.steps[:] = np.vectorize(exact_step)(scores.communicator.add(totals))

        def add_across_ranks(_: int) -> None:
            used = columns.sums[:, : 2 * len(grower.nodes)]
            used[:] = scores.communicator.add(used.copy())

        weighted, leaves = self.projection.weighted, tree.rows.leaves
        return [
            *([] if bound else [Line(choose_steps)]),
            Line(sum_columns.bind(scores.threads, weighted, leaves, tree.counts, tree.nodes, columns)),
            *([Line(add_across_ranks)] if scores.communicator.size > 1 else []),
            Line(set_vectors.bind(columns, grower.penalties, tree.counts, self.schedule.now, out)),
        ]
