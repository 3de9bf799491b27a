"""The objectives for numbers."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting import losses
from ....kernels.jit import Array
from ...examples import Target
from ...measures import small_weight_scale, typical_size, weighted_quantile, weighted_quantiles
from ..scores import Scores
from .base import Objective, check_domain, mean_by_column
from .classification import Logistic

SLOPE_DEVIATIONS = 2.0  # 1.345 standard deviations of a normal distribution, in median absolute deviations
MOST_SLOPES = 30  # in a typical residual, for which Huber's loss still learns at the usual settings
MOST_LEAF_ROWS = 20  # that a quantile's leaf needs by default; a small table needs at most one row in so many
SMALL_SHARE = 0.01  # The targets at this quantile are small,
MOST_SMALL_FACTOR = 30  # and the default penalties follow a target at most so many times theirs.
LEAST_GAMMA_HESSIAN = 0.5


def _quantile_by_column(y: Array, weights: Array, levels: Array, communicator: Communicator) -> Array:
    """One y may serve all levels."""
    y, weights = communicator.allgather_rows(y), communicator.allgather_rows(weights)
    columns = np.broadcast_to(y.T, (len(levels), len(y)))
    return np.array([weighted_quantile(column, weights, level) for column, level in zip(columns, levels, strict=True)])


def usual_slopes(target: Target, communicator: Communicator) -> Array:
    """Huber's own choice for each column: 1.345 standard deviations, as estimated by the median absolute deviation."""
    y = target.values.reshape(len(target.values), target.n_values)
    y = communicator.allgather_rows(y if target.offsets is None else y - target.offsets[:, : y.shape[1]])
    weights = np.ones(len(y)) if target.weights is None else communicator.allgather_rows(target.weights)
    slopes = np.ones(y.shape[1])
    for k, column in enumerate(y.T):
        distances = np.abs(column - weighted_quantile(column, weights, 0.5))
        if (is_off := distances > 0).any():
            slopes[k] = SLOPE_DEVIATIONS * weighted_quantile(distances[is_off], weights[is_off], 0.5)
    return slopes


class SquaredError(Objective):
    name = "squared_error"
    are_hessians_one = True

    def loss(self) -> Any:
        return losses.SquaredLoss()


class Huber(Objective):
    name = "huber"
    fits_mean = False

    def __init__(self, width: int, huber_slope: Any) -> None:
        super().__init__(width)
        self.is_given = huber_slope is not None
        self.slopes = np.full(width, huber_slope or 1.0, np.float64)

    def adapted_to(self, target: Target, communicator: Communicator) -> Objective:
        adapted = copy.copy(self)
        adapted.slopes = self.slopes if self.is_given else usual_slopes(target, communicator)
        return adapted

    def records(self) -> dict[str, Any]:
        return {"huber_slope": self.slopes}

    def loss(self) -> Any:
        return losses.HuberLoss(self.slopes, 0.0)

    def scale_warning(self, residuals: Array) -> str | None:
        distance = np.median(np.abs(residuals))
        if not self.is_given or distance <= MOST_SLOPES * self.slopes[0]:
            return None
        return (
            f"huber_slope={self.slopes[0]:g} is in the unit of y, which typically lies {distance:.3g} from the start, "
            "so the trees learn little; leave it at None, or set it to the size of an ordinary error"
        )

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return _quantile_by_column(y, weights, np.full(self.width, 0.5), communicator)


class PseudoHuber(Huber):
    name = "pseudo_huber"

    def loss(self) -> Any:
        return losses.PseudoHuberLoss(self.slopes, False)


class SquaredLogError(Objective):
    name = "squared_log_error"
    bears_sampling = False
    fits_mean = False

    def loss(self) -> Any:
        return losses.SquaredLogLoss(False)

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        """That of the largest target, since a penalty in any larger unit would keep the trees from reaching it."""
        return (1 + max(communicator.allgather(float(target.values.max(initial=-0.5))))) ** -2

    def best_shift(self, residuals: Array, weights: Array, communicator: Communicator) -> Array:
        return _quantile_by_column(residuals, weights, np.full(self.width, 0.5), communicator)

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

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        """It is 1 for targets of 0 and 1, as under the logistic loss."""
        return min(typical_size(y, target.weights, communicator) for y in (target.values, 1 - target.values))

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

    def fewest_leaf_rows(self, target: Target, communicator: Communicator) -> float:
        """So many that one far target is not the leaf's quantile."""
        enough = math.floor(1 / max(1e-9, min(self.levels.min(), 1 - self.levels.max())) + 1e-9) + 1
        total = len(target.values) if target.weights is None else target.weights.sum()
        n_rows = sum(communicator.allgather(float(total))) / small_weight_scale(target.weights, communicator)
        return max(1, min(enough, MOST_LEAF_ROWS, round(n_rows) // MOST_LEAF_ROWS))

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
    """The absolute error over |y|. A target of 0 counts as the smallest other one."""

    name = "mape"
    least_size = 1.0

    def __init__(self, width: int) -> None:
        if width > 1:
            raise ValueError("loss='mape' is not supported with several targets")
        super().__init__(width)

    def adapted_to(self, target: Target, communicator: Communicator) -> Objective:
        sizes, adapted = np.abs(target.values), copy.copy(self)
        least = min(communicator.allgather(float(sizes[sizes > 0].min(initial=math.inf))))
        adapted.least_size = least if least < math.inf else 1.0
        return adapted

    def loss(self) -> Any:
        return losses.RelativeLoss(self.least_size)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return super().best_scores(y, weights / np.abs(y).clip(self.least_size), communicator)

    def best_shift(self, residuals: Array, weights: Array, communicator: Communicator) -> Array:
        return super().best_scores(residuals, weights, communicator)

    def leaf_weights(self, scores: Scores) -> Array:
        return (1.0 if scores.weights is None else scores.weights) / np.abs(scores.target.values).clip(self.least_size)


class Poisson(Objective):
    name = "poisson"
    link = "exp"
    power = 1.0  # of the mean, to which the variance is proportional
    max_delta_step = 2.0  # Newton's step on an exponential can overshoot without limit.

    def loss(self) -> Any:
        return losses.PoissonLoss()

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        """For rare counts it is that of one event, and else that of a typical row. It never hides the small targets."""
        size = typical_size(target.values, target.weights, communicator)
        y = communicator.allgather_rows(target.values.reshape(len(target.values), target.n_values))
        weights = None if target.weights is None else communicator.allgather_rows(target.weights)
        for column in (column for column in y.T if column.any()):
            small = weighted_quantile(column[column > 0], None if weights is None else weights[column > 0], SMALL_SHARE)
            size = min(size, MOST_SMALL_FACTOR * small)
        return size ** (2 - self.power)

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

    def __init__(self, width: int = 1, reg_lambda: float | None = 1.0, min_child_weight: float | None = 1.0) -> None:
        """The hessian is y over the prediction. Under default penalties it has a floor, or they would hide small y."""
        super().__init__(width)
        self.least_hessian = LEAST_GAMMA_HESSIAN if reg_lambda is None and min_child_weight is None else 0.0

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        return 1.0

    def loss(self) -> Any:
        return losses.GammaLoss(self.least_hessian)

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
