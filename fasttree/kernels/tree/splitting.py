"""CART's splitter, which tries every cut of each drawn feature.

A splitter is a struct with a member `categorical`, which handles categorical features, and three methods:

- `of(worker)` is the splitter with one thread's working arrays.
- `find_split(search)` leaves the best split in `search.node`.
- `threshold(search, next_bin)` is that split's threshold, given the lowest bin that went right.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, count_below, float64, inline, int64, stack_array, unvectorised, with_methods
from ..jit.simd import LANES, Vector, gather, largest, load, splat, store, where
from ..nodes import MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..vector_math import absolute, maximum
from .histogram import build_histograms_by_bin, build_histograms_by_rank, build_window, start_sorted_sweep
from .search import MISSING_UNSEEN, NARROW, Search
from .workspace import (
    FEW_ROWS,
    GROUP,
    IDENTITY,
    KNOWN,
    MISSING,
    MOST_SHUFFLED,
    NOTHING,
    SLOT,
    SPARE,
    TARGETS,
    TOTAL,
    WEIGHT,
    WINDOW,
    draw_stride,
    shuffle,
    unshuffle,
)

# Finding, for a node of a few rows, the features of a group that can hold its best split.
#
# A feature is a lane of a vector, and each row's value is tried as a cut against all rows. That is quadratic in the
# rows, but has no histogram, no sort and no branch. A category's value is its mean target. Only the features that pass
# are examined in full, so the tree is the one that examining all would give.


SCREENED_ROWS = 16
FEWEST_SCREENED = 3  # features


@inline
def _order_by_means(values: Array, terms: Array, n_rows: int, is_categorical: Vector) -> None:
    means = stack_array(LANES, np.float64, SCREENED_ROWS)
    for i in range(n_rows):
        weight = target = splat(0.0)
        for j in range(n_rows):
            is_same = absolute(load(values, (j, 0)) - load(values, (i, 0))) < 0.5
            weight += where(is_same, terms[0, j], 0.0)
            target += where(is_same, terms[1, j], 0.0)
        store(means, (i, 0), where(is_categorical > 0.0, target / weight, load(values, (i, 0))))
    for i in range(n_rows):
        store(values, (i, 0), load(means, (i, 0)))


@unvectorised
def screen(search: Search, features: Array, kept: Array) -> int:
    """Write the features that may win to `kept`, in their order, and count them. The node has a narrow target."""
    samples, matrix, left = search.samples, search.matrix, search.accumulators.left
    offsets, lanes = stack_array(LANES, np.int64), stack_array(LANES, np.float64, 3)
    values, terms = stack_array(LANES, np.float64, SCREENED_ROWS), stack_array(SCREENED_ROWS, np.float64, 2)
    for lane in range(LANES):  # Spare lanes repeat the last.
        feature = features[min(lane, len(features) - 1)]
        column = search.bins.features[feature]
        offsets[lane] = feature * matrix.column_step
        lanes[0, lane], lanes[1, lane] = column.is_categorical, column.n_bins + column.is_categorical
    highest = splat(0.0)
    for i in range(len(samples)):
        bins = gather(matrix.cells, int64(samples[i].row) * matrix.row_step, offsets)
        store(values, (i, 0), bins)
        highest = maximum(bins, highest)
        terms[0, i] = float64(samples[i].weight)
        terms[1, i] = search.rules.targets.first_channel(samples[i], search.accumulators, search.centre)
    if largest(load(lanes, (0, 0))) > 0:
        _order_by_means(values, terms, len(samples), load(lanes, (0, 0)))
    for i in range(len(samples)):
        weight = target = splat(0.0)
        for j in range(len(samples)):
            is_left = load(values, (j, 0)) <= load(values, (i, 0))
            weight += where(is_left, terms[0, j], 0.0)
            target += where(is_left, terms[1, j], 0.0)
        store(left, (WEIGHT, i * LANES), weight)
        store(left, (TARGETS, i * LANES), target)
    to_reach = search.score(len(samples) * LANES, NOTHING, TOTAL) - 4 * search.tolerance
    best = splat(0.0)  # Categories of equal means still give a split without gain.
    for i in range(len(samples)):
        best = maximum(load(search.accumulators.gains, i * LANES), best)
    store(lanes, (2, 0), where(highest >= load(lanes, (1, 0)), np.inf, best))  # Missing values may also go left.
    n_kept = 0
    for lane in range(len(features)):
        kept[n_kept] = features[lane]
        gain = lanes[2, lane]
        is_kept = (gain >= to_reach) & search.is_contender(gain, features[lane])
        if is_kept and 0 < gain < np.inf and not search.params.lowest_wins:
            to_reach = gain + 0.5 * search.tolerance  # Those that only tie with it come too late.
        n_kept += is_kept
    return n_kept


SINGLY_ROWS = 2  # A node this small examines its features one by one, since the first may already part it purely.


@unvectorised
def search_drawn_features(splitter: Any, search: Search) -> None:
    """Examine `max_features` features, a group at a time, and then one by one until some feature can split.

    Given a shortlist, examine just that.
    """
    order, swaps = search.scratch.feature_order, search.scratch.swaps
    node, params, shortlist = search.node, search.params, search.shortlist
    n_features = len(shortlist) if len(shortlist) else len(search.bins.features)
    n_wanted = min(params.max_features, n_features)
    is_shuffled = params.shuffles and n_features <= MOST_SHUFFLED and len(shortlist) == 0
    stride = draw_stride(node.seed, n_features, params.shuffles and len(shortlist) == 0)
    group = stack_array(GROUP, np.int32)
    group_size = GROUP if SINGLY_ROWS < node.size <= params.max_work // GROUP else 1
    n_drawn = 0
    while n_drawn < n_features and (n_drawn < n_wanted or node.feature < 0) and not search.is_over():
        size = max(1, min(group_size, n_wanted - n_drawn))
        features = (shortlist if len(shortlist) else order)[n_drawn : n_drawn + size]
        if is_shuffled:
            shuffle(node.seed, order, swaps, n_features, range(n_drawn, n_drawn + size))
        elif n_features > MOST_SHUFFLED and len(shortlist) == 0:
            features = group[:size]
            for k in range(size):
                features[k] = stride.feature_at(n_drawn + k)
        splitter.examine(search, features)
        n_drawn += size
    unshuffle(order, swaps, n_drawn * is_shuffled)


@inline
def offer_cuts(search: Search, feature: int, slot: int, n: int, bin_slot: int, has_missing: bool) -> bool:
    """Sweep a slot's `n` positions, and let their cuts contend with the missing values on either side, or left out.

    `bin_slot` is the slot of `scratch.bin_at` that gives the positions' bins. Returns whether any cut is allowed.
    """
    is_fractional = search.rules.missing.is_fractional()
    search.rules.constraints.select_feature(feature)
    gain = search.sweep(slot, n, KNOWN if has_missing and is_fractional else TOTAL)
    missing = MISSING_RIGHT if has_missing else MISSING_UNSEEN
    has_cut = gain > -np.inf
    while True:
        if search.is_contender(gain, feature):
            cut = search.scratch.bin_at[bin_slot * SLOT + search.first_best(n, gain)]
            search.accept(gain, feature, THRESHOLD, cut, missing)
        if missing != MISSING_RIGHT or is_fractional:
            break
        gain = search.score(n, MISSING, TOTAL)
        missing = MISSING_LEFT
    search.rules.constraints.select_feature(len(search.bins.features))
    return has_cut


@inline
def scan_histogram(search: Search, feature: int, slot: int, n: int, bin_slot: int) -> bool:
    """Offer the cuts of a slot whose position `n` holds the missing values."""
    has_missing = search.bins.features[feature].has_missing
    if has_missing:
        search.unload_vector(slot * SLOT + n, search.accumulators.left, 0)
        has_missing = search.take_missing(0)
    search.start_sweep()
    return offer_cuts(search, feature, slot, n, bin_slot, has_missing)


@inline
def _fits_a_slot(column: Record, is_small_node: bool) -> bool:
    n_bins = column.n_bins + column.has_missing
    return (n_bins > 1) & (is_small_node | (n_bins <= WINDOW))


@with_methods(find_split=search_drawn_features)
class BestSplitter(NamedTuple):
    categorical: Any  # CategorySubsets or NoCategories
    many_bins: Any  # SortedCuts, or NoSorting if every numeric feature fits a slot

    @inline
    def of(self, worker: int) -> BestSplitter:
        return BestSplitter(self.categorical.of(worker), self.many_bins)

    @unvectorised
    def examine(self, search: Search, features: Array) -> None:
        """Leave out, of at most `GROUP` features, those that are constant and those that a screen rules out."""
        kept, n_kept = stack_array(GROUP, np.int32), 0
        for feature in features:
            kept[n_kept] = feature
            n_kept += not search.is_constant(feature)
        is_tiny = len(search.samples) <= SCREENED_ROWS and search.n_channels == NARROW
        if search.params.allows_any_cut and is_tiny and n_kept >= FEWEST_SCREENED:
            n_kept = screen(search, kept[:n_kept], kept)
        if n_kept:
            self.examine_fully(search, kept[:n_kept])

    @unvectorised
    def examine_fully(self, search: Search, features: Array) -> None:
        """Build their histograms together, and scan each."""
        columns = search.bins.features
        n_rows = len(search.samples)
        is_small = n_rows <= FEW_ROWS
        offsets = stack_array(GROUP, np.int64)
        n_slots = 0
        for feature in features:
            offsets[n_slots] = feature * search.matrix.column_step
            n_slots += _fits_a_slot(columns[feature], is_small)
        if is_small:
            build_histograms_by_rank(search, offsets, n_slots)
        elif n_slots:
            build_histograms_by_bin(search, offsets, n_slots)
        slot = 0
        for feature in features:
            column = columns[feature]
            has_slot, bin_slot = _fits_a_slot(column, is_small), slot if is_small else IDENTITY
            n_positions = n_rows if is_small else column.n_bins
            if column.is_categorical and (has_slot or column.n_bins > 1):
                self.categorical.examine(search, feature, slot, (n_positions + column.has_missing) * has_slot, bin_slot)
            elif has_slot:
                if is_small and column.has_missing:
                    n_positions = count_below(search.scratch.few_bins, slot * FEW_ROWS, FEW_ROWS, column.n_bins)
                if not scan_histogram(search, feature, slot, n_positions, bin_slot):
                    search.note_constant(feature)
            elif column.n_bins > 1:
                self.many_bins.examine(search, feature)
            slot += has_slot

    @inline
    def threshold(self, search: Search, next_bin: int) -> float:
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_bin)


class SortedCuts(NamedTuple):
    """Every cut of a feature that has too many bins for one histogram."""

    @unvectorised
    def examine(self, search: Search, feature: int) -> None:
        line, n_known = start_sorted_sweep(search, feature)
        keys = search.scratch.keys[line, :n_known]
        n_done = 0
        while n_done < n_known:
            n_done, n_positions = build_window(search, keys, n_done)
            offer_cuts(search, feature, SPARE, n_positions, SPARE, n_known < len(search.samples))


class NoSorting(NamedTuple):
    """Stands in for `SortedCuts` where no feature needs it, so that it is not compiled."""

    @unvectorised
    def examine(self, search: Search, feature: int) -> None:
        pass
