"""From a gradient booster's parameters and rows to the arguments of `fit_boosting`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...builders.boosting.fitting import Fold, fit_boosting
from ...builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS, Metric, function_metric, named_metric
from ...builders.boosting.noise import estimate_scale
from ...builders.boosting.objectives.base import Custom, Objective
from ...builders.boosting.objectives.classification import class_objective
from ...builders.boosting.objectives.ranking import LambdaRank, Pairwise
from ...builders.boosting.objectives.regression import REGRESSION, usual_slopes
from ...builders.boosting.objectives.survival import AcceleratedFailure, Cox
from ...builders.boosting.params import NATIVE_VARIANT, BoostingParams, Variant, resolve
from ...builders.boosting.refit import refit_boosting
from ...builders.boosting.scores import Scores
from ...builders.boosting.training import Callback, calling
from ...builders.checkpoints import Checkpoint
from ...builders.dataset import Dataset
from ...builders.examples import Examples, Split, Target
from ...builders.params import copy_fields
from ...builders.reader import Partitions, Rows, read_eval_sets
from ...data.communicator import LOCAL, Communicator
from ...data.frames import Frame
from ...data.schema import Schema, learn_schema
from ...data.targets import TIME
from ...kernels.jit import SERIAL, Array, use_threads
from ...lazy import need
from ...model.fitted import Model, apply_link
from ...model.outputs import label_outputs
from ...workers import on_calling_thread
from ..base import adopt, read_input
from ..ensemble import earlier_model
from ..loading import seed_and_checkpoint
from ..parameters import FUNCTION, Allowed, check_parameter, one_of
from .predicting import as_decisions, as_probabilities

PROBE_ROWS = 100_000  # at most, on which a metric function shows whether it is to be maximised
PROBE_SCORE = 5.0  # the raw score of a confident class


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


def metrics_or_scorers(names: Sequence[str]) -> Allowed:
    """Other names are looked up in scikit-learn by the fit, so that a saved model opens without it."""
    return metrics_of(f"{one_of(*names).words} or the name of a scikit-learn scorer", bool)


def _named_scorer(name: str, estimator: Any) -> Any:
    """The scikit-learn scorer of this name, or None if the name is one of ours."""
    ours = {"classifier": CLASS_METRICS, "regressor": VALUE_METRICS}.get(estimator._estimator_type)
    if ours is None or name in ours:
        return None
    with contextlib.suppress(ImportError, ValueError):
        if name not in CLASS_METRICS + VALUE_METRICS:
            return need("sklearn.metrics", "sparse").get_scorer(name)
    raise ValueError(
        f"{type(estimator).__name__}: eval_metric must be {one_of(*ours).words}, a function, or with scikit-learn "
        f"installed the name of a scorer, but is {name!r}"
    )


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


def _probes(target: Target, objective: Objective) -> tuple[Array, Array]:
    """Raw scores that predict the target about perfectly, and the same given to the wrong rows."""
    y = target.values
    if target.is_censored:
        good = -np.log(y[:, TIME, None].clip(1e-100))
    elif objective.link == "softmax":
        good = PROBE_SCORE * (y[:, None] == np.arange(objective.width))
    else:
        good = np.broadcast_to(y.reshape(len(y), -1), (len(y), objective.width)).astype(np.float64)
        if objective.link in ("logistic", "sigmoid"):
            good = PROBE_SCORE * (2 * good - 1)
        elif objective.link == "exp":
            good = np.log(good.clip(1e-6 * (good.max() or 1)))
    order, bad = np.argsort(good[:, -1], kind="stable"), np.empty_like(good)
    bad[order] = good[order[::-1]]
    return good, bad


def _is_score(measure: Callable[[Scores, Objective], float], dataset: Dataset, objective: Objective) -> bool | None:
    """Whether a metric is higher for right predictions than for wrong ones. None if these rows do not tell."""
    target = dataset.target.take(np.arange(0, dataset.n_rows, 1 + dataset.n_rows // PROBE_ROWS))
    answer = None
    with contextlib.suppress(Exception):  # The function may take only the rows of an evaluation set.
        good, bad = (measure(Scores(SERIAL, target, raw), objective) for raw in _probes(target, objective))
        answer = True if good > bad else False if good < bad else None
    return next((x for x in dataset.communicator.allgather(answer) if x is not None), None)


def _own_metric(function: Any, estimator: Any, dataset: Dataset, objective: Objective) -> Metric:
    call, classes = on_calling_thread(function), dataset.classes

    def truth(scores: Scores) -> Array:
        return classes[scores.target.values] if isinstance(classes, np.ndarray) else scores.target.values.copy()

    def score(scores: Scores, objective: Objective) -> float:
        weights = {} if scores.weights is None or np.ptp(scores.weights) == 0 else {"sample_weight": scores.weights}
        known = KnownPredictions(estimator, classes, scores.raw, objective.link)
        try:
            return float(call(known, scores.raw, truth(scores), **weights))
        except (ValueError, AttributeError) as error:
            raise ValueError(f"eval_metric {name!r} cannot score this {type(estimator).__name__}: {error}") from error

    def measure(scores: Scores, objective: Objective) -> float:
        try:
            return float(call(truth(scores), predictions_of(scores, objective)))
        except ValueError as error:
            if classes is not None:
                error.add_note("eval_metric gets probabilities; wrap a metric of labels in sklearn's make_scorer")
            raise

    if hasattr(function, "_score_func"):
        name = "neg_" * (function._sign < 0) + getattr(function._score_func, "__name__", "score")
        return function_metric(name, score, is_maximised=True)
    name, is_score = getattr(function, "__name__", "metric"), _is_score(measure, dataset, objective)
    return function_metric(name, measure, name.endswith("score") if is_score is None else is_score)


def loss_settings(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that `named_metric` takes."""
    return {x: parameters[x] for x in ("quantile_alpha", "tweedie_variance_power", "huber_slope") if x in parameters}


def read_metrics(estimator: Any, dataset: Dataset, objective: Objective) -> list[Metric]:
    """A name that comes twice gets its place in the list added."""
    choices = estimator.eval_metric if isinstance(estimator.eval_metric, list | tuple) else [estimator.eval_metric]
    settings = loss_settings(vars(estimator))
    if any(choice in ("huber", "pseudo_huber") for choice in choices) and estimator.huber_slope is None:
        settings["huber_slope"] = usual_slopes(dataset.target, dataset.communicator)
    metrics: list[Metric] = []
    for k, choice in enumerate(choices):
        if not isinstance(choice, str):
            metric = _own_metric(choice, estimator, dataset, objective)
        elif scorer := _named_scorer(choice, estimator):
            metric = _own_metric(scorer, estimator, dataset, objective)._replace(name=choice)
        else:
            metric = named_metric(choice, **settings)
        is_taken = any(metric.name == other.name for other in metrics)
        metrics.append(metric._replace(name=f"{metric.name}_{k}") if is_taken else metric)
    return metrics


class Conventions(NamedTuple):
    """Where other libraries differ from us in ways that no parameter names. `compat` follows theirs."""

    learn_schema: Callable[[Frame, Any, bool], Schema] = learn_schema
    objective: Callable[[Objective], Objective] = lambda ours: ours
    variant: Variant = NATIVE_VARIANT


NATIVE_CONVENTIONS = Conventions()


def objective_for(estimator: Any, target: Target) -> Objective:
    if estimator._estimator_type == "ranker":
        return Pairwise() if estimator.loss == "pairwise" else LambdaRank()
    loss = estimator.loss
    if estimator._estimator_type == "survival":
        return (
            Cox(estimator.ties)
            if loss == "cox"
            else AcceleratedFailure(estimator.aft_distribution, estimator.aft_scale)
        )
    if estimator._estimator_type == "classifier":
        objective = class_objective(
            target, "log_loss" if callable(loss) else loss, getattr(estimator, "scale_pos_weight", 1)
        )
    else:
        kind = REGRESSION["squared_error" if callable(loss) else loss]
        names = list(inspect.signature(kind).parameters)[1:]
        objective = kind(target.n_outputs, *(getattr(estimator, name, None) for name in names))
        if np.size(estimator.quantile_alpha) > 1 and objective.link != "sorted":
            raise ValueError("a list in quantile_alpha needs loss='quantile'")
    return Custom(loss, objective) if callable(loss) else objective


class BoostingJob:
    """An estimator's parameters and training rows, checked and in the builders' terms."""

    def __init__(
        self,
        estimator: Any,
        partitions: Partitions,
        communicator: Communicator = LOCAL,
        conventions: Conventions = NATIVE_CONVENTIONS,
        fitted: Model | None = None,
    ) -> None:
        """The rows are read with the columns and classes of the `fitted` model, if that is given."""
        self.estimator = estimator
        self.variant = conventions.variant
        self.start = fitted or earlier_model(estimator)
        self.dataset = read_input(
            estimator,
            partitions,
            communicator,
            schema=self.start and self.start.schema,
            classes=fitted and fitted.classes,
            learn_schema=conventions.learn_schema,
            objective_for=lambda target: objective_for(estimator, target),
        )
        self.params = copy_fields(estimator, BoostingParams)
        self.objective = self._adapted(conventions.objective(objective_for(estimator, self.dataset.target)))
        self.metrics: Sequence[Metric] = read_metrics(estimator, self.dataset, self.objective)
        self.functions = [*(estimator.callbacks or ())]  # the user's callbacks

    def _adapted(self, objective: Objective) -> Objective:
        """Take from the data what the parameters leave open. A model that is continued keeps its scale."""
        if isinstance(objective, AcceleratedFailure) and objective.scale is None:
            known = self.start and self.start.records.get("aft_scale")
            scale = known or estimate_scale(self.dataset, self.params, objective.distribution)
            return AcceleratedFailure(objective.distribution, scale)
        return objective.adapted_to(self.dataset.target, self.dataset.communicator)

    def read_eval_sets(self, all_partitions: list[Partitions], needs_like_offsets: bool = True) -> list[Examples]:
        return read_eval_sets(all_partitions, self.dataset, self.objective, needs_like_offsets)

    def fit(
        self, eval_sets: list[Examples], callbacks: Sequence[Callback] = (), checkpoint: Checkpoint | None = None
    ) -> Model:
        """Fit one booster on all rows. A given `checkpoint` takes the place of the estimator's own."""
        seed, checkpoint = seed_and_checkpoint(self.estimator, self.dataset.communicator, checkpoint)
        return self._fit([Fold(self.dataset, self.params, seed, eval_sets)], callbacks, checkpoint=checkpoint)[0]

    def fit_folds(
        self, splits: list[Split], seed: int, callbacks: Sequence[Callback] = (), measures_training: bool = False
    ) -> list[Model]:
        """Fit a booster on each split, all on one binning."""
        with use_threads(self.params.n_jobs, self.dataset.n_cells) as threads:
            self.dataset.bin(threads)
        folds = []
        for kept, held in splits:
            part, test = self.dataset.take(kept), self.dataset.examples.take(held)
            folds.append(Fold(part, self.params, seed, [part.examples, test] if measures_training else [test]))
        return self._fit(folds, callbacks, set_names=["train", "test"] if measures_training else ["test"])

    def refit(self, decay_rate: float) -> Model:
        """The fitted model with its leaves from these rows."""
        assert self.start is not None
        model, objective = self.start, self.objective
        if (objective.link, objective.width) != (model.link, model.width):
            raise ValueError(
                f"the model has {model.width} score(s) and the {model.link} link, but y and loss={objective.name!r} "
                f"give {objective.width} and the {objective.link} link"
            )
        self.dataset.check_events()
        params = resolve(self.params, self.dataset, objective, self.variant)
        return refit_boosting(model, self.dataset, objective, params, decay_rate)

    def measure(self) -> float:
        """The fitted model's last metric on these rows, with the sign by which more is better."""
        assert self.start is not None
        (table, target), metric = self.dataset.examples, self.metrics[-1]
        empty = dataclasses.replace(self.start, trees=self.start.trees.slice(0, 0))
        scores = Scores(SERIAL, target, empty.raw_outputs(table, 1, offsets=target.offsets))
        measure = metric.bind(scores, self.objective)  # A custom loss is measured from the first scores.
        scores.raw[:] = self.start.raw_outputs(table, self.params.n_jobs, offsets=target.offsets)
        return measure() if metric.is_maximised else -measure()

    def _fit(self, folds: list[Fold], callbacks: Sequence[Callback], **options: Any) -> list[Model]:
        callbacks = [*callbacks, calling(self.functions)] if self.functions else callbacks
        return fit_boosting(
            folds, self.objective, self.metrics, callbacks, start=self.start, variant=self.variant, **options
        )


def fit_booster(estimator: Any, rows: Rows, eval_rows: list[Rows], functions: Any) -> Any:
    """Fit the estimator in this process, and return it. `functions` are the callbacks that `fit` was given."""
    check_parameter("callbacks", functions)
    job = BoostingJob(estimator, {0: rows})
    job.functions += functions or ()
    return adopt(estimator, job.fit(job.read_eval_sets([{0: own} for own in eval_rows])))


def refit_booster(estimator: Any, settings: Any, model: Model, rows: Rows, decay_rate: float) -> Any:
    """A copy of the estimator with new leaves. `settings` is the gradient booster whose parameters hold."""
    check_parameter("decay_rate", decay_rate)
    model.trees.check_whole("refit")
    if "foreign_loss" in model.records:
        raise ValueError(f"refit needs the model's own loss, but fasttree lacks {model.records['foreign_loss']!r}")
    return adopt(copy.copy(estimator), BoostingJob(settings, {0: rows}, fitted=model).refit(float(decay_rate)))
