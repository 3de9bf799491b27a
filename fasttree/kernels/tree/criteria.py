"""Split criteria: how the sums on the two sides of a cut become a gain.

A criterion is a struct with four methods:

- `impurity(variance, samples, node, value)`: the node's impurity, given the variance of its targets.
- `score(cuts, j)`: the worth of the eight cuts from `j` on.
- `baseline(cuts)`: the worth of not cutting. A cut's gain, the fall in weight × impurity, is the difference.
- `noise(node, centre)`: how far rounding can move a gain, beyond its relative error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..jit import Array, Record, inline, with_methods
from ..jit.simd import Vector, load, splat, where
from ..vector_math import log, maximum
from .workspace import TARGETS, WEIGHT

ROUNDING = 1e-14  # the relative error of a sum of logarithms


class Cuts(NamedTuple):
    """Candidate cuts, as the sums on their left."""

    left: Array  # (channels, cuts)
    shift: Array  # (channels,): what is added to every cut's left: the missing values' sums, or zeros
    total: Array  # (channels,): the sum on both sides
    n_channels: int
    centre: float  # regression targets are summed with this taken off
    weight: float  # on both sides
    min_left_weight: float
    max_left_weight: float

    @inline
    def sums(self, channel: int, j: int) -> Vector:
        """The left sums of the eight cuts from `j` on."""
        return load(self.left, (channel, j)) + self.shift[channel]


@inline
def _deviations(cuts: Cuts, j: int) -> tuple[Vector, Vector, Vector]:
    """How far the left sums lie from their fair share: the sum, the sum of squares, and their scale."""
    left_weight = cuts.sums(WEIGHT, j)
    share = left_weight * (1.0 / cuts.weight)
    added = squared = splat(0.0)
    for channel in range(TARGETS, cuts.n_channels):
        deviation = cuts.sums(channel, j) - share * cuts.total[channel]
        added += deviation
        squared += deviation * deviation
    return added, squared, share * (cuts.weight - left_weight)


@inline
def _variance_is_impurity(self: object, variance: float, samples: Array, node: Record, value: Array) -> float:
    return variance


@inline
def _no_baseline(self: object, cuts: Cuts) -> float:
    return 0.0


@inline
def _no_noise(self: object, node: Record, centre: float) -> float:
    return 0.0


@with_methods(impurity=_variance_is_impurity, baseline=_no_baseline, noise=_no_noise)
class SquaredErrorCriterion(NamedTuple):
    @inline
    def score(self, cuts: Cuts, j: int) -> Vector:
        _, squared, scale = _deviations(cuts, j)
        return squared / scale


@with_methods(impurity=_variance_is_impurity, baseline=_no_baseline, noise=_no_noise)
class Gini(NamedTuple):
    """The summed variance of one-hot classes. The last class deviates by minus the others' sum."""

    @inline
    def score(self, cuts: Cuts, j: int) -> Vector:
        added, squared, scale = _deviations(cuts, j)
        return (squared + added * added) / scale


@inline
def _x_log_x(x: Vector) -> Vector:
    return x * log(maximum(x, 1e-300))


@inline
def _both_sides(left: Vector, total: float) -> Vector:
    return _x_log_x(left) + _x_log_x(maximum(total - left, 0.0))


class Entropy(NamedTuple):
    """The entropy, in bits."""

    @inline
    def impurity(self, variance: float, samples: Array, node: Record, value: Array) -> float:
        entropy = 0.0
        for weight in value:
            if weight > 0:
                entropy -= weight / node.weight * math.log2(weight / node.weight)
        return entropy

    @inline
    def score(self, cuts: Cuts, j: int) -> Vector:
        scale = 1.0 / cuts.weight  # shares keep the logarithms, and so their rounding, small
        last = cuts.sums(WEIGHT, j) * scale
        last_total = 1.0
        score = 0.0 - _both_sides(last, last_total)
        for channel in range(TARGETS, cuts.n_channels):
            left = cuts.sums(channel, j) * scale
            total = cuts.total[channel] * scale
            score += _both_sides(left, total)
            last, last_total = last - left, last_total - total
        score += _both_sides(maximum(last, 0.0), last_total)
        return score * (cuts.weight / math.log(2.0))

    @inline
    def baseline(self, cuts: Cuts) -> float:
        score = 0.0
        last = 1.0
        for channel in range(TARGETS, cuts.n_channels):
            share = cuts.total[channel] / cuts.weight
            score += share * math.log2(max(share, 1e-300))
            last -= share
        return (score + max(last, 0.0) * math.log2(max(last, 1e-300))) * cuts.weight

    @inline
    def noise(self, node: Record, centre: float) -> float:
        return 20 * ROUNDING * node.weight


@with_methods(baseline=_no_baseline)
class PoissonCriterion(NamedTuple):
    """Half the Poisson deviance. A side whose targets are all zero is not allowed: its mean has no log."""

    @inline
    def impurity(self, variance: float, samples: Array, node: Record, value: Array) -> float:
        deviance = 0.0
        mean = value[0]
        for sample in samples:
            if sample.target > 0:
                deviance += sample.weight * sample.target * math.log(sample.target / mean)
        return max(deviance / node.weight, 0.0)

    @inline
    def score(self, cuts: Cuts, j: int) -> Vector:
        weight = cuts.weight
        left_weight = cuts.sums(WEIGHT, j)
        total = cuts.total[TARGETS] + cuts.centre * weight
        left = cuts.sums(TARGETS, j) + left_weight * cuts.centre
        right = total - left
        mean = total / weight
        score = left * log(left / (left_weight * mean)) + right * log(right / ((weight - left_weight) * mean))
        return where((left > 1e-11 * total) & (right > 1e-11 * total), score, -np.inf)

    @inline
    def noise(self, node: Record, centre: float) -> float:
        return ROUNDING * node.weight * centre


@with_methods(impurity=_variance_is_impurity, noise=_no_noise)
class AbsoluteErrorCriterion(NamedTuple):
    """Sums cannot score it, so `medians` supplies both the impurity and the search."""


@with_methods(baseline=_no_baseline)
class Averaged(NamedTuple):
    """The mean over several outputs of the variance, or of the Poisson deviance. On one-hot classes, these are
    Gini and entropy."""

    matrix: Array  # the targets
    scale: float  # 1 / outputs, and for entropy the change to bits
    is_deviance: bool
    least_share: float  # of each column's sum, that a side must exceed

    @inline
    def impurity(self, variance: float, samples: Array, node: Record, value: Array) -> float:
        if not self.is_deviance:
            return variance * self.scale
        deviance = 0.0
        for sample in samples:
            for k in range(len(value)):
                target = self.matrix[sample.row, k]
                if target > 0:
                    deviance += sample.weight * target * math.log(target / value[k])
        return max(deviance / node.weight, 0.0) * self.scale

    @inline
    def score(self, cuts: Cuts, j: int) -> Vector:
        if not self.is_deviance:
            _, squared, scale = _deviations(cuts, j)
            return squared / scale * self.scale
        share = cuts.sums(WEIGHT, j) * (1.0 / cuts.weight)
        score = splat(0.0)
        for channel in range(TARGETS, cuts.n_channels):
            total = cuts.total[channel]
            if total > 1e-13 * cuts.weight or (total > 0 and self.least_share > 0):
                left = cuts.sums(channel, j) * (1.0 / total)
                gain = _both_sides(left, 1.0) - left * log(share) - (1.0 - left) * log(1.0 - share)
                score += where((left > self.least_share) & (1.0 - left > self.least_share), gain * total, -np.inf)
        return score * self.scale

    @inline
    def noise(self, node: Record, centre: float) -> float:
        return 20 * ROUNDING * node.weight * (self.least_share < 0)
