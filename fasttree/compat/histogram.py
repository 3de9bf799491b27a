"""scikit-learn's histogram boosters."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.boosting.params import Variant
from ..builders.boosting.training import EarlyStopping
from ..builders.params import is_whole
from ..builders.reader import Rows
from ..data.targets import class_factors, read_classes, read_weights
from ..estimators.base import Routing, adopt, fitted_model, not_fitted
from ..estimators.boosting.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from ..estimators.boosting.translation import BoostingJob, Conventions, list_eval_sets
from ..estimators.parameters import check_parameter
from ..kernels.jit import Array
from ..lazy import need
from ..pickling import reduction
from .hosting import refuse
from .rounds import limit_shape, with_hessians_times
from .tables import learn_like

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
RENAMED = {name: name for name in ("loss", *SAME.split())}
RENAMED |= {"max_iter": "n_estimators", "l2_regularization": "reg_lambda", "max_features": "colsample_bynode"}
BOOSTERS = {"classifier": GradientBoostingClassifier, "regressor": GradientBoostingRegressor}
# What scikit-learn has built in.
FIXED = {"min_child_weight": 1e-3, "gamma": 0.0, "max_delta_step": 0.0, "cat_encoding": "sets", "cat_penalty": 0.0}
LOSSES = {"classifier": ["log_loss"], "regressor": ["squared_error", "absolute_error", "gamma", "poisson", "quantile"]}
CONVENTIONS = Conventions(functools.partial(learn_like, "sklearn"), variant=Variant(rounds_columns=math.ceil))
AUTO_STOPPING_ROWS = 10_000


def of_booster(name: str) -> Any:
    return property(lambda model: getattr(model.booster_, name), doc=f"`booster_.{name}`")


def _with_class_weight(choice: Any, y: Any, sample_weight: Any) -> Any:
    """The rows' weights. "balanced" counts the rows, whatever they weigh."""
    if choice is None:
        return sample_weight
    check_parameter("class_weight", choice)
    classes, codes = read_classes(y, None)
    weights = read_weights(sample_weight, len(codes))
    return class_factors(choice, classes, np.bincount(codes))[codes] * (1.0 if weights is None else weights)


class HistGradientBoosting(Routing):
    """It has the original's parameters, defaults and `fit` arguments, and does not need scikit-learn."""

    _estimator_type: ClassVar[str]
    _named: ClassVar[dict[str, Any]] = {}  # the original's parameters with their defaults; the first may be positional
    _signature: ClassVar[inspect.Signature]

    warm_start: bool
    early_stopping: Any
    scoring: Any
    validation_fraction: Any
    n_iter_no_change: int
    tol: float

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):  # a user's subclass
            cls.__signature__ = None  # type: ignore[attr-defined]
        if "_named" in vars(cls):
            first, *others = (
                inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=y) for x, y in cls._named.items()
            )
            parameters = [first.replace(kind=first.POSITIONAL_OR_KEYWORD), *others]
            cls.__signature__ = cls._signature = inspect.Signature(parameters)  # type: ignore[attr-defined]

    def __init__(self, *first: Any, **parameters: Any) -> None:
        vars(self).update(self._named | self._signature.bind(*first, **parameters).arguments)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """A subclass adds those of its `__init__`. Unless that takes keywords to pass on, it has only those."""
        found: dict[str, Any] = {}
        for kind in type(self).__mro__[: type(self).__mro__.index(HistGradientBoosting)]:
            if "__init__" in vars(kind):
                own = [*inspect.signature(vars(kind)["__init__"]).parameters.values()][1:]
                found |= {x.name: getattr(self, x.name) for x in own if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
                if not any(x.kind == x.VAR_KEYWORD for x in own):
                    return found
        return {name: getattr(self, name) for name in self._named} | found

    def set_params(self, **parameters: Any) -> Self:
        for name in parameters.keys() - self._named.keys() - self.get_params().keys():
            raise ValueError(f"Invalid parameter {name!r} for {type(self).__name__}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        changed = (f"{name}={x!r}" for name, x in self.get_params().items() if repr(x) != repr(self._named.get(name)))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __reduce__(self) -> Any:
        return reduction(self, vars(self))

    def __sklearn_tags__(self) -> Any:
        booster: Any = BOOSTERS[self._estimator_type]()
        booster._takes_outputs = False
        return booster.__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return "_booster" in vars(self)

    def _as_fasttree(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(f"This {type(self).__name__} is not fitted yet; call fit first.")
        return vars(self)["_booster"]

    booster_ = property(_as_fasttree, doc="The fasttree estimator.")

    def _translate(self, y: Any) -> dict[str, Any]:
        given, losses = vars(self), LOSSES[self._estimator_type]
        parameters = {ours: given[name] for name, ours in RENAMED.items()} | FIXED
        parameters |= limit_shape(given["max_depth"], given["max_leaf_nodes"])
        if given["loss"] not in losses:
            refuse("loss", given["loss"], f"it takes {', '.join(losses)}")
        if self._estimator_type == "classifier" and len(read_classes(y, None)[0]) > 2:
            return with_hessians_times(0.5, parameters)  # Our hessian is 2 p (1 − p), and scikit-learn's p (1 − p).
        return parameters | ({"quantile_alpha": given["quantile"]} if given["loss"] == "quantile" else {})

    def _scorer(self) -> Any:
        if self.scoring == "loss":
            return "loss"
        scoring = self.scoring or ("accuracy" if self._estimator_type == "classifier" else "r2")
        scorer = need("sklearn.metrics", "import").get_scorer(scoring)
        if not hasattr(scorer, "_score_func"):
            refuse("scoring", scoring, "it takes a name, or what make_scorer returns")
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
        sample_weight = _with_class_weight(getattr(self, "class_weight", None), y, sample_weight)
        share = self.validation_fraction
        is_validated = stops and (X_val is not None or share is not None)
        if stops and not is_validated:
            X_val, y_val, sample_weight_val = X, y, sample_weight
        elif stops and X_val is None:
            parameters["validation_fraction"] = share / n_rows if is_whole(share) else share
        booster: Any = BOOSTERS[self._estimator_type](**parameters, eval_metric=self._scorer() if stops else "loss")
        n_earlier, sign = 0, -1 if self.scoring == "loss" else 1
        if self.warm_start and self.__sklearn_is_fitted__():
            n_earlier = adopt(booster.set_params(warm_start=True), fitted_model(self.booster_)).n_estimators_
        stopping = EarlyStopping(
            self.n_iter_no_change, sign > 0, first=n_earlier, min_delta=self.tol, tries_every_round=True
        )
        eval_rows = list_eval_sets(Rows(X_val, y_val, sample_weight_val), None, None, None)
        job = BoostingJob(booster, {0: Rows(X, y, sample_weight)}, conventions=CONVENTIONS)
        adopt(booster, job.fit(job.read_eval_sets([{0: rows} for rows in eval_rows]), [stopping] * stops))
        watched = sign * booster.validation_loss_ if stops else np.empty(0)
        vars(self).update(
            _booster=booster,
            do_early_stopping_=stops,
            validation_score_=watched if is_validated else np.empty(0),
            train_score_=(-booster.train_loss_ if sign < 0 else np.empty(0)) if is_validated else watched,
        )
        return self

    def predict(self, X: Any) -> Array:
        return self.booster_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        return self.booster_.score(X, y, sample_weight)

    n_features_in_ = of_booster("n_features_in_")
    feature_names_in_ = of_booster("feature_names_in_")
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
