"""`fasttree.compat` and `from_model` against the originals."""

from __future__ import annotations

import importlib
import sys
from functools import partial
from typing import Any

import numpy as np

import fasttree
from fasttree import compat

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
    sys.path.append(str(tables.SHARED))
    suite = importlib.import_module("suite")
    yield ["original", "tables", "compat's loss ÷ the original's", "least", "most", "imported: largest difference"]
    for family, (module, options) in ORIGINALS.items():
        ratios, differences = [], []
        for name in suite.names():
            split = next(suite.splits(name))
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
        settings = Settings(
            learner, True, table.X.shape[1], 100 if learner == "boosting" else 20, fasttree.cpus.count_cpus()
        )
        original = BENCHMARKS[learner][name].make(settings).fit(table.X[:20_000], table.y[:20_000])
        times = alternate(
            {k: partial(x.predict_proba, table.X) for k, x in enumerate([original, fasttree.from_model(original)])}, 2
        )
        yield [f"{name}, {learner}", times[0], times[1], times[0] / times[1]]
