"""What each parameter does. Each check also runs with its parameter ignored, and must then fail.

A check has the name of its parameter. `given(value)` is the keyword argument for it, or nothing in that second run.
"""

import contextlib
import io
import itertools
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.tree import DecisionTreeRegressor as TheirTree
from tables import labelled, mixed, numeric, same_trees

import fasttree
from fasttree import (
    AutoBoostRegressor,
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fasttree.estimators.parameters import MEANINGS
from fasttree.kernels.jit import count_threads

CHECKS = {}
X, Y = numeric(600, 0)
IS_HIGH, THREE_CLASSES = Y > 0.8, numeric(600, 3)[1]
RESIDUALS = Y - Y.mean()
NOISY = IS_HIGH ^ (np.arange(600) % 7 == 0)


def check(function):
    CHECKS[function.__name__] = function
    return function


def boosted(n_rounds=1, X=X, y=Y, **parameters):
    """By default its leaves are the plain means of the residuals."""
    usual = {"learning_rate": 1.0, "max_depth": 3, "reg_lambda": 0.0, "random_state": 0}
    return GradientBoostingRegressor(n_rounds, **usual | parameters).fit(X, y)


def trees_of(booster):
    return [member.tree_ for member in booster.estimators_[:, 0]]


def leaves(tree, field):
    return getattr(tree, field)[tree.feature < 0]


def used_columns(tree, depth=None):
    return set(tree.feature[(tree.feature >= 0) & (depth is None or tree.depth == depth)])


def leaf_sums(model, X=X, residuals=RESIDUALS):
    """For each row: its leaf's value, and the sum and the number of the residuals there."""
    places = model.apply(X)[:, 0]
    return trees_of(model)[0].value[places, 0], np.bincount(places, residuals)[places], np.bincount(places)[places]


def gains(tree):
    """The fall in the sum of squares at each split."""
    left, right = tree.left[tree.feature >= 0], tree.right[tree.feature >= 0]
    weight, value = tree.weight, tree.value[:, 0]
    return weight[left] * weight[right] / (weight[left] + weight[right]) * (value[left] - value[right]) ** 2


def by_label(sizes, means):
    """A column of categories with so many rows each, and targets that are those means."""
    codes = np.repeat(np.arange(len(sizes)), sizes)
    return pd.DataFrame({"label": pd.Categorical(codes)}), np.array(means, float)[codes]


@check
def learning_rate(given):
    value, total, count = leaf_sums(boosted(**given(0.3)))
    assert value == pytest.approx(0.3 * total / count, abs=1e-6)


@check
def reg_lambda(given):
    value, total, count = leaf_sums(boosted(**given(40.0)))
    assert value == pytest.approx(total / (count + 40), abs=1e-6)


@check
def reg_alpha(given):
    value, total, count = leaf_sums(boosted(**given(10.0)))
    assert value == pytest.approx((total - total.clip(-10, 10)) / count, abs=1e-6)


@check
def gamma(given):
    assert 15 <= gains(trees_of(boosted(max_depth=6, **given(15.0)))[0]).min() < 30


@check
def min_child_weight(given):
    model = GradientBoostingClassifier(1, **given(9.0)).fit(X, IS_HIGH)
    hessian = IS_HIGH.mean() * (1 - IS_HIGH.mean())
    assert 9 <= hessian * leaves(trees_of(model)[0], "n_rows").min() < 12


@check
def min_samples_leaf(given):
    booster = GradientBoostingClassifier(1, **given(40)).fit(X, IS_HIGH)
    for tree in trees_of(booster)[0], DecisionTreeRegressor(**given(40)).fit(X, Y).tree_:
        assert 40 <= leaves(tree, "n_rows").min() < 50


@check
def max_delta_step(given):
    value, total, count = leaf_sums(boosted(**given(0.8)))
    assert value == pytest.approx((total / count).clip(-0.8, 0.8), abs=1e-6)


@check
def path_smooth(given):
    value, total, count = leaf_sums(boosted(max_depth=1, **given(200.0)))
    assert value == pytest.approx(total / (count + 200), abs=1e-6)  # The root's value is 0.


@check
def max_depth(given):
    assert trees_of(boosted(**given(2)))[0].max_depth == DecisionTreeRegressor(**given(2)).fit(X, Y).get_depth() == 2


@check
def max_leaf_nodes(given):
    expected = TheirTree(max_leaf_nodes=7).fit(X, Y).predict(X)
    assert DecisionTreeRegressor(**given(7)).fit(X, Y).predict(X) == pytest.approx(expected)
    assert boosted(max_depth=None, max_bins=None, **given(7)).predict(X) == pytest.approx(expected, abs=1e-5)


@check
def subsample(given):
    assert np.mean([tree.weight[0] for tree in trees_of(boosted(20, **given(0.3)))]) == pytest.approx(180, abs=10)


@check
def subsample_freq(given):
    sizes = np.array([tree.weight[0] for tree in trees_of(boosted(12, subsample=0.5, **given(3)))]).reshape(4, 3)
    assert not np.ptp(sizes, axis=1).any() and np.ptp(sizes[:, 0])


@check
def sampling_method(given):
    """The weights of a sample by gradients make up for the rows that it leaves out."""
    trees = trees_of(boosted(20, learning_rate=0.1, subsample=0.3, **given("gradient_based")))
    assert np.mean([tree.weight[0] for tree in trees]) == pytest.approx(600, rel=0.1)


def goss_weights(**parameters):
    """The weight of each row that GOSS draws of 250, which all get a leaf of their own."""
    x = np.arange(250.0)
    options = {"sampling_method": "goss", "learning_rate": 1.5, "max_depth": None, "min_child_weight": 0.5}
    return leaves(trees_of(boosted(X=x[:, None], y=x, **options | parameters))[0], "weight")


@check
def top_rate(given):
    assert np.isclose(goss_weights(**given(0.5)), 1).sum() == pytest.approx(125, abs=5)


@check
def other_rate(given):
    assert goss_weights(**given(0.4)).max() == pytest.approx(0.8 / 0.4, rel=0.01)


def first_trees_weight(**parameters):
    """After three rounds of DART."""
    return trees_of(boosted(3, **parameters))[0].value[1, 0] / trees_of(boosted())[0].value[1, 0]


@check
def drop_rate(given):
    assert first_trees_weight(skip_drop=0.0, **given(1.0)) == pytest.approx(1 / 3)


@check
def skip_drop(given):
    assert same_trees(boosted(12, drop_rate=1.0, **given(1.0)), boosted(12))


@check
def max_drop(given):
    assert first_trees_weight(skip_drop=0.0, drop_rate=1.0, **given(1)) == pytest.approx(1 / 4)


@check
def extra_trees(given):
    x = np.arange(200.0)
    stumps = [boosted(X=x[:, None], y=x, max_depth=1, random_state=seed, **given(True)) for seed in range(30)]
    assert stats.kstest([trees_of(stump)[0].threshold[0] / 200 for stump in stumps], "uniform").pvalue > 0.01


@check
def colsample_bytree(given):
    trees = trees_of(boosted(10, max_depth=5, **given(0.5)))
    assert max(len(used_columns(tree)) for tree in trees) == 3 < len(set().union(*map(used_columns, trees)))


@check
def colsample_bylevel(given):
    trees = trees_of(boosted(10, max_depth=5, **given(0.34)))
    assert max(len(used_columns(tree, depth)) for tree in trees for depth in range(5)) == 2
    assert max(len(used_columns(tree)) for tree in trees) > 2


@check
def colsample_bynode(given):
    trees = [trees_of(boosted(max_depth=4, random_state=seed, **given(0.17)))[0] for seed in range(30)]
    assert {tree.feature[0] for tree in trees} == set(range(6)) and max(len(used_columns(x, 3)) for x in trees) > 2


@check
def base_score(given):
    assert boosted(learning_rate=1e-9, **given(7.0)).predict(X) == pytest.approx(np.full(600, 7.0))


@check
def monotonic_cst(given):
    grid = np.tile(X[:1], (100, 1))
    grid[:, 1] = np.linspace(-3, 3, 100)
    for model in boosted(20, **given({1: 1})), RandomForestRegressor(5, **given({1: 1})).fit(X, Y):
        steps = np.diff(model.predict(grid))
        assert steps.min() >= 0 and steps.max() > 0


@check
def interaction_cst(given):
    trees = trees_of(boosted(10, **given([[0, 1], [2, 3]])))
    assert all(any(used_columns(tree) <= allowed for allowed in ({0, 1}, {2, 3}, {4, 5})) for tree in trees)


@check
def early_stopping_rounds(given):
    model = boosted(100, validation_fraction=0.3, **given(4))
    assert len(model.validation_loss_) - 4 == model.n_estimators_ == model.validation_loss_.argmin() + 1


@check
def min_delta(given):
    model = boosted(100, learning_rate=0.1, validation_fraction=0.3, early_stopping_rounds=1, **given(0.01))
    gains = -np.diff(model.validation_loss_)
    assert gains[:-1].min() > 0.01 >= gains[-1] > 0


@check
def keep_predictions(given):
    model = AutoBoostRegressor(effort="low", random_state=0, **given(True)).fit(X, Y)
    assert model.best_params_["n_boosters"] == 5
    assert metrics.root_mean_squared_error(Y, model.oof_predictions_) == pytest.approx(model.best_score_)


@check
def validation_fraction(given):
    assert trees_of(boosted(early_stopping_rounds=2, **given(0.4)))[0].n_rows[0] == 360
    assert DecisionTreeRegressor(pruning="reduced_error", **given(0.4)).fit(X, Y).tree_.n_rows[0] == 360


@check
def eval_metric(given):
    model = GradientBoostingRegressor(3, **given("mae")).fit(X, Y, eval_set=[(X, Y)])
    assert model.validation_loss_[-1] == pytest.approx(metrics.mean_absolute_error(Y, model.predict(X)))


@check
def max_bins(given):
    for tree in trees_of(boosted(max_depth=9, **given(5)))[0], DecisionTreeRegressor(**given(5)).fit(X, Y).tree_:
        assert len(set(tree.threshold[tree.feature == 0])) == 4


@check
def categorical_features(given):
    codes = np.arange(600) % 6
    assert boosted(X=codes[:, None], y=codes % 2, max_depth=1, **given([0])).score(codes[:, None], codes % 2) > 0.999


@check
def derived_features(given):
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600)})
    y = days.day.dt.day_of_week == 6
    assert boosted(X=days, y=1.0 * y, max_depth=1, **given("auto")).score(days, y) > 0.99


@check
def cat_encoding(given):
    """Labels of four rows are too rare for sets, and are learned only by their means."""
    (table, y), (new, new_y) = labelled(), labelled(seed=1)
    by_sets, usual = (boosted(30, table, y, learning_rate=0.2, **x).score(new, new_y) for x in (given("sets"), {}))
    assert by_sets < usual - 0.15


@check
def cat_penalty(given):
    table, _ = by_label([15] * 40, range(40))
    assert trees_of(boosted(X=table, max_depth=1, **given(5.0)))[0].node_count == 1
    assert trees_of(boosted(X=table, max_depth=1, cat_penalty=0.0))[0].node_count == 3


@check
def cat_smooth(given):
    """Two rows of 30 stand apart only while smoothing leaves their category last in the order."""
    table, y = by_label([200, 200, 200, 200, 2], [-1, -0.5, 0.5, 1, 30])
    predictions = boosted(X=table, y=y, max_depth=1, cat_penalty=0.0, **given(1000.0)).predict(table)
    assert predictions[-1] == predictions[-3] < 2


@check
def cat_l2(given):
    table, y = by_label([50] * 6, [-3, 2, -2, 1, -1, 3])
    value, total, count = leaf_sums(boosted(X=table, y=y, max_depth=1, **given(100.0)), table, y)
    assert value == pytest.approx(total / (count + 100), abs=1e-6)


@check
def min_data_per_group(given):
    table, y = by_label([50] * 6, [0, 1, 2, 3, 4, 60])
    assert leaves(trees_of(boosted(X=table, y=y, max_depth=1, **given(80)))[0], "n_rows").min() == 100


@check
def multi_strategy(given):
    targets = np.column_stack([Y, X[:, 4]])
    model = boosted(y=targets, **given("multi_output_tree"))
    means = pd.DataFrame(targets).groupby(model.apply(X)[:, 0]).transform("mean")
    assert model.n_trees_per_iteration_ == 1 and model.predict(X) == pytest.approx(means.to_numpy(), abs=1e-6)


@check
def importance_type(given):
    model = boosted(3, **given("weight"))
    features = np.concatenate([tree.feature[tree.feature >= 0] for tree in trees_of(model)])
    assert model.feature_importances_ == pytest.approx(np.bincount(features, minlength=6) / len(features))


@check
def callbacks(given):
    assert boosted(9, **given([lambda state: state.iteration == 3])).n_estimators_ == 4


@check
def loss(given):
    model = boosted(**given("absolute_error"))
    medians = pd.Series(Y).groupby(model.apply(X)[:, 0]).transform("median")
    assert model.predict(X) == pytest.approx(medians.to_numpy())


@check
def quantile_alpha(given):
    assert np.mean(boosted(loss="quantile", **given(0.9)).predict(X) >= Y) == pytest.approx(0.9, abs=0.02)


@check
def huber_slope(given):
    model = boosted(loss="huber", **given(0.3))
    errors = np.abs(model.predict(X) - Y)
    assert model.train_loss_[0] == pytest.approx(np.where(errors < 0.3, errors**2 / 2, 0.3 * (errors - 0.15)).mean())


@check
def tweedie_variance_power(given):
    model = boosted(y=np.exp(Y / 3), loss="tweedie", **given(1.2))
    deviance = metrics.mean_tweedie_deviance(np.exp(Y / 3), model.predict(X), power=1.2)
    assert model.train_loss_[0] == pytest.approx(deviance / 2, rel=1e-5)


def weighted_share(factor):
    return np.average(IS_HIGH, weights=np.where(IS_HIGH, factor, 1))


@check
def scale_pos_weight(given):
    model = GradientBoostingClassifier(1, learning_rate=1e-9, **given(3.0)).fit(X, IS_HIGH)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(weighted_share(3))


@check
def class_weight(given):
    assert DecisionTreeClassifier(**given({1: 3})).fit(X, IS_HIGH).tree_.value[0, 1] == pytest.approx(weighted_share(3))


def survival_by_aft(**parameters):
    """Each row's chance to outlive the time 2, and its logarithm of that time less its predicted one."""
    model = GradientBoostingSurvival(3, loss="aft", **parameters).fit(X, np.column_stack([NOISY, np.exp(Y)]))
    return model.predict_survival_function(X, times=2)[:, 0], np.log(2 * model.predict(X))


@check
def aft_distribution(given):
    found, distances = survival_by_aft(aft_scale=1.0, **given("logistic"))
    assert found == pytest.approx(stats.logistic.sf(distances))


@check
def aft_scale(given):
    found, distances = survival_by_aft(**given(2.5))
    assert found == pytest.approx(stats.norm.sf(distances / 2.5))


@check
def ties(given):
    """All rows are alike, and half fail in the first period. Breslow's method gives that period a hazard of a half."""
    y = np.column_stack([np.arange(600) % 2, np.ones(600)])
    curve = GradientBoostingSurvival(1, **given("breslow")).fit(0 * X, y).predict_survival_function(X[:1], times=1)
    assert curve == pytest.approx(np.exp(-0.5))


@check
def n_estimators(given):
    assert len(RandomForestRegressor(**given(3)).fit(X, Y).estimators_) == 3
    assert len(GradientBoostingRegressor(**given(3)).fit(X, Y).train_loss_) == 3


@check
def random_state(given):
    assert same_trees(*(RandomForestRegressor(2, **given(5)).fit(X, Y) for _ in range(2)))


@check
def n_jobs(given):
    """A fit on one thread starts no helper."""
    counts, (table, y) = [], numeric(20_000, 0)
    before = threading.active_count()
    boosted(10, table, y, callbacks=[lambda _: counts.append(threading.active_count())], **given(1))
    assert set(counts) == {before}


@check
def warm_start(given):
    model = boosted(2, **given(True))
    first = trees_of(model)[0].value.copy()
    assert np.array_equal(trees_of(model.set_params(n_estimators=3).fit(X, -Y))[0].value, first)


@check
def checkpoint(given):
    model = boosted(3, **given("saved"))
    assert Path("saved").exists() and same_trees(fasttree.load("saved"), model)


@check
def verbose(given):
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        boosted(7, **given(1))
    assert "7/7" in shown.getvalue()


@check
def criterion(given):
    tree = DecisionTreeClassifier(**given("entropy")).fit(X, THREE_CLASSES).tree_
    assert tree.impurity[0] == pytest.approx(np.log2(3))


@check
def splitter(given):
    x = np.arange(200.0)
    stumps = [
        DecisionTreeRegressor(max_depth=1, random_state=k, **given("random")).fit(x[:, None], x) for k in range(30)
    ]
    assert stats.kstest([stump.tree_.threshold[0] / 200 for stump in stumps], "uniform").pvalue > 0.01


@check
def split_axis(given):
    y = X[:, 0] + X[:, 1] > 0
    assert DecisionTreeClassifier(max_depth=1, **given("oblique")).fit(X, y).score(X, y) > 0.98


def assert_like_scikit_learn(name, value, given):
    expected = TheirTree(max_depth=5, random_state=0, **{name: value}).fit(X, Y).predict(X)
    assert DecisionTreeRegressor(max_depth=5, **given(value)).fit(X, Y).predict(X) == pytest.approx(expected)


@check
def min_samples_split(given):
    assert_like_scikit_learn("min_samples_split", 90, given)


@check
def min_weight_fraction_leaf(given):
    assert_like_scikit_learn("min_weight_fraction_leaf", 0.08, given)


@check
def min_impurity_decrease(given):
    assert_like_scikit_learn("min_impurity_decrease", 0.03, given)


@check
def ccp_alpha(given):
    assert_like_scikit_learn("ccp_alpha", 0.03, given)


@check
def min_impurity(given):
    tree = DecisionTreeRegressor(**given(0.7)).fit(X, Y).tree_
    assert leaves(tree, "impurity").max() <= 0.7 < tree.impurity[tree.feature >= 0].min()


@check
def max_features(given):
    forest = RandomForestRegressor(60, max_depth=1, random_state=0, **given(1)).fit(X, Y)
    assert {member.tree_.feature[0] for member in forest} == set(range(6))


@check
def missing(given):
    stump = DecisionTreeRegressor(max_depth=1, **given("fractional")).fit(X, Y)
    assert stump.predict(np.full((1, 6), np.nan))[0] == pytest.approx(Y.mean())


@check
def leaf_value(given):
    tree = DecisionTreeRegressor(max_depth=2, **given("median")).fit(X, Y)
    assert tree.predict(X) == pytest.approx(pd.Series(Y).groupby(tree.apply(X)).transform("median").to_numpy())


@check
def pruning(given):
    """A tree that has learned noise does better on new rows once it is pruned."""
    tree = DecisionTreeClassifier(random_state=0, validation_fraction=0.5, **given("reduced_error")).fit(X, NOISY)
    new, signal = numeric(3000, 0, 1)
    assert tree.score(new, signal > 0.8) > DecisionTreeClassifier().fit(X, NOISY).score(new, signal > 0.8) + 0.03


def leaves_after(tree, y, x=None):
    return tree.fit(np.arange(len(y))[:, None] if x is None else x, y).get_n_leaves()


@check
def alpha(given):
    """The split takes 8 bits of entropy away, for one more leaf."""
    y = np.repeat([0, 1], 4)
    assert [leaves_after(DecisionTreeClassifier(pruning="entropy", **given(x)), y) for x in (7.9, 8.1)] == [2, 1]


@check
def confidence(given):
    table, y, _ = mixed(600, 3)
    sizes = [leaves_after(C45Classifier(**given(level)), y, table) for level in (0.001, 0.1, 0.5)]
    assert sizes[0] < sizes[1] < sizes[2]


@check
def subtree_raising(given):
    """Without it, every test that is left stands where it stood in the grown tree."""

    def paths(tree):
        found = [()]
        for node in range(1, tree.node_count):
            parent = tree.parent[node]
            found.append((*found[parent], (tree.feature[parent], node - tree.left[parent])))
        return set(found)

    for table, y, _ in (mixed(400, 3, seed) for seed in range(4)):
        assert paths(C45Classifier(**given(False)).fit(table, y).tree_) <= paths(
            C45Classifier(pruning=None).fit(table, y).tree_
        )


@check
def prune_ties(given):
    """The one validation row is right with the split and without it."""
    tree = DecisionTreeClassifier(pruning="reduced_error", **given(True))
    assert tree.fit([[0], [1], [2]], [0, 0, 1], X_val=[[0]], y_val=[0]).get_n_leaves() == 1


@check
def cv(given):
    tree = DecisionTreeRegressor(
        max_depth=2, pruning="cost_complexity", **given([(np.arange(400), np.arange(400, 600))])
    )
    assert tree.fit(X, Y).pruning_table_.error[-1] == pytest.approx(np.mean((Y[400:] - Y[:400].mean()) ** 2))


@check
def one_standard_error(given):
    tree = DecisionTreeRegressor(pruning="cost_complexity", random_state=0, **given(True)).fit(X, Y)
    table = tree.pruning_table_
    best = table.error.argmin()
    assert tree.get_n_leaves() == table.leaves[table.error <= table.error[best] + table.standard_error[best]].min()


@check
def variant(given):
    """The textbook cuts midway, and release 8 at a value that it saw."""
    tree = C45Classifier(**given("textbook")).fit(np.repeat([0.0, 10], 20)[:, None], np.repeat([0, 1], 20))
    assert tree.tree_.threshold[0] == 5


@check
def min_gain(given):
    """The split gains 1 bit."""
    y = np.repeat([0, 1], 4)
    assert [leaves_after(fasttree.ID3Classifier(**given(x)), y, y[:, None]) for x in (0.99, 1.01)] == [2, 1]


@check
def bootstrap(given):
    assert RandomForestRegressor(3, **given(False)).fit(X, Y)[0].tree_.n_rows[0] == 600
    assert fasttree.ExtraTreesRegressor(3, **given(True)).fit(X, Y)[0].tree_.n_rows[0] == pytest.approx(379, abs=35)


@check
def max_samples(given):
    assert RandomForestRegressor(3, **given(0.25)).fit(X, Y)[0].tree_.weight[0] == 150


@check
def oob_score(given):
    forest = RandomForestRegressor(30, random_state=0, **given(True)).fit(X, Y)
    is_left_out = np.array([np.bincount(rows, minlength=600) == 0 for rows in forest.estimators_samples_])
    expected = np.average([member.predict(X) for member in forest], axis=0, weights=is_left_out)
    assert getattr(forest, "oob_score_", None) == pytest.approx(metrics.r2_score(Y, expected))


@check
def voting(given):
    forest = RandomForestClassifier(7, max_depth=2, **given("hard")).fit(X, NOISY)
    assert forest.predict_proba(X)[:, 1] == pytest.approx(np.mean([member.predict(X) for member in forest], axis=0))


@check
def keep_samples(given):
    forest = RandomForestRegressor(1, bootstrap=False, max_depth=2, **given(True)).fit(X, Y)
    expected = pd.Series(Y).groupby(forest.apply(X)[:, 0]).transform("max")
    assert forest.predict_quantiles(X, [1.0])[:, 0] == pytest.approx(expected.to_numpy())


@check
def contamination(given):
    assert np.mean(fasttree.IsolationForest(20, **given(0.3)).fit_predict(X) < 0) == pytest.approx(0.3, abs=0.005)


@check
def effort(given):
    model = AutoBoostRegressor(random_state=0, **given("low")).fit(X, Y)
    assert (len(model.trials_), model.best_params_["n_boosters"]) == (1, 3)


@check
def time_limit(given):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", itertools.count().__next__)  # Each reading takes a second.
        model = AutoBoostRegressor(effort="low", random_state=0, **given(3.0)).fit(X, Y)
    assert model.best_params_["n_rounds"] == 5


@check
def intervals(given):
    new, y = numeric(3000, 0, 1)
    bounds = AutoBoostRegressor(effort="low", random_state=0, **given(True)).fit(X, Y).predict_interval(new, 0.8)
    assert np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1])) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("name", MEANINGS)
def test_a_parameter_does_what_it_says(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKS[name](lambda value: {name: value})


@pytest.mark.parametrize("name", MEANINGS)
def test_its_check_fails_if_a_parameter_is_ignored(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name == "n_jobs" and count_threads(None) == 1:
        pytest.skip("needs two cores")
    with pytest.raises(ValueError if name in ("keep_samples", "intervals") else AssertionError):
        CHECKS[name](lambda value: {})
