"""Sending the rows of a batch of split nodes to their children."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, Record, Threads, inline, int64, parallel_for, prefetch
from ..matrix import Matrix
from ..nodes import BIT_SET, bit_set_branch
from .state import NONE, START, STOP, GrowerState, line_for, threads_for

LOOKAHEAD = 256  # Rows' bins are fetched this far ahead, in nodes deep enough for their rows to be scattered.


class Partitioner(NamedTuple):
    """The partition stage."""

    bins: Matrix  # the dense features, column-major if possible
    features: Array  # (features,) FEATURE
    branches: Array  # (batch, bins): 0 if a bin goes left, else 1
    sparse: Any  # see `sparse`

    @inline
    def partition(self, threads: Threads, tree: GrowerState, batch: Array) -> None:
        """Set the children's spans.

        Where the children are leaves at the greatest depth, note each row's leaf instead.
        """
        n_rows = 0
        for place in range(len(batch)):
            node = tree.nodes[batch[place]]
            n_rows += node.n_sampled * (tree.params.notes_leaves | tree.needs_search(node))
            _list_branches(
                node, tree.category_sets[batch[place]], self.features[node.feature].n_bins, self.branches[place]
            )
        self.sparse.mark_rows(threads, tree, batch, self.branches)
        parallel_for(threads_for(threads, 3 * n_rows), len(tree.rows.spans), _partition_shard, (self, tree, batch))


@inline
def _list_branches(node: Record, category_set: Array, n_bins: int, branches: Array) -> None:
    is_categorical, cut = node.kind == BIT_SET, node.cut
    for bin_index in range(n_bins):
        branches[bin_index] = bit_set_branch(category_set, 0, bin_index) if is_categorical else int64(bin_index > cut)
    branches[n_bins] = node.missing


@inline
def _partition_node(bins: Matrix, tree: GrowerState, index: int, spans: Array, branches: Array) -> None:
    """One shard of one node. `bins` is the column of its feature, and `spans` the shard's (nodes, 2) array."""
    node, leaves = tree.nodes[index], tree.rows.leaves
    start, stop = spans[index, START], spans[index, STOP]
    if not (tree.params.notes_leaves or tree.needs_search(node)):
        stop = start
    rows = tree.rows.indices[line_for(node.depth), start:stop]
    target = tree.rows.indices[line_for(node.depth + 1)]
    column, row_step = bins.cells, bins.row_step
    first_child = node.left
    are_leaves = node.depth + 1 == tree.params.max_depth
    n_prefetched = len(rows) - LOOKAHEAD if node.depth > 1 else 0
    left, right = start, stop - 1
    for i in range(len(rows)):
        if i < n_prefetched:
            prefetch(column, int64(rows[i + LOOKAHEAD]) * row_step)
        row = rows[i]
        goes_right = int64(branches[column[int64(row) * row_step]])
        if are_leaves:
            leaves[row] = first_child + goes_right
        else:  # A row is written to both ends and kept at one, so nothing branches.
            target[left] = target[right] = row
        left += 1 - goes_right
        right -= goes_right
    spans[first_child, START], spans[first_child, STOP] = start, left
    spans[first_child + 1, START], spans[first_child + 1, STOP] = left, stop


@inline
def _partition_shard(shard: int, worker: int, stage: Partitioner, tree: GrowerState, batch: Array) -> None:
    for place in range(len(batch)):
        node, spans = tree.nodes[batch[place]], tree.rows.spans[shard]
        _partition_node(stage.sparse.column(stage.bins, node.feature), tree, batch[place], spans, stage.branches[place])
        if node.depth + 1 < tree.params.max_depth:
            stage.sparse.note_children(tree, node, spans)


@inline
def note_shallow_leaves(shard: int, worker: int, tree: GrowerState) -> None:
    """Note the leaf of each row that stopped above the greatest depth."""
    for index in range(tree.counts[0].n_nodes):
        node, span = tree.nodes[index], tree.rows.spans[shard, index]
        if node.left == NONE and node.depth < tree.params.max_depth:
            for row in tree.rows.indices[line_for(node.depth), span[START] : span[STOP]]:
                tree.rows.leaves[row] = index
