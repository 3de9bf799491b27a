"""Each library's model for each benchmark, with like settings and the input form that suits it best."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .tables import rounds

# Each benchmark of boosting: its depth and its leaves, where 0 is no limit, and its share of the rows.
SHAPES = {
    "boosting": (6, 0, 1.0),
    "leaves31": (0, 31, 1.0),
    "leaves255": (0, 255, 1.0),
    "depth10": (10, 0, 1.0),
    "sampled": (6, 0, 0.5),
    "by-gradients": (6, 0, 0.3),
}


class Settings(NamedTuple):
    learner: str
    is_classifier: bool
    n_features: int
    n_trees: int
    threads: int

    @property
    def bagged(self) -> bool:
        return self.learner in ("forest", "default-forest")

    @property
    def family(self) -> str:
        return "ExtraTrees" if self.learner == "extra-trees" else "RandomForest"

    @property
    def is_forest(self) -> bool:
        return self.bagged or self.learner == "extra-trees"

    @property
    def max_features(self) -> int:
        if self.is_forest and self.is_classifier:
            return max(1, int(math.sqrt(self.n_features)))
        return max(1, self.n_features // 3) if self.learner == "forest" else self.n_features

    @property
    def min_leaf(self) -> int:
        return 5 if self.learner == "tree5" or (self.learner == "forest" and not self.is_classifier) else 1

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


def as_objects(X: Any) -> Any:
    return np.asarray(X) if hasattr(X, "iloc") else X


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

    if s.is_forest:
        return s.pick(fasttree, s.family)(**s.forest())
    if s.learner in SHAPES:
        depth, leaves, share = SHAPES[s.learner]
        shape = {"max_depth": depth or None, "max_leaf_nodes": leaves or None, "subsample": share}
        method = "gradient_based" if s.learner == "by-gradients" else "uniform"
        return s.pick(fasttree, "GradientBoosting")(s.n_trees, sampling_method=method, n_jobs=s.threads, **shape)
    max_bins = None if s.learner == "exact" else 255
    return s.pick(fasttree, "DecisionTree")(max_bins=max_bins, min_samples_leaf=s.min_leaf, n_jobs=s.threads)


def _scikit_learn(s: Settings) -> Any:
    from sklearn import ensemble, tree

    if s.is_forest:
        return s.pick(ensemble, s.family)(**s.forest())
    return s.pick(tree, "DecisionTree")(min_samples_leaf=s.min_leaf, random_state=0)


def _scikit_learn_boosting(s: Settings) -> Any:
    from sklearn import ensemble

    depth, leaves, _ = SHAPES[s.learner]
    shape = {"max_depth": depth or None, "max_leaf_nodes": leaves or None, "min_samples_leaf": 1}
    return s.pick(ensemble, "HistGradientBoosting")(
        max_iter=s.n_trees, l2_regularization=1.0, early_stopping=False, **shape
    )


def _onedal(s: Settings) -> Any:
    from sklearnex import ensemble

    return s.pick(ensemble, s.family)(**s.forest())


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


def _like_xgboost(s: Settings) -> dict[str, Any]:
    depth, leaves, share = SHAPES[s.learner]
    shape = {"max_depth": depth, "max_leaves": leaves, "grow_policy": "lossguide" if leaves else "depthwise"}
    sample = {"subsample": share, "sampling_method": "gradient_based" if s.learner == "by-gradients" else "uniform"}
    return {"n_estimators": s.n_trees, "learning_rate": 0.1, "n_jobs": s.threads, **shape, **sample}


def _xgboost(s: Settings) -> Any:
    import xgboost

    return s.pick(xgboost, "XGB")(enable_categorical=True, **_like_xgboost(s))


def _hessboost(s: Settings) -> Any:
    from hessboost import sklearn

    return s.pick(sklearn, "Hessboost")(**_like_xgboost(s))


def _lightgbm(s: Settings, **options: Any) -> Any:
    import lightgbm

    depth, leaves, share = SHAPES[s.learner]
    options |= {"max_depth": depth or -1, "num_leaves": leaves or 2**depth, "reg_lambda": 1.0}
    options |= {"min_child_weight": 1.0, "min_child_samples": 1}
    if s.learner == "by-gradients":
        options |= {"data_sample_strategy": "goss", "top_rate": 2 * share / 3, "other_rate": share / 3}
    elif share < 1:
        options |= {"subsample": share, "subsample_freq": 1}
    return s.pick(lightgbm, "LGBM")(n_estimators=s.n_trees, n_jobs=s.threads, verbose=-1, **options)


class Library(NamedTuple):
    module: str
    make: Callable[[Settings], Any]
    prepare: Callable[[Any], Any] = as_given
    prepare_row: Callable[[Any], Any] | None = None  # to a NumPy row, where `prepare` leaves a DataFrame
    row_method: Callable[[Any], Any] = attrgetter("predict")  # a model's quickest way for that row

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


_OURS = {"fasttree": Library("fasttree", _fasttree, prepare_row=as_objects)}
_SCIKIT_LEARN = {"scikit-learn": Library("sklearn", _scikit_learn, as_codes)}
_TREES = _OURS | {"oneDAL": Library("sklearnex", _onedal, as_codes_without_missing)} | _SCIKIT_LEARN
_FORESTS = _TREES | {"YDF": Library("ydf", _Ydf, as_named_columns)}
_LIGHTGBM = Library("lightgbm", _lightgbm, prepare_row=as_codes, row_method=attrgetter("booster_.predict"))
_SAMPLERS = _OURS | {
    "XGBoost": Library("xgboost", _xgboost, prepare_row=as_codes, row_method=lambda x: x.get_booster().inplace_predict),
    "LightGBM": _LIGHTGBM,
    "LightGBM-quantized": _LIGHTGBM._replace(make=partial(_lightgbm, use_quantized_grad=True)),
    "hessboost": Library("hessboost", _hessboost, prepare_row=as_codes, row_method=lambda x: x.get_booster().predict),
}
_BOOSTERS = _SAMPLERS | {"scikit-learn": Library("sklearn", _scikit_learn_boosting)}

BENCHMARKS = {
    **dict.fromkeys(["forest", "default-forest"], _FORESTS),
    **dict.fromkeys(["extra-trees", "tree", "tree5"], _TREES),
    "exact": _OURS | _SCIKIT_LEARN,
    **{name: _BOOSTERS if share == 1 else _SAMPLERS for name, (_, _, share) in SHAPES.items()},
}


def usual_trees(learner: str, table: str) -> int:
    if learner in SHAPES:
        return rounds(10 if table == "fashion" else 100)
    return 1 if learner in ("tree", "tree5", "exact") else rounds(20)


def ours(learner: str, name: str, table: Any) -> Any:
    """Our unfitted model for a learner on a table."""
    return _fasttree(
        Settings(learner, table.task == "classification", table.X.shape[1], usual_trees(learner, name), -1)
    )
