"""The user's own loss, given as a function from (y, raw scores) to (gradients, hessians)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting.losses import GivenDerivatives
from ....kernels.boosting.schedule import Schedule
from ....kernels.jit import Array
from ....workers import one_at_a_time
from ...examples import Target
from ..scores import Measure, Scores
from .base import Gradients, Objective


class Custom(Objective):
    """Its targets, its link and its start are those of a built-in objective.

    With `takes_target`, the function goes from (raw scores, `Target`) to derivatives that it has weighted itself.
    """

    name = "custom"
    fits_mean = False

    def __init__(self, function: Callable[..., Any], standard: Objective, takes_target: bool = False) -> None:
        super().__init__(standard.width)
        self.function = one_at_a_time(function)
        self.takes_target = takes_target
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

    def call(self, target: Target, raw: Array) -> tuple[Array, Array]:
        """The function's derivatives, checked. They are (rows, columns), as `raw` is."""
        scores = raw[:, 0].copy() if self.width == 1 else raw.copy()
        y = target.values.astype(np.int64 if target.values.dtype.kind in "iu" else np.float64)
        answer = self.function(scores, target) if self.takes_target else self.function(y, scores)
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
        weights = target.weights[:, None] if self.takes_target and target.weights is not None else 1.0
        return gradients.reshape(raw.shape) / weights, hessians.reshape(raw.shape) / weights

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        """The training loss is NaN."""
        given = GivenDerivatives(*np.zeros((2, self.width, scores.n_padded)))

        def refresh() -> float:
            found = scores.communicator.together(lambda: self.call(scores.target, scores.raw))
            for array, values in zip(given, found, strict=True):
                array[:, : len(values)] = values.T
            return math.nan

        return Gradients(given, refresh)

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

        return integrate
