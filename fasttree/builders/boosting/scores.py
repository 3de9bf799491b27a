"""Rows with their raw scores, and the loss, the gradients and the hessians there."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...data.communicator import Communicator
from ...kernels.boosting.gradients import (
    LOSS_SUM,
    SQUARE_SUM,
    SUM_BLOCK,
    RowSample,
    TrainingRows,
    Units,
    compute_gradients,
    normalise_softmax,
    update_scores,
)
from ...kernels.boosting.losses import GivenDerivatives, QuantileLoss, SoftmaxLoss, SquaredLoss
from ...kernels.jit import SERIAL, Array, Threads
from ...kernels.jit.simd import LANES
from ..examples import Target
from .losses import Loss, weight_unit

UNIT_RANGE = 1e15  # Derivatives are float32, so a sum further than this from its unit gets a new one.
LEAST_UNIT_EXPONENT = -900  # Derivatives far below this power of two count as zero.
LARGEST_SUM = 1e250
ALL_ROWS = RowSample(share=1.0, seed=np.uint64(0), first_row=0)


class Derivatives(NamedTuple):
    """What `Scores.rows.grad_hess` holds. Weights are divided by `weight_unit`, and derivatives by their `units`."""

    units: Units
    weight_unit: float
    sum_gradients: float  # without their signs, over all processes
    sum_hessians: float
    sum_squares: float  # of the gradients


def padded(array: Array) -> Array:
    """A copy whose last axis is filled up with zeros to whole SIMD vectors."""
    out = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANES), array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def overflow_error(loss: Loss) -> ValueError:
    return ValueError(
        f"the {loss.name} loss overflowed; lower learning_rate, set max_delta_step, or rescale y, weights or offsets"
    )


def to_ten_bits(number: float) -> float:
    """Sums differ between processes in their last bits, and what follows from them must not."""
    share, exponent = math.frexp(number)
    return math.ldexp(round(share * 1024) / 1024, exponent)


def _unit_for(total: float) -> float:
    return math.ldexp(1, max(LEAST_UNIT_EXPONENT, math.frexp(total)[1]))


class Scores:
    def __init__(self, threads: Threads, loss: Loss, target: Target, raw: Array, communicator: Communicator) -> None:
        """`raw` is (rows, columns), with a column for each class, target or quantile. `self.raw` is its transpose."""
        n_rows = len(target.values)
        self.threads = threads if n_rows > SUM_BLOCK else SERIAL
        self.loss = loss
        self.communicator = communicator
        self.raw = padded(raw.T)
        self.weight_unit = weight_unit(target.weights, communicator)
        self.target = target
        self.ys = padded(np.atleast_2d(target.values.T))  # (targets, rows)
        self.rows = TrainingRows(
            n_rows=n_rows,
            y=self.ys[0],
            weights=np.empty(0) if target.weights is None else padded(target.weights / self.weight_unit),
            grad_hess=np.empty(2 * self.raw.shape[1], np.float32),
            sums=np.zeros((-(-n_rows // SUM_BLOCK), 4)),
            peaks=np.zeros((-(-n_rows // SUM_BLOCK), 2)),
        )
        own_weight = n_rows if target.weights is None else self.rows.weights.sum()
        self.total_weight = float(communicator.add(np.array([float(own_weight)]))[0])
        self.normalisers = np.empty(self.raw.shape[1] if loss.link == "softmax" else 0)
        self.given = GivenDerivatives(self.raw, self.raw)  # by the user's function, for every column
        self.derivatives = Derivatives(Units(1.0, 1.0), self.weight_unit, 0.0, 0.0, 0.0)
        self._held: tuple[int, RowSample] | None = None  # the column and the sample that `grad_hess` is for

    @property
    def are_hessians_one(self) -> bool:
        is_weighted = any(self.communicator.gather(len(self.rows.weights) > 0))
        return isinstance(self.loss.terms, SquaredLoss | QuantileLoss) and not is_weighted

    def _sums(self) -> list[float]:
        sums: list[float] = self.communicator.add(self.rows.sums.sum(axis=0)).tolist()
        if not all(abs(total) < LARGEST_SUM for total in sums[:SQUARE_SUM]):
            raise overflow_error(self.loss)
        return sums

    def _terms(self, column: int) -> Any:
        if self.loss.function:
            return GivenDerivatives(self.given.gradients[column], self.given.hessians[column])
        if self.loss.terms is None:
            return SoftmaxLoss(float(column), self.normalisers)
        return QuantileLoss(self.loss.levels[column], 1.0) if self.loss.levels else self.loss.terms

    def _fill(self, terms: Any, column: int, sample: RowSample) -> float:
        """Fill `rows.grad_hess`, in units that suit it, and return the summed loss."""
        units = self.derivatives.units
        rows = self.rows._replace(y=self.ys[column]) if len(self.ys) > 1 else self.rows
        while True:
            compute_gradients(self.threads, terms, self.raw[column], rows, sample, units)
            loss, gradients, hessians, squares = self._sums()
            totals = gradients / units.gradient, hessians / units.hessian
            suited = Units(_unit_for(gradients), _unit_for(hessians))
            if units == suited or all(not total or 1 / UNIT_RANGE < total < UNIT_RANGE for total in totals):
                self.derivatives = Derivatives(units, self.weight_unit, *totals, squares)
                return loss
            units = suited

    def evaluate(self, sample: RowSample = ALL_ROWS) -> float:
        """The mean loss at the present scores, or NaN for the user's. Call it before each round, with its sample."""
        self._held = None
        n_rows = self.rows.n_rows
        if self.loss.function:
            given = self.communicator.together(lambda: self.loss.call(self.target.values, self.raw[:, :n_rows]))
            self.given = GivenDerivatives(*map(padded, given))
            return math.nan
        if self.loss.terms is None:
            normalise_softmax(self.threads, self.raw, self.rows, self.normalisers)
            return self._sums()[LOSS_SUM] / self.total_weight
        self._held = 0, sample  # One pass gives both the loss and the next round's derivatives.
        columns = range(len(self.raw))[::-1]
        return sum(self._fill(self._terms(k), k, sample) for k in columns) / self.total_weight / len(columns)

    def differentiate(self, column: int, sample: RowSample) -> Derivatives:
        """Make `rows.grad_hess` hold a column's gradients and hessians."""
        if self._held != (column, sample):
            self._fill(self._terms(column), column, sample)
            self._held = column, sample
        return self.derivatives

    def take_derivatives(self, given: GivenDerivatives, sample: RowSample) -> Derivatives:
        """Make `rows.grad_hess` hold these (rows,) gradients and hessians."""
        self._held = None
        self._fill(given, 0, sample)
        return self.derivatives

    def add_tree(self, column: int, leaves: Array, values: Array) -> None:
        """`values` is (nodes, k), for the k columns from `column` on."""
        update_scores(self.threads, leaves, values, self.raw[column : column + values.shape[1]])
