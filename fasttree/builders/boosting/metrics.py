"""What is measured on held-out rows after each round. Several targets or labels are averaged."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...kernels.boosting import metrics as kernels
from ...kernels.jit import Array
from ...model.fitted import apply_link
from ..survival import concordance
from .objectives.base import Objective, check_domain
from .objectives.ranking import Ranking
from .scores import Measure, Scores


class Metric(NamedTuple):
    name: str
    bind: Callable[[Scores, Objective], Measure]
    is_maximised: bool = False


def function_metric(name: str, function: Callable[[Scores, Objective], float], is_maximised: bool = False) -> Metric:
    """A metric that is computed in Python."""

    def measure(scores: Scores, objective: Objective) -> float:
        value = float(function(scores, objective))
        if math.isnan(value):
            raise ValueError(f"eval_metric returned NaN, as {name!r}")
        return value

    return Metric(name, lambda scores, objective: functools.partial(measure, scores, objective), is_maximised)


def measure_areas(standings: Array, y: Array, weights: Array | None) -> Array:
    """The area under the ROC curve and the average precision, as means over each class or label against the rest.

    `standings` is (rows, columns), and orders the rows as their probabilities do. Of two classes, the second counts.
    """
    weights = np.ones(len(y)) if weights is None else weights
    if y.ndim == 1 and standings.shape[1] <= 2:
        standings, y = standings[:, -1:], y[:, None]
    areas = []
    for k, column in enumerate(map(np.ascontiguousarray, standings.T)):
        is_hit = y[:, k] == 1 if y.ndim == 2 else y == k
        areas.append(kernels.measure_areas(np.argsort(column), column, is_hit, weights))
    if np.isnan(areas).all():
        raise ValueError("eval_metric='auc' or 'aucpr' needs two classes among the validation rows")
    return np.nanmean(areas, axis=0) if len(areas) > 1 else np.array(areas[0])


def _area(name: str) -> Metric:
    def area(scores: Scores, objective: Objective) -> float:
        standings = apply_link("softmax", scores.raw) if objective.link == "softmax" else scores.raw
        y = scores.target.values > 0 if objective.link == "sigmoid" else scores.target.values
        return measure_areas(standings, y, scores.weights)[int(name == "aucpr")]

    return function_metric(name, area, is_maximised=True)


def query_metric(name: str, credits_order: bool = False) -> Metric:
    kind, _, cutoff = name.partition("@")

    def bind(scores: Scores, objective: Objective) -> Measure:
        ranking = Ranking(scores.target, credits_order=credits_order)
        mean = ranking.ndcg if kind == "ndcg" else ranking.mean_average_precision
        return function_metric(name, lambda *_: mean(scores.raw[:, 0], float(cutoff or "inf"))).bind(scores, objective)

    return Metric(name, bind, is_maximised=True)


def error_rate(name: str, threshold: float = 0.5) -> Metric:
    """`threshold` is the probability above which a label, or the second of two classes, is predicted."""

    def bind(scores: Scores, objective: Objective) -> Measure:
        if objective.link == "softmax":
            return scores.mean_of(kernels.WrongClass())
        return scores.mean_of(kernels.WrongLabels(objective.standard.score_of(threshold) + kernels.CLASS_TIE))

    return Metric(name, bind)


def _predictions(scores: Scores, objective: Objective) -> Array:
    """A prediction for each target. Of two classes, it is the second's probability."""
    if objective.link == "softmax":
        raise ValueError("a metric of numbers cannot measure the softmax loss, or more than two classes")
    return apply_link("sigmoid" if objective.link == "logistic" else objective.link, scores.raw)


def residual_metric(name: str, kind: int, setting: Any = 0.0, takes_root: bool = False) -> Metric:
    """See `kernels.boosting.metrics.Residuals`."""

    def bind(scores: Scores, objective: Objective) -> Measure:
        y = scores.target.values
        if kind == kernels.DEVIANCE:
            check_domain(
                y,
                y > 0 if setting == 2 else y >= 0,
                f"a deviance needs targets {'above' if setting == 2 else 'from'} 0",
            )
        metric = kernels.Residuals(kind, np.full(objective.width, setting, np.float64), objective.link == "exp")
        if objective.link in ("identity", "exp"):
            return scores.mean_of(metric, takes_root)
        linked = Scores(scores.threads, scores.target, scores.raw)
        mean = linked.mean_of(metric, takes_root)

        def link_and_measure() -> float:
            linked.raw[:] = _predictions(scores, objective)
            return mean()

        return link_and_measure

    return Metric(name, bind)


def pointwise_metric(
    name: str, function: Callable[[Array, Array], Array], power: float = 1.0, of_targets: Any = np.zeros_like
) -> Metric:
    """A power of the mean of a function of the predictions and the targets, plus one of the targets alone."""

    def bind(scores: Scores, objective: Objective) -> Measure:
        y = scores.target.values.reshape(len(scores.raw), -1).astype(np.float64)
        fixed = of_targets(y)

        def mean(*_: Any) -> float:
            terms = (function(_predictions(scores, objective), y) + fixed).mean(axis=1)
            return float(np.average(terms, weights=scores.weights) ** power)

        return function_metric(name, mean).bind(scores, objective)

    return Metric(name, bind)


def _huber(errors: Array, slope: Any) -> Array:
    return errors.clip(-slope, slope) * (errors - errors.clip(-slope, slope) / 2)


def _cross_entropy(p: Array, y: Array) -> Array:
    return -y * np.log(p.clip(1e-16)) - (1 - y) * np.log((1 - p).clip(1e-16))


CLASS_METRICS = ("loss", "logloss", "mlogloss", "error", "merror", "auc", "aucpr")
VALUE_METRICS: tuple[str, ...] = ("loss", "rmse", "mae", "mape", "rmsle", "pinball", "huber", "pseudo_huber")
VALUE_METRICS += ("cross_entropy", "poisson-deviance", "gamma-deviance", "tweedie-deviance")


def named_metric(
    name: str, quantile_alpha: Any = 0.5, tweedie_variance_power: float = 1.5, huber_slope: Any = 1.0
) -> Metric:
    pointwise: dict[str, Callable[[Array, Array], Array]] = {
        "huber": lambda p, y: _huber(p - y, huber_slope),
        "pseudo_huber": lambda p, y: huber_slope * (np.hypot(huber_slope, p - y) - huber_slope),
        "rmsle": lambda p, y: (np.log1p(p.clip(1e-6 - 1)) - np.log1p(y)) ** 2,
        "cross_entropy": _cross_entropy,
    }
    if name in pointwise:
        return pointwise_metric(name, pointwise[name], 0.5 if name == "rmsle" else 1.0)
    if name == "loss":
        return Metric(name, lambda scores, objective: objective.measure(scores))
    if name.endswith("logloss"):  # This does not follow the user's loss.
        return Metric(name, lambda scores, objective: objective.standard.measure(scores))
    if name.endswith("error"):
        return error_rate(name)
    if name == "concordance":
        return function_metric(name, lambda x, _: concordance(x.raw[:, 0], x.target.values, x.weights), True)
    if name.startswith("auc"):
        return _area(name)
    if name.partition("@")[0] in ("ndcg", "map"):
        return query_metric(name)
    residuals = {
        "rmse": (kernels.SQUARED, 0.0),
        "mae": (kernels.ABSOLUTE, 0.0),
        "mape": (kernels.RELATIVE, 0.0),
        "pinball": (kernels.PINBALL, quantile_alpha),
        "poisson-deviance": (kernels.DEVIANCE, 1.0),
        "gamma-deviance": (kernels.DEVIANCE, 2.0),
        "tweedie-deviance": (kernels.DEVIANCE, tweedie_variance_power),
    }
    return residual_metric(name, *residuals[name], takes_root=name == "rmse")
