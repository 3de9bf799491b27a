"""The objectives for numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting import losses
from ....kernels.jit import Array
from ...measures import weighted_quantile, weighted_quantiles
from ..scores import Scores
from .base import Objective, check_domain, mean_by_column
from .classification import Logistic

MOST_SLOPES = 30  # in a typical residual, for which Huber's loss still learns at the usual settings


def _quantile_by_column(y: Array, weights: Array, levels: Array, communicator: Communicator) -> Array:
    """One y may serve all levels."""
    y, weights = communicator.allgather_rows(y), communicator.allgather_rows(weights)
    columns = np.broadcast_to(y.T, (len(levels), len(y)))
    return np.array([weighted_quantile(column, weights, level) for column, level in zip(columns, levels, strict=True)])


class SquaredError(Objective):
    name = "squared_error"
    are_hessians_one = True

    def loss(self) -> Any:
        return losses.SquaredLoss()


class Huber(Objective):
    name = "huber"
    fits_mean = False

    def __init__(self, width: int, huber_slope: float) -> None:
        super().__init__(width)
        self.slope = float(huber_slope)

    def loss(self) -> Any:
        return losses.HuberLoss(self.slope, 0.0)

    def scale_warning(self, residuals: Array) -> str | None:
        if (distance := np.median(np.abs(residuals))) <= MOST_SLOPES * self.slope:
            return None
        return (
            f"huber_slope={self.slope:g} is in the unit of y, which typically lies {distance:.3g} from the start, "
            "so the trees learn little; set it to the size of an ordinary error"
        )

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return _quantile_by_column(y, weights, np.full(self.width, 0.5), communicator)


class PseudoHuber(Huber):
    name = "pseudo_huber"

    def loss(self) -> Any:
        return losses.PseudoHuberLoss(self.slope, False)


class SquaredLogError(Objective):
    name = "squared_log_error"
    fits_mean = False

    def loss(self) -> Any:
        return losses.SquaredLogLoss(0.0, 1.0)

    def hessian_scale(self, mean: float) -> float:
        return (1 + mean) ** -2

    def check_targets(self, y: Array) -> None:
        check_domain(y, y > -1, "loss='squared_log_error' needs targets above -1")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return np.expm1(mean_by_column(np.log1p(y), weights, communicator))


class CrossEntropy(Logistic):
    """The logistic loss for targets that are fractions."""

    name = "cross_entropy"
    link = "sigmoid"

    def __init__(self, width: int) -> None:
        super().__init__(width)

    def check_targets(self, y: Array) -> None:
        check_domain(y, (y >= 0) & (y <= 1), "loss='cross_entropy' needs targets from 0 to 1")


class Quantile(Objective):
    """The pinball loss, of one level for each target, or of ascending levels for one target."""

    name = "quantile"
    fits_mean = False
    are_hessians_one = True
    factor = 1.0

    def __init__(self, width: int, quantile_alpha: Any = 0.5) -> None:
        self.levels = np.array(quantile_alpha, np.float64, ndmin=1)
        if len(self.levels) > 1:
            if width > 1:
                raise ValueError("a list in quantile_alpha is not supported with several targets")
            self.link, self.prefers_vector_leaves = "sorted", True
        self.levels = self.levels.repeat(width)
        super().__init__(len(self.levels))
        self.leaf_values = self._quantiles

    def loss(self) -> Any:
        return losses.QuantileLoss(self.levels, self.factor)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return _quantile_by_column(y, weights, self.levels, communicator)

    def _quantiles(self, residuals: Array, weights: Array | None, columns: slice) -> Array:
        return weighted_quantiles(residuals, weights, self.levels[columns])

    def directions(self, normals: Array) -> Array:
        """Quantiles of one target move together: by a shift, and by a change of spread."""
        if self.link == "sorted":
            normals = (normals[:, :1] + normals[:, 1:2] * (2 * self.levels - 1)) / np.sqrt(
                self.levels * (1 - self.levels)
            )
        return super().directions(normals)


class AbsoluteError(Quantile):
    name = "absolute_error"
    factor = 2.0

    def __init__(self, width: int) -> None:
        super().__init__(width)


class RelativeError(AbsoluteError):
    name = "mape"

    def __init__(self, width: int) -> None:
        if width > 1:
            raise ValueError("loss='mape' is not supported with several targets")
        super().__init__(width)

    def loss(self) -> Any:
        return losses.RelativeLoss()

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return super().best_scores(y, weights / np.abs(y).clip(1), communicator)

    def leaf_weights(self, scores: Scores) -> Array:
        return (1.0 if scores.weights is None else scores.weights) / np.abs(scores.target.values).clip(1)


class Poisson(Objective):
    name = "poisson"
    link = "exp"
    power = 1.0  # of the mean, to which the variance is proportional
    max_delta_step = 2.0  # Newton's step on an exponential can overshoot without limit.

    def loss(self) -> Any:
        return losses.PoissonLoss()

    def hessian_scale(self, mean: float) -> float:
        return mean ** (2 - self.power)

    def check_targets(self, y: Array) -> None:
        check_domain(y, y >= 0, f"loss={self.name!r} needs targets of at least 0")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        means = mean_by_column(y, weights, communicator)
        if means.min() <= 0:
            raise ValueError(f"loss={self.name!r} needs some positive target, but y is 0 in every row")
        return np.array([*map(math.log, means)])

    def score_of(self, prediction: float) -> float:
        if prediction <= 0:
            raise ValueError(f"with loss={self.name!r}, base_score must be above 0, but is {prediction}")
        return math.log(prediction)


class Gamma(Poisson):
    name = "gamma"
    power = 2.0

    def loss(self) -> Any:
        return losses.GammaLoss()

    def check_targets(self, y: Array) -> None:
        check_domain(y, y > 0, "loss='gamma' needs targets above 0")


class Tweedie(Poisson):
    name = "tweedie"

    def __init__(self, width: int, tweedie_variance_power: float) -> None:
        super().__init__(width)
        self.power = float(tweedie_variance_power)

    def loss(self) -> Any:
        return losses.TweedieLoss(self.power)


# Each takes the number of targets, and then the estimator's parameters that its signature names.
REGRESSION: dict[str, Any] = {kind.name: kind for kind in (SquaredError, AbsoluteError, Huber, PseudoHuber, Quantile)}
REGRESSION |= {kind.name: kind for kind in (Poisson, Gamma, Tweedie, RelativeError, SquaredLogError, CrossEntropy)}
