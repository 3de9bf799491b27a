"""Rows with their raw scores: the training rows, or an evaluation set."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...data.binning import bin_like
from ...data.communicator import LOCAL, Communicator
from ...data.sparse import SparseMatrix
from ...data.tables import as_matrix
from ...kernels.binning.edges import MAX_BINS
from ...kernels.boosting.assembly import Undo, add_tree
from ...kernels.boosting.gradients import ROUND, SUM_BLOCK, Schedule, ScoredRows
from ...kernels.boosting.metrics import measure
from ...kernels.jit import SERIAL, Array, BoundStep, Threads
from ...kernels.jit.bits import BYTE_BLOCK
from ...kernels.jit.simd import LANES
from ...kernels.matrix import Matrix
from ...kernels.predict.traversal import SumValues
from ...model.fitted import Model
from ...model.predictor import Predictor, walk_table
from ...model.trees import Trees
from ..categories import Encoding
from ..examples import Examples, Target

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
    largest = max(communicator.allgather(float(weights.max(initial=0))))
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
            total_weight=float(communicator.allreduce_sum(np.array([float(own_weight)]))[0]),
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
            return self.communicator.allreduce_sum(out).item()

        return mean


class Updates:
    """Adds trees to scores, and can add them again with smaller values after a round has overshot.

    `values` is (trees of a round, nodes, k), by the grower's numbers.
    """

    def __init__(self, scores: Scores, values: Array, leaf_type: np.dtype, overshoot_threshold: float) -> None:
        self.scores = scores
        self.values = values
        n_rows = scores.rows.n_rows * (overshoot_threshold < math.inf)  # Unused pages cost nothing.
        self.undo = Undo(
            overshoot_threshold=overshoot_threshold,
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


class EvalSet:
    """The rows are binned as the training rows are, and then `bins` holds them. Sparse and exact fits walk floats."""

    def __init__(self, threads: Threads, held_out: Examples, start: Model, encoding: Encoding) -> None:
        table, target = held_out
        self.start = start
        self.table = table.in_memory() if len(start.trees) else table
        raw = np.empty((table.shape[0], start.width))
        raw[:] = start.base if target.offsets is None else target.offsets
        self.scores = Scores(threads, target, raw)
        self.features = encoding.apply(self.table)
        self.bins: Matrix | None = None
        binned = encoding.binned
        lacks_missing_bin = binned.features["n_bins"].max() > MAX_BINS  # Bytes can take all 256.
        if binned.is_exact or isinstance(binned.matrix, SparseMatrix) or lacks_missing_bin:
            self.features = self.features.in_memory()
        else:
            by_column = np.zeros((self.features.shape[1], max(BYTE_BLOCK, len(raw))), np.uint8)
            by_column[:, : len(raw)] = bin_like(threads, self.features, binned).T
            self.bins = Matrix(as_matrix(by_column).cells, row_step=1, column_step=by_column.shape[1])

    def replay(self, measures: Sequence[Measure]) -> Array:
        """(rounds, measures): add the rounds of the model that is continued, and measure after each."""
        raw, found = self.scores.raw.copy(), np.empty((self.start.n_rounds, len(measures)))
        for values, trees in zip(found, self.start.rounds() if measures else [self.start.trees], strict=False):
            Predictor(trees, self.start.schema).add_values(self.table, 1, raw)
            self.scores.raw[:] = raw
            values[:] = [measure() for measure in measures]
        return found

    def walk(self, trees: Trees) -> None:
        """Add a round's trees, as they were grown, to the scores of rows that have no bins."""
        raw = self.scores.raw.copy()
        walk_table(self.scores.threads, trees, self.features, lambda rows: SumValues(trees.values, raw[rows]))
        self.scores.raw[:] = raw
