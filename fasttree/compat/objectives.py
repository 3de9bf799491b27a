"""The originals' variants of our objectives."""

from __future__ import annotations

from typing import Any

from ..builders.boosting.objectives.base import Objective
from ..builders.boosting.objectives.regression import Huber, PseudoHuber, RelativeError, SquaredLogError
from ..builders.boosting.objectives.survival import AcceleratedFailure, Cox
from ..kernels.boosting import losses

LEAST_TWEEDIE_POWER = 1 + 1e-6  # The originals also take 1, where our deviance divides by 0.


class LightGBMHuber(Huber):
    are_hessians_one = True
    best_scores = Objective.best_scores

    def loss(self) -> Any:
        return losses.HuberLoss(self.slopes, 1.0)


class LightGBMRelativeError(RelativeError):
    """A target below 1 counts as 1."""

    adapted_to = Objective.adapted_to


class XGBoostPseudoHuber(PseudoHuber):
    def loss(self) -> Any:
        return losses.PseudoHuberLoss(self.slopes, True)


class XGBoostSquaredLog(SquaredLogError):
    def loss(self) -> Any:
        return losses.SquaredLogLoss(True)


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
