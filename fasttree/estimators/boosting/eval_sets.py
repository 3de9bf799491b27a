"""A booster's arguments for its evaluation sets, and its metrics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.boosting.metrics import Metric, function_metric, named_metric
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.scores import Scores
from ...builders.reader import Rows
from ...kernels.jit import Array
from ...model.fitted import apply_link
from ...model.outputs import label_outputs
from ...workers import one_at_a_time
from ..parameters import FUNCTION, Allowed
from .predicting import as_decisions, as_probabilities


def list_eval_sets(single: Rows, eval_set: Any, weights: Any, margins: Any, qids: Any = None) -> list[Rows]:
    """`single` holds `X_val`, `y_val` and their weights."""
    is_pair = isinstance(eval_set, tuple) and len(eval_set) == 2 and not isinstance(eval_set[0], tuple | list)
    pairs = [eval_set] if is_pair else [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(x, list | tuple) and len(x) == 2 for x in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs")
    by_name = {"sample_weight_eval_set": weights, "base_margin_eval_set": margins, "eval_qid": qids}
    for name, entries in by_name.items():
        if entries is not None and (not isinstance(entries, list | tuple) or len(entries) != len(pairs)):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(pairs)} pair(s) in eval_set")
    if any(part is not None for part in single[:3]):
        if pairs:
            raise ValueError("pass either eval_set, or X_val and y_val")
        return [single]
    lines = zip(pairs, *(entries or [None] * len(pairs) for entries in by_name.values()), strict=True)
    return [Rows(X, y, w, margin, qid, f"eval_set[{k}]") for k, ((X, y), w, margin, qid) in enumerate(lines)]


def metrics_of(words: str, test: Callable[[str], Any]) -> Allowed:
    """The rule for `eval_metric`, given that for its names."""
    one = Allowed(words, lambda value: isinstance(value, str) and bool(test(value))) | FUNCTION
    return one | Allowed("a list of those", lambda x: isinstance(x, list | tuple) and bool(x) and all(map(one.test, x)))


class KnownPredictions:
    """Stands in for the estimator before a scikit-learn scorer."""

    def __init__(self, estimator: Any, classes: Any, raw: Array, link: str) -> None:
        self.__sklearn_tags__ = estimator.__sklearn_tags__
        self.classes_ = np.arange(len(classes)) if isinstance(classes, list) else classes
        self.predict = lambda X: label_outputs(apply_link(link, raw.copy()), classes)
        self.predict_proba = lambda X: as_probabilities(apply_link(link, raw.copy()), classes)
        self.decision_function = lambda X: as_decisions(raw.copy(), classes)
        for name in "predict", "predict_proba", "decision_function":
            getattr(self, name).__name__ = name  # Scorers tell the methods apart by name.


def predictions_of(scores: Scores, objective: Objective) -> Array:
    """What a metric function is given: values or probabilities, and of two classes only the second's."""
    outputs = apply_link(objective.link, scores.raw.copy())
    outputs = outputs[:, 1::2] if objective.link == "logistic" else outputs
    return outputs[:, -1] if outputs.shape[1] == 1 or 0 < scores.target.n_classes <= 2 else outputs


def _own_metric(function: Any, estimator: Any, classes: Any) -> Metric:
    call = one_at_a_time(function)

    def truth(scores: Scores) -> Array:
        return classes[scores.target.values] if isinstance(classes, np.ndarray) else scores.target.values.copy()

    def score(scores: Scores, objective: Objective) -> float:
        weights = {} if scores.weights is None or np.ptp(scores.weights) == 0 else {"sample_weight": scores.weights}
        known = KnownPredictions(estimator, classes, scores.raw, objective.link)
        return float(call(known, scores.raw, truth(scores), **weights))

    def measure(scores: Scores, objective: Objective) -> float:
        return float(call(truth(scores), predictions_of(scores, objective)))

    if hasattr(function, "_score_func"):
        name = "neg_" * (function._sign < 0) + getattr(function._score_func, "__name__", "score")
        return function_metric(name, score, is_maximised=True)
    return function_metric(getattr(function, "__name__", "metric"), measure)


def loss_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that `named_metric` takes."""
    return {x: parameters[x] for x in ("quantile_alpha", "tweedie_variance_power", "huber_slope") if x in parameters}


def read_metrics(estimator: Any, classes: Any) -> list[Metric]:
    """A name that comes twice gets its place in the list added."""
    choices = estimator.eval_metric if isinstance(estimator.eval_metric, list | tuple) else [estimator.eval_metric]
    settings = loss_settings(vars(estimator))
    metrics: list[Metric] = []
    for k, choice in enumerate(choices):
        metric = (
            named_metric(choice, **settings) if isinstance(choice, str) else _own_metric(choice, estimator, classes)
        )
        is_taken = any(metric.name == other.name for other in metrics)
        metrics.append(metric._replace(name=f"{metric.name}_{k}") if is_taken else metric)
    return metrics
