"""Held-out rows: their scores after each round, and how trees reach them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...data.binning import bin_like
from ...data.sparse import SparseMatrix
from ...data.tables import as_matrix
from ...kernels.binning.edges import MAX_BINS
from ...kernels.jit import Array, Threads
from ...kernels.jit.byte_blocks import BYTE_BLOCK
from ...kernels.matrix import Matrix
from ...kernels.predict.traversal import SumValues
from ...model.fitted import Model
from ...model.predictor import Predictor, walk_table
from ...model.trees import Trees
from ..categories.encoding import Encoding
from ..examples import Examples
from .scores import Measure, Scores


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
        for values, trees in zip(found, self.start.rounds(), strict=True):
            Predictor(trees, self.start.schema).add_values(self.table, 1, raw)
            self.scores.raw[:] = raw
            values[:] = [measure() for measure in measures]
        return found

    def walk(self, trees: Trees) -> None:
        """Add a round's trees, as they were grown, to the scores of rows that have no bins."""
        raw = self.scores.raw.copy()
        walk_table(self.scores.threads, trees, self.features, lambda rows: SumValues(trees.values, raw[rows]))
        self.scores.raw[:] = raw
