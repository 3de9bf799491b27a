"""A round's number and sample, the rows with their raw scores, and the gradients and hessians there."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, inline, parallel_for, stack_array, step, uint64
from ..jit.simd import LANES, Vector, lane_numbers, largest, load, splat, store_pairs, where
from ..random import Seed, draw_bits, draw_share
from ..vector_math import absolute, maximum, sum_lanes

ROUND = np.dtype(
    [
        ("number", np.int64),  # from 0, and counting the rounds of a model that is continued
        ("learning_rate", np.float64),
    ]
)


class RowSample(NamedTuple):
    """Which rows a tree sees. The others get a gradient and a hessian of 0."""

    share: float
    seed: Seed
    numbers: Array  # the rows' among those of all processes, in whole vectors; empty if there are no others

    @inline
    def draw(self, row: int) -> float:
        return draw_share(self.seed, self.numbers[row] if len(self.numbers) else row)

    @inline
    def are_drawn(self, row: int) -> Vector:
        """1 or 0 for each of eight rows."""
        is_drawn = stack_array(LANES, np.float64)
        for lane in range(LANES):
            is_drawn[lane] = self.draw(row + lane) < self.share
        return load(is_drawn, 0)


class Schedule(NamedTuple):
    """Every draw follows from the seed and the round's number, so a fit that is resumed draws as a whole one does."""

    now: Array  # one ROUND record
    seed: Seed
    share: float  # of the rows, in a uniform sample
    frequency: int  # the rounds that share a sample
    numbers: Array

    @inline
    def seed_of(self, number: int, column: int) -> Seed:
        return draw_bits(draw_bits(self.seed, number), column)

    @inline
    def tree_seed(self, column: int) -> Seed:
        return self.seed_of(self.now[0].number, column)

    @inline
    def sample(self) -> RowSample:
        number = self.now[0].number
        return RowSample(self.share, uint64(~self.seed_of(number - number % self.frequency, 0)), self.numbers)


# Rows are summed in blocks of this fixed size, so that sums do not depend on the threads. Blocks are dealt to the
# threads in turn, here and in growing, so each keeps its own rows, and sorted rows load all alike.
SUM_BLOCK = 4096
UNIT_RANGE = 1e15  # Derivatives are float32, so a sum further than this from its unit gets a new one.
LEAST_UNIT_EXPONENT = -900  # Derivatives far below this power of two count as zero.
LARGEST_SUM = 1e250

SUMS = ("loss", "gradients", "hessians", "squares")  # The gradients are summed without signs, and then their squares.
PEAKS = ("top_gradient", "top_hessian")  # The largest gradient is taken without its sign too.
SMALL_TERMS = ("n_lost", "n_near", "lost_hessians")  # see `precision`
TOTALS = np.dtype(
    [
        *((name, np.float64) for name in (*SUMS, *PEAKS, *SMALL_TERMS)),
        # Powers of two that keep gradients and hessians within float32's range. All but the loss is in these units.
        ("gradient_unit", np.float64),
        ("hessian_unit", np.float64),
        ("are_joined", np.int64),  # Python has just combined the totals of all processes.
        ("has_overflowed", np.int64),
    ]
)


class ScoredRows(NamedTuple):
    """The arrays are padded to whole vectors."""

    n_rows: int
    scores: Array  # (columns, rows), with a column for each class, target or quantile
    ys: Array  # (targets, rows)
    weights: Array  # (rows,); empty if all are 1
    total_weight: float  # over all processes

    @inline
    def y_at(self, column: int, row: int) -> Vector:
        return load(self.ys, (min(column, len(self.ys) - 1), row))

    @inline
    def weights_at(self, row: int) -> Vector:
        return load(self.weights, row) if len(self.weights) else where(lane_numbers() < self.n_rows - row, 1.0, 0.0)

    @inline
    def vectors_of(self, block: int) -> Any:
        """The first row of each vector of a block."""
        return range(block * SUM_BLOCK, min(self.n_rows, (block + 1) * SUM_BLOCK), LANES)


class Derivatives(NamedTuple):
    grad_hess: Array  # (2 × rows,) float32: each row's weighted gradient and hessian, divided by their units
    by_block: Array  # (blocks,) TOTALS
    totals: Array  # (trees of a round,) TOTALS
    is_distributed: bool

    @inline
    def add_up(self, totals: Record) -> None:
        totals.loss = totals.gradients = totals.hessians = totals.squares = 0.0
        totals.top_gradient = totals.top_hessian = 0.0
        for block in self.by_block:
            totals.loss += block.loss
            totals.gradients += block.gradients
            totals.hessians += block.hessians
            totals.squares += block.squares
            totals.top_gradient = max(totals.top_gradient, block.top_gradient)
            totals.top_hessian = max(totals.top_hessian, block.top_hessian)


@inline
def _differentiate_block(
    block: int, column: int, loss: Any, rows: ScoredRows, sample: RowSample, out: Derivatives
) -> None:
    per_gradient, per_hessian = 1.0 / out.totals[column].gradient_unit, 1.0 / out.totals[column].hessian_unit
    sum_losses = sum_gradients = sum_hessians = sum_squares = splat(0.0)
    top_gradient = top_hessian = splat(0.0)
    for row in rows.vectors_of(block):
        value, gradient, hessian = loss.at(column, row, load(rows.scores, (column, row)), rows.y_at(column, row))
        weight = rows.weights_at(row)
        sum_losses += value * weight
        if sample.share < 1:
            weight *= sample.are_drawn(row)
        gradient *= weight
        hessian *= weight
        sum_gradients += absolute(gradient)
        sum_hessians += hessian
        top_gradient, top_hessian = maximum(absolute(gradient), top_gradient), maximum(hessian, top_hessian)
        gradient *= per_gradient
        sum_squares += gradient * gradient
        store_pairs(out.grad_hess, 2 * row, gradient, hessian * per_hessian)
    sums = out.by_block[block]
    sums.loss, sums.squares = sum_lanes(sum_losses), sum_lanes(sum_squares)
    sums.gradients, sums.hessians = sum_lanes(sum_gradients), sum_lanes(sum_hessians)
    sums.top_gradient, sums.top_hessian = largest(top_gradient) * per_gradient, largest(top_hessian) * per_hessian


@inline
def _differentiate_shard(
    shard: int,
    worker: int,
    n_shards: int,
    column: int,
    loss: Any,
    rows: ScoredRows,
    sample: RowSample,
    out: Derivatives,
) -> None:
    for block in range(shard, len(out.by_block), n_shards):
        _differentiate_block(block, column, loss, rows, sample, out)


@inline
def _unit_for(total: float) -> float:
    return math.ldexp(1.0, max(LEAST_UNIT_EXPONENT, math.frexp(total)[1]))


@inline
def _is_in_range(total: float) -> bool:
    return total == 0 or 1 / UNIT_RANGE < total < UNIT_RANGE


@inline
def _settle_units(totals: Record) -> bool:
    """Put the sums in their units. If those do not suit them, choose others and return False."""
    gradient_unit, hessian_unit = _unit_for(totals.gradients), _unit_for(totals.hessians)
    totals.gradients /= totals.gradient_unit
    totals.hessians /= totals.hessian_unit
    are_same = gradient_unit == totals.gradient_unit and hessian_unit == totals.hessian_unit
    if are_same or (_is_in_range(totals.gradients) and _is_in_range(totals.hessians)):
        return True
    totals.gradient_unit, totals.hessian_unit = gradient_unit, hessian_unit
    return False


@step
def differentiate(
    column: int, threads: Threads, loss: Any, rows: ScoredRows, schedule: Schedule, out: Derivatives, mean_loss: Array
) -> bool:
    """Write a column's derivatives and their totals.

    It pauses on an overflow, and in a distributed fit for the totals to be joined.
    """
    totals, n_shards = out.totals[column], threads.n_threads
    while True:
        if not totals.are_joined:
            parallel_for(
                threads, n_shards, _differentiate_shard, (n_shards, column, loss, rows, schedule.sample(), out)
            )
            out.add_up(totals)
            if out.is_distributed:
                return True
        totals.are_joined = 0
        if not abs(totals.loss) + totals.gradients + totals.hessians < LARGEST_SUM:
            totals.has_overflowed = 1
            return True
        if _settle_units(totals):
            mean_loss[0] = totals.loss / rows.total_weight
            return False
