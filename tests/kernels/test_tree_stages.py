"""The tree grower's bootstrap, partition and three ways of building histograms, against NumPy."""

import numpy as np
import pytest
from tables import learner, mixed, same_trees

from fasttree.builders.examples import Target
from fasttree.builders.tree.general import GeneralBuilder
from fasttree.builders.tree.params import TreeParams
from fasttree.builders.tree.workspace import Workspace
from fasttree.data.layouts import dense_bins
from fasttree.data.partitions import bin_table
from fasttree.data.schema import Schema
from fasttree.data.tables import MatrixTable
from fasttree.kernels.jit import SERIAL
from fasttree.kernels.tree.workspace import list_draws


def naive_best_gain(bins, y, weights):
    best, centred = 0.0, weights * (y - np.average(y, weights=weights))
    for column in bins.T:
        left_weight, left_sum = (np.bincount(column, x).cumsum() for x in (weights, centred))
        is_cut = (left_weight > 0) & (left_weight < weights.sum())
        left_weight, left_sum = left_weight[is_cut], left_sum[is_cut]
        best = max(best, (left_sum**2 * (1 / left_weight + 1 / (weights.sum() - left_weight))).max(initial=0))
    return best


@pytest.mark.parametrize(("n_rows", "max_bins"), [(60, 255), (3000, 255), (3000, None)], ids=["rank", "bin", "sorted"])
def test_a_root_is_drawn_searched_and_partitioned(n_rows, max_bins):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 11)).astype(np.float32)
    y = X[:, 9] + rng.normal(size=n_rows)
    binned = bin_table(SERIAL, MatrixTable(X), Schema(None, ["number"] * 11, {}), max_bins)
    params = TreeParams("squared_error", max_depth=1, n_draws=n_rows)
    builder = GeneralBuilder(SERIAL, dense_bins(SERIAL, binned), Target(y, None, 0), params, 1)
    builder.grow(np.ones(1, np.uint64))
    pool, weights = builder.grower.pool, builder.bootstrap.times_drawn[0].astype(float)
    root = pool.nodes[0]
    assert root["weight"] == weights.sum() == n_rows and root["size"] / n_rows == pytest.approx(0.632, abs=0.1)
    assert root["gain"] == pytest.approx(naive_best_gain(binned.matrix, y, weights))
    goes_right = binned.matrix[:, root["feature"]] > root["cut"]
    for branch in 0, 1:
        child, rows = pool.nodes[root["left"] + branch], np.flatnonzero((goes_right == branch) & (weights > 0))
        samples = np.sort(pool.samples[child["start"] : child["start"] + child["size"]], order="row")
        assert np.array_equal(samples["row"], rows) and np.array_equal(samples["weight"], weights[rows])
        assert pool.values[root["left"] + branch, 0] == pytest.approx(np.average(y[rows], weights=weights[rows]))


@pytest.mark.parametrize("n_features", [7, 1001, 1024, 30_030])
def test_draws_are_a_fair_permutation(n_features):
    order, draws = np.arange(n_features, dtype=np.int32), np.empty((400, n_features), np.int32)
    for seed, out in enumerate(draws):
        list_draws(np.uint64(seed), True, order, np.empty_like(order), out)
    assert (np.sort(draws, axis=1) == order).all() and np.array_equal(order, np.arange(n_features))
    assert np.bincount(draws[:, :5].reshape(-1) * 7 // n_features) == pytest.approx(2000 / 7, rel=0.2)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_screening_small_nodes_changes_no_tree(n_classes, monkeypatch):
    monkeypatch.setattr("fasttree.builders.tree.forest.suits_forest_kernel", lambda *_: False)
    X, y, _ = mixed(600, n_classes)
    screened = learner("RandomForest", n_classes, max_features=0.8).fit(X, y)
    monkeypatch.setattr(Workspace, "_allows_any_cut", lambda _: False)
    assert same_trees(screened, learner("RandomForest", n_classes, max_features=0.8).fit(X, y))
