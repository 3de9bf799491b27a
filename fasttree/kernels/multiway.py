"""The splitter of ID3 and C4.5: a branch per category, or a numeric cut, chosen by gain or by gain ratio."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import midpoint
from .compiler import Array, borrows, step
from .criteria import ROWS, TARGETS, WEIGHT
from .cuts import fill_window, start_sorted_sweep
from .nodes import GAP_BLEND, MULTIWAY, THRESHOLD
from .partition import EachCategory
from .pool import Pool
from .search import SLOT, SPARE, TIE, Search
from .sorting import key_code
from .subsets import Subsets
from .targets import KNOWN, TOTAL

# How the feature is chosen: ID3's two ways, and C4.5 without and with the refinements of its eighth release.
BY_GAIN, BY_RATIO, TEXTBOOK, RELEASE_8 = range(4)
# J48's allowances: in comparisons, between neighbouring values, and below the average gain.
TOLERANCE, NEIGHBOURHOOD, GAIN_SLACK = 1e-6, 1e-5, 1e-3
# Rows of `Multiway.scores`.
GAIN, RATIO, CUT = range(3)
OUT = -np.inf


@borrows(gather=Subsets.gather)
class Branches(NamedTuple):
    """Stands where CART has `Subsets`."""

    position: Array
    present: Array

    @step
    def of(self, worker: int) -> Branches:
        return Branches(self.position[worker], self.present[worker])

    @step
    def divide(self, search: Search, pool: Pool, first_child: int) -> int:
        search.node.threshold = 0.0
        return search.rules.missing.divide(search, pool, first_child, EachCategory())


@step
def _bits(part: float, whole: float) -> float:
    return -part * math.log2(part / whole) if part > 0 else 0.0


class Multiway(NamedTuple):
    rule: int
    uses_gini: bool
    min_gain: float
    min_weight: float  # C4.5's M
    n_classes: int
    blur: Array  # per feature, the factor on J48's allowances for its values; 0 in the other rules
    is_averaged: Array  # per feature, whether it counts toward the average gain
    scores: Array  # (3, features)

    @step
    def of(self, worker: int) -> Multiway:
        rule, uses_gini, min_gain, min_weight, n_classes, blur, is_averaged, scores = self
        return Multiway(rule, uses_gini, min_gain, min_weight, n_classes, blur, is_averaged, scores[worker])

    @step
    def tolerance(self) -> float:
        return TOLERANCE if self.rule == RELEASE_8 else TIE

    @step
    def find(self, search: Search) -> None:
        node, scores, features, heaviest = search.node, self.scores, search.bins.features, 0.0
        for channel in range(TARGETS, search.n_channels + 1):
            heaviest = max(heaviest, search.tally.sums[TOTAL, channel])
        is_pure = self.rule == RELEASE_8 and node.weight - heaviest < TOLERANCE
        if is_pure or node.weight < 2 * self.min_weight - TOLERANCE:
            return
        for feature in range(len(features)):
            if search.is_halted():
                return
            if features[feature].is_categorical:
                gain, information = self.weigh_categories(search, feature)
            else:
                gain, information = self.weigh_cuts(search, feature)
            is_informative = information > (TOLERANCE if self.rule == RELEASE_8 else 0.0)
            scores[GAIN, feature] = gain
            scores[RATIO, feature] = gain * node.weight / information if is_informative else 0.0
        best = self.choose(len(features))
        if best >= 0:
            is_categorical = features[best].is_categorical
            node.n_children = features[best].n_codes if is_categorical else 2
            kind, cut = (MULTIWAY, 0) if is_categorical else (THRESHOLD, int64(scores[CUT, best]))
            search.accept(max(scores[GAIN, best], 0.0) * node.weight, best, kind, cut, GAP_BLEND)

    @step
    def choose(self, n_features: int) -> int:
        """The winning feature, or -1."""
        gains, least_gain = self.scores[GAIN], OUT
        if self.rule >= TEXTBOOK:
            total, count = 0.0, 0
            for feature in range(n_features):
                if gains[feature] > OUT and self.is_averaged[feature]:
                    total, count = total + gains[feature], count + 1
            if count == 0:
                return -1
            least_gain = total / count - (GAIN_SLACK if self.rule == RELEASE_8 else TIE)
        scores, best, top = (
            self.scores[GAIN if self.rule == BY_GAIN else RATIO],
            -1,
            0.0 if self.rule == RELEASE_8 else OUT,
        )
        for feature in range(n_features):
            if gains[feature] > OUT and gains[feature] >= least_gain and scores[feature] > top + self.tolerance():
                best, top = feature, scores[feature]
        return best if top >= self.min_gain - TIE else -1

    @step
    def impurity(self, class_weights: Array, weight: float) -> float:
        """Times the weight."""
        total = 0.0
        for part in class_weights:
            total += part * (1.0 - part / weight) if self.uses_gini else _bits(part, weight)
        return total

    @step
    def weigh_categories(self, search: Search, feature: int) -> tuple[float, float]:
        """The gain, or `OUT`, and the split's own entropy times the node's weight."""
        branches, left, known = search.rules.subsets, search.tally.left, search.tally.sums[KNOWN]
        for channel in range(search.n_channels + 1):
            known[channel] = 0.0
        remaining, information, n_heavy, is_allowed = 0.0, 0.0, 0, True
        for place in range(branches.gather(search, feature)):
            weight = left[WEIGHT, place]
            information += _bits(weight, search.node.weight)
            if branches.present[place] != search.bins.features[feature].n_codes:
                remaining += self.impurity(left[TARGETS : search.n_channels + 1, place], weight)
                n_heavy += weight > self.min_weight - TOLERANCE
                is_allowed &= left[ROWS, place] >= search.limits.min_rows_leaf - 1e-9
                for channel in range(search.n_channels + 1):
                    known[channel] += left[channel, place]
        if n_heavy < 2 or not is_allowed:
            return OUT, 0.0
        fall = self.impurity(known[TARGETS : search.n_channels + 1], known[WEIGHT]) - remaining
        return fall / search.node.weight, information

    @step
    def least_side(self, known_weight: float) -> float:
        share = 0.1 * known_weight / self.n_classes
        return self.min_weight if self.rule != RELEASE_8 or share < self.min_weight + TOLERANCE else min(share, 25.0)

    @step
    def weigh_cuts(self, search: Search, feature: int) -> tuple[float, float]:
        """As `weigh_categories`, for the cut of highest gain."""
        side, n_known = start_sorted_sweep(search, feature)
        keys, weight, known = search.buffers.keys[side, :n_known], search.node.weight, search.tally.sums[KNOWN, WEIGHT]
        least = self.least_side(known)
        if n_known < 2 or (self.rule == RELEASE_8 and n_known < 2 * least - TOLERANCE):
            return OUT, 0.0
        values, codes = (
            search.bins.values[search.bins.features[feature].first :],
            search.buffers.code_at[SPARE * SLOT :],
        )
        nearness, margin = NEIGHBOURHOOD * self.blur[feature], self.tolerance() * weight
        best, best_left, n_cuts, done = 0.0 if self.rule == RELEASE_8 else OUT, 0.0, 0, 0
        while done < n_known:
            done, n = fill_window(search, keys, done)
            search.sweep(SPARE, n, KNOWN)
            codes[n] = key_code(keys[min(done, n_known - 1)])
            for j in range(n):
                left = search.tally.left[WEIGHT, j]
                if values[codes[j]] + nearness < values[codes[j + 1]] and min(left, known - left) > least - TOLERANCE:
                    n_cuts += 1
                    if search.tally.gains[j] > best + margin:
                        best, best_left, self.scores[CUT, feature] = search.tally.gains[j], left, codes[j]
        if self.rule == RELEASE_8:
            best -= math.log2(max(n_cuts, 1))
            if best < margin:
                return OUT, 0.0
        return best / weight, _bits(best_left, weight) + _bits(known - best_left, weight) + _bits(
            weight - known, weight
        )

    @step
    def threshold(self, search: Search, next_code: int) -> float:
        feature, cut = search.node.feature, int64(search.node.cut)
        values = search.bins.values[search.bins.features[feature].first :]
        middle = midpoint(values[cut], values[next_code])
        if self.rule != RELEASE_8 or search.bins.features[feature].is_lossy:
            return search.bins.threshold_between(feature, cut, next_code)
        return values[search.bins.last_code_within(feature, cut, next_code, middle + TOLERANCE * self.blur[feature])]
