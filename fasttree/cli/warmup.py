"""`fasttree warmup`: small fits that make every usual specialisation of the kernels compile."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .. import embed
from ..data.binning import THREAD_CELLS
from ..data.dataset import BinnedDataset
from ..data.layouts import FEWEST_SPARSE_CELLS, dense_bins
from ..estimators.loading import LEARNERS, load
from ..kernels.binning.edges import MAX_BINS, new_edges, place_edges_by_counts
from ..kernels.jit import Array, count_threads, use_threads
from ..kernels.jit.cache import folders
from .arguments import MODELS, WARMUP_GROUPS

ROWS = 600  # enough for deep trees, and for more distinct values than a byte can number
N_FEATURES = 3
VALUE_LOSSES: tuple[str, ...] = ("absolute_error", "huber", "poisson", "gamma", "tweedie", "pseudo_huber", "mape")
VALUE_LOSSES += ("squared_log_error",)


class Case(NamedTuple):
    learner: str
    n_classes: int  # 0 for regression
    parameters: dict[str, Any]
    has_categories: bool = False
    has_weights: bool = False
    is_coarse: bool = False  # few enough values for exact codes to be bytes
    ranks: bool = False
    is_sparse: bool = False


def _cases(group: str) -> Iterator[Case]:
    flags = (False, True)
    name = MODELS.get(group, "")
    if group in ("forest", "extra-trees", "boosting", "cart"):
        for n_classes, has_weights, has_categories in itertools.product((2, 3, 0), flags, flags):
            yield Case(name, n_classes, {}, has_categories, has_weights)
    if group == "boosting":
        yield from (Case(name, 0, {"loss": loss, "early_stopping_rounds": 2}) for loss in VALUE_LOSSES)
        yield from (Case(name, n, {"max_depth": 9, "early_stopping_rounds": 2}, n == 3) for n in (2, 3))
        yield Case(name, 0, {"early_stopping_rounds": 2}, ranks=True)
        yield Case(name, 3, {"multi_strategy": "multi_output_tree", "early_stopping_rounds": 2}, True)
    if group == "classic":
        yield from (Case("ID3", 3, {}, is_coarse=True), Case("C45", 3, {}), Case("C45", 3, {}, is_coarse=True))
    if group == "sparse":
        for learner in "RandomForest", "ExtraTrees", "GradientBoosting":
            yield from (Case(learner, n_classes, {}, is_sparse=True) for n_classes in (2, 3, 0))
    if group == "options":
        choices: list[dict[str, Any]] = [{"max_leaf_nodes": 8}, {"missing": "fractional"}, {"split_axis": "oblique"}]
        yield from (Case("RandomForest", n, choice) for n in (2, 3, 0) for choice in choices)
        for learner in "RandomForest", "DecisionTree":
            yield from (Case(learner, n, {"criterion": "entropy"}) for n in (2, 3))
            yield from (Case(learner, 0, {"criterion": criterion}) for criterion in ("absolute_error", "poisson"))
        leaf_wise = {"max_depth": None, "max_leaf_nodes": 31, "min_samples_leaf": 20, "subsample": 0.5}
        yield from (Case("GradientBoosting", 2, leaf_wise, has_categories) for has_categories in flags)
        yield from (Case("GradientBoosting", n, leaf_wise | {"sampling_method": "gradient_based"}) for n in (2, 0))
    if group == "survival":
        yield from (Case("RandomSurvivalForest", 0, {}, *both) for both in itertools.product(flags, flags))
        yield from (Case("GradientBoostingSurvival", 0, {"loss": loss}) for loss in ("cox", "aft"))
    if group == "isolation":
        yield from (Case(name, 0, {}, has_categories) for has_categories in flags)
    if group == "tools":
        methods = "pre_validation", "reduced_error", "entropy", "cost_complexity", "error_based"
        yield from (Case("DecisionTree", 2, {"pruning": method}) for method in methods)
        yield Case("RandomForest", 0, {"oob_score": True, "keep_samples": True, "n_estimators": 40})


def _predict_every_way(model: Any, X: Array) -> None:
    model.predict(X[:1])
    model.predict(X)
    model.apply(X)
    model._model.predictor.steps_taken = math.inf  # From here on, derived layouts are due.
    for rows in X[:1], X[:400], X:
        model.predict(rows)


def _use_tools(model: Any, X: Array) -> None:
    model.decision_path(X)
    model.shap_values(X[:8])
    if getattr(model, "keep_samples", False):
        model.predict_quantiles(X, 0.5)
        embed.predict_row(embed.arrays(model), X[0], np.empty(1))
        if X.dtype == np.float64:
            embed.predict_row(embed.grow_tree(X, X[:, 2].copy()), X[0], np.empty(1))


def _use_sparse(model: Any, X: Array, y: Array) -> None:
    """With so many empty columns that the table is read by its stored cells."""
    wide = np.pad(X, ((0, 0), (0, FEWEST_SPARSE_CELLS // ROWS)))
    model.fit(wide, y)
    if importlib.util.find_spec("scipy"):
        matrix = importlib.import_module("scipy.sparse").csr_matrix(wide)
        _predict_every_way(model.fit(matrix, y), matrix)


def _compile(case: Case, uses_tools: bool) -> None:
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4 if case.is_coarse else 10_000, (ROWS, N_FEATURES)).astype(np.float64)
    X[:, 0] %= 5
    if case.learner != "ID3":
        X[::9, 1] = np.nan
    y: Array = rng.integers(0, case.n_classes, ROWS) if case.n_classes else X[:, 2] / 400 + 1
    task = "Ranker" if case.ranks else "Classifier" if case.n_classes else "Regressor"
    learner = LEARNERS.get(case.learner) or LEARNERS[case.learner + task]
    y = np.column_stack([X[:, 0] > 0, y]) if (is_censored := learner._estimator_type == "survival") else y
    queries = {"qid": np.arange(ROWS) // 20} if case.ranks else {}
    parameters = {"n_estimators": 4} if hasattr(learner, "n_estimators") else {}
    model = learner(**parameters | case.parameters | ({"categorical_features": [0]} if case.has_categories else {}))
    for dtype in np.float32, np.float64:
        table = X.astype(dtype)
        _predict_every_way(model.fit(table, y, rng.random(ROWS) if case.has_weights else None, **queries), table)
        if is_censored:
            assert model.score(table, y) and len(model.predict_survival_function(table, times=1))
        if case.is_sparse:
            _use_sparse(learner(**parameters), table, y)
        if uses_tools:
            _use_tools(model, table)
    if not case.has_categories:
        model.predict(np.nan_to_num(X % 4).astype(np.uint8))
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        assert len(load(os.path.join(folder, "model")).feature_importances_)


def _compile_for_large_tables() -> None:
    """The launchers of threads, and the kernels that small tables do without."""
    with use_threads(2, math.inf, as_team=True) as threads:
        dense_bins(threads, BinnedDataset(np.zeros((THREAD_CELLS, 2)), n_jobs=1)._binned)
    place_edges_by_counts(np.zeros(1), np.ones(1), 1.0, MAX_BINS, new_edges(1))


def run(arguments: argparse.Namespace) -> None:
    if unknown := set(arguments.groups) - set(WARMUP_GROUPS):
        raise ValueError(f"{unknown.pop()!r} is none of the groups {', '.join(WARMUP_GROUPS)}")
    with ProcessPoolExecutor(min(8, count_threads(None)), multiprocessing.get_context("spawn")) as processes:
        large_tables = processes.submit(_compile_for_large_tables)
        for group in arguments.groups or WARMUP_GROUPS:
            started = time.perf_counter()
            # Neighbouring cases share most of their code, which one process translates only once.
            list(processes.map(_compile, _cases(group), itertools.repeat(group == "tools"), chunksize=4))
            print(f"{group}: ready after {time.perf_counter() - started:.0f} s", flush=True)
    large_tables.result()
    written = [folder for folder in folders() if any(folder.glob("*/*.kernel"))]
    if not written:
        raise OSError("no cache folder is writable, so nothing was kept; set NUMBA_CACHE_DIR")
    print(f"The kernels are in {written[0]}")
