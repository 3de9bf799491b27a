"""Losses and metrics that are weighted means over the rows. Each is a struct whose method `of` takes eight rows."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, inline, kernel, parallel_for, step
from ..jit.simd import Vector, load, splat, store, where
from ..vector_math import absolute, exp, log, maximum, sum_lanes
from .gradients import ScoredRows

SQUARED, ABSOLUTE, RELATIVE, PINBALL, DEVIANCE = range(5)
EPSILON = float(np.finfo(float).eps)
CLASS_TIE = 2e-12  # Scores this close are equal up to rounding, and the first class is predicted.


class MeanLoss(NamedTuple):
    """A struct of `losses`, as a mean over the columns."""

    loss: Any

    @inline
    def of(self, rows: ScoredRows, row: int) -> Vector:
        total = splat(0.0)
        for k in range(len(rows.scores)):
            total += self.loss.at(k, row, load(rows.scores, (k, row)), rows.y_at(k, row))[0]
        return total * (1 / len(rows.scores))


class MeanSoftmaxLoss(NamedTuple):
    """The softmax loss. It also writes the normalisers that `SoftmaxLoss` reads."""

    normalisers: Array

    @inline
    def of(self, rows: ScoredRows, row: int) -> Vector:
        y = rows.y_at(0, row)
        highest = splat(-np.inf)
        own_score = total = splat(0.0)
        for k in range(len(rows.scores)):
            highest = maximum(load(rows.scores, (k, row)), highest)
            own_score = where(y >= k, load(rows.scores, (k, row)), own_score)
        for k in range(len(rows.scores)):
            total += exp(load(rows.scores, (k, row)) - highest)
        normaliser = highest + log(total)
        store(self.normalisers, row, normaliser)
        return normaliser - own_score


class WrongLabels(NamedTuple):
    """The share of a row's labels of 0 and 1 that are predicted wrongly."""

    least_score: float  # of a 1

    @inline
    def of(self, rows: ScoredRows, row: int) -> Vector:
        total = splat(0.0)
        for k in range(len(rows.scores)):
            total += absolute(where(load(rows.scores, (k, row)) > self.least_score, 1.0, 0.0) - rows.y_at(k, row))
        return total * (1 / len(rows.scores))


class WrongClass(NamedTuple):
    @inline
    def of(self, rows: ScoredRows, row: int) -> Vector:
        highest, predicted = splat(-np.inf), splat(0.0)
        for k in range(len(rows.scores)):
            is_higher = load(rows.scores, (k, row)) > highest + CLASS_TIE
            highest = where(is_higher, load(rows.scores, (k, row)), highest)
            predicted = where(is_higher, k, predicted)
        return where(absolute(predicted - rows.y_at(0, row)) > 0.5, 1.0, 0.0)


@inline
def _deviance(mean: Vector, y: Vector, power: float) -> Vector:
    """Tweedie's, which is Poisson's at the power 1 and gamma's at 2."""
    log_mean, log_y = log(mean), log(maximum(y, 1e-300))
    if power == 1:
        return 2.0 * (y * (log_y - log_mean) - y + mean)
    if power == 2:
        return 2.0 * (log_mean - log_y + y / mean - 1.0)
    a, b = 1 - power, 2 - power
    return 2.0 * (where(y > 0.0, exp(b * log_y), 0.0) / (a * b) - y * exp(a * log_mean) / a + exp(b * log_mean) / b)


class Residuals(NamedTuple):
    """A measure of how far the predictions are from y, as a mean over the columns."""

    kind: int
    settings: Array  # (columns,): the level of the pinball loss, or the power of the deviance
    has_log_link: bool

    @inline
    def of(self, rows: ScoredRows, row: int) -> Vector:
        total = splat(0.0)
        for k in range(len(rows.scores)):
            predicted, y = load(rows.scores, (k, row)), rows.y_at(k, row)
            if self.has_log_link:
                predicted = exp(predicted)
            if self.kind == SQUARED:
                total += (predicted - y) * (predicted - y)
            elif self.kind == ABSOLUTE:
                total += absolute(predicted - y)
            elif self.kind == RELATIVE:
                total += absolute(predicted - y) / maximum(absolute(y), EPSILON)
            elif self.kind == PINBALL:
                total += (y - predicted) * where(y < predicted, self.settings[k] - 1.0, self.settings[k])
            else:
                total += _deviance(maximum(predicted, 1e-15), y, self.settings[k])
        return total * (1 / len(rows.scores))


@inline
def _measure_block(block: int, worker: int, metric: Any, rows: ScoredRows, by_block: Array) -> None:
    total = splat(0.0)
    for row in rows.vectors_of(block):
        total += metric.of(rows, row) * rows.weights_at(row)
    by_block[block] = sum_lanes(total)


@step
def measure(
    index: int, threads: Threads, metric: Any, rows: ScoredRows, by_block: Array, takes_root: bool, out: Array
) -> None:
    """Write this process's part of the weighted mean to `out[0]`."""
    parallel_for(threads, len(by_block), _measure_block, (metric, rows, by_block))
    total = 0.0
    for part in by_block:
        total += part
    out[0] = math.sqrt(total / rows.total_weight) if takes_root else total / rows.total_weight


@kernel
def measure_areas(order: Array, scores: Array, is_hit: Array, weights: Array) -> tuple[float, float]:
    """The area under the ROC curve and the average precision, given the rows by ascending score.

    Both are NaN unless there are hits and misses.
    """
    hits = misses = earlier_hits = earlier_misses = pairs = precisions = 0.0
    for place in range(len(order) - 1, -1, -1):
        row = order[place]
        hits += weights[row] * is_hit[row]
        misses += weights[row] * (1 - is_hit[row])
        if place == 0 or scores[order[place - 1]] != scores[row]:
            pairs += (misses - earlier_misses) * (hits + earlier_hits) / 2
            precisions += (hits - earlier_hits) * hits / max(hits + misses, 1e-300)
            earlier_hits, earlier_misses = hits, misses
    if hits == 0 or misses == 0:
        return math.nan, math.nan
    return pairs / hits / misses, precisions / hits
