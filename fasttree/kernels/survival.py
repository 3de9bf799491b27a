"""Censored times: the accelerated failure time loss, concordance, and a survival forest's values and curves."""

from __future__ import annotations

import math

from .jit import Array, inline, kernel
from .nodes import FIRST_NODE, Nodes

DISTRIBUTIONS = ("normal", "logistic", "extreme")
NORMAL, LOGISTIC, EXTREME = range(3)
LEAST_CHANCE = 1e-100  # An interval that is less likely counts as an event at its nearer end.
XGBOOST_LIMIT = 15.0  # on a gradient or a hessian
LARGEST_GRADIENT = 20.0  # in units of the scale, for the extreme distribution, whose gradient grows exponentially
FARTHEST = 700.0  # in units of the scale; it stands for infinity


@inline
def _density(kind: int, z: float) -> tuple[float, float, float]:
    """The logarithm of the density, and its first two derivatives."""
    if kind == NORMAL:
        return -0.5 * (z * z + math.log(2 * math.pi)), -z, -1.0
    if kind == LOGISTIC:
        above = 1 / (1 + math.exp(z))
        return -abs(z) - 2 * math.log1p(math.exp(-abs(z))), 2 * above - 1, -2 * above * (1 - above)
    return z - math.exp(z), 1 - math.exp(z), -math.exp(z)


@inline
def _tails(kind: int, z: float) -> tuple[float, float]:
    """The chances below and above z."""
    if kind == NORMAL:
        return 0.5 * math.erfc(-z / math.sqrt(2)), 0.5 * math.erfc(z / math.sqrt(2))
    if kind == LOGISTIC:
        return 1 / (1 + math.exp(-z)), 1 / (1 + math.exp(z))
    return -math.expm1(-math.exp(z)), math.exp(-math.exp(z))


@inline
def _standardised(log_time: float, centre: float, scale: float) -> float:
    return min(max((log_time - centre) / scale, -FARTHEST), FARTHEST)


@inline
def _tamed(kind: int, gradient: float, hessian: float, distance: float) -> tuple[float, float]:
    """Change a far row's derivatives so that its own step is about its distance, and neither far more nor far less."""
    if kind == EXTREME and gradient < -LARGEST_GRADIENT:
        return -LARGEST_GRADIENT, LARGEST_GRADIENT / max(distance, 1.0)
    return gradient, max(hessian, abs(gradient) / (2 + distance))


@kernel
def differentiate_aft(
    kind: int, scale: float, is_xgboosts: bool, firsts: Array, lasts: Array, centres: Array, out: Array
) -> None:
    """Each row's log time lies from its first to its last. `out` gets the losses, gradients and hessians, as lines."""
    for row in range(len(centres)):
        low, high = _standardised(firsts[row], centres[row], scale), _standardised(lasts[row], centres[row], scale)
        log_low, slope_low, bend_low = _density(kind, low)
        loss, gradient, hessian = -log_low + math.log(scale) + firsts[row], slope_low, -bend_low
        if firsts[row] < lasts[row]:
            log_high, slope_high, bend_high = _density(kind, high)
            (below_low, above_low), (below_high, above_high) = _tails(kind, low), _tails(kind, high)
            chance = above_low - above_high if low > 0 else below_high - below_low
            if chance > LEAST_CHANCE:
                at_low, at_high = math.exp(log_low) / chance, math.exp(log_high) / chance
                loss, gradient = -math.log(chance), at_high - at_low
                hessian = gradient * gradient - (at_high * slope_high - at_low * slope_low)
            else:
                loss, gradient, hessian = (
                    (-log_low, gradient, hessian) if low > 0 else (-log_high, slope_high, -bend_high)
                )
        out[0, row] = min(loss, 1e100)
        if is_xgboosts:
            out[1, row] = min(max(gradient / scale, -XGBOOST_LIMIT), XGBOOST_LIMIT)
            out[2, row] = min(max(hessian / (scale * scale), 1e-16), XGBOOST_LIMIT)
        else:
            gradient, hessian = _tamed(kind, gradient, hessian, max(max(low, -high), 0.0))
            out[1, row], out[2, row] = gradient / scale, max(hessian, 1e-16) / (scale * scale)


@kernel
def as_cumulative_hazards(kind: int, standardised: Array) -> None:
    for i in range(len(standardised)):
        z = min(max(standardised[i], -FARTHEST), FARTHEST)
        below, above = _tails(kind, z)
        far = math.exp(z) if kind == EXTREME else -math.log(above) if above > 0 else -_density(kind, z)[0] + math.log(z)
        standardised[i] = -math.log1p(-below) if below < 0.5 else far


@inline
def _sum_below(tree: Array, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank - 1]
        rank &= rank - 1
    return total


@kernel
def count_pairs(events: Array, n_outliving: Array, ranks: Array, weights: Array, tree: Array) -> tuple[float, float]:
    """The weight of the pairs that the risks' `ranks` order rightly, with half for ties, and that of all known pairs.

    Each of the rows `events` is outlived by the first `n_outliving` rows, which ascends. `tree` is zeros for a Fenwick
    tree on the ranks.
    """
    right = known = outliving = 0.0
    n_added = 0
    for k in range(len(events)):
        while n_added < n_outliving[k]:
            place = ranks[n_added]
            while place < len(tree):
                tree[place] += weights[n_added]
                place |= place + 1
            outliving += weights[n_added]
            n_added += 1
        row = events[k]
        right += weights[row] * (_sum_below(tree, ranks[row]) + _sum_below(tree, ranks[row] + 1)) / 2
        known += weights[row] * outliving
    return right, known


@kernel
def average_upwards(nodes: Nodes, starts: Array, values: Array, impurities: Array) -> None:
    """Give each inner node the mean and the variance of its leaves' values."""
    for tree in range(len(starts) - 1):
        first = starts[tree, FIRST_NODE]
        for node in range(starts[tree + 1, FIRST_NODE] - 1, first - 1, -1):
            impurities[node] = 0.0
            if nodes.feature[node] >= 0:
                left = first + nodes.left[node]
                share = nodes.weight[left] / (nodes.weight[left] + nodes.weight[left + 1])
                gap = values[left] - values[left + 1]
                values[node] = values[left + 1] + share * gap
                impurities[node] = share * impurities[left] + (1 - share) * (impurities[left + 1] + share * gap * gap)


@kernel
def merge_jumps(starts: Array, columns: Array, sizes: Array, are_chances: bool) -> None:
    """Turn hazards into jumps of the cumulative hazard, or of the chance of an event so far, in place.

    A leaf's jumps that fall into one column become one, so that a row costs no more than the columns.
    """
    first = n_merged = 0
    for leaf in range(len(starts) - 1):
        surviving, stop = 1.0, starts[leaf + 1]
        for jump in range(first, stop):
            size = sizes[jump] * surviving
            surviving *= 1 - sizes[jump] * are_chances
            if n_merged > starts[leaf] and columns[n_merged - 1] == columns[jump]:
                sizes[n_merged - 1] += size
            else:
                columns[n_merged], sizes[n_merged] = columns[jump], size
                n_merged += 1
        first, starts[leaf + 1] = stop, n_merged


@kernel
def add_jumps(leaves: Array, starts: Array, columns: Array, sizes: Array, out: Array) -> None:
    """Add each jump of the rows' leaves to its column."""
    for row in range(len(leaves)):
        for leaf in leaves[row]:
            for jump in range(starts[leaf], starts[leaf + 1]):
                out[row, columns[jump]] += sizes[jump]
