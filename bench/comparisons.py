"""Studies against a peer. Each yields a header and then rows."""

from __future__ import annotations

import os
import re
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
from fasttree.kernels.jit import count_threads

from . import tables
from .libraries import BENCHMARKS, Settings, as_named_columns, ours
from .repeat import alternate, timed

Rows = Iterator[list[Any]]
WEKA = os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar")
SCRIPT = (
    "import numpy, {0}; X = numpy.random.default_rng(0).random((150, 4)); {0}.{1}().fit(X, X[:, 0] > 0.5).predict(X)"
)


def small_fits() -> Rows:
    yield ["1,000 × 20, 100 trees", "fasttree, ms", "fastest peer", "its ms", "lead"]
    X, signal = generate(1000)
    for learner in "forest", "boosting":
        for task, y in ("classes", (signal > 0) * 1), ("values", signal):
            settings = Settings(learner, task == "classes", 20, 100, count_threads(None))
            libraries = {name: library for name, library in BENCHMARKS[learner].items() if library.is_installed}
            times = alternate(
                {name: partial(x.make(settings).fit, x.prepare(X), y) for name, x in libraries.items()}, 10
            )
            mine = times.pop("fasttree")
            best = min(times, key=times.get)
            yield [f"{learner}, {task}", 1e3 * mine, best, 1e3 * times[best], times[best] / mine]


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


def _write_arff(path: Path, X: Any, y: np.ndarray) -> None:
    import pandas as pd

    table = pd.DataFrame(X).assign(target=pd.Categorical(y))
    lines = ["@relation table"]
    for j, (name, column) in enumerate(table.items()):
        kind = "numeric"
        if column.dtype == "category":
            kind = f"{{{','.join(map(str, range(len(column.cat.categories))))}}}"
            table[name] = column.cat.codes.astype("Int64").replace(-1, None)
        lines.append(f"@attribute c{j} {kind}")
    path.write_text("\n".join([*lines, "@data", table.to_csv(header=False, index=False, na_rep="?")]))


def j48() -> Rows:
    yield ["100,000 rows", "J48, s", "its leaves", "fasttree, s", "our leaves", "lead"]
    for name in tables.some(["flights", "physics"]):
        table = tables.load(name, 100_000)
        model = fasttree.C45Classifier()
        with tempfile.TemporaryDirectory() as folder:
            _write_arff(file := Path(folder) / "table.arff", table.X, table.y)
            command = ["java", "-Xmx8g", "-cp", WEKA, "weka.classifiers.trees.J48", "-t", file, "-no-cv"]
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        theirs, leaves = (
            re.search(rf"{words}\s*:\s*([\d.]+)", printed)[1] for words in ("to build model", "of Leaves")
        )
        mine = alternate({"ours": partial(model.fit, table.X, table.y)}, 3)["ours"]
        yield [name, float(theirs), leaves, mine, model.get_n_leaves(), float(theirs) / mine]


def shap_values() -> Rows:
    import shap
    import xgboost

    yield ["SHAP values, 50,000 training rows", "rows", "peer", "its s", "fasttree, s", "lead"]
    for name in tables.default_names()[:2]:
        table = tables.load(name, 50_000)
        for learner, peer, n_rows in ("forest", "scikit-learn", 64), ("boosting", "XGBoost", 3000):
            mine = ours(learner, name, table)
            X = table.X_test[:n_rows]
            settings = Settings(
                learner, table.task == "classification", X.shape[1], mine.n_estimators, count_threads(None)
            )
            theirs = BENCHMARKS[learner][peer].make(settings).fit(table.X, table.y)
            if learner == "forest":
                explain = partial(shap.TreeExplainer(theirs).shap_values, X, check_additivity=False)
            else:
                explain = partial(theirs.get_booster().predict, xgboost.DMatrix(X), pred_contribs=True)
            times = alternate({"theirs": explain, "ours": partial(mine.fit(table.X, table.y).shap_values, X)}, 2)
            yield [
                f"{name}, {learner}",
                n_rows,
                "shap" if learner == "forest" else peer,
                *times.values(),
                times["theirs"] / times["ours"],
            ]


def oblique() -> Rows:
    import ydf

    yield ["20 trees, 50,000 rows", "forest", "fit, s", "accuracy"]
    n_rows = tables.rows(50_000)
    X, signal = generate(n_rows + tables.rows(20_000), n_features=10)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(10, 10)))[0].astype(np.float32)
    y = (signal > 0) * 1
    for title, rows in ("as generated", X), ("rotated", X @ rotation):
        for axis in "parallel", "oblique":
            model = fasttree.RandomForestClassifier(20, split_axis=axis, random_state=0)
            seconds = alternate({axis: partial(model.fit, rows[:n_rows], y[:n_rows])}, 2)[axis]
            yield [title, f"fasttree, {axis}", seconds, model.score(rows[n_rows:], y[n_rows:])]
        peer = BENCHMARKS["forest"]["YDF"].make(Settings("forest", True, 10, 20, count_threads(None)))
        shape = {
            "num_trees": 20,
            "max_depth": -1,
            "min_examples": 1,
            "winner_take_all": False,
            "compute_oob_performances": False,
        }
        peer.learner = ydf.RandomForestLearner(
            label="target", split_axis="SPARSE_OBLIQUE", sparse_oblique_normalization="STANDARD_DEVIATION", **shape
        )
        seconds = timed(partial(peer.fit, as_named_columns(rows[:n_rows]), y[:n_rows]))
        yield [
            title,
            "YDF, sparse oblique",
            seconds,
            float(np.mean(peer.predict(as_named_columns(rows[n_rows:])) == y[n_rows:])),
        ]


def compiled_predictors() -> Rows:
    """Our own models in all three. Forests are grown on few rows, since their C source compiles slowly."""
    import onnxruntime
    import tl2cgen

    yield ["predicting the test rows", "training rows", "fasttree, ms", "ONNX Runtime, ms", "tl2cgen, ms"]
    options = onnxruntime.SessionOptions()
    threads = count_threads(None)
    options.intra_op_num_threads = threads
    for name in tables.default_names():
        for learner, n_rows in ("forest", 4000), ("boosting", 20_000):
            table = tables.load(name)
            model = ours(learner, name, table).fit(table.X[:n_rows], table.y[:n_rows])
            rows = fasttree.embed.encode(model, table.X_test)
            session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString(), options)
            with tempfile.TemporaryDirectory() as folder:
                tl2cgen.export_lib(fasttree.to_treelite(model), "gcc", f"{folder}/model.so", {"parallel_comp": 8})
                library = tl2cgen.Predictor(f"{folder}/model.so", nthread=threads)
            calls = (
                partial(model.predict, table.X_test),
                partial(session.run, None, {"X": rows}),
                partial(library.predict, tl2cgen.DMatrix(rows)),
            )
            yield [f"{name}, {learner}", n_rows, *(1e3 * x for x in alternate(dict(enumerate(calls)), 5).values())]
