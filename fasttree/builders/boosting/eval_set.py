"""Held-out rows: their scores after each round, and their metrics there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...data.binning import bin_like
from ...data.sparse import SparseMatrix
from ...data.tables import as_matrix
from ...kernels.binning.edges import MAX_BINS
from ...kernels.jit import Array, Threads
from ...kernels.jit.byte_blocks import BYTE_BLOCK
from ...kernels.jit.programs import Line, run_once
from ...kernels.matrix import Matrix
from ...kernels.predict.traversal import SumValues
from ...model.fitted import Model
from ...model.predictor import Predictor, walk_table
from ...model.trees import Trees
from ..categories.encoding import Encoding
from ..examples import Examples
from .metrics import Metric
from .objectives.base import Objective
from .scores import Scores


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

    def measure(self, objective: Objective, metrics: Sequence[Metric], out: Array) -> list[Line]:
        """Lines that write each metric to its cell of `out`."""
        return [
            line for k, metric in enumerate(metrics) for line in metric.lines(self.scores, objective, out[k : k + 1])
        ]

    def replay(self, lines: list[Line], out: Array) -> Array:
        """(rounds, metrics): add the rounds of the model that is continued, and run `lines` after each."""
        raw, found = self.scores.raw.copy(), np.empty((self.start.n_rounds, len(out)))
        for line, trees in zip(found, self.start.rounds(), strict=True):
            Predictor(trees, self.start.schema).add_values(self.table, 1, raw)
            self.scores.raw[:] = raw
            run_once(lines)
            line[:] = out
        return found

    def walk(self, trees: Trees) -> None:
        """Add a round's trees, as they were grown, to the scores of rows that have no bins."""
        raw = self.scores.raw.copy()
        walk_table(self.scores.threads, trees, self.features, lambda rows: SumValues(trees.values, raw[rows]))
        self.scores.raw[:] = raw
