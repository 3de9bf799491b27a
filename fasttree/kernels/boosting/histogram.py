"""The histogram stage: building the smaller child's, and subtracting it from its parent's.

`summing` describes a histogram's layout.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, inline, parallel_for, stack_array
from ..jit.simd import LANES, load, store
from ..matrix import Matrix
from .sparse import N_TOTALS
from .state import NONE, START, STOP, GrowerState, line_for, threads_for
from .summing import BAND, FeatureGroups, Terms, add_dense_rows

PIECE_ROWS = 2000  # A thread needs this many of a node's rows to repay a histogram of its own.
FEWEST_TASKS = 8  # Rows differ in cost, so even two threads need several tasks to end together.


@inline
def subtract_sibling(parent_histogram: Array, smaller_child_histogram: Array, start: int, stop: int) -> None:
    """Turn the parent's histogram into the larger child's, from `start` to `stop`."""
    for i in range(start, stop, LANES):
        store(parent_histogram, i, load(parent_histogram, i) - load(smaller_child_histogram, i))


@inline
def band_of(number: int, n_bands: int, n_groups: int) -> Any:
    """One of so many ranges of groups. Wide ones start on a multiple of `BAND`."""
    width = -(-n_groups // n_bands)
    width = BAND * -(-width // BAND) if 2 * width > BAND else width
    return range(min(n_groups, number * width), min(n_groups, (number + 1) * width))


class Plan(NamedTuple):
    """The rows to sum, node after node, are cut into equal pieces. A task is one piece for one band of groups."""

    piece_rows: int
    n_bands: int


class Histograms(NamedTuple):
    bins: Matrix  # the dense features, row-major if possible
    terms: Terms
    sparse: Any  # see `sparse`
    partial_sums: Array  # (pieces, size): a piece's histogram for the node that an earlier piece began

    @inline
    def sum_rows(
        self, tree: GrowerState, index: int, span: Any, groups: FeatureGroups, band: Any, histogram: Array
    ) -> None:
        """Write the sums of a range of a node's sampled rows, counted through its shards, for a range of groups."""
        for i in range(groups.starts[band.start], groups.starts[band.stop], LANES):
            store(histogram, i, 0.0)
        indices, spans = tree.rows.indices[line_for(tree.nodes[index].depth)], tree.rows.spans
        n_before = 0
        sums = stack_array(N_TOTALS, np.float64)
        for k in range(N_TOTALS):
            sums[k] = 0.0
        for shard in range(tree.rows.n_sampled_shards):
            own = indices[spans[shard, index, START] : spans[shard, index, STOP]]
            rows = own[max(0, span.start - n_before) : max(0, span.stop - n_before)]
            n_before += len(own)
            add_dense_rows(self.bins, self.terms, rows, groups, band, histogram)
            self.sparse.add_rows(self.terms, rows, groups, histogram, sums)
        self.sparse.fill_default_bins(groups, histogram, sums)

    @inline
    def build(self, threads: Threads, tree: GrowerState, groups: FeatureGroups) -> int:
        """Start the histogram of each pair's smaller child, and return the work done.

        A node that threads need not share is left to the thread that searches it, in its own cache, unless its
        histogram is needed before that: by other processes, for the root's sums, or for all groups at once.
        """
        n_bands = 1 if self.sparse.spans_groups() else -(-groups.n_groups() // BAND)
        most_pieces = min(len(self.partial_sums), -(-max(FEWEST_TASKS, 2 * threads.n_threads) // n_bands))
        is_due = tree.params.is_distributed or tree.pairs[0].smaller_child == 0 or self.sparse.spans_groups()
        n_rows = work = 0
        for pair in tree.pairs[: tree.counts[0].n_pairs]:
            node = tree.nodes[pair.smaller_child]
            node.histogram = tree.acquire_histogram()
            work += node.n_sampled * len(groups.features) + groups.histogram_size()
            pair.is_deferred = not is_due and (most_pieces == 1 or node.n_sampled < PIECE_ROWS)
            pair.first_row = n_rows
            n_rows += 0 if pair.is_deferred else max(1, node.n_sampled)
        if n_rows == 0:
            return work
        n_pieces = max(1, min(most_pieces, n_rows // PIECE_ROWS))
        if n_pieces < threads.n_threads and not self.sparse.spans_groups():
            n_bands = max(n_bands, min(groups.n_groups(), threads.n_threads // n_pieces))
        plan = Plan(-(-n_rows // n_pieces), n_bands)
        parallel_for(threads_for(threads, work), n_pieces * n_bands, _sum_piece, (self, tree, groups, plan))
        if n_pieces > 1:
            shared = self, tree, plan, groups.histogram_size(), threads.n_threads
            parallel_for(threads, threads.n_threads, _reduce_pieces, shared)
        return work

    @inline
    def complete(self, tree: GrowerState, number: int, groups: FeatureGroups, band: Any) -> None:
        """Finish both histograms of a pair, for a range of groups."""
        pair = tree.pairs[number]
        node = tree.nodes[pair.smaller_child]
        smaller = tree.histogram_pool[node.histogram]
        if pair.is_deferred and not self.sparse.spans_groups():
            self.sum_rows(tree, pair.smaller_child, range(node.n_sampled), groups, band, smaller)
        if pair.larger_child != NONE:
            larger = tree.histogram_pool[tree.nodes[pair.larger_child].histogram]
            subtract_sibling(larger, smaller, groups.starts[band.start], groups.starts[band.stop])


@inline
def _sum_piece(task: int, worker: int, stage: Histograms, tree: GrowerState, groups: FeatureGroups, plan: Plan) -> None:
    piece = task // plan.n_bands
    band = band_of(task % plan.n_bands, plan.n_bands, groups.n_groups())
    for pair in tree.pairs[: tree.counts[0].n_pairs]:
        node = tree.nodes[pair.smaller_child]
        first = piece * plan.piece_rows - pair.first_row  # counted in the node's own rows
        if not pair.is_deferred and first < max(1, node.n_sampled) and first + plan.piece_rows > 0:
            histogram = stage.partial_sums[piece] if first > 0 else tree.histogram_pool[node.histogram]
            stage.sum_rows(tree, pair.smaller_child, range(first, first + plan.piece_rows), groups, band, histogram)


@inline
def _reduce_pieces(
    task: int, worker: int, stage: Histograms, tree: GrowerState, plan: Plan, size: int, n_tasks: int
) -> None:
    """Add the later pieces' sums to each node's histogram, for one slice of it."""
    n_vectors = size // LANES
    start, stop = task * n_vectors // n_tasks * LANES, (task + 1) * n_vectors // n_tasks * LANES
    for pair in tree.pairs[: tree.counts[0].n_pairs]:
        if pair.is_deferred:
            continue
        node = tree.nodes[pair.smaller_child]
        histogram = tree.histogram_pool[node.histogram]
        last_piece = (pair.first_row + node.n_sampled - 1) // plan.piece_rows
        for piece in range(pair.first_row // plan.piece_rows + 1, last_piece + 1):
            for i in range(start, stop, LANES):
                store(histogram, i, load(histogram, i) + load(stage.partial_sums, (piece, i)))
