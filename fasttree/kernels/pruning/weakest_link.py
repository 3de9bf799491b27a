"""The cost-complexity path, bottom up in O(nodes log nodes).

A subtree is a heap of the cuts that it would make alone, highest alpha on top. Its root's cut swallows those
that would come no sooner than its own. The heaps are skew heaps, so two merge in logarithmic time.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, inline, kernel

# Cutting a node raises the cost by `rise` and takes away `n_leaves`, once the cuts before it are made.
CUT = np.dtype(
    [
        ("alpha", np.float64),
        ("rise", np.float64),
        ("n_leaves", np.int64),
        ("is_cut", np.bool_),  # false at leaves, and where an ancestor is cut first
        ("first", np.int64),
        ("second", np.int64),
    ],
    align=True,
)


@inline
def _merge(links: Array, a: int, b: int) -> int:
    top = -1
    last = -1
    while a >= 0 or b >= 0:
        if a < 0 or (b >= 0 and links[b].alpha > links[a].alpha):
            a, b = b, a
        if last < 0:
            top = a
        else:
            links[last].first = a
        if b < 0:
            break
        last = a
        a = links[a].second
        links[last].second = links[last].first
        links[last].first = -1
    return top


@kernel
def find_links(feature: Array, left: Array, right: Array, cost: Array, links: Array) -> None:
    """Fill `links`, which comes zeroed, given each node's cost as a leaf."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] < 0:
            continue
        link = links[node]
        below = -1
        link.rise = cost[node]
        link.n_leaves = right[node] - left[node]
        for child in range(left[node], right[node] + 1):
            link.rise -= cost[child]
            below = _merge(links, below, child if feature[child] >= 0 else -1)
        link.rise = link.rise if link.rise > 1e-13 * cost[node] else 0.0
        while below >= 0 and links[below].alpha * (1 + 1e-12) >= link.rise / link.n_leaves:
            swallowed = links[below]
            link.rise = link.rise + swallowed.rise
            link.n_leaves = link.n_leaves + swallowed.n_leaves
            swallowed.is_cut = False
            below = _merge(links, swallowed.first, swallowed.second)
        link.alpha = link.rise / link.n_leaves
        link.is_cut = True
        link.first = below
        link.second = -1
