"""The histogram stage: building the smaller child's, and subtracting it from its parent's.

`summing` describes a histogram's layout.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, inline, parallel_for, stack_array
from ..jit.simd import LANES, load, store
from ..matrix import Matrix
from .state import NONE, START, STOP, GrowerState, line_for, threads_for
from .summing import (
    BAND,
    BIN_SIZE,
    BLOCK_TERMS,
    MOST_COPIED,
    ROW_BLOCK,
    RUN,
    Addition,
    Block,
    FeatureGroups,
    Terms,
    add_as_floats,
    add_as_integers,
)

PIECE_ROWS = 2000  # A thread needs this many of a node's rows to repay a histogram of its own.
PARTIALS_PER_THREAD = 8  # of those histograms; with more, a batch's nodes divide more evenly among many threads


@inline
def subtract_sibling(tree: GrowerState, pair: Record, start: int, stop: int) -> None:
    """Turn the parent's histogram into the larger child's, from `start` to `stop`."""
    if pair.larger_child != NONE:
        parent_histogram = tree.histogram_pool[tree.nodes[pair.larger_child].histogram]
        smaller_child_histogram = tree.histogram_pool[tree.nodes[pair.smaller_child].histogram]
        for i in range(start, stop, LANES):
            store(parent_histogram, i, load(parent_histogram, i) - load(smaller_child_histogram, i))


@inline
def band_of(number: int, n_bands: int, n_groups: int) -> Any:
    """One of so many ranges of groups. Wide ones start on a multiple of `BAND`."""
    width = -(-n_groups // n_bands)
    width = BAND * -(-width // BAND) if 2 * width > BAND else width
    return range(min(n_groups, number * width), min(n_groups, (number + 1) * width))


class Histograms(NamedTuple):
    bins: Matrix  # the dense features, row-major if possible
    terms: Terms
    sparse: Any  # see `sparse`
    partial_sums: Array  # (partials, size)
    copies: Array  # (threads, ROW_BLOCK × MOST_COPIED); it has no lines where rows are read in place
    copies_as_bins: Array  # the same memory, read-only as bins are
    packed_rows_per_bin: int  # A block with fewer is summed as floats.

    @inline
    def read_block(self, tree: GrowerState, index: int, span: Any, columns: Any, block: Block, worker: int) -> None:
        """A range of a node's sampled rows, counted through its shards. `columns` is the range of those to copy."""
        indices, spans = tree.rows.indices[line_for(tree.nodes[index].depth)], tree.rows.spans
        n_before = n_gathered = 0
        for shard in range(tree.rows.n_sampled_shards):
            own = indices[spans[shard, index, START] : spans[shard, index, STOP]]
            rows = own[max(0, span.start - n_before) : max(0, span.stop - n_before)]
            if columns.stop:
                block.gather(n_gathered, rows, self.terms.grad_hess, self.bins, columns, self.copies[worker])
            else:
                block.point_at(n_gathered, rows, self.terms.grad_hess, self.bins.row_step)
            n_before += len(own)
            n_gathered += len(rows)

    @inline
    def columns_to_copy(self, index: int, columns: Array) -> Any:
        """The columns whose bins a node gathers. The root copies no narrow ones, since its rows lie in order."""
        low = high = columns[0]
        for column in columns:
            low, high = min(low, column), max(high, column)
        is_copied = (len(self.copies) > 0) & (high - low < MOST_COPIED) & ((index > 0) | (self.bins.row_step > 2 * RUN))
        return range(low, (high + 1) * is_copied)

    @inline
    def sum_rows(
        self, tree: GrowerState, index: int, span: Any, groups: FeatureGroups, band: Any, histogram: Array, worker: int
    ) -> None:
        """Write the sums of such a range of rows, for a range of groups."""
        block = Block(stack_array(ROW_BLOCK, np.int64), stack_array(BLOCK_TERMS, np.float32))
        n_dense_groups = min(band.stop, -(-len(groups.columns) // LANES))
        for first_group in range(band.start, n_dense_groups, BAND):
            stop_group = min(n_dense_groups, first_group + BAND)
            copied = self.columns_to_copy(index, groups.columns[first_group * LANES : stop_group * LANES])
            bins = Matrix(self.copies_as_bins[worker], 0, 1) if copied.stop else self.bins
            fewest_packed = self.packed_rows_per_bin * groups.size_of(first_group) // BIN_SIZE
            for start in range(span.start, max(span.stop, span.start + 1), ROW_BLOCK):
                stop = min(span.stop, start + ROW_BLOCK)
                self.read_block(tree, index, range(start, stop), copied, block, worker)
                to = Addition(first_group, stop_group, stop - start, start == span.start)
                if self.terms.rounding[0].is_packed and to.n_rows >= fewest_packed:
                    add_as_integers(bins, self.terms, block, groups, to, histogram)
                else:
                    add_as_floats(bins, self.terms, block, groups, to, histogram)
        self.sparse.sum_rows(self.terms, tree, index, span, groups, histogram)

    @inline
    def build(self, threads: Threads, tree: GrowerState, groups: FeatureGroups) -> int:
        """Start the histogram of each pair's smaller child, and return the work done.

        Threads divide a large node by its shards, so that each reads the rows that it wrote. A small one is left to the
        thread that searches it, in its own cache, unless its histogram is needed before that: by other processes, for
        the root's sums, or for all groups at once.
        """
        pairs, n_shards = tree.pairs[: tree.counts[0].n_pairs], tree.rows.n_sampled_shards
        is_due = tree.params.is_distributed or pairs[0].smaller_child == 0 or self.sparse.spans_groups()
        n_rows = 1
        for pair in pairs:
            n_rows += tree.nodes[pair.smaller_child].n_sampled
        n_partials = n_pieces = 0
        for pair in pairs:
            node = tree.nodes[pair.smaller_child]
            node.histogram = tree.acquire_histogram()
            most_pieces = min(node.n_sampled // PIECE_ROWS, 1 + len(self.partial_sums) * node.n_sampled // n_rows)
            pair.piece_shards = -(-n_shards // max(1, most_pieces))
            own_pieces = -(-n_shards // pair.piece_shards)
            if own_pieces == 1 and not is_due:
                pair.piece_shards = own_pieces = 0
            pair.first_partial = n_partials
            n_partials += max(0, own_pieces - 1)
            n_pieces += own_pieces
        work = n_rows * len(groups.features) + len(pairs) * groups.histogram_size()
        n_bands = max(-(-groups.n_groups() // BAND), min(groups.n_groups(), threads.n_threads // max(1, n_pieces)))
        n_bands = 1 if self.sparse.spans_groups() else n_bands
        n_tasks = n_shards * n_bands * (n_pieces > 0)
        parallel_for(threads_for(threads, work), n_tasks, _sum_pieces, (self, tree, groups, n_bands))
        n_slices = threads.n_threads * (n_partials > 0)
        parallel_for(threads, n_slices, _reduce_pieces, (self, tree, groups.histogram_size(), n_slices))
        return work

    @inline
    def complete(self, tree: GrowerState, number: int, groups: FeatureGroups, band: Any, worker: int) -> None:
        """Finish the histogram of a pair's smaller child, for a range of groups."""
        pair = tree.pairs[number]
        node = tree.nodes[pair.smaller_child]
        if pair.piece_shards == 0 and not self.sparse.spans_groups():
            self.sum_rows(
                tree,
                pair.smaller_child,
                range(node.n_sampled),
                groups,
                band,
                tree.histogram_pool[node.histogram],
                worker,
            )


@inline
def _sum_pieces(
    task: int, worker: int, stage: Histograms, tree: GrowerState, groups: FeatureGroups, n_bands: int
) -> None:
    """Sum the pieces of one band that fall to one shard. The shards of a wider piece take turns."""
    n_shards = tree.rows.n_sampled_shards
    shard, band = task % n_shards, band_of(task // n_shards, n_bands, groups.n_groups())
    for number in range(tree.counts[0].n_pairs):
        pair = tree.pairs[number]
        piece = shard // max(1, pair.piece_shards)
        shards = range(piece * pair.piece_shards, min(n_shards, (piece + 1) * pair.piece_shards))
        if pair.piece_shards and shard == shards.start + number % (shards.stop - shards.start):
            index = pair.smaller_child
            first = tree.count_rows(index, range(shards.start))
            span = range(first, first + tree.count_rows(index, shards))
            histogram = (
                stage.partial_sums[pair.first_partial + piece - 1]
                if piece
                else tree.histogram_pool[tree.nodes[index].histogram]
            )
            stage.sum_rows(tree, index, span, groups, band, histogram, worker)


@inline
def _reduce_pieces(task: int, worker: int, stage: Histograms, tree: GrowerState, size: int, n_slices: int) -> None:
    """Add the later pieces' sums to each node's histogram, for one slice of it."""
    n_vectors = size // LANES
    start, stop = task * n_vectors // n_slices * LANES, (task + 1) * n_vectors // n_slices * LANES
    for pair in tree.pairs[: tree.counts[0].n_pairs]:
        histogram = tree.histogram_pool[tree.nodes[pair.smaller_child].histogram]
        n_partials = (tree.rows.n_sampled_shards - 1) // pair.piece_shards if pair.piece_shards else 0
        for partial in range(pair.first_partial, pair.first_partial + n_partials):
            for i in range(start, stop, LANES):
                store(histogram, i, load(histogram, i) + load(stage.partial_sums, (partial, i)))
