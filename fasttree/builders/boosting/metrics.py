"""The named metrics of held-out rows. `outputs` is (rows, k), and so is `y` for several targets; those are averaged."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import Array
from ...model.fitted import pick_classes
from .losses import check_domain
from .ranking import Ranking


class Standing(NamedTuple):
    """Held-out rows after a round."""

    raw: Array
    outputs: Array
    y: Array
    weights: Array
    ranking: Ranking | None


class Metric(NamedTuple):
    name: str
    measure: Callable[[Standing], float] | None  # None for the booster's own loss, or for a classifier's log loss
    is_maximised: bool = False


def _mean_over_classes(area: Callable[[Array, Array], Any], probabilities: Array, y: Array, weights: Array) -> float:
    """Of each class or label against the rest. `area` takes the weights of hits and misses, by ascending score."""
    areas = []
    is_binary = y.ndim == 2 or probabilities.shape[1] == 2
    for column in range(is_binary, probabilities.shape[1], 1 + is_binary):
        is_hit = y[:, column // 2] == 1 if y.ndim == 2 else y == column
        places = np.unique(probabilities[:, column], return_inverse=True)[1]
        hits, misses = np.bincount(places, weights * is_hit), np.bincount(places, weights * ~is_hit)
        if hits.any() and misses.any():
            areas.append(area(hits, misses))
    if not areas:
        raise ValueError("eval_metric='auc' or 'aucpr' needs two classes among the validation rows")
    return float(np.mean(areas))


def area_under_curve(probabilities: Array, y: Array, weights: Array) -> float:
    def area(hits: Array, misses: Array) -> Any:
        return hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum())

    return _mean_over_classes(area, probabilities, y, weights)


def average_precision(probabilities: Array, y: Array, weights: Array) -> float:
    def area(hits: Array, misses: Array) -> Any:
        hits_above, all_above = hits[::-1].cumsum(), (hits + misses)[::-1].cumsum()
        return hits[::-1] @ (hits_above / all_above.clip(1e-300)) / hits.sum()

    return _mean_over_classes(area, probabilities, y, weights)


def error_rate(probabilities: Array, y: Array, weights: Array) -> float:
    is_wrong = ((probabilities[:, 1::2] > 0.5) != y).mean(axis=1) if y.ndim == 2 else pick_classes(probabilities) != y
    return float(np.average(is_wrong, weights=weights))


def _deviances(predicted: Array, y: Array, power: float) -> Array:
    """Tweedie's, which is Poisson's at the power 1 and gamma's at 2."""
    check_domain(y, y > 0 if power == 2 else y >= 0, f"a deviance needs targets {'above' if power == 2 else 'from'} 0")
    mean = predicted.clip(1e-15)
    if power == 1:
        return 2 * (y * np.log(y.clip(1e-300) / mean) - y + mean)
    if power == 2:
        return 2 * (np.log(mean / y) + y / mean - 1)
    a, b = 1 - power, 2 - power
    return 2 * (y**b / (a * b) - y * mean**a / a + mean**b / b)


def _mean(terms: Callable[[Array, Array], Array]) -> Callable[[Standing], float]:
    def measure(rows: Standing) -> float:
        return float(
            np.average(terms(rows.outputs, rows.y.reshape(len(rows.y), -1)).mean(axis=1), weights=rows.weights)
        )

    return measure


_OF_CLASSES = {"error": error_rate, "merror": error_rate, "auc": area_under_curve, "aucpr": average_precision}
_OF_QUERIES = {"ndcg": Ranking.ndcg, "map": Ranking.mean_average_precision}
LOSS_NAMES = ("loss", "logloss", "mlogloss")
CLASS_METRICS = (*LOSS_NAMES, *_OF_CLASSES)
VALUE_METRICS = ("loss", "rmse", "mae", "mape", "pinball", "poisson-deviance", "gamma-deviance", "tweedie-deviance")


def named_metric(name: str, levels: Any, tweedie_power: float) -> Metric:
    """`levels` are the quantiles of the pinball loss."""
    kind, _, cutoff = name.partition("@")
    if name in LOSS_NAMES:
        return Metric(name, None)
    if name in _OF_CLASSES:
        return Metric(name, lambda rows: _OF_CLASSES[name](rows.outputs, rows.y, rows.weights), "auc" in name)
    if kind in _OF_QUERIES:
        return Metric(name, lambda rows: _OF_QUERIES[kind](rows.ranking, rows.raw[:, 0], float(cutoff or "inf")), True)  # type: ignore[arg-type]
    if name == "rmse":
        return Metric(name, lambda rows: math.sqrt(_mean(lambda p, y: (p - y) ** 2)(rows)))
    terms: dict[str, Callable[[Array, Array], Array]] = {
        "mae": lambda p, y: np.abs(p - y),
        "mape": lambda p, y: np.abs(p - y) / np.abs(y).clip(np.finfo(float).eps),
        "pinball": lambda p, y: (y - p) * (np.asarray(levels) - (y < p)),
        "poisson-deviance": lambda p, y: _deviances(p, y, 1),
        "gamma-deviance": lambda p, y: _deviances(p, y, 2),
        "tweedie-deviance": lambda p, y: _deviances(p, y, tweedie_power),
    }
    return Metric(name, _mean(terms[name]))
