"""Writing grown trees into the model's arrays, numbered the same way however they were grown."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Record, Threads, inline, int64, kernel, parallel_for, prefetch
from ..nodes import BIT_SET, CODE_LIST, FIRST_NODE, FIRST_WORD, OBLIQUE, Nodes, Shares, clear_split, count_set_words
from .pool import LOWER_BOUND, MAX_TERMS, MEDIAN, NO_NODE, TERMS, UPPER_BOUND


class GrownTrees(NamedTuple):
    """The pool without its samples, so that these kernels compile once for every learner."""

    nodes: Array
    values: Array
    extras: Array
    words: Array
    features: Array  # (features,) FEATURE
    first_samples: Array  # for `list_shares`, per node written: where its rows start in the pool; may be empty
    first_node: int  # the first that is written


class LeafFormat(NamedTuple):
    """How the pool's numbers become the model's."""

    weight_unit: float
    are_shares: bool  # Values are class weights, to be divided by the node's.
    has_medians: bool
    has_bounds: bool


@inline
def count_words(node: Record, features: Array) -> int:
    if node.n_children and (node.kind == BIT_SET or node.kind == CODE_LIST):
        return count_set_words(node.kind, features[node.feature].n_bins, node.cut)
    return 0


@inline
def _write_leaf(pool: GrownTrees, index: int, out: Nodes, at: int, parent_at: int, form: LeafFormat) -> None:
    node = pool.nodes[index]
    if len(pool.first_samples):
        pool.first_samples[at - pool.first_node] = node.start
    node.start = at  # Its rows are done with, so this now says where its split will be written.
    clear_split(out, at)
    out.weight[at] = node.weight * form.weight_unit
    out.impurity[at] = node.impurity
    out.n_rows[at] = node.size
    divisor = node.weight if form.are_shares else 1.0
    for k in range(out.value.shape[1] if len(out.value) else 0):
        out.value[at, k] = pool.values[index, k] / divisor if node.size else out.value[parent_at, k]
    if pool.extras.shape[1]:
        _write_extras(node, pool.extras[index], out, at, form)


@inline
def _write_extras(node: Record, extras: Array, out: Nodes, at: int, form: LeafFormat) -> None:
    if form.has_medians:
        out.value[at, 0] = extras[MEDIAN]
    if form.has_bounds:
        out.value[at, 0] = min(max(out.value[at, 0], extras[LOWER_BOUND]), extras[UPPER_BOUND])
        if form.are_shares:
            out.value[at, 1] = 1.0 - out.value[at, 0]
    is_oblique = node.n_children > 0 and node.kind == OBLIQUE
    for k in range(out.terms.shape[1]):
        out.terms[at, k] = int64(extras[TERMS + k]) if is_oblique else -1
        out.coefficients[at, k] = extras[TERMS + MAX_TERMS + k] if is_oblique else 0.0


@inline
def _write_tree(tree: int, worker: int, pool: GrownTrees, starts: Array, out: Nodes, form: LeafFormat) -> None:
    nodes = pool.nodes
    first, first_word = starts[tree, FIRST_NODE], starts[tree, FIRST_WORD]
    _write_leaf(pool, tree, out, first, first, form)
    n_nodes = 1
    n_words = 0
    top = tree if nodes[tree].n_children else NO_NODE
    nodes[tree].next = NO_NODE
    while top != NO_NODE:
        node = nodes[top]
        at = node.start
        set_words = count_words(node, pool.features)
        out.feature[at] = node.feature
        out.kind[at] = node.kind
        out.gap[at] = node.missing
        out.left[at] = n_nodes
        out.right[at] = n_nodes + node.n_children - 1
        out.threshold[at] = n_words if set_words else node.threshold
        for k in range(set_words):
            out.categories[first_word + n_words + k] = pool.words[int64(node.threshold) + k]
        top = int64(node.next)
        for branch in range(node.n_children - 1, -1, -1):
            child = node.left + branch
            _write_leaf(pool, child, out, first + n_nodes + branch, at, form)
            if nodes[child].n_children:
                nodes[child].next = top
                top = child
        n_nodes += node.n_children
        n_words += set_words


@kernel
def write_trees(threads: Threads, pool: GrownTrees, starts: Array, out: Nodes, form: LeafFormat) -> None:
    """Write tree `t` from `starts[t]` on: depth first, with siblings side by side."""
    parallel_for(threads, len(starts), _write_tree, (pool, starts, out, form))


BLOCK_NODES = 1 << 13


class GrownLeaves(NamedTuple):
    """The arrays of nodes are those of one batch of trees, as written to the model."""

    samples: Array
    first_samples: Array  # (nodes,)
    feature: Array
    n_rows: Array
    impurity: Array
    weights: Array  # (threads, classes) zeros


@inline
def _list_block(block: int, worker: int, leaves: GrownLeaves, sizes: Array, out: Shares) -> None:
    weights, is_counting = leaves.weights[worker], len(out.starts) == 0
    for node in range(block * BLOCK_NODES, min(len(sizes), (block + 1) * BLOCK_NODES)):
        prefetch(leaves.samples, leaves.first_samples[min(node + 16, len(sizes) - 1)] * (not is_counting))
        samples = leaves.samples[leaves.first_samples[node] : leaves.first_samples[node] + leaves.n_rows[node]]
        sizes[node] = leaves.feature[node] < 0
        if leaves.feature[node] >= 0 or (is_counting and leaves.impurity[node] == 0):
            continue
        if leaves.impurity[node] == 0:
            out.classes[out.starts[node]], out.shares[out.starts[node]] = samples[0].target, 1.0
            continue
        lowest, highest = len(weights), 0
        for sample in samples:
            weights[sample.target] += sample.weight
            lowest, highest = min(lowest, int64(sample.target)), max(highest, int64(sample.target))
        total = 0.0
        for label in range(lowest, highest + 1):
            total += weights[label]
        n = 0
        for label in range(lowest, highest + 1):
            if weights[label] > 0 and not is_counting:
                out.classes[out.starts[node] + n], out.shares[out.starts[node] + n] = label, weights[label] / total
            n += weights[label] > 0
            weights[label] = 0.0
        sizes[node] = n


@kernel
def list_shares(threads: Threads, leaves: GrownLeaves, sizes: Array, out: Shares) -> None:
    """Write each node's number of classes, and unless `out` is empty, the classes and their shares."""
    parallel_for(threads, -(-len(sizes) // BLOCK_NODES), _list_block, (leaves, sizes, out))
