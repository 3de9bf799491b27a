"""The splitter of extra trees, which tries one random cut of each drawn feature."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, float64, inline, int64, stack_array, with_methods
from ..jit.simd import gather, load, splat, store, where
from ..nodes import THRESHOLD
from ..random import Seed, draw_share
from ..vector_math import maximum, minimum
from .histogram import prefetch_bins
from .search import MISSING_UNSEEN, NARROW, Search
from .splitting import scan_histogram, search_drawn_features
from .workspace import GROUP, NOTHING, ROWS, SLOT, SPARE, TARGETS, TOTAL, WEIGHT

# A threshold between two neighbouring values takes one of this many places, so that a model has few distinct tests.
PLACES_BETWEEN_VALUES = 16


@inline
def drawn_point(bins: Bins, seed: Seed, feature: int, low: int, high: int) -> float:
    """A number that is uniform between the values of two bins."""
    first = bins.features[feature].first
    share = draw_share(seed, len(bins.features) + feature)
    return (1.0 - share) * bins.values[first + low] + share * bins.values[first + high]


@inline
def threshold_near(bins: Bins, feature: int, cut: int, point: float) -> float:
    """The threshold for a drawn point, which lies between the values of the bin `cut` and the next."""
    column = bins.features[feature]
    if column.is_lossy:
        return bins.edge(feature, cut)
    below, above = bins.values[column.first + cut], bins.values[column.first + cut + 1]
    place = (int64((point - below) / (above - below) * PLACES_BETWEEN_VALUES) + 0.5) / PLACES_BETWEEN_VALUES
    threshold = (1.0 - place) * below + place * above
    return threshold if below <= threshold < above else below


@inline
def draw_cut_between(search: Search, feature: int, low: int, high: int) -> tuple[int, float]:
    """A cut uniform between the values of two bins: its bin, and its threshold."""
    if high <= low:
        return high, np.inf  # At most the missing values can be split off.
    point = drawn_point(search.bins, search.node.seed, feature, low, high)
    cut = search.bins.last_bin_within(feature, low, high, point)
    return cut, threshold_near(search.bins, feature, cut, point)


@inline
def draw_cut(search: Search, feature: int) -> tuple[int, float]:
    """Draw a cut between a node's least and greatest value. The bin is -1 if all are missing.

    Leaves each row's bin in `scratch.keys[0]`.
    """
    row_bins = search.scratch.keys[0]
    missing_bin = search.bins.features[feature].n_bins
    low, high = missing_bin, -1
    for i in range(len(search.samples)):
        row_bins[i] = bin_index = int64(search.matrix.at(search.samples[i].row, feature))
        low = min(low, bin_index)
        high = max(high, bin_index if bin_index < missing_bin else -1)
    return draw_cut_between(search, feature, low, high)


@inline
def drawn_threshold(self: object, search: Search, next_bin: int) -> float:
    return search.node.threshold if next_bin < search.bins.features[search.node.feature].n_bins else np.inf


@inline
def _find_ranges(search: Search, offsets: Array, n_lanes: int, lows: Array, highs: Array) -> None:
    """Write each lane's lowest and highest bin in the node."""
    samples, matrix = search.samples, search.matrix
    low, high = splat(np.inf), splat(0.0)
    for i in range(len(samples)):
        prefetch_bins(search, i, offsets[0], offsets[n_lanes - 1])
        bins = gather(matrix.cells, int64(samples[i].row) * matrix.row_step, offsets)
        low, high = minimum(bins, low), maximum(bins, high)
    store(lows, 0, low)
    store(highs, 0, high)


@with_methods(find_split=search_drawn_features, threshold=drawn_threshold)
class RandomSplitter(NamedTuple):
    categorical: Any

    @inline
    def of(self, worker: int) -> RandomSplitter:
        return RandomSplitter(self.categorical.of(worker))

    @inline
    def examine(self, search: Search, features: Array) -> None:
        """Two passes serve the whole group: one finds the ranges, and one sums the rows left of each cut.

        The cuts are then scored as the lanes of one vector. What does not fit that is examined by itself.
        """
        offsets, cuts = stack_array(GROUP, np.int64), stack_array(GROUP, np.int32)
        lows, highs = stack_array(GROUP, np.int32), stack_array(GROUP, np.int32)
        thresholds, gains = stack_array(GROUP, np.float64), stack_array(GROUP, np.float64)
        store(cuts, 0, -1.0)
        for lane in range(GROUP):  # Spare lanes repeat the last.
            offsets[lane] = features[min(lane, len(features) - 1)] * search.matrix.column_step
        _find_ranges(search, offsets, len(features), lows, highs)
        for lane in range(len(features)):
            column = search.bins.features[features[lane]]
            if not (
                column.is_categorical or highs[lane] == column.n_bins or search.rules.constraints.binds(features[lane])
            ):
                cuts[lane], thresholds[lane] = draw_cut_between(
                    search, features[lane], int64(lows[lane]), int64(highs[lane])
                )
        self.score_cuts(search, offsets, cuts, len(features), gains)
        for lane in range(len(features)):
            feature = features[lane]
            if lows[lane] == highs[lane]:
                continue
            if search.bins.features[feature].is_categorical:
                self.categorical.examine_at_random(search, feature)
            elif cuts[lane] < 0:
                self.examine_alone(search, feature)
            elif search.is_contender(gains[lane], feature):
                search.accept(gains[lane], feature, THRESHOLD, cuts[lane], MISSING_UNSEEN)
                search.node.threshold = thresholds[lane]

    @inline
    def score_cuts(self, search: Search, offsets: Array, cuts: Array, n_lanes: int, gains: Array) -> None:
        """Score a drawn cut in each lane.

        With one target or two classes, the sums on the left stay in three vectors.
        """
        matrix, left = search.matrix, search.accumulators.left
        if search.n_channels == NARROW:
            weights = n_rows = targets = splat(0.0)
            for sample in search.samples:
                is_left = gather(matrix.cells, int64(sample.row) * matrix.row_step, offsets) <= load(cuts, 0)
                weights += where(is_left, float64(sample.weight), 0.0)
                targets += where(
                    is_left, search.rules.targets.first_channel(sample, search.accumulators, search.centre), 0.0
                )
                if search.params.counts_rows:
                    n_rows += where(is_left, float64(search.rules.missing.rows_in(sample)), 0.0)
            store(left, (WEIGHT, 0), weights)
            store(left, (ROWS, 0), n_rows)
            store(left, (TARGETS, 0), targets)
        else:
            for i in range(len(search.samples)):  # A row on the right goes to a position that is not scored.
                prefetch_bins(search, i, offsets[0], offsets[n_lanes - 1])
                entry, start = search.entry(search.samples[i]), int64(search.samples[i].row) * matrix.row_step
                for lane in range(n_lanes):
                    search.add(SPARE, lane + GROUP * (matrix.cells[start + offsets[lane]] > cuts[lane]), entry)
            search.unload(SPARE, 2 * GROUP)
        search.score(n_lanes, NOTHING, TOTAL)
        store(gains, 0, load(search.accumulators.gains, 0))

    @inline
    def examine_alone(self, search: Search, feature: int) -> None:
        """Score one feature's drawn cut.

        Its histogram has three positions: left of the cut, right of it, and missing.
        """
        row_bins, bin_at = search.scratch.keys[0], search.scratch.bin_at
        missing_bin = search.bins.features[feature].n_bins
        cut, threshold = draw_cut(search, feature)
        for i in range(len(search.samples)):
            bin_index = int64(row_bins[i])
            search.add(SPARE, int64(bin_index > cut) + int64(bin_index == missing_bin), search.entry(search.samples[i]))
        bin_at[SPARE * SLOT] = cut
        bin_at[SPARE * SLOT + 1] = missing_bin - 1
        scan_histogram(search, feature, SPARE, 2, SPARE)
        if search.node.feature == feature:
            search.node.threshold = threshold
