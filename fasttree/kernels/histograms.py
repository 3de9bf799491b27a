"""Boosting's histograms of slopes and curvatures.

Every term is first rounded to a multiple of a power of two so small that the whole sum stays below 2**53 of them.
Sums and differences are then exact, whatever threads or processes add them in whatever order.

Features come in groups of eight. A bin holds a pair for each of them, so one vector scans eight features, and a
group's 256 bins fit the first cache level.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import Matrix
from .compiler import Array, step
from .lanes import LANES, load, store
from .machine import add_pair, prefetch, stack_array

BIN = 2 * LANES  # numbers in a bin
BAND = 8  # groups per task: one cache line of a row's codes
BLOCK = 4096  # rows that pass through one group before the next; their codes must stay in the second level
PAIRS = 2 * BLOCK
LOOKAHEAD = 48  # rows


class Groups(NamedTuple):
    """The features that a tree may use, in order."""

    features: Array
    starts: Array  # per group and then the end: where its bins start in a histogram

    @step
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @step
    def size(self) -> int:
        return self.starts[self.n_groups()]


class Source(NamedTuple):
    codes: Matrix
    pairs: Array
    rounders: Array  # adding one and taking it off again rounds a slope, or a curvature


@step
def _fill_lanes(
    codes: Matrix, rows: Array, pairs: Array, offsets: Array, n_lanes: int, is_run: bool, bins: Array, fetched: int
) -> None:
    """`is_run` says that the lanes' codes lie side by side. Codes up to `fetched` further on are asked for early."""
    cells, row_step, n_ahead = codes.cells[offsets[0] :], codes.row_step, len(rows) - LOOKAHEAD if fetched >= 0 else 0
    for i in range(len(rows)):
        if i < n_ahead:
            ahead = int64(rows[i + LOOKAHEAD]) * row_step
            prefetch(cells, ahead)
            prefetch(cells, ahead + fetched)
        start, slope, curvature = int64(rows[i]) * row_step, pairs[2 * i], pairs[2 * i + 1]
        for lane in range(LANES):  # a constant bound, so the loop is unrolled
            if lane == n_lanes:
                break
            code = int64(cells[start + (lane if is_run else offsets[lane] - offsets[0])])
            add_pair(bins, code * BIN + 2 * lane, slope, curvature)


@step
def _fill_group(codes: Matrix, rows: Array, pairs: Array, features: Array, bins: Array, fetches: bool) -> None:
    """The usual cases are passed on as constants, and so get loops of their own."""
    offsets, n_lanes = stack_array(LANES, np.int64), min(len(features), LANES)
    for lane in range(LANES):
        offsets[lane] = features[min(lane, n_lanes - 1)] * codes.column_step
    fetched = features[min(len(features), BAND * LANES) - 1] * codes.column_step - offsets[0] if fetches else -1
    if offsets[LANES - 1] - offsets[0] != n_lanes - 1:
        _fill_lanes(codes, rows, pairs, offsets, n_lanes, False, bins, fetched)
    elif n_lanes == LANES:
        _fill_lanes(codes, rows, pairs, offsets, LANES, True, bins, fetched)
    else:
        _fill_lanes(codes, rows, pairs, offsets, n_lanes, True, bins, fetched)


@step
def fill(source: Source, groups: Groups, first: int, stop: int, rows: Array, histogram: Array) -> None:
    """Add rows to the groups from `first` to `stop`."""
    pairs, for_slope, for_curvature = stack_array(PAIRS, np.float64), source.rounders[0], source.rounders[1]
    for start in range(0, len(rows), BLOCK):
        block = rows[start : start + BLOCK]
        for i in range(len(block)):
            prefetch(source.pairs, 2 * int64(rows[min(start + i + 2 * LOOKAHEAD, len(rows) - 1)]))
            slope, curvature = source.pairs[2 * int64(block[i])], source.pairs[2 * int64(block[i]) + 1]
            pairs[2 * i], pairs[2 * i + 1] = slope + for_slope - for_slope, curvature + for_curvature - for_curvature
        for group in range(first, stop):
            features, fetches = groups.features[group * LANES : stop * LANES], (group - first) % BAND == 0
            _fill_group(source.codes, block, pairs, features, histogram[groups.starts[group] :], fetches)


@step
def clear(histogram: Array, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(histogram, i, 0.0)


@step
def add(histogram: Array, other: Array, sign: float, start: int, stop: int) -> None:
    for i in range(start, stop, LANES):
        store(histogram, i, load(histogram, i) + load(other, i) * sign)
