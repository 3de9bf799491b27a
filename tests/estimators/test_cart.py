import json

import numpy as np
import pandas as pd
import plain
import pytest
from sklearn import tree as theirs
from tables import learner, mixed, numeric

from fasttree import DecisionTreeClassifier, DecisionTreeRegressor


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("criterion", "n_classes", "missing", "least_rows"),
    [
        ("gini", 2, "learn", 1),
        ("gini", 4, "learn", 3),
        ("entropy", 3, "fractional", 1),
        ("squared_error", 0, "learn", 1),
        ("squared_error", 0, "fractional", 1),
        ("poisson", 0, "learn", 1),
    ],
)
def test_every_split_is_the_best_by_brute_force(criterion, n_classes, missing, least_rows, seed):
    X, y, weights = mixed(130, n_classes, seed)
    y = np.abs(y) + 0.1 if criterion == "poisson" else y
    parameters = {"criterion": criterion, "missing": missing, "min_samples_leaf": least_rows, "max_depth": 4}
    model = learner("DecisionTree", n_classes, **parameters).fit(X, y, weights)
    check_splits(model, X, y, weights, categorical={1, 3})


def check_splits(model, X, y, weights, categorical=()):
    cells, criterion, blends = plain.codes_of(model, X), model.criterion, model.missing == "fractional"
    assert model.get_depth() > 1
    for node, own in plain.visits(plain.unfold(model), cells, weights):
        assert node.weight == pytest.approx(own.sum())
        assert node.weight * node.impurity == pytest.approx(plain.cost(criterion, y[own > 0], own[own > 0]), abs=1e-9)
        if node.children and not (blends and (own[own > 0] < weights[own > 0]).any()):
            counts = (own > 0) & ~(blends & np.isnan(cells[:, node.feature]))
            left = np.array([plain.shares(node, row)[0] == 1 for row in cells])
            whole, *sides = (
                plain.cost(criterion, y[part], own[part]) for part in (counts, counts & left, counts & ~left)
            )
            best = plain.best_gain(criterion, cells, y, own, categorical, blends, model.min_samples_leaf)
            assert whole - sum(sides) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_absolute_error_splits_are_the_best_and_leaves_are_medians(seed):
    X, y, _ = mixed(70, 0, seed)
    X = X[["a", "b", "c"]]
    model = DecisionTreeRegressor(criterion="absolute_error", max_depth=3).fit(X, y)
    check_splits(model, X, y, np.ones(len(y)))
    leaves = model.apply(X)
    assert model.predict(X) == pytest.approx([np.median(y[leaves == leaf]) for leaf in leaves])


def test_median_leaves_keep_the_splits_of_squared_error():
    X, y = numeric(200, 0)
    means, medians = (DecisionTreeRegressor(max_depth=3, leaf_value=kind).fit(X, y) for kind in ("mean", "median"))
    leaves = means.apply(X)
    assert medians.predict(X) == pytest.approx([np.median(y[leaves == leaf]) for leaf in leaves])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"max_depth": 5},
        {"min_samples_leaf": 7},
        {"min_samples_leaf": 0.03},
        {"min_samples_split": 40},
        {"min_weight_fraction_leaf": 0.04},
        {"min_impurity_decrease": 0.01},
        {"max_leaf_nodes": 13},
        {"ccp_alpha": 0.01},
        {"monotonic_cst": [1, 0, -1, 0, 0, 0], "min_samples_leaf": 10},
    ],
    ids=str,
)
def test_regression_agrees_with_scikit_learn(parameters):
    X, y = numeric(900, 0)
    ours, reference = (kind(**parameters).fit(X, y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor))
    assert ours.predict(X) == pytest.approx(reference.predict(X))
    assert (ours.get_n_leaves(), ours.get_depth()) == (reference.get_n_leaves(), reference.get_depth())


def test_classes_paths_and_importances_agree_with_scikit_learn():
    X, y = numeric(2000, 3)
    parameters = {"max_depth": 3, "class_weight": {0: 2.0, 1: 1.0, 2: 0.7}}
    ours, reference = (kind(**parameters).fit(X, y) for kind in (DecisionTreeClassifier, theirs.DecisionTreeClassifier))
    new = numeric(seed=1)[0]
    assert ours.predict_proba(new) == pytest.approx(reference.predict_proba(new))
    assert ours.feature_importances_ == pytest.approx(reference.feature_importances_)
    assert np.array_equal(ours.decision_path(new).sum(axis=1), reference.decision_path(new).sum(axis=1))
    assert ours.decision_path(new).toarray()[np.arange(len(new)), ours.apply(new)].all()


def test_several_outputs_agree_with_scikit_learn():
    X, y = numeric(250, 0)
    Y = np.column_stack([y, X[:, 4] + 0.1 * y])
    ours, reference = (kind(max_depth=4).fit(X, Y) for kind in (DecisionTreeRegressor, theirs.DecisionTreeRegressor))
    assert ours.predict(X) == pytest.approx(reference.predict(X))
    labels = np.column_stack([y > 0, np.digitize(Y[:, 1], [-0.5, 0.5])])
    ours, reference = (
        kind(max_depth=2).fit(X, labels) for kind in (DecisionTreeClassifier, theirs.DecisionTreeClassifier)
    )
    assert np.hstack(ours.predict_proba(X)) == pytest.approx(np.hstack(reference.predict_proba(X)))
    assert np.array_equal(ours.predict(X), reference.predict(X))


@pytest.mark.parametrize("name", ["servo", "solder"])
def test_agrees_with_rpart(shared, name):
    X, reference = (
        pd.read_csv(shared / f"reference/rpart/{name}.csv"),
        json.loads((shared / f"reference/rpart/{name}.json").read_text()),
    )
    y = X.pop(X.columns[-1])
    model = DecisionTreeRegressor(min_samples_split=20, min_samples_leaf=7).fit(X, y)
    assert model.get_n_leaves() == reference["n_leaves"]
    assert model.predict(X) == pytest.approx(reference["fitted"])


def test_min_impurity_leaves_pure_enough_nodes_alone():
    tree = DecisionTreeClassifier(min_impurity=0.3).fit(*mixed()).tree_
    assert tree.impurity[tree.feature >= 0].min() > 0.3
    assert tree.impurity[tree.feature < 0].max() > 0


def test_fractional_gap_rows_reach_every_branch():
    X = pd.DataFrame({"x": [0.0] * 3 + [1.0] * 9 + [np.nan], "same": "a"})
    model = DecisionTreeRegressor(missing="fractional").fit(X, [0.0] * 3 + [4.0] * 9 + [8.0])
    assert model.tree_.weight.tolist() == pytest.approx([13, 3.25, 9.75])
    assert model.predict(X[-1:]) == pytest.approx([44 / 13])


def test_a_gap_that_no_node_saw_follows_the_heavier_child():
    for n_left, expected in (3, 0.0), (1, 1.0):
        model = DecisionTreeRegressor().fit(np.arange(4.0)[:, None], np.arange(4) >= n_left)
        assert model.predict([[np.nan]]) == [expected]


def test_thousands_of_categories_split_exactly():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 3000, 9000), rng.integers(0, 2, 3000) * 1.0
    X = pd.DataFrame({"id": [f"n{code}" for code in codes]})
    model = DecisionTreeRegressor(cat_encoding="sets").fit(X, effects[codes])
    assert model.get_n_leaves() == 2
    assert np.array_equal(model.predict(X), effects[codes])


def test_oblique_tree_follows_a_rotated_boundary():
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 4))
    y = X[:, 1] - X[:, 2] > 0.1
    slanted, upright = (
        DecisionTreeClassifier(split_axis=axis, max_bins=255).fit(X[:3000], y[:3000])
        for axis in ("oblique", "parallel")
    )
    assert slanted.get_n_leaves() <= 6 and upright.get_n_leaves() >= 36
    assert slanted.score(X[3000:], y[3000:]) > 0.995 > upright.score(X[3000:], y[3000:])
    assert slanted.tree_.terms[0, :3].tolist() == [1, 2, -1]
    assert slanted.tree_.coefficients[0, :2] == pytest.approx([0.707, -0.707], abs=0.02)
