"""Writing a boosted tree's splits into the model's arrays."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, kernel
from ..nodes import BIT_SET, Nodes, clear_split, count_set_words
from .state import NONE


class Scales(NamedTuple):
    """From the histograms' units to the model's."""

    hessian: float
    score: float


@kernel
def write_tree(
    nodes: Array,
    category_sets: Array,
    features: Array,
    out: Nodes,
    start: tuple[int, int],
    scales: Scales,
    order: Array,
) -> int:
    """Write `nodes` from `out`'s node and word `start` on, and count the words.

    They are numbered level by level, however they were grown. `order` gets the grower's number for each.
    A node's weight is its sum of hessians. Its impurity is such that the fall in weight × impurity is a split's gain.
    """
    first, first_word = start
    n_words = 0
    n_numbered = 1
    order[0] = 0
    for place in range(len(nodes)):
        index = order[place]
        node = nodes[index]
        at = first + place
        out.weight[at] = node.sum_hessians * scales.hessian
        out.n_rows[at] = node.n_rows
        out.impurity[at] = -node.score * scales.score / out.weight[at] if out.weight[at] > 0 else 0.0
        if node.left == NONE:
            clear_split(out, at)
            continue
        out.feature[at] = node.feature
        out.left[at], out.right[at] = n_numbered, n_numbered + 1
        order[n_numbered], order[n_numbered + 1] = node.left, node.left + 1
        n_numbered += 2
        out.kind[at] = node.kind
        out.gap[at] = node.missing
        out.threshold[at] = n_words if node.kind == BIT_SET else node.threshold
        if node.kind == BIT_SET:
            for word in category_sets[index, : count_set_words(BIT_SET, features[node.feature].n_bins, 0)]:
                out.categories[first_word + n_words] = word
                n_words += 1
    return n_words
