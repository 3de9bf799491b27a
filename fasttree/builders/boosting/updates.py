"""Adding trees to scores, and adding them again with smaller values after a round has overshot."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.boosting.updates import Undo, add_tree
from ...kernels.jit import Array, Threads
from ...kernels.jit.programs import Line
from .scores import Scores

# If a round raises the training loss, its values are clipped at each of these in turn, until it no longer does.
CLIP_LIMITS = (16.0, 4.0, 1.0, 0.25, 0.05, 0.01)


class Updates:
    """`values` is (trees of a round, nodes, k), by the grower's numbers."""

    def __init__(self, scores: Scores, values: Array, leaf_type: np.dtype, safe_value: float) -> None:
        self.scores = scores
        self.values = values
        n_rows = scores.rows.n_rows * (safe_value < math.inf)  # Unused pages cost nothing.
        self.undo = Undo(
            safe_value=safe_value,
            is_saved=np.zeros(len(values), np.int64),
            scores=np.empty((len(scores.rows.scores), n_rows)),
            leaves=np.empty((len(values), n_rows), leaf_type),
        )

    def line(self, threads: Threads, counts: Array, leaves: Array) -> Line:
        """It adds the tree of a grower, given that grower's `counts` and the rows' leaves."""
        rows = self.scores.rows
        return Line(add_tree.bind(threads, counts, leaves[: rows.n_rows], self.values, rows.scores, self.undo))

    def add_clipped(self, tree: int, limit: float) -> None:
        """Where the hessians are tiny and nothing penalises the leaves, Newton's step can overshoot without bound."""
        columns = slice(tree, tree + self.values.shape[2])
        steps = self.values[tree][self.undo.leaves[tree]].clip(-limit, limit)
        self.scores.raw[:, columns] = self.undo.scores[columns].T + steps
