"""The forest kernel against brute force: every node of its trees is checked from the rows that reach it."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import seeds
from probes import sharing_work
from tables import learner, mixed, same_trees

import fasttree
from fasttree import embed
from fasttree.builders.tree import forest_kernel
from fasttree.kernels.forest import integers
from fasttree.kernels.forest.small_cuts import GROUP_ROWS, sort_keys
from fasttree.kernels.jit import kernel
from fasttree.kernels.jit.lanes import WIDTH


@pytest.fixture(autouse=True)
def only_the_kernel(monkeypatch):
    monkeypatch.setattr("fasttree.builders.tree.forest.GeneralBuilder", None)


def table(rng, n, n_classes):
    """Columns of few enough values for a bin each: numbers and categories, with and without missing values."""
    X = pd.DataFrame({f"x{j}": rng.integers(0, size, n) * 0.5 for j, size in enumerate([2, 7, 40, 200, 30, 3])})
    signal = np.sin(X.x2) + X.x3 / 50 * X.x0 + rng.normal(size=n)
    for j, size in enumerate([2, 5, 60]):
        codes = rng.integers(0, size, n)
        signal += np.cos(3 * codes)
        X[f"c{j}"] = pd.Categorical.from_codes(np.where(rng.random(n) < 0.1 * (j > 0), -1, codes), range(size))
    X[["x3", "x4", "x5"]] = X[["x3", "x4", "x5"]].mask(rng.random((n, 3)) < [0.05, 0.4, 0.2])
    signal += X.x4.isna()
    return X, signal.to_numpy().argsort().argsort() * n_classes // n if n_classes else signal.to_numpy()


def gains_of(sides, Y, weights):
    """The fall in the squared error of Y, for each row of the mask `sides`."""
    left, right = sides @ weights, ~sides @ weights
    terms = weights[:, None] * (Y - Y[weights.argmax()])
    with np.errstate(invalid="ignore", divide="ignore"):
        steps = sides @ terms / left[:, None] - ~sides @ terms / right[:, None]
    return (steps**2).sum(axis=1) * left * right / weights.sum()


def sides_of_cuts(column, is_categorical, Y, weights):
    """Every cut of a number. Categories are cut in the order of each column of Y."""
    if not is_categorical:
        below = column <= np.unique(column[~np.isnan(column)])[:, None]
        return np.vstack([below, below | np.isnan(column)])
    codes = np.unique(np.nan_to_num(column, nan=-1), return_inverse=True)[1]
    ranks = [(np.bincount(codes, weights * y) / np.bincount(codes, weights)).argsort().argsort() for y in Y.T]
    return np.vstack([rank[codes] <= np.arange(len(rank))[:, None] for rank in ranks])


def check_tree(forest, t, X, y, weights, checks_best=True):
    member, cells = forest[t], embed.encode(forest, X)
    tree, paths = member.tree_, member.decision_path(X).toarray().astype(bool)
    weights = weights * np.bincount(forest.estimators_samples_[t], minlength=len(y))
    Y = np.eye(len(forest.classes_))[y] if hasattr(forest, "classes_") else y[:, None]
    least_weight = forest.min_weight_fraction_leaf * weights.sum()
    for node in range(tree.node_count):
        rows = np.flatnonzero(paths[:, node] & (weights > 0))
        own, w = Y[rows], weights[rows]
        mean = own[w.argmax()] + np.average(own - own[w.argmax()], axis=0, weights=w)
        assert tree.n_rows[node] == len(rows) >= forest.min_samples_leaf
        assert tree.weight[node] == pytest.approx(w.sum(), rel=1e-12) and w.sum() >= least_weight * (1 - 1e-5)
        assert tree.value[node] == pytest.approx(mean, rel=1e-9, abs=1e-13 * np.abs(own).max())
        assert tree.impurity[node] == pytest.approx(w @ ((own - mean) ** 2).sum(axis=1) / w.sum(), rel=1e-6, abs=0)
        may_split = len(rows) >= forest.min_samples_split and tree.depth[node] < (forest.max_depth or np.inf)
        assert may_split or tree.feature[node] < 0
        if not (may_split and checks_best and np.ptp(own, axis=0).any()):
            continue
        kinds = [dtype == "category" for dtype in X.dtypes] if hasattr(X, "dtypes") else [False] * X.shape[1]
        sides = np.vstack([sides_of_cuts(x, kind, own, w) for x, kind in zip(cells[rows].T, kinds, strict=True)])
        counts = np.minimum(sides.sum(axis=1), (~sides).sum(axis=1))
        sides = sides[(counts >= forest.min_samples_leaf) & (np.minimum(sides @ w, ~sides @ w) >= least_weight)]
        assert (tree.feature[node] >= 0) == (len(sides) > 0)
        if len(sides):
            taken = gains_of(paths[rows, tree.left[node]][None], own, w)[0]
            assert taken >= 0.995 * gains_of(sides, own, w).max() - 1e-9 * tree.impurity[node] * w.sum()


LIMITS = [
    {},
    {"min_samples_leaf": 4},
    {"max_depth": 3, "min_samples_split": 70},
    {"min_weight_fraction_leaf": 0.013, "bootstrap": False},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2, 3, 7])
def test_every_node_has_the_best_split_and_its_rows_sums(n_classes, is_weighted, limits):
    rng = np.random.default_rng(n_classes)
    X, y = table(rng, 700, n_classes)
    if n_classes > 3 or limits:  # Which order of categories is tried then matters.
        X = X.select_dtypes("number")
    weights = rng.lognormal(0, 1, len(y)) if is_weighted else np.ones(len(y))
    forest = learner("RandomForest", n_classes, n_estimators=1, max_features=None, **limits).fit(X, y, weights)
    check_tree(forest, 0, X, y, weights)


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("n_classes", [0, 2, 7])
def test_drawn_features_and_cuts_send_the_rows_where_prediction_does(n_classes, family, limits):
    X, y = table(np.random.default_rng(1), 700, n_classes)
    for max_features in 2, None:
        forest = learner(family, n_classes, n_estimators=1, max_features=max_features, **limits).fit(X, y)
        check_tree(forest, 0, X, y, np.ones(len(y)), checks_best=False)
        assert limits or forest[0].tree_.impurity[forest[0].tree_.feature < 0].max() == 0


@seeds(12)
def test_wide_tables_whose_cells_are_mostly_missing_or_alike(seed):
    rng = np.random.default_rng(seed)
    family, n_classes = ["ExtraTrees", "RandomForest"][seed % 2], [0, 2, 5][seed % 3]
    X = rng.integers(0, [9, 9, 1, 250][seed % 4], (200, 70)).astype(float)
    X[rng.random(X.shape) < rng.choice([0.8, 0.97])] = np.nan
    y = rng.integers(0, n_classes or 50, len(X))
    for max_features in 1, 16, None:
        forest = learner(family, n_classes, n_estimators=1, max_features=max_features).fit(X, y)
        check_tree(forest, 0, X, y, np.ones(len(y)), checks_best=False)


@seeds(8)
def test_no_scale_of_targets_or_weights_hides_a_split(seed):
    rng = np.random.default_rng(seed)
    n_classes = [0, 0, 2, 3][seed % 4]
    X, y = table(rng, 500, n_classes)
    weights = 10.0 ** (-12 * (X.x1.to_numpy() > 1) * rng.random(len(y))) if seed % 4 else np.ones(len(y))
    if not n_classes:
        y = y * np.where(X.x0 > 0, 1e12, 1) * 10.0 ** rng.choice([-60, 0, 60])
    forest = learner("RandomForest", n_classes, n_estimators=1, max_features=None).fit(X, y, weights)
    check_tree(forest, 0, X, y, weights)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_nodes_too_heavy_for_integers_are_searched_in_planes(n_classes, monkeypatch):
    monkeypatch.setattr(integers, "MOST_WEIGHT", 200)
    X, y = table(np.random.default_rng(2), 900, n_classes)
    forest = learner("RandomForest", n_classes, n_estimators=1, max_features=None).fit(X, y)
    check_tree(forest, 0, X, y, np.ones(len(y)))


@pytest.mark.parametrize("n_rows", [40, 400])
def test_equal_columns_are_chosen_equally_often(n_rows):
    x = np.arange(n_rows) % 20.0
    forest = learner("RandomForest", 0, n_estimators=1200, max_depth=1).fit(np.tile(x[:, None], 3), x)
    assert np.bincount([tree.tree_.feature[0] for tree in forest]) == pytest.approx([400] * 3, rel=0.15)


@pytest.mark.parametrize("n_rows", [40, 400])
def test_an_extra_trees_cut_is_uniform_between_the_values(n_rows):
    x = np.resize([0.0, 1, 2, 10], n_rows)
    forest = learner("ExtraTrees", 0, n_estimators=2000, max_depth=1).fit(x[:, None], x)
    thresholds = [tree.tree_.threshold[0] for tree in forest]
    assert np.histogram(thresholds, [0, 1, 2, 6, 10])[0] == pytest.approx([200, 200, 800, 800], rel=0.2)


@pytest.mark.parametrize(("family", "n_classes"), [("RandomForest", 0), ("RandomForest", 3), ("ExtraTrees", 2)])
def test_a_tree_that_threads_share_is_that_of_one_thread(family, n_classes, monkeypatch):
    monkeypatch.setattr(forest_kernel, "FEWEST_SHARED_ROWS", 100)
    X, y, _ = mixed(6000, n_classes)
    alone = learner(family, n_classes, n_estimators=3, n_jobs=1).fit(X, y)
    with sharing_work():
        assert same_trees(alone, learner(family, n_classes, n_estimators=3, n_jobs=2).fit(X, y))


def test_keys_of_any_number_of_rows_are_sorted():
    sort = kernel(sort_keys)
    for n in range(2, 65):
        for keys in np.random.default_rng(n).integers(-99, 99, (20, GROUP_ROWS, WIDTH), np.int32):
            expected = np.sort(keys[:n], axis=0)
            sort(keys.reshape(-1), n)
            assert np.array_equal(keys[:n], expected)


def test_a_row_drawn_more_often_than_a_sample_counts_keeps_its_weight(monkeypatch):
    monkeypatch.undo()
    X, y, weights = np.arange(200.0)[:, None], np.arange(200.0), np.r_[1e6, np.ones(199)]
    forest = learner("RandomForest", 0, n_estimators=1, max_samples=100_000).fit(X, y, weights)
    assert forest[0].tree_.weight[0] == 100_000


SCRIPT = """
import sys
sys.path.insert(0, "tests")
from tables import learner, mixed
X, y, _ = mixed(800, 0)
X = X.join(X.select_dtypes("number").round(), rsuffix="2").join(X, rsuffix="3")
learner("RandomForest", 0).fit(X, y).save(sys.argv[1] + "/values")
learner("RandomForest", 3, max_features=8).fit(X, (y // 2).clip(-1, 1)).save(sys.argv[1] + "/classes")
"""


@pytest.mark.slow
def test_the_vector_width_changes_no_tree(tmp_path, monkeypatch, request):
    for name in "native", "generic":
        (tmp_path / name).mkdir()
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / name], check=True, cwd=request.config.rootpath)
        monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    for model in "values", "classes":
        native, generic = (fasttree.load(tmp_path / name / model) for name in ("native", "generic"))
        assert same_trees(native, generic) and native[0].tree_.node_count > 100
