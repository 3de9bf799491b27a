"""The bounds on a boosted tree's values that keep it monotone."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Record, inline
from ..monotone import child_bounds
from ..nodes import MISSING_LEFT, THRESHOLD
from .state import NONE


class Midpoints(NamedTuple):
    """All below a monotone split stays on its side of the midpoint between the two children."""

    @inline
    def before_split(self, nodes: Array, index: int, limit: float) -> None:
        pass

    @inline
    def after_split(self, nodes: Array, node: Record, direction: float, limit: float) -> None:
        left, right = nodes[node.left], nodes[node.left + 1]
        for branch in range(2):
            child = nodes[node.left + branch]
            child.lower_bound, child.upper_bound = child_bounds(
                node.lower_bound, node.upper_bound, left.leaf_value, right.leaf_value, direction, branch == 0
            )

    @inline
    def finish(self, nodes: Array) -> None:
        pass


class AdjacentLeaves(NamedTuple):
    """A leaf is bounded only by the present leaves that a row could reach by changing one monotone feature.

    The bounds are found for a new leaf's search, and again when it is split, since its neighbours may have changed.
    """

    directions: Array  # (features,)

    @inline
    def before_split(self, nodes: Array, index: int, limit: float) -> None:
        node = nodes[index]
        node.lower_bound, node.upper_bound = -limit, limit
        for other in range(len(nodes)):
            if nodes[other].left == NONE and other != index:
                side = self.side_of(nodes, index, other)
                if side > 0:
                    node.lower_bound = max(node.lower_bound, nodes[other].leaf_value)
                elif side < 0:
                    node.upper_bound = min(node.upper_bound, nodes[other].leaf_value)

    @inline
    def after_split(self, nodes: Array, node: Record, direction: float, limit: float) -> None:
        for child in range(node.left, node.left + 2):
            self.before_split(nodes, child, limit)

    @inline
    def finish(self, nodes: Array) -> None:
        """Fix the values, since two leaves that both moved within their bounds could cross."""
        for node in nodes:
            node.lower_bound = node.upper_bound = node.leaf_value

    @inline
    def side_of(self, nodes: Array, leaf: int, other: int) -> float:
        """1 if a leaf must stay above the other, -1 if below, and else 0."""
        a, b = leaf, other
        while nodes[a].parent != nodes[b].parent:
            a, b = (nodes[a].parent, b) if nodes[a].depth > nodes[b].depth else (a, nodes[b].parent)
        feature = nodes[nodes[a].parent].feature
        if self.directions[feature] == 0:
            return 0.0
        while leaf != a:
            below = other
            while below != b:
                if nodes[nodes[leaf].parent].feature != feature and _exclude(nodes, leaf, below):
                    return 0.0
                below = nodes[below].parent
            leaf = nodes[leaf].parent
        return self.directions[feature] * (a - b)


@inline
def _exclude(nodes: Array, a: int, b: int) -> bool:
    """Whether no value, nor a missing one, passes both the test that leads to node a and that which leads to b."""
    first, second = nodes[nodes[a].parent], nodes[nodes[b].parent]
    if first.feature != second.feature or first.kind != THRESHOLD or (first.left == a) == (second.left == b):
        return False
    low, high = (first, second) if first.left == a else (second, first)
    return low.threshold <= high.threshold and not (low.missing == MISSING_LEFT and high.missing != MISSING_LEFT)
