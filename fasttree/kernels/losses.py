"""Boosting's losses, eight rows at a time.

A loss is a bundle with one step: `at(row, score, y)` gives the loss, its derivative in the score, and the
curvature that steps are divided by. That is the second derivative, except where a class says otherwise.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .compiler import Array, kernel, step
from .lanes import (
    LANES,
    Lanes,
    absolute,
    exp,
    lane_numbers,
    last,
    load,
    log,
    maximum,
    minimum,
    running_sum,
    splat,
    store,
    store_pairs,
    where,
)
from .machine import stack_array
from .parallel import Team, parallel_for
from .random import Seed, draw_share

# Rows are summed in blocks of this fixed size, so that sums do not depend on the threads. Blocks are dealt to the
# threads in turn, here and in growing, so each keeps its own rows, and sorted rows load all alike.
BLOCK = 4096
LEAST_CURVATURE = 1e-16
LOSS, SLOPE, CURVATURE = range(3)  # columns of `Rows.sums`; slopes are summed without their signs

Terms: TypeAlias = tuple[Lanes, Lanes, Lanes]


class SquaredError(NamedTuple):
    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        return 0.5 * (score - y) * (score - y), score - y, splat(1.0)


class Quantile(NamedTuple):
    """The curvature is 1, and leaves are set to quantiles afterwards. Absolute error is twice the median's loss."""

    level: float
    factor: float

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        slope = where(score > y, 1.0 - self.level, where(score < y, -self.level, 0.0)) * self.factor
        return slope * (score - y), slope, splat(1.0)


class Huber(NamedTuple):
    """Where the loss is straight, the curvature is that of the parabola that touches it from above."""

    delta: float

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        slope = minimum(maximum(score - y, -self.delta), self.delta)
        return slope * (score - y - 0.5 * slope), slope, self.delta / maximum(absolute(score - y), self.delta)


class Poisson(NamedTuple):
    """This and the next two are half the deviance of a mean of exp(score)."""

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        mean = exp(score)
        return mean - y + y * (log(maximum(y, 1e-300)) - score), mean - y, mean


class Gamma(NamedTuple):
    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        ratio = y * exp(0.0 - score)
        return ratio - 1.0 - log(maximum(ratio, 1e-300)), 1.0 - ratio, ratio


class Tweedie(NamedTuple):
    power: float

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        a, b = 1.0 - self.power, 2.0 - self.power
        first, second, least = y * exp(a * score), exp(b * score), where(y > 0.0, exp(b * log(maximum(y, 1e-300))), 0.0)
        return second / b - first / a + least / (a * b), second - first, b * second - a * first


class Logistic(NamedTuple):
    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        odds = exp(0.0 - absolute(score))
        likelier = 1.0 / (1.0 + odds)
        slope = where(score > 0.0, (1.0 - y) - odds * likelier, odds * likelier - y)
        loss = maximum(score, 0.0) - y * score + log(1.0 + odds)
        return loss, slope, maximum(odds * likelier * likelier, LEAST_CURVATURE)


class Softmax(NamedTuple):
    """One class's part. As in XGBoost the curvature is doubled, since all classes step at once."""

    label: float
    normalisers: Array  # per row, the log of the summed exp(score)

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        surprise, is_it = load(self.normalisers, row) - score, where(absolute(y - self.label) < 0.5, 1.0, 0.0)
        p = exp(0.0 - surprise)
        return is_it * surprise, p - is_it, maximum(2.0 * p * (1.0 - p), LEAST_CURVATURE)


class Given(NamedTuple):
    """Derivatives from the user's function."""

    slopes: Array
    curvatures: Array

    @step
    def at(self, row: int, score: Lanes, y: Lanes) -> Terms:
        return splat(0.0), load(self.slopes, row), load(self.curvatures, row)


class Rows(NamedTuple):
    """Arrays per row are padded to whole lanes."""

    n_rows: int
    y: Array
    weights: Array  # empty if all are 1
    pairs: Array  # float32: each row's weighted slope and curvature, divided by their units
    sums: Array  # (blocks, 3)

    @step
    def weights_at(self, row: int) -> Lanes:
        return load(self.weights, row) if len(self.weights) else where(lane_numbers() < self.n_rows - row, 1.0, 0.0)


class Draw(NamedTuple):
    """Which rows a tree sees. The others get no derivatives."""

    share: float
    seed: Seed
    first_row: int  # this process's, among all


@step
def _differentiate_block(block: int, loss: Any, scores: Array, rows: Rows, draw: Draw, units: Any) -> None:
    losses, slopes, curvatures, drawn = splat(0.0), splat(0.0), splat(0.0), stack_array(LANES, np.float64)
    for row in range(block * BLOCK, min(rows.n_rows, (block + 1) * BLOCK), LANES):
        (value, slope, curvature), weight = loss.at(row, load(scores, row), load(rows.y, row)), rows.weights_at(row)
        losses += value * weight
        if draw.share < 1:
            for lane in range(LANES):
                drawn[lane] = draw_share(draw.seed, draw.first_row + row + lane) < draw.share
            weight *= load(drawn, 0)
        slope, curvature = slope * weight, curvature * weight
        slopes, curvatures = slopes + absolute(slope), curvatures + curvature
        store_pairs(rows.pairs, 2 * row, slope * (1.0 / units[0]), curvature * (1.0 / units[1]))
    rows.sums[block, LOSS], rows.sums[block, SLOPE], rows.sums[block, CURVATURE] = (
        _total(losses),
        _total(slopes),
        _total(curvatures),
    )


@step
def _differentiate(
    shard: int, worker: int, n_shards: int, loss: Any, scores: Array, rows: Rows, draw: Draw, units: Any
) -> None:
    for block in range(shard, len(rows.sums), n_shards):
        _differentiate_block(block, loss, scores, rows, draw, units)


@step
def _total(values: Lanes) -> float:
    return last(running_sum(values))


@kernel
def differentiate(team: Team, loss: Any, scores: Array, rows: Rows, draw: Draw, units: tuple[float, float]) -> None:
    parallel_for(team, team.n_threads, _differentiate, (team.n_threads, loss, scores, rows, draw, units))


@step
def _normalise(block: int, worker: int, scores: Array, rows: Rows, out: Array) -> None:
    losses = splat(0.0)
    for row in range(block * BLOCK, min(rows.n_rows, (block + 1) * BLOCK), LANES):
        top, total, own, y = splat(-np.inf), splat(0.0), splat(0.0), load(rows.y, row)
        for k in range(len(scores)):
            top, own = maximum(load(scores, (k, row)), top), where(y >= k, load(scores, (k, row)), own)
        for k in range(len(scores)):
            total += exp(load(scores, (k, row)) - top)
        store(out, row, top + log(total))
        losses += (load(out, row) - own) * rows.weights_at(row)
    rows.sums[block, LOSS] = _total(losses)


@kernel
def normalise(team: Team, scores: Array, rows: Rows, out: Array) -> None:
    """Write `Softmax.normalisers` for (classes, rows) scores, and sum the loss."""
    parallel_for(team, len(rows.sums), _normalise, (scores, rows, out))


@step
def _add_leaves(shard: int, worker: int, n_shards: int, leaves: Array, values: Array, scores: Array) -> None:
    for first in range(shard * BLOCK, len(leaves), n_shards * BLOCK):
        for row in range(first, min(len(leaves), first + BLOCK)):
            scores[row] += values[leaves[row]]


@kernel
def add_leaves(team: Team, leaves: Array, values: Array, scores: Array) -> None:
    parallel_for(team, team.n_threads, _add_leaves, (team.n_threads, leaves, values, scores))
