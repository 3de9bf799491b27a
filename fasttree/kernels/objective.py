"""XGBoost's regularised objective, and the best split of each feature of a histogram."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .compiler import Array, Record, step
from .histograms import BIN
from .lanes import Lanes, absolute, largest, load, load_pairs, maximum, minimum, splat, store, where
from .machine import stack_array
from .sorting import sort_by

# Rows of the findings, which have a column per feature in use. `N_CUTS` is set first: 0 leaves a feature out.
N_CUTS, DIRECTION, SCORE, CUT, GAPS_LEFT = range(5)
N_FINDINGS = 5
MOST_CATEGORIES = 257  # with the gaps


class Objective(NamedTuple):
    """In the units of the histograms."""

    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    max_step: float
    is_plain: bool  # no `reg_alpha`, and no bounds on steps

    @step
    def best_step(self, node: Record, G: Lanes, H: Lanes) -> Lanes:
        shrunk = maximum(G - self.reg_alpha, 0.0) + minimum(G + self.reg_alpha, 0.0)
        return minimum(maximum((0.0 - shrunk) / maximum(H + self.reg_lambda, 1e-300), node.low), node.high)

    @step
    def score(self, G: Lanes, H: Lanes, step: Lanes) -> Lanes:
        """Twice the fall in the objective; T(G)² / (H + λ) for a step that no bound holds back."""
        return 0.0 - step * (2.0 * G + (H + self.reg_lambda) * step) - 2.0 * self.reg_alpha * absolute(step)

    @step
    def score_cut(self, node: Record, G: Lanes, H: Lanes, directions: Lanes) -> tuple[Lanes, Lanes]:
        """Both sides' score, given the left sums, as a fraction: comparing two needs no division."""
        right_G, right_H = node.G - G, node.H - H
        if self.is_plain:
            a, b = H + self.reg_lambda, right_H + self.reg_lambda
            return G * G * b + right_G * right_G * a, a * b
        left, right = self.best_step(node, G, H), self.best_step(node, right_G, right_H)
        both = self.score(G, H, left) + self.score(right_G, right_H, right)
        return where((right - left) * directions >= 0.0, both, -np.inf), splat(1.0)


@step
def scan_cuts(objective: Objective, node: Record, bins: Array, gaps: Array, findings: Array, first: int) -> None:
    """Find the best cut of a group's numeric features. `gaps` is a bin with their sums, `first` their first column."""
    n_cuts, directions, least = load(findings, (N_CUTS, first)), load(findings, (DIRECTION, first)), node.least
    best, per, best_cut, (gap_G, gap_H) = splat(-1e100), splat(1.0), splat(0.0), load_pairs(gaps, 0)
    n_bins, most = int64(largest(n_cuts)), node.H - least
    for gaps_left in range(1 + (largest(gap_H) > 0)):
        G, H, cut = gap_G * gaps_left, gap_H * gaps_left, splat(0.0)
        for j in range(n_bins):
            more_G, more_H = load_pairs(bins, j * BIN)
            G, H = G + more_G, H + more_H
            score, divisor = objective.score_cut(node, G, H, directions)
            is_better = (least <= H) & (most >= H) & (cut < n_cuts) & (score * per > best * divisor)
            best, per, best_cut = (
                where(is_better, score, best),
                where(is_better, divisor, per),
                where(is_better, cut + gaps_left * n_bins, best_cut),
            )
            cut += 1.0
    is_left = best_cut >= max(n_bins, 1)
    store(findings, (SCORE, first), best / per)
    store(findings, (CUT, first), where(is_left, best_cut - n_bins, best_cut))
    store(findings, (GAPS_LEFT, first), where(is_left, 1.0, 0.0))


@step
def order_categories(objective: Objective, bins: Array, n_codes: int, order: Array) -> int:
    """Sort the codes present, the gaps' too, by their own best steps, and count them. `bins` starts at the lane."""
    rank, n = stack_array(MOST_CATEGORIES, np.float64), 0
    for code in range(n_codes):
        G, H = bins[code * BIN], bins[code * BIN + 1]
        order[n], rank[code] = code, G / max(H + objective.reg_lambda, 1e-300)
        n += (H != 0) | (G != 0)
    sort_by(order[:n], rank)
    return n


@step
def scan_categories(objective: Objective, node: Record, bins: Array, n_codes: int) -> tuple[float, int]:
    """The best score, and how many of the ordered categories are on one side."""
    order, best, best_count, G, H = stack_array(MOST_CATEGORIES, np.int32), -np.inf, 0, 0.0, 0.0
    for j in range(order_categories(objective, bins, n_codes, order) - 1):
        G, H = G + bins[order[j] * BIN], H + bins[order[j] * BIN + 1]
        if min(H, node.H - H) >= node.least:
            score, divisor = objective.score_cut(node, splat(G), splat(H), splat(0.0))
            if largest(score) > best * largest(divisor):
                best, best_count = largest(score) / largest(divisor), j + 1
    return best, best_count
