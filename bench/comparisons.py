"""Studies of a script's start, a forest's size and single records. Each yields a header and then rows."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fasttree
from fasttree.cli.demo import generate

from . import tables
from .repeat import alternate, best_time, memory_mb, reset_peak, timed

Rows = Iterator[list[Any]]
SCRIPT = (
    "import numpy, {0}; X = numpy.random.default_rng(0).random((150, 4)); {0}.{1}().fit(X, X[:, 0] > 0.5).predict(X)"
)


def startup() -> Rows:
    yield [
        "import, fit 150 rows, predict",
        "scikit-learn, s",
        "warm cache, s",
        "empty cache, s",
        "empty / scikit-learn",
    ]
    for name in tables.some(["DecisionTreeClassifier", "RandomForestClassifier", "GradientBoostingClassifier"]):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder) / "fasttree"
            settings = os.environ | {"NUMBA_CACHE_DIR": folder}
            settings.pop("PYTHONDONTWRITEBYTECODE", None)
            shutil.copytree(Path(fasttree.__file__).parent, source, ignore=lambda *_: ["__pycache__"])
            theirs = "sklearn.tree" if name.startswith("Decision") else "sklearn.ensemble"
            commands = {module: [sys.executable, "-c", SCRIPT.format(module, name)] for module in ("fasttree", theirs)}
            runs = {
                module: partial(subprocess.run, x, env=settings, cwd=folder, check=True)
                for module, x in commands.items()
            }
            cold = timed(runs["fasttree"])
            times = alternate(runs, 4)
        yield [name, times[theirs], times["fasttree"], cold, cold / times[theirs]]


def _cost(model: object, X: object, y: np.ndarray) -> tuple[float, float]:
    """A fit's seconds and its peak in MB, once a small one has compiled it."""
    type(model)(**model.get_params() | {"n_estimators": 1}).fit(X[:2000], y[:2000])
    before = reset_peak()
    return timed(partial(model.fit, X, y)), memory_mb("VmHWM") - before


def classes() -> Rows:
    from sklearn import ensemble

    yield [
        "two trees on 20,000 rows",
        "peak MB",
        "bytes per node",
        "compact",
        "scikit-learn's pickle ÷ the compact one",
    ]
    X, signal = generate(tables.rows(20_000))
    for n_classes in 0, 2, 29, 3000:
        y = signal.argsort().argsort() * n_classes // len(X) if n_classes else signal
        name = "RandomForest" + ("Classifier" if n_classes else "Regressor")
        model = getattr(fasttree, name)(2)
        peak = _cost(model, X, y)[1]
        whole, compact, theirs = (
            len(pickle.dumps(x)) for x in (model, model.compact(), getattr(ensemble, name)(2).fit(X, y))
        )
        n_nodes = sum(tree.tree_.node_count for tree in model)
        yield [
            f"{n_classes:,} classes" if n_classes else "numbers",
            peak,
            whole / n_nodes,
            compact / n_nodes,
            theirs / compact,
        ]


def records() -> Rows:
    """`predict` on one dict at a time, of 200 that differ. The models have their defaults, and 50,000 rows."""
    table = tables.load("flights", 50_000)
    dicts = table.X_test[:200].to_dict("records")
    yield [f"a record of {table.X.shape[1]} columns", "trees", "µs"]
    models = [
        fasttree.DecisionTreeClassifier(),
        fasttree.GradientBoostingClassifier(),
        fasttree.RandomForestClassifier(),
    ]
    for model in tables.some(
        [*models, *(fasttree.AutoBoostClassifier(effort=x, random_state=0) for x in ("low", "medium"))]
    ):
        predict = model.fit(table.X, table.y).predict
        seconds = best_time(lambda predict=predict: [*map(predict, dicts)], 20)
        yield [repr(model), len(model._model.trees), 1e6 * seconds / len(dicts)]
