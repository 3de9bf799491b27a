"""Monotonic constraints, as trees, forests and boosting share them.

A split on a constrained feature must order its children's values as asked. The point midway between the two then
bounds every value in both subtrees. A direction is 1 for rising, -1 for falling, and 0 for no constraint.
"""

from __future__ import annotations

from .jit import inline
from .jit.simd import Mask, Vector


@inline
def is_in_order(left_value: Vector, right_value: Vector, direction: Vector | float) -> Mask:
    return (right_value - left_value) * direction >= 0.0


@inline
def child_bounds(
    low: float, high: float, left_value: float, right_value: float, direction: float, is_left: bool
) -> tuple[float, float]:
    """The bounds on a child's values, given its parent's."""
    if direction == 0:
        return low, high
    middle = min(max(0.5 * left_value + 0.5 * right_value, low), high)
    if is_left == (direction > 0):
        return low, middle
    return middle, high
