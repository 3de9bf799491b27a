"""Reading the structure of finished trees. `feature`, `left` and `right` are one tree's (nodes,) arrays."""

from __future__ import annotations

from ..jit import Array, int64, kernel
from ..nodes import FIRST_NODE, OBLIQUE, Nodes


@kernel
def measure_depths(feature: Array, left: Array, right: Array, depth: Array, parent: Array) -> None:
    """Write the depth and the parent of each node of one tree."""
    depth[0] = 0
    parent[0] = -1
    for node in range(len(feature)):
        if feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                depth[child] = depth[node] + 1
                parent[child] = node


@kernel
def sum_gains(nodes: Nodes, starts: Array, gains: Array) -> None:
    """Add each split's fall in weight × impurity to the (trees, features) `gains`. Oblique terms share it equally."""
    for tree in range(len(gains)):
        first = starts[tree, FIRST_NODE]
        for node in range(first, starts[tree + 1, FIRST_NODE]):
            if nodes.feature[node] >= 0:
                gain = nodes.weight[node] * nodes.impurity[node]
                for child in range(first + nodes.left[node], first + nodes.right[node] + 1):
                    gain -= nodes.weight[child] * nodes.impurity[child]
                if nodes.kind[node] != OBLIQUE:
                    gains[tree, nodes.feature[node]] += max(gain, 0.0)
                    continue
                n_terms = 0
                for feature in nodes.terms[node]:
                    n_terms += feature >= 0
                for feature in nodes.terms[node]:
                    if feature >= 0:
                        gains[tree, feature] += max(gain, 0.0) / n_terms


@kernel
def sum_over_leaves(feature: Array, left: Array, right: Array, amounts: Array) -> None:
    """Replace each inner node's amount by the sum over the leaves below it."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] >= 0:
            amounts[node] = 0
            for child in range(left[node], right[node] + 1):
                amounts[node] += amounts[child]


@kernel
def mark_reached(feature: Array, left: Array, right: Array, is_reached: Array) -> None:
    """Mark the nodes that are still connected to the root. `is_reached` comes all false."""
    is_reached[0] = True
    for node in range(len(feature)):
        if is_reached[node] and feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                is_reached[child] = True


@kernel
def list_paths(parent: Array, leaves: Array, ends: Array, out: Array) -> None:
    """Write the nodes from the root to `leaves[i]` so that they end before `out[ends[i]]`."""
    for i in range(len(leaves)):
        node = int64(leaves[i])
        at = ends[i]
        while node >= 0:
            at -= 1
            out[at] = node
            node = parent[node]
