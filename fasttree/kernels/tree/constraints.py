"""Monotonic constraints on trees and forests, by scikit-learn's method. `assembly` clips each value to its bounds."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, inline, with_methods
from ..jit.simd import Mask, Vector
from ..monotone import child_bounds, is_in_order
from ..nodes import THRESHOLD
from ..vector_math import maximum, minimum
from .pool import LOWER_BOUND, MEDIAN, NO_NODE, UPPER_BOUND, Pool
from .workspace import stateless


class MonotoneConstraints(NamedTuple):
    directions: Array  # (features + 1,); the last is 0, for oblique tests and for no feature at all
    direction: Array  # one cell for each thread: that of the feature being scanned
    are_shares: bool  # Values are class weights, and the first class's share is constrained.
    uses_medians: bool

    @inline
    def of(self, worker: int) -> MonotoneConstraints:
        return MonotoneConstraints(self.directions, self.direction[worker], self.are_shares, self.uses_medians)

    @inline
    def binds(self, feature: int) -> bool:
        return self.directions[feature] != 0

    @inline
    def select_feature(self, feature: int) -> None:
        self.direction[0] = self.directions[feature]

    @inline
    def restrict(self, extras: Array, is_allowed: Mask, left_value: Vector, right_value: Vector) -> Mask:
        """Allow only the cuts whose sides' values are in order, and inside the node's bounds."""
        direction = self.direction[0]
        if direction == 0:
            return is_allowed
        is_above = minimum(left_value, right_value) >= extras[LOWER_BOUND]
        is_below = maximum(left_value, right_value) <= extras[UPPER_BOUND]
        return is_allowed & is_above & is_below & is_in_order(left_value, right_value, direction)

    @inline
    def value_of(self, pool: Pool, node: int) -> float:
        if self.uses_medians:
            return pool.extras[node, MEDIAN]
        return pool.values[node, 0] / (pool.nodes[node].weight if self.are_shares else 1.0)

    @inline
    def set_bounds(self, pool: Pool, parent: int, child: int) -> None:
        low, high = -np.inf, np.inf
        if parent != NO_NODE:
            node = pool.nodes[parent]
            low, high = child_bounds(
                pool.extras[parent, LOWER_BOUND],
                pool.extras[parent, UPPER_BOUND],
                self.value_of(pool, node.left),
                self.value_of(pool, node.left + 1),
                self.directions[node.feature] if node.kind == THRESHOLD else 0.0,
                child == node.left,
            )
        pool.extras[child, LOWER_BOUND] = low
        pool.extras[child, UPPER_BOUND] = high


@with_methods(of=stateless)
class NoConstraints(NamedTuple):
    @inline
    def binds(self, feature: int) -> bool:
        return False

    @inline
    def select_feature(self, feature: int) -> None:
        pass

    @inline
    def restrict(self, extras: Array, is_allowed: Mask, left_value: Vector, right_value: Vector) -> Mask:
        return is_allowed

    @inline
    def set_bounds(self, pool: Pool, parent: int, child: int) -> None:
        pass
