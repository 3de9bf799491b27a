"""LightGBM's scikit-learn classes."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ..builders.boosting.training import Callback, Training
from ..data.targets import read_classes
from ..estimators.base import fitted_model
from ..estimators.boosting.eval_sets import list_eval_sets
from ..estimators.boosting.fitting import fit_rows
from ..estimators.boosting.predicting import importances, raw_scores, with_rounds
from ..estimators.inputs import Rows
from ..estimators.parameters import draw_seed
from ..estimators.tasks import label_outputs
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .lightgbm_names import ALIASES, DEFAULTS, METRICS, OBJECTIVES, ONLY, RENAMED, WITHOUT_EFFECT
from .ported import Ported, Settings, count_earlier, limit_shape, of_booster, queries_of, with_hessians_times
from .rounds import EarlyStopping, Measure, Recorder, Stopping, as_list

POISSON_STEP = 0.7  # `poisson_max_delta_step`, whose exponential multiplies LightGBM's hessians


class OwnMeasure:
    """A user's function of (y, prediction), which gives its name, its value, and whether that is maximised."""

    power = 1

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def metric(self, y: Array, prediction: Array) -> float:
        self.title, value, self.is_maximised = self.function(y, prediction)
        return value


class Reactions(Callback):
    """LightGBM's callbacks. Its `early_stopping` and `reset_parameter` are known by their attributes."""

    recorder: Recorder

    def __init__(self, settings: Settings, callbacks: list[Any], n_rounds: int) -> None:
        rule = EarlyStopping(
            settings.take("early_stopping_round", 0),
            settings.take("first_metric_only", False),
            False,
            settings.take("early_stopping_min_delta", 0.0),
        )
        self.rule: Any = next((x for x in callbacks if hasattr(x, "stopping_rounds")), rule)
        self.n_rounds = n_rounds
        self.stoppers: list[Stopping] = []
        self.best_round: int | None = None
        self.schedule: Callable[[int], float] | None = None
        self.others = []
        for callback in callbacks:
            if changes := getattr(callback, "kwargs", None):
                if [*changes] != ["learning_rate"]:
                    settings.refuse("reset_parameter", changes, "it takes only learning_rate")
                self.schedule = getattr(changes["learning_rate"], "__getitem__", changes["learning_rate"])
            elif not hasattr(callback, "stopping_rounds"):
                self.others.append(callback)
        self.rate_factor = 1.0

    def rounds_until_due(self, training: Training) -> float:
        return (
            1
            if self.others or self.schedule
            else min((x.rounds_until_due(training) for x in self.stoppers), default=math.inf)
        )

    def __call__(self, training: Training) -> bool:
        first, n_done = self.recorder.first_round, self.recorder.n_rounds
        results = self.recorder.results(-1)
        for callback in self.others:
            span = {"iteration": first + n_done - 1, "begin_iteration": first, "end_iteration": first + self.n_rounds}
            callback(SimpleNamespace(model=None, params={}, evaluation_result_list=results, **span))
        if self.schedule and n_done < self.n_rounds:
            training.learning_rate = self.schedule(n_done) * self.rate_factor
        if n_done == 1 and (self.rule.stopping_rounds or 0) > 0:
            if not results:
                raise ValueError("early stopping needs an eval_set and a metric")
            first_metric = results[0].metric_name.partition("@")[0]
            self.stoppers = [
                self.recorder.stopping(x, self.rule.stopping_rounds, self.rule.min_delta)
                for x in results
                if x.dataset_name != "training"
                and not (self.rule.first_metric_only and x.metric_name.partition("@")[0] != first_metric)
            ]
        is_last = n_done == self.n_rounds
        for stopper in self.stoppers:
            if stopper(training) or is_last:
                self.best_round = first + stopper.progress_round
                if self.rule.verbose:
                    title = "Did not meet early stopping. Best" if is_last else "Early stopping, best"
                    print(f"{title} iteration is: {self.best_round + 1}")
                return True
        return False


class LGBMModel(Ported):
    _named = DEFAULTS

    importance_type: str

    def _translate(self, settings: Settings, X: Any, categorical: Any) -> dict[str, Any]:
        parameters = settings.renamed(RENAMED) | limit_shape(settings.take("max_depth"), settings.take("num_leaves"))
        share, frequency = settings.take("subsample"), settings.take("subsample_freq")
        if (max_bin := settings.take("max_bin", MAX_BINS)) > MAX_BINS:
            settings.refuse("max_bin", max_bin, f"it takes up to {MAX_BINS}")
        if (groups := settings.take("interaction_constraints")) and len({j for x in groups for j in x}) < np.shape(X)[
            1
        ]:
            settings.refuse(
                "interaction_constraints", groups, "list every column, and drop from X those not to be used"
            )
        seed, seeds = (
            settings.take("random_state", 0),
            [settings.take(f"{x}_seed", 0) for x in ("bagging", "feature_fraction")],
        )
        categorical = settings.take("categorical_feature", categorical)
        return parameters | {
            "subsample": share if frequency > 0 else 1.0,
            "subsample_freq": max(1, frequency),
            "min_samples_leaf": max(1, settings.take("min_child_samples")),
            "max_delta_step": max(0.0, settings.take("max_delta_step", 0.0)),
            "max_bins": max_bin,
            "interaction_cst": groups or None,
            "categorical_features": categorical,
            "cat_encoding": "sets",
            "random_state": draw_seed(seed) + (seeds[0] << 64) + (seeds[1] << 96),
            "n_jobs": settings.take("n_jobs") or None,
        }

    def _loss(self, settings: Settings, parameters: dict[str, Any], y: Any) -> tuple[dict[str, Any], str, Any]:
        """The parameters with those of the loss, the default metric, and the objective."""
        task, n_classes = self._estimator_type, 0
        if task == "classifier":
            counts = np.bincount(read_classes(y, None)[1])
            n_classes = len(counts)
            weight = settings.take("scale_pos_weight", 1.0)
            weight = counts[0] / counts[-1] if settings.take("is_unbalance") and n_classes == 2 else weight
            parameters |= {"class_weight": settings.take("class_weight"), "scale_pos_weight": weight}
        usual = "multiclass" if n_classes > 2 else next(iter(OBJECTIVES[task]))
        objective = settings.take("objective", usual)
        if callable(objective) and task != "ranker":
            return (
                parameters | {"loss": objective, "base_score": 0.5 if n_classes else 0.0},
                OBJECTIVES[task][usual][1],
                objective,
            )
        loss, metric = settings.look_up("objective", objective, OBJECTIVES[task])
        if n_classes > 2 or loss == "softmax":  # Our hessian is 2 p (1 − p), and LightGBM's K / (K − 1) p (1 − p).
            loss, metric = OBJECTIVES[task]["multiclass"]
            parameters = with_hessians_times(n_classes / (n_classes - 1) / 2, parameters)
        if loss == "poisson":
            parameters = with_hessians_times(
                math.exp(settings.take("poisson_max_delta_step", POISSON_STEP)), parameters
            )
        if task == "regressor":
            parameters |= settings.renamed(
                {"alpha": ("quantile_alpha", 0.9), "tweedie_variance_power": ("tweedie_variance_power", 1.5)}
            )
        return parameters | ({"loss": loss} if loss else {}), metric, objective

    def _measures(self, settings: Settings, given: Any, usual: str, cutoffs: Any) -> list[Any]:
        """Those of `fit` come first, as in LightGBM."""
        named = settings.take("metric", usual)
        named = named.split(",") if isinstance(named, str) else list(named)
        cutoffs = settings.take("eval_at", cutoffs)
        family = "multi" if usual.startswith("multi") else "binary"
        measures: list[Any] = []
        for name in (
            x for x in [*as_list(given), *named] if not callable(x) and x not in ("None", "na", "null", "custom")
        ):
            kind = name.removeprefix("binary_").removeprefix("multi_")
            measure = Measure(
                *settings.look_up("metric", f"{family}_{kind}" if kind in ("logloss", "error") else name, METRICS)
            )
            ends = [f"@{k}" for k in as_list(cutoffs)] if measure.title in ("ndcg", "map") else [""]
            measures += [measure._replace(title=measure.title + end, metric=measure.metric + end) for end in ends]
        return [*dict.fromkeys(measures), *map(OwnMeasure, filter(callable, as_list(given)))]

    def _fit(self, given: dict[str, Any], **arguments: Any) -> Self:
        """`given` holds the arguments of `fit`, and `arguments` those of our `fit` that only ranking has."""
        settings, X, y = Settings(self, ALIASES), given["X"], given["y"]
        if given.get("eval_class_weight") is not None:
            settings.refuse("eval_class_weight", given["eval_class_weight"], "use eval_sample_weight")
        names, categorical = given["feature_name"], given["categorical_feature"]
        if not isinstance(names, str) and not isinstance(categorical, str):
            categorical = [list(names).index(x) if isinstance(x, str) else x for x in categorical]
        parameters = self._translate(settings, X, categorical)
        rate = parameters["learning_rate"]
        parameters, usual_metric, objective = self._loss(settings, parameters, y)
        measures = self._measures(settings, given["eval_metric"], usual_metric, given.get("eval_at"))
        reactions = Reactions(settings, as_list(given["callbacks"]), parameters["n_estimators"])
        reactions.rate_factor = parameters["learning_rate"] / rate
        if reactions.schedule:
            parameters["learning_rate"] = reactions.schedule(0) * reactions.rate_factor
        settings.finish(WITHOUT_EFFECT, ONLY)
        sets = _eval_sets(given)
        usual_names = ["training" if rows is X and truth is y else f"valid_{k}" for k, (rows, truth) in enumerate(sets)]
        booster = self._new_booster(
            parameters | {"eval_metric": [x.metric for x in measures] or "loss"}, given["init_model"]
        )
        set_names = [*as_list(given["eval_names"]), *usual_names[len(as_list(given["eval_names"])) :]]
        watcher = reactions.recorder = Recorder(set_names, measures, count_earlier(booster))
        eval_rows = list_eval_sets(
            Rows(None, None), sets, given["eval_sample_weight"], given["eval_init_score"], arguments.get("eval_qid")
        )
        rows = Rows(X, y, given["sample_weight"], given["init_score"], arguments.get("qid"))
        fit_rows(booster, rows, eval_rows, callbacks=[watcher, reactions])
        best = reactions.best_round
        last = -1 if best is None else best - watcher.first_round
        return self._keep(
            booster if best is None else with_rounds(booster, (0, best + 1)),
            objective_=objective,
            evals_result_=watcher.history,
            best_iteration_=0 if best is None else best + 1,
            best_score_={name: {metric: x[last] for metric, x in own.items()} for name, own in watcher.history.items()},
            feature_name_=list(names)
            if not isinstance(names, str)
            else fitted_model(booster).schema.names or [f"Column_{j}" for j in range(booster.n_features_in_)],
        )

    n_features_ = of_booster("n_features_in_")
    n_estimators_ = n_iter_ = of_booster("n_estimators_")

    @property
    def feature_importances_(self) -> Array:
        """Each column's splits, or with `importance_type="gain"` their summed gains."""
        is_count = self.importance_type == "split"
        return importances(self.booster_, "count" if is_count else "total_gain").astype(
            np.int64 if is_count else np.float64
        )

    def _predict(
        self, method: str, X: Any, raw_score: bool, first: int, n_rounds: int | None, leaves: bool, shares: bool
    ) -> Any:
        n_fitted = self.booster_.n_estimators_
        rounds = max(0, first), min(n_fitted, max(0, first) + n_rounds if n_rounds and n_rounds > 0 else n_fitted)
        view = with_rounds(self.booster_, None if rounds == (0, n_fitted) else rounds)
        if leaves:
            return view.apply(X)
        if shares:
            values = np.atleast_3d(view.shap_values(X))
            values = np.concatenate(
                [values, np.broadcast_to(view.expected_value_, (len(values), 1, values.shape[2]))], axis=1
            )
            return values.transpose(0, 2, 1).reshape(len(values), -1)
        return label_outputs(raw_scores(view, X), None) if raw_score else getattr(view, method)(X)

    def predict(
        self,
        X: Any,
        raw_score: bool = False,
        start_iteration: int = 0,
        num_iteration: int | None = None,
        pred_leaf: bool = False,
        pred_contrib: bool = False,
        validate_features: bool = False,
    ) -> Any:
        return self._predict("predict", X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib)


def _eval_sets(given: dict[str, Any]) -> list[Any]:
    if given["eval_X"] is None:
        return [given["eval_set"]] if isinstance(given["eval_set"], tuple) else as_list(given["eval_set"])
    is_several = isinstance(given["eval_X"], tuple)
    return [*zip(given["eval_X"], given["eval_y"], strict=True)] if is_several else [(given["eval_X"], given["eval_y"])]


class _Pointwise(LGBMModel):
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


class LGBMRegressor(_Pointwise):
    """`lightgbm.LGBMRegressor` on our booster."""

    _estimator_type = "regressor"


class LGBMClassifier(_Pointwise):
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
    ) -> Any:
        return self._predict("predict_proba", X, raw_score, start_iteration, num_iteration, pred_leaf, pred_contrib)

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
        given = dict(locals())
        sets = _eval_sets(given)
        if group is None or len(eval_group or ()) != len(sets):
            raise ValueError("ranking needs group, and an entry of eval_group for each evaluation set")
        eval_qid = [
            queries_of(sizes, "eval_group", len(pair[1])) for sizes, pair in zip(eval_group or (), sets, strict=True)
        ]
        return self._fit(given, qid=queries_of(group, "group", len(y)), eval_qid=eval_qid)
