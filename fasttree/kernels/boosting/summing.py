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

from ..jit import Array, add_pair, copy_items, inline, int64, prefetch, stack_array
from ..jit.simd import LANES, load, load_pairs, rounded, store, take_halves, where
from ..matrix import Matrix
from ..vector_math import absolute

BIN_SIZE = 2 * LANES  # the numbers in one bin of a group
BAND = 8  # the groups of one task: one cache line of a row's bins
ROW_BLOCK = 4096  # Rows are gathered this many at a time, and then pass through one group after another.
BLOCK_SIZE = 2 * ROW_BLOCK
RUN = 32  # the bins that are copied in one move
LOOKAHEAD = 32  # Rows are fetched this far ahead: about one memory latency.
GRADIENT, HESSIAN = range(2)

PACKED_SIZE = 256 * LANES
PACKED_BITS = 19  # of a term without its sign, so that a block's sum fits half an int64
WHOLE = 1.5 * 2.0**52  # Adding this rounds a number to a whole one, which the low bits of the sum then hold.
WHOLE_BITS = int(np.float64(WHOLE).view(np.int64))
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
    def presence(self, row: int) -> float:
        """1 for a row in the tree's sample, and otherwise 0."""
        return 1.0 * ((self.grad_hess[2 * row + GRADIENT] != 0) | (self.grad_hess[2 * row + HESSIAN] != 0))


class Block(NamedTuple):
    """Some rows' terms, and their bins for one band of groups."""

    bins: Array  # row after row, from the band's first feature on
    row_step: int
    terms: Terms
    n_rows: int


class Gatherer(NamedTuple):
    """Each thread's room for a block. A node's rows are scattered, and are fetched once for all groups of a band."""

    bins: Array  # (threads, ROW_BLOCK × row_step)
    read_only_bins: Array  # the same memory
    grad_hess: Array  # (threads, 2 × ROW_BLOCK) float32
    row_step: int  # one or two times `RUN`

    @inline
    def gather(self, worker: int, table: Matrix, grad_hess: Array, rows: Array, columns: Array, first: int) -> None:
        """Write rows from the place `first` on."""
        bins, own_grad_hess = self.bins[worker, first * self.row_step :], self.grad_hess[worker, 2 * first :]
        cells, row_step, step = table.cells[columns[0] * table.column_step :], table.row_step, self.row_step
        reach = (columns[len(columns) - 1] - columns[0]) * table.column_step
        last_whole = len(cells) - step if reach == len(columns) - 1 else -1  # Adjacent columns are copied in runs.
        reach = reach if last_whole < 0 else step - 1
        for i in range(len(rows)):
            ahead = int64(rows[min(i + LOOKAHEAD, len(rows) - 1)])
            prefetch(cells, ahead * row_step)
            prefetch(cells, ahead * row_step + reach)
            prefetch(grad_hess, 2 * ahead)
            row = int64(rows[i])
            copy_items(own_grad_hess, 2 * i, grad_hess, 2 * row, 2)
            if row * row_step <= last_whole:
                copy_items(bins, i * step, cells, row * row_step, RUN)
                if step > RUN:
                    copy_items(bins, i * step + RUN, cells, row * row_step + RUN, RUN)
            else:
                for k in range(len(columns)):
                    bins[i * step + k] = table.at(row, columns[k])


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

    terms: Array  # (rows of a block,): that number plus `WHOLE`

    @inline
    def term(self, i: int) -> int:
        return int64(np.float64(self.terms[i]).view(np.int64)) - WHOLE_BITS

    @inline
    def add(self, histogram: Array, bin_index: int, lane: int, term: int) -> None:
        histogram[bin_index * LANES + lane] += term


@inline
def _add_rows_to_lanes(block: Block, first_column: int, sums: Any, n_lanes: int, histogram: Array) -> None:
    """The innermost loop."""
    bins, row_step = block.bins[first_column:], block.row_step
    for i in range(block.n_rows):
        term = sums.term(i)
        for lane in range(LANES):  # The bound is a constant, so the loop is unrolled.
            if lane == n_lanes:
                break
            sums.add(histogram, int64(bins[i * row_step + lane]), lane, term)


@inline
def _add_rows_to_group(block: Block, first_column: int, sums: Any, n_columns: int, histogram: Array) -> None:
    """The usual case is passed on as a constant, and so gets a loop of its own."""
    if n_columns - first_column >= LANES:
        _add_rows_to_lanes(block, first_column, sums, LANES, histogram)
    else:
        _add_rows_to_lanes(block, first_column, sums, n_columns - first_column, histogram)


class Addition(NamedTuple):
    """Where a block goes: to one part of a band's groups."""

    first_group: int
    n_columns: int
    part: int
    is_first: bool  # The histogram holds nothing yet.


@inline
def add_as_floats(block: Block, groups: FeatureGroups, to: Addition, histogram: Array) -> None:
    ordered = stack_array(BLOCK_SIZE, np.float64)
    for i in range(block.n_rows):
        ordered[2 * i + GRADIENT], hessian = block.terms.of(i)
        ordered[2 * i + HESSIAN] = block.terms.presence(i) if to.part else hessian
    for column in range(0, to.n_columns, LANES):
        group = to.first_group + column // LANES
        sums = histogram[groups.starts[group] + to.part * groups.part_size(group) :]
        for i in range(0, groups.part_size(group) * to.is_first, LANES):
            store(sums, i, 0.0)
        _add_rows_to_group(block, column, FloatSums(ordered), to.n_columns, sums)


@inline
def add_as_integers(block: Block, groups: FeatureGroups, to: Addition, histogram: Array) -> None:
    """The same sums, where `Terms.steps` allows."""
    ordered, packed = stack_array(ROW_BLOCK, np.float64), stack_array(PACKED_SIZE, np.int64)
    for i in range(PACKED_SIZE):
        packed[i] = 0
    gradient_step, hessian_step = block.terms.steps[GRADIENT], 1.0 if to.part else block.terms.steps[HESSIAN]
    for i in range(0, block.n_rows, LANES):
        gradients, hessians = load_pairs(block.terms.grad_hess, 2 * i)
        if to.part:
            hessians = where(absolute(gradients) + hessians > 0.0, 1.0, 0.0)
        high = rounded(hessians * (1.0 / hessian_step)) * 2.0**32
        store(ordered, i, gradients * (1.0 / gradient_step) + WHOLE + high)
    steps = stack_array(LANES, np.float64)
    for lane in range(0, LANES, 2):
        steps[lane + GRADIENT], steps[lane + HESSIAN] = gradient_step, hessian_step
    for column in range(0, to.n_columns, LANES):
        _add_rows_to_group(block, column, PackedSums(ordered), to.n_columns, packed)
        group = to.first_group + column // LANES
        sums = histogram[groups.starts[group] + to.part * groups.part_size(group) :]
        for i in range(0, groups.part_size(group), LANES):
            unpacked = take_halves(packed, i >> 1) * load(steps, 0)
            store(sums, i, unpacked if to.is_first else load(sums, i) + unpacked)
