"""The nodes that have found a split: a stack for depth-wise growth, and a heap for best-first growth."""

from __future__ import annotations

from ..jit import Array, inline
from .state import GrowerState


@inline
def _comes_first(nodes: Array, a: int, b: int) -> bool:
    """The higher gain; of equals, the earlier node."""
    return (nodes[a].gain > nodes[b].gain) | ((nodes[a].gain == nodes[b].gain) & (a < b))


@inline
def add_waiting(tree: GrowerState, index: int) -> None:
    place = tree.counts[0].n_waiting
    tree.counts[0].n_waiting += 1
    while tree.params.is_best_first and place and _comes_first(tree.nodes, index, tree.waiting[(place - 1) >> 1]):
        tree.waiting[place] = tree.waiting[(place - 1) >> 1]
        place = (place - 1) >> 1
    tree.waiting[place] = index


@inline
def move_best_to_end(nodes: Array, heap: Array) -> None:
    """The others stay a heap."""
    end, place = len(heap) - 1, 0
    best, last = heap[0], heap[end]
    while 2 * place + 1 < end:
        child = 2 * place + 1
        child += _comes_first(nodes, heap[child + 1], heap[child]) & (child + 1 < end)
        if _comes_first(nodes, last, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    heap[end] = best
