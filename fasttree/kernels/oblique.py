"""Oblique tests: a sparse linear combination of features, which competes with the best axis-parallel cut.

The node's rows are parted in two by their target. Of the drawn features, those that tell the parts apart best
are standardised, and a few Newton steps of logistic regression give the direction; weak terms are dropped on
the way. The rows are then binned along that direction and cut by the tree's own criterion.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import MAX_BINS, Matrix, midpoint
from .compiler import Array, step
from .cuts import IDENTITY, offer_cuts
from .machine import stack_array
from .nodes import GAP_LEFT, OBLIQUE, project
from .partition import Cut
from .pool import MAX_TERMS, TERMS, Pool
from .random import draw_below, draw_bits
from .search import SLOT, SPARE, Search
from .sorting import sort_by

FIT_ROWS = 4096  # a larger node fits its direction to a sample
FEWEST_ROWS = 8  # a direction fitted to fewer is noise
NEWTON_STEPS, STEPS_BEFORE_DROPPING = 12, 2
WEAK_SHARE = 0.1  # of the largest standardised coefficient
RIDGE = 1e-3
MEAN, SPREAD, RANK = range(3)  # rows of `ObliqueCuts.statistics`
LINE = MAX_TERMS + 2  # of the design: a one, the terms, and the label; also of the Newton system
SYSTEM = LINE * LINE


class ObliqueCuts(NamedTuple):
    X: Matrix
    eligible: Array  # the features that may be terms
    drawn: Array
    statistics: Array  # (3, features)
    design: Array
    positions: Array  # per row of the node, where it lies along the direction
    sides: Array  # per row of the table, 0 for left, 1 for right, or the gaps' code

    @step
    def of(self, worker: int) -> ObliqueCuts:
        X, eligible, drawn, statistics, design, positions, sides = self
        return ObliqueCuts(
            X, eligible, drawn[worker], statistics[worker], design[worker], positions[worker], sides[worker]
        )

    @step
    def find(self, search: Search) -> None:
        node = search.node
        if (
            node.size < FEWEST_ROWS
            or len(self.eligible) < 2
            or node.gain >= node.weight * node.impurity - search.tolerance
        ):
            return
        n_rows = min(int64(node.size), FIT_ROWS)
        n_terms = self.pick_terms(search, n_rows)
        if n_terms < 2:
            return
        weights = stack_array(LINE, np.float64)
        _fit_logistic(self.design, n_rows, n_terms + 1, weights)
        boundary = self.note_test(search.notes[TERMS:], n_terms, weights)
        if boundary == boundary:
            self.offer(search, boundary)

    @step
    def cell(self, search: Search, i: int, n_rows: int, feature: int) -> float:
        return self.X.at(search.samples[i * len(search.samples) // n_rows].row, feature)

    @step
    def pick_terms(self, search: Search, n_rows: int) -> int:
        """Put the terms first in `drawn`, fill the design, and count them."""
        samples, seed, statistics = search.samples, draw_bits(search.node.seed, -1 << 40), self.statistics
        pivot, n_eligible = samples[draw_below(seed, -1, len(samples))], len(self.eligible)
        for i in range(n_rows):
            sample = samples[i * len(samples) // n_rows]
            self.design[i * LINE], self.design[i * LINE + LINE - 1] = (
                1.0,
                search.rules.targets.is_high(sample, pivot, search.centre),
            )
        wanted, n = min(n_eligible, 2 * search.limits.max_features), 0
        for k in range(n_eligible):  # each is drawn with the chance that fills the remaining places
            if draw_below(seed, k, n_eligible - k) < wanted:
                wanted, self.drawn[n] = wanted - 1, self.eligible[k]
                n += self.measure(search, n_rows, self.eligible[k])
        sort_by(self.drawn[:n], statistics[RANK])
        n = min(n, MAX_TERMS, n_rows // 4)
        for k in range(n):
            feature = self.drawn[k]
            for i in range(n_rows):
                x = (self.cell(search, i, n_rows, feature) - statistics[MEAN, feature]) / statistics[SPREAD, feature]
                self.design[i * LINE + 1 + k] = x if abs(x) < np.inf else 0.0
        return n

    @step
    def measure(self, search: Search, n_rows: int, feature: int) -> bool:
        """Note a feature's mean and spread, and rank it by its correlation with the labels. False if it is flat."""
        origin, n, added, squared, labels, product = np.nan, 0, 0.0, 0.0, 0.0, 0.0
        for i in range(n_rows):
            x, label = self.cell(search, i, n_rows, feature), self.design[i * LINE + LINE - 1]
            if abs(x) < np.inf:
                origin = origin if n else x
                x, n, labels = x - origin, n + 1, labels + label
                added, squared, product = added + x, squared + x * x, product + x * label
        spread = math.sqrt(max(squared / max(n, 1) - (added / max(n, 1)) ** 2, 0.0))
        if not 1e-150 < spread < 1e150:
            return False
        self.statistics[MEAN, feature], self.statistics[SPREAD, feature] = origin + added / n, spread
        self.statistics[RANK, feature] = -abs(product - labels * added / n) / spread
        return True

    @step
    def note_test(self, notes: Array, n_terms: int, weights: Array) -> float:
        """Write the terms in order, in the features' own units, with length 1 and the first one positive.

        Returns where the logistic boundary lies, or NaN if fewer than two terms are left.
        """
        coefficients, n, length, boundary = notes[MAX_TERMS:], 0, 0.0, -weights[0]
        for k in range(MAX_TERMS):
            notes[k], coefficients[k] = -1.0, 0.0
        for k in range(n_terms):
            if weights[k + 1] != 0:
                feature, at = self.drawn[k], n
                coefficient = weights[k + 1] / self.statistics[SPREAD, feature]
                while at and notes[at - 1] > feature:
                    notes[at], coefficients[at], at = notes[at - 1], coefficients[at - 1], at - 1
                notes[at], coefficients[at], n = feature, coefficient, n + 1
                length, boundary = (
                    math.hypot(length, coefficient),
                    boundary + coefficient * self.statistics[MEAN, feature],
                )
        length = math.copysign(length, coefficients[0])
        for k in range(n):
            coefficients[k] /= length
        return boundary / length if n > 1 else np.nan

    @step
    def offer(self, search: Search, boundary: float) -> None:
        samples, node, positions = search.samples, search.node, self.positions
        terms, coefficients = search.notes[TERMS : TERMS + MAX_TERMS], search.notes[TERMS + MAX_TERMS :]
        spread, n_bins, no_feature = 1e-300, min(MAX_BINS - 1, 4 * len(samples)), len(search.bins.features)
        for i in range(len(samples)):
            positions[i] = x = project(terms, coefficients, self.X, samples[i].row)
            spread += abs(x - boundary) / len(samples) if abs(x) < np.inf else 0.0
        for i in range(len(samples)):
            search.deposit(SPARE, _bin_along(positions[i], boundary, spread, n_bins), search.entry(samples[i]))
        search.unload_lanes(SPARE * SLOT + n_bins, search.tally.left, 0)
        has_gaps = search.take_gaps(0)
        search.start_sweep()
        offer_cuts(search, no_feature, SPARE, n_bins, IDENTITY, has_gaps)
        if node.feature == no_feature:
            low, high = -np.inf, np.inf
            for x in positions[: len(samples)]:
                if x == x:
                    is_left = _bin_along(x, boundary, spread, n_bins) <= node.cut
                    low, high = (max(low, x), high) if is_left else (low, min(high, x))
            node.feature, node.kind, node.cut, node.threshold = int64(terms[0]), OBLIQUE, 0, midpoint(low, high)

    @step
    def divide(self, search: Search, pool: Pool, first_child: int) -> int:
        """Part the rows as if their sides were the codes of the first term."""
        node, notes, samples, _, bins, rules, limits, tally, buffers, n_channels, centre, min_weight, tolerance = search
        gap_code = bins.features[node.feature].n_codes
        for i in range(len(samples)):
            x = self.positions[i]
            self.sides[samples[i].row] = int64(x > node.threshold) if x == x else gap_code
        sides = Matrix(self.sides, 1, 0)
        along = Search(
            node, notes, samples, sides, bins, rules, limits, tally, buffers, n_channels, centre, min_weight, tolerance
        )
        return rules.missing.divide(along, pool, first_child, Cut(1, gap_code - (node.gap == GAP_LEFT)))


@step
def _bin_along(x: float, boundary: float, spread: float, n_bins: int) -> int:
    """Bins are narrowest around the boundary, which is an edge. A gap comes after them all."""
    away = 1.0 - 1.0 / (1.0 + abs(x - boundary) / spread)
    steps = int64(away * (n_bins // 2)) if away < 1.0 else n_bins // 2 - 1
    return n_bins if x != x else n_bins // 2 + steps if x > boundary else n_bins // 2 - 1 - steps


@step
def _fit_logistic(design: Array, n_rows: int, width: int, weights: Array) -> None:
    system, is_kept = stack_array(SYSTEM, np.float64), stack_array(LINE, np.bool_)
    for k in range(width):
        weights[k], is_kept[k] = 0.0, True
    for done in range(NEWTON_STEPS):
        _sum_newton_system(design, n_rows, width, weights, system)
        for k in range(width):
            system[k * LINE + k] += RIDGE if is_kept[k] else 1e100
        _solve(system, width)
        largest, change = 0.0, 0.0
        for k in range(width):
            weights[k] += system[k * LINE + LINE - 1] * is_kept[k]
            largest, change = max(largest, abs(weights[k]) * (k > 0)), max(change, abs(system[k * LINE + LINE - 1]))
        if done + 1 == STEPS_BEFORE_DROPPING:
            for k in range(1, width):
                is_kept[k] = abs(weights[k]) >= WEAK_SHARE * largest
                weights[k] *= is_kept[k]
        elif done >= STEPS_BEFORE_DROPPING and change < 0.05 * largest:
            return


@step
def _sum_newton_system(design: Array, n_rows: int, width: int, weights: Array, system: Array) -> None:
    """The Hessian, with the descent direction as its last column."""
    for k in range(SYSTEM):
        system[k] = 0.0
    for i in range(n_rows):
        line, logit = design[i * LINE :], 0.0
        for k in range(width):
            logit += weights[k] * line[k]
        p = 1.0 / (1.0 + math.exp(min(-logit, 50.0)))
        for a in range(width):
            for b in range(MAX_TERMS):  # a constant bound, so that this is one vector operation
                system[a * LINE + 1 + b] += p * (1.0 - p) * line[a] * line[1 + b]
            system[a * LINE] += p * (1.0 - p) * line[a]
            system[a * LINE + LINE - 1] += (line[LINE - 1] - p) * line[a]
    for k in range(width):
        system[k * LINE + LINE - 1] -= RIDGE * weights[k]


@step
def _solve(system: Array, width: int) -> None:
    """Gauss-Jordan elimination; the solution replaces the last column."""
    for a in range(width):
        inverse = 1.0 / system[a * LINE + a]
        for k in range(LINE):
            system[a * LINE + k] *= inverse
        for b in range(width):
            factor = system[b * LINE + a] * (b != a)
            for k in range(LINE):
                system[b * LINE + k] -= factor * system[a * LINE + k]
