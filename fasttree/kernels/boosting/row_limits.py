"""`min_samples_leaf`, from the histograms of row counts. A `histogram` here is one group's, with both its parts."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, inline
from ..jit.simd import Vector, load_pairs, splat, where
from ..vector_math import absolute
from .summing import BIN_SIZE, HESSIAN


class NoRowLimit(NamedTuple):
    """Rows are not counted, and any number will do."""

    @inline
    def allowed_cuts(self, histogram: Array, n_cuts: Vector, missing_left: int) -> tuple[Vector, Vector]:
        return splat(0.0), n_cuts

    @inline
    def count_rows(self, histogram: Array, lane: int, bin_index: int) -> float:
        return 0.0

    @inline
    def allows(self, n_left: float, n_right: float) -> bool:
        return True


class RowLimit(NamedTuple):
    min_rows: float

    @inline
    def allowed_cuts(self, histogram: Array, n_cuts: Vector, missing_left: int) -> tuple[Vector, Vector]:
        """For eight features, the first cut that leaves enough rows on both sides, and the one after the last."""
        counts = histogram[len(histogram) // 2 :]
        n_rows = n_missing = first = stop = splat(0.0)
        for bin_index in range(len(counts) // BIN_SIZE):
            _, in_bin = load_pairs(counts, bin_index * BIN_SIZE)
            n_rows += in_bin
            n_missing += where(absolute(n_cuts - bin_index) < 0.5, in_bin, 0.0)
        n_left = n_missing * missing_left
        for bin_index in range(len(counts) // BIN_SIZE):
            _, in_bin = load_pairs(counts, bin_index * BIN_SIZE)
            n_left += in_bin
            first += where(n_left < self.min_rows, 1.0, 0.0)
            stop += where((n_rows - n_left >= self.min_rows) & (n_cuts > bin_index), 1.0, 0.0)
        return first, stop

    @inline
    def count_rows(self, histogram: Array, lane: int, bin_index: int) -> float:
        return histogram[len(histogram) // 2 + bin_index * BIN_SIZE + 2 * lane + HESSIAN]

    @inline
    def allows(self, n_left: float, n_right: float) -> bool:
        return min(n_left, n_right) >= self.min_rows
