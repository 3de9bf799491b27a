"""Each library's model for each benchmark, with like settings and the input form that suits it best."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Settings(NamedTuple):
    learner: str
    is_classifier: bool
    n_features: int
    n_trees: int
    threads: int

    @property
    def bagged(self) -> bool:
        return self.learner == "forest"

    @property
    def max_features(self) -> int:
        if not self.bagged:
            return self.n_features
        return max(1, int(math.sqrt(self.n_features)) if self.is_classifier else self.n_features // 3)

    @property
    def min_leaf(self) -> int:
        return 5 if self.bagged and not self.is_classifier else 1

    def pick(self, module: Any, stem: str) -> Any:
        return getattr(module, stem + ("Classifier" if self.is_classifier else "Regressor"))

    def forest(self) -> dict[str, Any]:
        return {
            "n_estimators": self.n_trees,
            "max_features": self.max_features,
            "min_samples_leaf": self.min_leaf,
            "bootstrap": self.bagged,
            "n_jobs": self.threads,
            "random_state": 0,
        }


def as_given(X: Any) -> Any:
    return X


def as_codes(X: Any) -> Any:
    """For forests without categorical splits: categories become their codes, outside the timing."""
    if not hasattr(X, "iloc"):
        return X
    columns = [c.cat.codes.replace(-1, np.nan) if c.dtype == "category" else c for _, c in X.items()]
    return np.column_stack(columns).astype(np.float32)


def as_codes_without_missing(X: Any) -> Any:
    return np.nan_to_num(as_codes(X), nan=-1.0) if hasattr(X, "iloc") else X


def as_named_columns(X: Any) -> dict[str, np.ndarray]:
    if not hasattr(X, "iloc"):
        return {"x": X if X.dtype.kind == "f" else X.astype(np.float32)}
    return {
        str(name): c.astype(object).fillna("").to_numpy("S") if c.dtype == "category" else c.to_numpy(np.float32)
        for name, c in X.items()
    }


def _fasttree(s: Settings) -> Any:
    import fasttree

    if s.learner == "forest":
        return s.pick(fasttree, "RandomForest")(**s.forest())
    if s.learner == "boosting":
        return s.pick(fasttree, "GradientBoosting")(s.n_trees, max_depth=6, n_jobs=s.threads)
    return s.pick(fasttree, "DecisionTree")(max_bins=255 if s.learner == "tree" else None, n_jobs=s.threads)


def _scikit_learn(s: Settings) -> Any:
    from sklearn import ensemble, tree

    if s.learner == "forest":
        return s.pick(ensemble, "RandomForest")(**s.forest())
    return s.pick(tree, "DecisionTree")(random_state=0)


def _scikit_learn_boosting(s: Settings) -> Any:
    from sklearn import ensemble

    shape = {"max_depth": 6, "max_leaf_nodes": None, "min_samples_leaf": 1, "l2_regularization": 1.0}
    return s.pick(ensemble, "HistGradientBoosting")(max_iter=s.n_trees, early_stopping=False, **shape)


def _onedal(s: Settings) -> Any:
    from sklearnex import ensemble

    return s.pick(ensemble, "RandomForest")(**s.forest())


class _Ydf:
    def __init__(self, s: Settings) -> None:
        import ydf

        ydf.verbose(0)
        self.settings = s
        self.learner = ydf.RandomForestLearner(
            label="target",
            task=ydf.Task.CLASSIFICATION if s.is_classifier else ydf.Task.REGRESSION,
            num_trees=s.n_trees,
            max_depth=-1,
            min_examples=s.min_leaf,
            num_candidate_attributes=s.max_features,
            winner_take_all=False,
            compute_oob_performances=False,
            discretize_numerical_columns=True,  # its fastest mode, and like ours
            num_threads=s.threads,
        )

    def fit(self, X: dict[str, np.ndarray], y: np.ndarray) -> None:
        self.model = self.learner.train(X | {"target": y.astype(np.int64) if self.settings.is_classifier else y})

    def predict(self, X: dict[str, np.ndarray]) -> np.ndarray:
        outputs = self.model.predict(X, num_threads=self.settings.threads)
        if not self.settings.is_classifier:
            return outputs
        picks = outputs.argmax(axis=1) if outputs.ndim == 2 else (outputs > 0.5).astype(int)
        return np.array(self.model.label_classes(), int)[picks]


def _xgboost(s: Settings) -> Any:
    import xgboost

    shape = {"max_depth": 6, "learning_rate": 0.1, "tree_method": "hist", "enable_categorical": True}
    return s.pick(xgboost, "XGB")(n_estimators=s.n_trees, n_jobs=s.threads, **shape)


def _lightgbm(s: Settings) -> Any:
    import lightgbm

    shape = {"max_depth": 6, "num_leaves": 64, "reg_lambda": 1.0, "min_child_weight": 1.0, "min_child_samples": 1}
    return s.pick(lightgbm, "LGBM")(n_estimators=s.n_trees, n_jobs=s.threads, verbose=-1, **shape)


class Library(NamedTuple):
    module: str
    make: Callable[[Settings], Any]
    prepare: Callable[[Any], Any] = as_given
    prepare_row: Callable[[Any], Any] | None = None  # to a NumPy row, where `prepare` leaves a DataFrame

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


_OURS = {"fasttree": Library("fasttree", _fasttree, prepare_row=np.asarray)}
_SCIKIT_LEARN = {"scikit-learn": Library("sklearn", _scikit_learn, as_codes)}
_ONEDAL = {"oneDAL": Library("sklearnex", _onedal, as_codes_without_missing)}

BENCHMARKS = {
    "forest": _OURS | _ONEDAL | _SCIKIT_LEARN | {"YDF": Library("ydf", _Ydf, as_named_columns)},
    "tree": _OURS | _ONEDAL | _SCIKIT_LEARN,
    "exact": _OURS | _SCIKIT_LEARN,
    "boosting": _OURS
    | {
        "XGBoost": Library("xgboost", _xgboost, prepare_row=as_codes),
        "LightGBM": Library("lightgbm", _lightgbm, prepare_row=as_codes),
        "scikit-learn": Library("sklearn", _scikit_learn_boosting),
    },
}


def usual_trees(learner: str, table: str) -> int:
    return {"forest": 20, "boosting": 10 if table == "fashion" else 100}.get(learner, 1)


def ours(learner: str, name: str, table: Any) -> Any:
    """Our unfitted model for a learner on a table."""
    return _fasttree(
        Settings(learner, table.task == "classification", table.X.shape[1], usual_trees(learner, name), -1)
    )
