"""Studies of sparse, wide and many-class tables, and of threads that share a core."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np

import fasttree
from fasttree.cli.demo import generate

from . import tables
from .comparisons import Rows
from .repeat import memory_mb, reset_peak, timed

ON_ONE_CORE = """
from bench.repeat import alternate
from fasttree.cli.demo import generate
import fasttree, functools, sys
X, y = generate(int(sys.argv[2]))
fits = {n: functools.partial(getattr(fasttree, sys.argv[1])(20, n_jobs=n).fit, X, y > 0) for n in (1, 2)}
print(*alternate(fits, 4).values())
"""


def _cost(model: object, X: object, y: np.ndarray) -> tuple[float, float]:
    """A fit's seconds and its peak in MB, once a small one has compiled it."""
    type(model)(**model.get_params() | {"n_estimators": 1}).fit(X[:2000], y[:2000])
    before = reset_peak()
    return timed(partial(model.fit, X, y)), memory_mb("VmHWM") - before


def sparse_tables() -> Rows:
    from scipy import sparse

    yield ["words", "stored cells", "boosting, s", "peak MB", "forest, s", "peak MB"]
    small, large = tables.load("words", 5000), tables.load("words", 50_000)
    X = small.X[:2000]
    wide = sparse.csr_matrix((X.data, X.indices * 5, X.indptr), (2000, 2**20))
    for X, y in (wide, small.y[:2000]), small[1:3], large[1:3]:
        models = fasttree.GradientBoostingClassifier(30), fasttree.RandomForestClassifier(6)
        yield ["{:,} × {:,}".format(*X.shape), X.nnz, *(figure for model in models for figure in _cost(model, X, y))]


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


def one_core() -> Rows:
    yield ["20 trees on one core", "rows", "1 thread, s", "2 threads, s", "ratio"]
    core = min(os.sched_getaffinity(0))
    for name in "GradientBoostingClassifier", "RandomForestClassifier":
        for n_rows in tables.some([5000, 200_000]):
            printed = subprocess.check_output(
                [sys.executable, "-c", ON_ONE_CORE, name, str(n_rows)],
                env=os.environ | {"NUMBA_NUM_THREADS": "2"},
                preexec_fn=partial(os.sched_setaffinity, 0, {core}),
            )
            one, two = map(float, printed.split())
            yield [name, n_rows, one, two, two / one]
