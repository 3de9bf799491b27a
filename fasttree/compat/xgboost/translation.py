"""From XGBoost's parameters to the plan of a fit."""

from __future__ import annotations

import ast
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.boosting.metrics import error_rate, query_metric
from ...builders.boosting.objectives.base import Custom, Objective
from ...builders.boosting.params import DropStyle, Variant
from ...builders.boosting.scores import Scores
from ...builders.examples import Target
from ...builders.reader import Rows
from ...data.frames import read_frame
from ...data.targets import read_classes, read_numbers, read_weights
from ...estimators.boosting.translation import Conventions, predictions_of
from ...estimators.parameters import check_parameter
from ...kernels.binning.edges import MAX_BINS, MAX_FINE_BINS
from ...kernels.jit import Array
from ..objectives import as_in_xgboost, metric_like
from ..plans import Plan, new_booster
from ..rounds import OwnMeasure, TitledMetric, labels_of, margins_of, sizes_of
from ..settings import LEAST_RATE, Settings, as_list, as_seed, limit_shape, with_hessians_times
from ..tables import learn_like
from .callbacks import XGBoostAdapter, stopping_rule
from .names import METRICS, OBJECTIVES, ONLY, SAME, WITHOUT_EFFECT

POISSON_STEP = 0.7  # XGBoost's `max_delta_step` for that loss, whose exponential also multiplies its hessians


def _literal(value: Any) -> Any:
    return ast.literal_eval(value) if isinstance(value, str) else value


def _translate(settings: Settings, X: Any) -> dict[str, Any]:
    parameters = settings.renamed({name: (name, default) for name, default in SAME.items()})
    parameters |= limit_shape(settings.take("max_depth", 6), settings.take("max_leaves", 0))
    if settings.take("grow_policy") != "lossguide" and parameters["max_leaf_nodes"]:
        settings.refuse("max_leaves", parameters["max_leaf_nodes"], "it needs grow_policy='lossguide'")
    if (max_bin := settings.take("max_bin", MAX_BINS)) > MAX_FINE_BINS + 1:
        settings.refuse("max_bin", max_bin, f"it takes up to {MAX_FINE_BINS + 1}")
    directions = _literal(settings.take("monotone_constraints"))
    if directions is not None and not isinstance(directions, dict):
        directions = dict(enumerate(np.ravel(directions).tolist()))  # The list may end early.
    if (groups := _literal(settings.take("interaction_constraints")) or None) is not None:
        names = (frame := read_frame(X)).names or range(frame.shape[1])
        listed = {column for group in groups for column in group}
        groups = [*groups, *([j] for j, name in enumerate(names) if j not in listed and name not in listed)]
    kinds = settings.take("feature_types")
    return parameters | {
        "learning_rate": LEAST_RATE if parameters["learning_rate"] == 0 else parameters["learning_rate"],
        "random_state": as_seed(parameters["random_state"]),
        "max_bins": max_bin - (max_bin in (MAX_BINS + 1, MAX_FINE_BINS + 1)),
        "monotonic_cst": directions,
        "interaction_cst": groups,
        "categorical_features": "auto" if kinds is None else [kind == "c" for kind in kinds],
        "n_jobs": settings.take("n_jobs") or None,
        "cat_encoding": "sets",
        "cat_penalty": 0.0,
        "cat_smooth": 0.0,
    }


def _dart(settings: Settings) -> tuple[dict[str, Any], DropStyle]:
    def choose(name: str, *options: str) -> str:
        return settings.look_up(name, settings.take(name, options[0]), {x: x for x in options})

    is_on = choose("booster", "gbtree", "dart") == "dart"
    rates = {"drop_rate": settings.take("rate_drop", 0.0) * is_on, "skip_drop": settings.take("skip_drop", 0.0)}
    is_uniform, drops_one = choose("sample_type", "uniform", "weighted") == "uniform", settings.take("one_drop")
    style = DropStyle(is_uniform, bool(drops_one and is_on), choose("normalize_type", "tree", "forest"))
    return rates | {"max_drop": None}, style


def with_censoring(rows: Rows) -> Rows:
    """A negative label is a censored time. Two columns are the bounds of the time."""
    if np.ndim(rows.y) < 2:
        y = read_numbers(rows.y, None, "the label")
        return rows._replace(y=np.column_stack([y > 0, np.abs(y)]))
    lower, upper = np.transpose(rows.y)
    return rows._replace(y=np.column_stack([upper < np.inf, lower, np.where(upper < np.inf, upper, lower)]))


def _start_by_newton(rows: Rows, scale_pos_weight: float) -> float:
    """XGBoost's first prediction with `scale_pos_weight`: one step of Newton's method from 0, and not the mean."""
    check_parameter("scale_pos_weight", scale_pos_weight)
    codes = read_classes(rows.y, None)[1]
    weights = read_weights(rows.sample_weight, len(codes))
    share = np.average(codes, weights=np.where(codes, scale_pos_weight, 1.0) * (1.0 if weights is None else weights))
    return 1 / (1 + math.exp(2 - 4 * share))


def _loss(
    settings: Settings, task: str, parameters: dict[str, Any], rows: Rows, function: Any
) -> tuple[dict[str, Any], str, Any]:
    """The parameters with those of the loss, the default metric, and the objective. That of `train` keeps its link."""
    usual, y = next(iter(OBJECTIVES[task])), rows.y
    objective = settings.take("objective") or usual
    usual, objective = (objective, function) if function else (usual, objective)
    parameters["max_delta_step"] = settings.take("max_delta_step", POISSON_STEP * (objective == "count:poisson"))
    loss, metric = settings.look_up("objective", usual if callable(objective) else objective, OBJECTIVES[task])
    if task == "classifier":
        factor = settings.take("scale_pos_weight", 1.0)
        is_multiclass = loss == "softmax" or (np.ndim(y) == 1 and len(read_classes(y, None)[0]) > 2)
        parameters["scale_pos_weight"] = 1.0 if is_multiclass or callable(objective) else factor
        metric = "mlogloss" if is_multiclass else metric
        if parameters["scale_pos_weight"] != 1 and parameters["base_score"] is None and np.ndim(y) == 1:
            parameters["base_score"] = _start_by_newton(rows, factor)
    if loss == "poisson":
        parameters = with_hessians_times(math.exp(parameters["max_delta_step"]), parameters)
    if task == "regressor":
        parameters |= settings.renamed(
            {x: (x, y) for x, y in (("quantile_alpha", 0.5), ("tweedie_variance_power", 1.5), ("huber_slope", 1.0))}
        )
    if loss == "aft":
        parameters["aft_distribution"] = settings.take("aft_loss_distribution", "normal")
        parameters["aft_scale"] = settings.take("aft_loss_distribution_scale", 1.0)
    if (callable(objective) or loss == "aft") and parameters["base_score"] is None and task != "ranker":
        parameters["base_score"] = 0.5
    return parameters | ({"loss": loss} if loss else {}), metric, objective


def _measure(settings: Settings, title: str, task: str, parameters: dict[str, Any]) -> TitledMetric:
    name, at, number = title.partition("@")
    ours = settings.look_up("eval_metric", name, METRICS)
    if at and not (number.isdigit() if ours in ("ndcg", "map") else ours in ("error", "tweedie")):
        settings.refuse("eval_metric", title)
    if ours in ("ndcg", "map"):
        return TitledMetric(title, query_metric(title, credits_order=True))
    if at and ours == "error":
        return TitledMetric(title, error_rate(title, float(number)))
    power = {"tweedie_variance_power": float(number)} if at else {}
    return TitledMetric(title, metric_like(ours, task, parameters | power))


def estimators_objective(function: Callable[..., Any]) -> Callable[[Array, Target], Any]:
    """Adapt an estimator's objective. If it takes no `sample_weight`, the weights are applied here."""
    takes_weights = "sample_weight" in inspect.signature(function).parameters

    def call(raw: Array, target: Target) -> Any:
        y, weights = target.values.astype(np.float64), target.weights
        if weights is None or takes_weights:
            return function(y, raw, **{} if weights is None else {"sample_weight": weights})
        return tuple((np.transpose(part) * weights).T for part in function(y, raw))

    return call


def estimators_metric(function: Callable[..., Any]) -> Callable[[Array, Target], Any]:
    """A ranker's is taken query by query, and weighted by their sizes."""
    parameters = inspect.signature(function).parameters.values()
    takes_weights = any(x.name == "sample_weight" or x.kind == x.VAR_KEYWORD for x in parameters)

    def call(predictions: Array, target: Target) -> Any:
        y, weights = labels_of(target), target.weights
        if target.queries is None:
            given = {"sample_weight": weights} if weights is not None and takes_weights else {}
            return function.__name__, function(y, predictions, **given)
        sizes: Any = sizes_of(target.queries)
        queries = np.split(np.argsort(target.queries, kind="stable"), sizes.cumsum()[:-1])
        values = [function(y[rows], predictions[rows]) if len(rows) > 1 else 1.0 for rows in queries]
        return function.__name__, np.average(values, weights=sizes)

    return call


def _own_measure(function: Callable[[Array, Target], Any], objective: Any) -> OwnMeasure:
    def measure(scores: Scores, ours: Objective) -> Any:
        predictions = margins_of(scores) if callable(objective) else predictions_of(scores, ours)
        if objective == "multi:softmax":
            predictions = scores.raw.argmax(axis=1).astype(np.float64)
        found = function(predictions, scores.target)
        return [(title, value, False) for title, value in (found if isinstance(found, list) else [found])]

    return measure


def plan_fit(
    settings: Settings,
    task: str,
    rows: Rows,
    verbose: Any,
    earlier: Any,
    adapt_objective: Callable[[Any], Callable[[Array, Target], Any]] = estimators_objective,
    adapt_metric: Callable[[Any], Callable[[Array, Target], Any]] = estimators_metric,
    function: Any = None,
) -> Plan:
    """The adapters make the user's objective and metric take predictions and a target. The user's metric comes last."""
    rates, drop_style = _dart(settings)
    parameters = _translate(settings, rows.X) | rates
    rate = parameters["learning_rate"]
    parameters, usual_metric, objective = _loss(settings, task, parameters, rows, function)
    metrics = as_list(settings.take("eval_metric"))
    usual = [] if settings.take("disable_default_eval_metric") else [usual_metric]
    names = dict.fromkeys([x for x in metrics if not callable(x)] or usual)
    watcher = XGBoostAdapter(
        settings,
        [*as_list(settings.take("callbacks")), *stopping_rule(settings.take("early_stopping_rounds"))],
        verbose,
        [_measure(settings, name, task, parameters) for name in names],
        [_own_measure(adapt_metric(x), objective) for x in metrics if callable(x)],
        parameters["learning_rate"] / rate,
    )
    settings.finish(WITHOUT_EFFECT, ONLY)
    variant = Variant(zeroes_light_categories=True, drop_style=drop_style)
    conventions = Conventions(functools.partial(learn_like, "xgboost"), as_in_xgboost, variant)
    if callable(objective):
        adapted = adapt_objective(objective)
        conventions = conventions._replace(objective=lambda ours: Custom(adapted, ours, takes_target=True))
    return Plan(new_booster(task, parameters, earlier), rows, conventions, watcher)
