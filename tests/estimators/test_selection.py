"""`select_features`, against scikit-learn's RFECV and against columns that are known to matter."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import RFE, RFECV
from sklearn.model_selection import KFold, cross_val_score
from tables import learner, numeric, queried, sparse_counts

import fasttree


def table(n=1500):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"noise{k}": rng.normal(size=n) for k in range(4)})
    X["shop"] = pd.Categorical(rng.integers(0, 300, n).astype(str))
    X["x"], X["colour"] = rng.normal(size=n), rng.choice(["red", "green", "blue"], n)
    X["other"], X["day"] = rng.choice([*"abcdef"], n), pd.to_datetime(rng.integers(0, 900, n), unit="D")
    return X, 2 * X.x + 3 * (X.colour == "green") + 3 * (X.day.dt.weekday == 6) + 0.5 * rng.normal(size=n)


@pytest.mark.parametrize("n_classes", [0, 2])
@pytest.mark.parametrize("family", ["GradientBoosting", "RandomForest", "DecisionTree", "AutoBoost"])
def test_it_finds_the_columns_that_matter_in_a_raw_table(family, n_classes):
    X, y = table()
    y = np.where(y > 1.5, "high", "low") if n_classes else y
    options = {"AutoBoost": {"effort": "low"}, "DecisionTree": {"max_depth": 5}}.get(family, {"n_estimators": 25})
    constraints = {"monotonic_cst": {"x": -1 if n_classes else 1, "noise1": 1}, "derived_features": ["day"]}
    model = learner(family, n_classes, **options, **constraints)
    found = fasttree.select_features(model, X, y, cv=3, step=2)
    assert found.selected == ["x", "colour", "day"] == [*X.columns[found.ranking == 1]]
    assert found.n_features.tolist() == [9, 7, 5, 3, 1] and found.fold_scores.shape == (5, 3)
    assert found.estimator.fit(X[found.selected], y).score(X[found.selected], y) > 0.8
    assert not model.__sklearn_is_fitted__()


def test_scores_and_ranks_are_those_of_rfecv():
    """The columns have few values, so that binning once changes nothing."""
    X, y = numeric(900, 0, n_features=7)
    X, folds = X.round().clip(-1, 1), KFold(3, shuffle=True, random_state=0)
    model = learner("GradientBoosting", 0, n_estimators=30, max_depth=3)
    ours = fasttree.select_features(model, X, y, cv=folds, step=1, scoring="neg_mean_squared_error")
    theirs = RFECV(model, cv=folds, scoring="neg_mean_squared_error").fit(X, y)
    assert ours.scores[::-1] == pytest.approx(theirs.cv_results_["mean_test_score"])
    assert ours.ranking.tolist() == RFE(model, n_features_to_select=len(ours.selected)).fit(X, y).ranking_.tolist()
    assert ours.selected[:4] == [0, 1, 2, 3] and len(ours.selected) <= theirs.n_features_
    assert fasttree.select_features(model, X, y, cv=folds, step=1).scores == pytest.approx(ours.scores / 2)


def test_the_table_is_binned_once_and_noise_gets_no_good_score(monkeypatch):
    rng, calls, bin_table = np.random.default_rng(0), [], fasttree.data.dataset.bin_table
    for module in "data.dataset", "builders.dataset":
        monkeypatch.setattr(f"fasttree.{module}.bin_table", lambda *x: calls.append(1) or bin_table(*x))
    X, y = rng.normal(size=(100, 200)), rng.integers(0, 2, 100)
    found = fasttree.select_features(learner("GradientBoosting", 2), X, y, scoring="roc_auc", step=0.5)
    assert len(calls) == 1 and found.scores.mean() < 0.6


def test_constraints_by_position_follow_their_columns():
    X, y = numeric(600, 0)
    X = X[:, ::-1].round()
    options = {
        "monotonic_cst": [0, 0, 0, 0, 0, 1],
        "interaction_cst": [[0], [2, 3], [4, 5]],
        "categorical_features": [1, 4],
    }
    found = fasttree.select_features(learner("GradientBoosting", 0, n_estimators=40, **options), X, y, min_features=4)
    assert found.selected == [2, 3, 4, 5]
    expected = {"monotonic_cst": [0, 0, 0, 1], "interaction_cst": [[0, 1], [2, 3]], "categorical_features": [2]}
    assert {name: getattr(found.estimator, name) for name in options} == expected


def test_weights_queries_sparse_input_and_polars():
    X, y = numeric(600, 0)
    model, folds = learner("RandomForest", 0), KFold(3)
    is_real = np.arange(600) % 2
    spoiled = np.where(is_real, y, 100 * X[:, 5])
    found = fasttree.select_features(model, pl.DataFrame(X), pl.Series(spoiled), is_real, min_features=2, step=4)
    assert found.ranking[5] > 1 or len(found.selected) == 6
    assert found.scores.min() > 0.2

    X, relevance, qid = queried(1500)
    ranker = fasttree.GradientBoostingRanker(20, max_depth=3, random_state=0)
    assert {0, 1} <= {*fasttree.select_features(ranker, X, relevance, qid=qid, cv=3).selected}

    X, y = sparse_counts(500, 0, n_features=300)
    X = X.rint()
    for model in learner("GradientBoosting", 0), learner("RandomForest", 0, max_depth=4):
        sparse, dense = (
            fasttree.select_features(model, x, y, cv=folds, step=0.7, scoring="r2") for x in (X, X.toarray())
        )
        assert sparse.selected == dense.selected and sparse.scores == pytest.approx(dense.scores)
        assert sparse.scores[0] == pytest.approx(cross_val_score(model, X, y, cv=folds).mean(), abs=0.02)


def test_bad_arguments_are_named():
    X, y = numeric(100)
    for name, value in {"step": 0, "min_features": 7, "scoring": 3, "cv": 1}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            fasttree.select_features(learner("RandomForest", 2), X, y, **{name: value})
    with pytest.raises(TypeError, match="with a target"):
        fasttree.select_features(fasttree.IsolationForest(), X)


def test_the_result_fits_the_users_own_table():
    X, y = table()
    found = fasttree.select_features(
        learner("GradientBoosting", 0, n_estimators=40), fasttree.BinnedDataset(X, derived_features="auto"), y
    )
    assert found.estimator.fit(X[found.selected][:1000], y[:1000]).score(X[found.selected][1000:], y[1000:]) > 0.9
    numbered = X[["noise0", "x", "noise1"]].set_axis([1, 2, 3], axis=1)
    assert fasttree.select_features(learner("GradientBoosting", 0), numbered, X.x).selected == [2]
