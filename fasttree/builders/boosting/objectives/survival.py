"""The objectives for censored times. A score is the logarithm of a risk."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ....data.communicator import Communicator
from ....data.targets import EVENT, TIME
from ....kernels.boosting.gradients import Schedule
from ....kernels.boosting.losses import MIN_HESSIAN, GivenDerivatives
from ....kernels.jit import Array
from ....kernels.survival import DISTRIBUTIONS, differentiate_aft
from ..scores import Measure, Scores
from .base import Gradients, Objective, check_domain, mean_by_column

LARGEST_SCORE = 150.0  # The square of a sum of risks stays finite.
START_STEPS = 30
LossAndDerivatives: TypeAlias = Callable[
    [Array], tuple[float, Array, Array]
]  # from scores to the mean loss and its derivatives


class SurvivalObjective(Objective):
    link = "exp"
    fits_mean = False

    def terms(self, y: Array, weights: Array, communicator: Communicator) -> LossAndDerivatives:
        raise NotImplementedError

    def score_of(self, prediction: float) -> float:
        if prediction <= 0:
            raise ValueError(f"with loss={self.name!r}, base_score must be above 0, but is {prediction}")
        return math.log(prediction)

    def measure(self, scores: Scores) -> Measure:
        terms = self._terms_of(scores)
        return lambda: terms(scores.raw[:, 0])[0]

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        given, n_rows = GivenDerivatives(*np.zeros((2, 1, scores.n_padded))), len(scores.raw)
        terms = self._terms_of(scores)

        def refresh() -> float:
            loss, given.gradients[0, :n_rows], given.hessians[0, :n_rows] = terms(scores.raw[:, 0])
            return loss

        return Gradients(given, refresh)

    def _terms_of(self, scores: Scores) -> LossAndDerivatives:
        weights = np.ones(len(scores.raw)) if scores.weights is None else scores.weights
        return self.terms(scores.target.values, weights, scores.communicator)


class RiskSets:
    """The distinct times of all processes' events. A row is at risk at each of them up to its own time."""

    def __init__(self, y: Array, weights: Array, communicator: Communicator) -> None:
        self.add, self.weights = communicator.allreduce_sum, weights
        self.times = np.unique(communicator.allgather_rows(np.unique(y[y[:, EVENT] * weights > 0, TIME])))
        self.n_reached = self.times.searchsorted(y[:, TIME], "right")
        self.failing = self._by_last_time(y[:, EVENT])

    def _by_last_time(self, terms: Array) -> Array:
        return self.add(np.bincount(self.n_reached, terms * self.weights, len(self.times) + 1).astype(np.float64))[1:]

    def at_risk(self, scores: Array) -> tuple[Array, Array]:
        """The rows' risks, and their sum at each time."""
        risks = np.exp(scores.clip(-LARGEST_SCORE, LARGEST_SCORE))
        return risks, self._by_last_time(risks)[::-1].cumsum()[::-1]

    def up_to_each_row(self, terms: Array) -> Array:
        return np.append(0, terms.cumsum())[self.n_reached]


class Cox(SurvivalObjective):
    """The partial likelihood, for each event. As in Breslow's method, tied events share one risk set."""

    name = "cox"

    def check_targets(self, y: Array) -> None:
        if y.shape[1] > 2:
            raise ValueError("only loss='aft' takes a third column in y")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return np.zeros(1)

    def terms(self, y: Array, weights: Array, communicator: Communicator) -> LossAndDerivatives:
        sets, events = RiskSets(y, weights, communicator), np.ascontiguousarray(y[:, EVENT])

        def find(scores: Array) -> tuple[float, Array, Array]:
            risks, at_risk = sets.at_risk(scores)
            hazards = sets.failing / at_risk
            expected = risks * sets.up_to_each_row(hazards)
            hessians = expected - weights * risks**2 * sets.up_to_each_row(hazards / at_risk)
            own = communicator.allreduce_sum(np.array([(weights * events * scores).sum()]))[0]
            loss = ((sets.failing * np.log(at_risk)).sum() - own) / (sets.failing.sum() or 1)
            return float(loss), expected - events, hessians.clip(MIN_HESSIAN)

        return find


class AcceleratedFailure(SurvivalObjective):
    """The logarithm of the time is `sign` times the score, plus `scale` times noise of the given distribution."""

    name = "aft"

    def __init__(self, distribution: str, scale: float, sign: float = -1.0) -> None:
        super().__init__()
        self.distribution, self.scale, self.sign = distribution, float(scale), sign

    def check_targets(self, y: Array) -> None:
        check_domain(y[:, -1], (y[:, -1] > 0) | (y[:, EVENT] == 0), "loss='aft' needs events at times above 0")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        """Find the best constant by Newton's method, from the logarithm of the mean time."""
        score = self.sign * np.log(mean_by_column(y[:, -1], weights, communicator))
        terms = self.terms(y, weights, communicator)
        for _ in range(START_STEPS):
            gradient, hessian = mean_by_column(np.column_stack(terms(score.repeat(len(y)))[1:]), weights, communicator)
            score -= (step := np.clip(gradient / hessian, -self.scale, self.scale))
            if abs(step) < 1e-9:
                break
        return score

    def terms(self, y: Array, weights: Array, communicator: Communicator) -> LossAndDerivatives:
        with np.errstate(divide="ignore"):
            bounds = np.log(y[:, TIME]), np.where(y[:, EVENT], np.log(y[:, -1]), np.inf)

        def find(scores: Array) -> tuple[float, Array, Array]:
            out = np.empty((3, len(y)))
            differentiate_aft(DISTRIBUTIONS.index(self.distribution), self.scale, *bounds, self.sign * scores, out)
            return float(mean_by_column(out[0], weights, communicator)[0]), self.sign * out[1], out[2]

        return find


def baseline_records(scores: Scores, raw: Array) -> dict[str, Array]:
    """The distinct times, and there Breslow's cumulative hazard of a row whose risk is 1."""
    y, communicator = scores.target.values, scores.communicator
    sets = RiskSets(y, np.ones(len(y)) if scores.weights is None else scores.weights, communicator)
    times = np.unique(communicator.allgather_rows(np.unique(y[:, TIME])))
    hazards = np.append(0, (sets.failing / sets.at_risk(raw)[1]).cumsum())
    return {"times": times, "baseline": hazards[sets.times.searchsorted(times, "right")]}
