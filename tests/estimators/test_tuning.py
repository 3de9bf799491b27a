"""DART, GOSS, random cuts, fine bins and the rules for categories, on our own estimators."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_predict
from tables import learner, mixed, numeric, outputs, same_trees

import fasttree

pytestmark = pytest.mark.slow

SETTINGS = [
    {"drop_rate": 0.4, "skip_drop": 0.2},
    {"sampling_method": "goss", "learning_rate": 0.5},
    {"extra_trees": True},
    {"path_smooth": 20},
    {"max_bins": 1023, "colsample_bytree": 0.6},
    {"cat_l2": 20, "min_data_per_group": 500, "cat_encoding": "sets"},
]


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize("setting", SETTINGS, ids=str)
def test_each_setting_with_weights_categories_warm_starts_and_threads(setting, n_classes, tmp_path):
    X, y, weights = mixed(3000, n_classes)
    X["c"] += X.a.fillna(0) + np.random.default_rng(0).normal(size=3000)
    options = setting | {"eval_metric": "logloss" if n_classes else "rmse", "n_estimators": 10}
    whole = learner("GradientBoosting", n_classes, **options).fit(X, y, weights, eval_set=[(X[:500], y[:500])])
    plain = {name: x for name, x in options.items() if name not in setting or name in ("learning_rate", "cat_encoding")}
    assert not same_trees(whole, learner("GradientBoosting", n_classes, **plain).fit(X, y, weights))
    found = outputs(whole, X[:500])
    loss = -np.log(found[np.arange(500), y[:500]]).mean() if n_classes else np.sqrt(np.mean((found.T - y[:500]) ** 2))
    assert whole.validation_loss_[-1] == pytest.approx(loss) and loss < whole.validation_loss_[0]
    learner("GradientBoosting", n_classes, **options | {"n_estimators": 4}).fit(X, y, weights).save(tmp_path / "m")
    resumed = fasttree.load(tmp_path / "m").set_params(n_estimators=10, warm_start=True, n_jobs=1).fit(X, y, weights)
    assert outputs(resumed, X) == pytest.approx(outputs(whole, X), abs=1e-6)


def test_fine_bins_have_every_cut_of_the_exact_search():
    X = np.random.default_rng(0).integers(0, 1000, (8000, 2)).astype(np.float32)
    y = (X[:, 0] > 333) + 0.5 * (X[:, 1] > 334) + 0.2 * (X[:, 0] > 335)
    fine, coarse, exact = (
        learner("GradientBoosting", 0, max_bins=x, max_depth=3, monotonic_cst=[1, 1]).fit(X, y).predict(X)
        for x in (1023, 255, None)
    )
    assert fine == pytest.approx(exact, abs=1e-6) and coarse != pytest.approx(exact, abs=1e-3)


def test_small_groups_of_categories_are_not_split_off():
    X, y, _ = mixed(1000, 0, gaps=0)
    model = learner("GradientBoosting", 0, min_data_per_group=300, cat_encoding="sets").fit(X[["colour"]], y)
    assert model._model.trees.nodes.n_rows.min() >= 300 and len(model._model.trees.nodes.n_rows) > 6


@pytest.mark.parametrize(
    ("loss", "of"),
    [
        ("pseudo_huber", lambda p, y: np.hypot(1, p - y)),
        ("mape", lambda p, y: np.abs(p - y) / y),
        ("squared_log_error", lambda p, y: (np.log1p(p) - np.log1p(y)) ** 2),
        ("cross_entropy", lambda p, y: -y * np.log(p) - (1 - y) * np.log1p(-p)),
    ],
)
def test_a_new_loss_reaches_its_least_value_in_each_leaf(loss, of):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (400, 1))
    y = rng.beta(1 + 3 * X[:, 0], 2) if loss == "cross_entropy" else rng.gamma(1 + 3 * X[:, 0], 2)
    found = learner(
        "GradientBoosting", 0, loss=loss, n_estimators=150, learning_rate=0.5, reg_lambda=0, huber_slope=1
    ).fit(X, y)
    for side in 0, 1:
        own = y[X[:, 0] == side]
        least = of(np.linspace(own.min(), own.max(), 2000)[:, None], own).mean(axis=1).min()
        assert of(found.predict([[side]]), own).mean() <= least + 1e-5


def test_cv_gives_models_and_out_of_fold_predictions():
    X, y = numeric(300, 3)
    X, model = X.round(1), learner("GradientBoosting", 3, max_bins=None)
    found = fasttree.cv(model, X, y, cv=KFold(3), return_models=True, return_predictions=True)
    assert found.predictions == pytest.approx(cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba"))
    assert found.models[0].predict_proba(X[:100]) == pytest.approx(found.predictions[:100])
    partial = fasttree.cv(model, X, y, cv=[(range(200), range(200, 300))], return_predictions=True).predictions
    assert np.isnan(partial[:200]).all() and not np.isnan(partial[200:]).any()


@pytest.mark.parametrize(("top_rate", "other_rate"), [(0.1, 0.3), (0.4, 0.1)])
def test_goss_keeps_the_largest_gradients_and_weighs_up_a_share_of_the_rest(top_rate, other_rate):
    """Each sampled row gets a leaf, whose weight is the row's. The first two rounds keep all rows."""
    y = np.random.default_rng(0).normal(size=4000)
    free = {"max_bins": None, "max_depth": None, "reg_lambda": 0, "min_child_weight": 0, "base_score": 0}
    rates = {"sampling_method": "goss", "top_rate": top_rate, "other_rate": other_rate, "learning_rate": 0.5}
    tree = learner("GradientBoosting", 0, n_estimators=3, **free, **rates).fit(y[:, None], y)[2][0].tree_
    weights, sizes = tree.weight[tree.feature < 0], np.abs(tree.value[tree.feature < 0, 0])
    is_top = np.isclose(weights, 1, rtol=0.01)
    assert [is_top.sum(), (~is_top).sum()] == pytest.approx([top_rate * len(y), other_rate * len(y)], rel=0.12)
    assert np.median(weights[~is_top]) == pytest.approx((1 - top_rate) / other_rate, rel=0.01)
    assert sizes[is_top].min() > 0.99 * sizes[~is_top].max()


@pytest.mark.parametrize("max_drop", [1, 3, None])
def test_a_round_of_dart_shrinks_at_most_max_drop_earlier_trees(max_drop):
    X, y = numeric(300, 0)
    values = []
    for n in range(1, 13):
        model = learner("GradientBoosting", 0, n_estimators=n, drop_rate=1, skip_drop=0, max_drop=max_drop).fit(X, y)
        values.append(np.array([model[k][0].tree_.value[-1, 0] for k in range(n)]))
    n_shrunk = [np.count_nonzero(before != after[:-1]) for before, after in itertools.pairwise(values)]
    assert max(n_shrunk) == (max_drop or 11)


@pytest.mark.parametrize(("n_categories", "penalty"), [(3, 1), (6, 1 + 40)])
def test_cat_l2_adds_to_the_penalty_on_a_split_of_over_three_categories(n_categories, penalty):
    codes = np.arange(600) % n_categories
    X, y = pd.DataFrame({"shop": pd.Categorical(codes)}), np.where(codes % 3, -1.0, 4.0)
    stump = learner("GradientBoosting", 0, n_estimators=1, max_depth=1, learning_rate=1, base_score=0, cat_l2=40)
    assert stump.fit(X, y).predict(X[:2]) == pytest.approx([800 / (200 + penalty), -400 / (400 + penalty)], rel=1e-3)
