"""Writing grown trees into the model's arrays, numbered the same way however they were grown."""

from __future__ import annotations

from typing import NamedTuple

from numba import int64

from .compiler import Array, Record, kernel, step
from .nodes import BIT_SET, CODE_LIST, OBLIQUE, Nodes
from .parallel import Team, parallel_for
from .pool import HIGH, LOW, MAX_TERMS, MEDIAN, NOWHERE, TERMS
from .subsets import count_words


class Grown(NamedTuple):
    """The pool without its samples, so that these kernels compile once for every learner."""

    nodes: Array
    values: Array
    notes: Array
    words: Array
    features: Array


class Scale(NamedTuple):
    """How the pool's numbers become the model's."""

    weight: float
    are_shares: bool  # values are class weights, to be divided by the node's
    has_medians: bool
    has_bounds: bool


@step
def _count_set_words(node: Record, features: Array) -> int:
    if node.n_children and (node.kind == BIT_SET or node.kind == CODE_LIST):
        return count_words(node.kind, features[node.feature].n_codes, node.cut)
    return 0


@step
def _measure(tree: int, worker: int, nodes: Array, features: Array, sizes: Array) -> None:
    top, n_nodes, n_words = tree, 1, 0
    nodes[top].next = NOWHERE
    while top != NOWHERE:
        node = nodes[top]
        n_nodes, n_words = n_nodes + node.n_children, n_words + _count_set_words(node, features)
        top = int64(node.next)
        for child in range(node.left, node.left + node.n_children):
            if nodes[child].n_children:
                nodes[child].next, top = top, child
    sizes[tree, 0], sizes[tree, 1] = n_nodes, n_words


@kernel
def measure(team: Team, nodes: Array, features: Array, sizes: Array) -> None:
    """Write each tree's count of nodes and of category words."""
    parallel_for(team, len(sizes), _measure, (nodes, features, sizes))


@step
def _write_leaf(pool: Grown, index: int, out: Nodes, at: int, parent_at: int, scale: Scale) -> None:
    node = pool.nodes[index]
    node.start = at  # its rows are done with; this is where its split will go
    out.feature[at], out.left[at], out.right[at], out.threshold[at] = -1, -1, -1, 0.0
    out.kind[at], out.gap[at] = 0, 0
    out.weight[at], out.impurity[at], out.n_rows[at] = node.weight * scale.weight, node.impurity, node.size
    divisor = node.weight if scale.are_shares else 1.0
    for k in range(out.value.shape[1]):
        out.value[at, k] = pool.values[index, k] / divisor if node.size else out.value[parent_at, k]
    if pool.notes.shape[1]:
        _write_notes(node, pool.notes[index], out, at, scale)


@step
def _write_notes(node: Record, notes: Array, out: Nodes, at: int, scale: Scale) -> None:
    if scale.has_medians:
        out.value[at, 0] = notes[MEDIAN]
    if scale.has_bounds:
        out.value[at, 0] = min(max(out.value[at, 0], notes[LOW]), notes[HIGH])
        if scale.are_shares:
            out.value[at, 1] = 1.0 - out.value[at, 0]
    is_oblique = node.n_children > 0 and node.kind == OBLIQUE
    for k in range(out.terms.shape[1]):
        out.terms[at, k] = int64(notes[TERMS + k]) if is_oblique else -1
        out.coefficients[at, k] = notes[TERMS + MAX_TERMS + k] if is_oblique else 0.0


@step
def _write(tree: int, worker: int, pool: Grown, starts: Array, out: Nodes, scale: Scale) -> None:
    nodes, first, first_word = pool.nodes, starts[tree, 0], starts[tree, 1]
    _write_leaf(pool, tree, out, first, first, scale)
    top, n_nodes, n_words = tree if nodes[tree].n_children else NOWHERE, 1, 0
    nodes[tree].next = NOWHERE
    while top != NOWHERE:
        node, at, set_words = nodes[top], nodes[top].start, _count_set_words(nodes[top], pool.features)
        out.feature[at], out.kind[at], out.gap[at] = node.feature, node.kind, node.gap
        out.left[at], out.right[at] = n_nodes, n_nodes + node.n_children - 1
        out.threshold[at] = n_words if set_words else node.threshold
        for k in range(set_words):
            out.categories[first_word + n_words + k] = pool.words[int64(node.threshold) + k]
        top = int64(node.next)
        for branch in range(node.n_children - 1, -1, -1):
            child = node.left + branch
            _write_leaf(pool, child, out, first + n_nodes + branch, at, scale)
            if nodes[child].n_children:
                nodes[child].next, top = top, child
        n_nodes, n_words = n_nodes + node.n_children, n_words + set_words


@kernel
def write(team: Team, pool: Grown, starts: Array, out: Nodes, scale: Scale) -> None:
    """Write tree `t` from `starts[t]` on: depth first, with siblings side by side."""
    parallel_for(team, len(starts), _write, (pool, starts, out, scale))
