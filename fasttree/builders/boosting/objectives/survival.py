"""The objectives for censored times. A score is the logarithm of a risk."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ....data.communicator import Communicator
from ....data.tables import ALL
from ....data.targets import EVENT, TIME
from ....kernels.boosting.gradients import Schedule
from ....kernels.boosting.losses import MIN_HESSIAN, GivenDerivatives
from ....kernels.jit import Array
from ....kernels.survival import DISTRIBUTIONS, differentiate_aft
from ...examples import Target
from ...measures import small_weight_scale
from ..scores import Measure, Scores
from .base import Gradients, Objective, check_domain, mean_by_column

LOWEST_SCORE = -300.0  # below the highest, so that the square of a sum of risks is never 0
SURE_HAZARD = 40.0  # stands for an infinite one, at a time that nobody survives
HEAVY_TIES = 0.05  # Breslow's method serves until a tied event shares its time with so much of the weight at risk.
NEWTON_STEPS = 30
# A split's gain is a chi-squared statistic of one degree of freedom, and a node's best seldom has more by chance.
SIGNIFICANT_GAIN = 10.0

# From scores to the mean loss, the gradients and the hessians.
LossAndDerivatives: TypeAlias = Callable[[Array], tuple[float, Array, Array]]


class SurvivalObjective(Objective):
    link = "exp"
    fits_mean = False
    gamma = SIGNIFICANT_GAIN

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

    def curve_records(self, scores: Scores, raw: Array) -> dict[str, Any]:
        """What a model's survival curves need, given its scores of the training rows."""
        return {"times": np.unique(scores.communicator.allgather_rows(np.unique(scores.target.values[:, TIME])))}

    def _terms_of(self, scores: Scores) -> LossAndDerivatives:
        weights = np.ones(len(scores.raw)) if scores.weights is None else scores.weights
        return self.terms(scores.target.values, weights, scores.communicator)


class RiskSets:
    """The distinct times of all processes' events. A row is at risk at each of them up to its own time."""

    def __init__(self, y: Array, weights: Array, communicator: Communicator) -> None:
        self.communicator = communicator
        self.weights = weights
        self.events = np.ascontiguousarray(y[:, EVENT])
        self.times = np.unique(communicator.allgather_rows(np.unique(y[self.events * weights > 0, TIME])))
        self.n_reached = self.times.searchsorted(y[:, TIME], "right")
        self.failing = self.by_last_time(self.events)

    def by_last_time(self, terms: Array, rows: Any = ALL) -> Array:
        """Sum the rows' weighted terms at the last time that each reaches."""
        sums = np.bincount(self.n_reached[rows], terms * self.weights[rows], len(self.times) + 1)
        return self.communicator.allreduce_sum(sums.astype(np.float64))[1:]

    def at_risk(self, terms: Array) -> Array:
        return self.by_last_time(terms)[::-1].cumsum()[::-1]

    def up_to_each_row(self, terms: Array) -> Array:
        return np.append(0, terms.cumsum())[self.n_reached]

    def centred(self, scores: Array) -> tuple[Array, float]:
        """The scores less the highest, and that. The likelihood does not depend on their level."""
        highest = max(self.communicator.allgather(float(scores.max(initial=-math.inf))))
        return (scores - highest).clip(LOWEST_SCORE), highest

    def share_tied(self) -> float:
        """The share of the weight at risk that fails at an event's time, on average. A lone event counts as 0."""
        events = self.events * self.weights
        are_whole = all(self.communicator.allgather(not (events % 1).any()))
        is_tied = self.failing > 1 if are_whole else self.by_last_time(self.events / self.weights) > 1.5
        shares = self.failing / self.at_risk(np.ones(len(events)))
        return float((self.failing * shares)[is_tied].sum() / (self.failing.sum() or 1))

    def grouped_hazards(self, risks: Array) -> Array:
        """The baseline hazard of each period with the highest likelihood (Kalbfleisch and Prentice, 1973)."""
        rows, failing_risk = np.flatnonzero(self.events * self.n_reached), self.by_last_time(risks * self.events)
        later = np.append(self.at_risk(risks)[1:], 0) + self.by_last_time(risks * (1 - self.events))
        surviving = np.maximum(later, math.exp(-SURE_HAZARD) * failing_risk)
        hazards = np.log1p(failing_risk / surviving) * self.failing / failing_risk  # exact for equal risks
        for _ in range(NEWTON_STEPS):
            slopes, bends = _failure_terms(hazards[self.n_reached[rows] - 1] * risks[rows])
            total, bend = self.by_last_time(slopes, rows), self.by_last_time(bends, rows)
            steps = np.log(total / (hazards * surviving)) / (1 + bend / total) * (later > 0)
            hazards *= np.exp(steps.clip(-2, 2))
            if np.abs(steps).max(initial=0) < 1e-7:
                break
        return hazards


def _failure_terms(hazards: Array) -> tuple[Array, Array]:
    """Minus the gradient, and the hessian, of −log(1 − exp(−hazard)) in the logarithm of the hazard."""
    hazards = hazards.clip(1e-300, 500)
    slopes = hazards / np.expm1(hazards)
    return slopes, slopes * (slopes + hazards - 1).clip(0)


class Cox(SurvivalObjective):
    """Proportional hazards. The loss is minus the log-likelihood for each event.

    With `ties="breslow"` that is the partial likelihood, in which tied events share one risk set. With "grouped" it is
    the exact likelihood of times in whole periods (Prentice and Gloeckler, 1978), at the best baseline.
    """

    name = "cox"
    max_delta_step = 2.0  # A leaf of rows that all fail first, or never, has no finite best value.

    def __init__(self, ties: str = "breslow") -> None:
        super().__init__()
        self.ties = ties

    def check_targets(self, y: Array) -> None:
        if y.shape[1] > 2:
            raise ValueError("only loss='aft' takes a third column in y")

    def adapted_to(self, target: Target, communicator: Communicator) -> Objective:
        if self.ties != "auto":
            return self
        weights = np.ones(len(target.values)) if target.weights is None else target.weights
        sets = RiskSets(target.values, weights / small_weight_scale(weights, communicator), communicator)
        return Cox("grouped" if sets.share_tied() >= HEAVY_TIES else "breslow")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return np.zeros(1)

    def terms(self, y: Array, weights: Array, communicator: Communicator) -> LossAndDerivatives:
        sets = RiskSets(y, weights, communicator)
        events, total = sets.events, sets.failing.sum() or 1
        lightest = min(communicator.allgather(float(weights[events * weights > 0].min(initial=1))))

        def mean(terms: Array) -> float:
            return float(communicator.allreduce_sum(np.array([(weights * terms).sum()]))[0] / total)

        def by_breslow(scores: Array) -> tuple[float, Array, Array]:
            scores = sets.centred(scores)[0]
            risks = np.exp(scores)
            at_risk = sets.at_risk(risks)
            hazards = sets.failing / at_risk
            expected = risks * sets.up_to_each_row(hazards)
            hessians = expected - weights * risks**2 * sets.up_to_each_row(hazards / at_risk)
            loss = (sets.failing * np.log(at_risk / lightest)).sum() / total - mean(events * scores)
            return max(0.0, float(loss)), expected - events, hessians.clip(MIN_HESSIAN)

        def by_periods(scores: Array) -> tuple[float, Array, Array]:
            risks = np.exp(sets.centred(scores)[0])
            hazards = np.append(0, sets.grouped_hazards(risks))
            survived = risks * hazards.cumsum()[(sets.n_reached - events.astype(np.intp)).clip(0)]
            last = (risks * hazards[sets.n_reached]).clip(1e-300)
            slopes, bends = _failure_terms(last)
            loss = mean(survived - events * np.log(-np.expm1(-last)))
            return loss, survived - events * slopes, (survived + events * bends).clip(MIN_HESSIAN)

        return by_periods if self.ties == "grouped" else by_breslow

    def curve_records(self, scores: Scores, raw: Array) -> dict[str, Any]:
        """Add the cumulative hazard, at the distinct times, of a row whose score is `baseline_score`."""
        y, records = scores.target.values, super().curve_records(scores, raw)
        sets = RiskSets(y, np.ones(len(y)) if scores.weights is None else scores.weights, scores.communicator)
        centred, highest = sets.centred(raw)
        risks = np.exp(centred)
        hazards = sets.grouped_hazards(risks) if self.ties == "grouped" else sets.failing / sets.at_risk(risks)
        baseline = np.append(0, hazards.cumsum())[sets.times.searchsorted(records["times"], "right")]
        return records | {"baseline": baseline, "baseline_score": highest}


class AcceleratedFailure(SurvivalObjective):
    """The logarithm of the time is minus the score, plus `scale` times noise of the given distribution.

    A scale of None is yet to be estimated. XGBoost's variant has the other sign, and clips the derivatives.
    """

    name = "aft"

    def __init__(self, distribution: str, scale: Any, is_xgboosts: bool = False) -> None:
        super().__init__()
        self.distribution = distribution
        self.scale = scale and float(scale)
        self.is_xgboosts = is_xgboosts
        self.sign = 1.0 if is_xgboosts else -1.0

    def records(self) -> dict[str, Any]:
        return {"aft_scale": self.scale}

    def hessian_scale(self, target: Target, communicator: Communicator) -> float:
        return self.scale**-2

    def check_targets(self, y: Array) -> None:
        check_domain(y[:, -1], (y[:, -1] > 0) | (y[:, EVENT] == 0), "loss='aft' needs events at times above 0")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        """Find the best constant by Newton's method, from the logarithm of the mean time."""
        score = self.sign * np.log(mean_by_column(y[:, -1], weights, communicator))
        terms = self.terms(y, weights, communicator)
        longest = self.scale if self.is_xgboosts else max(self.scale, 1.0)
        for _ in range(NEWTON_STEPS):
            gradient, hessian = mean_by_column(np.column_stack(terms(score.repeat(len(y)))[1:]), weights, communicator)
            score -= (step := np.clip(gradient / hessian, -longest, longest))
            if abs(step) < 1e-9:
                break
        return score

    def terms(self, y: Array, weights: Array, communicator: Communicator) -> LossAndDerivatives:
        with np.errstate(divide="ignore"):
            bounds = np.log(y[:, TIME]), np.where(y[:, EVENT], np.log(y[:, -1]), np.inf)

        def find(scores: Array) -> tuple[float, Array, Array]:
            out = np.empty((3, len(y)))
            differentiate_aft(
                DISTRIBUTIONS.index(self.distribution), self.scale, self.is_xgboosts, *bounds, self.sign * scores, out
            )
            return float(mean_by_column(out[0], weights, communicator)[0]), self.sign * out[1], out[2]

        return find
