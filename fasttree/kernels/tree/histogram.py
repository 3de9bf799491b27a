"""Building a node's histograms. However the rows are gathered, they end up in order of value:

- a node of few rows uses each row's rank within the node as its position, so it never scans 256 empty bins;
- a larger node uses the bins themselves, and fills several features' histograms in one pass;
- a feature with more bins than a histogram holds is sorted, and read a window of distinct values at a time.

`offsets` gives, for each of `n_slots` features, where its column starts in the matrix of bins.
"""

from __future__ import annotations

from ..jit import Array, count_below, inline, int64, prefetch
from ..sorting import key_bin, key_position, sort_rows
from .search import Search
from .workspace import FEW_ROWS, GROUP, SLOT, SPARE, WINDOW

LOOKAHEAD = 16  # A scattered row's bins are fetched this many rows ahead: about one memory latency.


@inline
def prefetch_bins(search: Search, i: int, first_offset: int, last_offset: int) -> None:
    """Start loading two bins of a row some way after sample `i`. Column-major bins are read in order, and need none."""
    samples, matrix = search.samples, search.matrix
    n_prefetched = len(samples) - LOOKAHEAD if matrix.row_step > 1 else 0
    if i < n_prefetched:
        ahead = int64(samples[i + LOOKAHEAD].row) * matrix.row_step
        prefetch(matrix.cells, ahead + first_offset)
        prefetch(matrix.cells, ahead + last_offset)


@inline
def build_histograms_by_bin(search: Search, offsets: Array, n_slots: int) -> None:
    if search.params.counts_apart:
        _add_rows(search, offsets, n_slots, True)
    else:
        _add_rows(search, offsets, n_slots, False)


@inline
def _add_rows(search: Search, offsets: Array, n_slots: int, counts_apart: bool) -> None:
    """`counts_apart` is a constant at each call, so the loop does not test it."""
    samples = search.samples
    cells, row_step = search.matrix.cells, search.matrix.row_step
    histogram = search.accumulators.histogram
    first_offset, last_offset = offsets[0], offsets[n_slots - 1]
    for i in range(len(samples)):
        prefetch_bins(search, i, first_offset, last_offset)
        start = int64(samples[i].row) * row_step
        sums, n_rows = search.entry(samples[i])
        for slot in range(GROUP):  # The bound is a constant, so the loop is unrolled.
            if slot == n_slots:
                break
            position = slot * SLOT + int64(cells[start + offsets[slot]])
            search.rules.targets.add(histogram, position, sums)
            if counts_apart:
                search.accumulators.counts[position] += n_rows


@inline
def build_histograms_by_rank(search: Search, offsets: Array, n_slots: int) -> None:
    """Build the histograms of at most `FEW_ROWS` rows, and note each position's bin in `scratch.bin_at`."""
    samples = search.samples
    few_bins, bin_at = search.scratch.few_bins, search.scratch.bin_at
    for i in range(n_slots * FEW_ROWS):
        few_bins[i] = -1  # This wraps to the highest bin, which is below none.
    for i in range(len(samples)):
        start = int64(samples[i].row) * search.matrix.row_step
        for slot in range(GROUP):
            if slot == n_slots:
                break
            few_bins[slot * FEW_ROWS + i] = search.matrix.cells[start + offsets[slot]]
    for i in range(len(samples)):
        entry = search.entry(samples[i])
        for slot in range(GROUP):
            if slot == n_slots:
                break
            bin_index = few_bins[slot * FEW_ROWS + i]
            rank = count_below(few_bins, slot * FEW_ROWS, FEW_ROWS, bin_index)
            bin_at[slot * SLOT + rank] = bin_index
            search.add(slot, rank, entry)


@inline
def start_sorted_sweep(search: Search, feature: int) -> tuple[int, int]:
    """Sort the rows, and sum those that miss the feature.

    Returns the sorted line of `scratch.keys`, and the others' count.
    """
    samples, keys = search.samples, search.scratch.keys
    line = sort_rows(samples, search.matrix, feature, keys, search.scratch.digit_counts)
    n_known = sum_missing(search, keys[line, : len(samples)], feature)
    search.start_sweep()
    return line, n_known


@inline
def sum_missing(search: Search, keys: Array, feature: int) -> int:
    """Note the sums of the rows that miss a feature, which come last among its sorted keys.

    Returns the others' count.
    """
    n_known = len(keys)
    while n_known and key_bin(keys[n_known - 1]) == search.bins.features[feature].n_bins:
        n_known -= 1
        search.add(SPARE, 0, search.entry(search.samples[key_position(keys[n_known])]))
    search.unload(SPARE, 1)
    search.take_missing(0)
    return n_known


@inline
def build_window(search: Search, keys: Array, first: int) -> tuple[int, int]:
    """Add sorted rows from `first` on to the spare slot, a position per bin.

    Returns the next row, and the positions used.
    """
    position = previous_bin = -1
    for i in range(first, len(keys)):
        prefetch(search.samples, key_position(keys[min(i + LOOKAHEAD, len(keys) - 1)]))
        key = keys[i]
        position += key_bin(key) != previous_bin
        previous_bin = key_bin(key)
        if position == WINDOW:
            return i, WINDOW
        search.scratch.bin_at[SPARE * SLOT + position] = previous_bin
        search.add(SPARE, position, search.entry(search.samples[key_position(key)]))
    return len(keys), position + 1
