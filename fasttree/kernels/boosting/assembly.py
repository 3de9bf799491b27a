"""Giving a grown tree its values, writing it into the model's arrays, and adding it to the rows' scores."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, fetch_add, inline, parallel_for, read_shared, step
from ..nodes import BIT_SET, FIRST_NODE, FIRST_WORD, Nodes, clear_split, count_set_words
from .gradients import SUM_BLOCK
from .state import NONE

N_STARTED, N_WRITTEN = range(2)


class TreeStore(NamedTuple):
    """Trees in the order in which they were finished. Within a round that may differ from their columns'."""

    nodes: Nodes
    starts: Array  # (trees + 1, 2)
    columns: Array  # (trees,)
    n_trees: Array  # N_STARTED and N_WRITTEN, by which threads take turns


class GrownTree(NamedTuple):
    """The first three are those of a `GrowerState`."""

    counts: Array
    nodes: Array
    category_sets: Array
    features: Array
    order: Array  # (nodes,): room for the grower's number of each node that is written
    weight_unit: float  # what the rows' weights are divided by


@inline
def _write_nodes(
    tree: GrownTree, values: Array, hessian_unit: float, score_unit: float, out: Nodes, start: Array
) -> int:
    """Write the nodes level by level, however they were grown, and count the words of their sets.

    A node's weight is its sum of hessians. Its impurity is such that the fall in weight × impurity is a split's gain.
    """
    n_words = 0
    n_numbered = 1
    tree.order[0] = 0
    for place in range(tree.counts[0].n_nodes):
        index = tree.order[place]
        node = tree.nodes[index]
        at = start[FIRST_NODE] + place
        weight = node.sum_hessians * hessian_unit
        out.weight[at] = weight * tree.weight_unit
        out.n_rows[at] = node.n_rows
        out.impurity[at] = -node.score * score_unit / weight if weight > 0 else 0.0
        for k in range(values.shape[1]):
            out.value[at, k] = values[index, k]
        if node.left == NONE:
            clear_split(out, at)
            continue
        out.feature[at] = node.feature
        out.left[at], out.right[at] = n_numbered, n_numbered + 1
        tree.order[n_numbered], tree.order[n_numbered + 1] = node.left, node.left + 1
        n_numbered += 2
        out.kind[at] = node.kind
        out.gap[at] = node.missing
        out.threshold[at] = n_words if node.kind == BIT_SET else node.threshold
        if node.kind == BIT_SET:
            for word in tree.category_sets[index, : count_set_words(BIT_SET, tree.features[node.feature].n_bins, 0)]:
                out.categories[start[FIRST_WORD] + n_words] = word
                n_words += 1
    return n_words


@step
def write_tree(column: int, tree: GrownTree, totals: Array, now: Array, values: Array, store: TreeStore) -> None:
    """Append a tree to the store, which has room for it.

    `values` is (trees of a round, nodes, k). Vector leaves are there already, and others are written here.
    """
    n_nodes, units = tree.counts[0].n_nodes, totals[column]
    if values.shape[2] == 1:
        factor = now[0].learning_rate * units.gradient_unit / units.hessian_unit
        for index in range(n_nodes):
            values[column, index, 0] = tree.nodes[index].leaf_value * factor
    score_unit = units.gradient_unit / units.hessian_unit * units.gradient_unit
    place = fetch_add(store.n_trees, N_STARTED, 1)
    while read_shared(store.n_trees, N_WRITTEN) < place:
        pass
    n_words = _write_nodes(tree, values[column], units.hessian_unit, score_unit, store.nodes, store.starts[place])
    store.starts[place + 1, FIRST_NODE] = store.starts[place, FIRST_NODE] + n_nodes
    store.starts[place + 1, FIRST_WORD] = store.starts[place, FIRST_WORD] + n_words
    store.columns[place] = column
    fetch_add(store.n_trees, N_WRITTEN, 1)


class Undo(NamedTuple):
    """What it takes to add a round's large trees again with smaller values."""

    overshoot_threshold: float  # A tree with no larger one is not saved.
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
    undo.is_saved[tree] = top > undo.overshoot_threshold
    n_shards = threads.n_threads
    parallel_for(threads, n_shards, _update_shard, (n_shards, tree, leaves, values[tree], scores, undo))
