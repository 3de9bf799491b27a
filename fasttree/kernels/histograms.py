"""Boosting's histograms of slopes and curvatures.

Every term is first rounded to a multiple of a power of two so small that the whole sum stays below 2**53 of them.
Sums and differences are then exact, whatever threads or processes add them in whatever order.

Features come in groups of eight. A bin holds a pair for each of them, so one vector scans eight features, and a
group's 256 bins fit the first cache level.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from .binning import Matrix
from .compiler import Array, step
from .lanes import LANES, load, store
from .machine import add_pair, prefetch, stack_array

BIN = 2 * LANES  # numbers in a bin
BAND = 8  # groups per task: one cache line of a row's codes
BLOCK = 4096  # rows that pass through one group before the next; their codes must stay in the second level
PAIRS = 2 * BLOCK
LOOKAHEAD = 24  # rows


class Groups(NamedTuple):
    """The features that a tree may use, in order."""

    features: Array
    starts: Array  # per group and then the end: where its bins start in a histogram

    @step
    def n_groups(self) -> int:
        return len(self.starts) - 1


class Source(NamedTuple):
    codes: Matrix
    pairs: Array
    rounders: Array  # adding one and taking it off again rounds a slope, or a curvature


@step
def _fill_group(codes: Matrix, rows: Array, pairs: Array, features: Array, bins: Array, fetches: bool) -> None:
    cells, row_step, offsets = codes.cells, codes.row_step, stack_array(LANES, np.int64)
    n_lanes, n_ahead = min(len(features), LANES), len(rows) - LOOKAHEAD if fetches else 0
    for lane in range(LANES):
        offsets[lane] = features[min(lane, n_lanes - 1)] * codes.column_step
    last = features[min(len(features), BAND * LANES) - 1] * codes.column_step
    for i in range(len(rows)):
        if i < n_ahead:
            ahead = int64(rows[uint64(i + LOOKAHEAD)]) * row_step
            prefetch(cells, ahead + offsets[0])
            prefetch(cells, ahead + last)
        start, slope, curvature = int64(rows[i]) * row_step, pairs[uint64(2 * i)], pairs[uint64(2 * i + 1)]
        for lane in range(LANES):  # a constant bound, so the loop is unrolled
            if lane == n_lanes:
                break
            add_pair(bins, int64(cells[uint64(start + offsets[lane])]) * BIN + 2 * lane, slope, curvature)


@step
def fill(source: Source, groups: Groups, first: int, stop: int, rows: Array, histogram: Array) -> None:
    """Add rows to the groups from `first` to `stop`."""
    pairs, for_slope, for_curvature = stack_array(PAIRS, np.float64), source.rounders[0], source.rounders[1]
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        for i in range(len(block)):
            prefetch(source.pairs, 2 * int64(rows[uint64(min(start + i + 2 * LOOKAHEAD, len(rows) - 1))]))
            row = int64(block[i])
            pairs[uint64(2 * i)] = source.pairs[uint64(2 * row)] + for_slope - for_slope
            pairs[uint64(2 * i + 1)] = source.pairs[uint64(2 * row + 1)] + for_curvature - for_curvature
        for group in range(first, stop):
            features = groups.features[group * LANES : stop * LANES]
            _fill_group(source.codes, block, pairs, features, histogram[groups.starts[group] :], group == first)


@step
def clear(histogram: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(histogram, i, 0.0)


@step
def add(histogram: Array, other: Array, sign: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(histogram, i, load(histogram, i) + load(other, i) * sign)
