"""The splitter of ID3 and C4.5: a branch per category, or a numeric cut, chosen by gain or by gain ratio."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..binning.edges import midpoint
from ..jit import Array, inline, int64
from ..nodes import MISSING_BLEND, MULTIWAY, THRESHOLD
from ..sorting import key_bin
from .categorical import sum_by_category
from .histogram import build_window, start_sorted_sweep
from .partition import EachCategory
from .pool import Pool
from .search import ROW_ROUNDING, TIE, Search
from .workspace import KNOWN, ROWS, SLOT, SPARE, TARGETS, TOTAL, WEIGHT

# How the feature is chosen: ID3's two ways, and C4.5 without and with the refinements of its eighth release.
BY_GAIN, BY_RATIO, TEXTBOOK, RELEASE_8 = range(4)
# J48's allowances: in comparisons, between neighbouring values, and below the average gain.
TOLERANCE = 1e-6
NEIGHBOURHOOD = 1e-5
GAIN_SLACK = 1e-3
NO_SPLIT = -np.inf  # the gain of a feature that cannot split the node


def scale_of_allowances(value_range: Array) -> Array:
    """The factor on J48's allowances between values, so that a column of a tiny range still splits."""
    return np.fmin(1.0, value_range / 0.01)


@inline
def min_side_weight(known_weight: float, n_classes: int, min_weight: float) -> float:
    """What the eighth release asks of each side of a numeric cut."""
    share = 0.1 * known_weight / n_classes
    return min_weight if share < min_weight + TOLERANCE else min(share, 25.0)


@inline
def is_candidate_cut(low: Any, high: Any, scale: float, left_weight: Any, right_weight: Any, min_side: float) -> Any:
    """Whether C4.5 counts the cut between two neighbouring values. Python may pass arrays of cuts."""
    is_apart = low + NEIGHBOURHOOD * scale < high
    return is_apart & (left_weight > min_side - TOLERANCE) & (right_weight > min_side - TOLERANCE)


@inline
def cut_penalty(n_candidates: int) -> float:
    """The bits that the eighth release charges a numeric feature for its choice of cuts."""
    return math.log2(max(n_candidates, 1))


@inline
def _bits(part: float, whole: float) -> float:
    return -part * math.log2(part / whole) if part > 0 else 0.0


class CategoryBranches(NamedTuple):
    """Stands where CART has `CategorySubsets`. The arrays are those of `sum_by_category`."""

    place_of: Array
    present: Array

    @inline
    def of(self, worker: int) -> CategoryBranches:
        return CategoryBranches(self.place_of[worker], self.present[worker])

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int) -> int:
        search.node.threshold = 0.0
        return search.rules.missing.partition(search, pool, first_child, EachCategory())


class MultiwaySplitter(NamedTuple):
    """The splitter of ID3 and C4.5.

    Its arrays have a cell for each feature, and the last three a row of those for each thread.
    """

    categorical: CategoryBranches
    rule: int
    uses_gini: bool
    min_gain: float
    min_weight: float  # C4.5's M
    n_classes: int
    scales: Array  # see `scale_of_allowances`; 0 in the other rules
    is_averaged: Array  # whether the feature counts toward the average gain
    gains: Array
    ratios: Array
    cuts: Array

    @inline
    def of(self, worker: int) -> MultiwaySplitter:
        return MultiwaySplitter(
            categorical=self.categorical.of(worker),
            rule=self.rule,
            uses_gini=self.uses_gini,
            min_gain=self.min_gain,
            min_weight=self.min_weight,
            n_classes=self.n_classes,
            scales=self.scales,
            is_averaged=self.is_averaged,
            gains=self.gains[worker],
            ratios=self.ratios[worker],
            cuts=self.cuts[worker],
        )

    @inline
    def tolerance(self) -> float:
        return TOLERANCE if self.rule == RELEASE_8 else TIE

    @inline
    def find_split(self, search: Search) -> None:
        node, features = search.node, search.bins.features
        heaviest_class = 0.0
        for channel in range(TARGETS, search.n_channels + 1):
            heaviest_class = max(heaviest_class, search.accumulators.sums[TOTAL, channel])
        is_pure = self.rule == RELEASE_8 and node.weight - heaviest_class < TOLERANCE
        if is_pure or node.weight < 2 * self.min_weight - TOLERANCE:
            return
        for feature in range(len(features)):
            if search.is_halted():
                return
            if features[feature].is_categorical:
                gain, split_information = self.score_categories(search, feature)
            else:
                gain, split_information = self.score_cuts(search, feature)
            is_informative = split_information > (TOLERANCE if self.rule == RELEASE_8 else 0.0)
            self.gains[feature] = gain
            self.ratios[feature] = gain * node.weight / split_information if is_informative else 0.0
        best = self.choose_feature(len(features))
        if best < 0:
            return
        gain = max(self.gains[best], 0.0) * node.weight
        if features[best].is_categorical:
            node.n_children = features[best].n_bins
            search.accept(gain, best, MULTIWAY, 0, MISSING_BLEND)
        else:
            search.accept(gain, best, THRESHOLD, self.cuts[best], MISSING_BLEND)

    @inline
    def choose_feature(self, n_features: int) -> int:
        """The winning feature, or -1. C4.5 considers only those of at least the average gain."""
        gains = self.gains
        min_gain = NO_SPLIT
        if self.rule >= TEXTBOOK:
            total = 0.0
            count = 0
            for feature in range(n_features):
                if gains[feature] > NO_SPLIT and self.is_averaged[feature]:
                    total += gains[feature]
                    count += 1
            if count == 0:
                return -1
            min_gain = total / count - (GAIN_SLACK if self.rule == RELEASE_8 else TIE)
        scores = gains if self.rule == BY_GAIN else self.ratios
        best = -1
        best_score = 0.0 if self.rule == RELEASE_8 else NO_SPLIT
        for feature in range(n_features):
            is_eligible = gains[feature] > NO_SPLIT and gains[feature] >= min_gain
            if is_eligible and scores[feature] > best_score + self.tolerance():
                best = feature
                best_score = scores[feature]
        return best if best_score >= self.min_gain - TIE else -1

    @inline
    def weighted_impurity(self, class_weights: Array, weight: float) -> float:
        total = 0.0
        for part in class_weights:
            total += part * (1.0 - part / weight) if self.uses_gini else _bits(part, weight)
        return total

    @inline
    def score_categories(self, search: Search, feature: int) -> tuple[float, float]:
        """The gain, or `NO_SPLIT`, and the split's own entropy times the node's weight."""
        left, known = search.accumulators.left, search.accumulators.sums[KNOWN]
        present = self.categorical.present
        stop = search.n_channels + 1
        for channel in range(stop):
            known[channel] = 0.0
        impurity_left = split_information = 0.0
        n_heavy = 0
        is_allowed = True
        for place in range(sum_by_category(search, feature, self.categorical.place_of, present)):
            weight = left[WEIGHT, place]
            split_information += _bits(weight, search.node.weight)
            if present[place] != search.bins.features[feature].n_bins:
                impurity_left += self.weighted_impurity(left[TARGETS:stop, place], weight)
                n_heavy += weight > self.min_weight - TOLERANCE
                is_allowed &= left[ROWS, place] >= search.params.min_rows_leaf - ROW_ROUNDING
                for channel in range(stop):
                    known[channel] += left[channel, place]
        if n_heavy < 2 or not is_allowed:
            return NO_SPLIT, 0.0
        fall = self.weighted_impurity(known[TARGETS:stop], known[WEIGHT]) - impurity_left
        return fall / search.node.weight, split_information

    @inline
    def score_cuts(self, search: Search, feature: int) -> tuple[float, float]:
        """Score a numeric feature by its cut of highest gain, which is noted in `cuts`."""
        line, n_known = start_sorted_sweep(search, feature)
        keys = search.scratch.keys[line, :n_known]
        weight, known = search.node.weight, search.accumulators.sums[KNOWN, WEIGHT]
        is_release_8 = self.rule == RELEASE_8
        min_side = min_side_weight(known, self.n_classes, self.min_weight) if is_release_8 else self.min_weight
        if n_known < 2 or (is_release_8 and n_known < 2 * min_side - TOLERANCE):
            return NO_SPLIT, 0.0
        values = search.bins.values[search.bins.features[feature].first :]
        bin_at = search.scratch.bin_at[SPARE * SLOT :]
        margin = self.tolerance() * weight
        best_gain = 0.0 if is_release_8 else NO_SPLIT
        best_left = 0.0
        n_candidates = n_done = 0
        while n_done < n_known:
            n_done, n_positions = build_window(search, keys, n_done)
            search.sweep(SPARE, n_positions, KNOWN)
            bin_at[n_positions] = key_bin(keys[min(n_done, n_known - 1)])
            for j in range(n_positions):
                left = search.accumulators.left[WEIGHT, j]
                low, high = values[bin_at[j]], values[bin_at[j + 1]]
                if is_candidate_cut(low, high, self.scales[feature], left, known - left, min_side):
                    n_candidates += 1
                    if search.accumulators.gains[j] > best_gain + margin:
                        best_gain = search.accumulators.gains[j]
                        best_left = left
                        self.cuts[feature] = bin_at[j]
        if is_release_8:
            best_gain -= cut_penalty(n_candidates)
            if best_gain < margin:
                return NO_SPLIT, 0.0
        split_information = _bits(best_left, weight) + _bits(known - best_left, weight) + _bits(weight - known, weight)
        return best_gain / weight, split_information

    @inline
    def threshold(self, search: Search, next_bin: int) -> float:
        """The eighth release takes the greatest training value that is at most the midpoint."""
        feature, cut = search.node.feature, int64(search.node.cut)
        if self.rule != RELEASE_8 or search.bins.features[feature].is_lossy:
            return search.bins.threshold_between(feature, cut, next_bin)
        values = search.bins.values[search.bins.features[feature].first :]
        bound = midpoint(values[cut], values[next_bin]) + TOLERANCE * self.scales[feature]
        return values[search.bins.last_bin_within(feature, cut, next_bin, bound)]
