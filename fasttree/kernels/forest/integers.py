"""Histograms of integers, for whole weights and one target. Two classes are a target of 0 and 1.

A cell is an int64. Its high half sums weight × term, and its low half the weights, or 16 bits each of rows and weights.
The sums are exact, so where all features are drawn a larger child's histogram is its parent's less its sibling's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import (
    Array,
    Call,
    Record,
    call_step,
    float64,
    inline,
    int64,
    stack_array,
    step,
    unvectorised,
)
from ..jit.lanes import (
    WIDTH,
    Floats,
    Ints,
    accumulate,
    bits_of,
    higher,
    highest,
    lane_indices,
    lower,
    read_halves,
    select,
    spread,
    spread_last,
    to_floats,
    write,
)
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from ..tree.workspace import unshuffle
from .cuts import CHANNELS, ROWS, WEIGHT, draw_group, list_varying, note_constant
from .state import (
    GROUP,
    LEAF,
    MISSING_UNSEEN,
    MOST_TERM,
    SLOT,
    SMALL_ROWS,
    TERM_SHIFT,
    ForestState,
    Work,
    clear_search,
    draw_cut,
    drawn_threshold,
    is_better,
    row_of,
    term_of,
    times_of,
)
from .summing import CHUNK_ROWS, add_rows

MOST_WEIGHT = 2**21  # of a node; the mean size of its terms is then at least 2**9
MOST_COUNTED_WEIGHT = 2**16 - 1  # where the low half also counts rows
ROW_UNIT = 2**16
MOST_SUM = 2.0**30  # of weight × |term|
# A node's targets are rounded afresh if its best split explains a variance of less than this many squared units.
LEAST_EXPLAINED = 128.0**2
TOTAL = SLOT - 1  # The first feature's last cell is the sum of all rows.


class IntegerHistograms(NamedTuple):
    """Each array has a first axis for the threads."""

    group: Array  # (GROUP × SLOT,)
    kept: Array  # (places on the stack, features × SLOT): those of open nodes; it may have too few places, or none
    stacks: Array  # see `Stages`
    heights: Array
    examine: Call  # see `cuts`


class Sides(NamedTuple):
    """What a scan needs to know of its node."""

    counts: int  # the sum of the low halves
    terms: int  # and of the high ones
    weight_mask: int
    min_rows: int  # 0 if the rows are not counted
    min_weight: int

    @inline
    def score(self, counts: Ints, terms: Ints, tags: Ints, has_limits: bool) -> Ints:
        """Each cut's gain per weight, as from `tag_gains`. `has_limits` is a constant."""
        others = self.counts - counts
        if has_limits:
            left, right = to_floats(counts & self.weight_mask), to_floats(others & self.weight_mask)
        else:
            left, right = to_floats(counts), to_floats(others)
        # The lighter side's deviation from the node's mean has the smaller rounding error.
        lighter, weight = to_floats(select(left < right, terms, self.terms - terms)), lower(left, right)
        deviation = lighter - weight * (self.terms / (self.counts & self.weight_mask))
        scores = tag_gains(deviation * deviation / (left * right), tags, weight >= self.min_weight)
        if has_limits:
            return select(lower((counts >> 16) & 0xFFFF, (others >> 16) & 0xFFFF) >= self.min_rows, scores, 0)
        return scores


@inline
def tag_gains(gains: Floats, bins: Ints, is_allowed: Ints) -> Ints:
    """The bits of each gain, with 255 less its bin as the last byte, or 0 if the cut is not allowed."""
    return select(is_allowed, (bits_of(gains + 1e-30) | 255) - bins, 0)


@inline
def offer_tagged(work: Work, best: int, missing: int) -> bool:
    """Let the candidate's best cut contend, given as from `tag_gains`, and tell whether it won."""
    search = work.search[0]
    if best <= 0 or not is_better(search, work.node[0].seed, float64(np.int32(best).view(np.float32))):
        return False
    search.cut = 255 - (best & 255)
    search.missing = missing
    return True


@inline
def sides_of(forest: ForestState, job: Record, counts: int, terms: int) -> Sides:
    min_rows = forest.limits.min_rows_leaf
    min_weight = max(1, int64(np.ceil(job.min_weight)))
    return Sides(counts, terms, 0xFFFF if min_rows > 1 else 0x7FFFFFFF, min_rows * (min_rows > 1), min_weight)


@unvectorised
def _round_targets(forest: ForestState, samples: Array) -> None:
    """Give the samples terms about their mean, as fine as the cells allow."""
    origin = forest.targets[row_of(samples[0])]
    weight = total = 0.0
    for sample in samples:
        weight += times_of(sample)
        total += times_of(sample) * (forest.targets[row_of(sample)] - origin)
    mean = origin + total / weight
    total = farthest = 0.0
    for sample in samples:
        distance = abs(forest.targets[row_of(sample)] - mean)
        total += times_of(sample) * distance
        farthest = max(farthest, distance)
    scale = 1.0 / max(max(total / MOST_SUM, farthest / (MOST_TERM - 1)), 1e-300)
    for i in range(len(samples)):
        term = int64(np.rint((forest.targets[row_of(samples[i])] - mean) * scale))
        samples[i] = samples[i] & (1 << TERM_SHIFT) - 1 | term << TERM_SHIFT


class IntegerTerms(NamedTuple):
    """What rows add to a histogram; see `summing`."""

    cells: Array
    sign: int  # -1 takes them away

    @inline
    def prepare(self, forest: ForestState, work: Work, chunk: Array) -> int:
        row_unit, total = ROW_UNIT * (forest.limits.min_rows_leaf > 1), 0
        for i in range(len(chunk)):
            cell = (int64(np.int32(times_of(chunk[i]) * term_of(chunk[i]))) << 32) + times_of(chunk[i]) + row_unit
            self.cells[i] = -cell if self.sign < 0 else cell
            total += cell
        return self.sign * total

    @inline
    def position(self, i: int, slot: int, bin_index: int) -> int:
        return bin_index

    @inline
    def add(self, histogram: Array, position: int, i: int) -> None:
        histogram[position] += self.cells[i]


@inline
def _add_rows(forest: ForestState, work: Work, samples: Array, features: Array, sign: int, histogram: Array) -> None:
    total = add_rows(forest, work, samples, features, IntegerTerms(stack_array(CHUNK_ROWS, np.int64), sign), histogram)
    histogram[TOTAL] += total


@inline
def _count_cells(forest: ForestState, feature: int) -> int:
    return forest.bins.features[feature].n_bins + forest.bins.features[feature].has_missing


@inline
def _clear(forest: ForestState, features: Array, histogram: Array) -> None:
    for slot in range(len(features)):
        for first in range(0, _count_cells(forest, features[slot]), WIDTH):
            write(histogram, slot * SLOT + first, 0)
    histogram[TOTAL] = 0


@inline
def _best_cut(sides: Sides, cells: Array, bins: range, before: int, has_limits: bool) -> int:
    """The best score of the cuts after some bins, where `before` is on the left too. `has_limits` is a constant."""
    counts, terms, best = spread(before), spread(before >> 32), spread(0)
    own = lane_indices() + (bins.start & -WIDTH)
    for first in range(bins.start & -WIDTH, bins.stop, WIDTH):
        low, high = read_halves(cells, first)
        counts, terms = counts + accumulate(low), terms + accumulate(high)
        scores = sides.score(counts, terms, own, has_limits)
        best = higher(best, select((own >= bins.start) & (own < bins.stop), scores, 0) if has_limits else scores)
        counts, terms, own = spread_last(counts), spread_last(terms), own + WIDTH
    return highest(best)


@inline
def _scan(work: Work, sides: Sides, cells: Array, n_bins: int, has_missing: bool) -> bool:
    """Try every cut of a numeric feature, with its missing values on the right, and then on the left.

    Returns whether the limits allow any.
    """
    missing, has_cut = cells[n_bins] * has_missing, False
    for is_left in range(1 + (missing != 0)):
        first = 0
        while is_left and first < n_bins and cells[first] == 0:  # The missing values never go left alone.
            first += 1
        if is_left or sides.min_rows:
            best = _best_cut(sides, cells, range(first, n_bins), missing * is_left, True)
        else:
            best = _best_cut(sides, cells, range(n_bins), 0, False)
        offer_tagged(work, best, MISSING_LEFT if is_left else MISSING_RIGHT if missing else MISSING_UNSEEN)
        has_cut |= best > 0
    return has_cut


@inline
def _unload(work: Work, sides: Sides, cells: Array, n_cells: int) -> None:
    work.search[0].n_channels = 1
    weights, rows, terms = work.sums[WEIGHT], work.sums[ROWS], work.sums[CHANNELS]
    for i in range(n_cells):
        weights[i] = np.int32(cells[i] & sides.weight_mask)
        rows[i] = np.int32((cells[i] >> 16) & 0xFFFF)
        terms[i] = np.int32(cells[i] >> 32)


@inline
def _try_drawn_cut(forest: ForestState, work: Work, sides: Sides, cells: Array) -> None:
    """Try one cut of a numeric feature, with its missing values on the right, and on the left."""
    search, seed = work.search[0], work.node[0].seed
    column = forest.bins.features[search.candidate]
    negated_low, highs = spread(-256), spread(-1)
    for first in range(0, column.n_bins, WIDTH):
        bins = lane_indices() + first
        has_rows = (read_halves(cells, first)[0] != 0) & (bins < column.n_bins)
        negated_low, highs = select(has_rows, higher(negated_low, 0 - bins), negated_low), select(has_rows, bins, highs)
    low, high = -highest(negated_low), highest(highs)
    if high < 0:
        return
    cut, left, missing = (
        draw_cut(forest.bins, seed, search.candidate, low, high),
        0,
        cells[column.n_bins] * column.has_missing,
    )
    for bin_index in range(low, cut + 1):
        left += cells[bin_index]
    for is_left in range(1 + (missing != 0)):
        best = highest(sides.score(spread(left), spread(left >> 32), spread(0), True))
        if offer_tagged(work, best, MISSING_LEFT if is_left else MISSING_RIGHT if missing else MISSING_UNSEEN):
            search.cut = cut
            search.threshold = drawn_threshold(forest.bins, seed, search.candidate, low, high, cut)
        left += missing


@inline
def _search(forest: ForestState, work: Work, histograms: IntegerHistograms, worker: int, samples: Array) -> float:
    """Find the node's best split, and return its gain per weight."""
    node, search, height = work.node[0], work.search[0], histograms.heights[worker, 0]
    is_kept = height + 1 < histograms.kept.shape[1]  # Its smaller child needs the next place.
    varying, n_drawn = stack_array(GROUP, np.int32), 0
    while True:
        n_new = draw_group(forest, work, n_drawn)
        if n_new == 0:
            break
        features = work.feature_order[n_drawn : n_drawn + n_new]
        if not is_kept:
            features = varying[: list_varying(work, features, varying)]
        histogram = histograms.kept[worker, height, n_drawn * SLOT :] if is_kept else histograms.group[worker]
        n_drawn += n_new
        if len(features) == 0:
            continue
        if not (is_kept and node.has_histogram):
            _clear(forest, features, histogram)
            _add_rows(forest, work, samples, features, 1, histogram)
        sides = sides_of(forest, work.job[0], histogram[TOTAL] & 0xFFFFFFFF, histogram[TOTAL] >> 32)
        for slot in range(len(features)):
            search.candidate = features[slot]
            column, cells = forest.bins.features[features[slot]], histogram[slot * SLOT :]
            if column.is_categorical:
                _unload(work, sides, cells, column.n_bins + column.has_missing)
                call_step(histograms.examine, worker)
            elif forest.limits.draws_cuts:
                _try_drawn_cut(forest, work, sides, cells)
            elif not _scan(work, sides, cells, column.n_bins, column.has_missing):
                note_constant(work)
    unshuffle(work.feature_order, work.swaps, n_drawn * (forest.limits.max_features < len(forest.bins.features)))
    node.has_histogram = is_kept
    return search.gain


@step
def search_integers(worker: int, forest: ForestState, histograms: IntegerHistograms) -> None:
    work = forest.work_of(worker)
    node = work.node[0]
    samples = forest.samples[node.start : node.start + node.size]
    is_exact = forest.limits.n_classes > 0
    rounds_now = not (node.is_rounded or is_exact)
    node.is_rounded = True
    while True:
        if rounds_now:
            _round_targets(forest, samples)
            node.has_histogram = False
        gain = _search(forest, work, histograms, worker, samples)
        if is_exact or rounds_now or gain >= LEAST_EXPLAINED or work.search[0].feature == LEAF:
            return
        rounds_now = True
        clear_search(work.search[0])


@step
def subtract_sibling(worker: int, forest: ForestState, histograms: IntegerHistograms) -> None:
    """The larger child has its parent's place on the stack, and the smaller one the next."""
    work, height = forest.work_of(worker), histograms.heights[worker, 0]
    larger, smaller = histograms.stacks[worker, height], histograms.stacks[worker, height + 1]
    if larger.size <= SMALL_ROWS or larger.depth >= forest.limits.max_depth:
        return
    samples, order = forest.samples[smaller.start : smaller.start + smaller.size], work.feature_order
    larger.has_histogram = True
    smaller.has_histogram = smaller.size > SMALL_ROWS
    for first in range(0, len(forest.bins.features), GROUP):
        features = order[first : min(first + GROUP, len(forest.bins.features))]
        parent, own = (
            histograms.kept[worker, height, first * SLOT :],
            histograms.kept[worker, height + 1, first * SLOT :],
        )
        if smaller.has_histogram:
            _clear(forest, features, own)
        _add_rows(
            forest,
            work,
            samples,
            features,
            1 if smaller.has_histogram else -1,
            own if smaller.has_histogram else parent,
        )
        if not smaller.has_histogram:
            continue
        parent[TOTAL] -= own[TOTAL]
        for slot in range(len(features)):
            for i in range(slot * SLOT, slot * SLOT + _count_cells(forest, features[slot])):
                parent[i] -= own[i]
