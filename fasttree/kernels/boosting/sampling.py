"""Sampling rows for a tree: by the size of their gradients, and setting the sample apart so that the rest is skipped.

Gradient-based sampling is that of Ibragimov and Gusev (2019). A row is drawn with the chance min(1, size / limit), and
its gradient and hessian are divided by that chance, so every sum keeps its expected value. In GOSS (Ke et al., 2017)
all rows below the limit have one chance.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..jit import Array, Threads, choose, float64, inline, int64, parallel_for, step, uint64
from .gradients import SUM_BLOCK, Derivatives, RowSample, Schedule
from .state import START, STOP, RowIndex
from .summing import GRADIENT, HESSIAN, Terms

# Sizes are counted by the exponent and the first three digits of their float32.
SIZE_SHIFT = 20
N_SIZE_CLASSES = 1 << (31 - SIZE_SHIFT)
FACTOR, LIMIT, SMALL_CHANCE = range(3)


class Sizes(NamedTuple):
    """A row's size is its gradient without the sign, plus its hessian times a factor; in GOSS, their product."""

    n_rows: int
    is_goss: bool
    settings: Array  # that FACTOR, the LIMIT, and in GOSS the SMALL_CHANCE
    counts: Array  # (threads, classes of sizes)

    @inline
    def of(self, grad_hess: Array, row: int) -> float:
        gradient, hessian = abs(float64(grad_hess[2 * row + GRADIENT])), float64(grad_hess[2 * row + HESSIAN])
        return math.sqrt(gradient * hessian) if self.is_goss else gradient + self.settings[FACTOR] * hessian

    @inline
    def chance(self, size: float) -> float:
        if self.is_goss:
            return choose(size >= self.settings[LIMIT], 1.0, self.settings[SMALL_CHANCE])
        return min(1.0, size / self.settings[LIMIT])


@inline
def _count_block(block: int, worker: int, sizes: Sizes, grad_hess: Array) -> None:
    for row in range(block * SUM_BLOCK, min(sizes.n_rows, (block + 1) * SUM_BLOCK)):
        bits = np.float32(sizes.of(grad_hess, row)).view(np.int32)
        sizes.counts[worker, (int64(bits) >> SIZE_SHIFT) & (N_SIZE_CLASSES - 1)] += 1


@step
def count_sizes(column: int, threads: Threads, sizes: Sizes, derivatives: Derivatives) -> None:
    """Add the rows of each class of sizes to `sizes.counts`."""
    parallel_for(threads, len(derivatives.by_block), _count_block, (sizes, derivatives.grad_hess))


@inline
def _draw_block(block: int, worker: int, sizes: Sizes, sample: RowSample, derivatives: Derivatives) -> None:
    grad_hess = derivatives.grad_hess
    sum_gradients = sum_hessians = top_gradient = top_hessian = 0.0
    for row in range(block * SUM_BLOCK, min(sizes.n_rows, (block + 1) * SUM_BLOCK)):
        chance = sizes.chance(sizes.of(grad_hess, row))
        weight = choose(sample.draw(row) < chance, 1.0 / chance, 0.0)
        gradient, hessian = grad_hess[2 * row + GRADIENT] * weight, grad_hess[2 * row + HESSIAN] * weight
        grad_hess[2 * row + GRADIENT], grad_hess[2 * row + HESSIAN] = gradient, hessian
        sum_gradients += abs(gradient)
        sum_hessians += hessian
        top_gradient, top_hessian = max(top_gradient, abs(gradient)), max(top_hessian, hessian)
    sums = derivatives.by_block[block]
    sums.gradients, sums.hessians = sum_gradients, sum_hessians
    sums.top_gradient, sums.top_hessian = top_gradient, top_hessian


@step
def draw_by_size(column: int, threads: Threads, sizes: Sizes, schedule: Schedule, derivatives: Derivatives) -> None:
    """Rewrite the derivatives, and this process's totals of them."""
    sample = RowSample(1.0, uint64(~schedule.tree_seed(column)), schedule.numbers)
    parallel_for(threads, len(derivatives.by_block), _draw_block, (sizes, sample, derivatives))
    derivatives.add_up(derivatives.totals[column])


@inline
def _deal_shard(shard: int, worker: int, terms: Terms, rows: RowIndex) -> None:
    n_shards, indices = rows.n_sampled_shards, rows.indices[0]
    keeps_others = len(rows.spans) > n_shards
    sampled, others = rows.spans[shard, 0], rows.spans[n_shards * keeps_others + shard, 0]
    left, right = sampled[START], others[STOP] - 1
    for first in range(shard * SUM_BLOCK, len(indices), n_shards * SUM_BLOCK):
        for row in range(first, min(len(indices), first + SUM_BLOCK)):
            is_sampled = int64(terms.is_present(row))
            indices[left] = row  # A row is written to both ends and kept at one.
            if keeps_others:
                indices[right] = row
            left += is_sampled
            right -= 1 - is_sampled
    sampled[STOP] = left
    if keeps_others:
        others[START] = left


@step
def deal_sample(column: int, threads: Threads, terms: Terms, rows: RowIndex) -> None:
    """Part each shard of the root's rows into those that have a gradient or a hessian, and the others."""
    parallel_for(threads, rows.n_sampled_shards, _deal_shard, (terms, rows))
