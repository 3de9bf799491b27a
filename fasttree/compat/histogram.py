"""scikit-learn's histogram boosters."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..builders.boosting.params import Variant
from ..builders.boosting.training import EarlyStopping
from ..builders.params import is_whole
from ..builders.reader import Rows
from ..data.targets import read_classes
from ..estimators.base import adopt
from ..estimators.boosting.translation import BoostingJob, Conventions, list_eval_sets
from ..kernels.jit import Array
from ..lazy import need
from .plans import count_earlier, new_booster
from .ported import Ported, of_booster
from .settings import Settings, limit_shape, with_hessians_times
from .tables import learn_like, with_class_weight

DEFAULTS = {
    "learning_rate": 0.1,
    "max_iter": 100,
    "max_leaf_nodes": 31,
    "max_depth": None,
    "min_samples_leaf": 20,
    "l2_regularization": 0.0,
    "max_features": 1.0,
    "max_bins": 255,
    "categorical_features": "from_dtype",
    "monotonic_cst": None,
    "interaction_cst": None,
    "warm_start": False,
    "early_stopping": "auto",
    "scoring": "loss",
    "validation_fraction": 0.1,
    "n_iter_no_change": 10,
    "tol": 1e-7,
    "verbose": 0,
    "random_state": None,
}
SAME = "learning_rate min_samples_leaf max_bins categorical_features monotonic_cst interaction_cst verbose random_state"
RENAMED = {name: (name, None) for name in SAME.split()} | {
    "max_iter": ("n_estimators", None),
    "l2_regularization": ("reg_lambda", None),
    "max_features": ("colsample_bynode", None),
}
# What scikit-learn has built in.
FIXED = {"min_child_weight": 1e-3, "gamma": 0.0, "max_delta_step": 0.0, "cat_encoding": "sets", "cat_penalty": 0.0}
LOSSES = {"classifier": ["log_loss"], "regressor": ["squared_error", "absolute_error", "gamma", "poisson", "quantile"]}
CONVENTIONS = Conventions(functools.partial(learn_like, "sklearn"), variant=Variant(rounds_columns=math.ceil))
STOPPING = "class_weight warm_start early_stopping scoring validation_fraction n_iter_no_change tol"
AUTO_STOPPING_ROWS = 10_000


class HistGradientBoosting(Ported):
    _takes_others = False

    warm_start: bool
    early_stopping: Any
    scoring: Any
    validation_fraction: Any
    n_iter_no_change: int
    tol: float

    def _settings(self) -> Settings:
        return Settings(type(self).__name__, self._originals_parameters(), self._named)

    def _translate(self, y: Any) -> dict[str, Any]:
        settings, task = self._settings(), self._estimator_type
        parameters = (
            settings.renamed(RENAMED) | FIXED | limit_shape(settings.take("max_depth"), settings.take("max_leaf_nodes"))
        )
        parameters["loss"] = settings.look_up("loss", settings.take("loss"), {name: name for name in LOSSES[task]})
        if task == "classifier":
            if len(read_classes(y, None)[0]) > 2:  # Our hessian is 2 p (1 − p), and scikit-learn's p (1 − p).
                parameters = with_hessians_times(0.5, parameters)
        elif (level := settings.take("quantile")) or parameters["loss"] == "quantile":
            parameters["quantile_alpha"] = level
        settings.finish(STOPPING, {})
        return parameters

    def _scorer(self) -> Any:
        if self.scoring == "loss":
            return "loss"
        scoring = self.scoring or ("accuracy" if self._estimator_type == "classifier" else "r2")
        scorer = need("sklearn.metrics", "import").get_scorer(scoring)
        if not hasattr(scorer, "_score_func"):
            self._settings().refuse("scoring", scoring, "it takes a name, or what make_scorer returns")
        return scorer

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        parameters, n_rows = self._translate(y), len(y)
        stops = n_rows > AUTO_STOPPING_ROWS if self.early_stopping == "auto" else bool(self.early_stopping)
        if X_val is not None and not stops:
            raise ValueError("X_val needs early_stopping=True")
        class_weight = getattr(self, "class_weight", None)
        sample_weight = with_class_weight(class_weight, y, sample_weight)
        sample_weight_val = (
            sample_weight_val if y_val is None else with_class_weight(class_weight, y_val, sample_weight_val)
        )
        share = self.validation_fraction
        is_validated = stops and (X_val is not None or share is not None)
        if stops and not is_validated:
            X_val, y_val, sample_weight_val = X, y, sample_weight
        elif stops and X_val is None:
            parameters["validation_fraction"] = share / n_rows if is_whole(share) else share
        earlier = self if self.warm_start and self.__sklearn_is_fitted__() else None
        parameters["n_estimators"] -= earlier.n_iter_ if earlier else 0
        parameters["eval_metric"] = self._scorer() if stops else "loss"
        sign = -1 if self.scoring == "loss" else 1
        booster = new_booster(self._estimator_type, parameters, earlier)
        stopping = EarlyStopping(
            self.n_iter_no_change, sign > 0, first=count_earlier(booster), min_delta=self.tol, tries_every_round=True
        )
        eval_rows = list_eval_sets(Rows(X_val, y_val, sample_weight_val), None, None, None)
        job = BoostingJob(booster, {0: Rows(X, y, sample_weight)}, conventions=CONVENTIONS)
        adopt(booster, job.fit(job.read_eval_sets([{0: rows} for rows in eval_rows]), [stopping] * stops))
        watched = sign * booster.validation_loss_ if stops else np.empty(0)
        return self._keep(
            booster,
            do_early_stopping_=stops,
            validation_score_=watched if is_validated else np.empty(0),
            train_score_=(-booster.train_loss_ if sign < 0 else np.empty(0)) if is_validated else watched,
        )

    n_iter_ = of_booster("n_estimators_")
    n_trees_per_iteration_ = of_booster("n_trees_per_iteration_")

    @property
    def is_categorical_(self) -> Array | None:
        flags = np.array([labels is not None for labels in self.booster_.categories_])
        return flags if flags.any() else None

    def staged_predict(self, X: Any) -> Iterator[Array]:
        return self.booster_.staged_predict(X)


class HistGradientBoostingRegressor(HistGradientBoosting):
    """`sklearn.ensemble.HistGradientBoostingRegressor` on our booster."""

    _estimator_type = "regressor"
    _named = {"loss": "squared_error", "quantile": None} | DEFAULTS


class HistGradientBoostingClassifier(HistGradientBoosting):
    """`sklearn.ensemble.HistGradientBoostingClassifier` on our booster."""

    _estimator_type = "classifier"
    _named = {"loss": "log_loss"} | DEFAULTS | {"class_weight": None}

    classes_ = of_booster("classes_")

    def predict_proba(self, X: Any) -> Array:
        return self.booster_.predict_proba(X)

    def decision_function(self, X: Any) -> Array:
        return self.booster_.decision_function(X)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return self.booster_.staged_predict_proba(X)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return self.booster_.staged_decision_function(X)
