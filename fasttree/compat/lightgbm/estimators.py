"""LightGBM's scikit-learn classes."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from typing import Any, Self

import numpy as np

from ...builders.reader import Rows
from ...estimators.base import adopt, fitted_model
from ...estimators.boosting.predicting import importances, raw_scores, with_rounds
from ...export.lightgbm import to_lightgbm
from ...kernels.jit import Array
from ...model.outputs import label_outputs
from ..handing import as_original
from ..ported import Ported, of_booster
from ..settings import as_list
from ..tables import queries_of, with_class_weight
from .names import DEFAULTS, WITHOUT_EFFECT
from .translation import CUTOFFS, plan_fit, read_settings


def _entry(given: dict[str, Any], name: str, k: int) -> Any:
    """An evaluation set's part of an argument: a list, which may end early, or a dict by the sets' numbers."""
    entries = given.get(name)
    if entries is not None and not isinstance(entries, list | tuple | dict):
        raise ValueError(f"{name} must be a list with an entry for each evaluation set")
    return (entries if isinstance(entries, dict) else dict(enumerate(entries or ()))).get(k)


def read_rows(X: Any, y: Any, weights: Any, offsets: Any, sizes: Any, title: str = "") -> Rows:
    """The offsets of several classes may be flat, one class after the other."""
    if offsets is not None and np.ndim(offsets) == 1 and len(offsets) > len(y) > 0 and len(offsets) % len(y) == 0:
        offsets = np.reshape(np.asarray(offsets), (len(y), -1), order="F")
    qid = None if sizes is None else queries_of(sizes, "eval_group" if title else "group", len(y))
    return Rows(X, y, weights, offsets, qid, title)


def columns_by_place(columns: Any, names: Any) -> Any:
    """`names` is `feature_name`, which the table itself does not have."""
    if isinstance(names, str) or isinstance(columns, str) or columns is None:
        return columns
    return [list(names).index(x) if isinstance(x, str) else x for x in columns]


def _eval_pairs(given: dict[str, Any]) -> list[Any]:
    if given["eval_X"] is None:
        pairs = [given["eval_set"]] if isinstance(given["eval_set"], tuple) else as_list(given["eval_set"])
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError("eval_set must be a list of (X, y) pairs")
        return pairs
    is_several = isinstance(given["eval_X"], tuple)
    return [*zip(given["eval_X"], given["eval_y"], strict=True)] if is_several else [(given["eval_X"], given["eval_y"])]


def _eval_sets(given: dict[str, Any], rows: Rows) -> tuple[list[tuple[str, Rows]], str | None]:
    """The sets with their names, and the name of the training set. That comes first, and has its own weights."""
    sets, training, names = [], {}, as_list(given["eval_names"])
    for k, (X, y) in enumerate(_eval_pairs(given)):
        if X is rows.X and y is rows.y:
            training = {names[k] if k < len(names) else "training": rows._replace(title=f"eval_set[{k}]")}
            continue
        weights, classes, offsets, sizes = (
            _entry(given, f"eval_{name}", k) for name in ("sample_weight", "class_weight", "init_score", "group")
        )
        if (sizes is None) != (rows.qid is None):
            raise ValueError("ranking needs an entry of eval_group for each evaluation set")
        own = read_rows(X, y, with_class_weight(classes, y, weights), offsets, sizes, f"eval_set[{k}]")
        sets.append((names[k] if k < len(names) else f"valid_{k}", own))
    return [*training.items(), *sets], next(iter(training), None)


class LGBMModel(Ported):
    _named = DEFAULTS

    importance_type: str
    n_jobs: Any
    objective_: Any

    def _fit(self, given: dict[str, Any]) -> Self:
        """`given` holds the arguments of `fit`."""
        settings, task = read_settings(type(self).__name__, self._originals_parameters()), self._estimator_type
        X, y, weights = given["X"], given["y"], given["sample_weight"]
        weights = with_class_weight(settings.take("class_weight"), y, weights) if task == "classifier" else weights
        rows = read_rows(X, y, weights, given["init_score"], given.get("group"))
        names = given["feature_name"]
        plan, objective = plan_fit(
            settings,
            task,
            rows,
            categorical=columns_by_place(given["categorical_feature"], names),
            metrics=given["eval_metric"],
            cutoffs=given.get("eval_at", CUTOFFS),
            callbacks=given["callbacks"],
            earlier=given["init_model"],
        )
        watcher: Any = plan.watcher
        sets, watcher.training_name = _eval_sets(given, rows)
        booster = plan.fit(sets)
        usual_names = fitted_model(booster).schema.names or [f"Column_{j}" for j in range(booster.n_features_in_)]
        vars(booster).update(_is_raw=callable(objective), _names=None if isinstance(names, str) else list(names))
        return self._keep(
            with_rounds(booster, (0, watcher.best_iteration)),
            objective_=objective,
            evals_result_=watcher.curves(list),
            best_iteration_=watcher.best_iteration,
            best_score_=watcher.best_score,
            feature_name_=usual_names if isinstance(names, str) else list(names),
        )

    @property
    def booster_(self) -> Any:
        """The fasttree estimator. What it lacks comes from `to_lightgbm` of it."""
        return as_original(self._native, "lightgbm", to_lightgbm)

    n_features_ = of_booster("n_features_in_")
    n_estimators_ = n_iter_ = of_booster("n_estimators_")

    @property
    def feature_importances_(self) -> Array:
        """Each column's splits, or with `importance_type="gain"` their summed gains."""
        is_count = self.importance_type == "split"
        return importances(self._native, "count" if is_count else "total_gain").astype(
            np.int64 if is_count else np.float64
        )

    def _predict(
        self, method: str, X: Any, kinds: tuple[bool, ...], first: int, n_rounds: int | None, others: dict[str, Any]
    ) -> Any:
        """`kinds` says whether raw scores, leaves or contributions are wanted. Only the first round holds the base."""
        (is_raw, leaves, shares), n_fitted, first = kinds, self._native.n_estimators_, max(0, first)
        rounds = first, min(n_fitted, first + n_rounds if n_rounds and n_rounds > 0 else n_fitted)
        view = with_rounds(self._native, None if rounds == (0, n_fitted) else rounds)
        if others or self.n_jobs not in (None, view.n_jobs):
            view = self._for_prediction(view, others)
        if first:
            model = fitted_model(view)
            view = adopt(view, dataclasses.replace(model, base=np.zeros(model.width)))
        if leaves:
            return view.apply(X).astype(np.int32)
        if shares:  # LightGBM weighs a node by its rows, and not by its hessians.
            trees = (model := fitted_model(view)).trees
            trees = trees.with_nodes(trees.nodes._replace(weight=trees.nodes.n_rows.astype(np.float64)))
            view = adopt(copy.copy(view), dataclasses.replace(model, trees=trees))
            values = np.atleast_3d(view.shap_values(X))
            expected = np.broadcast_to(view.expected_value_, (len(values), 1, values.shape[2]))
            return np.concatenate([values, expected], axis=1).transpose(0, 2, 1).reshape(len(values), -1)
        if callable(self.objective_) and self._estimator_type == "classifier" and not is_raw:
            is_raw = True
            warnings.warn("with a custom objective, as in LightGBM, the predictions are raw scores", stacklevel=3)
        return label_outputs(raw_scores(view, X), None) if is_raw else getattr(view, method)(X)

    def _for_prediction(self, view: Any, others: dict[str, Any]) -> Any:
        settings = read_settings(type(self).__name__, others)
        n_jobs = settings.take("n_jobs", self.n_jobs or view.n_jobs)
        settings.finish(WITHOUT_EFFECT, dict.fromkeys(["pred_early_stop", "predict_disable_shape_check"], (False,)))
        return copy.copy(view).set_params(n_jobs=n_jobs or None)

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        return self._predict("predict", X, (raw_score, pred_leaf, pred_contrib), start_iteration, num_iteration, kwargs)


class _LGBMPointwise(LGBMModel):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        *,
        eval_class_weight: Any = None,
        eval_init_score: Any = None,
        eval_metric: Any = None,
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        return self._fit(locals())


class LGBMRegressor(_LGBMPointwise):
    """`lightgbm.LGBMRegressor` on our booster."""

    _estimator_type = "regressor"


class LGBMClassifier(_LGBMPointwise):
    """`lightgbm.LGBMClassifier` on our booster."""

    _estimator_type = "classifier"

    classes_ = of_booster("classes_")
    n_classes_ = of_booster("n_classes_")

    def predict_proba(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
        **kwargs: Any,
    ) -> Any:
        kinds = raw_score, pred_leaf, pred_contrib
        return self._predict("predict_proba", X, kinds, start_iteration, num_iteration, kwargs)

    def decision_function(self, X: Any) -> Array:
        return self.predict(X, raw_score=True)


class LGBMRanker(LGBMModel):
    """`lightgbm.LGBMRanker` on our booster."""

    _estimator_type = "ranker"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        init_score: Any = None,
        group: Any = None,
        eval_set: Any = None,
        eval_names: Any = None,
        eval_sample_weight: Any = None,
        eval_init_score: Any = None,
        eval_group: Any = None,
        eval_metric: Any = None,
        eval_at: Any = (1, 2, 3, 4, 5),
        feature_name: Any = "auto",
        categorical_feature: Any = "auto",
        callbacks: Any = None,
        init_model: Any = None,
        *,
        eval_X: Any = None,
        eval_y: Any = None,
    ) -> Self:
        if group is None:
            raise ValueError("ranking needs group, the number of rows in each query")
        return self._fit(locals())
