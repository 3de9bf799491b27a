"""Boosting's losses, eight rows at a time.

A loss is a struct with one method: `at(column, row, score, y)` gives the loss, its gradient in the score, and the
hessian. That is the second derivative, except where a class says otherwise.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from ..jit import Array, inline
from ..jit.simd import Vector, load, splat, where
from ..vector_math import absolute, exp, log, maximum, minimum

MIN_HESSIAN = 1e-16

LossTerms: TypeAlias = tuple[Vector, Vector, Vector]


class SquaredLoss(NamedTuple):
    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        return 0.5 * (score - y) * (score - y), score - y, splat(1.0)


class QuantileLoss(NamedTuple):
    """The hessian is 1, and leaves are set to quantiles afterwards. Absolute error is twice the median's loss."""

    levels: Array  # (columns,)
    factor: float

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        level = self.levels[column]
        gradient = where(score > y, 1.0 - level, where(score < y, -level, 0.0)) * self.factor
        return gradient * (score - y), gradient, splat(1.0)


class HuberLoss(NamedTuple):
    """Where the loss is straight, the hessian is that of the parabola that touches it from above."""

    slopes: Array  # (columns,)
    least_hessian: float  # LightGBM's is always 1.

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        slope = self.slopes[column]
        gradient = minimum(maximum(score - y, -slope), slope)
        hessian = maximum(slope / maximum(absolute(score - y), slope), self.least_hessian)
        return gradient * (score - y - 0.5 * gradient), gradient, hessian


class PseudoHuberLoss(NamedTuple):
    """The hessian is as in `HuberLoss`, or else the second derivative, with which steps can overshoot far."""

    slopes: Array  # (columns,)
    is_exact: bool

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        squared = (score - y) * (score - y)
        share = exp(-0.5 * log(1.0 + squared / (self.slopes[column] * self.slopes[column])))
        return squared * share / (1.0 + share), (score - y) * share, share * share * share if self.is_exact else share


class RelativeLoss(NamedTuple):
    """The absolute error over |y|, or over `least_size` where that is more. Leaves take weighted medians afterwards."""

    least_size: float

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        gradient = where(score > y, 1.0, where(score < y, -1.0, 0.0)) / maximum(absolute(y), self.least_size)
        return gradient * (score - y), gradient, splat(1.0)


class SquaredLogLoss(NamedTuple):
    """Half the squared difference of log(1 + score) and log(1 + y).

    The hessian is that with which a row's own step ends at its y. XGBoost's is the second derivative, with a floor.
    """

    is_exact: bool

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        shifted = maximum(1.0 + score, 1e-6)
        error = log(shifted / (1.0 + y))
        hessian = where(absolute(error) > 1e-6, error / (shifted * (shifted - 1.0 - y)), 1.0 / (shifted * shifted))
        if self.is_exact:
            hessian = maximum((1.0 - error) / (shifted * shifted), 1e-6)
        return 0.5 * error * error, error / shifted, hessian


class PoissonLoss(NamedTuple):
    """Half the Poisson deviance of a mean of exp(score). The gamma and Tweedie losses are halved alike."""

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        mean = exp(score)
        return mean - y + y * (log(maximum(y, 1e-300)) - score), mean - y, mean


class GammaLoss(NamedTuple):
    least_hessian: float

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        ratio = y * exp(0.0 - score)
        return ratio - 1.0 - log(maximum(ratio, 1e-300)), 1.0 - ratio, maximum(ratio, self.least_hessian)


class TweedieLoss(NamedTuple):
    power: float

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        a, b = 1.0 - self.power, 2.0 - self.power
        first, second = y * exp(a * score), exp(b * score)
        at_optimum = where(y > 0.0, exp(b * log(maximum(y, 1e-300))), 0.0)
        return second / b - first / a + at_optimum / (a * b), second - first, b * second - a * first


class LogisticLoss(NamedTuple):
    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        odds = exp(0.0 - absolute(score))  # of the less likely class
        likelier = 1.0 / (1.0 + odds)
        loss = maximum(score, 0.0) - y * score + log(1.0 + odds)
        gradient = where(score > 0.0, (1.0 - y) - odds * likelier, odds * likelier - y)
        return loss, gradient, maximum(odds * likelier * likelier, MIN_HESSIAN)


class SoftmaxLoss(NamedTuple):
    """One class's part. As in XGBoost the hessian is doubled, since all classes step at once."""

    normalisers: Array  # (rows,): the log of the summed exp(score)

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        negative_log_p = load(self.normalisers, row) - score
        is_label = where(absolute(y - column) < 0.5, 1.0, 0.0)
        p = exp(0.0 - negative_log_p)
        return is_label * negative_log_p, p - is_label, maximum(2.0 * p * (1.0 - p), MIN_HESSIAN)


class JointSoftmaxLoss(NamedTuple):
    """Softmax for vector leaves. The hessian is |p − y|, which is at least p(1 − p) and keeps every step within 1."""

    normalisers: Array

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        value, gradient, _ = SoftmaxLoss(self.normalisers).at(column, row, score, y)
        return value, gradient, maximum(absolute(gradient), MIN_HESSIAN)


class GivenDerivatives(NamedTuple):
    """Derivatives that were computed beforehand. Both arrays are (columns, rows)."""

    gradients: Array
    hessians: Array

    @inline
    def at(self, column: int, row: int, score: Vector, y: Vector) -> LossTerms:
        return splat(0.0), load(self.gradients, (column, row)), load(self.hessians, (column, row))
