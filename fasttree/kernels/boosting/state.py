"""A boosted tree while it grows: its nodes, its rows and its histograms."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, inline

NODE = np.dtype(
    [
        ("sum_gradients", np.float64),
        ("sum_hessians", np.float64),
        ("can_split", np.int64),  # It has the hessians and the rows for two children.
        ("leaf_value", np.float64),  # what the node would add as a leaf, before the learning rate
        ("lower_bound", np.float64),  # on `leaf_value`, here and below
        ("upper_bound", np.float64),
        ("score", np.float64),  # twice the fall in the objective that `leaf_value` brings
        ("parent", np.int64),
        ("depth", np.int64),
        ("seed", np.uint64),  # It follows from the path, so that no draw depends on the order of growing.
        ("n_rows", np.int64),
        ("n_sampled", np.int64),  # those that its histogram sums
        ("histogram", np.int64),  # its place in the `HistogramPool`, or NONE
        # The best split, once it is found. `feature` is NONE if there is none.
        ("feature", np.int64),
        ("gain", np.float64),
        ("kind", np.int64),
        ("cut", np.int64),  # the last bin that goes left
        ("threshold", np.float64),
        ("missing", np.int64),  # where missing values go
        ("further_lambda", np.float64),  # on the children's values
        ("left_gradients", np.float64),
        ("left_hessians", np.float64),
        ("left", np.int64),  # the first child, once the split is made; the second follows it
    ]
)
NONE = -1
SET_WORDS = 8  # of a category set, which has a bit for each bin

# Two nodes that need histograms. The smaller child's is built from its rows. The larger child holds their parent's,
# and gets its own by subtraction. It is NONE for the root, and where the parent's histogram was not kept.
SIBLINGS = np.dtype(
    [
        ("smaller_child", np.int64),
        ("larger_child", np.int64),
        # The shards that one thread sums of the smaller child. If 0, that is left to the threads that search it.
        ("piece_shards", np.int64),
        ("first_partial", np.int64),  # where the sums of its pieces after the first are
    ]
)
# `n_pairs` is 0 between trees. `work` is the cells that have been summed since the last pause.
COUNTS = np.dtype([(name, np.int64) for name in ("n_nodes", "n_waiting", "n_pairs", "n_free_histograms", "work")])

START, STOP = range(2)  # of a node's rows
MIN_SHARED_WORK = 12_000  # cells or bins; less is not worth waking other threads for


class GrowthLimits(NamedTuple):
    max_depth: int
    is_best_first: bool
    batch_size: int  # the nodes that are split together
    max_work: int  # the cells between two pauses
    notes_leaves: bool  # The grower finds each row's leaf. Else `routing` does, and only the sample is partitioned.
    is_distributed: bool  # Histograms are summed across processes before they are searched.


class RowIndex(NamedTuple):
    """Which rows each node has. They are dealt into a shard per thread, and each shard is partitioned by itself.

    Where the leaves of rows outside a sample are noted, each shard is two. The first `n_sampled_shards` hold the
    sample, and the others the rest.
    """

    indices: Array  # (3, rows): the root's, and those of the nodes at odd and at even depths
    spans: Array  # (shards, nodes, 2): each node's START and STOP in a line of `indices`
    leaves: Array  # (rows,): the leaf that each row ends in
    n_sampled_shards: int


@inline
def line_for(depth: int) -> int:
    """The line of `RowIndex.indices` for the nodes at a depth."""
    return 2 - (depth & 1) if depth else 0


class GrowerState(NamedTuple):
    params: GrowthLimits
    counts: Array  # one COUNTS record
    nodes: Array  # NODE
    category_sets: Array  # (nodes, SET_WORDS): the bins that a categorical split sends left
    waiting: Array  # the nodes that have found a split, and have no children yet
    pairs: Array  # SIBLINGS: the present batch, with at most two for each node that was split
    rows: RowIndex
    histogram_pool: Array  # (histograms, size)
    free_histograms: Array  # a stack of the unused ones

    @inline
    def acquire_histogram(self) -> int:
        self.counts[0].n_free_histograms -= 1
        return self.free_histograms[self.counts[0].n_free_histograms]

    @inline
    def release_histogram(self, node: Record) -> None:
        self.free_histograms[self.counts[0].n_free_histograms] = node.histogram
        self.counts[0].n_free_histograms += 1
        node.histogram = NONE

    @inline
    def add_pair(self, smaller_child: int, larger_child: int) -> None:
        pair = self.pairs[self.counts[0].n_pairs]
        pair.smaller_child = smaller_child
        pair.larger_child = larger_child
        self.counts[0].n_pairs += 1

    @inline
    def count_rows(self, index: int, shards: Any) -> int:
        """A node's rows in a range of shards."""
        n_rows = 0
        for shard in shards:
            n_rows += self.rows.spans[shard, index, STOP] - self.rows.spans[shard, index, START]
        return n_rows

    @inline
    def needs_search(self, node: Record) -> bool:
        """Whether a child of a node that has just been split may be split in turn."""
        has_room = (node.depth + 1 < self.params.max_depth) & (self.counts[0].n_nodes < len(self.nodes))
        return has_room & ((self.nodes[node.left].can_split | self.nodes[node.left + 1].can_split) != 0)

    @inline
    def node_at(self, line: int) -> int:
        """The children of the batch's pair `p` have the lines `2p` and `2p + 1`. The second may be NONE."""
        pair = self.pairs[line >> 1]
        return pair.larger_child if line & 1 else pair.smaller_child


@inline
def threads_for(threads: Threads, work: int) -> Threads:
    return Threads(threads.n_threads if work > MIN_SHARED_WORK else 1, threads.launcher, threads.board)
