"""A boosted node's best split of a categorical feature: order the categories by leaf value, and cut that order.

`histogram` is that of the feature's group, and `sums` the same from the feature's lane on. Missing values count as one
more category. Among m categories, the best set of k gains something even on noise: the more, the more such sets there
are. So a split pays for the log of that number.

LightGBM has other guards, which `SetRules` can ask for. It chooses a set from either end of the order, and leaves the
rare categories on the other side. Here they stand in the middle of the order, which gives the same sets.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, Record, choose, count_below, inline, int64, stack_array, uint64
from ..jit.simd import LANES, lane_numbers, largest, load, load_pairs, splat, store, where
from ..nodes import BIT_SET, MISSING_LEFT, MISSING_RIGHT
from ..random import Seed, draw_below
from ..sorting import ordered_key
from ..vector_math import maximum
from .scoring import Scorer, SetRules
from .state import SET_WORDS
from .summing import BIN_SIZE, GRADIENT, HESSIAN

FEW_CATEGORIES = 3  # Every split of so few sets one apart, and needs no guard.
KEYS_AT_ONCE = 16  # are compared with one key
ROOM = 256 + KEYS_AT_ONCE  # for a feature's categories
LOG_FACTORIALS = np.append(0.0, np.log(np.arange(1, ROOM)).cumsum())


@inline
def _order_categories(scorer: Scorer, node: Record, sums: Array, column: Record, order: Array) -> tuple[int, int]:
    """Sort the bins that hold rows into `order`. Returns their count, and that of the rare ones in the middle.

    A bin's place is the number of smaller keys. For so few, counting them in vectors is quicker than any branch.
    """
    keys, rules = stack_array(ROOM, np.uint64), scorer.sets
    prior_G = rules.prior * rules.smooth * node.sum_gradients / max(node.sum_hessians, 1e-100)
    rare_hessian = rules.rare_hessian if column.n_bins > FEW_CATEGORIES else -np.inf
    n_present = n_rare = 0
    for bin_index in range(column.n_bins + column.has_missing):
        order[n_present] = bin_index
        n_present += (sums[bin_index * BIN_SIZE + HESSIAN] != 0) | (sums[bin_index * BIN_SIZE + GRADIENT] != 0)
    for i in range(n_present):
        G, H = sums[order[i] * BIN_SIZE + GRADIENT], sums[order[i] * BIN_SIZE + HESSIAN]
        value = (G + prior_G) / max(H + rules.smooth + rules.prior * scorer.reg_lambda, 1e-300)
        is_rare = (rare_hessian > H) | ((order[i] == column.n_bins) & (rare_hessian > 0))
        keys[i] = ordered_key(choose(is_rare, np.inf, choose(rules.light_hessian > H, 0.0, value)), order[i])
        n_rare += is_rare
    for i in range(KEYS_AT_ONCE):
        keys[n_present + i] = uint64(-1)
    n_ordered = n_present - n_rare
    for key in keys[:n_present]:
        place = 0
        for first in range(0, n_present, KEYS_AT_ONCE):
            place += count_below(keys, first, KEYS_AT_ONCE, key)
        place += choose(place >= n_ordered, -(n_ordered // 2), n_rare * (2 * place >= n_ordered))
        order[place] = int64(key) & 255
    return n_present, n_rare


@inline
def _choose_cuts(rules: SetRules, left_H: Array, m: int, n_rare: int, only: int, is_tried: Array) -> None:
    """Mark the cuts after each of `m` ordered categories that the rules allow. `only` is a set's size, or else 0."""
    for i in range(m):
        is_tried[i] = 0.0
    for is_from_end in range(2):
        before = 0.0
        half = min((m - n_rare + 1 - is_from_end) // 2, m - 1)
        for size in range(1, min(rules.most_chosen, half) + 1):
            cut = m - 1 - size if is_from_end else size - 1
            H = left_H[m - 1] - left_H[cut] if is_from_end else left_H[cut]
            if H - before >= rules.group_hessian and left_H[m - 1] - H >= rules.group_hessian:
                is_tried[cut], before = only == 0 or size == only, H


class CategorySets(NamedTuple):
    log_factorials: Array  # (2, ROOM + LANES): ascending, and then descending from `ROOM - 1`

    @inline
    def write_bounds(self, scorer: Scorer, node: Record, histogram: Array, n_bins: int, bounds: Array) -> None:
        """For eight features, a score that no set can exceed: that of a branch for every category."""
        total = splat(0.0)
        for bin_index in range(n_bins):
            G, H = load_pairs(histogram, bin_index * BIN_SIZE)
            total += G * G / maximum(H, 1e-300)
        store(bounds, 0, total * ((1 + 1e-12) * node.sum_hessians / (node.sum_hessians + scorer.reg_lambda)))

    @inline
    def scan(self, scorer: Scorer, node: Record, column: Record, sums: Array, seed: Seed) -> tuple[float, int]:
        """The best score, less its cost, and how many of the ordered categories are on one side."""
        order, ordered = stack_array(ROOM, np.int64), stack_array(ROOM, np.float64, 2)
        m, n_rare = _order_categories(scorer, node, sums, column, order)
        G = H = 0.0
        for i in range(m):
            G += sums[order[i] * BIN_SIZE + GRADIENT]
            H += sums[order[i] * BIN_SIZE + HESSIAN]
            ordered[GRADIENT, i], ordered[HESSIAN, i] = G, H
        rules, is_tried, table = scorer.sets, stack_array(ROOM, np.float64), self.log_factorials
        is_limited = n_rare > 0 or rules.group_hessian > 0 or 2 * rules.most_chosen < m or scorer.draws_cuts
        if is_limited := is_limited and column.n_bins > FEW_CATEGORIES:
            only = 1 + draw_below(seed, 0, min(rules.most_chosen, (m - n_rare + 1) // 2))
            _choose_cuts(rules, ordered[HESSIAN], m, n_rare, only * scorer.draws_cuts, is_tried)
        further = rules.reg_lambda * (column.n_bins > FEW_CATEGORIES)
        best_score, best_count = splat(-np.inf), splat(0.0)
        for first in range(0, m - 1, LANES):
            counts, left_H = lane_numbers() + (first + 1), load(ordered, (HESSIAN, first))
            left_G, right_H = load(ordered, (GRADIENT, first)), node.sum_hessians - left_H
            score, divisor = scorer.score_sides(node, left_G, left_H + further, right_H + further, splat(0.0))
            # The log of half the ways to choose k of m is 0 for two categories, which leave no choice.
            log_sets = table[0, m] - load(table, (0, first + 1)) - load(table, (1, ROOM - m + first)) - table[0, 2]
            score = score / divisor - rules.cost * log_sets
            if is_limited:
                score = where(load(is_tried, first) > 0.0, score, -np.inf)
            is_better = (counts < m) & scorer.allows_split(node, left_H) & (score > best_score)
            best_score, best_count = where(is_better, score, best_score), where(is_better, counts, best_count)
        top = largest(best_score)
        return top, -int64(largest(where(best_score >= top, 0.0 - best_count, -np.inf)))

    @inline
    def take_split(self, scorer: Scorer, node: Record, column: Record, sums: Array, count: int, words: Array) -> None:
        """Record the split that `scan` found, with its set in `words`.

        The lighter side goes left, so that a category which the node did not see follows the heavier one.
        """
        order = stack_array(ROOM, np.int64)
        n_present, _ = _order_categories(scorer, node, sums, column, order)
        first_hessians = 0.0
        for bin_index in order[:count]:
            first_hessians += sums[bin_index * BIN_SIZE + HESSIAN]
        node.kind = BIT_SET
        node.further_lambda = scorer.sets.reg_lambda * (column.n_bins > FEW_CATEGORIES)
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


def category_sets() -> CategorySets:
    return CategorySets(np.pad([LOG_FACTORIALS, LOG_FACTORIALS[::-1]], ((0, 0), (0, LANES))))
