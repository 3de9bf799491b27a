"""Finding the best split of each node from its histogram."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, inline, int64, stack_array
from ..jit.simd import LANES, largest, load, load_pairs, splat, store, where
from ..nodes import MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..random import Seed
from .constraints import FeatureRules
from .histogram import BIN_SIZE, GRADIENT, HESSIAN, FeatureGroups
from .objective import Objective
from .state import NONE, GrowerState

TIE = 1e-6  # Gradients are float32, so gains within this share differ only by rounding.


class SplitCandidates(NamedTuple):
    """Each feature's best split. The arrays are (nodes of a batch, features in use), in the order of the groups."""

    n_cuts: Array  # set beforehand; 0 leaves the feature out
    score: Array
    cut: Array  # the last bin on the left, or the number of ordered categories on one side
    missing_left: Array  # 1 or 0


class Splitter(NamedTuple):
    """The split stage. The children of the batch's pair `p` have the lines `2p` and `2p + 1` of the candidates."""

    bins: Bins
    feature_rules: FeatureRules
    directions: Array  # (features in use,): the monotonic constraints
    candidates: SplitCandidates
    categories: Any  # see `categorical`
    row_limit: Any  # see `row_limits`

    @inline
    def select_features(self, tree: GrowerState, index: int, line: int, groups: FeatureGroups, seed: Seed) -> None:
        n_cuts = self.candidates.n_cuts[line]
        for column in range(len(groups.features)):
            n_cuts[column] = self.bins.features[groups.features[column]].n_bins
        self.feature_rules.select(tree.nodes, index, groups.features, seed, n_cuts)

    @inline
    def scan_group(
        self, tree: GrowerState, node: Record, line: int, groups: FeatureGroups, group: int, objective: Objective
    ) -> None:
        """Write the candidates of a group's features."""
        first = group * LANES
        features = groups.features[first : first + LANES]
        histogram = tree.histogram_pool[node.histogram, groups.starts[group] : groups.starts[group + 1]]
        missing_sums = stack_array(BIN_SIZE, np.float64)
        for i in range(BIN_SIZE):
            missing_sums[i] = 0.0
        for lane in range(len(features)):
            column = self.bins.features[features[lane]]
            if column.has_missing and not column.is_categorical:
                at = column.n_bins * BIN_SIZE + 2 * lane
                missing_sums[2 * lane + GRADIENT] = histogram[at + GRADIENT]
                missing_sums[2 * lane + HESSIAN] = histogram[at + HESSIAN]
        self.scan_cuts(objective, node, histogram, missing_sums, (line, first))
        for lane in range(len(features)):
            column = self.bins.features[features[lane]]
            if column.is_categorical and self.candidates.n_cuts[line, first + lane]:
                score, count = self.categories.scan(objective, node, column, histogram, lane)
                self.candidates.score[line, first + lane] = score
                self.candidates.cut[line, first + lane] = count

    @inline
    def scan_cuts(
        self, objective: Objective, node: Record, histogram: Array, missing_sums: Array, at: tuple[int, int]
    ) -> None:
        """Try every cut of eight features at once, with the missing values on the right, and then on the left."""
        _, first = at
        n_cuts, directions = load(self.candidates.n_cuts, at), load(self.directions, first)
        n_bins = int64(largest(n_cuts))
        min_hessian, max_hessian = node.min_hessian, node.sum_hessians - node.min_hessian
        missing_G, missing_H = load_pairs(missing_sums, 0)
        best_score, best_divisor = splat(-1e100), splat(1.0)
        best_cut = splat(0.0)  # counted on past `n_bins` in the second pass
        for missing_left in range(1 + (largest(missing_H) > 0)):
            G, H = missing_G * missing_left, missing_H * missing_left
            first_cut, stop_cut = self.row_limit.allowed_cuts(histogram, n_cuts, missing_left)
            cut = splat(0.0)
            for bin_index in range(n_bins):
                bin_G, bin_H = load_pairs(histogram, bin_index * BIN_SIZE)
                G, H = G + bin_G, H + bin_H
                score, divisor = objective.score_split(node, G, H, directions)
                is_allowed = (min_hessian <= H) & (max_hessian >= H) & (first_cut <= cut) & (cut < stop_cut)
                is_better = is_allowed & (score * best_divisor > best_score * divisor)
                best_score = where(is_better, score, best_score)
                best_divisor = where(is_better, divisor, best_divisor)
                best_cut = where(is_better, cut + missing_left * n_bins, best_cut)
                cut += 1.0
        is_second_pass = best_cut >= max(n_bins, 1)
        store(self.candidates.score, at, best_score / best_divisor)
        store(self.candidates.cut, at, where(is_second_pass, best_cut - n_bins, best_cut))
        store(self.candidates.missing_left, at, where(is_second_pass, 1.0, 0.0))

    @inline
    def choose_split(
        self, tree: GrowerState, index: int, line: int, groups: FeatureGroups, objective: Objective
    ) -> None:
        """Give a node the best of its candidates, if that gains at least `gamma`. The lowest feature wins a tie."""
        node, candidates = tree.nodes[index], self.candidates
        node.feature = best = NONE
        if not can_split(node):
            return
        best_score = node.score
        for column in range(len(groups.features)):
            margin = TIE * (best_score - node.score)
            if (
                candidates.score[line, column] > best_score + margin + 1e-12 * abs(best_score)
                and candidates.n_cuts[line, column]
            ):
                best = column
                best_score = candidates.score[line, column]
        node.gain = best_score - node.score
        if best == NONE or node.gain < objective.gamma:
            return
        node.feature = groups.features[best]
        feature = self.bins.features[node.feature]
        histogram = tree.histogram_pool[node.histogram, groups.starts[best // LANES] + 2 * (best % LANES) :]
        cut = int64(candidates.cut[line, best])
        if feature.is_categorical:
            self.categories.take_split(objective, node, feature, histogram, cut, tree.category_sets[index])
        else:
            _take_cut(self.bins, node, histogram, cut, candidates.missing_left[line, best] > 0)


@inline
def can_split(node: Record) -> bool:
    return 2 * node.min_hessian <= node.sum_hessians


@inline
def _is_empty(histogram: Array, bin_index: int) -> bool:
    return histogram[bin_index * BIN_SIZE + GRADIENT] == 0 and histogram[bin_index * BIN_SIZE + HESSIAN] == 0


@inline
def _take_cut(bins: Bins, node: Record, histogram: Array, cut: int, missing_left: bool) -> None:
    """Record a numeric split. Its threshold is the bin edge in the middle of any run of empty bins after the cut."""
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
    node.kind = THRESHOLD
    node.threshold = bins.threshold_between(node.feature, cut, next_bin)
    node.cut = column.n_bins - 1
    if next_bin < column.n_bins:
        node.cut = bins.last_bin_within(node.feature, cut, next_bin, node.threshold)
        if len(bins.edges):
            node.threshold = bins.edges[column.first + node.cut]
    if not has_missing:  # Later missing values follow the heavier side.
        missing_left = node.sum_hessians < 2 * H
    node.missing = MISSING_LEFT if missing_left else MISSING_RIGHT
