"""`fasttree warmup`: small fits that make every usual specialisation of the kernels compile."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import itertools
import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import embed
from ..builders.boosting.grower import FEWEST_PACKED_ROWS
from ..data.binning import THREAD_CELLS
from ..data.dataset import BinnedDataset
from ..data.layouts import FEWEST_SPARSE_CELLS, dense_bins
from ..data.schema import Schema
from ..data.sparse import SparseMatrix
from ..data.tables import MatrixTable, SparseTable, Table
from ..estimators.loading import LEARNERS, load
from ..kernels.binning.edges import MAX_BINS, merge_light_bins, new_edges, place_edges_by_counts
from ..kernels.jit import Array, cache, count_threads, use_threads
from ..kernels.sparse import CompressedMatrix
from ..model.fitted import pick_classes
from ..model.foreign import ForeignTree, flatten
from ..model.predictor import FEWEST_CELLS, Predictor
from .arguments import MODELS, WARMUP_GROUPS

ROWS = 600  # enough for deep trees, and for more distinct values than a byte can number
N_FEATURES = 3
NEIGHBOURS = 6  # cases of separate kernels; one process translates the code that they share only once
VALUE_LOSSES: tuple[str, ...] = ("absolute_error", "huber", "poisson", "gamma", "tweedie", "pseudo_huber", "mape")
VALUE_LOSSES += ("squared_log_error",)


class Case(NamedTuple):
    learner: str
    n_classes: int  # 0 for regression
    parameters: dict[str, Any]
    n_categories: int = 5
    has_weights: bool = False
    is_coarse: bool = False  # few enough values for exact codes to be bytes
    ranks: bool = False
    is_sparse: bool = False


def _cases(group: str) -> Iterator[Case]:
    flags = (False, True)
    name = MODELS.get(group, "")
    if group in ("forest", "extra-trees", "boosting", "cart"):
        for n_classes, has_weights in itertools.product((2, 3, 0), flags):
            yield Case(name, n_classes, {}, has_weights=has_weights)
            if group == "cart":
                yield Case(name, n_classes, {"max_bins": MAX_BINS}, has_weights=has_weights)
    if group in ("forest", "extra-trees", "boosting"):
        yield Case(name, 2, {}, n_categories=ROWS // 2)
    if group == "boosting":
        yield from (Case(name, 0, {"loss": loss, "early_stopping_rounds": 2}) for loss in VALUE_LOSSES)
        yield from (Case(name, n, {"max_depth": 9, "early_stopping_rounds": 2}) for n in (2, 3))
        yield Case(name, 3, {"n_estimators": 1000, "n_jobs": 2})  # enough work for threads to take whole trees
        yield Case(name, 0, {"early_stopping_rounds": 2}, ranks=True)
        yield Case(name, 3, {"multi_strategy": "multi_output_tree", "early_stopping_rounds": 2})
    if group == "classic":
        yield from (
            Case("ID3", 3, {}, n_categories=0, is_coarse=True),
            Case("C45", 3, {}),
            Case("C45", 3, {}, is_coarse=True),
        )
    if group == "sparse":
        for learner in "RandomForest", "ExtraTrees", "GradientBoosting":
            yield from (Case(learner, n_classes, {}, n_categories=0, is_sparse=True) for n_classes in (2, 3, 0))
    if group == "options":
        choices: list[dict[str, Any]] = [{"max_leaf_nodes": 8}, {"missing": "fractional"}, {"split_axis": "oblique"}]
        yield from (Case("RandomForest", n, choice) for n in (2, 3, 0) for choice in choices)
        for learner in "RandomForest", "DecisionTree":
            yield from (Case(learner, n, {"criterion": "entropy"}) for n in (2, 3))
            yield from (Case(learner, 0, {"criterion": criterion}) for criterion in ("absolute_error", "poisson"))
        leaf_wise = {"max_depth": None, "max_leaf_nodes": 31, "min_samples_leaf": 20, "subsample": 0.5}
        yield Case("GradientBoosting", 2, leaf_wise)
        yield from (Case("GradientBoosting", n, leaf_wise | {"sampling_method": "gradient_based"}) for n in (2, 0))
    if group == "survival":
        yield from (Case("RandomSurvivalForest", 0, {}, has_weights=flag) for flag in flags)
        yield from (Case("GradientBoostingSurvival", 0, {"loss": loss}) for loss in ("cox", "aft"))
    if group == "isolation":
        yield from (Case(name, 0, {}), Case(name, 0, {}, n_categories=0, is_sparse=True))
    if group == "tools":
        methods = "pre_validation", "reduced_error", "entropy", "cost_complexity", "error_based"
        yield from (Case("DecisionTree", 2, {"pruning": method}) for method in methods)
        yield Case("RandomForest", 0, {"oob_score": True, "keep_samples": True, "n_estimators": 40})


def _compile_predictors() -> None:
    """Every predictor, for every type of table. Which one a request gets depends on its rows and on those before it."""
    codes = np.arange(ROWS) % 5
    for sets in {}, {1: np.arange(2)}:
        tree = ForeignTree(
            left=np.array([1, 3, -1, -1, -1]),
            right=np.array([2, 4, -1, -1, -1]),
            feature=np.array([1, 0 if sets else 1, -1, -1, -1]),
            threshold=np.array([2.0, 1, 0, 0, 0]),
            missing_left=np.zeros(5, bool),
            sets=sets,
            value=np.arange(5.0)[:, None],
            weight=np.array([3.0, 2, 1, 1, 1]),
            n_rows=np.array([3, 2, 1, 1, 1]),
            impurity=np.zeros(5),
        )
        schema = Schema(None, ["category" if sets else "number", "number"], {0: [*range(5)]} if sets else {})
        predictor = Predictor(flatten(tree, schema.code_counts), schema)
        for dtype, cell in (np.uint8, 0), *itertools.product((np.float32, np.float64), (0, np.nan)):
            X = np.column_stack([codes, np.where(codes, codes, cell)]).astype(dtype)
            _use_predictors(predictor, X)
    pick_classes(np.ones((1, 2)))
    predictor.trees.listed().dense_value()


def _use_predictors(predictor: Predictor, X: Array) -> None:
    for dense in MatrixTable(X), MatrixTable(X[:2]):
        names = ["walk", "packed", "sliced"] + ["few"] * (dense.shape[0] == 2) + ["bytes"] * (X.dtype == np.uint8)
        for name in names:
            predictor.add_by(name, dense, 1, np.zeros((dense.shape[0], 1)))
    tables: list[Table] = [MatrixTable(X)]
    if X.dtype != np.uint8:  # With so many empty columns, a table is walked by its stored cells.
        rows = CompressedMatrix(2 * np.arange(ROWS + 1), np.tile(np.arange(2, dtype=np.int32), ROWS), X.reshape(-1))
        tables.append(SparseTable(SparseMatrix(rows, np.zeros(FEWEST_CELLS, X.dtype))))
    for table in tables:
        predictor.find_leaves(table, 1)
        for votes in False, True:
            predictor.add_by("walk", table, 1, np.zeros((ROWS, 1)), votes)


def _predict(model: Any, X: Any) -> None:
    model.predict(X[:1])
    model.predict(X)


def _use_tools(model: Any, X: Array) -> None:
    model.decision_path(X)
    model.shap_values(X[:8])
    if getattr(model, "keep_samples", False):
        model.predict_quantiles(X, 0.5)
        embed.predict_row(embed.arrays(model), X[0], np.empty(1))
        if X.dtype == np.float64:
            embed.predict_row(embed.grow_tree(X, X[:, 2].copy()), X[0], np.empty(1))


def _use_sparse(model: Any, X: Array, y: Array) -> None:
    """Fit a table with so many empty columns that it is read by its stored cells."""
    wide = np.pad(X, ((0, 0), (0, FEWEST_SPARSE_CELLS // ROWS)))
    model.fit(wide, y)
    if importlib.util.find_spec("scipy"):
        matrix = importlib.import_module("scipy.sparse").csr_matrix(wide)
        _predict(model.fit(matrix, y), matrix)


def _compile(case: Case, uses_tools: bool) -> None:
    rng = np.random.default_rng(0)
    X = rng.integers(0, 4 if case.is_coarse else 10_000, (ROWS, N_FEATURES)).astype(np.float64)
    X[:, 0] %= case.n_categories or 5
    if case.learner != "ID3":
        X[::9, 1] = np.nan
    y: Array = rng.integers(0, case.n_classes, ROWS) if case.n_classes else X[:, 2] / 400 + 1
    task = "Ranker" if case.ranks else "Classifier" if case.n_classes else "Regressor"
    learner = LEARNERS.get(case.learner) or LEARNERS[case.learner + task]
    y = np.column_stack([X[:, 0] > 0, y]) if (is_censored := learner._estimator_type == "survival") else y
    queries = {"qid": np.arange(ROWS) // 20} if case.ranks else {}
    parameters = {"n_estimators": 4} if hasattr(learner, "n_estimators") else {}
    model = learner(**parameters | case.parameters | ({"categorical_features": [0]} if case.n_categories else {}))
    for dtype in np.float32, np.float64:
        table = X.astype(dtype)
        _predict(model.fit(table, y, rng.random(ROWS) if case.has_weights else None, **queries), table)
        if is_censored:
            assert model.score(table, y) and len(model.predict_survival_function(table, times=1))
        if case.is_sparse:
            _use_sparse(learner(**parameters), table, y)
        if uses_tools:
            _use_tools(model, table)
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "model"))
        assert len(load(os.path.join(folder, "model")).feature_importances_)


def _compile_for_large_tables() -> None:
    """The launchers of threads, and the kernels that small tables do without."""
    with use_threads(2, math.inf, as_team=True) as threads:
        dense_bins(threads, BinnedDataset(np.zeros((THREAD_CELLS, 2)), n_jobs=1)._binned)
    place_edges_by_counts(np.zeros(1), np.ones(1), 1.0, MAX_BINS, new_edges(1))
    for dtype in np.float32, np.float64:  # for LightGBM's scripts
        merge_light_bins(np.zeros((1, 1), dtype), 3, new_edges(1))


def _compile_for_packed_terms() -> None:
    x = np.arange(FEWEST_PACKED_ROWS, dtype=np.float64)
    LEARNERS["GradientBoostingRegressor"](1).fit(x[:, None], x)


def _divide(group: str, jobs: list[Any]) -> list[list[Any]]:
    """The jobs that one process takes together. In most groups they share their largest kernel."""
    size = NEIGHBOURS if group in ("cart", "sparse", "options") else len(jobs)
    return [jobs[first : first + size] for first in range(0, len(jobs), size)]


def _run_jobs(jobs: list[Callable[[], None]]) -> set[Path | None]:
    for job in jobs:
        job()
    return cache.used_folders


def run(arguments: argparse.Namespace) -> None:
    if unknown := set(arguments.groups) - set(WARMUP_GROUPS):
        raise ValueError(f"{unknown.pop()!r} is none of the groups {', '.join(WARMUP_GROUPS)}")
    work: dict[str, list[Any]] = {"prediction": [_compile_predictors, _compile_for_large_tables]}
    for group in arguments.groups or WARMUP_GROUPS:
        work[group] = [functools.partial(_compile, case, group == "tools") for case in _cases(group)]
        work[group] += [_compile_for_packed_terms] if group == "boosting" else []
    started, folders = time.perf_counter(), set[Path | None]()
    processes = ProcessPoolExecutor(min(8, count_threads(None)), multiprocessing.get_context("spawn"))
    try:
        futures = {
            group: [processes.submit(_run_jobs, part) for part in _divide(group, jobs)] for group, jobs in work.items()
        }
        for group, own in futures.items():
            folders.update(*(future.result() for future in own))
            if None in folders:
                places = ", ".join(map(str, cache.folders()))
                raise OSError(f"the kernels could not be kept in any of {places}; set NUMBA_CACHE_DIR")
            print(f"{group}: ready after {time.perf_counter() - started:.0f} s", flush=True)
    finally:
        processes.shutdown(cancel_futures=True)
    print(f"The kernels are in {' and '.join(sorted(map(str, folders)))}")
