"""Adding a tree to the rows' scores, in a way that can be undone if the round overshoots."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, inline, parallel_for, step
from .gradients import SUM_BLOCK


class Undo(NamedTuple):
    """What it takes to add a round's large trees again with smaller values."""

    safe_value: float  # A tree with no larger one is not saved.
    is_saved: Array  # (trees of a round,)
    scores: Array  # (columns, rows): those before the tree
    leaves: Array  # (trees of a round, rows)


@inline
def _update_shard(
    shard: int, worker: int, n_shards: int, tree: int, leaves: Array, values: Array, scores: Array, undo: Undo
) -> None:
    for first in range(shard * SUM_BLOCK, len(leaves), n_shards * SUM_BLOCK):
        own = leaves[first : first + SUM_BLOCK]
        for k in range(values.shape[1]):
            column = scores[tree + k, first:]
            for i in range(len(own) * undo.is_saved[tree]):
                undo.scores[tree + k, first + i] = column[i]
                undo.leaves[tree, first + i] = own[i]
            for i in range(len(own)):
                column[i] += values[own[i], k]


@step
def add_tree(
    tree: int, threads: Threads, counts: Array, leaves: Array, values: Array, scores: Array, undo: Undo
) -> None:
    """Add each row's leaf to the (columns, rows) scores. `values` is (trees of a round, nodes, k)."""
    top = 0.0
    for index in range(counts[0].n_nodes):
        for value in values[tree, index]:
            top = max(top, abs(value))
    undo.is_saved[tree] = top > undo.safe_value
    n_shards = threads.n_threads
    parallel_for(threads, n_shards, _update_shard, (n_shards, tree, leaves, values[tree], scores, undo))
