"""Turning numbers into bin codes, and the binned table that growers read."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from .compiler import Array, kernel, step
from .ladder import FAN, climb
from .machine import TILE, choose, transpose_tile
from .parallel import Team, parallel_for

MAX_BINS = 255  # with one more code for gaps, a byte
LADDER = FAN + FAN * FAN  # the size of a feature's ladder of edges
# Rows binned at a time: the block's input must stay in the cache while its columns are read in turn.
BLOCK_ROWS = 256
# A node with more than this share of the rows reads the column-major codes, a smaller one the row-major.
COLUMN_MAJOR_SHARE = 1 / 24

# A feature's values have the codes below `n_codes`; a gap has the code `n_codes`.
FEATURE = np.dtype(
    [
        ("first", np.int64),
        ("n_codes", np.int64),
        ("has_gaps", np.bool_),
        ("is_categorical", np.bool_),
        ("is_lossy", np.bool_),  # some bin holds several values, so thresholds must be bin edges
    ],
    align=True,
)


class Matrix(NamedTuple):
    """A 2-D array of either memory order, as one type."""

    cells: Array
    row_step: int
    column_step: int

    @step
    def at(self, row: int, column: int) -> Any:
        return self.cells[int64(row) * self.row_step + int64(column) * self.column_step]


class Bins(NamedTuple):
    """The training table as codes: uint8 bins, or in exact mode uint32 ranks of the distinct values."""

    by_row: Matrix
    by_column: Matrix  # the same codes; where memory is short, the very same matrix
    n_rows: int
    features: Array  # FEATURE per column
    values: Array  # values[first + code]: the code's value, or the centre of its bin
    edges: Array  # edges[first + code]: the bin's upper edge; empty in exact mode

    @step
    def layout_for(self, n_rows: int) -> Matrix:
        return self.by_column if n_rows > COLUMN_MAJOR_SHARE * self.n_rows else self.by_row

    @step
    def last_code_within(self, feature: int, low: int, high: int, bound: float) -> int:
        """The last code from `low` to `high - 1` whose value is at most `bound`, or else `low`."""
        first = self.features[feature].first
        while high - low > 1:
            middle = (low + high) >> 1
            within = self.values[first + middle] <= bound
            low, high = choose(within, middle, low), choose(within, high, middle)
        return low

    @step
    def threshold_between(self, feature: int, low: int, high: int) -> float:
        """The threshold for a cut whose nearest rows have the codes `low` and `high`."""
        column = self.features[feature]
        if high >= column.n_codes:
            return np.inf  # only gaps go right
        middle = midpoint(self.values[column.first + low], self.values[column.first + high])
        if not column.is_lossy:
            return middle
        return self.edges[column.first + self.last_code_within(feature, low, high, middle)]


@step
def midpoint(low: float, high: float) -> float:
    """A number in [low, high), midway where floats allow it."""
    middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


@step
def _count_distinct(column: Array, distinct: Array, counts: Array) -> int:
    """Run-length encode a sorted column, up to the NaNs at its end."""
    n = 0
    for value in column:
        if value != value:
            break
        if n == 0 or value != distinct[n - 1]:
            distinct[n], counts[n] = value, 0.0
            n += 1
        counts[n - 1] += 1.0
    return n


@step
def _weigh_boundaries(distinct: Array, mass: Array, n: int, n_rows: int, max_bins: int) -> None:
    """Replace each value's count by how much the boundary above it deserves an edge; the sum is 2.

    Half follows the rows, as quantiles do. Half follows the square root of the distance between the
    neighbours, which keeps a heavy tail apart. Both are capped, so that neither a very common value nor a
    wild outlier takes the bins.
    """
    most_rows = n_rows / max_bins
    bulk = 0.5 * distinct[n - 2 - n // 100] - 0.5 * distinct[1 + n // 100]
    widest = 4.0 * bulk if 0.0 < bulk < 1e300 else 1.0
    all_rows, all_spread = 0.0, 1e-300
    for i in range(n - 1):
        mass[i] = min(0.5 * (mass[i] + mass[i + 1]), most_rows)
        all_rows += mass[i]
        all_spread += math.sqrt(min(0.5 * distinct[i + 1] - 0.5 * distinct[i], widest))
    per_row, per_spread = 1.0 / all_rows, 1.0 / all_spread
    for i in range(n - 1):
        spread = math.sqrt(min(0.5 * distinct[i + 1] - 0.5 * distinct[i], widest))
        mass[i] = mass[i] * per_row + spread * per_spread


@step
def _place_edges(feature: int, sample: Array, max_bins: int, work: Array, edges: Array, values: Array) -> None:
    distinct, mass = work[0], work[1]
    n = _count_distinct(sample[feature], distinct, mass)
    if n > max_bins:
        _weigh_boundaries(distinct, mass, n, sample.shape[1], max_bins)
    code, first, gathered, remaining = 0, 0, 0.0, 2.0
    for i in range(n - 1):
        gathered += mass[i]
        bins_left = max_bins - code
        if bins_left > 1 and (n - i <= bins_left or gathered * bins_left >= remaining):
            edges[feature, code] = midpoint(distinct[i], distinct[i + 1])
            values[feature, code] = midpoint(distinct[first], distinct[i])
            code, first, gathered, remaining = code + 1, i + 1, 0.0, remaining - gathered
    values[feature, code] = midpoint(distinct[first], distinct[n - 1]) if n else 0.0


@kernel
def place_edges(sample: Array, max_bins: int, work: Array, edges: Array, values: Array) -> None:
    """Choose each feature's bins from its sorted `sample[feature]`.

    Writes `edges[feature, code]`, which comes filled with +inf, and `values[feature, code]`.
    `work` has the shape (2, sample rows).
    """
    for feature in range(len(sample)):
        _place_edges(feature, sample, max_bins, work, edges, values)


class Binner(NamedTuple):
    """What `assign_bins` looks up, and what it finds out, per feature."""

    rungs: Array  # each feature's ladder of edges, in the input's float type
    values: Array  # (features, 256), likewise
    gap_codes: Array
    has_gaps: Array
    is_lossy: Array  # some value differs from its bin's value


@step
def _assign_block(block: int, worker: int, X: Matrix, n_rows: int, binner: Binner, codes: Matrix) -> None:
    for feature in range(len(binner.gap_codes)):
        gap_code, has_gaps, is_lossy = int64(binner.gap_codes[feature]), False, False
        for row in range(block * BLOCK_ROWS, min(n_rows, (block + 1) * BLOCK_ROWS)):
            value = X.at(row, feature)
            code, is_gap = climb(binner.rungs, feature * LADDER, 2, value), value != value
            has_gaps |= is_gap
            is_lossy |= (value != binner.values[feature, code]) & (not is_gap)
            cell = row * codes.row_step + feature * codes.column_step
            codes.cells[cell] = choose(is_gap, gap_code, code)
        if has_gaps and not binner.has_gaps[feature]:
            binner.has_gaps[feature] = True
        if is_lossy and not binner.is_lossy[feature]:
            binner.is_lossy[feature] = True


@kernel
def assign_bins(team: Team, X: Matrix, n_rows: int, binner: Binner, codes: Matrix) -> None:
    parallel_for(team, -(-n_rows // BLOCK_ROWS), _assign_block, (X, n_rows, binner, codes))


@step
def transpose_rows(source: Matrix, first: int, n_rows: int, n_columns: int, target: Array, line: int) -> None:
    """Write `n_rows` rows of bytes from `first` on, so that each column is a run, `line` after the one before."""
    is_tiled = source.column_step == 1 and min(n_rows, n_columns) >= TILE
    for column in range(0, n_columns, TILE if is_tiled else 1):
        for row in range(0, n_rows, TILE if is_tiled else 1):
            if is_tiled:
                i, j = min(row, n_rows - TILE), min(column, n_columns - TILE)  # the last tiles overlap
                transpose_tile(
                    source.cells, (first + i) * source.row_step + j, source.row_step, target, j * line + i, line
                )
            else:
                target[column * line + row] = source.at(first + row, column)


@step
def _transpose_block(block: int, worker: int, source: Matrix, n_rows: int, target: Array) -> None:
    first = block * BLOCK_ROWS
    transpose_rows(source, first, min(BLOCK_ROWS, n_rows - first), len(target) // n_rows, target[first:], n_rows)


@kernel
def transpose(team: Team, source: Matrix, n_rows: int, target: Array) -> None:
    parallel_for(team, -(-n_rows // BLOCK_ROWS), _transpose_block, (source, n_rows, target))
