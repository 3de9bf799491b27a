"""A boosted node's best split of a categorical feature: order the categories by leaf value, and cut that order.

`histogram` starts at the feature's lane in its group, so its sums for a bin are at `bin * BIN_SIZE`. Missing values
count as one more category.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, Record, inline, stack_array
from ..jit.simd import last_lane, splat
from ..nodes import BIT_SET, MISSING_LEFT, MISSING_RIGHT
from ..sorting import sort_by
from .histogram import BIN_SIZE, GRADIENT, HESSIAN
from .objective import Objective
from .state import SET_WORDS

MAX_CATEGORIES = 257


@inline
def _order_categories(objective: Objective, histogram: Array, n_bins: int, order: Array) -> int:
    """Sort the bins that hold rows into `order`, and count them."""
    rank = stack_array(MAX_CATEGORIES, np.float64)
    n_present = 0
    for bin_index in range(n_bins):
        G, H = histogram[bin_index * BIN_SIZE + GRADIENT], histogram[bin_index * BIN_SIZE + HESSIAN]
        rank[bin_index] = G / max(H + objective.reg_lambda, 1e-300)
        order[n_present] = bin_index
        n_present += (H != 0) | (G != 0)
    sort_by(order[:n_present], rank)
    return n_present


@inline
def scan_categories(objective: Objective, node: Record, histogram: Array, n_bins: int) -> tuple[float, int]:
    """The best score, and how many of the ordered categories are on one side."""
    order = stack_array(MAX_CATEGORIES, np.int32)
    best_score = -np.inf
    best_count = 0
    G = H = 0.0
    for j in range(_order_categories(objective, histogram, n_bins, order) - 1):
        G += histogram[order[j] * BIN_SIZE + GRADIENT]
        H += histogram[order[j] * BIN_SIZE + HESSIAN]
        if min(H, node.sum_hessians - H) >= node.min_hessian:
            score, divisor = objective.score_split(node, splat(G), splat(H), splat(0.0))
            if last_lane(score) > best_score * last_lane(divisor):
                best_score = last_lane(score) / last_lane(divisor)
                best_count = j + 1
    return best_score, best_count


@inline
def take_category_split(
    objective: Objective, node: Record, column: Record, histogram: Array, count: int, words: Array
) -> None:
    """Record the split that `scan_categories` found, with its set in `words`.

    The lighter side goes left, so that a category which the node did not see follows the heavier one.
    """
    order = stack_array(MAX_CATEGORIES, np.int32)
    n_present = _order_categories(objective, histogram, column.n_bins + column.has_missing, order)
    first_hessians = 0.0
    for bin_index in order[:count]:
        first_hessians += histogram[bin_index * BIN_SIZE + HESSIAN]
    node.kind = BIT_SET
    node.missing = MISSING_RIGHT
    node.left_gradients = node.left_hessians = 0.0
    for i in range(SET_WORDS):
        words[i] = 0
    for bin_index in order[:count] if 2 * first_hessians <= node.sum_hessians else order[count:n_present]:
        node.left_gradients += histogram[bin_index * BIN_SIZE + GRADIENT]
        node.left_hessians += histogram[bin_index * BIN_SIZE + HESSIAN]
        if bin_index == column.n_bins:
            node.missing = MISSING_LEFT
        else:
            words[bin_index >> 5] |= 1 << (bin_index & 31)
