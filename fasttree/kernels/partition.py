"""Sending a node's rows to its children, under either treatment of gaps.

`divide(search, pool, first_child, rule)` sets each child's start, size and count. It returns the least code
right of a cut, or one of the two negative outcomes below.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, uint64

from .compiler import Array, Record, step
from .machine import choose, fetch_add, prefetch, put
from .pool import SAMPLES_USED, Pool
from .search import Search

# The search has just read the codes of a node up to this size, and they are still in the cache.
CACHED_ROWS = 2048
LOOKAHEAD = 32  # rows; partitioning one takes half as long as adding it to histograms

SHORT_OF_ROOM = -1
ONE_SIDED = -2  # rounding made an empty side look as if it had weight


class Cut(NamedTuple):
    """A run of codes goes right. The gaps' code, which is the highest, is in it or not."""

    first_right: int
    n_right: int

    @step
    def branch(self, code: int) -> int:
        return int64(uint64(code - self.first_right) < uint64(self.n_right))


class Listed(NamedTuple):
    branches: Array

    @step
    def branch(self, code: int) -> int:
        return int64(self.branches[code])


class EachCategory(NamedTuple):
    @step
    def branch(self, code: int) -> int:
        return code


class Learned(NamedTuple):
    """A gap goes one way, so children need just their parent's room, in the other half of the samples."""

    @step
    def blends(self) -> bool:
        return False

    @step
    def rows_in(self, sample: Record) -> int:
        return 1

    @step
    def plant(self, sample: Record) -> None:
        pass

    @step
    def divide(self, search: Search, pool: Pool, first_child: int, rule: Any) -> int:
        node, samples, half = search.node, search.samples, len(pool.samples) // 2
        start = node.start + half if node.start < half else node.start - half
        target, codes, feature = pool.samples[start : start + node.size], search.codes, node.feature
        after_cut, nearest = int64(node.cut) + 1, uint64(0x7FFFFFFF)
        left, right = 0, len(samples) - 1
        column, n_ahead = feature * codes.column_step, len(samples) - LOOKAHEAD if len(samples) > CACHED_ROWS else 0
        for i in range(len(samples)):  # a row is written to both ends and kept at one, so nothing branches
            if i < n_ahead:
                prefetch(codes.cells, int64(samples[i + LOOKAHEAD].row) * codes.row_step + column)
            code = int64(codes.at(samples[i].row, feature))
            goes_right = rule.branch(code)
            put(target, left, samples[i])
            put(target, right, samples[i])
            left, right = left + 1 - goes_right, right - goes_right
            nearest = min(nearest, uint64(code - after_cut))  # a code on the left wraps around
        first, second = pool.nodes[first_child], pool.nodes[first_child + 1]
        first.start, first.size, first.count = start, left, left
        second.start, second.size, second.count = start + left, node.size - left, node.size - left
        return after_cut + int64(nearest) if 0 < left < node.size else ONE_SIDED


# A fraction of a row below this is dropped: it changes no sum, and would be copied down for ever.
LEAST_SHARE = 1e-30


class Fractional(NamedTuple):
    """A gap goes down every branch in part, so children take fresh room. `sample.share` is that part."""

    @step
    def blends(self) -> bool:
        return True

    @step
    def rows_in(self, sample: Record) -> float:
        return sample.share

    @step
    def plant(self, sample: Record) -> None:
        sample.share = 1.0

    @step
    def divide(self, search: Search, pool: Pool, first_child: int, rule: Any) -> int:
        node = search.node
        children = pool.nodes[first_child : first_child + node.n_children]
        known, n_gaps, next_code = _weigh_branches(search, children, rule)
        needed, n_used = 0, 0
        for child in children:
            child.start = needed
            needed += child.size + n_gaps * (child.size > 0)
            n_used += child.size > 0
        if n_used < 2:
            return ONE_SIDED
        first = fetch_add(pool.counters, SAMPLES_USED, needed)
        if first + needed > len(pool.samples):
            return SHORT_OF_ROOM
        for child in children:
            child.start, child.size = first + child.start, 0
        gap_code = search.bins.features[node.feature].n_codes
        for sample in search.samples:
            code = int64(search.codes.at(sample.row, node.feature))
            if code != gap_code:
                _append(pool.samples, children[rule.branch(code)], sample, 1.0)
                continue
            for child in children:
                if sample.share * child.weight > LEAST_SHARE * known:
                    _append(pool.samples, child, sample, child.weight / known)
        return next_code


@step
def _weigh_branches(search: Search, children: Array, rule: Any) -> tuple[float, int, int]:
    """Give each child its known rows' size and weight. Returns their weight, the gaps and the next code."""
    node, gap_code = search.node, search.bins.features[search.node.feature].n_codes
    for child in children:
        child.size, child.weight, child.count = 0, 0.0, 0.0
    known, n_gaps, next_code = 0.0, 0, gap_code
    for sample in search.samples:
        code = int64(search.codes.at(sample.row, node.feature))
        if code == gap_code:
            n_gaps += 1
        else:
            child = children[rule.branch(code)]
            child.size, child.weight, known = child.size + 1, child.weight + sample.weight, known + sample.weight
            next_code = min(next_code, choose(code > node.cut, code, gap_code))
    return known, n_gaps, next_code


@step
def _append(samples: Array, child: Record, sample: Record, share: float) -> None:
    put(samples, child.start + child.size, sample)
    copy = samples[child.start + child.size]
    copy.weight, copy.share = sample.weight * share, sample.share * share
    child.size, child.count = child.size + 1, child.count + copy.share
