"""One tree for all columns of scores (Iosipoi and Vakhrushev, 2022).

The tree is grown for a step along one random direction among the columns, which has one gradient and one hessian per
row. Each leaf then takes Newton's step in every column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, Threads, add_pair, inline, int64, parallel_for, step
from ..jit.simd import load, splat, store
from .gradients import SUM_BLOCK, RowSample, Schedule, ScoredRows
from .losses import GivenDerivatives
from .scoring import Penalties
from .summing import GRADIENT, HESSIAN, WHOLE

BLOCK_ROUNDS = 128  # The directions of so many rounds are drawn at once.


class Projection(NamedTuple):
    directions: Array  # (BLOCK_ROUNDS, columns)
    along: GivenDerivatives  # the rows' derivatives along the round's direction
    weighted: GivenDerivatives  # those of each column, times the rows' weights; 0 outside the sample


@inline
def _project_block(
    block: int, worker: int, loss: Any, rows: ScoredRows, sample: RowSample, direction: Array, out: Projection
) -> None:
    for row in rows.vectors_of(block):
        weight = rows.weights_at(row)
        if sample.share < 1:
            weight *= sample.are_drawn(row)
        along_gradient = along_hessian = splat(0.0)
        for k in range(len(direction)):
            _, gradient, hessian = loss.at(k, row, load(rows.scores, (k, row)), rows.y_at(k, row))
            along_gradient += gradient * direction[k]
            along_hessian += hessian * (direction[k] * direction[k])
            store(out.weighted.gradients, (k, row), gradient * weight)
            store(out.weighted.hessians, (k, row), hessian * weight)
        store(out.along.gradients, (0, row), along_gradient)
        store(out.along.hessians, (0, row), along_hessian)


@step
def project_gradients(
    index: int, threads: Threads, loss: Any, rows: ScoredRows, schedule: Schedule, out: Projection
) -> None:
    """Write `out.along` and `out.weighted`."""
    direction = out.directions[schedule.now[0].number % BLOCK_ROUNDS]
    n_blocks = -(-rows.n_rows // SUM_BLOCK)
    parallel_for(threads, n_blocks, _project_block, (loss, rows, schedule.sample(), direction, out))


class ColumnSums(NamedTuple):
    """Each node's G and H in each column. They are exact, as those of histograms are."""

    steps: Array  # (columns, 2): what gradients and hessians are rounded to multiples of
    sums: Array  # (columns, 2 × nodes)


@inline
def _sum_column(k: int, worker: int, weighted: GivenDerivatives, leaves: Array, nodes: Array, out: ColumnSums) -> None:
    gradients, hessians, own = weighted.gradients[k], weighted.hessians[k], out.sums[k]
    for_gradient, for_hessian = WHOLE * out.steps[k, GRADIENT], WHOLE * out.steps[k, HESSIAN]
    for i in range(2 * len(nodes)):
        own[i] = 0.0
    for row in range(len(leaves)):
        gradient, hessian = gradients[row] + for_gradient - for_gradient, hessians[row] + for_hessian - for_hessian
        add_pair(own, 2 * int64(leaves[row]), gradient, hessian)
    for index in range(len(nodes) - 1, 0, -1):
        add_pair(own, 2 * nodes[index].parent, own[2 * index + GRADIENT], own[2 * index + HESSIAN])


@step
def sum_columns(
    index: int,
    threads: Threads,
    weighted: GivenDerivatives,
    leaves: Array,
    counts: Array,
    nodes: Array,
    out: ColumnSums,
) -> None:
    parallel_for(threads, len(out.sums), _sum_column, (weighted, leaves, nodes[: counts[0].n_nodes], out))


@step
def set_vectors(index: int, columns: ColumnSums, penalties: Penalties, counts: Array, now: Array, out: Array) -> None:
    """Write Newton's steps, times the learning rate, to the (nodes, columns) `out`."""
    for k in range(len(columns.sums)):
        for node in range(counts[0].n_nodes):
            G, H = columns.sums[k, 2 * node + GRADIENT], columns.sums[k, 2 * node + HESSIAN]
            if penalties.reg_alpha:
                G = max(G - penalties.reg_alpha, 0.0) + min(G + penalties.reg_alpha, 0.0)
            value = -G / max(H + penalties.reg_lambda, columns.steps[k, HESSIAN])
            out[node, k] = now[0].learning_rate * min(max(value, -penalties.max_delta_step), penalties.max_delta_step)
