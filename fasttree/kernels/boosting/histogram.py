"""Histograms of gradients and hessians: building the smaller child's, and subtracting it from its parent's.

Every term is first rounded to a multiple of a power of two so small that the whole sum stays below 2**53 of them.
Sums and differences are then exact, whatever threads or processes add them in whatever order.

Features come in groups of eight. A group's histogram is (bins, 8, 2): one SIMD vector scans eight features, and 256
bins fit the first cache level. A node's histogram is its groups', end to end in one flat array. Where rows are
counted, a second histogram follows each group's, with the counts in the hessians' places.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, add_pair, inline, int64, parallel_for, prefetch, stack_array
from ..jit.simd import LANES, load, store
from ..matrix import Matrix
from .state import NONE, START, STOP, GrowerState, line_for, threads_for

BIN_SIZE = 2 * LANES  # the numbers in one bin of a group
BAND = 8  # the groups of one task: one cache line of a row's bins
ROW_BLOCK = 4096  # Rows pass through one group this many at a time. Their bins must stay in the second cache level.
BLOCK_SIZE = 2 * ROW_BLOCK
LOOKAHEAD = 48  # Rows' bins are fetched this far ahead: about one memory latency.
SHARD_ROWS = 2000  # A thread needs this many of a node's rows to repay a histogram of its own.
GRADIENT, HESSIAN = range(2)

# How far the smaller child's histogram is after `build`. A DEFERRED one is built by the thread that will search it.
COMPLETE, IN_SHARDS, DEFERRED = range(3)


class FeatureGroups(NamedTuple):
    """The features that a tree may use."""

    features: Array  # ascending
    starts: Array  # (groups + 1,): where each group starts in a histogram
    n_parts: int  # 2 if rows are counted, else 1

    @inline
    def n_groups(self) -> int:
        return len(self.starts) - 1

    @inline
    def histogram_size(self) -> int:
        return self.starts[self.n_groups()]

    @inline
    def part_size(self, group: int) -> int:
        return (self.starts[group + 1] - self.starts[group]) >> (self.n_parts - 1)


@inline
def subtract_sibling(parent_histogram: Array, smaller_child_histogram: Array, start: int, stop: int) -> None:
    """Turn the parent's histogram into the larger child's, from `start` to `stop`."""
    for i in range(start, stop, LANES):
        store(parent_histogram, i, load(parent_histogram, i) - load(smaller_child_histogram, i))


@inline
def _add_rows_to_lanes(
    bins: Matrix,
    rows: Array,
    grad_hess: Array,
    offsets: Array,
    n_lanes: int,
    are_adjacent: bool,
    histogram: Array,
    reach: int,
) -> None:
    """The innermost loop. `offsets` says where each lane's column starts in `bins`.

    Unless `reach` is negative, the bins of later rows are prefetched, up to that far after the first lane's.
    """
    cells, row_step = bins.cells[offsets[0] :], bins.row_step
    n_prefetched = len(rows) - LOOKAHEAD if reach >= 0 else 0
    for i in range(len(rows)):
        if i < n_prefetched:
            ahead = int64(rows[i + LOOKAHEAD]) * row_step
            prefetch(cells, ahead)
            prefetch(cells, ahead + reach)
        start = int64(rows[i]) * row_step
        gradient, hessian = grad_hess[2 * i + GRADIENT], grad_hess[2 * i + HESSIAN]
        for lane in range(LANES):  # The bound is a constant, so the loop is unrolled.
            if lane == n_lanes:
                break
            bin_index = int64(cells[start + (lane if are_adjacent else offsets[lane] - offsets[0])])
            add_pair(histogram, bin_index * BIN_SIZE + 2 * lane, gradient, hessian)


@inline
def _add_rows_to_group(
    bins: Matrix, rows: Array, grad_hess: Array, features: Array, histogram: Array, prefetches: bool
) -> None:
    """For the first eight of `features`. The usual cases are passed on as constants, and so get loops of their own."""
    n_lanes = min(len(features), LANES)
    offsets = stack_array(LANES, np.int64)
    for lane in range(LANES):
        offsets[lane] = features[min(lane, n_lanes - 1)] * bins.column_step
    last_of_band = features[min(len(features), BAND * LANES) - 1]
    reach = last_of_band * bins.column_step - offsets[0] if prefetches else -1
    if offsets[LANES - 1] - offsets[0] != n_lanes - 1:
        _add_rows_to_lanes(bins, rows, grad_hess, offsets, n_lanes, False, histogram, reach)
    elif n_lanes == LANES:
        _add_rows_to_lanes(bins, rows, grad_hess, offsets, LANES, True, histogram, reach)
    else:
        _add_rows_to_lanes(bins, rows, grad_hess, offsets, n_lanes, True, histogram, reach)


class DenseHistograms(NamedTuple):
    """The histogram stage for a dense table. Another kind of table replaces `build` and `complete`."""

    bins: Matrix  # (rows, features), row-major if possible
    grad_hess: Array  # (2 × rows,) float32: each row's gradient and hessian
    rounders: Array  # (2,): adding one and taking it off again rounds a gradient, or a hessian
    shard_histograms: Array  # (shards after the first, pairs, size); empty if threads divide the features instead

    @inline
    def add_rows(self, rows: Array, groups: FeatureGroups, first: int, stop: int, histogram: Array) -> None:
        """Add rows to the groups from `first` to `stop`."""
        ordered = stack_array(BLOCK_SIZE, np.float64)  # the block's gradients and hessians, rounded
        for_gradient, for_hessian = self.rounders[GRADIENT], self.rounders[HESSIAN]
        for start in range(0, len(rows), ROW_BLOCK):
            block = rows[start : start + ROW_BLOCK]
            for i in range(len(block)):
                prefetch(self.grad_hess, 2 * int64(rows[min(start + i + 2 * LOOKAHEAD, len(rows) - 1)]))
                at = 2 * int64(block[i])
                ordered[2 * i + GRADIENT] = self.grad_hess[at + GRADIENT] + for_gradient - for_gradient
                ordered[2 * i + HESSIAN] = self.grad_hess[at + HESSIAN] + for_hessian - for_hessian
            for part in range(groups.n_parts):
                for i in range(len(block) * part):  # A row outside the tree's sample does not count.
                    at = 2 * int64(block[i])
                    ordered[2 * i + HESSIAN] = (self.grad_hess[at + GRADIENT] != 0) | (
                        self.grad_hess[at + HESSIAN] != 0
                    )
                for group in range(first, stop):
                    features = groups.features[group * LANES : stop * LANES]
                    sums = histogram[groups.starts[group] + part * groups.part_size(group) :]
                    _add_rows_to_group(self.bins, block, ordered, features, sums, (group - first) % BAND == 0)

    @inline
    def sum_node(
        self, tree: GrowerState, index: int, shards: Any, groups: FeatureGroups, band: Any, histogram: Array
    ) -> None:
        """Write the sums of a node's rows in a range of shards, for a range of groups."""
        for i in range(groups.starts[band.start], groups.starts[band.stop], LANES):
            store(histogram, i, 0.0)
        indices, spans = tree.rows.indices[line_for(tree.nodes[index].depth)], tree.rows.spans
        for shard in shards:
            rows = indices[spans[shard, index, START] : spans[shard, index, STOP]]
            self.add_rows(rows, groups, band.start, band.stop, histogram)

    @inline
    def build(self, threads: Threads, tree: GrowerState, groups: FeatureGroups) -> int:
        """Start the histogram of each pair's smaller child, and return the work done.

        Threads divide a large node's rows. A small node is left to the thread that searches it, in its own cache,
        unless its histogram is needed before that: by other processes, or for the root's sums.
        """
        n_pairs, n_shards = tree.counts[0].n_pairs, len(tree.rows.spans)
        n_shard_tasks = n_band_tasks = work = 0
        band_width = min(BAND, -(-groups.n_groups() * n_pairs // threads.n_threads))
        for pair in tree.pairs[:n_pairs]:
            node = tree.nodes[pair.smaller_child]
            node.histogram = tree.acquire_histogram()
            work += node.n_rows * len(groups.features) + groups.histogram_size()
            if len(self.shard_histograms) and node.n_rows >= SHARD_ROWS * n_shards:
                pair.progress = IN_SHARDS
                n_shard_tasks = n_shards
            elif tree.params.is_distributed or pair.smaller_child == 0:
                pair.progress = COMPLETE
                n_band_tasks = n_pairs * -(-groups.n_groups() // band_width)
            else:
                pair.progress = DEFERRED
        shared = self, tree, groups, n_shard_tasks, band_width
        parallel_for(threads_for(threads, work), n_shard_tasks + n_band_tasks, _build_task, shared)
        if n_shard_tasks and (tree.params.is_distributed or tree.pairs[0].smaller_child == 0):
            parallel_for(threads, n_pairs, _reduce_task, (self, tree, groups.histogram_size()))
        return work

    @inline
    def reduce_shards(self, number: int, histogram: Array, start: int, stop: int) -> None:
        """Add the other threads' sums for a pair to those of the first."""
        for shard in range(len(self.shard_histograms)):
            theirs = self.shard_histograms[shard, number]
            for i in range(start, stop, LANES):
                store(histogram, i, load(histogram, i) + load(theirs, i))

    @inline
    def complete(self, tree: GrowerState, number: int, groups: FeatureGroups, band: Any) -> None:
        """Finish both histograms of a pair, for a range of groups."""
        pair = tree.pairs[number]
        smaller = tree.histogram_pool[tree.nodes[pair.smaller_child].histogram]
        start, stop = groups.starts[band.start], groups.starts[band.stop]
        if pair.progress == DEFERRED:
            self.sum_node(tree, pair.smaller_child, range(len(tree.rows.spans)), groups, band, smaller)
        elif pair.progress == IN_SHARDS:
            self.reduce_shards(number, smaller, start, stop)
        if pair.larger_child != NONE:
            subtract_sibling(tree.histogram_pool[tree.nodes[pair.larger_child].histogram], smaller, start, stop)


@inline
def _build_task(
    task: int,
    worker: int,
    stage: DenseHistograms,
    tree: GrowerState,
    groups: FeatureGroups,
    n_shard_tasks: int,
    band_width: int,
) -> None:
    """The first tasks each sum one shard of all the large nodes. Each later one sums a band of one other node."""
    if task < n_shard_tasks:
        numbers, shards, band = range(tree.counts[0].n_pairs), range(task, task + 1), range(groups.n_groups())
        wanted = IN_SHARDS
    else:
        n_bands = -(-groups.n_groups() // band_width)
        number, first = (task - n_shard_tasks) // n_bands, (task - n_shard_tasks) % n_bands * band_width
        numbers, shards = range(number, number + 1), range(len(tree.rows.spans))
        band = range(first, min(groups.n_groups(), first + band_width))
        wanted = COMPLETE
    for number in numbers:
        index = tree.pairs[number].smaller_child
        if tree.pairs[number].progress == wanted:
            is_first = shards.start == 0
            histogram = (
                tree.histogram_pool[tree.nodes[index].histogram]
                if is_first
                else stage.shard_histograms[task - 1, number]
            )
            stage.sum_node(tree, index, shards, groups, band, histogram)


@inline
def _reduce_task(number: int, worker: int, stage: DenseHistograms, tree: GrowerState, size: int) -> None:
    pair = tree.pairs[number]
    if pair.progress == IN_SHARDS:
        stage.reduce_shards(number, tree.histogram_pool[tree.nodes[pair.smaller_child].histogram], 0, size)
        pair.progress = COMPLETE
