"""Each stage of a fit and of a prediction by itself: `pytest bench`."""

import numpy as np
import pytest

import fasttree
from fasttree.builders.pruning import Path
from fasttree.cli.demo import generate

ROWS = 200_000


@pytest.fixture(scope="module")
def table():
    X, signal = generate(ROWS)
    return X, signal > 0


@pytest.fixture(scope="module")
def binned(table):
    return fasttree.BinnedDataset(table[0])


@pytest.fixture(scope="module", params=["RandomForestClassifier", "GradientBoostingClassifier"])
def model(request, binned, table):
    return getattr(fasttree, request.param)(20, random_state=0).fit(binned, table[1])


def warm(benchmark, call):
    call()
    return benchmark(call)


@pytest.mark.parametrize("max_bins", [255, None])
def test_binning(benchmark, table, max_bins):
    assert warm(benchmark, lambda: fasttree.BinnedDataset(table[0], max_bins=max_bins)).shape == table[0].shape


@pytest.mark.parametrize("max_depth", [1, 6, None], ids=["histograms", "large nodes", "whole tree"])
def test_growing(benchmark, binned, table, max_depth):
    tree = warm(benchmark, lambda: fasttree.DecisionTreeClassifier(max_depth=max_depth).fit(binned, table[1]))
    assert tree.tree_.n_node_samples[0] == ROWS


def test_boosting_rounds(benchmark, binned, table):
    losses = warm(benchmark, lambda: fasttree.GradientBoostingClassifier(10).fit(binned, table[1])).train_loss_
    assert losses[-1] < losses[0]


def test_weakest_links(benchmark, binned, table):
    tree = fasttree.DecisionTreeClassifier().fit(binned, table[1]).tree_
    assert warm(benchmark, lambda: Path.of(tree)).n_leaves[-1] == 1


@pytest.mark.parametrize("n_rows", [1, 20, ROWS])
def test_predicting(benchmark, model, table, n_rows):
    rows = table[0][:n_rows]
    assert len(warm(benchmark, lambda: model.predict(rows))) == n_rows


def test_shap(benchmark, model, table):
    assert np.isfinite(warm(benchmark, lambda: model.shap_values(table[0][:16]))).all()
