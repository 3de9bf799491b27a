"""Oblique tests: a sparse linear combination of features, which competes with the best axis-parallel cut.

The node's rows are parted in two by their target. Of the drawn features, those that tell the parts apart best are
standardised, and logistic regression gives the direction. The rows are then binned along that direction and cut by
the tree's own criterion.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..binning.edges import MAX_BINS, midpoint
from ..jit import Array, inline, int64, stack_array, with_methods
from ..matrix import Matrix
from ..nodes import MISSING_LEFT, OBLIQUE
from ..predict.traversal import project
from ..random import draw_below, draw_bits
from ..sorting import sort_by
from .partition import RangeTest
from .pool import MAX_TERMS, TERMS, Pool
from .search import Search
from .splitting import offer_cuts
from .workspace import IDENTITY, SLOT, SPARE, stateless

# A small logistic regression by Newton's method, which gives an oblique test its direction.
#
# The design is flat, with `LINE` numbers per row: a one, up to `MAX_TERMS` terms, and last the label.


LINE = MAX_TERMS + 2
LABEL = LINE - 1  # also the column of the right-hand side in Newton's system
SYSTEM_SIZE = LINE * LINE
NEWTON_STEPS = 12
STEPS_BEFORE_DROPPING = 2
WEAK_SHARE = 0.1  # A term below this share of the largest coefficient is dropped.
CONVERGED_SHARE = 0.05  # So small a step, as a share of the largest coefficient, ends the fit.
RIDGE = 1e-3


@inline
def fit_logistic(design: Array, n_rows: int, width: int, weights: Array) -> None:
    """Write the intercept and the `width - 1` coefficients to `weights`. Weak terms get exactly 0."""
    system = stack_array(SYSTEM_SIZE, np.float64)
    is_kept = stack_array(LINE, np.bool_)
    for k in range(width):
        weights[k] = 0.0
        is_kept[k] = True
    for n_done in range(NEWTON_STEPS):
        _sum_newton_system(design, n_rows, width, weights, system)
        for k in range(width):
            system[k * LINE + k] += RIDGE if is_kept[k] else 1e100
        _solve(system, width)
        largest_weight = largest_step = 0.0
        for k in range(width):
            weights[k] += system[k * LINE + LABEL] * is_kept[k]
            largest_weight = max(largest_weight, abs(weights[k]) * (k > 0))
            largest_step = max(largest_step, abs(system[k * LINE + LABEL]))
        if n_done + 1 == STEPS_BEFORE_DROPPING:
            for k in range(1, width):
                is_kept[k] = abs(weights[k]) >= WEAK_SHARE * largest_weight
                weights[k] *= is_kept[k]
        elif n_done >= STEPS_BEFORE_DROPPING and largest_step < CONVERGED_SHARE * largest_weight:
            return


@inline
def _sum_newton_system(design: Array, n_rows: int, width: int, weights: Array, system: Array) -> None:
    """The hessian, with the negative gradient as its last column."""
    for k in range(SYSTEM_SIZE):
        system[k] = 0.0
    for i in range(n_rows):
        line = design[i * LINE :]
        logit = 0.0
        for k in range(width):
            logit += weights[k] * line[k]
        p = 1.0 / (1.0 + math.exp(min(-logit, 50.0)))
        for a in range(width):
            for b in range(MAX_TERMS):  # The bound is a constant, so that this is one vector operation.
                system[a * LINE + 1 + b] += p * (1.0 - p) * line[a] * line[1 + b]
            system[a * LINE] += p * (1.0 - p) * line[a]
            system[a * LINE + LABEL] += (line[LABEL] - p) * line[a]
    for k in range(width):
        system[k * LINE + LABEL] -= RIDGE * weights[k]


@inline
def _solve(system: Array, width: int) -> None:
    """Gauss-Jordan elimination. The solution replaces the last column."""
    for a in range(width):
        inverse = 1.0 / system[a * LINE + a]
        for k in range(LINE):
            system[a * LINE + k] *= inverse
        for b in range(width):
            factor = system[b * LINE + a] * (b != a)
            for k in range(LINE):
                system[b * LINE + k] -= factor * system[a * LINE + k]


FIT_ROWS = 4096  # A larger node fits its direction to a sample.
MIN_ROWS = 8  # A direction fitted to fewer is noise.


class ObliqueSplitter(NamedTuple):
    """Lets an oblique test compete with the best plain one. All arrays from `drawn` on are a thread's own."""

    X: Matrix  # the table's own values
    eligible: Array  # the features that may be terms
    drawn: Array  # (features,)
    means: Array  # (features,)
    spreads: Array  # (features,)
    ranks: Array  # (features,): minus the strength of the correlation with the labels
    design: Array  # of the logistic regression
    positions: Array  # (node's rows,): where each lies along the direction
    sides: Array  # (table's rows,): 0 for left, 1 for right, or the bin of missing values

    @inline
    def of(self, worker: int) -> ObliqueSplitter:
        return ObliqueSplitter(
            X=self.X,
            eligible=self.eligible,
            drawn=self.drawn[worker],
            means=self.means[worker],
            spreads=self.spreads[worker],
            ranks=self.ranks[worker],
            design=self.design[worker],
            positions=self.positions[worker],
            sides=self.sides[worker],
        )

    @inline
    def find_split(self, search: Search) -> None:
        node = search.node
        is_solved = node.gain >= node.weight * node.impurity - search.tolerance
        if node.size < MIN_ROWS or len(self.eligible) < 2 or is_solved:
            return
        n_rows = min(int64(node.size), FIT_ROWS)
        n_terms = self.pick_terms(search, n_rows)
        if n_terms < 2:
            return
        weights = stack_array(LINE, np.float64)
        fit_logistic(self.design, n_rows, n_terms + 1, weights)
        boundary = self.write_test(search.extras[TERMS:], n_terms, weights)
        if boundary == boundary:
            self.offer_direction(search, boundary)

    @inline
    def sampled_value(self, search: Search, i: int, n_rows: int, feature: int) -> float:
        return self.X.at(search.samples[i * len(search.samples) // n_rows].row, feature)

    @inline
    def pick_terms(self, search: Search, n_rows: int) -> int:
        """Put the terms first in `drawn`, fill the design, and count them."""
        samples = search.samples
        seed = draw_bits(search.node.seed, -1 << 40)
        pivot = samples[draw_below(seed, -1, len(samples))]
        for i in range(n_rows):
            sample = samples[i * len(samples) // n_rows]
            self.design[i * LINE] = 1.0
            self.design[i * LINE + LABEL] = search.rules.targets.is_high(sample, pivot, search.centre)
        n_eligible = len(self.eligible)
        n_wanted = min(n_eligible, 2 * search.params.max_features)
        n_terms = 0
        for k in range(n_eligible):  # Each is drawn with the chance that fills the remaining places.
            if draw_below(seed, k, n_eligible - k) < n_wanted:
                n_wanted -= 1
                self.drawn[n_terms] = self.eligible[k]
                n_terms += self.measure(search, n_rows, self.eligible[k])
        sort_by(self.drawn[:n_terms], self.ranks)
        n_terms = min(min(n_terms, MAX_TERMS), n_rows // 4)
        for k in range(n_terms):
            feature = self.drawn[k]
            for i in range(n_rows):
                x = (self.sampled_value(search, i, n_rows, feature) - self.means[feature]) / self.spreads[feature]
                self.design[i * LINE + 1 + k] = x if abs(x) < np.inf else 0.0
        return n_terms

    @inline
    def measure(self, search: Search, n_rows: int, feature: int) -> bool:
        """Note a feature's mean, spread and rank. False if it is constant."""
        origin = np.nan
        n = 0
        total = total_of_squares = total_of_labels = total_of_products = 0.0
        for i in range(n_rows):
            x = self.sampled_value(search, i, n_rows, feature)
            if abs(x) < np.inf:
                if n == 0:
                    origin = x
                offset = x - origin
                label = self.design[i * LINE + LABEL]
                n += 1
                total += offset
                total_of_squares += offset * offset
                total_of_labels += label
                total_of_products += offset * label
        spread = math.sqrt(max(total_of_squares / max(n, 1) - (total / max(n, 1)) ** 2, 0.0))
        if not 1e-150 < spread < 1e150:
            return False
        self.means[feature] = origin + total / n
        self.spreads[feature] = spread
        self.ranks[feature] = -abs(total_of_products - total_of_labels * total / n) / spread
        return True

    @inline
    def write_test(self, terms: Array, n_terms: int, weights: Array) -> float:
        """Write the terms in order, in the features' own units, with length 1 and the first one positive.

        Returns where the logistic boundary lies, or NaN if fewer than two terms are left.
        """
        coefficients = terms[MAX_TERMS:]
        for k in range(MAX_TERMS):
            terms[k] = -1.0
            coefficients[k] = 0.0
        n_kept = 0
        length = 0.0
        boundary = -weights[0]
        for k in range(n_terms):
            if weights[k + 1] == 0:
                continue
            feature = self.drawn[k]
            coefficient = weights[k + 1] / self.spreads[feature]
            at = n_kept
            while at and terms[at - 1] > feature:
                terms[at] = terms[at - 1]
                coefficients[at] = coefficients[at - 1]
                at -= 1
            terms[at] = feature
            coefficients[at] = coefficient
            n_kept += 1
            length = math.hypot(length, coefficient)
            boundary += coefficient * self.means[feature]
        length = math.copysign(length, coefficients[0])
        for k in range(n_kept):
            coefficients[k] /= length
        return boundary / length if n_kept > 1 else np.nan

    @inline
    def offer_direction(self, search: Search, boundary: float) -> None:
        samples, node, positions = search.samples, search.node, self.positions
        terms, coefficients = search.extras[TERMS : TERMS + MAX_TERMS], search.extras[TERMS + MAX_TERMS :]
        n_bins = min(MAX_BINS - 1, 4 * len(samples))
        spread = 1e-300
        for i in range(len(samples)):
            positions[i] = x = project(terms, coefficients, self.X, samples[i].row)
            spread += abs(x - boundary) / len(samples) if abs(x) < np.inf else 0.0
        for i in range(len(samples)):
            search.add(SPARE, _bin_along(positions[i], boundary, spread, n_bins), search.entry(samples[i]))
        search.unload_vector(SPARE * SLOT + n_bins, search.accumulators.left, 0)
        has_missing = search.take_missing(0)
        search.start_sweep()
        no_feature = len(search.bins.features)
        offer_cuts(search, no_feature, SPARE, n_bins, IDENTITY, has_missing)
        if node.feature != no_feature:
            return
        last_left, first_right = -np.inf, np.inf
        for x in positions[: len(samples)]:
            if x != x:
                continue
            if _bin_along(x, boundary, spread, n_bins) <= node.cut:
                last_left = max(last_left, x)
            else:
                first_right = min(first_right, x)
        node.feature = int64(terms[0])
        node.kind = OBLIQUE
        node.cut = 0
        node.threshold = midpoint(last_left, first_right)

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int) -> int:
        """Send the rows on as if their sides were the bins of the first term."""
        node, samples = search.node, search.samples
        missing_bin = search.bins.features[node.feature].n_bins
        for i in range(len(samples)):
            x = self.positions[i]
            self.sides[samples[i].row] = int64(x > node.threshold) if x == x else missing_bin
        by_side = Search(
            node=node,
            extras=search.extras,
            samples=samples,
            matrix=Matrix(self.sides, 1, 0),
            shortlist=search.shortlist,
            bins=search.bins,
            rules=search.rules,
            params=search.params,
            accumulators=search.accumulators,
            scratch=search.scratch,
            n_channels=search.n_channels,
            centre=search.centre,
            min_weight=search.min_weight,
            tolerance=search.tolerance,
        )
        test = RangeTest(1, missing_bin - (node.missing == MISSING_LEFT))
        return search.rules.missing.partition(by_side, pool, first_child, test)


@with_methods(of=stateless)
class NoOblique(NamedTuple):
    @inline
    def find_split(self, search: Search) -> None:
        pass

    @inline
    def partition(self, search: Search, pool: Pool, first_child: int) -> int:
        return 0


@inline
def _bin_along(x: float, boundary: float, spread: float, n_bins: int) -> int:
    """Bins are narrowest around the boundary, which is an edge. Missing values come after them all."""
    if x != x:
        return n_bins
    half = n_bins // 2
    distance = 1.0 - 1.0 / (1.0 + abs(x - boundary) / spread)
    n_steps = int64(distance * half) if distance < 1.0 else half - 1
    return half + n_steps if x > boundary else half - 1 - n_steps
