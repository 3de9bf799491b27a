"""Seeded tables. Most tests use `mixed`, since each other kind of input costs a compilation."""

import numpy as np
import pandas as pd
from scipy import sparse

import fasttree

COLOURS = np.array(["red", "green", "blue", "grey", "pink"], object)


def mixed(n=300, n_classes=2, seed=0, gaps=0.1):
    """Three numeric columns of few values and two of text, with missing values; a target; and uneven weights."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n)).round(1)
    colour, size = rng.integers(0, 5, n), rng.integers(0, 3, n)
    signal = a + b * (size == 1) + np.array([0.9, -0.8, 0.1, 1.1, -1.0])[colour] + 0.7 * rng.normal(size=n)
    X = pd.DataFrame(
        {"a": a, "colour": COLOURS[colour], "b": b, "size": np.array(["S", "M", "L"], object)[size], "c": c}
    )
    X[["a", "colour", "b"]] = X[["a", "colour", "b"]].mask(rng.random((n, 3)) < gaps)
    y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal) if n_classes else signal
    return X, y, rng.uniform(0.2, 2.0, n)


def numeric(n=500, n_classes=2, seed=0, n_features=6):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, n_features)).astype(np.float32)
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + 0.3 * rng.normal(size=n)
    return X, np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal) if n_classes else signal


def labelled(n=6000, n_classes=0, n_labels=1500, seed=0, strength=1.0):
    """A number, and a column of many labels that each shift the target. Tables of any seed share those shifts."""
    rng = np.random.default_rng(seed)
    x, codes = rng.normal(size=n).round(1), rng.integers(0, n_labels, n)
    signal = x + strength * np.random.default_rng(n_labels).normal(size=n_labels)[codes] + 0.5 * rng.normal(size=n)
    X = pd.DataFrame({"x": x, "label": pd.Categorical.from_codes(codes, [f"L{k}" for k in range(n_labels)])})
    X.loc[::50, "label"] = None
    return X, np.digitize(signal, np.linspace(-2, 2, n_classes + 1)[1:-1]) if n_classes else signal


def sparse_counts(n=1500, n_classes=2, seed=0, n_features=1200, has_missing=True):
    """A CSR matrix: three full columns, and others whose share of stored cells falls from a third to almost none."""
    rng = np.random.default_rng(seed)
    shares = np.append(np.ones(3), 0.3 / np.arange(1, n_features - 2) ** 0.7)
    X = np.where(rng.random((n, n_features)) < shares, rng.normal(0.5, 1, (n, n_features)), 0).astype(np.float32)
    X[:, ::2] = X[:, ::2].round()
    signal = X @ np.random.default_rng(0).normal(size=n_features) + 0.3 * rng.normal(size=n)
    X[(rng.random(X.shape) < 0.1 * has_missing) & (X != 0) & (np.arange(n_features) % 3 == 0)] = np.nan
    y = np.searchsorted(np.quantile(signal, np.arange(1, n_classes) / n_classes), signal) if n_classes else signal
    return sparse.csr_matrix(X), y


def queried(n=3000, seed=0):
    """Rows of queries of about 20, in no order: X, relevances from 0 to 4, and the queries."""
    X, signal = numeric(n, 0, seed)
    qid = np.random.default_rng(seed + 1).integers(0, n // 20, n)
    return X, np.digitize(signal, [0, 1, 2, 3]), qid


def learner(family, n_classes, **parameters):
    """`family` is a class name without its task."""
    kind = getattr(fasttree, family + ("Classifier" if n_classes else "Regressor"))
    return kind(**({"n_estimators": 6} if hasattr(kind, "n_estimators") else {}) | {"random_state": 0} | parameters)


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else np.column_stack([model.predict(X)])


def same_trees(first, second):
    arrays = (trees.nodes._replace(value=trees.dense_value()) for trees in (first._model.trees, second._model.trees))
    pairs = zip(*arrays, strict=True)
    return all(np.array_equal(mine, theirs) for mine, theirs in pairs)


# One of each way to route a row and to combine trees: (family, classes, parameters).
VARIETY = [
    ("DecisionTree", 3, {}),
    ("DecisionTree", 0, {"missing": "fractional"}),
    ("C45", 3, {}),
    ("ID3", 3, {}),
    ("RandomForest", 2, {}),
    ("RandomForest", 3, {"voting": "hard"}),
    ("RandomForest", 0, {"missing": "fractional", "max_depth": 4}),
    ("ExtraTrees", 0, {}),
    ("GradientBoosting", 2, {}),
    ("GradientBoosting", 3, {}),
    ("GradientBoosting", 0, {}),
    ("GradientBoosting", 0, {"loss": "poisson"}),
    ("GradientBoosting", 3, {"multi_strategy": "multi_output_tree", "cat_encoding": "both"}),
]
VARIETY_IDS = ["-".join(map(str, [family, n, *parameters.values()])) for family, n, parameters in VARIETY]


def fitted(family, n_classes, parameters, n=300):
    """A model, and new rows with missing values and an unknown category."""
    (X, y, weights), new = mixed(n, n_classes, gaps=0 if family == "ID3" else 0.1), mixed(200, seed=1)[0]
    new.loc[::17, "colour"] = "mauve"
    if family == "ID3":
        X, new = (
            table.assign(a=table.a.round() + 9, b=table.b.round().abs(), c=table.c.round() + 5) for table in (X, new)
        )
    return learner(family, n_classes, **parameters).fit(X, np.abs(y), weights), new


def xgboost_version():
    import xgboost

    return tuple(map(int, xgboost.__version__.split(".")[:2]))
