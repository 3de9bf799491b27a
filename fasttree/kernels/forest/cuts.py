"""The best cut of one feature of a large node, from its histogram as float64 sums in `Work.sums`.

The lines are the weights, the rows, and then the channels: a target about its mean, or each class but the heaviest.
That class follows them, and deviates by minus the others' sum.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, choose, count_below, inline, int64, stack_array, step, uint64, unvectorised
from ..jit.simd import LANES, backwards, lane_numbers, largest, last_lane, load, running_sum, splat, store, where
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from ..random import draw_below, draw_bits, draw_share
from ..sorting import ordered_key
from ..tree.workspace import shuffle
from ..vector_math import minimum, sum_lanes
from .state import GROUP, LEAF, MISSING_UNSEEN, REMEMBERED, SLOT, ForestState, Work, drawn_threshold, is_better

WEIGHT, ROWS, CHANNELS = range(3)
MISSING = SLOT - 1  # the column to which the missing values' sums are moved
N_ORDERINGS = 8  # With over two classes, categories are ordered by the share of each of so many heaviest classes.
KEYS_AT_ONCE = 16  # are compared with one key


@inline
def draw_group(forest: ForestState, work: Work, n_drawn: int) -> int:
    """Draw the next features into `work.feature_order`, and count them.

    After `max_features` they come one by one, until some feature can split.
    """
    n_features, n_wanted = len(forest.bins.features), forest.limits.max_features
    count = min(GROUP, n_wanted - n_drawn)
    if count <= 0:
        count = int64(n_drawn < n_features and work.search[0].feature == LEAF)
    if n_wanted < n_features:
        shuffle(work.node[0].seed, work.feature_order, work.swaps, n_features, range(n_drawn, n_drawn + count))
    return count


@unvectorised
def list_varying(work: Work, features: Array, out: Array) -> int:
    """Write the features that no ancestor found without a cut, and count them."""
    count = 0
    for feature in features:
        out[count] = feature
        count += (work.node[0].constants >> min(feature, REMEMBERED)) & 1 == 0
    return count


@inline
def note_constant(work: Work) -> None:
    """Note that the candidate has no cut in this node, and so has none in its descendants."""
    if work.search[0].candidate < REMEMBERED:
        work.node[0].constants |= 1 << work.search[0].candidate


@inline
def _add_up(line: Array, n: int) -> float:
    total = splat(0.0)
    for first in range(0, n, LANES):
        total += load(line, first)
    return sum_lanes(total)


@inline
def _best_cut(
    forest: ForestState, work: Work, sums: Array, n: int, tried: range, is_missing_left: bool
) -> tuple[float, int]:
    """The gain per weight and the place of the best of the tried cuts among `n` bins, or a negative gain."""
    left, right = stack_array(SLOT, np.float64), stack_array(SLOT, np.float64)
    squared, added = stack_array(SLOT, np.float64), stack_array(SLOT, np.float64)
    # Each side's weight is summed by itself, since a light side would vanish in a difference.
    before, after = sums[WEIGHT, MISSING] * is_missing_left, sums[WEIGHT, MISSING] * (not is_missing_left)
    last = (n - 1) & -LANES
    store(right, last + LANES, after)
    for first in range(0, n, LANES):
        running = running_sum(load(sums, (WEIGHT, first))) + before
        store(left, first, running)
        before = last_lane(running)
        running = running_sum(backwards(load(sums, (WEIGHT, last - first)))) + after
        store(right, last - first, backwards(running))
        after = last_lane(running)
        store(squared, first, 0.0)
        store(added, first, 0.0)
    for line in range(CHANNELS, CHANNELS + work.search[0].n_channels):
        mean = (_add_up(sums[line], n) + sums[line, MISSING]) / (before + right[last + LANES])
        total = sums[line, MISSING] * is_missing_left
        for first in range(0, tried.stop, LANES):
            running = running_sum(load(sums, (line, first))) + total
            total = last_lane(running)
            deviation = running - load(left, first) * mean
            store(squared, first, load(squared, first) + deviation * deviation)
            store(added, first, load(added, first) + deviation)
    min_rows, min_weight = forest.limits.min_rows_leaf, max(work.job[0].min_weight, 1e-300)
    n_rows = _add_up(sums[ROWS], n) + sums[ROWS, MISSING] if min_rows > 1 else 0.0
    total = sums[ROWS, MISSING] * is_missing_left
    best_gain, best_cut = splat(-1.0), splat(0.0)
    for first in range(0, tried.stop, LANES):
        on_left, on_right, cuts = load(left, first), load(right, first + 1), lane_numbers() + first
        is_allowed = (minimum(on_left, on_right) >= min_weight) & (load(sums, (WEIGHT, first)) > 0.0)
        is_allowed = is_allowed & (cuts >= tried.start) & (cuts < tried.stop)
        if min_rows > 1:
            running = running_sum(load(sums, (ROWS, first))) + total
            total = last_lane(running)
            is_allowed = is_allowed & (minimum(running, n_rows - running) >= min_rows)
        gain = (load(squared, first) + load(added, first) * load(added, first)) / (2.0 * on_left * on_right)
        is_best = is_allowed & (gain > best_gain)
        best_gain, best_cut = where(is_best, gain, best_gain), where(is_best, cuts, best_cut)
    gain = largest(best_gain)
    return gain, -int64(largest(where(best_gain >= gain, 0.0 - best_cut, -np.inf)))


@unvectorised
def _order_categories(work: Work, n_cells: int, line: int, seed: int, order: Array) -> int:
    """Sort the bins that hold rows by their mean in a line, or at random for the line 0, and count them."""
    keys, sums, n_present = stack_array(SLOT, np.uint64), work.sums, 0
    for bin_index in range(n_cells):
        order[n_present] = bin_index
        n_present += sums[WEIGHT, bin_index] > 0
    for place in range(n_present):
        bin_index = order[place]
        mean = sums[line, bin_index] / sums[WEIGHT, bin_index] if line else draw_share(seed, bin_index)
        keys[place] = ordered_key(mean, bin_index)
    for place in range(KEYS_AT_ONCE):
        keys[n_present + place] = uint64(-1)
    for key in keys[:n_present]:
        place = 0
        for first in range(0, n_present, KEYS_AT_ONCE):
            place += count_below(keys, first, KEYS_AT_ONCE, key)
        order[place] = int64(key) & 255
    return n_present


@unvectorised
def _take_set(work: Work, n_bins: int, has_missing: bool, order: Array, n_first: int) -> None:
    """Split the first categories of the order from the others.

    The lighter side goes left, so that a category which the node lacks follows the heavier one.
    """
    excess = 0.0
    for place in range(len(order)):
        excess += choose(place < n_first, 1.0, -1.0) * work.sums[WEIGHT, order[place]]
    for bin_index in range(n_bins + 1):
        work.branches[bin_index] = 1
    for place in range(len(order)):
        work.branches[order[place]] = (place < n_first) == (excess > 0)
    is_seen = has_missing and work.sums[WEIGHT, n_bins] > 0
    work.search[0].missing = int64(work.branches[n_bins]) if is_seen else MISSING_UNSEEN


@inline
def _set_missing_apart(sums: Array, n_lines: int, n_bins: int, has_missing: bool) -> bool:
    """Move the missing values' sums to their own column, and tell whether there are any."""
    for line in range(n_lines):
        sums[line, MISSING] = sums[line, n_bins] if has_missing else 0.0
        store(sums, (line, n_bins), 0.0)
    return sums[WEIGHT, MISSING] > 0


@unvectorised
def _reorder(sums: Array, n_lines: int, order: Array, out: Array) -> None:
    for line in range(n_lines):
        for place in range(len(order)):
            out[line, place] = sums[line, order[place]]
        store(out, (line, len(order)), 0.0)
        out[line, MISSING] = 0.0


@step
def examine(worker: int, forest: ForestState) -> None:
    """Let the best cut of the candidate contend, or in an extra tree one that is drawn.

    A numeric feature of an extra tree comes as three bins: left of its drawn cut, right of it, and missing.
    """
    work, bins, draws_cuts = forest.work_of(worker), forest.bins, forest.limits.draws_cuts
    search, seed = work.search[0], work.node[0].seed
    feature, n_lines = search.candidate, CHANNELS + search.n_channels
    column, order = bins.features[feature], stack_array(SLOT, np.int64)
    sums = work.sums[(len(work.sums) >> 1) * column.is_categorical :]
    n, cuts = (2, range(1)) if draws_cuts else (column.n_bins, range(column.n_bins))
    has_missing = not column.is_categorical and _set_missing_apart(sums, n_lines, n, column.has_missing)
    n_tries = 1 + has_missing
    if column.is_categorical and search.n_channels > 1 and not draws_cuts:
        n_tries = min(N_ORDERINGS, search.n_channels + 1)
    for attempt in range(n_tries):
        if column.is_categorical:
            line = 0 if draws_cuts else n_lines - attempt - (search.n_channels == 1)
            n = _order_categories(work, column.n_bins + column.has_missing, line, draw_bits(seed, feature), order)
            _reorder(work.sums, n_lines, order[:n], sums)
            drawn = draw_below(seed, len(bins.features) + feature, n - 1)
            cuts = range(drawn, drawn + 1) if draws_cuts else range(n)
        gain, cut = _best_cut(forest, work, sums, n, cuts, has_missing and attempt == 1)
        if column.is_categorical and n < 2:
            note_constant(work)
        if gain < 0 or not is_better(search, seed, gain):
            continue
        search.cut = cut
        if column.is_categorical:
            _take_set(work, column.n_bins, column.has_missing, order[:n], cut + 1)
            continue
        search.missing = MISSING_UNSEEN if not has_missing else MISSING_LEFT if attempt else MISSING_RIGHT
        if draws_cuts:
            search.cut = search.drawn
            search.threshold = drawn_threshold(bins, seed, feature, search.low, search.high, search.drawn)
