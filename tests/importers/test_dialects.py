"""Imported models and `compat` read tables as the originals do."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from sklearn import ensemble
from tables import numeric, xgboost_version

import fasttree
from fasttree import compat

LGB = {"n_estimators": 5, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
XGB = {"n_estimators": 5, "n_jobs": 1, "enable_categorical": True}
FIRST, SECOND = np.random.default_rng(0).integers(0, 4, (2, 400))
Y = np.array([0.0, 9, 3, 6])[FIRST] + np.array([4.0, 0, 8, 2])[SECOND]
CODES = np.column_stack([FIRST, SECOND])


def assert_same(theirs, *tables):
    ours = pickle.loads(pickle.dumps(fasttree.from_model(theirs)))
    for table in tables:
        expected = theirs.predict(table)
        assert ours.predict(table) == pytest.approx(expected, abs=1e-4)
        assert [ours.predict(table[k : k + 1])[0] for k in range(12)] == pytest.approx(expected[:12], abs=1e-4)


@pytest.mark.filterwarnings("ignore:X does not have")
@pytest.mark.parametrize("chosen", ["auto", ["a"], ["b"], ["a", "b"]], ids=str)
@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("labels", [[3, 1, 0, 2], [*"wzyx"]], ids=str)
def test_lightgbms_pandas_categories_and_codes(chosen, is_ordered, labels):
    X = pd.DataFrame({"a": FIRST, "b": pd.Categorical.from_codes(SECOND, labels, ordered=is_ordered)})
    theirs = lightgbm.LGBMRegressor(**LGB).fit(X, Y, categorical_feature=chosen)
    reordered = X.assign(b=X.b.cat.reorder_categories(labels[::-1]))
    assert_same(theirs, X, reordered, CODES, CODES + 0.5, CODES * 2.0 - 1)


def test_lightgbm_rounds_arrays_of_integers_but_not_frames():
    times = 1_700_000_000 + np.arange(400)[:, None] * 7
    assert_same(lightgbm.LGBMRegressor(**LGB).fit(times, np.arange(400.0)), times, pd.DataFrame(times))


@pytest.mark.parametrize("labels", [["Köln", "Paris", "Rom", "Wien"], ["Bern", "Genf", "Sion", "Zürich"]], ids=str)
def test_xgboosts_labels_beyond_ascii(labels):
    X = pd.DataFrame({"city": pd.Categorical.from_codes(FIRST, labels)})
    theirs = xgboost.XGBRegressor(**XGB).fit(X, Y)
    assert_same(theirs, X)
    if xgboost_version() < (3, 4):
        with pytest.raises(ValueError, match="beyond ASCII"):
            fasttree.from_model(theirs).predict(X.astype(str))
    else:
        assert np.allclose(fasttree.from_model(theirs).predict(X.astype(str)), theirs.predict(X), atol=1e-5)
    X = pl.DataFrame({"city": pl.Series(np.array(labels)[FIRST], dtype=pl.Enum(labels))})
    assert_same(xgboost.XGBRegressor(**XGB).fit(X, Y), X)


@pytest.mark.parametrize("model", [compat.LGBMRegressor(n_estimators=5), compat.XGBRegressor(**XGB)], ids=str)
def test_in_compat_an_array_holds_codes(model, tmp_path):
    X = pd.DataFrame({"a": FIRST, "b": pd.Categorical.from_codes(SECOND, [3, 1, 0, 2])})
    fasttree.from_model(model.fit(X, Y)).save(tmp_path / "model")
    assert np.array_equal(fasttree.load(tmp_path / "model").predict(CODES + np.array([0, 0.5])), model.predict(X))


def test_an_estimator_keeps_its_task():
    X, y = numeric(200)
    for theirs in (
        xgboost.XGBRegressor(objective="binary:logistic", **XGB),
        xgboost.XGBClassifier(objective="reg:squarederror", **XGB),
        lightgbm.LGBMRegressor(objective="binary", **LGB),
        lightgbm.LGBMClassifier(objective="l2", **LGB),
    ):
        with pytest.raises(ValueError, match="with an objective for"):
            fasttree.from_model(theirs.fit(X, y))


def test_an_early_stopped_booster_of_scikit_learn_and_the_depth_of_xgboosts_trees():
    X, y = numeric(200, 0)
    theirs = ensemble.GradientBoostingRegressor(n_iter_no_change=1, tol=0.05, random_state=0).fit(X, y)
    assert theirs.n_estimators_ < 100
    assert_same(theirs, X)
    assert fasttree.from_model(xgboost.XGBRegressor(max_depth=2, **XGB).fit(X, y))._model.trees.mean_depth == 2


def test_two_classes_with_softmax_are_explained_by_their_log_odds():
    X, y = numeric(200)
    ours = fasttree.from_model(lightgbm.LGBMClassifier(objective="multiclass", num_class=2, **LGB).fit(X, y))
    explanation = ours.explain(X)
    assert explanation.values.sum(axis=1) + explanation.base_values == pytest.approx(ours.decision_function(X))
