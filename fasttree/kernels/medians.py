"""Median leaves, and the search for the cut of least absolute error.

The rows pass from right to left in the feature's order. A Fenwick tree over their targets' ranks gives each
side's weighted median, and the error around it, in logarithmic time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import Matrix
from .compiler import Array, Record, step
from .cuts import draw_cut, drawn_threshold
from .lanes import first_true, splat
from .nodes import GAP_LEFT, GAP_RIGHT, THRESHOLD
from .pool import MEDIAN
from .search import GAP_UNSEEN, Search, search_drawn_features
from .sorting import key_code, key_position, make_key, sort_keys, sort_rows

# The four sums in each cell of the Fenwick tree: weight and weighted target, on the left and on both sides.
LEFT, BOTH, CELL = 0, 2, 4


class Medians(NamedTuple):
    ranks: Matrix  # each row's target as a code
    keys: Array
    digits: Array
    sets_impurity: bool

    @step
    def of(self, worker: int) -> Medians:
        return Medians(self.ranks, self.keys[worker], self.digits[worker], self.sets_impurity)

    @step
    def sort(self, samples: Array) -> int:
        return sort_rows(samples, self.ranks, 0, self.keys, self.digits)

    @step
    def describe(self, samples: Array, node: Record, notes: Array) -> None:
        """Where the weight halves exactly between two targets, the median is midway."""
        keys, at, half = self.keys[self.sort(samples)], 0, 0.5 * node.weight
        below = 1.0 * samples[key_position(keys[0])].weight
        while at + 1 < len(samples) and below < half * (1 - 1e-12):
            at += 1
            below += samples[key_position(keys[at])].weight
        median = samples[key_position(keys[at])].target
        if at + 1 < len(samples) and below <= half * (1 + 1e-12):
            median = 0.5 * median + 0.5 * samples[key_position(keys[at + 1])].target
        notes[MEDIAN] = median
        if self.sets_impurity:
            error = 0.0
            for sample in samples:
                error += sample.weight * abs(sample.target - median)
            node.impurity = error / node.weight


class MedianCuts(NamedTuple):
    """The splitter for absolute error. Categories are cut in the order of their means."""

    is_random: bool
    places: Array  # per row of the node, its target's rank there
    targets: Array  # in ascending order, less the node's median
    sums: Array  # the Fenwick tree; cell 0 holds the totals

    @step
    def of(self, worker: int) -> MedianCuts:
        return MedianCuts(self.is_random, self.places[worker], self.targets[worker], self.sums[worker])

    @step
    def find(self, search: Search) -> None:
        keys = search.rules.leaves.keys[search.rules.leaves.sort(search.samples)]
        for place in range(len(search.samples)):
            self.places[key_position(keys[place])] = place
            self.targets[place] = search.samples[key_position(keys[place])].target - search.notes[MEDIAN]
        search_drawn_features(self, search)

    @step
    def threshold(self, search: Search, next_code: int) -> float:
        if self.is_random:
            return drawn_threshold(self, search, next_code)
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_code)

    @step
    def examine(self, search: Search, features: Array) -> None:
        for feature in features:
            gap_code, threshold = self.key_rows(search, feature)
            if gap_code:
                self.offer(search, feature, gap_code)
                if search.node.feature == feature:
                    search.node.threshold = threshold

    @step
    def key_rows(self, search: Search, feature: int) -> tuple[int, float]:
        """Fill `buffers.keys[0]`. Returns the gaps' key, or 0 if nothing can be cut, and a drawn threshold."""
        column, keys = search.bins.features[feature], search.buffers.keys[0]
        if column.is_categorical:
            return search.rules.subsets.key_rows(search, feature, self.is_random), 0.0
        cut, threshold = draw_cut(search, feature) if self.is_random else (0, 0.0)
        for i in range(len(search.samples)):
            code = int64(search.codes.at(search.samples[i].row, feature))
            if self.is_random and code < column.n_codes:
                code = cut if code <= cut else column.n_codes - 1
            keys[i] = make_key(code, i)
        return column.n_codes, threshold

    @step
    def offer(self, search: Search, feature: int, gap_code: int) -> None:
        buffers, n_rows = search.buffers, len(search.samples)
        keys, n_known = buffers.keys[sort_keys(buffers.keys, n_rows, 0, gap_code, buffers.digits)], n_rows
        while n_known and key_code(keys[n_known - 1]) == gap_code:
            n_known -= 1
        if search.rules.missing.blends():
            n_rows = n_known
        search.rules.bounds.turn_to(feature)
        for attempt in range(0 if n_known == 0 else 1 + (n_known < n_rows)):
            gain, cut = self.scan(search, keys[:n_rows], n_known, attempt == 1)
            if not search.is_contender(gain, feature):
                continue
            if search.bins.features[feature].is_categorical:
                search.rules.subsets.choose(search, gain, feature, gap_code, cut + 1)
            else:
                gap = GAP_UNSEEN if n_known == n_rows else GAP_LEFT if attempt else GAP_RIGHT
                search.accept(gain, feature, THRESHOLD, cut, gap)

    @step
    def scan(self, search: Search, keys: Array, n_known: int, gaps_go_left: bool) -> tuple[float, int]:
        """The best gain, and the last code on its left."""
        samples, sums, least_rows = search.samples, self.sums, search.limits.min_rows_leaf - 1e-9
        all_rows, left_rows, best, best_cut = self.start(search, keys), 0.0, -np.inf, 0
        whole = self.error(len(samples), 0.0, 1.0)[0]
        for i in range(n_known - len(keys) if gaps_go_left else 0, n_known):  # the gaps are the last keys
            position = key_position(keys[i % len(keys)])
            self.move_left(len(samples), int64(self.places[position]), 1.0 * samples[position].weight)
            left_rows += search.rules.missing.rows_in(samples[position])
            if i < 0 or (i + 1 < n_known and key_code(keys[i + 1]) == key_code(keys[i])):
                continue
            if min(left_rows, all_rows - left_rows) < least_rows:
                continue
            (left, low), (right, high) = self.error(len(samples), 1.0, 0.0), self.error(len(samples), -1.0, 1.0)
            is_heavy = splat(min(sums[LEFT], sums[BOTH] - sums[LEFT])) >= search.min_weight
            median = search.notes[MEDIAN]
            allowed = search.rules.bounds.restrict(search, is_heavy, splat(low + median), splat(high + median))
            if first_true(allowed) == 0 and whole - left - right > best + search.tolerance:
                best, best_cut = whole - left - right, key_code(keys[i])
        return best, best_cut

    @step
    def start(self, search: Search, keys: Array) -> float:
        """Put the keyed rows on the right, and count them."""
        sums, n, n_rows = self.sums, len(search.samples), 0.0
        for i in range(CELL * (n + 1)):
            sums[i] = 0.0
        for key in keys:
            sample, place = search.samples[key_position(key)], int64(self.places[key_position(key)])
            for cell in (0, CELL * (place + 1)):
                sums[cell + BOTH] += sample.weight
                sums[cell + BOTH + 1] += sample.weight * self.targets[place]
            n_rows += search.rules.missing.rows_in(sample)
        for i in range(1, n + 1):
            if i + (i & -i) <= n:
                sums[CELL * (i + (i & -i)) + BOTH] += sums[CELL * i + BOTH]
                sums[CELL * (i + (i & -i)) + BOTH + 1] += sums[CELL * i + BOTH + 1]
        return n_rows

    @step
    def move_left(self, n: int, place: int, weight: float) -> None:
        i, amount = 0, weight * self.targets[place]
        while i <= n:
            self.sums[CELL * i + LEFT] += weight
            self.sums[CELL * i + LEFT + 1] += amount
            i = i + (i & -i) if i else place + 1

    @step
    def side(self, i: int, left: float, both: float) -> tuple[float, float]:
        cell = self.sums[CELL * i :]
        return left * cell[LEFT] + both * cell[BOTH], left * cell[LEFT + 1] + both * cell[BOTH + 1]

    @step
    def error(self, n: int, left: float, both: float) -> tuple[float, float]:
        """The absolute error and the median of `left` times the left rows plus `both` times all rows."""
        (weight, amount), weight_below, amount_below, place, stride = self.side(0, left, both), 0.0, 0.0, 0, 1
        while 2 * stride < n:
            stride *= 2
        while stride:
            if place + stride < n:
                more_weight, more_amount = self.side(place + stride, left, both)
                if weight_below + more_weight < 0.5 * weight:
                    place, weight_below, amount_below = (
                        place + stride,
                        weight_below + more_weight,
                        amount_below + more_amount,
                    )
            stride >>= 1
        median = self.targets[place]
        return amount - 2.0 * amount_below - median * (weight - 2.0 * weight_below), median
