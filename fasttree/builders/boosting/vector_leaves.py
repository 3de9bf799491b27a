"""What a round adds where one tree serves all classes. `kernels.boosting.vector_leaves` describes the method."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.boosting.gradients import RowSample
from ...kernels.boosting.losses import GivenDerivatives
from ...kernels.boosting.vector_leaves import GivenColumns, Projection, SoftmaxColumns, project_gradients, sum_columns
from ...kernels.jit import Array
from .grower import rounder_for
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

    def differentiate(self, sample: RowSample, seed: np.uint64) -> Derivatives:
        """Make the scores' `grad_hess` hold the derivatives along a new direction."""
        scores, direction = self.scores, self.projection.direction
        direction[:] = np.random.default_rng(seed).normal(size=len(direction))
        loss: GivenColumns | SoftmaxColumns = GivenColumns(*scores.given)
        if not scores.loss.function:
            loss = SoftmaxColumns(scores.raw, scores.normalisers)
            direction -= direction.mean()  # Softmax ignores a step that all classes share.
        direction /= math.sqrt(2 * (direction @ direction) / len(direction))
        project_gradients(scores.threads, loss, scores.rows, sample, self.projection)
        return scores.take_derivatives(self.projection.along, sample)

    def _rounders(self) -> Array:
        scores = self.scores
        largest = np.ones(2)
        if scores.loss.function:
            largest = np.max(scores.communicator.gather(np.abs(scores.given).max(axis=(1, 2), initial=0)), axis=0)
        return np.array([rounder_for(bound * scores.total_weight) for bound in largest])

    def values(self, nodes: Array, leaves: Array) -> Array:
        """(nodes, columns): Newton's steps, times the learning rate."""
        scores, params, rounders = self.scores, self.params, self._rounders()
        sums = np.zeros((len(scores.raw), 2 * len(nodes)))
        sum_columns(scores.threads, self.projection.weighted, leaves, nodes, rounders, sums)
        G, H = scores.communicator.add(sums).reshape(len(sums), len(nodes), 2).T
        if params.reg_alpha:
            G = np.sign(G) * np.maximum(np.abs(G) - params.reg_alpha / scores.weight_unit, 0)
        steps = -G / np.maximum(H + params.reg_lambda / scores.weight_unit, rounders[1] * 2.0**-52)
        return params.learning_rate * steps.clip(-params.max_delta_step, params.max_delta_step)
