"""Finding a numeric feature's cut.

However the rows are gathered, they end up in consecutive bins of a histogram, in order of value:

- a node of few rows uses each row's rank within the node as its bin, so it never scans 256 empty ones;
- a larger node uses the codes themselves, and fills several features' histograms in one pass;
- a feature with more codes than bins is sorted, and scanned a window of distinct values at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .compiler import Array, Record, borrows, step
from .machine import count_below, prefetch, stack_array
from .nodes import GAP_LEFT, GAP_RIGHT, THRESHOLD
from .random import draw_share
from .search import GAP_UNSEEN, GROUP, SLOT, SPARE, Search, search_drawn_features, stateless
from .sorting import key_code, key_position, sort_rows
from .targets import GAPS, KNOWN, TOTAL

FEW = 64  # rows that one vector comparison can rank
WINDOW = 256  # bins of a histogram
IDENTITY = SPARE + 1  # the slot of `code_at` for bins that are codes
# How many rows ahead a scattered row's codes are fetched: about one memory latency.
LOOKAHEAD = 16


@step
def offer_cuts(search: Search, feature: int, slot: int, n: int, code_slot: int, has_gaps: bool) -> None:
    """Sweep a slot's `n` bins and let their cuts contend, with the gaps on either side or left out."""
    blends = search.rules.missing.blends()
    search.rules.bounds.turn_to(feature)
    gain = search.sweep(slot, n, KNOWN if has_gaps and blends else TOTAL)
    gap = GAP_RIGHT if has_gaps else GAP_UNSEEN
    while True:
        if search.is_contender(gain, feature):
            cut = search.buffers.code_at[code_slot * SLOT + search.first_best(n, gain)]
            search.accept(gain, feature, THRESHOLD, cut, gap)
        if gap != GAP_RIGHT or blends:
            break
        gain, gap = search.score(n, GAPS, TOTAL), GAP_LEFT
    search.rules.bounds.turn_to(len(search.bins.features))


@step
def scan_histogram(search: Search, feature: int, slot: int, n: int, code_slot: int) -> None:
    """Scan a slot whose first `n` bins hold values, and whose next bin holds the gaps."""
    has_gaps = search.bins.features[feature].has_gaps
    if has_gaps:
        search.unload_lanes(slot * SLOT + n, search.tally.left, 0)
        has_gaps = search.take_gaps(0)
    search.start_sweep()
    offer_cuts(search, feature, slot, n, code_slot, has_gaps)


@step
def _fill_by_code(search: Search, offsets: Array, n_slots: int) -> None:
    samples, cells, row_step = search.samples, search.codes.cells, search.codes.row_step
    histogram = search.tally.histogram
    first, last, n_ahead = offsets[0], offsets[n_slots - 1], len(samples) - LOOKAHEAD if row_step > 1 else 0
    for i in range(len(samples)):
        if i < n_ahead:
            ahead = int64(samples[i + LOOKAHEAD].row) * row_step
            prefetch(cells, ahead + first)
            prefetch(cells, ahead + last)
        start, entry = int64(samples[i].row) * row_step, search.entry(samples[i])
        for slot in range(GROUP):  # a constant bound, so the loop is unrolled
            if slot == n_slots:
                break
            search.rules.targets.deposit(histogram, slot * SLOT + int64(cells[start + offsets[slot]]), entry[0])
    for slot in range(n_slots if search.limits.counts_apart else 0):
        for sample in samples:
            code = int64(cells[int64(sample.row) * row_step + offsets[slot]])
            search.tally.counts[slot * SLOT + code] += search.entry(sample)[1]


@step
def _fill_by_rank(search: Search, offsets: Array, n_slots: int) -> None:
    samples, cells, few, code_at = search.samples, search.codes.cells, search.buffers.few_codes, search.buffers.code_at
    for i in range(GROUP * FEW):
        few[i] = -1  # the highest code, which is below none
    for i in range(len(samples)):
        start = int64(samples[i].row) * search.codes.row_step
        for slot in range(GROUP):
            if slot == n_slots:
                break
            few[slot * FEW + i] = cells[start + offsets[slot]]
    for i in range(len(samples)):
        entry = search.entry(samples[i])
        for slot in range(GROUP):
            if slot == n_slots:
                break
            code = few[slot * FEW + i]
            rank = count_below(few, slot * FEW, FEW, code)
            code_at[slot * SLOT + rank] = code
            search.deposit(slot, rank, entry)


@step
def _needs_slot(column: Record, is_small: bool) -> bool:
    n_bins = column.n_codes + column.has_gaps
    return (n_bins > 1) & (is_small | (n_bins <= WINDOW))


@borrows(of=stateless, find=search_drawn_features)
class BestCuts(NamedTuple):
    """The splitter that tries every cut of every drawn feature."""

    @step
    def examine(self, search: Search, features: Array) -> None:
        columns, n_rows, n_slots = search.bins.features, len(search.samples), 0
        is_small, offsets = n_rows <= FEW, stack_array(GROUP, np.int64)  # where each slot's feature starts
        for feature in features:
            offsets[n_slots] = feature * search.codes.column_step
            n_slots += _needs_slot(columns[feature], is_small)
        if is_small:
            _fill_by_rank(search, offsets, n_slots)
        elif n_slots:
            _fill_by_code(search, offsets, n_slots)
        slot = 0
        for feature in features:
            column = columns[feature]
            if _needs_slot(column, is_small):
                n, code_slot = (n_rows, slot) if is_small else (column.n_codes, IDENTITY)
                if column.is_categorical:
                    search.rules.subsets.examine_bins(search, feature, slot, n + column.has_gaps, code_slot)
                else:
                    if is_small and column.has_gaps:
                        n = count_below(search.buffers.few_codes, slot * FEW, FEW, column.n_codes)
                    scan_histogram(search, feature, slot, n, code_slot)
                slot += 1
            elif column.n_codes > 1 and column.is_categorical:
                search.rules.subsets.examine(search, feature)
            elif column.n_codes > 1:
                search.rules.sorter.examine(search, feature)

    @step
    def threshold(self, search: Search, next_code: int) -> float:
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_code)


class SortedCuts(NamedTuple):
    """Every cut of a feature that has too many codes for one histogram."""

    @step
    def examine(self, search: Search, feature: int) -> None:
        side, n_known = start_sorted_sweep(search, feature)
        keys, done = search.buffers.keys[side, :n_known], 0
        while done < n_known:
            done, n = fill_window(search, keys, done)
            offer_cuts(search, feature, SPARE, n, SPARE, n_known < len(search.samples))


@step
def start_sorted_sweep(search: Search, feature: int) -> tuple[int, int]:
    """Sort the rows and sum up the gaps. Returns the row of `buffers.keys` that is sorted, and the known rows."""
    samples, buffers, n_known = search.samples, search.buffers, len(search.samples)
    side = sort_rows(samples, search.codes, feature, buffers.keys, buffers.digits)
    while n_known and key_code(buffers.keys[side, n_known - 1]) == search.bins.features[feature].n_codes:
        n_known -= 1
        search.deposit(SPARE, 0, search.entry(samples[key_position(buffers.keys[side, n_known])]))
    search.unload(SPARE, 1)
    search.take_gaps(0)
    search.start_sweep()
    return side, n_known


@step
def fill_window(search: Search, keys: Array, first: int) -> tuple[int, int]:
    """Deposit sorted rows from `first` on, a bin per code. Returns where it stopped and the bins used."""
    position, previous = -1, -1
    for i in range(first, len(keys)):
        prefetch(search.samples, key_position(keys[min(i + LOOKAHEAD, len(keys) - 1)]))
        key = keys[i]
        position, previous = position + (key_code(key) != previous), key_code(key)
        if position == WINDOW:
            return i, WINDOW
        search.buffers.code_at[SPARE * SLOT + position] = previous
        search.deposit(SPARE, position, search.entry(search.samples[key_position(key)]))
    return len(keys), position + 1


@step
def draw_cut(search: Search, feature: int) -> tuple[int, float]:
    """A cut uniform between the node's least and greatest value: its code, or -1, and its threshold.

    Leaves each row's code in `buffers.keys[0]`.
    """
    bins, column, codes = search.bins, search.bins.features[feature], search.buffers.keys[0]
    low, high, gap_code = column.n_codes, -1, column.n_codes
    for i in range(len(search.samples)):
        codes[i] = code = int64(search.codes.at(search.samples[i].row, feature))
        low, high = min(low, code), max(high, code if code < gap_code else -1)
    if high <= low:
        return high, np.inf  # at most the gaps can be split off
    least, greatest = bins.values[column.first + low], bins.values[column.first + high]
    share = draw_share(search.node.seed, len(bins.features) + feature)
    threshold = (1.0 - share) * least + share * greatest
    if not least <= threshold < greatest:
        threshold = least
    cut = bins.last_code_within(feature, low, high, threshold)
    return cut, bins.edges[column.first + cut] if column.is_lossy else threshold


@step
def drawn_threshold(self: object, search: Search, next_code: int) -> float:
    return search.node.threshold if next_code < search.bins.features[search.node.feature].n_codes else np.inf


@borrows(of=stateless, find=search_drawn_features, threshold=drawn_threshold)
class RandomCuts(NamedTuple):
    """The splitter of extra trees: one random cut per drawn feature."""

    @step
    def examine(self, search: Search, features: Array) -> None:
        codes, code_at = search.buffers.keys[0], search.buffers.code_at
        for feature in features:
            column = search.bins.features[feature]
            if column.is_categorical:
                search.rules.subsets.examine_one(search, feature)
                continue
            cut, threshold = draw_cut(search, feature)
            if cut < 0 or (threshold == np.inf and not column.has_gaps):
                continue
            gap_code = column.n_codes
            for i in range(len(search.samples)):
                code = int64(codes[i])
                search.deposit(SPARE, int64(code > cut) + int64(code == gap_code), search.entry(search.samples[i]))
            code_at[SPARE * SLOT], code_at[SPARE * SLOT + 1] = cut, gap_code - 1
            scan_histogram(search, feature, SPARE, 2, SPARE)
            if search.node.feature == feature:
                search.node.threshold = threshold
