"""XGBoost's scikit-learn classes."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS
from ..builders.boosting.training import Callback, Training
from ..data.columns import is_missing
from ..data.frames import is_sparse
from ..data.targets import read_classes
from ..estimators.base import as_shares
from ..estimators.boosting.eval_sets import list_eval_sets
from ..estimators.boosting.fitting import fit_rows
from ..estimators.boosting.predicting import importances, raw_scores, with_rounds
from ..estimators.boosting.translation import Conventions
from ..estimators.inputs import Rows
from ..estimators.tasks import label_outputs
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .ported import Ported, Settings, count_earlier, limit_shape, of_booster, queries_of, with_hessians_times
from .rounds import Measure, Recorder, Stopping, as_list

NAMED = """max_depth max_leaves max_bin grow_policy learning_rate n_estimators verbosity booster tree_method n_jobs
    gamma min_child_weight max_delta_step subsample sampling_method colsample_bytree colsample_bylevel
    colsample_bynode reg_alpha reg_lambda scale_pos_weight base_score random_state num_parallel_tree
    monotone_constraints interaction_constraints importance_type device validate_parameters feature_types
    feature_weights max_cat_to_onehot max_cat_threshold multi_strategy eval_metric early_stopping_rounds callbacks"""
DEFAULTS = dict.fromkeys(NAMED.split()) | {"missing": math.nan, "enable_categorical": False}
ALIASES = {
    "learning_rate": "eta",
    "gamma": "min_split_loss",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "n_jobs": "nthread",
    "random_state": "seed",
}
SAME = {
    "n_estimators": 100,
    "learning_rate": 0.3,
    "gamma": 0.0,
    "min_child_weight": 1.0,
    "reg_alpha": 0.0,
    "reg_lambda": 1.0,
    **dict.fromkeys(["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"], 1.0),
    "sampling_method": "uniform",
    "multi_strategy": "one_output_per_tree",
    "base_score": None,
    "random_state": 0,
}
WITHOUT_EFFECT = """verbosity silent device gpu_id predictor validate_parameters use_label_encoder enable_categorical
    num_class missing importance_type eval_metric early_stopping_rounds callbacks"""
ONLY = {
    "booster": ("gbtree",),
    "tree_method": ("hist", "auto", "gpu_hist"),
    "num_parallel_tree": (1,),
    "max_cat_to_onehot": (4,),
    "max_cat_threshold": (64,),
    "scale_pos_weight": (1,),
}
# By task: our loss, and the default metric.
OBJECTIVES: dict[str, dict[str, tuple[str, str]]] = {
    "classifier": {
        "binary:logistic": ("log_loss", "logloss"),
        "multi:softprob": ("softmax", "mlogloss"),
        "multi:softmax": ("softmax", "mlogloss"),
    },
    "regressor": {
        "reg:squarederror": ("squared_error", "rmse"),
        "reg:linear": ("squared_error", "rmse"),
        "reg:absoluteerror": ("absolute_error", "mae"),
        "reg:quantileerror": ("quantile", "quantile"),
        "count:poisson": ("poisson", "poisson-deviance"),
        "reg:gamma": ("gamma", "gamma-deviance"),
        "reg:tweedie": ("tweedie", "tweedie-deviance"),
    },
    "ranker": {"rank:ndcg": ("", "ndcg@32")},
}
METRICS = {name: name for name in (*CLASS_METRICS, *VALUE_METRICS, "ndcg", "map")} | {"quantile": "pinball"}
POISSON_STEP = 0.7  # XGBoost's `max_delta_step` for that loss, whose exponential also multiplies its hessians


def _literal(value: Any) -> Any:
    return ast.literal_eval(value) if isinstance(value, str) else value


class Reactions(Callback):
    """Early stopping and printing, and XGBoost's callbacks for those and the rate, known by their attributes."""

    recorder: Recorder

    def __init__(self, model: Any, settings: Settings, verbose: Any, rate_factor: float) -> None:
        self.period = int(verbose or 0)
        self.rate_factor = rate_factor
        self.n_seen = 0
        self.stopper: Stopping | None = None
        self.rule = (model.early_stopping_rounds, 0.0) if model.early_stopping_rounds else None
        self.watched: tuple[Any, Any, Any] = None, None, None  # set, metric and direction; by default the last
        self.schedule: Callable[[int], float] | None = None
        for callback in model.callbacks or ():
            if hasattr(callback, "stopping_history"):
                self.rule = callback.rounds, callback._min_delta
                self.watched = callback.data, callback.metric_name, callback.maximize
            elif hasattr(callback, "learning_rates"):
                self.schedule = callback.learning_rates
            elif hasattr(callback, "period"):
                self.period = callback.period
            else:
                settings.refuse(
                    "callbacks", callback, "it takes EarlyStopping, LearningRateScheduler and EvaluationMonitor"
                )

    def rounds_until_due(self, training: Training) -> float:
        return 1 if self.schedule else self.stopper.rounds_until_due(training) if self.stopper else math.inf

    def __call__(self, training: Training) -> bool:
        recorder = self.recorder
        for number in range(self.n_seen, recorder.n_rounds) if self.period and recorder.history else ():
            if (recorder.first_round + number) % self.period == 0:
                values = (f"{name}-{metric}:{value:.5f}" for name, metric, value, _ in recorder.results(number))
                print(f"[{recorder.first_round + number}]", *values, sep="\t")
        self.n_seen = recorder.n_rounds
        if self.schedule:
            training.learning_rate = self.schedule(training.n_rounds - 1) * self.rate_factor
        if self.rule and not self.stopper:
            name, metric, is_maximised = self.watched
            chosen = [
                x for x in recorder.results(0) if name in (None, x.dataset_name) and metric in (None, x.metric_name)
            ]
            if not chosen:
                raise ValueError("early stopping needs an eval_set, with the set and the metric that it watches")
            self.result = chosen[-1] if is_maximised is None else chosen[-1]._replace(maximize=is_maximised)
            self.stopper = recorder.stopping(self.result, *self.rule)
        return bool(self.stopper and self.stopper(training))


class XGBModel(Ported):
    missing: Any
    importance_type: Any
    eval_metric: Any

    def _loss(self, settings: Settings, parameters: dict[str, Any], y: Any) -> tuple[dict[str, Any], str]:
        """The parameters with those of the loss, and the default metric."""
        task = self._estimator_type
        objective = settings.take("objective") or next(iter(OBJECTIVES[task]))
        parameters["max_delta_step"] = settings.take("max_delta_step", POISSON_STEP * (objective == "count:poisson"))
        if task == "classifier":
            parameters["scale_pos_weight"] = settings.take("scale_pos_weight", 1.0)
        if callable(objective) and task != "ranker":
            start = 0.5 if parameters["base_score"] is None else parameters["base_score"]
            return parameters | {"loss": objective, "base_score": start}, "logloss" if task == "classifier" else "rmse"
        loss, metric = settings.look_up("objective", objective, OBJECTIVES[task])
        if loss == "log_loss" and np.ndim(y) == 1 and len(read_classes(y, None)[0]) > 2:
            metric = "mlogloss"
        if loss == "poisson":
            parameters = with_hessians_times(math.exp(parameters["max_delta_step"]), parameters)
        if task == "regressor":
            parameters |= settings.renamed(
                {name: (name, x) for name, x in (("quantile_alpha", 0.5), ("tweedie_variance_power", 1.5))}
            )
        return parameters | ({"loss": loss} if loss else {}), metric

    def _translate(self, settings: Settings, X: Any) -> dict[str, Any]:
        parameters = settings.renamed({name: (name, default) for name, default in SAME.items()})
        parameters |= limit_shape(settings.take("max_depth", 6), settings.take("max_leaves", 0))
        if settings.take("grow_policy") != "lossguide" and parameters["max_leaf_nodes"]:
            settings.refuse("max_leaves", parameters["max_leaf_nodes"], "it needs grow_policy='lossguide'")
        if (max_bin := settings.take("max_bin", MAX_BINS)) > MAX_BINS + 1:
            settings.refuse("max_bin", max_bin, f"it takes up to {MAX_BINS + 1}")
        directions = _literal(settings.take("monotone_constraints"))
        if directions is not None and not isinstance(directions, dict):
            directions = dict(enumerate(np.ravel(directions).tolist()))  # The list may end early.
        if (groups := _literal(settings.take("interaction_constraints")) or None) is not None:
            names = [*getattr(X, "columns", range(np.shape(X)[1]))]
            listed = {column for group in groups for column in group}
            groups = [*groups, *([j] for j, name in enumerate(names) if j not in listed and name not in listed)]
        kinds = settings.take("feature_types")
        return parameters | {
            "max_bins": min(max_bin, MAX_BINS),
            "monotonic_cst": directions,
            "interaction_cst": groups,
            "categorical_features": "auto" if kinds is None else [kind == "c" for kind in kinds],
            "n_jobs": settings.take("n_jobs") or None,
            "cat_encoding": "sets",
            "cat_penalty": 0.0,
            "cat_smooth": 0.0,
        }

    def _measure(self, settings: Settings, metric: Any) -> Measure:
        if callable(metric):
            return Measure(metric.__name__, metric)
        name, at, cutoff = metric.partition("@")
        ours = settings.look_up("eval_metric", name, METRICS) + at + cutoff
        return Measure(metric, ours, name in ("auc", "aucpr", "ndcg", "map"))

    def _input(self, X: Any) -> Any:
        """With NaN in the place of `missing`."""
        if is_missing(self.missing):
            return X
        if is_sparse(X):
            X = X.tocsr().astype(np.float64)
            X.data[X.data == self.missing] = np.nan
            return X
        return (
            X.mask(self.missing == X)
            if hasattr(X, "mask") and hasattr(X, "iloc")
            else np.where(np.equal(X, self.missing), np.nan, X)
        )

    def _fit(
        self, X: Any, y: Any, eval_set: Any, verbose: Any, earlier: Any, feature_weights: Any, **arguments: Any
    ) -> Self:
        settings = Settings(self, ALIASES)
        if feature_weights is not None:
            settings.refuse("feature_weights", feature_weights)
        parameters = self._translate(settings, X)
        rate = parameters["learning_rate"]
        parameters, usual_metric = self._loss(settings, parameters, y)
        measures = [self._measure(settings, metric) for metric in as_list(self.eval_metric or usual_metric)]
        reactions = Reactions(self, settings, verbose, parameters["learning_rate"] / rate)
        settings.finish(WITHOUT_EFFECT, ONLY)
        sets = [(self._input(rows), truth) for rows, truth in eval_set or ()]
        booster = self._new_booster(parameters | {"eval_metric": [measure.metric for measure in measures]}, earlier)
        watcher = reactions.recorder = Recorder(
            [f"validation_{k}" for k in range(len(sets))], measures, count_earlier(booster)
        )
        eval_rows = list_eval_sets(
            Rows(None, None),
            sets,
            arguments["sample_weight_eval_set"],
            arguments["base_margin_eval_set"],
            arguments.get("eval_qid"),
        )
        rows = Rows(self._input(X), y, arguments["sample_weight"], arguments["base_margin"], arguments.get("qid"))
        fit_rows(
            booster,
            rows,
            eval_rows,
            Conventions(omits_missing=True, zeroes_light_categories=True),
            callbacks=[watcher, reactions],
        )
        stopper = reactions.stopper
        best = stopper and (
            watcher.first_round + stopper.progress_round,
            watcher.history[reactions.result.dataset_name][reactions.result.metric_name][stopper.progress_round],
        )
        return self._keep(booster, evals_result_=watcher.history, _best=best)

    def _best_of(self, k: int) -> Any:
        if not vars(self).get("_best"):
            raise AttributeError("best_iteration and best_score exist only after a fit with early stopping")
        return vars(self)["_best"][k]

    best_iteration = property(lambda model: model._best_of(0), doc="The best round, from 0. Prediction ends there.")
    best_score = property(lambda model: model._best_of(1), doc="The watched metric at `best_iteration`.")

    def _rounds(self, iteration_range: Any) -> Any:
        is_whole_range = iteration_range is None or iteration_range[1] == 0
        return (0, self.best_iteration + 1) if is_whole_range and hasattr(self, "best_iteration") else iteration_range

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        return self.booster_ and vars(self)["evals_result_"]

    def get_booster(self) -> Any:
        """The fasttree estimator, with the rounds up to the best."""
        return with_rounds(self.booster_, self._rounds(None))

    @property
    def feature_importances_(self) -> Array:
        return as_shares(importances(self.booster_, self.importance_type or "gain"))

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
    ) -> Array:
        view = with_rounds(self.booster_, self._rounds(iteration_range))
        return (
            label_outputs(raw_scores(view, self._input(X), base_margin), None)
            if output_margin
            else view.predict(self._input(X), base_margin=base_margin)
        )

    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        return self.booster_.apply(self._input(X), iteration_range=self._rounds(iteration_range))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self.get_booster().score(self._input(X), y, sample_weight)


class _Pointwise(XGBModel):
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: Any = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        rows = {"sample_weight": sample_weight, "base_margin": base_margin}
        sets = {"sample_weight_eval_set": sample_weight_eval_set, "base_margin_eval_set": base_margin_eval_set}
        return self._fit(X, y, eval_set, verbose, xgb_model, feature_weights, **rows, **sets)


class XGBRegressor(_Pointwise):
    """`xgboost.XGBRegressor` on our booster."""

    _estimator_type = "regressor"
    _named = {"objective": "reg:squarederror"} | DEFAULTS


class XGBClassifier(_Pointwise):
    """`xgboost.XGBClassifier` on our booster."""

    _estimator_type = "classifier"
    _named = {"objective": "binary:logistic"} | DEFAULTS

    classes_ = of_booster("classes_")
    n_classes_ = of_booster("n_classes_")

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        return self.booster_.predict_proba(
            self._input(X), base_margin=base_margin, iteration_range=self._rounds(iteration_range)
        )


def _without_qid(X: Any) -> tuple[Any, Any]:
    """A DataFrame may hold its queries in a column named qid."""
    return (X.drop(columns="qid"), X["qid"]) if hasattr(X, "iloc") and "qid" in X else (X, None)


def _per_row(X: Any, sizes: Any, qid: Any, weights: Any) -> tuple[Any, Any]:
    """Each row's query and weight. XGBoost's weights are per query, in the order of their rows."""
    qid = _without_qid(X)[1] if qid is None else qid
    qid = qid if sizes is None else queries_of(sizes, "group", np.shape(X)[0])
    if weights is None or qid is None:
        return qid, weights
    places = np.append(0, np.cumsum(np.asarray(qid)[1:] != np.asarray(qid)[:-1]))
    if len(weights) != places[-1] + 1:
        raise ValueError(f"in ranking, sample_weight needs a weight for each of the {places[-1] + 1} queries")
    return qid, np.asarray(weights)[places]


class XGBRanker(XGBModel):
    """`xgboost.XGBRanker` on our booster."""

    _estimator_type = "ranker"
    _named = {"objective": "rank:ndcg"} | DEFAULTS

    def _input(self, X: Any) -> Any:
        return super()._input(_without_qid(X)[0])

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: Any = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        qid, sample_weight = _per_row(X, group, qid, sample_weight)
        rows = {"qid": qid, "sample_weight": sample_weight, "base_margin": base_margin}
        lists = (entries or [None] * len(eval_set or ()) for entries in (eval_group, eval_qid, sample_weight_eval_set))
        held = [_per_row(pair[0], *others) for pair, *others in zip(eval_set or (), *lists, strict=True)]
        sets = {
            "eval_qid": [x[0] for x in held],
            "sample_weight_eval_set": [x[1] for x in held],
            "base_margin_eval_set": base_margin_eval_set,
        }
        return self._fit(X, y, eval_set, verbose, xgb_model, feature_weights, **rows, **sets)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """NDCG at 10. X needs a column named qid."""
        return self.get_booster().score(self._input(X), y, sample_weight, qid=_without_qid(X)[1])
