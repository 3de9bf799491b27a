"""One tree for all columns of scores (Iosipoi and Vakhrushev, 2022).

The tree is grown for a step along one random direction among the columns, which has one gradient and one hessian per
row. Each leaf then takes Newton's step in every column.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, Threads, add_pair, inline, int64, kernel, parallel_for
from ..jit.simd import LANES, Vector, load, splat, store, where
from ..vector_math import absolute, exp, maximum
from .gradients import SUM_BLOCK, RowSample, TrainingRows
from .losses import MIN_HESSIAN, GivenDerivatives, QuantileLoss
from .summing import GRADIENT, HESSIAN


class SoftmaxColumns(NamedTuple):
    """The hessian is |p − y|. That is at least p(1 − p), and keeps every step within 1."""

    scores: Array  # (classes, rows)
    normalisers: Array

    @inline
    def at(self, k: int, row: int, y: Vector) -> tuple[Vector, Vector]:
        p = exp(load(self.scores, (k, row)) - load(self.normalisers, row))
        gradient = p - where(absolute(y - k) < 0.5, 1.0, 0.0)
        return gradient, maximum(absolute(gradient), MIN_HESSIAN)


class TargetColumns(NamedTuple):
    """One loss for several targets. Both arrays are (targets, rows)."""

    loss: Any
    scores: Array
    ys: Array

    @inline
    def at(self, k: int, row: int, y: Vector) -> tuple[Vector, Vector]:
        _, gradient, hessian = self.loss.at(row, load(self.scores, (k, row)), load(self.ys, (k, row)))
        return gradient, hessian


class QuantileColumns(NamedTuple):
    levels: Array
    scores: Array  # (levels, rows)

    @inline
    def at(self, k: int, row: int, y: Vector) -> tuple[Vector, Vector]:
        _, gradient, hessian = QuantileLoss(self.levels[k], 1.0).at(row, load(self.scores, (k, row)), y)
        return gradient, hessian


class GivenColumns(NamedTuple):
    """Both arrays are (columns, rows)."""

    gradients: Array
    hessians: Array

    @inline
    def at(self, k: int, row: int, y: Vector) -> tuple[Vector, Vector]:
        return load(self.gradients, (k, row)), load(self.hessians, (k, row))


class Projection(NamedTuple):
    direction: Array  # (columns,)
    along: GivenDerivatives  # the rows' derivatives along the direction
    weighted: GivenColumns  # those of each column, times the rows' weights; 0 outside the sample


@inline
def _project_block(block: int, worker: int, loss: Any, rows: TrainingRows, sample: RowSample, out: Projection) -> None:
    for row in range(block * SUM_BLOCK, min(rows.n_rows, (block + 1) * SUM_BLOCK), LANES):
        y, weight = load(rows.y, row), rows.weights_at(row)
        if sample.share < 1:
            weight *= sample.are_drawn(row)
        along_gradient = along_hessian = splat(0.0)
        for k in range(len(out.direction)):
            gradient, hessian = loss.at(k, row, y)
            along_gradient += gradient * out.direction[k]
            along_hessian += hessian * (out.direction[k] * out.direction[k])
            store(out.weighted.gradients, (k, row), gradient * weight)
            store(out.weighted.hessians, (k, row), hessian * weight)
        store(out.along.gradients, row, along_gradient)
        store(out.along.hessians, row, along_hessian)


@kernel
def project_gradients(threads: Threads, loss: Any, rows: TrainingRows, sample: RowSample, out: Projection) -> None:
    """Write `out.along` and `out.weighted`."""
    parallel_for(threads, len(rows.sums), _project_block, (loss, rows, sample, out))


@inline
def _sum_column(
    k: int, worker: int, weighted: GivenColumns, leaves: Array, nodes: Array, rounders: Array, sums: Array
) -> None:
    gradients, hessians, own = weighted.gradients[k], weighted.hessians[k], sums[k]
    for_gradient, for_hessian = rounders[k, GRADIENT], rounders[k, HESSIAN]
    for row in range(len(leaves)):
        gradient, hessian = gradients[row] + for_gradient - for_gradient, hessians[row] + for_hessian - for_hessian
        add_pair(own, 2 * int64(leaves[row]), gradient, hessian)
    for index in range(len(nodes) - 1, 0, -1):
        add_pair(own, 2 * nodes[index].parent, own[2 * index + GRADIENT], own[2 * index + HESSIAN])


@kernel
def sum_columns(
    threads: Threads, weighted: GivenColumns, leaves: Array, nodes: Array, rounders: Array, sums: Array
) -> None:
    """Add each node's G and H to the (columns, 2 × nodes) `sums`. They are exact, as those of histograms are."""
    parallel_for(threads, len(sums), _sum_column, (weighted, leaves, nodes, rounders, sums))
