"""The ported classes against their originals. On few distinct values, all libraries have the same bins."""

import inspect
import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost
from conftest import run_python
from scipy import sparse
from sklearn import base, ensemble, model_selection
from tables import learner, numeric, outputs, queried, xgboost_version

import fasttree
from fasttree import compat

ORIGINALS = {"XGB": xgboost, "LGB": lightgbm, "His": ensemble}
QUIET = {"XGB": {"n_jobs": 1}, "LGB": {"n_jobs": 1, "verbose": -1, "min_data_in_bin": 3}, "His": {}}


def coarse(n_classes, seed=0):
    X, y = numeric(2000, n_classes, seed)
    return (2 * X).round().clip(-4, 4), y if n_classes else np.abs(y) + 0.1


def both(name, **parameters):
    return [getattr(module, name)(**QUIET[name[:3]] | parameters) for module in (compat, ORIGINALS[name[:3]])]


@pytest.mark.parametrize("name", ["HistGradientBoostingClassifier", "HistGradientBoostingRegressor"])
def test_parameters_defaults_and_fit_arguments_are_the_originals(name):
    ours, theirs = getattr(compat, name)(), getattr(ORIGINALS[name[:3]], name)()
    assert {key: repr(x) for key, x in ours.get_params().items()} == {
        key: repr(x) for key, x in theirs.get_params().items()
    }
    assert set(inspect.signature(theirs.fit).parameters) <= set(inspect.signature(ours.fit).parameters)


@pytest.mark.parametrize(
    ("name", "n_classes", "parameters"),
    [
        ("XGBRegressor", 0, {"eta": 0.2, "lambda": 3, "min_split_loss": 0.5, "max_depth": 4}),
        ("XGBRegressor", 0, {"objective": "count:poisson", "max_depth": 3}),
        (
            "XGBRegressor",
            0,
            {"monotone_constraints": "(1,-1)", "interaction_constraints": "[[0, 1], [2, 3]]", "max_depth": 3},
        ),
        ("XGBRegressor", 0, {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0, "missing": 1.0}),
        ("XGBClassifier", 2, {"scale_pos_weight": 2.0, "base_score": 0.4, "max_depth": 4}),
        ("XGBClassifier", 3, {"max_depth": 3, "base_score": 0.5}),
        ("XGBRegressor", 0, {"tree_method": "exact", "max_depth": 3}),
        ("XGBRegressor", 0, {"objective": "reg:absoluteerror", "n_estimators": 1, "max_depth": 1}),
        ("LGBMRegressor", 0, {"min_data_in_leaf": 40, "num_leaves": 90}),
        ("LGBMRegressor", 0, {"boost_from_average": False, "num_leaves": 6}),
        ("LGBMClassifier", 3, {"objective": "multiclassova", "num_leaves": 5, "min_child_samples": 1}),
        ("LGBMRegressor", 0, {"min_data_in_leaf": 40, "num_leaves": 90, "min_gain_to_split": 0.3, "n_estimators": 1}),
        ("LGBMRegressor", 0, {"objective": "poisson", "num_leaves": 8, "min_child_samples": 1}),
        ("LGBMClassifier", 2, {"num_leaves": 8, "min_child_samples": 1, "reg_alpha": 0.5}),
        ("LGBMClassifier", 4, {"num_leaves": 5, "min_child_samples": 1, "reg_lambda": 2.0}),
        ("HistGradientBoostingRegressor", 0, {"l2_regularization": 2.0, "max_depth": 4}),
        ("HistGradientBoostingClassifier", 3, {"max_leaf_nodes": 7, "l2_regularization": 1.0}),
    ],
    ids=str,
)
def test_the_same_parameters_give_the_same_model(name, n_classes, parameters):
    if parameters.get("objective") == "reg:absoluteerror" and xgboost_version() >= (3, 4):
        pytest.skip("this XGBoost's leaves are no medians")
    X, y = coarse(n_classes)
    ours, theirs = (
        model.fit(X, y) for model in both(name, **{"max_iter" if name[0] == "H" else "n_estimators": 8} | parameters)
    )
    assert outputs(ours, X) == pytest.approx(outputs(theirs, X), abs=2e-4)
    if name[0] != "H":
        assert ours.feature_importances_ == pytest.approx(theirs.feature_importances_, abs=1e-3)
    for copy in pickle.loads(pickle.dumps(ours)), base.clone(ours).fit(X, y):
        assert np.array_equal(outputs(copy, X), outputs(ours, X))


def test_xgboosts_early_stopping_margins_and_sparse_cells():
    (X, y), (X_val, y_val) = coarse(2), coarse(2, seed=1)
    X, X_val = sparse.csr_matrix(X), sparse.csr_matrix(X_val)
    models = both(
        "XGBClassifier", early_stopping_rounds=3, eval_metric=["error", "auc"], max_depth=3, learning_rate=1.0
    )
    ours, theirs = (model.fit(X, y, eval_set=[(X, y), (X_val, y_val)], verbose=False) for model in models)
    assert ours.best_iteration == theirs.best_iteration < 90 and ours.best_score == pytest.approx(theirs.best_score)
    for name, metrics in theirs.evals_result().items():
        assert all(ours.evals_result()[name][metric] == pytest.approx(x, abs=1e-5) for metric, x in metrics.items())
    for options in {"output_margin": True}, {"output_margin": True, "iteration_range": (0, 2)}, {}:
        assert ours.predict(X_val, **options) == pytest.approx(theirs.predict(X_val, **options), abs=1e-3)
    assert not np.allclose(ours.predict_proba(X_val), ours.predict_proba(X_val.toarray()))


def test_light_categories_are_ordered_as_this_version_of_xgboost_does():
    sizes, positives = [100] * 4 + [2] * 3, [45, 55, 95, 97, 2, 2, 2]
    X = pd.DataFrame({"kind": pd.Categorical(np.repeat(list("abcdefg"), sizes))})
    y = np.concatenate([np.arange(size) < n for size, n in zip(sizes, positives, strict=True)]).astype(int)
    models = both("XGBClassifier", n_estimators=1, max_depth=1, base_score=0.5, enable_categorical=True)
    ours, theirs = (model.fit(X, y).predict_proba(X)[:, 1] for model in models)
    assert ours == pytest.approx(theirs, abs=1e-6)
    assert ours[-1] == ours[0 if xgboost_version() < (3, 4) else 200] and ours[0] < ours[200]


def test_xgboosts_callbacks_and_continued_training():
    (X, y), (X_val, y_val) = coarse(0), coarse(0, seed=1)
    models = both("XGBRegressor", max_depth=3)
    for model in models:
        stopping = xgboost.callback.EarlyStopping(rounds=2, min_delta=0.005)
        model.set_params(callbacks=[stopping, xgboost.callback.LearningRateScheduler(lambda k: 0.5 / (k + 1))])
        model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)
    assert models[0].best_iteration == models[1].best_iteration and models[0].predict(X) == pytest.approx(
        models[1].predict(X), abs=1e-4
    )
    start = xgboost.XGBRegressor(n_estimators=3, max_depth=3).fit(X, y)
    ours, theirs = (model.fit(X, y, xgb_model=start) for model in both("XGBRegressor", n_estimators=2, max_depth=3))
    assert ours.predict(X) == pytest.approx(theirs.predict(X), abs=1e-4)


@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
@pytest.mark.parametrize("module", [compat, lightgbm])
def test_lightgbms_early_stopping_callbacks_and_predictions(module, capsys):
    (X, y), (X_val, y_val) = coarse(0), coarse(0, seed=1)
    models, records = both("LGBMRegressor", learning_rate=0.7, num_leaves=12), [{}, {}]
    for model, source, record in zip(models, (module, lightgbm), records, strict=True):
        callbacks = [source.early_stopping(3), source.log_evaluation(2), lightgbm.record_evaluation(record)]
        callbacks.append(lightgbm.reset_parameter(learning_rate=lambda k: 0.8 * 0.99**k))
        metrics = ["l1", lambda y, p: ("top", np.abs(y - p).mean() * -1, True)]
        model.fit(X, y, eval_set=[(X, y), (X_val, y_val)], eval_metric=metrics, callbacks=callbacks)
        assert model is models[1] or "[2]\ttraining's l1: " in capsys.readouterr().out
    ours, theirs = models
    assert (
        ours.best_iteration_ == theirs.best_iteration_ == ours.n_estimators_ < 90
        and ours.feature_name_ == theirs.feature_name_
    )
    for name, metrics in theirs.evals_result_.items():
        assert ours.best_score_[name] == pytest.approx(dict(theirs.best_score_[name]), abs=1e-5)
        assert all(
            ours.evals_result_[name][key] == records[0][name][key] == pytest.approx(x, abs=1e-5)
            for key, x in metrics.items()
        )
    for options in {"raw_score": True, "num_iteration": 3}, {"pred_contrib": True}:
        assert ours.predict(X[:9], **options) == pytest.approx(theirs.predict(X[:9], **options), abs=1e-4)


def test_scikit_learns_early_stopping_and_warm_start():
    (X, y), (X_val, y_val) = coarse(0), coarse(0, seed=1)
    models = both("HistGradientBoostingRegressor", early_stopping=True, n_iter_no_change=3, learning_rate=0.5, tol=1e-3)
    ours, theirs = (model.fit(X, y, X_val=X_val, y_val=y_val) for model in models)
    assert ours.n_iter_ == theirs.n_iter_ < 90
    assert np.r_[ours.validation_score_, ours.train_score_] == pytest.approx(
        np.r_[theirs.validation_score_[1:], theirs.train_score_[1:]], abs=1e-3
    )
    model = compat.HistGradientBoostingRegressor(max_iter=3, warm_start=True).fit(X, y).set_params(max_iter=7).fit(X, y)
    assert model.predict(X) == pytest.approx(compat.HistGradientBoostingRegressor(max_iter=7).fit(X, y).predict(X))
    assert model.set_params(warm_start=False, early_stopping=True, scoring="r2").fit(X, y).validation_score_[-1] > 0.1


def test_rankers_take_groups():
    X, y, qid = queried(1200)
    X, y, qid = (array[np.argsort(qid, kind="stable")] for array in (X, y, qid))
    sizes = np.unique(qid, return_counts=True)[1]
    ours, theirs = (
        model.fit(X, y, group=sizes, eval_set=[(X, y)], eval_group=[sizes], eval_at=[3])
        for model in both("LGBMRanker", n_estimators=20)
    )
    assert ours.best_score_["training"]["ndcg@3"] == pytest.approx(theirs.best_score_["training"]["ndcg@3"], abs=0.03)
    first, second = (
        compat.XGBRanker(n_estimators=3).fit(X, y, sample_weight=sizes, **x) for x in ({"qid": qid}, {"group": sizes})
    )
    assert np.array_equal(first.predict(X), second.predict(X)) and np.corrcoef(first.predict(X), y)[0, 1] > 0.5


@pytest.mark.parametrize(
    ("name", "parameter", "value"),
    [
        ("XGBRegressor", "booster", "gblinear"),
        ("XGBRegressor", "max_leaves", 9),
        ("XGBRegressor", "max_bin", 2000),
        ("XGBRegressor", "objective", "binary:hinge"),
        ("XGBClassifier", "num_parallel_tree", 4),
        ("LGBMClassifier", "sigmoid", 2),
        ("LGBMClassifier", "linear_tree", True),
        ("LGBMRegressor", "max_bins", 2000),
        ("LGBMRegressor", "objective", "fair"),
        ("LGBMRegressor", "cegb_penalty_split", 1.0),
        ("HistGradientBoostingRegressor", "loss", "huber"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(name, parameter, value):
    with pytest.raises(ValueError, match=f"cannot honour {parameter}={value!r}"):
        getattr(compat, name)(**{parameter: value}).fit(*coarse(2))


def test_searches_work_and_the_histogram_boosters_need_no_original():
    search = model_selection.GridSearchCV(
        compat.LGBMClassifier(n_estimators=5), {"num_leaves": [2, 20], "lambda_l2": [1]}, cv=2
    )
    assert search.fit(*coarse(2)).best_params_["num_leaves"] == 20
    code = """
import sys
sys.modules.update(dict.fromkeys("sklearn xgboost lightgbm treelite scipy pandas".split()))
import numpy as np
from fasttree import compat
X = np.random.default_rng(0).normal(size=(200, 6)).astype("f4")
print({getattr(compat, name)().fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) for name in compat.__all__ if "Class" in name})
"""
    assert run_python(code) == "{1.0}\n"


def test_native_estimators_name_our_parameter_and_warn_of_unreachable_leaves():
    with pytest.raises(TypeError, match="'num_leaves'; here it is max_leaf_nodes, with max_depth=None"):
        fasttree.GradientBoostingClassifier(num_leaves=255)
    with pytest.raises(ValueError, match="here it is min_samples_leaf"):
        fasttree.RandomForestRegressor().set_params(min_child_samples=3)
    with pytest.warns(UserWarning, match="max_depth=6 allows only 64 of max_leaf_nodes=255"):
        learner("GradientBoosting", 2, max_leaf_nodes=255).fit(*coarse(2))


@pytest.mark.parametrize("name", ["LGBMRegressor", "XGBRegressor", "HistGradientBoostingRegressor"])
def test_subclasses_and_metadata_routing(name):
    class Capped(getattr(compat, name)):
        def __init__(self, cap=1.0, **kwargs):
            super().__init__(**kwargs)
            self.cap = cap

    twin = base.clone(Capped(cap=5.0, max_depth=2)).set_params(cap=6.0)
    assert (twin.cap, twin.max_depth) == (6.0, 2)
    (X, y), rows = coarse(0), np.arange(2000)
    with sklearn.config_context(enable_metadata_routing=True):
        twin.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        found = model_selection.cross_validate(twin, X, y, cv=[(rows, rows)], params={"sample_weight": y})
    assert found["test_score"][0] == twin.fit(X, y, sample_weight=y).score(X, y)


def test_lightgbms_stopping_exception_shares_of_columns_and_booster():
    def stop(env):
        if env.iteration == 4:
            raise lightgbm.callback.EarlyStopException(2, env.evaluation_result_list)

    X, y = coarse(2)
    ours, theirs = (x.fit(X, y, eval_set=[(X[:99], y[:99])], callbacks=[stop]) for x in both("LGBMClassifier"))
    assert ours.best_iteration_ == ours.n_estimators_ == theirs.best_iteration_ == 3
    assert ours.booster_.predict(X) == pytest.approx(theirs.booster_.predict(X), abs=1e-3)
    for model in both("LGBMRegressor", n_estimators=1, colsample_bytree=0.6):
        assert np.count_nonzero(model.fit(X, X.sum(axis=1)).feature_importances_) == 4


def test_xgboosts_missing_keeps_names_and_error_takes_a_threshold():
    X, y = coarse(2)
    table = pl.DataFrame(np.where(X > 2, -99.9, X).astype(np.float32), [*"abcdef"])
    models = both("XGBClassifier", n_estimators=3, max_depth=2, missing=-99.9, eval_metric="error@0.7")
    ours, theirs = (model.fit(table, y, eval_set=[(table, y)], verbose=False) for model in models)
    assert np.array_equal(ours.predict(table[table.columns[::-1]]), theirs.predict(table))
    assert ours.evals_result()["validation_0"]["error@0.7"] == theirs.evals_result()["validation_0"]["error@0.7"]


def test_the_histogram_classifier_weighs_no_validation_row_by_its_class():
    (X, y), (X_val, y_val) = coarse(2), coarse(2, seed=1)
    models = both("HistGradientBoostingClassifier", max_iter=4, max_depth=2, early_stopping=True, class_weight={0: 5})
    ours, theirs = (model.fit(X, y, X_val=X_val, y_val=y_val) for model in models)
    assert ours.validation_score_ == pytest.approx(theirs.validation_score_[1:], abs=1e-3)
