"""The binned table that the growers read, in both memory orders."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, allocating, choose, inline, kernel, parallel_for
from ..jit.bits import TILE, transpose_tile
from ..matrix import Matrix
from ..sparse import CompressedMatrix
from .assign import BLOCK_ROWS
from .edges import midpoint

# A node with more than this share of the rows reads the column-major bins, and a smaller one the row-major.
COLUMN_MAJOR_SHARE = 1 / 24

FEATURE = np.dtype(
    [
        ("first", np.int64),  # where its bins start in `Bins.values` and `Bins.edges`
        ("n_bins", np.int64),  # Values have the bins below this number, and a missing value has this one.
        ("has_missing", np.bool_),
        ("is_categorical", np.bool_),
        ("is_lossy", np.bool_),  # Some bin holds several values, so thresholds must be bin edges.
    ],
    align=True,
)


@allocating
def describe_features(first: Array, n_bins: Array, has_missing: Array, is_lossy: Array) -> Array:
    """A FEATURE for each column, all numeric."""
    features = np.zeros(len(first), FEATURE)
    features["first"][:] = first
    features["n_bins"][:] = n_bins
    features["has_missing"][:] = has_missing
    features["is_lossy"][:] = is_lossy
    return features


class SparseBins(NamedTuple):
    """The cells that are not in their feature's default bin."""

    by_row: CompressedMatrix  # Boosting leaves this empty.
    by_column: CompressedMatrix  # ordered by bin
    default_bins: Array  # (features,)
    dense_columns: Array  # (features,): the column of the dense matrices that holds a feature instead, or -1


class AllDense(NamedTuple):
    """Stands in for `SparseBins`."""


@inline
def upper_edge(column: Record, bin_index: int, values: Array, edges: Array) -> float:
    """`edges` may end early. The features past its end have a bin for each value, and their edges lie midway."""
    at = column.first + bin_index
    if at < len(edges):
        return edges[at]
    return midpoint(values[at], values[at + 1]) if bin_index + 1 < column.n_bins else np.inf


class Bins(NamedTuple):
    """The training table as uint8 bins. In exact mode each distinct value has a bin, its rank, which may be uint32."""

    by_row: Matrix  # (rows, features)
    by_column: Matrix  # the same bins; where memory is short, the very same matrix
    n_rows: int
    features: Array  # (features,) FEATURE
    values: Array  # values[first + bin]: the bin's only value, or its centre
    edges: Array  # edges[first + bin]: the bin's upper edge; empty in exact mode
    sparse: Any  # SparseBins or AllDense

    @inline
    def edge(self, feature: int, bin_index: int) -> float:
        return upper_edge(self.features[feature], bin_index, self.values, self.edges)

    @inline
    def layout_for(self, n_rows: int) -> Matrix:
        return self.by_column if n_rows > COLUMN_MAJOR_SHARE * self.n_rows else self.by_row

    @inline
    def last_bin_within(self, feature: int, low: int, high: int, bound: float) -> int:
        """The last bin from `low` to `high - 1` whose value is at most `bound`, or else `low`."""
        first = self.features[feature].first
        while high - low > 1:
            middle = (low + high) >> 1
            is_within = self.values[first + middle] <= bound
            low = choose(is_within, middle, low)
            high = choose(is_within, high, middle)
        return low

    @inline
    def threshold_between(self, feature: int, low: int, high: int) -> float:
        """The threshold for a cut whose nearest rows are in the bins `low` and `high`."""
        column = self.features[feature]
        if high >= column.n_bins:
            return np.inf  # Only missing values go right.
        middle = midpoint(self.values[column.first + low], self.values[column.first + high])
        if not column.is_lossy:
            return middle
        return self.edge(feature, self.last_bin_within(feature, low, high, middle))


@inline
def transpose_rows(source: Matrix, first: int, n_rows: int, n_columns: int, target: Array, stride: int) -> None:
    """`target[column * stride + i] = source[first + i, column]` for bytes, with i below `n_rows`."""
    if source.column_step != 1 or min(n_rows, n_columns) < TILE:
        for column in range(n_columns):
            for row in range(n_rows):
                target[column * stride + row] = source.at(first + row, column)
        return
    for column in range(0, n_columns, TILE):
        for row in range(0, n_rows, TILE):
            i = min(row, n_rows - TILE)  # The last tiles overlap those before them.
            j = min(column, n_columns - TILE)
            transpose_tile(
                source.cells, (first + i) * source.row_step + j, source.row_step, target, j * stride + i, stride
            )


@inline
def _transpose_block(block: int, worker: int, source: Matrix, n_rows: int, target: Array) -> None:
    first = block * BLOCK_ROWS
    transpose_rows(source, first, min(BLOCK_ROWS, n_rows - first), len(target) // n_rows, target[first:], n_rows)


@kernel
def transpose(threads: Threads, source: Matrix, n_rows: int, target: Array) -> None:
    """Write the (n_rows, columns) bytes of `source` to the flat `target`, column after column."""
    parallel_for(threads, -(-n_rows // BLOCK_ROWS), _transpose_block, (source, n_rows, target))
