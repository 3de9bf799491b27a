"""Sending a node's rows to its children, under either treatment of missing values.

`partition(search, pool, first_child, test)` sets each child's start, size and count. It returns the lowest bin on the
right of a cut, or one of the two negative outcomes below. A test is a struct whose method `branch` takes a bin.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, Record, choose, fetch_add, inline, int64, prefetch, put, uint64
from .pool import SAMPLES_USED, Pool
from .search import Search

POOL_IS_FULL = -1
ONE_SIDED = -2  # Rounding made an empty side look as if it had weight.

# The search has just read the bins of a node up to this size, and they are still in the cache.
CACHED_ROWS = 2048
LOOKAHEAD = 32  # rows; partitioning one takes half as long as adding it to histograms
# A fraction of a row below this is dropped: it changes no sum, and would be copied down for ever.
MIN_FRACTION = 1e-30


class RangeTest(NamedTuple):
    """A run of bins goes right. That of missing values, which is the highest, is in it or not."""

    first_right: int
    n_right: int

    @inline
    def branch(self, bin_index: int) -> int:
        return int64(uint64(bin_index - self.first_right) < uint64(self.n_right))


class TableTest(NamedTuple):
    branches: Array  # (bins,)

    @inline
    def branch(self, bin_index: int) -> int:
        return int64(self.branches[bin_index])


class EachCategory(NamedTuple):
    @inline
    def branch(self, bin_index: int) -> int:
        return bin_index


class LearnedMissing(NamedTuple):
    """A missing value goes one way, so children need just their parent's room, in the other half of the samples."""

    @inline
    def is_fractional(self) -> bool:
        return False

    @inline
    def rows_in(self, sample: Record) -> int:
        return 1

    @inline
    def init_root(self, tree: int, samples: Array) -> None:
        pass

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int, test: Any) -> int:
        node, samples, matrix = search.node, search.samples, search.matrix
        half = len(pool.samples) // 2
        start = node.start + half if node.start < half else node.start - half
        target = pool.samples[start : start + node.size]
        column = node.feature * matrix.column_step
        n_prefetched = len(samples) - LOOKAHEAD if len(samples) > CACHED_ROWS else 0
        after_cut = int64(node.cut) + 1
        nearest = uint64(0x7FFFFFFF)
        left, right = 0, len(samples) - 1
        for i in range(len(samples)):
            if i < n_prefetched:
                prefetch(matrix.cells, int64(samples[i + LOOKAHEAD].row) * matrix.row_step + column)
            bin_index = int64(matrix.cells[int64(samples[i].row) * matrix.row_step + column])
            goes_right = test.branch(bin_index)
            # A row is written to both ends and kept at one, so nothing branches.
            put(target, left, samples[i])
            put(target, right, samples[i])
            left += 1 - goes_right
            right -= goes_right
            nearest = min(nearest, uint64(bin_index - after_cut))  # A bin on the left wraps around.
        set_rows(pool.nodes[first_child], start, left)
        set_rows(pool.nodes[first_child + 1], start + left, node.size - left)
        return after_cut + int64(nearest) if 0 < left < node.size else ONE_SIDED


@inline
def set_rows(child: Record, start: int, size: int) -> None:
    child.start = start
    child.size = size
    child.count = size


class FractionalMissing(NamedTuple):
    """A missing value goes down every branch in part, so children take fresh room. `sample.share` is that part."""

    @inline
    def is_fractional(self) -> bool:
        return True

    @inline
    def rows_in(self, sample: Record) -> float:
        return sample.share

    @inline
    def init_root(self, tree: int, samples: Array) -> None:
        for sample in samples:
            sample.share = 1.0

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int, test: Any) -> int:
        node = search.node
        children = pool.nodes[first_child : first_child + node.n_children]
        known_weight, n_missing, next_bin = _weigh_branches(search, children, test)
        n_samples = n_branches = 0
        for child in children:
            child.start = n_samples
            if child.size:
                n_samples += child.size + n_missing
                n_branches += 1
        if n_branches < 2:
            return ONE_SIDED
        first = fetch_add(pool.counters, SAMPLES_USED, n_samples)
        if first + n_samples > len(pool.samples):
            return POOL_IS_FULL
        for child in children:
            set_rows(child, first + child.start, 0)
        missing_bin = search.bins.features[node.feature].n_bins
        for sample in search.samples:
            bin_index = int64(search.matrix.at(sample.row, node.feature))
            if bin_index != missing_bin:
                _append(pool.samples, children[test.branch(bin_index)], sample, 1.0)
                continue
            for child in children:
                if sample.share * child.weight > MIN_FRACTION * known_weight:
                    _append(pool.samples, child, sample, child.weight / known_weight)
        return next_bin


@inline
def _weigh_branches(search: Search, children: Array, test: Any) -> tuple[float, int, int]:
    """Give each child the size and weight of its rows with a known value.

    Returns the weight of all those, the count of the others, and the lowest bin on the right of the cut.
    """
    node = search.node
    missing_bin = next_bin = search.bins.features[node.feature].n_bins
    for child in children:
        child.size = 0
        child.weight = 0.0
    known_weight = 0.0
    n_missing = 0
    for sample in search.samples:
        bin_index = int64(search.matrix.at(sample.row, node.feature))
        if bin_index == missing_bin:
            n_missing += 1
            continue
        child = children[test.branch(bin_index)]
        child.size += 1
        child.weight += sample.weight
        known_weight += sample.weight
        next_bin = min(next_bin, choose(bin_index > node.cut, bin_index, missing_bin))
    return known_weight, n_missing, next_bin


@inline
def _append(samples: Array, child: Record, sample: Record, share: float) -> None:
    put(samples, child.start + child.size, sample)
    copy = samples[child.start + child.size]
    copy.weight = sample.weight * share
    copy.share = sample.share * share
    child.size += 1
    child.count += copy.share
