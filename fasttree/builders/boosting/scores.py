"""Rows with their raw scores: the training rows, or an evaluation set."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...data.communicator import LOCAL, Communicator
from ...kernels.boosting.gradients import SUM_BLOCK, ScoredRows
from ...kernels.boosting.metrics import measure
from ...kernels.boosting.schedule import ROUND, Schedule
from ...kernels.boosting.updates import Undo, add_tree
from ...kernels.jit import SERIAL, Array, BoundStep, Threads
from ...kernels.jit.simd import LANES
from ..examples import Target

Measure: TypeAlias = Callable[[], float]  # a loss or a metric that is bound to scores, and gives its present value


def padded(array: Array) -> Array:
    """A copy whose last axis is filled up with zeros to whole SIMD vectors."""
    out = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANES), array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def weight_unit(weights: Array | None, communicator: Communicator) -> float:
    """A power of two to divide the weights by, so that their products neither vanish nor overflow. Usually 1."""
    if weights is None:
        return 1.0
    largest = max(communicator.gather(float(weights.max(initial=0))))
    return 1.0 if 1e-6 < largest < 1e6 else math.ldexp(1, math.frexp(largest)[1])


def new_schedule(seed: int = 0, share: float = 1.0, frequency: int = 1, numbers: Array | None = None) -> Schedule:
    """`seed` may have any size. `numbers` are those of the rows, if other processes have some too."""
    bits = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    numbers = np.empty(0, np.int64) if numbers is None else padded(numbers)
    return Schedule(np.zeros(1, ROUND), bits, share, frequency, numbers)


class Scores:
    def __init__(self, threads: Threads, target: Target, raw: Array, communicator: Communicator = LOCAL) -> None:
        """`raw` is (rows, columns), with a column for each class, target or quantile."""
        n_rows = len(target.values)
        self.threads = threads if n_rows > SUM_BLOCK else SERIAL
        self.target = target
        self.communicator = communicator
        self.weight_unit = weight_unit(target.weights, communicator)
        weights = np.empty(0) if target.weights is None else padded(target.weights / self.weight_unit)
        own_weight = n_rows if target.weights is None else weights.sum()
        self.rows = ScoredRows(
            n_rows=n_rows,
            scores=padded(raw.T),
            ys=padded(
                np.atleast_2d(target.values.astype(np.uint16, copy=False) if target.n_classes else target.values.T)
            ),
            weights=weights,
            total_weight=float(communicator.add(np.array([float(own_weight)]))[0]),
        )
        self.raw = self.rows.scores[:, :n_rows].T  # a view, in the shape that it came in
        self.weights = None if target.weights is None else weights[:n_rows]  # divided by their unit
        self.n_padded = self.rows.scores.shape[1]
        self.n_blocks = -(-n_rows // SUM_BLOCK)

    def mean_of(self, metric: Any, takes_root: bool = False) -> Measure:
        """Bind the mean, over all processes' rows, of a struct of `kernels.boosting.metrics`."""
        out = np.empty(1)
        step = measure.bind(self.threads, metric, self.rows, np.empty(self.n_blocks), takes_root, out)

        def mean() -> float:
            step()
            return self.communicator.add(out).item()

        return mean


class Updates:
    """Adds trees to scores, and can add them again with smaller values after a round has overshot.

    `values` is (trees of a round, nodes, k), by the grower's numbers.
    """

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

    def bind(self, threads: Threads, counts: Array, leaves: Array) -> BoundStep:
        """The step that adds the tree of a grower, given that grower's `counts` and the rows' leaves."""
        rows = self.scores.rows
        return add_tree.bind(threads, counts, leaves[: rows.n_rows], self.values, rows.scores, self.undo)

    def add_clipped(self, tree: int, limit: float) -> None:
        """Undo a tree of the last round, and add it again with its values clipped."""
        columns = slice(tree, tree + self.values.shape[2])
        steps = self.values[tree][self.undo.leaves[tree]].clip(-limit, limit)
        self.scores.raw[:, columns] = self.undo.scores[columns].T + steps
