"""Finding the best split of each node from its histogram."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, inline, int64, stack_array
from ..jit.simd import LANES, Vector, largest, load, load_pairs, mixed, splat, store, where
from ..nodes import MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..random import draw_below, draw_bits
from ..vector_math import maximum
from .categorical import CategorySets
from .constraints import FeatureRules
from .scoring import Scorer, Screen
from .state import NONE, GrowerState
from .summing import BIN_SIZE, GRADIENT, HESSIAN, FeatureGroups

TIE = 1e-6  # Gradients are float32, so gains within this share differ only by rounding.
CUT_DRAW = 2**40  # and the indices after it, which nothing else draws with
RAISE_EVERY = 4  # cuts; raising the screen to the best score so far costs about as much as scoring one


class SplitCandidates(NamedTuple):
    """Each feature's best split, if it can contend. The arrays are (lines of a batch, features of the groups)."""

    score: Array
    cut: Array  # the last bin on the left, or the number of ordered categories on one side
    missing_left: Array  # 1 or 0


class GroupRules(NamedTuple):
    """For each lane of a group."""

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
        """The same for one cut of each feature, which is drawn among all its bins."""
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
