"""Median leaves, and the search for the cut of least absolute error.

The rows pass from right to left in the feature's order. A Fenwick tree over their targets' ranks gives each side's
weighted median, and the error around it, in logarithmic time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, float64, inline, int64, with_methods
from ..jit.simd import first_true, splat
from ..matrix import Matrix
from ..nodes import MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..sorting import key_bin, key_position, make_key, sort_keys, sort_rows
from .pool import MEDIAN
from .random_cuts import draw_cut, drawn_threshold
from .search import MISSING_UNSEEN, ROW_ROUNDING, Search
from .splitting import search_drawn_features
from .workspace import stateless

# The four sums in each cell of the Fenwick tree: weight and weighted target, on the left and on both sides.
LEFT_WEIGHT, LEFT_TARGET, ALL_WEIGHT, ALL_TARGET = range(4)
CELL = 4


class MedianLeaves(NamedTuple):
    target_ranks: Matrix  # (rows, 1)
    keys: Array  # (2, rows) sort keys for each thread
    digit_counts: Array
    sets_impurity: bool  # to the mean absolute error

    @inline
    def of(self, worker: int) -> MedianLeaves:
        return MedianLeaves(self.target_ranks, self.keys[worker], self.digit_counts[worker], self.sets_impurity)

    @inline
    def sort(self, samples: Array) -> int:
        """Sort the rows by target. Returns the line of `keys` that holds them."""
        return sort_rows(samples, self.target_ranks, 0, self.keys, self.digit_counts)

    @inline
    def describe(self, samples: Array, node: Record, extras: Array) -> None:
        """Note the node's median. Where the weight halves exactly between two targets, it is midway."""
        keys = self.keys[self.sort(samples)]
        half = 0.5 * node.weight
        at = 0
        weight_below = float64(samples[key_position(keys[0])].weight)
        while at + 1 < len(samples) and weight_below < half * (1 - 1e-12):
            at += 1
            weight_below += samples[key_position(keys[at])].weight
        median = samples[key_position(keys[at])].target
        if at + 1 < len(samples) and weight_below <= half * (1 + 1e-12):
            median = 0.5 * median + 0.5 * samples[key_position(keys[at + 1])].target
        extras[MEDIAN] = median
        if self.sets_impurity:
            error = 0.0
            for sample in samples:
                error += sample.weight * abs(sample.target - median)
            node.impurity = error / node.weight


@with_methods(of=stateless)
class MeanLeaves(NamedTuple):
    """A node's mean, or its class weights, are known already."""

    @inline
    def describe(self, samples: Array, node: Record, extras: Array) -> None:
        pass


class MedianSplitter(NamedTuple):
    """The splitter for absolute error. Categories are cut in the order of their means."""

    categorical: Any
    leaves: MedianLeaves
    is_random: bool
    ranks: Array  # (node's rows,): the rank of each one's target
    targets: Array  # (node's rows,): ascending, less the node's median
    sums: Array  # (CELL × (node's rows + 1),): the Fenwick tree; cell 0 holds the totals

    @inline
    def of(self, worker: int) -> MedianSplitter:
        return MedianSplitter(
            categorical=self.categorical.of(worker),
            leaves=self.leaves.of(worker),
            is_random=self.is_random,
            ranks=self.ranks[worker],
            targets=self.targets[worker],
            sums=self.sums[worker],
        )

    @inline
    def find_split(self, search: Search) -> None:
        keys = self.leaves.keys[self.leaves.sort(search.samples)]
        for rank in range(len(search.samples)):
            position = key_position(keys[rank])
            self.ranks[position] = rank
            self.targets[rank] = search.samples[position].target - search.extras[MEDIAN]
        search_drawn_features(self, search)

    @inline
    def threshold(self, search: Search, next_bin: int) -> float:
        if self.is_random:
            return drawn_threshold(self, search, next_bin)
        return search.bins.threshold_between(search.node.feature, search.node.cut, next_bin)

    @inline
    def examine(self, search: Search, features: Array) -> None:
        for feature in features:
            missing_bin, threshold = self.key_rows(search, feature)
            if missing_bin:
                self.offer_cuts(search, feature, missing_bin)
                if search.node.feature == feature:
                    search.node.threshold = threshold

    @inline
    def key_rows(self, search: Search, feature: int) -> tuple[int, float]:
        """Fill `scratch.keys[0]`.

        Returns the bin of missing values, or 0 if nothing can be cut, and a drawn threshold.
        """
        column = search.bins.features[feature]
        if column.is_categorical:
            return self.categorical.key_rows(search, feature, self.is_random), 0.0
        cut, threshold = draw_cut(search, feature) if self.is_random else (0, 0.0)
        for i in range(len(search.samples)):
            bin_index = int64(search.matrix.at(search.samples[i].row, feature))
            if self.is_random and bin_index < column.n_bins:
                bin_index = cut if bin_index <= cut else column.n_bins - 1
            search.scratch.keys[0, i] = make_key(bin_index, i)
        return column.n_bins, threshold

    @inline
    def offer_cuts(self, search: Search, feature: int, missing_bin: int) -> None:
        scratch = search.scratch
        n_rows = n_known = len(search.samples)
        keys = scratch.keys[sort_keys(scratch.keys, n_rows, 0, missing_bin, scratch.digit_counts)]
        while n_known and key_bin(keys[n_known - 1]) == missing_bin:
            n_known -= 1
        if search.rules.missing.is_fractional():
            n_rows = n_known
        search.rules.constraints.select_feature(feature)
        if n_known == 0:
            return
        for missing in (MISSING_RIGHT, MISSING_LEFT):
            gain, cut = self.scan(search, keys[:n_rows], n_known, missing == MISSING_LEFT)
            if search.is_contender(gain, feature):
                if search.bins.features[feature].is_categorical:
                    self.categorical.accept(search, gain, feature, missing_bin, cut + 1)
                else:
                    search.accept(gain, feature, THRESHOLD, cut, MISSING_UNSEEN if n_known == n_rows else missing)
            if n_known == n_rows:
                break

    @inline
    def scan(self, search: Search, keys: Array, n_known: int, missing_go_left: bool) -> tuple[float, int]:
        """The best gain, and the last bin on its left. The keys from `n_known` on are those of missing values."""
        sums, n = self.sums, len(search.samples)
        min_rows = search.params.min_rows_leaf - ROW_ROUNDING
        median = search.extras[MEDIAN]
        all_rows = self.put_all_right(search, keys)
        parent_error, _ = self.error_and_median(n, 0.0, 1.0)
        left_rows = 0.0
        if missing_go_left:
            for key in keys[n_known:]:
                left_rows += self.move_left(search, key)
        best_gain = -np.inf
        best_cut = 0
        for i in range(n_known):
            left_rows += self.move_left(search, keys[i])
            is_inside_bin = i + 1 < n_known and key_bin(keys[i + 1]) == key_bin(keys[i])
            if is_inside_bin or min(left_rows, all_rows - left_rows) < min_rows:
                continue
            left_error, left_median = self.error_and_median(n, 1.0, 0.0)
            right_error, right_median = self.error_and_median(n, -1.0, 1.0)
            is_heavy = splat(min(sums[LEFT_WEIGHT], sums[ALL_WEIGHT] - sums[LEFT_WEIGHT])) >= search.min_weight
            left_value, right_value = splat(left_median + median), splat(right_median + median)
            is_allowed = search.rules.constraints.restrict(search.extras, is_heavy, left_value, right_value)
            gain = parent_error - left_error - right_error
            if first_true(is_allowed) == 0 and gain > best_gain + search.tolerance:
                best_gain = gain
                best_cut = key_bin(keys[i])
        return best_gain, best_cut

    @inline
    def put_all_right(self, search: Search, keys: Array) -> float:
        """Build the Fenwick tree with the keyed rows on the right, and count them."""
        sums, n = self.sums, len(search.samples)
        for i in range(CELL * (n + 1)):
            sums[i] = 0.0
        n_rows = 0.0
        for key in keys:
            sample = search.samples[key_position(key)]
            rank = int64(self.ranks[key_position(key)])
            for cell in (0, CELL * (rank + 1)):
                sums[cell + ALL_WEIGHT] += sample.weight
                sums[cell + ALL_TARGET] += sample.weight * self.targets[rank]
            n_rows += search.rules.missing.rows_in(sample)
        for i in range(1, n + 1):
            parent = i + (i & -i)
            if parent <= n:
                sums[CELL * parent + ALL_WEIGHT] += sums[CELL * i + ALL_WEIGHT]
                sums[CELL * parent + ALL_TARGET] += sums[CELL * i + ALL_TARGET]
        return n_rows

    @inline
    def move_left(self, search: Search, key: int) -> float:
        """Move one row, and return what it counts as."""
        sample = search.samples[key_position(key)]
        rank = int64(self.ranks[key_position(key)])
        weight = float64(sample.weight)
        weighted_target = weight * self.targets[rank]
        i = 0
        while i <= len(search.samples):
            self.sums[CELL * i + LEFT_WEIGHT] += weight
            self.sums[CELL * i + LEFT_TARGET] += weighted_target
            i = i + (i & -i) if i else rank + 1
        return search.rules.missing.rows_in(sample)

    @inline
    def side_sums(self, i: int, of_left: float, of_all: float) -> tuple[float, float]:
        cell = self.sums[CELL * i :]
        weight = of_left * cell[LEFT_WEIGHT] + of_all * cell[ALL_WEIGHT]
        return weight, of_left * cell[LEFT_TARGET] + of_all * cell[ALL_TARGET]

    @inline
    def error_and_median(self, n: int, of_left: float, of_all: float) -> tuple[float, float]:
        """The error and the median of `of_left` times the left rows plus `of_all` times all rows.

        (-1, 1) is therefore the right side.
        """
        weight, total = self.side_sums(0, of_left, of_all)
        weight_below = total_below = 0.0
        rank = 0
        stride = 1
        while 2 * stride < n:
            stride *= 2
        while stride:
            if rank + stride < n:
                more_weight, more_total = self.side_sums(rank + stride, of_left, of_all)
                if weight_below + more_weight < 0.5 * weight:
                    rank += stride
                    weight_below += more_weight
                    total_below += more_total
            stride >>= 1
        median = self.targets[rank]
        return total - 2.0 * total_below - median * (weight - 2.0 * weight_below), median
