"""`fasttree.compat` and `from_model` against the originals."""

from __future__ import annotations

import importlib
import sys
import time
from functools import partial
from typing import Any

import numpy as np

import fasttree
from fasttree import compat
from fasttree.host import count_cpus

from . import tables
from .accuracy import as_input
from .comparisons import Rows
from .libraries import BENCHMARKS, Settings
from .repeat import alternate

ORIGINALS: dict[str, tuple[str, dict[str, Any]]] = {
    "XGB": ("xgboost", {"enable_categorical": True}),
    "LGBM": ("lightgbm", {"verbose": -1}),
    "HistGradientBoosting": ("sklearn.ensemble", {"random_state": 0}),
}


def _outputs(model: Any, X: Any) -> np.ndarray:
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def on_the_suite() -> Rows:
    """The first fold of each table. Differences of predictions are relative where those exceed 1."""
    suite = tables.open_suite()
    yield ["original", "tables", "compat's loss ÷ the original's", "least", "most", "imported: largest difference"]
    for family, (module, options) in ORIGINALS.items():
        ratios, differences = [], []
        for name, (split, *_) in tables.suite_splits():
            X, X_test = (as_input("", x)[0] for x in (split.X, split.X_test))
            kind = family + ("Classifier" if split.task == "classification" else "Regressor")
            try:
                theirs = getattr(importlib.import_module(module), kind)(**options).fit(X, split.y)
            except ValueError as error:
                print(f"{name}: {kind} refuses it: {error}", file=sys.stderr)
                continue
            expected = _outputs(theirs, X_test)
            ours = _outputs(getattr(compat, kind)(**options).fit(X, split.y), X_test)
            ratios.append(suite.loss(split, ours) / suite.loss(split, expected))
            differences.append(
                np.max(np.abs(_outputs(fasttree.from_model(theirs), X_test) - expected) / np.abs(expected).clip(1))
            )
            print(f"{name}, {kind}: {ratios[-1]:.4f}, {differences[-1]:.1e}", file=sys.stderr)
        yield [
            family,
            len(ratios),
            float(np.exp(np.log(ratios).mean())),
            min(ratios),
            max(ratios),
            float(max(differences)),
        ]


def imported_speed() -> Rows:
    yield ["fitted on 20,000 rows, predicting 500,000", "original, s", "imported, s", "lead"]
    table = tables.load(tables.default_names()[0], 500_000)
    for learner, name in [
        *(("boosting", x) for x in ("XGBoost", "LightGBM", "scikit-learn")),
        ("forest", "scikit-learn"),
    ]:
        settings = Settings(learner, True, table.X.shape[1], 100 if learner == "boosting" else 20, count_cpus())
        original = BENCHMARKS[learner][name].make(settings).fit(table.X[:20_000], table.y[:20_000])
        times = alternate(
            {k: partial(x.predict_proba, table.X) for k, x in enumerate([original, fasttree.from_model(original)])}, 2
        )
        yield [f"{name}, {learner}", times[0], times[1], times[0] / times[1]]


# The original, the task that a setting needs if any, and the setting.
SETTINGS: list[tuple[str, str, dict[str, Any]]] = [
    ("LGBM", "", {}),
    ("LGBM", "", {"max_bin": 1023}),
    ("LGBM", "", {"cat_smooth": 40}),
    ("LGBM", "", {"cat_l2": 100}),
    ("LGBM", "", {"min_data_per_group": 10}),
    ("LGBM", "", {"extra_trees": True}),
    ("LGBM", "", {"path_smooth": 30}),
    ("LGBM", "", {"boosting_type": "dart"}),
    ("LGBM", "", {"data_sample_strategy": "goss"}),
    ("LGBM", "regression", {"objective": "huber"}),
    ("LGBM", "regression", {"objective": "mape"}),
    ("LGBM", "fractions", {"objective": "cross_entropy"}),
    ("XGB", "", {"max_bin": 1024}),
    ("XGB", "", {"booster": "dart", "rate_drop": 0.1, "skip_drop": 0.5, "n_estimators": 30}),
    ("XGB", "standard", {"objective": "reg:pseudohubererror"}),
    ("XGB", "fractions", {"objective": "reg:squaredlogerror"}),
    ("XGB", "fractions", {"objective": "reg:logistic"}),
]


def settings_on_the_suite() -> Rows:
    """The first fold of each table, up to 10,000 rows. Some losses need a scaled target: standard, or from 0 to 1."""
    suite = tables.open_suite()
    splits = [split for _, (split, *_) in tables.suite_splits()]
    yield ["original", "setting", "tables", "compat's loss ÷ the original's", "least", "most"]
    for family, task, setting in SETTINGS:
        module, options = ORIGINALS[family]
        options, ratios = options | {"n_estimators": tables.rounds(100)}, []
        for split in (x for x in splits if not task or x.task == "regression"):
            low, span = {
                "fractions": (split.y.min(), np.ptp(split.y)),
                "standard": (split.y.mean(), split.y.std()),
            }.get(task, (0, 1))
            X, X_test = (as_input("", x)[0] for x in (split.X[:10_000], split.X_test))
            y = (split.y[:10_000] - low) / span if task else split.y[:10_000]
            kind = family + ("Classifier" if split.task == "classification" else "Regressor")
            models = (
                getattr(x, kind)(**options | setting).fit(X, y) for x in (compat, importlib.import_module(module))
            )
            ours, theirs = (suite.loss(split, _outputs(model, X_test) * span + low) for model in models)
            ratios.append(ours / theirs)
        yield [family, setting, len(ratios), float(np.exp(np.log(ratios).mean())), min(ratios), max(ratios)]


def _search(lgb: Any, split: Any, n_trials: int) -> float:
    """The space of Optuna's example for LightGBM. The sampler is random, so both libraries get the same trials."""
    import optuna

    X, X_test = (as_input("", x)[0] for x in (split.X, split.X_test))
    train = lgb.Dataset(X, split.y, params={"feature_pre_filter": False})
    valid = lgb.Dataset(X_test, split.y_test, reference=train)

    def objective(trial: Any) -> float:
        params = {
            "objective": "binary" if split.task == "classification" else "regression",
            "verbosity": -1,
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 2, 256),
            "bagging_freq": trial.suggest_int("bagging_freq", 1, 7),
            "min_child_samples": trial.suggest_int("min_child_samples", 5, 100),
            **{name: trial.suggest_float(name, 1e-8, 10, log=True) for name in ("lambda_l1", "lambda_l2")},
            **{name: trial.suggest_float(name, 0.4, 1) for name in ("feature_fraction", "bagging_fraction")},
        }
        booster = lgb.train(
            params, train, tables.rounds(500), [valid], callbacks=[lgb.early_stopping(30, verbose=False)]
        )
        return next(iter(booster.best_score["valid_0"].values()))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials)
    return study.best_value


def tuning(names: tuple[str, ...] = ("adult", "deliveries", "telco_churn"), n_trials: int = 50) -> Rows:
    suite = tables.open_suite()
    libraries = compat.lightgbm, importlib.import_module("lightgbm")
    yield ["table", "rows", "compat, s", "LightGBM, s", "share of the time", "best loss ÷ LightGBM's"]
    for name in tables.some(names):
        split, times, losses = next(suite.splits(name)), [], []
        for lgb in libraries:
            _search(lgb, split, 2)
            started = time.perf_counter()
            losses.append(_search(lgb, split, tables.rounds(n_trials)))
            times.append(time.perf_counter() - started)
        yield [name, len(split.y), *times, times[0] / times[1], losses[0] / losses[1]]
