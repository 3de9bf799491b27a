"""Finding the best split of each node from its histogram."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, choose, count_below, inline, int64, stack_array, uint64
from ..jit.simd import LANES, Vector, lane_numbers, largest, load, load_pairs, mixed, splat, store, where
from ..nodes import BIT_SET, MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..random import Seed, draw_below, draw_bits
from ..sorting import ordered_key
from ..vector_math import maximum
from .constraints import FeatureRules
from .scoring import Scorer, Screen, SetRules
from .state import NONE, SET_WORDS, GrowerState
from .summing import BIN_SIZE, GRADIENT, HESSIAN, FeatureGroups

# A boosted node's best split of a categorical feature: order the categories by leaf value, and cut that order.
#
# `histogram` is that of the feature's group, and `sums` the same from the feature's lane on. Missing values count as
# one more category. Among m categories, the best set of k gains something even on noise: the more, the more such sets
# there are. So a split pays for the log of that number.
#
# LightGBM has other guards, which `SetRules` can ask for. It chooses a set from either end of the order, and leaves the
# rare categories on the other side. Here they stand in the middle of the order, which gives the same sets.


FEW_CATEGORIES = 3  # Every split of so few sets one apart.
KEYS_AT_ONCE = 16  # are compared with one key
ROOM = 256 + KEYS_AT_ONCE  # for a feature's categories
LOG_FACTORIALS = np.append(0.0, np.log(np.arange(1, ROOM)).cumsum())


@inline
def _put_best_first(scorer: Scorer, node: Record, sums: Array, order: Array) -> None:
    """Find the category that gains most by being set apart."""
    best_score = -np.inf
    for i in range(len(order)):
        G, H = splat(sums[order[i] * BIN_SIZE + GRADIENT]), splat(sums[order[i] * BIN_SIZE + HESSIAN])
        both, divisor = scorer.score_split(node, G, H, splat(0.0))
        score = largest(where(scorer.allows_split(node, H), both / divisor, -np.inf))
        if score > best_score:
            best_score, order[0], order[i] = score, order[i], order[0]


@inline
def _order_categories(scorer: Scorer, node: Record, sums: Array, column: Record, order: Array) -> tuple[int, int]:
    """Sort the bins that hold rows into `order`. Returns their count, and that of the rare ones in the middle.

    A bin's place is the number of smaller keys. For so few, counting them in vectors is quicker than any branch.
    """
    keys, rules = stack_array(ROOM, np.uint64), scorer.sets
    prior_G = rules.prior * rules.smooth * node.sum_gradients / max(node.sum_hessians, 1e-100)
    rare_hessian = rules.rare_hessian if column.n_bins > rules.most_one_hot else -np.inf
    n_present = n_rare = 0
    for bin_index in range(column.n_bins + column.has_missing):
        order[n_present] = bin_index
        n_present += (sums[bin_index * BIN_SIZE + HESSIAN] != 0) | (sums[bin_index * BIN_SIZE + GRADIENT] != 0)
    if FEW_CATEGORIES < column.n_bins <= rules.most_one_hot:
        _put_best_first(scorer, node, sums, order[:n_present])
        return n_present, 0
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
        """Write for eight features a score that no set can exceed: that of a branch for every category."""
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
        if is_limited := is_limited and column.n_bins > rules.most_one_hot:
            only = 1 + draw_below(seed, 0, min(rules.most_chosen, (m - n_rare + 1) // 2))
            _choose_cuts(rules, ordered[HESSIAN], m, n_rare, only * scorer.draws_cuts, is_tried)
        further = rules.reg_lambda * (column.n_bins > rules.most_one_hot)
        stop = min(m, 2) if FEW_CATEGORIES < column.n_bins <= rules.most_one_hot else m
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
            is_better = (counts < stop) & scorer.allows_split(node, left_H) & (score > best_score)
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
        node.further_lambda = scorer.sets.reg_lambda * (column.n_bins > scorer.sets.most_one_hot)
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


TIE = 1e-6  # Gradients are float32, so gains within this share differ only by rounding.
CUT_DRAW = 2**40  # and the indices after it, which nothing else draws with
RAISE_EVERY = 4  # cuts; raising the screen to the best score so far costs about as much as scoring one


class SplitCandidates(NamedTuple):
    """Each feature's best split, if it can contend. The arrays are (lines of a batch, features of the groups)."""

    score: Array
    cut: Array  # the last bin on the left, or the number of ordered categories on one side
    missing_left: Array  # 1 or 0


class GroupRules(NamedTuple):
    """The rules for the features of a group, one in each lane."""

    n_cuts: Vector  # 0 leaves the feature out
    directions: Vector
    missing_G: Vector
    missing_H: Vector
    n_categories: Vector  # with the missing values


class Splitter(NamedTuple):
    """The split stage."""

    bins: Bins
    feature_rules: FeatureRules
    directions: Array  # (features,): the monotonic constraints
    candidates: SplitCandidates
    categories: CategorySets

    @inline
    def read_rules(self, line: int, features: Array, histogram: Array) -> GroupRules:
        lanes = stack_array(LANES, np.float64, 5)
        for k in range(5):
            store(lanes, (k, 0), 0.0)
        for lane in range(len(features)):
            column = self.bins.features[features[lane]]
            if not self.feature_rules.allows(line, features[lane]):
                continue
            if column.is_categorical:
                lanes[4, lane] = column.n_bins + column.has_missing
                continue
            lanes[0, lane] = column.n_bins
            lanes[1, lane] = self.directions[features[lane]]
            if column.has_missing:
                lanes[2, lane] = histogram[column.n_bins * BIN_SIZE + 2 * lane + GRADIENT]
                lanes[3, lane] = histogram[column.n_bins * BIN_SIZE + 2 * lane + HESSIAN]
        return GroupRules(
            load(lanes, (0, 0)), load(lanes, (1, 0)), load(lanes, (2, 0)), load(lanes, (3, 0)), load(lanes, (4, 0))
        )

    @inline
    def scan_group(
        self, tree: GrowerState, line: int, groups: FeatureGroups, group: int, scorer: Scorer, best_score: float
    ) -> float:
        """Write the candidates of a group's features. Takes and returns the best score that the task has seen."""
        node, first = tree.nodes[tree.node_at(line)], group * LANES
        features = groups.features[first : first + LANES]
        histogram = tree.histogram_pool[node.histogram, groups.starts[group] : groups.starts[group + 1]]
        rules = self.read_rules(line, features, histogram)
        if scorer.draws_cuts:
            best_score = max(best_score, self.score_drawn_cuts(scorer, node, features, histogram, rules, (line, first)))
        else:
            best_score = self.scan_cuts(scorer, node, histogram, rules, (line, first), best_score)
        bounds = stack_array(LANES, np.float64)
        self.categories.write_bounds(scorer, node, histogram, int64(largest(rules.n_categories)), bounds)
        for lane in range(len(features)):
            column = self.bins.features[features[lane]]
            is_open = column.is_categorical and self.feature_rules.allows(line, features[lane])
            if is_open and bounds[lane] >= _lowest_contender(node, best_score):
                seed = draw_bits(node.seed, CUT_DRAW + features[lane])
                score, count = self.categories.scan(scorer, node, column, histogram[2 * lane :], seed)
                self.candidates.score[line, first + lane] = score
                self.candidates.cut[line, first + lane] = count
                best_score = max(best_score, score)
        return best_score

    @inline
    def scan_cuts(
        self,
        scorer: Scorer,
        node: Record,
        histogram: Array,
        rules: GroupRules,
        at: tuple[int, int],
        to_reach: float,
    ) -> float:
        """Try every cut of eight features at once, with the missing values on the right, and then on the left.

        Few cuts pass the screen, and only those are scored.
        """
        n_bins = int64(largest(rules.n_cuts))
        left_out = where(mixed(rules.n_cuts) > 0.0, 0.0, np.inf)
        screen = scorer.screen(node, _lowest_contender(node, to_reach))
        best_score = splat(-np.inf)
        best_cut = splat(0.0)  # counted on past `n_bins` in the second pass
        for missing_left in range(1 + (largest(rules.missing_H) > 0)):
            G_mixed, H_mixed = mixed(rules.missing_G) * missing_left, mixed(rules.missing_H) * missing_left
            cut = -1
            while True:
                cut, G_mixed, H_mixed = _skip_cuts(
                    histogram, range(cut + 1, n_bins), G_mixed, H_mixed, screen, left_out + screen.rise
                )
                if cut == n_bins:
                    break
                G, H = mixed(G_mixed), mixed(H_mixed)
                score, divisor = scorer.score_split(node, G, H, rules.directions)
                is_allowed = scorer.allows_split(node, H) & (cut < rules.n_cuts)
                is_better = is_allowed & (score / divisor > best_score)
                best_score = where(is_better, score / divisor, best_score)
                best_cut = where(is_better, cut + missing_left * n_bins, best_cut)
                if cut % RAISE_EVERY == 0:
                    screen = scorer.screen(node, _lowest_contender(node, max(to_reach, largest(best_score))))
        is_second_pass = best_cut >= max(n_bins, 1)
        store(self.candidates.score, at, best_score)
        store(self.candidates.cut, at, where(is_second_pass, best_cut - n_bins, best_cut))
        store(self.candidates.missing_left, at, where(is_second_pass, 1.0, 0.0))
        return max(to_reach, largest(best_score))

    @inline
    def score_drawn_cuts(
        self, scorer: Scorer, node: Record, features: Array, histogram: Array, rules: GroupRules, at: tuple[int, int]
    ) -> float:
        """Score one cut of each feature of a group, which is drawn among all its bins."""
        drawn = stack_array(LANES, np.float64)
        store(drawn, 0, 0.0)
        for lane in range(len(features)):
            n_bins = self.bins.features[features[lane]].n_bins
            drawn[lane] = draw_below(node.seed, CUT_DRAW + features[lane], n_bins - 1)
        cuts = load(drawn, 0)
        G = H = splat(0.0)
        for cut in range(int64(largest(cuts)) + 1):
            bin_G, bin_H = load_pairs(histogram, cut * BIN_SIZE)
            G, H = G + where(cuts >= cut, bin_G, 0.0), H + where(cuts >= cut, bin_H, 0.0)
        best_score = splat(-np.inf)
        for missing_left in range(2):
            score, divisor = scorer.score_split(node, G, H, rules.directions)
            is_better = scorer.allows_split(node, H) & (cuts < rules.n_cuts) & (score / divisor > best_score)
            best_score = where(is_better, score / divisor, best_score)
            store(self.candidates.missing_left, at, where(is_better, missing_left, 0.0))
            G, H = G + rules.missing_G, H + rules.missing_H
        store(self.candidates.score, at, best_score)
        store(self.candidates.cut, at, cuts)
        return largest(best_score)

    @inline
    def choose_split(self, tree: GrowerState, line: int, groups: FeatureGroups, scorer: Scorer) -> None:
        """Give a node the best of its candidates, if that gains at least `gamma`. The lowest feature wins a tie."""
        index = tree.node_at(line)
        node, scores = tree.nodes[index], self.candidates.score[line]
        node.feature = best = NONE
        node.gain = 0.0
        if not node.can_split:
            return
        highest = splat(node.score)
        for first in range(0, len(groups.features), LANES):
            highest = maximum(load(scores, first), highest)
        top = largest(highest)
        lowest_tie = top - TIE * (top - node.score) - 1e-12 * abs(top)
        if lowest_tie <= node.score:
            return
        for place in range(len(groups.features)):
            if scores[place] >= lowest_tie and (best == NONE or groups.features[place] < groups.features[best]):
                best = place
        node.gain = scores[best] - node.score
        if node.gain < scorer.gamma:
            return
        node.feature = groups.features[best]
        feature = self.bins.features[node.feature]
        histogram = tree.histogram_pool[node.histogram, groups.starts[best // LANES] + 2 * (best % LANES) :]
        cut = int64(self.candidates.cut[line, best])
        if feature.is_categorical:
            self.categories.take_split(scorer, node, feature, histogram, cut, tree.category_sets[index])
        else:
            _take_cut(self.bins, node, histogram, cut, self.candidates.missing_left[line, best] > 0)


@inline
def _skip_cuts(
    histogram: Array, cuts: Any, G: Vector, H: Vector, screen: Screen, factors: Vector
) -> tuple[int, Vector, Vector]:
    """Add bins to the left sums, in `mixed` order, up to the first cut that passes the screen.

    Returns it, or the end.
    """
    for cut in cuts:
        bin_G, bin_H = load_pairs(histogram, cut * BIN_SIZE)
        G, H = G + mixed(bin_G), H + mixed(bin_H)
        if screen.passes(G, H, factors):
            return cut, G, H
    return cuts.stop, G, H


@inline
def _lowest_contender(node: Record, best_score: float) -> float:
    """Well below any score that ties with the best."""
    return best_score - 4 * TIE * (best_score - node.score)


@inline
def _is_empty(histogram: Array, bin_index: int) -> bool:
    return histogram[bin_index * BIN_SIZE + GRADIENT] == 0 and histogram[bin_index * BIN_SIZE + HESSIAN] == 0


@inline
def _take_cut(bins: Bins, node: Record, histogram: Array, cut: int, missing_left: bool) -> None:
    """Record a numeric split, given its feature's histogram."""
    column = bins.features[node.feature]
    has_missing = column.has_missing and not _is_empty(histogram, column.n_bins)
    G = H = 0.0
    if has_missing and missing_left:
        G, H = histogram[column.n_bins * BIN_SIZE + GRADIENT], histogram[column.n_bins * BIN_SIZE + HESSIAN]
    for bin_index in range(cut + 1):
        G += histogram[bin_index * BIN_SIZE + GRADIENT]
        H += histogram[bin_index * BIN_SIZE + HESSIAN]
    node.left_gradients, node.left_hessians = G, H
    next_bin = cut + 1
    while next_bin < column.n_bins and _is_empty(histogram, next_bin):
        next_bin += 1
    set_cut(bins, node, cut, next_bin, (MISSING_LEFT if missing_left else MISSING_RIGHT) if has_missing else NONE)


@inline
def set_cut(bins: Bins, node: Record, cut: int, next_bin: int, missing: int) -> None:
    """The threshold is the bin edge midway between the last bin with rows on the left and the first on the right.

    `missing` is NONE if the node has no missing values. Later ones then follow the heavier side.
    """
    n_bins = bins.features[node.feature].n_bins
    node.kind = THRESHOLD
    node.further_lambda = 0.0
    node.threshold = bins.threshold_between(node.feature, cut, next_bin)
    node.cut = n_bins - 1
    if next_bin < n_bins:
        node.cut = bins.last_bin_within(node.feature, cut, next_bin, node.threshold)
        if len(bins.edges):
            node.threshold = bins.edge(node.feature, node.cut)
    node.missing = missing
    if missing == NONE:
        node.missing = MISSING_LEFT if node.sum_hessians < 2 * node.left_hessians else MISSING_RIGHT
