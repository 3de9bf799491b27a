"""`fasttree warmup`: small fits that make every usual specialisation of the kernels compile."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .. import embed
from ..estimators.loading import LEARNERS, load
from ..kernels.cache import folders
from ..kernels.parallel import count_threads
from .arguments import MODELS, WARMUP_GROUPS

ROWS, BATCH_ROWS = 2000, 300_000  # the latter is enough for the derived layouts
VALUE_LOSSES = ("absolute_error", "huber", "poisson", "gamma", "tweedie")


class Case(NamedTuple):
    learner: str
    n_classes: int  # 0 for regression
    parameters: dict[str, Any]
    has_categories: bool = False
    has_weights: bool = False
    is_coarse: bool = False  # few enough values for exact codes to be bytes


def _cases(group: str) -> Iterator[Case]:
    flags, name = (False, True), MODELS.get(group, "")
    if group in ("forest", "extra-trees", "boosting", "cart"):
        for n_classes, has_categories, has_weights in itertools.product((2, 3, 0), flags, flags):
            yield Case(name, n_classes, {}, has_categories, has_weights)
    if group == "boosting":
        yield from (Case(name, 0, {"loss": loss, "early_stopping_rounds": 2}) for loss in VALUE_LOSSES)
        yield from (Case(name, n, {"max_depth": 9, "early_stopping_rounds": 2}, True) for n in (2, 3))
    if group == "classic":
        yield from (Case("ID3", 3, {}, is_coarse=True), Case("C45", 3, {}), Case("C45", 3, {}, is_coarse=True))
    if group == "options":
        choices: list[dict[str, Any]] = [{"max_leaf_nodes": 8}, {"missing": "fractional"}, {"split_axis": "oblique"}]
        yield from (Case("RandomForest", n, choice) for n in (2, 3, 0) for choice in choices)
        for learner in "RandomForest", "DecisionTree":
            yield from (Case(learner, n, {"criterion": "entropy"}) for n in (2, 3))
            yield from (Case(learner, 0, {"criterion": criterion}) for criterion in ("absolute_error", "poisson"))
    if group == "tools":
        methods = "pre_validation", "reduced_error", "entropy", "cost_complexity", "error_based"
        yield from (Case("DecisionTree", 2, {"pruning": method}) for method in methods)
        yield Case("RandomForest", 0, {"oob_score": True, "keep_samples": True, "n_estimators": 40})


def _use(model: Any, X: Any, is_thorough: bool) -> None:
    for rows in X, np.tile(np.nan_to_num(X), (BATCH_ROWS // ROWS, 1)), np.tile(X, (10, 1)), X[:1]:
        model.predict(rows)
    model.apply(X)
    if is_thorough:
        model.decision_path(X)
        model.shap_values(X[:8])
        if getattr(model, "keep_samples", False):
            model.predict_quantiles(X, 0.5)


def _compile(case: Case, is_thorough: bool) -> None:
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4 if case.is_coarse else 10_000, (ROWS, 4)).astype(np.float64)
    X[:, 0], X[:: 9 if case.learner != "ID3" else None, 1] = X[:, 0] % 5, np.nan if case.learner != "ID3" else 0
    y = rng.integers(0, case.n_classes, ROWS) if case.n_classes else X[:, 2] + 1
    learner = LEARNERS[case.learner + ("Classifier" if case.n_classes else "Regressor")]
    parameters = {"n_estimators": 4} if hasattr(learner, "n_estimators") else {}
    model = learner(**parameters | case.parameters | ({"categorical_features": [0]} if case.has_categories else {}))
    for dtype in np.float32, np.float64:
        _use(
            model.fit(X.astype(dtype), y, rng.random(ROWS) if case.has_weights else None), X.astype(dtype), is_thorough
        )
    if not case.has_categories:
        model.predict(np.tile(np.nan_to_num(X % 4), (10, 1)).astype(np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        assert len(load(os.path.join(folder, "model")).feature_importances_)
    if is_thorough:
        tree = embed.grow_tree(X, X[:, 2].copy())
        embed.predict_row(embed.arrays(model), X[0], np.empty(case.n_classes or 1))
        embed.predict_row(tree, X[0], np.empty(1))


def run(arguments: argparse.Namespace) -> None:
    if unknown := set(arguments.groups) - set(WARMUP_GROUPS):
        raise ValueError(f"{unknown.pop()!r} is none of the groups {', '.join(WARMUP_GROUPS)}")
    with ProcessPoolExecutor(min(8, count_threads(None)), multiprocessing.get_context("spawn")) as processes:
        for group in arguments.groups or WARMUP_GROUPS:
            started = time.perf_counter()
            list(processes.map(_compile, _cases(group), itertools.repeat(group == "tools")))
            print(f"{group}: ready after {time.perf_counter() - started:.0f} s", flush=True)
    written = [folder for folder in folders() if any(folder.glob("*/*.kernel"))]
    if not written:
        raise OSError("no cache folder is writable, so nothing was kept; set NUMBA_CACHE_DIR")
    print(f"The kernels are in {written[0]}")
