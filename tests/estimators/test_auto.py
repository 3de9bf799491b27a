"""AutoBoost."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, ensemble, metrics, model_selection
from tables import learner, mixed, numeric, outputs, same_trees

import fasttree
from fasttree.builders.auto import recipes, search


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_it_beats_default_boosters_and_knows_its_score(n_classes):
    (X, y), (X_test, y_test) = numeric(2000, n_classes), numeric(20_000, n_classes, seed=1)
    theirs = (ensemble.HistGradientBoostingClassifier if n_classes else ensemble.HistGradientBoostingRegressor)()
    measure = metrics.log_loss if n_classes else metrics.root_mean_squared_error
    models = learner("AutoBoost", n_classes), learner("GradientBoosting", n_classes, n_estimators=100), theirs
    auto, *others = (measure(y_test, outputs(model.fit(X, y), X_test)) for model in models)
    assert auto < min(others) and models[0].best_score_ == pytest.approx(auto, rel=0.15)
    chosen = models[0].best_params_
    assert len(models[0]) == models[0].n_estimators_ == chosen["n_rounds"] * chosen["n_boosters"]


def test_probabilities_are_calibrated():
    (X, y, _), (X_test, y_test, _) = mixed(3000), mixed(40_000, seed=1)
    p = learner("AutoBoost", 2).fit(X, y).predict_proba(X_test)[:, 1]
    tenths = (p * 10).astype(int)
    assert np.abs(np.bincount(tenths, y_test - p)).sum() / len(p) < 0.025


def test_depth_follows_the_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 6))
    sums, products = X.sum(axis=1) + rng.normal(size=4000), np.prod(X[:, :5] > -0.7, axis=1) * np.sign(X[:, 5])
    depths = [learner("AutoBoost", 0).fit(X, y).best_params_["max_depth"] for y in (sums, products)]
    assert depths[0] == 3 < depths[1]


def test_threads_files_and_explanations(tmp_path, capsys):
    X, y, weights = mixed(500, 3)
    one, two = (learner("AutoBoost", 3, n_jobs=n, verbose=n - 1).fit(X, y, weights) for n in (1, 2))
    assert same_trees(one, two) and "validation" in capsys.readouterr().err
    one.save(tmp_path / "model")
    loaded = fasttree.load(tmp_path / "model")
    assert (loaded.best_params_, loaded.trials_, loaded.best_score_) == (one.best_params_, one.trials_, one.best_score_)
    assert loaded.shap_values(X[:9]).sum(axis=1) + loaded.expected_value_ == pytest.approx(one.decision_function(X[:9]))
    assert [*one.staged_predict_proba(X[:9])][-1] == pytest.approx(one.predict_proba(X[:9]))


def test_weights_count_whatever_their_scale():
    X, y = numeric(1000, 0)
    is_true = np.arange(1000) % 2 == 0
    models = [
        learner("AutoBoost", 0).fit(X, np.where(is_true, y, 9), np.where(is_true, 1, 1e-6) * s) for s in (1, 2.0**-70)
    ]
    assert same_trees(*models) and models[0].score(X, y) > 0.6


def test_groups_do_not_leak():
    rng = np.random.default_rng(0)
    groups = np.arange(1500) // 10
    X, y = rng.normal(size=(150, 4))[groups], rng.normal(size=150)[groups]
    y += rng.normal(0, 0.01, 1500)  # Exact copies would stay together without groups.
    assert learner("AutoBoost", 0, effort="low").fit(X, y).best_score_ < 0.3 * y.std()
    for cv in None, 3, model_selection.GroupKFold(3):
        assert learner("AutoBoost", 0, cv=cv).fit(X, y, groups=groups.astype(str)).best_score_ > 0.9 * y.std()


def test_a_time_series_is_judged_on_later_rows_and_fitted_on_all():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(2000.0), rng.normal(size=2000)])
    y = X[:, 1] + 3 * (X[:, 0] > 1800)
    model = learner("AutoBoost", 0, cv=model_selection.TimeSeriesSplit(4)).fit(X, y)
    assert model.best_score_ > 0.8 and model.predict([[1990, 0]])[0] > 2


def test_a_large_table_is_sampled_for_the_search_and_gets_one_booster(monkeypatch):
    monkeypatch.setattr(search, "MOST_QUICK_ROWS", 1000)
    monkeypatch.setitem(recipes.EFFORTS, "medium", recipes.EFFORTS["medium"]._replace(most_rows_in_folds=5000))
    model = learner("AutoBoost", 0).fit(*numeric(9000, 0))
    assert model.best_params_["n_boosters"] == 1 and model.score(*numeric(2000, 0, seed=1)) > 0.9


def test_the_time_limit_ends_the_work(monkeypatch):
    X, y = numeric(3000, 0)
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    model = learner("AutoBoost", 0, time_limit=80, effort="high").fit(X, y)
    assert next(ticks) < 90 and model.score(X, y) > 0.8


@pytest.mark.parametrize("effort", recipes.EFFORTS)
def test_twenty_rows_and_a_class_of_one(effort):
    X, y = datasets.load_iris(return_X_y=True)
    rows = [*range(10), *range(50, 59), 100]
    model = learner("AutoBoost", 3, effort=effort).fit(X[rows], y[rows])
    assert model.score(X[:100], y[:100]) > 0.9 and model.predict_proba(X)[:, 2].min() > 1e-6


@pytest.mark.parametrize(
    ("parameters", "arguments", "words"),
    [
        ({"effort": 3}, {}, "effort must be 'low' or"),
        ({"time_limit": 0}, {}, "time_limit must be"),
        ({"cv": 99}, {}, "cv=99 needs as many rows"),
        ({"cv": [([0, 1], [])]}, {}, "each fold of cv needs"),
        ({"cv": [([0, 1], [1, 2])]}, {}, "tests on a row that it trains on"),
        ({}, {"groups": [1, 2]}, "X has 40 rows but groups has 2"),
        ({}, {"groups": [1] * 40}, "at least two distinct"),
        ({}, {"groups": pd.Series([None, "a"] * 20)}, "groups has a missing value"),
    ],
)
def test_bad_input_is_named(parameters, arguments, words):
    with pytest.raises(ValueError, match=words):
        learner("AutoBoost", 0, **parameters).fit(*numeric(40, 0), **arguments)
