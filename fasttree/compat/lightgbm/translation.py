"""From LightGBM's parameters to the plan of a fit."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...builders.boosting.metrics import query_metric
from ...builders.boosting.objectives.base import Custom, Objective
from ...builders.boosting.params import DropStyle, Variant
from ...builders.boosting.scores import Scores
from ...builders.examples import Target
from ...builders.reader import Rows
from ...data.targets import read_classes, read_weights
from ...estimators.boosting.translation import Conventions, predictions_of
from ...estimators.parameters import check_parameter, draw_seed, whole
from ...kernels.binning.edges import MAX_BINS, MAX_FINE_BINS
from ...kernels.jit import Array
from ..objectives import as_in_lightgbm, metric_like
from ..plans import Plan, new_booster
from ..rounds import OwnMeasure, TitledMetric, margins_of, sizes_of
from ..settings import Settings, as_list, as_seed, limit_shape, with_hessians_times
from ..tables import learn_like
from .callbacks import LightGBMAdapter
from .names import ALIASES, DEFAULTS, METRICS, OBJECTIVES, ONLY, RENAMED, WITHOUT_EFFECT, choose_spelling

POISSON_STEP = 0.7  # `poisson_max_delta_step`, whose exponential multiplies LightGBM's hessians
NO_METRIC = ("None", "none", "na", "null", "custom")
CUTOFFS = (1, 2, 3, 4, 5)


def read_settings(owner: str, given: dict[str, Any]) -> Settings:
    return Settings(owner, given, DEFAULTS, ALIASES, choose_spelling)


def _translate(settings: Settings, X: Any, categorical: Any) -> dict[str, Any]:
    def take(name: str) -> Any:
        return settings.take(name, DEFAULTS[name])

    parameters = settings.renamed(RENAMED) | limit_shape(take("max_depth"), take("num_leaves"))
    share, frequency = take("subsample"), take("subsample_freq")
    if (max_bin := settings.take("max_bin", MAX_BINS)) > MAX_FINE_BINS:
        settings.refuse("max_bin", max_bin, f"it takes up to {MAX_FINE_BINS}")
    way = settings.look_up("boosting_type", take("boosting_type"), {x: x for x in ("gbdt", "gbrt", "dart", "goss")})
    strategy = "goss" if way == "goss" else "bagging"
    strategy = settings.take("data_sample_strategy", strategy)
    sampling = settings.look_up("data_sample_strategy", strategy, {"bagging": "uniform", "goss": "goss"})
    groups = settings.take("interaction_constraints")
    if groups and len({j for group in groups for j in group}) < np.shape(X)[1]:
        settings.refuse("interaction_constraints", groups, "list every column, and drop from X those not to be used")
    seed = draw_seed(as_seed(settings.take("random_state", 0)))
    seeds = [settings.take(f"{name}_seed", 0) % 2**32 for name in ("bagging", "feature_fraction", "drop", "extra")]
    return parameters | {
        "subsample": share if frequency > 0 else 1.0,
        "subsample_freq": max(1, frequency),
        "min_samples_leaf": max(1, take("min_child_samples")),
        "max_delta_step": max(0.0, settings.take("max_delta_step", 0.0)),
        "max_bins": max_bin,
        "interaction_cst": groups or None,
        "categorical_features": settings.take("categorical_feature", categorical),
        "cat_encoding": "sets",
        "cat_penalty": 0.0,
        "sampling_method": sampling,
        "drop_rate": settings.take("drop_rate", 0.1) * (way == "dart"),
        "max_drop": max(0, settings.take("max_drop", 50)) or None,
        "random_state": seed + sum(x << (64 + 32 * k) for k, x in enumerate(seeds)),
        "n_jobs": settings.take("n_jobs") or None,
    }


def _conventions(settings: Settings) -> Conventions:
    most_chosen = settings.take("max_cat_threshold", 32)
    check_parameter("max_cat_threshold", most_chosen, whole(1, 2**30))
    normalize = "tree" if settings.take("xgboost_dart_mode") else "count"
    variant = Variant(
        rounds_columns=lambda x: int(x + 0.5),
        sets_rare_categories_aside=True,
        max_cat_threshold=int(most_chosen),
        drop_style=DropStyle(bool(settings.take("uniform_drop")), False, normalize),
    )
    return Conventions(functools.partial(learn_like, "lightgbm"), as_in_lightgbm, variant)


def _weigh_classes(settings: Settings, parameters: dict[str, Any], codes: Array, rows: Rows) -> dict[str, Any]:
    """`is_unbalance` raises the weight of the rarer class. Neither it nor `scale_pos_weight` moves the first score."""
    negative, positive, counts = 1.0, settings.take("scale_pos_weight", 1.0), np.bincount(codes)
    if settings.take("is_unbalance") and len(counts) == 2:
        negative, positive = counts.max() / counts * (1, positive)
    if len(counts) != 2 or negative == positive:
        return parameters
    share = np.average(codes, weights=read_weights(rows.sample_weight, len(codes)))
    start = {"base_score": float(share)} if rows.base_margin is None and 0 < share < 1 else {}
    penalties = {name: parameters[name] / negative for name in ("reg_lambda", "reg_alpha", "min_child_weight", "gamma")}
    return parameters | penalties | start | {"scale_pos_weight": positive / negative}


def _loss(settings: Settings, task: str, parameters: dict[str, Any], rows: Rows) -> tuple[dict[str, Any], str, Any]:
    """The parameters with those of the loss, the default metric, and the objective."""
    classes, codes = read_classes(rows.y if task == "classifier" else [0], None)
    n_classes = len(classes)
    usual = "multiclass" if n_classes > 2 else next(iter(OBJECTIVES[task]))
    objective = settings.take("objective", usual)
    loss, metric = settings.look_up("objective", usual if callable(objective) else objective, OBJECTIVES[task])
    if task == "classifier":
        weighed = _weigh_classes(settings, parameters, codes, rows)
        parameters = weighed if loss == "log_loss" and not callable(objective) else parameters
    if task == "regressor":
        parameters |= settings.renamed(
            {"alpha": ("quantile_alpha", 0.9), "tweedie_variance_power": ("tweedie_variance_power", 1.5)}
        )
        parameters |= {"huber_slope": parameters["quantile_alpha"]} | (
            {"quantile_alpha": 0.9} if loss == "huber" else {}
        )
    if callable(objective):
        return parameters | {"base_score": {"classifier": 0.5, "regressor": 0.0}.get(task)}, metric, objective
    if n_classes > 2 or loss == "softmax":  # Our hessian is 2 p (1 − p), and LightGBM's K / (K − 1) p (1 − p).
        loss, metric = OBJECTIVES[task]["multiclass"]
        parameters = with_hessians_times(n_classes / max(1, n_classes - 1) / 2, parameters)
    if loss == "poisson":
        parameters = with_hessians_times(math.exp(settings.take("poisson_max_delta_step", POISSON_STEP)), parameters)
    return parameters | ({"loss": loss} if loss else {}), metric, objective


def _measures(
    settings: Settings, further: list[str], usual: str, cutoffs: Any, task: str, parameters: dict[str, Any]
) -> list[TitledMetric]:
    """The `further` ones, from `fit`, come first, unless the parameters name them in the same spelling."""
    family = "multi" if usual.startswith("multi") else "binary"

    def in_family(name: str) -> str:
        kind = name.removeprefix("binary_").removeprefix("multi_")
        return f"{family}_{kind}" if kind in ("logloss", "error") else name

    listed = as_list(settings.take("metric", usual))
    first = [name for name in map(in_family, further) if name not in listed or "metric" not in settings.spellings]
    names = [in_family(name.strip()) for entry in first + listed for name in entry.split(",")]
    cutoffs = sorted(as_list(settings.take("eval_at", cutoffs)))
    measures: dict[str, Any] = {}
    for name in (x for x in names if x not in NO_METRIC):
        title, ours, *power = settings.look_up("metric", name, METRICS)
        if ours in ("ndcg", "map"):
            measures |= {f"{title}@{k}": (query_metric(f"{ours}@{k}", credits_order=True),) for k in cutoffs}
        else:
            measures[title] = metric_like(ours, task, {"quantile_alpha": 0.9} | parameters), *power
    return [TitledMetric(title, *rest) for title, rest in measures.items()]


def with_arguments(function: Callable[..., Any]) -> Callable[[Array, Target], Any]:
    """An estimator's own objective or metric takes the first two, three or four of these."""
    parameters = inspect.signature(function).parameters.values()
    count = sum(x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in parameters)

    def call(predictions: Array, target: Target) -> Any:
        arguments = [target.values.astype(np.float64), predictions, target.weights]
        return function(*[*arguments, sizes_of(target.queries) if count > 3 else None][: max(2, count)])

    return call


def _own_measure(function: Callable[[Array, Target], Any], is_raw: bool) -> OwnMeasure:
    def measure(scores: Scores, objective: Objective) -> Any:
        is_whole = objective.link == "softmax"  # Also two classes then have a column each.
        predictions = margins_of(scores) if is_raw else predictions_of(scores, objective)
        if is_whole and predictions.ndim == 1:
            predictions = np.column_stack([1 - predictions, predictions])
        found = function(predictions, scores.target)
        return found if isinstance(found, list) else [found]

    return measure


def plan_fit(
    settings: Settings,
    task: str,
    rows: Rows,
    *,
    categorical: Any = "auto",
    metrics: Any = None,
    cutoffs: Any = CUTOFFS,
    callbacks: Any = None,
    earlier: Any = None,
    adapt: Callable[[Any], Callable[[Array, Target], Any]] = with_arguments,
) -> tuple[Plan, Any]:
    """The plan, and the objective. `adapt` makes the user's objective or metric take predictions and a target."""
    parameters = _translate(settings, rows.X, categorical)
    rate = parameters["learning_rate"]
    parameters, usual_metric, objective = _loss(settings, task, parameters, rows)
    further = [x for x in as_list(metrics) if isinstance(x, str)]
    watcher = LightGBMAdapter(
        settings,
        as_list(callbacks),
        _measures(settings, further, usual_metric, cutoffs, task, parameters),
        [_own_measure(adapt(x), callable(objective)) for x in as_list(metrics) if callable(x)],
        parameters["learning_rate"] / rate if rate else 1.0,
    )
    conventions = _conventions(settings)
    settings.finish(WITHOUT_EFFECT, ONLY)
    if callable(objective):
        function = adapt(objective)
        conventions = conventions._replace(objective=lambda ours: Custom(function, ours, takes_target=True))
    return Plan(new_booster(task, parameters, earlier), rows, conventions, watcher, adds_offsets=True), objective
