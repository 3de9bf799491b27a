"""XGBoost's scikit-learn classes."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ...builders.reader import Rows
from ...data.columns import Numbers, SparseNumbers, is_missing
from ...data.frames import is_sparse, read_frame
from ...estimators.base import as_shares
from ...estimators.boosting.predicting import importances, raw_scores, with_rounds
from ...estimators.boosting.translation import list_eval_sets
from ...export.xgboost import to_xgboost
from ...kernels.jit import Array
from ...model.outputs import label_outputs
from ..handing import as_original
from ..ported import Ported, of_booster
from ..settings import Settings
from ..tables import queries_of
from .names import ALIASES, DEFAULTS
from .translation import plan_fit, with_censoring


def without_marks(X: Any, missing: Any) -> Any:
    """The table with NaN in the place of `missing`, which XGBoost compares as float32."""

    def blanked(values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.where(values.astype(np.float32) == np.float32(missing), np.nan, values)

    if is_missing(missing):
        return X
    frame = read_frame(X)
    if is_sparse(frame.matrix):
        matrix = frame.matrix.tocsr(copy=True)
        matrix.data = blanked(matrix.data)
        return matrix
    if frame.matrix is not None:
        return blanked(frame.matrix)
    columns: Any = [
        Numbers(blanked(x.values), x.kind) if isinstance(x, Numbers | SparseNumbers) else x for x in frame.columns
    ]
    return frame._replace(columns=columns)


class XGBModel(Ported):
    _takes_outputs = True

    missing: Any
    importance_type: Any

    def _input(self, X: Any) -> Any:
        return without_marks(X, self.missing)

    def _fit(self, rows: Rows, sets: list[Rows], verbose: Any, earlier: Any, feature_weights: Any) -> Self:
        settings = Settings(type(self).__name__, self._originals_parameters(), self._named, ALIASES)
        if feature_weights is not None:
            settings.refuse("feature_weights", feature_weights)
        task = self._estimator_type
        if task == "regressor" and vars(self)["objective"] == "survival:cox":
            task, rows, sets = "survival", with_censoring(rows), [*map(with_censoring, sets)]
        plan = plan_fit(settings, task, rows._replace(X=self._input(rows.X)), verbose, earlier)
        booster = plan.fit([(f"validation_{k}", x._replace(X=self._input(x.X))) for k, x in enumerate(sets)])
        watcher: Any = plan.watcher
        return self._keep(with_rounds(booster, watcher.kept_rounds), evals_result_=watcher.log(), _best=watcher.best)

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
        return self._native and vars(self)["evals_result_"]

    def _predicting(self) -> Any:
        return with_rounds(self._native, self._rounds(None))

    def get_booster(self) -> Any:
        """The fasttree estimator, with the rounds up to the best. What it lacks comes from `to_xgboost` of it."""
        return as_original(self._predicting(), "xgboost", to_xgboost)

    def save_model(self, fname: Any) -> None:
        to_xgboost(self).save_model(fname)

    @property
    def feature_importances_(self) -> Array:
        return as_shares(importances(self._native, self.importance_type or "gain"))

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
    ) -> Array:
        view = with_rounds(self._native, self._rounds(iteration_range))
        return (
            label_outputs(raw_scores(view, self._input(X), base_margin), None)
            if output_margin
            else view.predict(self._input(X), base_margin=base_margin)
        )

    def apply(self, X: Any, iteration_range: Any = None) -> Array:
        return self._native.apply(self._input(X), iteration_range=self._rounds(iteration_range))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self.get_booster().score(self._input(X), y, sample_weight)


class _XGBPointwise(XGBModel):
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
        sets = list_eval_sets(Rows(None, None), eval_set, sample_weight_eval_set, base_margin_eval_set)
        return self._fit(Rows(X, y, sample_weight, base_margin), sets, verbose, xgb_model, feature_weights)


class XGBRegressor(_XGBPointwise):
    """`xgboost.XGBRegressor` on our booster."""

    _estimator_type = "regressor"
    _named = {"objective": "reg:squarederror"} | DEFAULTS


class XGBClassifier(_XGBPointwise):
    """`xgboost.XGBClassifier` on our booster."""

    _estimator_type = "classifier"
    _named = {"objective": "binary:logistic"} | DEFAULTS

    classes_ = of_booster("classes_")
    n_classes_ = of_booster("n_classes_")

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Any = None
    ) -> Array:
        return self._native.predict_proba(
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
        lists = (entries or [None] * len(eval_set or ()) for entries in (eval_group, eval_qid, sample_weight_eval_set))
        held = [_per_row(pair[0], *others) for pair, *others in zip(eval_set or (), *lists, strict=True)]
        weights, queries = [x[1] for x in held], [x[0] for x in held]
        sets = list_eval_sets(Rows(None, None), eval_set, weights, base_margin_eval_set, queries)
        return self._fit(Rows(X, y, sample_weight, base_margin, qid), sets, verbose, xgb_model, feature_weights)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """NDCG at 10. X needs a column named qid."""
        return self.get_booster().score(self._input(X), y, sample_weight, qid=_without_qid(X)[1])
