"""What a user hands to a booster to watch its fit: evaluation sets, metrics and callbacks."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..builders.boosting.losses import Loss
from ..builders.boosting.metrics import Metric, Standing, named_metric
from ..builders.boosting.ranking import LAMBDARANK
from ..builders.boosting.run import History
from ..builders.examples import Examples, Target
from ..data.communicator import Communicator
from ..data.targets import read_ids, read_offsets
from ..kernels.jit import Array
from .boosted import as_decisions, as_probabilities
from .parameters import FUNCTION, Allowed, check_parameter
from .tasks import label_outputs
from .training import Training


class Given(NamedTuple):
    """Rows as the user gave them. `title` says which set of `eval_set` they are."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None
    title: str = ""


def list_eval_sets(single: Given, eval_set: Any, weights: Any, margins: Any, qids: Any = None) -> list[Given]:
    """`single` holds `X_val` and its companions."""
    is_pair = isinstance(eval_set, tuple) and len(eval_set) == 2 and not isinstance(eval_set[0], tuple | list)
    pairs = [eval_set] if is_pair else [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(x, list | tuple) and len(x) == 2 for x in pairs):
        raise ValueError("eval_set must be a list of (X, y) pairs")
    companions = {"sample_weight_eval_set": weights, "base_margin_eval_set": margins, "eval_qid": qids}
    for name, entries in companions.items():
        if entries is not None and (not isinstance(entries, list | tuple) or len(entries) != len(pairs)):
            raise ValueError(f"{name} must be a list with an entry for each of the {len(pairs)} pair(s) in eval_set")
    if any(part is not None for part in single[:3]):
        if pairs:
            raise ValueError("pass either eval_set, or X_val and y_val")
        return [single]
    lines = zip(pairs, *(entries or [None] * len(pairs) for entries in companions.values()), strict=True)
    return [Given(X, y, w, margin, qid, f"eval_set[{k}]") for k, ((X, y), w, margin, qid) in enumerate(lines)]


def with_companions(target: Target, given: Given, loss: Loss) -> Target:
    """The target with its offsets and its queries."""
    n_rows, ranks = len(target.values), loss == LAMBDARANK
    margin_name, qid_name = ("base_margin_eval_set", "eval_qid") if given.title else ("base_margin", "qid")
    if ranks and given.qid is None:
        raise ValueError(f"ranking needs {qid_name}, the query of each row")
    if not ranks and given.qid is not None:
        raise ValueError(f"{qid_name} is for GradientBoostingRanker")
    return target._replace(
        offsets=read_offsets(given.base_margin, n_rows, loss.width, loss.link, margin_name),
        queries=read_ids(given.qid, n_rows, qid_name)[1] if ranks else None,
    )


def read_eval_set(training: Training, given: Given, loss: Loss) -> Examples:
    try:
        examples = training.read_validation(*given[:3])
        if examples is None:
            raise ValueError("X_val and y_val are None")
        if (given.base_margin is None) != (training.target.offsets is None):
            raise ValueError("base_margin needs eval_set with base_margin_eval_set, and the other way round")
        y = examples.target.values
        if y.min() < 0 < examples.target.n_classes:
            raise ValueError(
                f"y_val has a class that {'training' if given.title else 'y'} lacks, first in row {y.argmin()}"
            )
        loss.check_targets(y)
        return Examples(examples.table, with_companions(examples.target, given, loss))
    except ValueError as error:
        if not given.title:
            raise
        message = re.sub(r"\b(X|y|sample_weight)_val\b", r"\1", str(error))
        raise ValueError(f"{given.title}: {message}") from None


def metrics_of(words: str, test: Callable[[str], Any]) -> Allowed:
    """The rule for `eval_metric`, given that for its names."""
    one = Allowed(words, lambda value: isinstance(value, str) and bool(test(value))) | FUNCTION
    return one | Allowed("a list of those", lambda x: isinstance(x, list | tuple) and bool(x) and all(map(one.test, x)))


class _Answers:
    """Stands in for the estimator before a scikit-learn scorer, with predictions that are known already."""

    def __init__(self, estimator: Any, classes: Any, rows: Standing) -> None:
        self.__sklearn_tags__ = estimator.__sklearn_tags__
        self.classes_ = np.arange(len(classes)) if isinstance(classes, list) else classes
        self.predict = lambda X: label_outputs(rows.outputs.copy(), classes)
        self.predict_proba = lambda X: as_probabilities(rows.outputs.copy(), classes)
        self.decision_function = lambda X: as_decisions(rows.raw.copy(), classes)
        for name in "predict", "predict_proba", "decision_function":
            getattr(self, name).__name__ = name  # Scorers tell the methods apart by name.


def _own_metric(function: Any, estimator: Any, classes: Any) -> Metric:
    def truth(rows: Standing) -> Array:
        return classes[rows.y] if isinstance(classes, np.ndarray) else rows.y.copy()

    def score(rows: Standing) -> float:
        weights = {} if (rows.weights == 1).all() else {"sample_weight": rows.weights}
        return float(function(_Answers(estimator, classes, rows), rows.raw, truth(rows), **weights))

    def measure(rows: Standing) -> float:
        is_binary = isinstance(classes, np.ndarray) and len(classes) <= 2
        outputs = as_probabilities(rows.outputs.copy(), classes)
        return float(function(truth(rows), outputs[:, -1] if is_binary or outputs.shape[1] == 1 else outputs))

    if hasattr(function, "_score_func"):
        return Metric("neg_" * (function._sign < 0) + getattr(function._score_func, "__name__", "score"), score, True)
    return Metric(getattr(function, "__name__", "metric"), measure)


def read_metrics(estimator: Any, classes: Any) -> list[Metric]:
    """A name that comes twice gets its place in the list added."""
    choices = estimator.eval_metric if isinstance(estimator.eval_metric, list | tuple) else [estimator.eval_metric]
    settings = getattr(estimator, "quantile_alpha", 0.5), getattr(estimator, "tweedie_variance_power", 1.5)
    metrics: list[Metric] = []
    for k, choice in enumerate(choices):
        metric = named_metric(choice, *settings) if isinstance(choice, str) else _own_metric(choice, estimator, classes)
        is_taken = any(metric.name == other.name for other in metrics)
        metrics.append(metric._replace(name=f"{metric.name}_{k}") if is_taken else metric)
    return metrics


@dataclass
class Round:
    """What a callback is given. Setting `learning_rate` changes it from the next round on."""

    iteration: int  # from 0
    metrics: dict[str, dict[str, float]]  # the latest of `evals_result_`
    train_loss: float
    learning_rate: float

    def __str__(self) -> str:
        values = (f"{name} {metric} {x:.5g}" for name, line in self.metrics.items() for metric, x in line.items())
        return ", ".join([f"train loss {self.train_loss:.5g}", *values])


def latest_round(history: History, train_loss: list[float], learning_rate: float) -> Round:
    metrics = {name: {metric: x[-1] for metric, x in columns.items()} for name, columns in history.items()}
    return Round(len(train_loss) - 1, metrics, train_loss[-1], learning_rate)


def call_back(callbacks: list[Any], state: Round, communicator: Communicator) -> tuple[bool, float]:
    """Whether any callback of any process asks to stop, and the first process's learning rate."""

    def call() -> tuple[bool, float]:
        answers = [callback(state) for callback in callbacks]
        check_parameter("learning_rate", state.learning_rate, owner="after the callbacks")
        return any(answer is True or answer is np.True_ for answer in answers), float(state.learning_rate)

    stops, rates = zip(*communicator.gather(communicator.together(call)), strict=True)
    return any(stops), rates[0]
