"""What every objective offers, and the objective that the user gives as a function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....data.communicator import LOCAL, Communicator
from ....kernels.boosting.gradients import Schedule
from ....kernels.boosting.losses import GivenDerivatives
from ....kernels.boosting.metrics import MeanLoss
from ....kernels.jit import Array
from ....model.fitted import apply_link
from ....workers import on_calling_thread
from ...examples import Target
from ..scores import Measure, Scores, weight_unit

INTERCEPT_STEPS = 200


def check_domain(y: Array, is_inside: Array, demand: str) -> None:
    if not is_inside.all():
        place = np.unravel_index(is_inside.argmin(), y.shape)
        raise ValueError(f"{demand}, but has {y[place]} in row {place[0]}")


class Gradients(NamedTuple):
    """Where a round's gradients and hessians come from."""

    loss: Any  # a struct of `kernels.boosting.losses`
    # It writes whatever the struct reads, for the present scores, and returns their loss. Without it, the pass that
    # writes the gradients finds the loss.
    refresh: Measure | None
    is_sampled: bool = False  # `refresh` leaves out the rows that are not in the round's sample.
    joint_loss: Any = None  # the struct for vector leaves, if that is another one
    bound: float | None = None  # on the size of a row's gradient and hessian, if one is known
    prepare: Callable[[], None] | None = None  # writes the derivatives as a round starts, where `refresh` does not


class Objective:
    name: str
    link = "identity"  # one of `model.rows.LINKS`
    default_metric = "loss"
    max_delta_step = 0.0  # the usual limit on a leaf's step; 0 is none
    gamma = 0.0  # the usual least gain of a split
    overshoot_threshold = math.inf  # A round with a larger leaf is checked for a rise in the loss.
    are_hessians_one = False
    bears_sampling = True  # False if a step that suits some rows can be far too long for a row that was left out
    needs_queries = False
    fits_mean = True  # whether the best prediction is the targets' mean
    prefers_vector_leaves = False
    # Where leaves do not take Newton's step: from the (columns, rows) residuals of a leaf, its rows' weights and the
    # columns' numbers, the leaf's (columns,) values.
    leaf_values: Callable[[Array, Array | None, slice], Array] | None = None

    def __init__(self, width: int = 1) -> None:
        self.width = width  # the columns of scores: classes, targets or quantiles

    @property
    def standard(self) -> Objective:
        """The built-in objective of the same link."""
        return self

    def loss(self) -> Any:
        """The struct of `kernels.boosting.losses`."""
        raise NotImplementedError

    def check_targets(self, y: Array) -> None:
        """Raise a ValueError for a y that the loss is not defined on."""

    def scale_warning(self, residuals: Array) -> str | None:
        """A warning, if the settings cannot suit targets that lie so far from their first scores."""
        return None

    def adapted_to(self, target: Target, communicator: Communicator) -> Objective:
        """The objective with the settings that the user has left to the data."""
        return self

    def fingerprint(self, target: Target, communicator: Communicator) -> list[float] | None:
        """Numbers that tell the user's losses apart. None for a built-in loss, which its parameters describe."""
        return None

    def records(self) -> dict[str, Any]:
        """What a model keeps of those settings."""
        return {}

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        """The unit of the default penalties: about a row's hessian, where that depends on the target's unit."""
        return 1.0

    def fewest_leaf_rows(self, target: Target, communicator: Communicator) -> float:
        """The default `min_child_weight`, in that unit."""
        return 1.0

    def weigh(self, target: Target) -> Target:
        """The target as it is trained on."""
        return target

    def leaf_weights(self, scores: Scores) -> Array | None:
        """The rows' weights as `leaf_values` takes them."""
        return scores.weights

    def start(self, target: Target, base_score: float | None, communicator: Communicator) -> Array:
        """The (columns,) raw scores before the first tree."""
        if base_score is not None:
            return np.full(self.width, self.score_of(float(base_score)))
        if target.offsets is not None:
            return np.zeros(self.width)
        y, weights = target.values, np.ones(len(target.values))
        if target.weights is not None:
            weights = target.weights / weight_unit(target.weights, communicator)
        return self.best_scores(y, weights, communicator)

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        """The constants with the least loss."""
        return np.array([self.score_of(mean) for mean in mean_by_column(y, weights, communicator)])

    def best_shift(self, residuals: Array, weights: Array, communicator: Communicator) -> Array:
        """The constants to add to scores that leave these residuals, under the identity link."""
        return self.best_scores(residuals, weights, communicator)

    def score_of(self, prediction: float) -> float:
        """The inverse of the link."""
        return prediction

    def measure(self, scores: Scores) -> Measure:
        """Bind the mean loss of the scores."""
        return scores.mean_of(MeanLoss(self.loss()))

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        return Gradients(self.loss(), self.measure(scores) if self.width > 1 else None)

    def directions(self, normals: Array) -> Array:
        """(rounds, columns): those along which trees with vector leaves grow, given standard normal numbers."""
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def overflow_error(self) -> ValueError:
        remedy = "lower learning_rate, set max_delta_step, or rescale y, weights or offsets"
        return ValueError(f"the {self.name} loss overflowed; {remedy}")


def find_intercept(objective: Objective, target: Target, raw: Array, communicator: Communicator = LOCAL) -> Array:
    """The constant to add to the scores. With a link, the mean prediction then equals the mean target."""
    standard, y, link = objective.standard, target.values, objective.link
    weights = np.ones(len(y)) if target.weights is None else target.weights / weight_unit(target.weights, communicator)
    if link in ("identity", "sorted"):
        return standard.best_shift(y.reshape(len(y), target.n_values) - raw, weights, communicator)
    wanted, shift = standard.best_scores(y, weights, communicator), np.zeros(objective.width)
    for _ in range(INTERCEPT_STEPS):
        means = mean_by_column(apply_link(link, raw + shift), weights, communicator).clip(1e-300)
        if link in ("exp", "softmax"):
            step = wanted - np.log(means)
        else:
            shares = means[1::2] if link == "logistic" else means
            step = wanted - [standard.score_of(min(share, 1 - 1e-15)) for share in shares]
        shift += step
        if np.abs(step).max() < 1e-10:
            break
    return shift


def mean_by_column(y: Array, weights: Array, communicator: Communicator) -> Array:
    sums = communicator.allreduce_sum(
        np.array([*((weights * column).sum() for column in np.atleast_2d(y.T)), weights.sum()])
    )
    return sums[:-1] / sums[-1]


class Custom(Objective):
    """The user's loss, with the targets, the link and the start of a built-in objective."""

    name = "custom"
    fits_mean = False

    def __init__(self, function: Callable[..., Any], standard: Objective) -> None:
        super().__init__(standard.width)
        self.function = function
        self._standard = standard
        self.link, self.needs_queries = standard.link, standard.needs_queries
        self.failure: Exception | None = None  # what the function raised on held-out rows

    @property
    def standard(self) -> Objective:
        return self._standard

    def check_targets(self, y: Array) -> None:
        self.standard.check_targets(y)

    def weigh(self, target: Target) -> Target:
        return self.standard.weigh(target)

    def start(self, target: Target, base_score: float | None, communicator: Communicator) -> Array:
        return self.standard.start(target, base_score, communicator)

    def directions(self, normals: Array) -> Array:
        return self.standard.directions(normals)

    def fingerprint(self, target: Target, communicator: Communicator) -> list[float]:
        """Sums of the derivatives at two constant scores. It is empty for a function that draws random numbers."""

        def sums(score: float) -> list[float]:
            gradients, hessians = self.call(target, np.full((len(target.values), self.width), score))
            return [gradients.clip(0).sum(), gradients.clip(max=0).sum(), hessians.sum()]

        mean = mean_by_column(target.values, np.ones(len(target.values)), communicator).mean()
        middle = float(mean) if self.link == "identity" else 0.0
        own = communicator.run_or_fail_all(lambda: np.array([sums(middle), sums(middle), sums(middle + 0.5)]))
        first, again, other = communicator.allreduce_sum(own).tolist()
        return first + other if first == again else []

    def call(self, target: Target, raw: Array) -> tuple[Array, Array]:
        """The function's derivatives, checked. They are (rows, columns), as `raw` is."""
        scores = raw[:, 0].copy() if self.width == 1 else raw.copy()
        y = target.values.astype(np.int64 if target.values.dtype.kind in "iu" else np.float64)
        answer = self.function(y, scores)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise ValueError(
                f"the loss function must return (gradients, hessians), but returned a {type(answer).__name__}"
            )
        gradients, hessians = (np.asarray(part, np.float64) for part in answer)
        for name, array in ("gradients", gradients), ("hessians", hessians):
            if array.shape != scores.shape:
                raise ValueError(f"the loss function's {name} have the shape {array.shape}, but need {scores.shape}")
            if not np.isfinite(array).all():
                raise ValueError(f"the loss function's {name} contain NaN or infinity")
        if (hessians < 0).any():
            raise ValueError("the loss function's hessians must not be negative")
        return gradients.reshape(raw.shape), hessians.reshape(raw.shape)

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        """The training loss is NaN."""
        given = GivenDerivatives(*np.zeros((2, self.width, scores.n_padded)))

        call = on_calling_thread(self.call)

        def prepare() -> None:
            found = scores.communicator.run_or_fail_all(lambda: call(scores.target, scores.raw))
            for array, values in zip(given, found, strict=True):
                array[:, : len(values)] = values.T

        return Gradients(given, lambda: math.nan, prepare=prepare)

    def measure(self, scores: Scores) -> Measure:
        """The loss less its value before the first tree: the gradient, integrated along each round's step.

        It is NaN if the function cannot take these rows, as when it reads arrays that belong to the training rows.
        """
        before = scores.raw.copy()
        loss = 0.0

        def integrate() -> float:
            nonlocal loss
            if math.isnan(loss):
                return loss
            step, change = scores.raw - before, np.zeros(len(before))
            try:
                for point, mass in zip(*np.polynomial.legendre.leggauss(3), strict=True):
                    gradients, _hessians = self.call(scores.target, before + (point + 1) / 2 * step)
                    change += mass / 2 * (gradients * step).sum(axis=1)
            except Exception as error:
                self.failure, change[:] = error, math.nan
            loss += float(np.average(change, weights=scores.weights))
            before[:] = scores.raw
            return loss

        return on_calling_thread(integrate)
