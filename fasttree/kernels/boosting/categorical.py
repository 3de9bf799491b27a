"""A boosted node's best split of a categorical feature: order the categories by leaf value, and cut that order.

`histogram` is that of the feature's group, and `lane` its place there. Missing values count as one more category.
Among m categories, the best set of k gains something even on noise: the more, the more such sets there are. So a
split pays for the log of that number.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, inline, stack_array
from ..jit.simd import last_lane, splat
from ..nodes import BIT_SET, MISSING_LEFT, MISSING_RIGHT
from ..sorting import sort_by
from .scoring import Scorer
from .state import SET_WORDS
from .summing import BIN_SIZE, GRADIENT, HESSIAN

MAX_CATEGORIES = 257
LOG_FACTORIALS = np.append(0.0, np.log(np.arange(1, MAX_CATEGORIES + 1)).cumsum())


@inline
def _order_categories(scorer: Scorer, node: Record, sums: Array, n_bins: int, order: Array) -> int:
    """Sort the bins that hold rows into `order`, and count them. `sums` starts at the feature's lane."""
    rank = stack_array(MAX_CATEGORIES, np.float64)
    prior_G = scorer.cat_smooth * node.sum_gradients / max(node.sum_hessians, 1e-100)
    n_present = 0
    for bin_index in range(n_bins):
        G, H = sums[bin_index * BIN_SIZE + GRADIENT], sums[bin_index * BIN_SIZE + HESSIAN]
        rank[bin_index] = (G + prior_G) / max(H + scorer.cat_smooth + scorer.reg_lambda, 1e-300)
        if scorer.cat_min_hessian > H:
            rank[bin_index] = 0.0
        order[n_present] = bin_index
        n_present += (H != 0) | (G != 0)
    sort_by(order[:n_present], rank)
    return n_present


class NoCategories(NamedTuple):
    """Stands in for `CategorySets` where all features are numeric, so that less is compiled."""

    @inline
    def scan(self, scorer: Scorer, node: Record, column: Record, histogram: Array, lane: int) -> tuple[float, int]:
        return 0.0, 0

    @inline
    def take_split(self, scorer: Scorer, node: Record, column: Record, sums: Array, count: int, words: Array) -> None:
        pass


class CategorySets(NamedTuple):
    log_factorials: Array
    row_limit: Any  # see `row_limits`

    @inline
    def log_count_sets(self, m: int, k: int) -> float:
        """The log of half the ways to choose k of m: 0 for two categories, which leave no choice."""
        table = self.log_factorials
        return table[m] - table[k] - table[m - k] - table[2]

    @inline
    def scan(self, scorer: Scorer, node: Record, column: Record, histogram: Array, lane: int) -> tuple[float, int]:
        """The best score, less its cost, and how many of the ordered categories are on one side."""
        sums = histogram[2 * lane :]
        order = stack_array(MAX_CATEGORIES, np.int32)
        n_present = _order_categories(scorer, node, sums, column.n_bins + column.has_missing, order)
        n_rows = 0.0
        for bin_index in order[:n_present]:
            n_rows += self.row_limit.count_rows(histogram, lane, bin_index)
        best_score = -np.inf
        best_count = 0
        G = H = n_left = 0.0
        for j in range(n_present - 1):
            G += sums[order[j] * BIN_SIZE + GRADIENT]
            H += sums[order[j] * BIN_SIZE + HESSIAN]
            n_left += self.row_limit.count_rows(histogram, lane, order[j])
            if min(H, node.sum_hessians - H) >= node.min_hessian and self.row_limit.allows(n_left, n_rows - n_left):
                score, divisor = scorer.score_split(node, splat(G), splat(H), splat(0.0))
                cost = scorer.set_cost * self.log_count_sets(n_present, j + 1)
                if last_lane(score) > (best_score + cost) * last_lane(divisor):
                    best_score = last_lane(score) / last_lane(divisor) - cost
                    best_count = j + 1
        return best_score, best_count

    @inline
    def take_split(self, scorer: Scorer, node: Record, column: Record, sums: Array, count: int, words: Array) -> None:
        """Record the split that `scan` found, with its set in `words`.

        The lighter side goes left, so that a category which the node did not see follows the heavier one.
        """
        order = stack_array(MAX_CATEGORIES, np.int32)
        n_present = _order_categories(scorer, node, sums, column.n_bins + column.has_missing, order)
        first_hessians = 0.0
        for bin_index in order[:count]:
            first_hessians += sums[bin_index * BIN_SIZE + HESSIAN]
        node.kind = BIT_SET
        node.missing = MISSING_RIGHT
        node.left_gradients = node.left_hessians = 0.0
        for i in range(SET_WORDS):
            words[i] = 0
        for bin_index in order[:count] if 2 * first_hessians <= node.sum_hessians else order[count:n_present]:
            node.left_gradients += sums[bin_index * BIN_SIZE + GRADIENT]
            node.left_hessians += sums[bin_index * BIN_SIZE + HESSIAN]
            if bin_index == column.n_bins:
                node.missing = MISSING_LEFT
            else:
                words[bin_index >> 5] |= 1 << (bin_index & 31)
