"""Adding rows to a histogram: the innermost loops of boosting.

Every term is first rounded to a multiple of a power of two so small that the whole sum stays below 2**53 of them.
Sums and differences are then exact, whatever threads or processes add them in whatever order.

Features come in groups of eight. A group's histogram is (bins, 8, 2): one SIMD vector scans eight features, and 256
bins fit the first cache level. A node's histogram is its groups', end to end in one flat array. Where rows are
counted, a second histogram follows each group's, with the counts in the hessians' places.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, add_pair, inline, int64, prefetch, stack_array
from ..jit.simd import LANES, load, store, take_halves
from ..matrix import Matrix

BIN_SIZE = 2 * LANES  # the numbers in one bin of a group
BAND = 8  # the groups of one task: one cache line of a row's bins
ROW_BLOCK = 4096  # Rows pass through one group this many at a time. Their bins must stay in the second cache level.
BLOCK_SIZE = 2 * ROW_BLOCK
LOOKAHEAD = 48  # Rows' bins are fetched this far ahead: about one memory latency.
GRADIENT, HESSIAN = range(2)

PACKED_SIZE = 256 * LANES
PACKED_BITS = 19  # of a term without its sign, so that a block's sum fits half an int64
PACKED_ROWS_PER_BIN = 2  # With fewer, unpacking a group's sums costs more than packing saves.


class FeatureGroups(NamedTuple):
    """The features that have a histogram."""

    features: Array  # the dense ones first
    columns: Array  # for each dense one, its column of bins; ascending
    starts: Array  # (groups + 1,): where each group starts in a histogram
    n_parts: int  # 2 if rows are counted, else 1

    @inline
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @inline
    def histogram_size(self) -> int:
        return self.starts[self.n_groups()]

    @inline
    def part_size(self, group: int) -> int:
        return (self.starts[group + 1] - self.starts[group]) >> (self.n_parts - 1)


class Terms(NamedTuple):
    """What each row adds."""

    grad_hess: Array  # (2 × rows,) float32: each row's gradient and hessian
    rounders: Array  # (2,): adding one and taking it off again rounds a gradient, or a hessian
    steps: Array  # (2,): what they are then multiples of, if those multiples have `PACKED_BITS`; else zeros

    @inline
    def of(self, row: int) -> tuple[float, float]:
        for_gradient, for_hessian = self.rounders[GRADIENT], self.rounders[HESSIAN]
        gradient, hessian = self.grad_hess[2 * row + GRADIENT], self.grad_hess[2 * row + HESSIAN]
        return gradient + for_gradient - for_gradient, hessian + for_hessian - for_hessian

    @inline
    def count(self, row: int) -> float:
        """A row outside the tree's sample does not count."""
        return 1.0 * ((self.grad_hess[2 * row + GRADIENT] != 0) | (self.grad_hess[2 * row + HESSIAN] != 0))

    @inline
    def fetch(self, rows: Array, i: int) -> None:
        prefetch(self.grad_hess, 2 * int64(rows[min(i + 2 * LOOKAHEAD, len(rows) - 1)]))


class FloatSums(NamedTuple):
    terms: Array  # (2 × rows of a block,)

    @inline
    def term(self, i: int) -> tuple[float, float]:
        return self.terms[2 * i + GRADIENT], self.terms[2 * i + HESSIAN]

    @inline
    def add(self, histogram: Array, bin_index: int, lane: int, term: tuple[float, float]) -> None:
        gradient, hessian = term
        add_pair(histogram, bin_index * BIN_SIZE + 2 * lane, gradient, hessian)


class PackedSums(NamedTuple):
    """A gradient and a hessian as the halves of one int64, so that a histogram is half the size."""

    terms: Array  # (rows of a block,)

    @inline
    def term(self, i: int) -> int:
        return self.terms[i]

    @inline
    def add(self, histogram: Array, bin_index: int, lane: int, term: int) -> None:
        histogram[bin_index * LANES + lane] += term


@inline
def _add_rows_to_lanes(
    bins: Matrix, rows: Array, sums: Any, offsets: Array, n_lanes: int, are_adjacent: bool, histogram: Array, reach: int
) -> None:
    """The innermost loop. `offsets` says where each lane's column starts in `bins`.

    Unless `reach` is negative, the bins of later rows are prefetched, up to that far after the first lane's.
    """
    cells, row_step = bins.cells[offsets[0] :], bins.row_step
    n_prefetched = len(rows) - LOOKAHEAD if reach >= 0 else 0
    for i in range(len(rows)):
        if i < n_prefetched:
            ahead = int64(rows[i + LOOKAHEAD]) * row_step
            prefetch(cells, ahead)
            prefetch(cells, ahead + reach)
        start = int64(rows[i]) * row_step
        term = sums.term(i)
        for lane in range(LANES):  # The bound is a constant, so the loop is unrolled.
            if lane == n_lanes:
                break
            sums.add(
                histogram, int64(cells[start + (lane if are_adjacent else offsets[lane] - offsets[0])]), lane, term
            )


@inline
def _add_rows_to_group(
    bins: Matrix, rows: Array, sums: Any, columns: Array, histogram: Array, prefetches: bool
) -> None:
    """For the first eight of `columns`. The usual cases are passed on as constants, and so get loops of their own."""
    n_lanes = min(len(columns), LANES)
    offsets = stack_array(LANES, np.int64)
    for lane in range(LANES):
        offsets[lane] = columns[min(lane, n_lanes - 1)] * bins.column_step
    last_of_band = columns[min(len(columns), BAND * LANES) - 1]
    reach = last_of_band * bins.column_step - offsets[0] if prefetches else -1
    if offsets[LANES - 1] - offsets[0] != n_lanes - 1:
        _add_rows_to_lanes(bins, rows, sums, offsets, n_lanes, False, histogram, reach)
    elif n_lanes == LANES:
        _add_rows_to_lanes(bins, rows, sums, offsets, LANES, True, histogram, reach)
    else:
        _add_rows_to_lanes(bins, rows, sums, offsets, n_lanes, True, histogram, reach)


@inline
def _add_floats(
    bins: Matrix, terms: Terms, rows: Array, groups: FeatureGroups, band: Any, part: int, histogram: Array
) -> None:
    """Add the first `ROW_BLOCK` of the rows to one part of a band's groups."""
    block = rows[:ROW_BLOCK]
    ordered = stack_array(BLOCK_SIZE, np.float64)
    for i in range(len(block)):
        terms.fetch(rows, i)
        ordered[2 * i + GRADIENT], hessian = terms.of(int64(block[i]))
        ordered[2 * i + HESSIAN] = terms.count(int64(block[i])) if part else hessian
    for group in band:
        sums = histogram[groups.starts[group] + part * groups.part_size(group) :]
        columns = groups.columns[group * LANES : band.stop * LANES]
        _add_rows_to_group(bins, block, FloatSums(ordered), columns, sums, (group - band.start) % BAND == 0)


@inline
def _add_packed(
    bins: Matrix, terms: Terms, rows: Array, groups: FeatureGroups, band: Any, part: int, histogram: Array
) -> None:
    """The same sums as `_add_floats`, by way of integers."""
    block = rows[:ROW_BLOCK]
    ordered = stack_array(ROW_BLOCK, np.int64)
    packed = stack_array(PACKED_SIZE, np.int64)
    for i in range(PACKED_SIZE):
        packed[i] = 0
    gradient_step, hessian_step = terms.steps[GRADIENT], 1.0 if part else terms.steps[HESSIAN]
    per_gradient, per_hessian = 1.0 / gradient_step, 2.0**32 / hessian_step
    for i in range(len(block)):
        terms.fetch(rows, i)
        gradient, hessian = terms.of(int64(block[i]))
        ordered[i] = int64(gradient * per_gradient + (terms.count(int64(block[i])) if part else hessian) * per_hessian)
    steps = stack_array(LANES, np.float64)
    for lane in range(0, LANES, 2):
        steps[lane + GRADIENT], steps[lane + HESSIAN] = gradient_step, hessian_step
    for group in band:
        columns = groups.columns[group * LANES : band.stop * LANES]
        _add_rows_to_group(bins, block, PackedSums(ordered), columns, packed, (group - band.start) % BAND == 0)
        sums = histogram[groups.starts[group] + part * groups.part_size(group) :]
        for i in range(0, groups.part_size(group), LANES):
            store(sums, i, load(sums, i) + take_halves(packed, i >> 1) * load(steps, 0))


@inline
def add_dense_rows(bins: Matrix, terms: Terms, rows: Array, groups: FeatureGroups, band: Any, histogram: Array) -> None:
    """Add rows to the dense features of a range of groups."""
    dense_band = range(band.start, min(band.stop, -(-len(groups.columns) // LANES)))
    if dense_band.start >= dense_band.stop:
        return
    fewest_packed = PACKED_ROWS_PER_BIN * groups.part_size(band.start) // BIN_SIZE
    for start in range(0, len(rows), ROW_BLOCK):
        for part in range(groups.n_parts):
            if terms.steps[GRADIENT] and len(rows) - start >= fewest_packed:
                _add_packed(bins, terms, rows[start:], groups, dense_band, part, histogram)
            else:
                _add_floats(bins, terms, rows[start:], groups, dense_band, part, histogram)
