"""Sampling rows for a tree: by the size of their gradients, and setting the sample apart so that the rest is skipped.

Gradient-based sampling is that of Ibragimov and Gusev (2019). A row is drawn with the chance min(1, size / limit), and
its gradient and hessian are divided by that chance, so every sum keeps its expected value.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, Threads, choose, inline, int64, kernel, parallel_for
from ..random import draw_share
from .gradients import GRADIENT_SUM, HESSIAN_SUM, SUM_BLOCK, RowSample, TrainingRows
from .state import START, STOP, RowIndex
from .summing import GRADIENT, HESSIAN, Terms

# Sizes are counted by the exponent and the first three digits of their float32.
SIZE_SHIFT = 20
N_SIZE_CLASSES = 1 << (31 - SIZE_SHIFT)


@inline
def _size_of(grad_hess: Array, row: int, per_hessian: float) -> float:
    return abs(grad_hess[2 * row + GRADIENT]) + per_hessian * grad_hess[2 * row + HESSIAN]


@inline
def _count_block(block: int, worker: int, rows: TrainingRows, per_hessian: float, counts: Array) -> None:
    for row in range(block * SUM_BLOCK, min(rows.n_rows, (block + 1) * SUM_BLOCK)):
        bits = np.float32(_size_of(rows.grad_hess, row, per_hessian)).view(np.int32)
        counts[worker, (int64(bits) >> SIZE_SHIFT) & (N_SIZE_CLASSES - 1)] += 1


@kernel
def count_sizes(threads: Threads, rows: TrainingRows, per_hessian: float, counts: Array) -> None:
    """Add the rows of each class of sizes to the (threads, classes) `counts`."""
    parallel_for(threads, len(rows.sums), _count_block, (rows, per_hessian, counts))


@inline
def _draw_block(
    block: int, worker: int, rows: TrainingRows, per_hessian: float, limit: float, sample: RowSample
) -> None:
    sum_gradients = sum_hessians = top_gradient = top_hessian = 0.0
    for row in range(block * SUM_BLOCK, min(rows.n_rows, (block + 1) * SUM_BLOCK)):
        chance = min(1.0, _size_of(rows.grad_hess, row, per_hessian) / limit)
        weight = choose(draw_share(sample.seed, sample.first_row + row) < chance, 1.0 / chance, 0.0)
        gradient, hessian = rows.grad_hess[2 * row + GRADIENT] * weight, rows.grad_hess[2 * row + HESSIAN] * weight
        rows.grad_hess[2 * row + GRADIENT], rows.grad_hess[2 * row + HESSIAN] = gradient, hessian
        sum_gradients += abs(gradient)
        sum_hessians += hessian
        top_gradient, top_hessian = max(top_gradient, abs(gradient)), max(top_hessian, hessian)
    rows.sums[block, GRADIENT_SUM], rows.sums[block, HESSIAN_SUM] = sum_gradients, sum_hessians
    rows.peaks[block, GRADIENT], rows.peaks[block, HESSIAN] = top_gradient, top_hessian


@kernel
def draw_by_size(threads: Threads, rows: TrainingRows, per_hessian: float, limit: float, sample: RowSample) -> None:
    """Rewrite `rows.grad_hess`, and its peaks and sums, the latter in its own units."""
    parallel_for(threads, len(rows.sums), _draw_block, (rows, per_hessian, limit, sample))


@inline
def _deal_shard(shard: int, worker: int, terms: Terms, rows: RowIndex) -> None:
    n_shards, indices = rows.n_sampled_shards, rows.indices[0]
    sampled, others = rows.spans[shard, 0], rows.spans[n_shards + shard, 0]
    left, right = sampled[START], others[STOP] - 1
    for first in range(shard * SUM_BLOCK, len(indices), n_shards * SUM_BLOCK):
        for row in range(first, min(len(indices), first + SUM_BLOCK)):
            is_sampled = int64(terms.presence(row))
            indices[left] = indices[right] = row  # A row is written to both ends and kept at one.
            left += is_sampled
            right -= 1 - is_sampled
    sampled[STOP] = others[START] = left


@kernel
def deal_sample(threads: Threads, terms: Terms, rows: RowIndex) -> None:
    """Part each shard of the root's rows into those that have a gradient or a hessian, and the others."""
    parallel_for(threads, rows.n_sampled_shards, _deal_shard, (terms, rows))
