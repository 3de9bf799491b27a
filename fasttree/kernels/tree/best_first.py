"""Growing trees best first: of the leaves that have found a split, the one with the highest gain takes it."""

from __future__ import annotations

import numpy as np

from ..jit import Array, Record, Threads, inline, int64, kernel, parallel_for
from .grower import Grower, count_children, may_split, push_children, split_node, work_of
from .pool import NO_NODE

FRONTIER = np.dtype(
    [
        ("top", np.int64),  # the stack of nodes that are yet to be searched
        ("n_waiting", np.int64),  # the length of the heap of nodes that have a split
        ("n_leaves", np.int64),
    ]
)


@inline
def _precedes(nodes: Array, a: int, b: int) -> bool:
    """More gain first. Gains that agree to ten digits are ordered by depth and seed, which no rounding can move."""
    first, second = nodes[a], nodes[b]
    if abs(first.gain - second.gain) > 1e-10 * max(first.gain, second.gain):
        return first.gain > second.gain
    return first.seed < second.seed if first.depth == second.depth else first.depth < second.depth


@inline
def _sift(nodes: Array, heap: Array, hole: int, index: int) -> None:
    """Put a node into the heap's hole, and move it up or down to its place."""
    while hole and _precedes(nodes, index, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        if child + 1 < len(heap) and _precedes(nodes, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(nodes, heap[child], index):
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = index


@inline
def _take_best_split(grower: Grower, frontier: Record, heap: Array) -> None:
    nodes = grower.pool.nodes
    node = nodes[heap[0]]
    frontier.n_waiting -= 1
    if frontier.n_waiting:
        _sift(nodes, heap[: frontier.n_waiting], 0, int64(heap[frontier.n_waiting]))
    node.n_children = 2
    frontier.n_leaves += 1
    count_children(grower, node)
    frontier.top = push_children(nodes, node, NO_NODE)


@inline
def _grow_best_first(tree: int, worker: int, shared_grower: Grower, frontiers: Array, heaps: Array) -> None:
    grower = shared_grower.of(worker)
    nodes, params = grower.pool.nodes, grower.params
    frontier, heap = frontiers[tree], heaps[tree]
    work = 0
    while work < params.max_work and frontier.n_leaves < len(heap):
        if frontier.top != NO_NODE:
            index = frontier.top
            node = nodes[index]
            if may_split(params, node) and not split_node(grower, index, grower.scratch.swaps[:0], nodes[:0]):
                return
            frontier.top = node.next
            work += work_of(params, node)
            if node.n_children:
                node.n_children = 0  # It counts as a leaf until its turn comes.
                frontier.n_waiting += 1
                _sift(nodes, heap[: frontier.n_waiting], frontier.n_waiting - 1, index)
        elif frontier.n_waiting:
            _take_best_split(grower, frontier, heap)
        else:
            frontier.n_leaves = len(heap)  # No leaf can be split, so the tree is done.


@kernel
def grow_best_first(threads: Threads, grower: Grower, frontiers: Array, heaps: Array) -> None:
    """Grow until each tree's `n_leaves` is the width of the (trees, leaves) `heaps`, or until time or room is up."""
    parallel_for(threads, len(frontiers), _grow_best_first, (grower, frontiers, heaps))
