"""The originals' variants of our objectives and metrics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..builders.boosting.metrics import Metric, named_metric, pointwise_metric
from ..builders.boosting.objectives.base import Objective, mean_by_column
from ..builders.boosting.objectives.regression import Huber, PseudoHuber, RelativeError, SquaredLogError
from ..builders.boosting.objectives.survival import AcceleratedFailure, Cox
from ..data.communicator import Communicator
from ..estimators.boosting.translation import loss_settings
from ..kernels.boosting import losses
from ..kernels.jit import Array


class LightGBMHuber(Huber):
    are_hessians_one = True
    best_scores = Objective.best_scores

    def loss(self) -> Any:
        return losses.HuberLoss(self.slopes, 1.0)


class LightGBMRelativeError(RelativeError):
    """A target below 1 counts as 1."""

    adapted_to = Objective.adapted_to


def _newton_step(gradients: Array, hessians: Array, weights: Array, communicator: Communicator) -> Array:
    """XGBoost starts these losses one step from 0."""
    return -mean_by_column(gradients, weights, communicator) / mean_by_column(hessians, weights, communicator)


class XGBoostPseudoHuber(PseudoHuber):
    def loss(self) -> Any:
        return losses.PseudoHuberLoss(self.slopes, True)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        share = self.slopes[0] / np.hypot(self.slopes[0], y)
        return _newton_step(-y * share, share**3, weights, communicator)


class XGBoostSquaredLog(SquaredLogError):
    def loss(self) -> Any:
        return losses.SquaredLogLoss(True)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return _newton_step(-np.log1p(y), (1 + np.log1p(y)).clip(1e-6), weights, communicator)


def as_in_lightgbm(ours: Objective) -> Objective:
    if type(ours) is RelativeError:
        return LightGBMRelativeError(ours.width)
    return LightGBMHuber(ours.width, ours.slopes[0]) if type(ours) is Huber else ours


def as_in_xgboost(ours: Objective) -> Objective:
    if type(ours) is AcceleratedFailure:
        return AcceleratedFailure(ours.distribution, ours.scale, is_xgboosts=True)
    if type(ours) is Cox:
        return Cox("breslow")
    if type(ours) is PseudoHuber:
        return XGBoostPseudoHuber(ours.width, ours.slopes[0])
    return XGBoostSquaredLog(ours.width) if type(ours) is SquaredLogError else ours


def metric_like(name: str, task: str, parameters: dict[str, Any]) -> Metric:
    """One of ours, or one that only the originals have. A regressor's predictions may stand for probabilities."""
    power = parameters.get("tweedie_variance_power", 1.5)
    terms: dict[str, Callable[[Array, Array], Array]] = {
        "capped-mape": lambda p, y: np.abs(p - y) / np.abs(y).clip(1),
        "poisson": lambda p, y: p - y * np.log(p.clip(1e-10)),
        "gamma": lambda p, y: y / p.clip(1e-10) + np.log(p.clip(1e-10)),
        "tweedie": lambda p, y: p.clip(1e-10) ** (1 - power) * (p / (2 - power) - y / (1 - power)),
    }
    if name == "poisson-nloglik":
        return pointwise_metric(name, terms["poisson"], of_targets=np.vectorize(lambda y: math.lgamma(y + 1)))
    if task == "regressor":
        terms["error"] = lambda p, y: np.where(p > 0.5, 1 - y, y)
        name = "cross_entropy" if name == "logloss" else name
    return pointwise_metric(name, terms[name]) if name in terms else named_metric(name, **loss_settings(parameters))
