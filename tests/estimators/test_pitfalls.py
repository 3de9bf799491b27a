"""Faults that other tree libraries have shipped. The two about processes are in test_guest.py."""

import numpy as np
import pandas as pd
import plain
import pytest
from tables import learner, mixed, numeric

pytestmark = pytest.mark.slow

FAMILIES = ["DecisionTree", "RandomForest", "GradientBoosting"]


def memoriser(family):
    settings = {"RandomForest": {"bootstrap": False}, "GradientBoosting": {"learning_rate": 1, "reg_lambda": 0}}
    return learner(family, 0, **settings.get(family, {}))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "x",
    [
        [0, 0, np.nan, np.nan],
        [1.6e308, 1.6e308, 1.7e308, 1.7e308],
        [-np.inf, -np.inf, np.inf, np.inf],
        [1, 1, np.inf, np.inf],
        [np.inf, np.inf, np.nan, np.nan],
        [-np.inf, -np.inf, -1.7e308, -1.7e308],
        [1, 1, np.nextafter(1, 2), np.nextafter(1, 2)],
        [0, 0, 5e-324, 5e-324],
        1.7e9 + np.arange(4),
    ],
    ids=str,
)
def test_distinct_values_are_parted(family, x):
    X, y = np.array(x)[:, None], [0.0, 0.0, 1.0, 1.0]
    model = memoriser(family).fit(X, y)
    assert model.predict(X) == pytest.approx(y)
    assert model.predict(np.tile(X, (100_000, 1)))[-4:] == pytest.approx(y)
    assert model._model.trees[0].n_node_samples.tolist() == [4, 2, 2]


def test_nodes_agree_with_the_rows_that_reach_them_despite_gaps():
    X, y = np.array([[np.nan, 3], [np.nan, 1], [7, 2], [8, 5], [9, 4]]), np.arange(5.0)
    for node, weights in plain.visits(plain.unfold(learner("DecisionTree", 0).fit(X, y)), X, np.ones(5)):
        assert (node.weight, node.impurity) == pytest.approx((weights.sum(), y[weights > 0].var()))


@pytest.mark.parametrize("family", FAMILIES)
def test_float32_and_float64_route_alike(family):
    X, y = numeric(2000, 0)
    model = learner(family, 0).fit(X.astype(np.float64) * (1 + 1e-9), y)
    nodes = model._model.trees.nodes
    near = np.resize(nodes.threshold[nodes.feature >= 0].astype(np.float32), (60_000, X.shape[1]))
    for rows in near[:50], near:
        assert np.array_equal(model.predict(rows), model.predict(rows.astype(np.float64)))


@pytest.mark.parametrize("factor", [1e-6, 1e6, 1e-90, 1e90])
def test_scaled_weights_give_the_same_tree(factor):
    X, y, weights = mixed()
    first, second = (learner("DecisionTree", 2).fit(X, y, weights * scale).tree_ for scale in (1, factor))
    assert np.array_equal(first.feature, second.feature) and np.array_equal(first.threshold, second.threshold)


@pytest.mark.parametrize("family", [*FAMILIES, "C45"])
def test_a_tiny_column_gives_the_same_partition(family):
    X, y, weights = mixed()
    tiny = X.assign(a=X.a * 1e-9)
    first, second = (learner(family, 2).fit(table, y, weights)._model.trees.nodes for table in (X, tiny))
    assert np.array_equal(first.feature, second.feature) and np.array_equal(first.weight, second.weight)


def test_a_rare_value_gets_its_own_bin():
    X = np.random.default_rng(0).integers(0, 3, (1_000_000, 1)).astype(np.float32)
    X[::10_000], X[123_457] = 1.5, 0.5
    y = np.isin(X[:, 0], [0.5, 1.5]) * 1.0
    assert np.array_equal(learner("DecisionTree", 0).fit(X, y).predict([[0], [0.5], [1], [1.5], [2]]), [0, 1, 0, 1, 0])


@pytest.mark.parametrize("family", [*FAMILIES, "C45"])
def test_categories_and_columns_are_matched_by_name(family):
    X, y, weights = mixed()
    model = learner(family, 2).fit(X.astype({"colour": "category"}), y, weights)
    expected = model.predict_proba(X)
    reordered = X.astype({"colour": pd.CategoricalDtype(["teal", "red", "pink", "grey", "green", "blue"])})
    assert np.array_equal(model.predict_proba(reordered[X.columns[::-1]]), expected)
    assert np.array_equal(
        model.predict_proba(X[X.colour == "red"].astype({"colour": "category"})), expected[X.colour == "red"]
    )
    with pytest.raises(ValueError, match=r"missing: 'size'; unseen in fit: 'Size'"):
        model.predict(X.rename(columns={"size": "Size"}))
    with pytest.raises(ValueError, match="missing: 'b'"):
        model.predict(X.drop(columns="b"))
