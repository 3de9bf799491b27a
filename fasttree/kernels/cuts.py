"""Finding a numeric feature's cut.

However the rows are gathered, they end up in consecutive bins of a histogram, in order of value:

- a node of few rows uses each row's rank within the node as its bin, so it never scans 256 empty ones;
- a larger node uses the codes themselves, and fills several features' histograms in one pass;
- a feature with more codes than bins is sorted, and scanned a window of distinct values at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from .compiler import Array, Record, step
from .machine import count_below, prefetch
from .nodes import GAP_LEFT, GAP_RIGHT, THRESHOLD
from .random import draw_share
from .search import GAP_UNSEEN, GROUP, SPARE, Search, search_drawn_features, stateless
from .sorting import key_code, key_position, sort_rows
from .targets import CARRIED, GAPS, KNOWN, NOTHING, TOTAL

FEW = 64  # rows that one vector comparison can rank
WINDOW = 256  # bins of a histogram
IDENTITY = SPARE + 1  # the row of `code_at` for bins that are codes
# How many rows ahead a scattered row's codes are fetched: about one memory latency.
LOOKAHEAD = 16


@step
def offer_cuts(search: Search, feature: int, n: int, slot: int, has_gaps: bool) -> None:
    """Let the cuts after `n` cumulated bins contend, with the gaps on either side or left out."""
    blends = search.rules.missing.blends()
    total = KNOWN if has_gaps and blends else TOTAL
    for gaps_go_left in range(2 if has_gaps and not blends else 1):
        gain = search.score(n, GAPS if gaps_go_left else NOTHING, total)
        if search.is_contender(gain, feature):
            cut = search.buffers.code_at[slot, search.first_best(n, gain)]
            gap = GAP_LEFT if gaps_go_left else GAP_RIGHT if has_gaps else GAP_UNSEEN
            search.accept(gain, feature, THRESHOLD, cut, gap)


@step
def scan_histogram(search: Search, feature: int, slot: int, n: int, code_row: int) -> None:
    """Scan a slot whose first `n` bins hold values, and whose next bin holds the gaps."""
    may_have_gaps = search.bins.features[feature].has_gaps
    search.unload(slot, n + may_have_gaps)
    has_gaps = may_have_gaps and search.take_gaps(n)
    search.cumulate(n)
    offer_cuts(search, feature, n, code_row, has_gaps)


@step
def _fill_by_code(search: Search, n_slots: int) -> None:
    samples, tally, targets = search.samples, search.tally, search.rules.targets
    cells, row_step, offsets = search.codes.cells, search.codes.row_step, search.buffers.offsets
    is_scattered, last = row_step > 1, len(samples) - 1
    for i in range(len(samples)):
        if is_scattered:
            ahead = int64(samples[uint64(min(i + LOOKAHEAD, last))].row) * row_step
            prefetch(cells, ahead + offsets[0])
            prefetch(cells, ahead + offsets[n_slots - 1])
        sample = samples[i]
        first, entry = int64(sample.row) * row_step, targets.entry(sample, tally, search.centre)
        count = search.rules.missing.count(sample)
        for slot in range(GROUP):  # a constant bound, so the loop is unrolled
            if slot == n_slots:
                break
            code = int64(cells[uint64(first + offsets[slot])])
            targets.deposit(tally.histogram, slot * tally.slot_size, code, entry)
            if search.limits.counts_rows:
                tally.counts[uint64(slot * tally.plane_size + code)] += count


@step
def _fill_by_rank(search: Search, n_slots: int) -> None:
    samples, cells, buffers = search.samples, search.codes.cells, search.buffers
    few = buffers.few_codes
    for slot in range(n_slots):
        for i in range(FEW):
            few[slot, i] = -1  # the highest code, which is below none
    for i in range(len(samples)):
        first = int64(samples[i].row) * search.codes.row_step
        for slot in range(n_slots):
            few[slot, i] = cells[uint64(first + buffers.offsets[slot])]
    for i in range(len(samples)):
        for slot in range(n_slots):
            rank = count_below(few, (slot, 0), FEW, few[slot, i])
            buffers.code_at[slot, uint64(rank)] = few[slot, i]
            search.deposit(slot, rank, samples[i])


@step
def _needs_slot(column: Record, is_small: bool) -> bool:
    n_bins = column.n_codes + column.has_gaps
    return (n_bins > 1) & (is_small | (n_bins <= WINDOW)) & (not column.is_categorical)


class BestCuts(NamedTuple):
    """The splitter that tries every cut of every drawn feature."""

    of = stateless  # type: ignore[misc]
    find = search_drawn_features  # type: ignore[misc]

    @step
    def examine(self, search: Search, features: Array) -> None:
        columns, n_rows, n_slots = search.bins.features, len(search.samples), 0
        is_small = n_rows <= FEW
        for feature in features:
            search.buffers.offsets[n_slots] = feature * search.codes.column_step
            n_slots += _needs_slot(columns[feature], is_small)
        if is_small:
            _fill_by_rank(search, n_slots)
        elif n_slots:
            _fill_by_code(search, n_slots)
        slot = 0
        for feature in features:
            column = columns[feature]
            if _needs_slot(column, is_small):
                n = n_rows if is_small else column.n_codes
                if is_small and column.has_gaps:
                    n = count_below(search.buffers.few_codes, (slot, 0), FEW, column.n_codes)
                scan_histogram(search, feature, slot, n, slot if is_small else IDENTITY)
                slot += 1
            elif column.is_categorical:
                search.rules.subsets.examine(search, feature)
            elif column.n_codes + column.has_gaps > WINDOW:
                search.rules.sorter.examine(search, feature)

    @step
    def threshold(self, search: Search, next_code: int) -> float:
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_code)


class SortedCuts(NamedTuple):
    """Every cut of a feature that has too many codes for one histogram."""

    @step
    def examine(self, search: Search, feature: int) -> None:
        samples, buffers, tally = search.samples, search.buffers, search.tally
        keys = buffers.keys[sort_rows(samples, search.codes, feature, buffers.keys, buffers.digits)]
        n_known = len(samples)
        while n_known and key_code(keys[n_known - 1]) == search.bins.features[feature].n_codes:
            n_known -= 1
            search.deposit(SPARE, 0, samples[key_position(keys[n_known])])
        search.unload(SPARE, 1)
        has_gaps = search.take_gaps(0)
        for channel in range(search.n_channels):
            tally.sums[CARRIED, channel] = 0.0
        done = 0
        while done < n_known:
            done, n = _fill_window(search, keys[:n_known], done)
            search.unload(SPARE, n)
            for channel in range(search.n_channels):
                tally.left[channel, 0] += tally.sums[CARRIED, channel]
            search.cumulate(n)
            for channel in range(search.n_channels):
                tally.sums[CARRIED, channel] = tally.left[channel, n - 1]
            offer_cuts(search, feature, n, SPARE, has_gaps)


@step
def _fill_window(search: Search, keys: Array, first: int) -> tuple[int, int]:
    """Deposit sorted rows from `first` on, a bin per code. Returns where it stopped and the bins used."""
    position, previous = -1, -1
    for i in range(first, len(keys)):
        prefetch(search.samples, key_position(keys[uint64(min(i + LOOKAHEAD, len(keys) - 1))]))
        key = keys[uint64(i)]
        position, previous = position + (key_code(key) != previous), key_code(key)
        if position == WINDOW:
            return i, WINDOW
        search.buffers.code_at[SPARE, uint64(position)] = previous
        search.deposit(SPARE, position, search.samples[key_position(key)])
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


class RandomCuts(NamedTuple):
    """The splitter of extra trees: one random cut per drawn feature."""

    of = stateless  # type: ignore[misc]
    find = search_drawn_features  # type: ignore[misc]
    threshold = drawn_threshold  # type: ignore[misc]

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
                search.deposit(SPARE, int64(code > cut) + int64(code == gap_code), search.samples[i])
            code_at[SPARE, 0], code_at[SPARE, 1] = cut, gap_code - 1
            scan_histogram(search, feature, SPARE, 2, SPARE)
            if search.node.feature == feature:
                search.node.threshold = threshold
