"""Reading a booster's evaluation sets and metrics, and the offsets and queries of any rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.boosting.metrics import Metric, function_metric, named_metric
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.scores import Scores
from ...builders.dataset import Dataset
from ...builders.examples import Examples, Target
from ...data.targets import read_ids, read_offsets
from ...kernels.jit import Array
from ...model.fitted import apply_link
from ..inputs import Rows, read_validation
from ..parameters import FUNCTION, Allowed
from ..tasks import label_outputs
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


def with_offsets_and_queries(target: Target, rows: Rows, objective: Objective) -> Target:
    """The target with its offsets and its queries."""
    n_rows, ranks = len(target.values), objective.needs_queries
    margin_name, qid_name = ("base_margin_eval_set", "eval_qid") if rows.title else ("base_margin", "qid")
    if ranks and rows.qid is None:
        raise ValueError(f"ranking needs {qid_name}, the query of each row")
    if not ranks and rows.qid is not None:
        raise ValueError(f"{qid_name} is for GradientBoostingRanker")
    return target._replace(
        offsets=read_offsets(rows.base_margin, n_rows, objective.width, objective.link, margin_name),
        queries=read_ids(rows.qid, n_rows, qid_name)[1] if ranks else None,
    )


def read_eval_set(dataset: Dataset, rows: Rows, objective: Objective, needs_like_offsets: bool = True) -> Examples:
    try:
        examples = read_validation(dataset, *rows[:3])
        if examples is None:
            raise ValueError("X_val and y_val are None")
        if needs_like_offsets and (rows.base_margin is None) != (dataset.target.offsets is None):
            raise ValueError("base_margin needs eval_set with base_margin_eval_set, and the other way round")
        y = examples.target.values
        if y.min() < 0 < examples.target.n_classes:
            raise ValueError(
                f"y_val has a class that {'training' if rows.title else 'y'} lacks, first in row {y.argmin()}"
            )
        objective.check_targets(y)
        return Examples(examples.table, with_offsets_and_queries(examples.target, rows, objective))
    except ValueError as error:
        if not rows.title:
            raise
        message = re.sub(r"\b(X|y|sample_weight)_val\b", r"\1", str(error))
        raise ValueError(f"{rows.title}: {message}") from None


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
    def truth(scores: Scores) -> Array:
        return classes[scores.target.values] if isinstance(classes, np.ndarray) else scores.target.values.copy()

    def score(scores: Scores, objective: Objective) -> float:
        weights = {} if scores.weights is None or np.ptp(scores.weights) == 0 else {"sample_weight": scores.weights}
        known = KnownPredictions(estimator, classes, scores.raw, objective.link)
        return float(function(known, scores.raw, truth(scores), **weights))

    def measure(scores: Scores, objective: Objective) -> float:
        return float(function(truth(scores), predictions_of(scores, objective)))

    if hasattr(function, "_score_func"):
        name = "neg_" * (function._sign < 0) + getattr(function._score_func, "__name__", "score")
        return function_metric(name, score, is_maximised=True)
    return function_metric(getattr(function, "__name__", "metric"), measure)


def loss_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """Those that `named_metric` takes."""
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
