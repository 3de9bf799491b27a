"""The objectives for classes and for labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting import losses
from ....kernels.boosting.gradients import Schedule
from ....kernels.boosting.metrics import MeanSoftmaxLoss
from ....kernels.jit import Array
from ...examples import Target
from ..scores import Measure, Scores
from .base import Gradients, Objective, check_domain, mean_by_column

LEAST_SHARE = 1e-15  # of a class, at the start
# The log losses' hessians vanish for confident rows. A tree whose values stay below this cannot overshoot by much.
OVERSHOOT_THRESHOLD = 0.5


class Logistic(Objective):
    """The logistic loss, for two classes or for several labels."""

    name = link = "logistic"
    overshoot_threshold = OVERSHOOT_THRESHOLD

    def __init__(self, width: int = 1, scale_pos_weight: float = 1.0) -> None:
        super().__init__(width)
        self.scale_pos_weight = float(scale_pos_weight)

    def loss(self) -> Any:
        return losses.LogisticLoss()

    def check_targets(self, y: Array) -> None:
        if y.ndim == 2:
            check_domain(y, (y == 0) | (y == 1), "boosting several labels needs each to be 0 or 1")

    def weigh(self, target: Target) -> Target:
        return _weigh_second_class(target, self.scale_pos_weight)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        shares = mean_by_column(y, weights, communicator).clip(LEAST_SHARE, 1 - LEAST_SHARE)
        return np.array([*map(self.score_of, shares)])

    def score_of(self, prediction: float) -> float:
        if not 0 < prediction < 1:
            raise ValueError(
                f"with loss={self.name!r}, base_score must be a probability between 0 and 1, but is {prediction}"
            )
        share = min(max(prediction, LEAST_SHARE), 1 - LEAST_SHARE)
        return math.log(share / (1 - share))


class Softmax(Objective):
    name = link = "softmax"
    overshoot_threshold = OVERSHOOT_THRESHOLD

    def __init__(self, width: int, scale_pos_weight: float = 1.0) -> None:
        super().__init__(width)
        self.scale_pos_weight = float(scale_pos_weight)

    def weigh(self, target: Target) -> Target:
        return _weigh_second_class(target, self.scale_pos_weight)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        totals = communicator.allreduce_sum(np.bincount(y, weights, self.width).astype(np.float64))
        return np.log(np.maximum(totals / totals.sum(), LEAST_SHARE))

    def measure(self, scores: Scores) -> Measure:
        return scores.mean_of(MeanSoftmaxLoss(np.empty(scores.n_padded)))

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        normalisers = np.empty(scores.n_padded)
        refresh = scores.mean_of(MeanSoftmaxLoss(normalisers))
        return Gradients(
            losses.SoftmaxLoss(normalisers), refresh, joint_loss=losses.JointSoftmaxLoss(normalisers), bound=1
        )

    def directions(self, normals: Array) -> Array:
        """Softmax ignores a step that all classes share."""
        return super().directions(normals - normals.mean(axis=1, keepdims=True)) * math.sqrt(self.width / 2)


def _weigh_second_class(target: Target, factor: float) -> Target:
    if factor == 1:
        return target
    factors = np.where(target.values == 1, factor, 1.0)
    return target._replace(weights=factors if target.weights is None else factors * target.weights)


def class_objective(target: Target, name: str = "log_loss", scale_pos_weight: float = 1.0) -> Objective:
    """ "log_loss" is the logistic loss for two classes and for labels, and else softmax."""
    if scale_pos_weight != 1 and target.n_classes != 2:
        raise ValueError("scale_pos_weight is for one target of two classes; use class_weight or sample_weight")
    if target.n_outputs > 1 and name == "softmax":
        raise ValueError("loss='softmax' is not supported with several labels")
    if target.n_outputs > 1 or (target.n_classes == 2 and name != "softmax"):
        return Logistic(target.n_outputs, scale_pos_weight)
    if name == "logistic":
        raise ValueError(f"loss='logistic' needs two classes, but y has {target.n_classes}; use 'softmax'")
    return Softmax(target.n_classes, scale_pos_weight)
