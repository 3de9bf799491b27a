"""What a round adds where one tree serves all columns. `kernels.boosting.vector_leaves` describes the method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...kernels.boosting.gradients import RowSample
from ...kernels.boosting.losses import GivenDerivatives
from ...kernels.boosting.vector_leaves import (
    GivenColumns,
    Projection,
    QuantileColumns,
    SoftmaxColumns,
    TargetColumns,
    project_gradients,
    sum_columns,
)
from ...kernels.jit import Array
from .grower import rounder_for
from .leaves import quantile_vectors
from .params import BoostingParams
from .scores import Derivatives, Scores


class VectorLeaves:
    def __init__(self, scores: Scores, params: BoostingParams) -> None:
        self.scores = scores
        self.params = params
        self.projection = Projection(
            direction=np.empty(len(scores.raw)),
            along=GivenDerivatives(*np.empty((2, scores.raw.shape[1]))),
            weighted=GivenColumns(*np.empty((2, *scores.raw.shape))),
        )

    def _draw_direction(self, seed: np.uint64) -> Array:
        loss = self.scores.loss
        direction = np.random.default_rng(seed).normal(size=loss.width)
        if loss.link == "softmax":
            direction -= direction.mean()  # Softmax ignores a step that all classes share.
            return direction / math.sqrt(2 * (direction @ direction) / loss.width)
        if loss.levels:  # Quantiles move together: by a shift, and by a change of spread.
            levels = np.array(loss.levels)
            direction = (direction[0] + direction[1] * (2 * levels - 1)) / np.sqrt(levels * (1 - levels))
        return direction / math.sqrt(direction @ direction)

    def _columns(self) -> Any:
        scores, loss = self.scores, self.scores.loss
        if loss.function:
            return GivenColumns(*scores.given)
        if loss.link == "softmax":
            return SoftmaxColumns(scores.raw, scores.normalisers)
        if loss.levels:
            return QuantileColumns(np.array(loss.levels), scores.raw)
        return TargetColumns(loss.terms, scores.raw, scores.ys)

    def differentiate(self, sample: RowSample, seed: np.uint64) -> Derivatives:
        """Make the scores' `grad_hess` hold the derivatives along a new direction."""
        scores = self.scores
        self.projection.direction[:] = self._draw_direction(seed)
        project_gradients(scores.threads, self._columns(), scores.rows, sample, self.projection)
        return scores.take_derivatives(self.projection.along, sample)

    def _rounders(self) -> Array:
        """(columns, 2), for gradients and hessians."""
        scores = self.scores
        if scores.loss.name == "softmax":
            return np.full((len(scores.raw), 2), rounder_for(scores.total_weight))
        totals = np.column_stack([np.abs(array).sum(axis=1) for array in self.projection.weighted])
        return np.vectorize(rounder_for)(scores.communicator.add(totals))

    def steps(self, nodes: Array, leaves: Array) -> Array:
        """(nodes, columns): the values before the learning rate."""
        scores, params = self.scores, self.params
        if scores.loss.refits_leaves:
            return quantile_vectors(nodes, leaves, scores).clip(-params.max_delta_step, params.max_delta_step)
        rounders = self._rounders()
        sums = np.zeros((len(scores.raw), 2 * len(nodes)))
        sum_columns(scores.threads, self.projection.weighted, leaves, nodes, rounders, sums)
        G, H = scores.communicator.add(sums).reshape(len(sums), len(nodes), 2).T
        if params.reg_alpha:
            G = np.sign(G) * np.maximum(np.abs(G) - params.reg_alpha / scores.weight_unit, 0)
        steps = -G / np.maximum(H + params.reg_lambda / scores.weight_unit, rounders[:, 1] * 2.0**-52)
        return steps.clip(-params.max_delta_step, params.max_delta_step)
