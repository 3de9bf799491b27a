"""`python -m fasttree demo`: generate a large table, train on it, and show the score and the timings."""

from __future__ import annotations

import argparse
import time
import timeit

import numpy as np

from ..estimators.forests import RandomForestClassifier
from ..kernels.jit import Array, count_threads


def generate(n_rows: int, n_features: int = 20, seed: int = 0) -> tuple[Array, Array]:
    """A float32 table, and a noisy non-linear signal of its first six columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    signal = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) - 0.8 + (X[:, 4] > 0.5) * X[:, 5]
    return X, signal + 0.3 * rng.standard_normal(n_rows)


def run(arguments: argparse.Namespace) -> None:
    n_rows = arguments.rows
    n_trees = arguments.trees
    n_test = max(1, arguments.rows // 10)
    X, signal = generate(n_rows + n_test)
    X[:, 4] = np.digitize(X[:, 4], np.linspace(-2.0, 2.0, 9)) * 7 % 10  # ten categories, in no useful order
    X[::37, 3] = np.nan
    y = np.where(signal > 0, "high", "low")
    print(f"{n_rows:,} rows, {X.shape[1]} columns (one categorical, one partly missing), {count_threads(None)} threads")
    model = RandomForestClassifier(n_trees, categorical_features=[4], random_state=0)
    clock = [time.perf_counter()]
    model.fit(X[:2000], y[:2000]).predict(X[:100_000])  # enough rows to call for the batch predictor
    clock.append(time.perf_counter())
    print(f"compile or load kernels {clock[-1] - clock[-2]:8.2f} s", flush=True)
    model.fit(X[n_test:], y[n_test:])
    clock.append(time.perf_counter())
    print(f"{f'fit {n_trees} trees':<24}{clock[-1] - clock[-2]:8.2f} s")
    first, again = timeit.repeat(lambda: model.predict(X[:n_test]), number=1, repeat=2)
    print(f"{f'predict {n_test:,} rows':<24}{first:8.2f} s, and again in {again:.2f} s")
    print(f"accuracy on held-out rows {model.score(X[:n_test], y[:n_test]):.4f}")
