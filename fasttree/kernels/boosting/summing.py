"""Adding rows to a histogram: the innermost loops of boosting.

Every term is first rounded to a multiple of a power of two so small that the whole sum stays below 2**53 of them.
Sums and differences are then exact, whatever threads or processes add them in whatever order.

Where rows are counted, hessians are rounded more coarsely, and each gets a tick added far below its last digit. The
low bits of any sum of hessians are then its number of rows, and no second histogram is needed.

Features come in groups of eight. A group's histogram is (bins, 8, 2): one SIMD vector scans eight features, and 256
bins fit the first cache level. A node's histogram is its groups', end to end in one flat array.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, add_pair, copy_items, inline, int64, prefetch, stack_array
from ..jit.simd import LANES, Vector, lane_numbers, load, load_pairs, rounded, store, take_halves, where
from ..matrix import Matrix
from ..vector_math import absolute, maximum

BIN_SIZE = 2 * LANES  # the numbers in one bin of a group
BAND = 8  # the groups of one task: one cache line of a row's bins
ROW_BLOCK = 4096  # So many rows have their terms put in order, and then pass through one group after another.
LOOKAHEAD = 128  # Rows are fetched this far ahead: a little over one memory latency.
RUN = 32  # the bins that are copied in one move
MOST_COPIED = 4 * RUN  # of a row
BLOCK_TERMS = 2 * ROW_BLOCK
GRADIENT, HESSIAN = range(2)

PACKED_SIZE = 256 * LANES
PACKED_BITS = 19  # of a term without its sign, so that a block's sum fits half an int64
WHOLE = 1.5 * 2.0**52  # Adding this rounds a number to a whole one, which the low bits of the sum then hold.
WHOLE_BITS = int(np.float64(WHOLE).view(np.int64))

ROUNDING = np.dtype(
    [
        ("gradient_step", np.float64),  # what gradients are rounded to multiples of
        ("hessian_step", np.float64),
        ("tick", np.float64),  # what a row adds to its hessian; 0 unless rows are counted
        ("is_packed", np.int64),  # Those multiples have at most `PACKED_BITS`.
    ]
)


class FeatureGroups(NamedTuple):
    """The features that have a histogram."""

    features: Array  # the dense ones first
    columns: Array  # for each dense one, its column of bins
    starts: Array  # (groups + 1,): where each group starts in a histogram

    @inline
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @inline
    def histogram_size(self) -> int:
        return self.starts[self.n_groups()]

    @inline
    def size_of(self, group: int) -> int:
        return self.starts[group + 1] - self.starts[group]


@inline
def by_turns(for_gradient: float, for_hessian: float) -> Vector:
    """A vector for four rows' pairs."""
    halves = lane_numbers() * 0.5
    return where(absolute(halves - rounded(halves)) > 0.0, for_hessian, for_gradient)


class Terms(NamedTuple):
    """What each row adds."""

    grad_hess: Array  # (2 × rows,) float32: each row's gradient and hessian
    rounding: Array  # one ROUNDING record

    @inline
    def of(self, row: int) -> tuple[float, float]:
        rounding = self.rounding[0]
        for_gradient, for_hessian = WHOLE * rounding.gradient_step, WHOLE * rounding.hessian_step
        gradient, hessian = self.grad_hess[2 * row + GRADIENT], self.grad_hess[2 * row + HESSIAN]
        G, H = gradient + for_gradient - for_gradient, hessian + for_hessian - for_hessian
        if rounding.is_packed:
            return G, H
        if G == 0 and gradient != 0:
            G = rounding.gradient_step if gradient > 0 else -rounding.gradient_step
        return G, (max(H, rounding.hessian_step) + rounding.tick if hessian > 0 else H)

    @inline
    def round_all(self, pairs: Array, n_rows: int, out: Array) -> None:
        """`of` for so many float32 pairs. Unless terms are packed, none rounds to 0, so the search sees every row."""
        rounding = self.rounding[0]
        steps, ticks = by_turns(rounding.gradient_step, rounding.hessian_step), by_turns(0.0, rounding.tick)
        rounders, floors = steps * WHOLE, steps * (0.0 if rounding.is_packed else 1.0)
        for i in range(0, 2 * n_rows, LANES):
            terms = load(pairs, i)
            size = maximum(absolute(terms) + rounders - rounders, floors)
            store(out, i, where(terms > 0.0, size + ticks, where(terms < 0.0, 0.0 - size, 0.0)))

    @inline
    def is_present(self, row: int) -> bool:
        """Whether a row is in the tree's sample."""
        return (self.grad_hess[2 * row + GRADIENT] != 0) | (self.grad_hess[2 * row + HESSIAN] != 0)


class Block(NamedTuple):
    """Some of a node's rows."""

    places: Array  # (ROW_BLOCK,): where each row starts among the bins
    pairs: Array  # (BLOCK_TERMS,) float32: its gradient and its hessian

    @inline
    def point_at(self, first: int, rows: Array, grad_hess: Array, row_step: int) -> None:
        """Write rows from the place `first` on. Their bins stay in the table."""
        for i in range(len(rows)):
            row = int64(rows[i])
            self.places[first + i] = row * row_step
            copy_items(self.pairs, 2 * (first + i), grad_hess, 2 * row, 2)

    @inline
    def gather(self, first: int, rows: Array, grad_hess: Array, table: Matrix, columns: Any, copies: Array) -> None:
        """Gather the rows' terms and a range of their bins, so that scattered rows are fetched once for all groups."""
        cells, n_bins = table.cells[columns.start :], columns.stop - columns.start
        step = RUN * -(-n_bins // RUN)
        for i in range(len(rows)):
            ahead = int64(rows[min(i + LOOKAHEAD, len(rows) - 1)])
            prefetch(cells, ahead * table.row_step)
            prefetch(cells, ahead * table.row_step + step - 1)
            prefetch(grad_hess, 2 * ahead)
            row, to = int64(rows[i]), (first + i) * step
            self.places[first + i] = to - columns.start
            copy_items(self.pairs, 2 * (first + i), grad_hess, 2 * row, 2)
            if row * table.row_step + step > len(cells):
                for k in range(n_bins):
                    copies[to + k] = cells[row * table.row_step + k]
            elif step == RUN:
                copy_items(copies, to, cells, row * table.row_step, RUN)
            else:
                for k in range(0, step, RUN):
                    copy_items(copies, to + k, cells, row * table.row_step + k, RUN)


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
def _add_rows_to_lanes(
    bins: Matrix, columns: Array, places: Array, n_rows: int, sums: Any, n_lanes: int, histogram: Array
) -> None:
    """The innermost loop."""
    offsets = stack_array(LANES, np.int64)
    for lane in range(LANES):
        offsets[lane] = columns[min(lane, n_lanes - 1)] * bins.column_step
    for i in range(n_rows):
        term, place = sums.term(i), places[i]
        for lane in range(LANES):  # The bound is a constant, so the loop is unrolled.
            if lane == n_lanes:
                break
            sums.add(histogram, int64(bins.cells[place + offsets[lane]]), lane, term)


@inline
def _add_rows_to_group(bins: Matrix, columns: Array, places: Array, n_rows: int, sums: Any, histogram: Array) -> None:
    """The usual case is passed on as a constant, and so gets a loop of its own."""
    if len(columns) >= LANES:
        _add_rows_to_lanes(bins, columns, places, n_rows, sums, LANES, histogram)
    else:
        _add_rows_to_lanes(bins, columns, places, n_rows, sums, len(columns), histogram)


class Addition(NamedTuple):
    """Where a block goes."""

    first_group: int
    stop_group: int
    n_rows: int
    is_first: bool  # The histogram holds nothing yet.


@inline
def add_as_floats(
    bins: Matrix, terms: Terms, block: Block, groups: FeatureGroups, to: Addition, histogram: Array
) -> None:
    ordered = stack_array(BLOCK_TERMS, np.float64)
    terms.round_all(block.pairs, to.n_rows, ordered)
    for group in range(to.first_group, to.stop_group):
        sums = histogram[groups.starts[group] :]
        for i in range(0, groups.size_of(group) * to.is_first, LANES):
            store(sums, i, 0.0)
        _add_rows_to_group(bins, groups.columns[group * LANES :], block.places, to.n_rows, FloatSums(ordered), sums)


@inline
def add_as_integers(
    bins: Matrix, terms: Terms, block: Block, groups: FeatureGroups, to: Addition, histogram: Array
) -> None:
    """Add the rows as packed integers, where the rounding allows. The sums are those of floats."""
    ordered, packed = stack_array(ROW_BLOCK, np.float64), stack_array(PACKED_SIZE, np.int64)
    gradient_step, hessian_step = terms.rounding[0].gradient_step, terms.rounding[0].hessian_step
    for i in range(0, to.n_rows, LANES):
        gradients, hessians = load_pairs(block.pairs, 2 * i)
        high = rounded(hessians * (1.0 / hessian_step)) * 2.0**32
        store(ordered, i, gradients * (1.0 / gradient_step) + WHOLE + high)
    steps = by_turns(gradient_step, hessian_step)
    n_cleared = 0  # Unpacking leaves zeros.
    for group in range(to.first_group, to.stop_group):
        for i in range(n_cleared, groups.size_of(group) >> 1):
            packed[i] = 0
        n_cleared = max(n_cleared, groups.size_of(group) >> 1)
        _add_rows_to_group(bins, groups.columns[group * LANES :], block.places, to.n_rows, PackedSums(ordered), packed)
        sums = histogram[groups.starts[group] :]
        for i in range(0, groups.size_of(group), LANES):
            unpacked = take_halves(packed, i >> 1) * steps
            store(sums, i, unpacked if to.is_first else load(sums, i) + unpacked)
