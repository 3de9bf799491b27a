"""The passes over all rows in a round: gradients and hessians from the scores, and new scores from the leaves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Threads, inline, kernel, parallel_for, stack_array
from ..jit.simd import LANES, Vector, lane_numbers, largest, load, splat, store, store_pairs, where
from ..random import Seed, draw_share
from ..vector_math import absolute, exp, log, maximum, sum_lanes

# Rows are summed in blocks of this fixed size, so that sums do not depend on the threads. Blocks are dealt to the
# threads in turn, here and in growing, so each keeps its own rows, and sorted rows load all alike.
SUM_BLOCK = 4096
# Columns of `TrainingRows.sums`. Gradients are summed without signs, and their squares in their units.
LOSS_SUM, GRADIENT_SUM, HESSIAN_SUM, SQUARE_SUM = range(4)


class TrainingRows(NamedTuple):
    """The arrays of rows are padded to whole vectors."""

    n_rows: int
    y: Array  # (rows,)
    weights: Array  # (rows,); empty if all are 1
    grad_hess: Array  # (2 × rows,) float32: each row's weighted gradient and hessian, divided by their units
    sums: Array  # (blocks, 4)
    peaks: Array  # (blocks, 2): the largest gradient without its sign, and the largest hessian, in `grad_hess`

    @inline
    def weights_at(self, row: int) -> Vector:
        return load(self.weights, row) if len(self.weights) else where(lane_numbers() < self.n_rows - row, 1.0, 0.0)


class RowSample(NamedTuple):
    """Which rows a tree sees. The others get a gradient and a hessian of 0."""

    share: float
    seed: Seed
    first_row: int  # this process's, among all

    @inline
    def are_drawn(self, row: int) -> Vector:
        """1 or 0 for each of eight rows."""
        is_drawn = stack_array(LANES, np.float64)
        for lane in range(LANES):
            is_drawn[lane] = draw_share(self.seed, self.first_row + row + lane) < self.share
        return load(is_drawn, 0)


class Units(NamedTuple):
    """Powers of two that keep gradients and hessians within float32's range."""

    gradient: float
    hessian: float


@inline
def _differentiate_block(
    block: int, loss: Any, scores: Array, rows: TrainingRows, sample: RowSample, units: Units
) -> None:
    sum_losses = sum_gradients = sum_hessians = sum_squares = splat(0.0)
    top_gradient = top_hessian = splat(0.0)
    for row in range(block * SUM_BLOCK, min(rows.n_rows, (block + 1) * SUM_BLOCK), LANES):
        value, gradient, hessian = loss.at(row, load(scores, row), load(rows.y, row))
        weight = rows.weights_at(row)
        sum_losses += value * weight
        if sample.share < 1:
            weight *= sample.are_drawn(row)
        gradient *= weight
        hessian *= weight
        sum_gradients += absolute(gradient)
        sum_hessians += hessian
        top_gradient, top_hessian = maximum(absolute(gradient), top_gradient), maximum(hessian, top_hessian)
        gradient *= 1.0 / units.gradient
        sum_squares += gradient * gradient
        store_pairs(rows.grad_hess, 2 * row, gradient, hessian * (1.0 / units.hessian))
    rows.sums[block, LOSS_SUM] = sum_lanes(sum_losses)
    rows.sums[block, GRADIENT_SUM] = sum_lanes(sum_gradients)
    rows.sums[block, HESSIAN_SUM] = sum_lanes(sum_hessians)
    rows.sums[block, SQUARE_SUM] = sum_lanes(sum_squares)
    rows.peaks[block, 0] = largest(top_gradient) / units.gradient
    rows.peaks[block, 1] = largest(top_hessian) / units.hessian


@inline
def _differentiate_shard(
    shard: int,
    worker: int,
    n_shards: int,
    loss: Any,
    scores: Array,
    rows: TrainingRows,
    sample: RowSample,
    units: Units,
) -> None:
    for block in range(shard, len(rows.sums), n_shards):
        _differentiate_block(block, loss, scores, rows, sample, units)


@kernel
def compute_gradients(
    threads: Threads, loss: Any, scores: Array, rows: TrainingRows, sample: RowSample, units: Units
) -> None:
    """Write `rows.grad_hess` and `rows.sums`, given the (rows,) raw scores."""
    parallel_for(
        threads, threads.n_threads, _differentiate_shard, (threads.n_threads, loss, scores, rows, sample, units)
    )


@inline
def _normalise_block(block: int, worker: int, scores: Array, rows: TrainingRows, normalisers: Array) -> None:
    sum_losses = splat(0.0)
    for row in range(block * SUM_BLOCK, min(rows.n_rows, (block + 1) * SUM_BLOCK), LANES):
        y = load(rows.y, row)
        highest = splat(-np.inf)
        own_score = total = splat(0.0)
        for k in range(len(scores)):
            highest = maximum(load(scores, (k, row)), highest)
            own_score = where(y >= k, load(scores, (k, row)), own_score)
        for k in range(len(scores)):
            total += exp(load(scores, (k, row)) - highest)
        normaliser = highest + log(total)
        store(normalisers, row, normaliser)
        sum_losses += (normaliser - own_score) * rows.weights_at(row)
    rows.sums[block, LOSS_SUM] = sum_lanes(sum_losses)


@kernel
def normalise_softmax(threads: Threads, scores: Array, rows: TrainingRows, normalisers: Array) -> None:
    """Write `SoftmaxLoss.normalisers` for the (classes, rows) scores, and sum the loss."""
    parallel_for(threads, len(rows.sums), _normalise_block, (scores, rows, normalisers))


@inline
def _update_shard(shard: int, worker: int, n_shards: int, leaves: Array, values: Array, scores: Array) -> None:
    for first in range(shard * SUM_BLOCK, len(leaves), n_shards * SUM_BLOCK):
        for k in range(len(scores)):
            for row in range(first, min(len(leaves), first + SUM_BLOCK)):
                scores[k, row] += values[leaves[row], k]


@kernel
def update_scores(threads: Threads, leaves: Array, values: Array, scores: Array) -> None:
    """`scores += values[leaves].T`, for (rows,) leaves, (nodes, k) values and (k, rows) scores."""
    parallel_for(threads, threads.n_threads, _update_shard, (threads.n_threads, leaves, values, scores))
