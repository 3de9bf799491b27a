"""Monotonic constraints on trees and forests, by scikit-learn's method.

A cut on a constrained feature must order its sides' values as asked, inside the node's bounds. The point midway
between them then bounds both subtrees, and `assembly` clips every value to its node's bounds.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .compiler import Array, step
from .lanes import Lanes, maximum, minimum
from .nodes import THRESHOLD
from .pool import HIGH, LOW, MEDIAN, NOWHERE, Pool
from .search import Search


class Monotone(NamedTuple):
    directions: Array  # per feature, and then a 0 for oblique tests and for no feature at all
    direction: Array  # per thread, that of the feature being scanned
    are_shares: bool
    uses_medians: bool

    @step
    def of(self, worker: int) -> Monotone:
        return Monotone(self.directions, self.direction[worker], self.are_shares, self.uses_medians)

    @step
    def turn_to(self, feature: int) -> None:
        self.direction[0] = self.directions[feature]

    @step
    def restrict(self, search: Search, allowed: Any, left: Lanes, right: Lanes) -> Any:
        direction = self.direction[0]
        if direction == 0:
            return allowed
        is_inside = (minimum(left, right) >= search.notes[LOW]) & (maximum(left, right) <= search.notes[HIGH])
        return allowed & is_inside & ((right - left) * direction >= 0.0)

    @step
    def level(self, pool: Pool, node: int) -> float:
        if self.uses_medians:
            return pool.notes[node, MEDIAN]
        return pool.values[node, 0] / (pool.nodes[node].weight if self.are_shares else 1.0)

    @step
    def hand_down(self, pool: Pool, parent: int, child: int) -> None:
        low, high = -np.inf, np.inf
        if parent != NOWHERE:
            node, low, high = pool.nodes[parent], pool.notes[parent, LOW], pool.notes[parent, HIGH]
            if node.kind == THRESHOLD and self.directions[node.feature]:
                middle = min(max(0.5 * self.level(pool, node.left) + 0.5 * self.level(pool, node.left + 1), low), high)
                is_lower = (child == node.left) == (self.directions[node.feature] > 0)
                low, high = (low, middle) if is_lower else (middle, high)
        pool.notes[child, LOW], pool.notes[child, HIGH] = low, high
