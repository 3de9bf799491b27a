"""Studies of boosting's other jobs: ranking, lists of quantiles, vector leaves, and watching a long fit."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import fasttree
from fasttree.builders.boosting.objectives.ranking import Ranking
from fasttree.builders.examples import Target
from fasttree.kernels.jit import count_threads

from . import tables

Queries = tuple[Any, np.ndarray, np.ndarray]  # X, the relevances, and the queries in ascending order
LEVELS = np.arange(1, 10) / 10


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*arguments, **keywords), time.perf_counter() - started


def generated_queries(n_rows: int, seed: int) -> Queries:
    """Queries of 20 to 180 rows and 40 features, most of them irrelevant. Each query has its own level."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(20, 181, n_rows // 20)
    qid = np.repeat(np.arange(len(sizes)), sizes)[:n_rows]
    X = rng.standard_normal((n_rows, 40), np.float32)
    signal = X[:, :12] @ np.linspace(0.6, 0.1, 12) + X[:, 12] * X[:, 13] + np.sin(2 * X[:, 14])
    signal += rng.normal(size=n_rows) + 0.7 * rng.normal(size=len(sizes))[qid]
    return X, np.digitize(signal, [0.5, 2, 3.2, 4.2]), qid


def _real_queries(part: str) -> Queries:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(tables.SHARED / "data" / "rank" / f"rank.{part}.gz"), n_features=301, zero_based=True)
    sizes = np.loadtxt(tables.SHARED / "data" / "rank" / f"rank.{part}.query.gz", int)
    return X.toarray(), y, np.repeat(np.arange(len(sizes)), sizes)


def ranking() -> Iterator[list[Any]]:
    """100 rounds of depth 6, each on 80% of the features; the means over seeds."""
    import lightgbm

    yield ["table", "seeds", "NDCG@10", "LightGBM's", "fit, s", "LightGBM's", "lead"]
    sets = {"generated": (generated_queries(tables.rows(500_000), 0), generated_queries(tables.rows(100_000), 1), 2)}
    if (tables.SHARED / "data" / "rank").exists():
        sets["rank"] = _real_queries("train"), _real_queries("test"), 10
    fasttree.GradientBoostingRanker(1).fit(*(rows := generated_queries(9000, 0))[:2], qid=rows[2])
    for name, ((X, y, qid), (X_test, y_test, qid_test), n_seeds) in sets.items():
        judge, figures = Ranking(Target(y_test * 1.0, None, 0, queries=qid_test)), []
        for seed in tables.some(range(n_seeds)):
            common = {"max_depth": 6, "colsample_bytree": 0.8, "random_state": seed, "n_jobs": count_threads(None)}
            ours = timed(fasttree.GradientBoostingRanker(**common).fit, X, y, qid=qid)
            theirs = timed(lightgbm.LGBMRanker(num_leaves=64, verbose=-1, **common).fit, X, y, group=np.bincount(qid))
            figures.append(
                [*(judge.ndcg(model.predict(X_test), 10) for model, _ in (ours, theirs)), ours[1], theirs[1]]
            )
        means = np.mean(figures, axis=0).tolist()
        yield [name, n_seeds, *means, means[3] / means[2]]


def quantiles() -> Iterator[list[Any]]:
    """Nine quantiles in one fit, against nine fits."""
    yield ["table", "pinball loss", "of nine fits", "fit, s", "of nine fits"]
    for name in ("friedman",) * ("friedman" in tables.default_names()) + ("generated-values",):
        _, X, y, X_test, y_test = tables.load(name, 100_000, None)

        def fit(level: Any, rows: slice = slice(None), X: Any = X, y: Any = y) -> Any:
            return fasttree.GradientBoostingRegressor(loss="quantile", quantile_alpha=level).fit(X[rows], y[rows])

        fit(LEVELS, slice(5000)), fit(0.5, slice(5000))
        runs = timed(lambda: [fit(LEVELS)]), timed(lambda: [*map(fit, LEVELS)])
        errors = (y_test[:, None] - np.column_stack([model.predict(X_test) for model in models]) for models, _ in runs)
        yield [name, *(float((x * (LEVELS - (x < 0))).mean()) for x in errors), *(seconds for _, seconds in runs)]


def vector_leaves() -> Iterator[list[Any]]:
    """The time to reach the test loss of 100 rounds with a tree per class, on Fashion-MNIST."""
    yield ["trees", "rounds", "test loss", "fit, s"]
    _, X, y, X_test, y_test = tables.load("fashion", None, None)
    goal = 0.0
    for strategy, n_rounds in ("one_output_per_tree", 100), ("multi_output_tree", 1000):
        model = fasttree.GradientBoostingClassifier(1, multi_strategy=strategy, random_state=0)
        model.fit(X[:9000], y[:9000], X_val=X_test, y_val=y_test).set_params(n_estimators=tables.rounds(n_rounds))
        callbacks = [lambda state, goal=goal: state.metrics["validation_0"]["loss"] <= goal]
        _, seconds = timed(model.fit, X, y, X_val=X_test, y_val=y_test, callbacks=callbacks)
        goal = float(model.validation_loss_[-1])
        yield [strategy, model.n_estimators_, goal, seconds]


def watching() -> Iterator[list[Any]]:
    """Trees of depth 2 on 200 rows, so that the cost of a round's validation shows."""
    yield ["rounds", "fit, s", "with validation and early stopping, s"]
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = X[:, 0] * X[:, 1]
    fasttree.GradientBoostingRegressor(2, max_depth=2).fit(X, y, eval_set=[(X, y)])
    for n_rounds in tables.some([2000, 20_000]):
        model = fasttree.GradientBoostingRegressor(n_rounds, max_depth=2, learning_rate=0.001)
        _, alone = timed(model.fit, X, y)
        yield [n_rounds, alone, timed(model.set_params(early_stopping_rounds=50).fit, X, y, eval_set=[(X, y)])[1]]
