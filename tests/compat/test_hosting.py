"""The originals' own Python on our rounds. CI runs these on the oldest and the newest versions too."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from conftest import run_python
from tables import numeric, xgboost_version

import fasttree
from fasttree.compat import lightgbm as lgb
from fasttree.compat import xgboost as xgb
from fasttree.compat.hosting import rebound

QUIET = {"verbose": -1}
X, Y = numeric(1500, 0)
COARSE, GRADES, SIZES = (2 * X).round().clip(-4, 4), np.digitize(Y, [-1, 1]), [15] * 100
ESTIMATORS = [
    (lgb.LGBMRegressor(n_estimators=5, **QUIET), Y),
    (lgb.LGBMClassifier(n_estimators=5, **QUIET), np.array([*"abc"])[GRADES]),
    (xgb.XGBRegressor(n_estimators=5), np.column_stack([Y, -Y])),
    (xgb.XGBClassifier(n_estimators=5), GRADES),
    (xgb.XGBClassifier(n_estimators=5), GRADES // 2),
]


def booster_of(model):
    return model.booster_ if isinstance(model, lightgbm.LGBMModel) else model.get_booster()


def needs_xgboost(*version):
    return pytest.mark.skipif(xgboost_version() < version, reason=f"XGBoost {version}")


@pytest.mark.parametrize(("model", "y"), ESTIMATORS, ids=lambda x: type(x).__name__)
def test_an_estimator_is_the_originals_and_agrees_with_its_own_booster(model, y):
    frame = pd.DataFrame(X.astype(float) + 1e-9, columns=[*"abcdef"]).assign(
        kind=pd.Categorical(np.array([*"uvwxy"])[GRADES])
    )
    model = copy.copy(model).fit(frame, y)
    library = lightgbm if isinstance(model, lightgbm.LGBMModel) else xgboost
    assert isinstance(model, getattr(library, type(model).__name__)) and isinstance(booster_of(model), library.Booster)
    plain = pickle.loads(pickle.dumps(booster_of(model)))
    assert type(plain) is library.Booster and b"fasttree.compat" not in pickle.dumps(booster_of(model))
    theirs = plain.predict(frame if library is lightgbm else xgboost.DMatrix(frame, enable_categorical=True))
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    for twin in model, pickle.loads(pickle.dumps(model)), copy.deepcopy(model), fasttree.from_model(model):
        found = getattr(twin, method)(frame).reshape(len(y), -1)
        assert found[:, -theirs[0].size :] == pytest.approx(theirs.reshape(len(y), -1), abs=1e-5)
        assert np.array_equal(twin.predict(frame), model.predict(frame, validate_features=False))
    with pytest.raises(Exception, match=r"(?i)length|size|inconsistent|rows|classes"):
        model.fit(frame, y[:7])
    assert np.array_equal(model.predict(frame), twin.predict(frame))


def test_importing_changes_nothing_in_the_originals():
    code = """
import sys, lightgbm, xgboost
def state():
    modules = [x for name, x in sorted(sys.modules.items()) if name in names]
    classes = [x for y in modules for x in vars(y).values() if isinstance(x, type) and x.__module__ in names]
    return [dict(vars(x)) for x in modules + classes]
names = ["lightgbm.engine", "lightgbm.sklearn", "lightgbm.basic", "xgboost.training", "xgboost.sklearn", "xgboost.core"]
before = state()
from fasttree.compat import lightgbm, xgboost
print(state() == before)
"""
    assert run_python(code) == "True\n"


def test_both_run_beside_the_originals_in_several_threads():
    def fit(k):
        kind = [lgb.LGBMRegressor, xgb.XGBRegressor, lightgbm.LGBMRegressor, xgboost.XGBRegressor][k % 4]
        return kind(n_estimators=20, max_depth=2 + k // 4, verbosity=-(k % 2 == 0)).fit(X, Y).predict(X)

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal([*pool.map(fit, range(12))], [*map(fit, range(12))])


def test_a_version_whose_hooks_have_moved_is_refused():
    with pytest.raises(ImportError, match=rf"does not know lightgbm {lightgbm.__version__}.* no longer uses Learner"):
        rebound(lightgbm.train, Learner=None)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "poisson", "metric": ("auc", "huber", "fair")}, GRADES + 0.0),
        ({"metric": ["binary_error", "RMSE", "ndcg"], "eval_at": "3"}, GRADES),
        ({"objective": "binary", "metric": "auc,binary_error", "is_unbalance": "false"}, 2 * (Y > 1) - 1),
        ({"objective": "multiclass", "num_class": 3, "metric": ["auc_mu", "multi_error"]}, GRADES),
        ({"min_gain_to_split": 1e9, "metric": []}, Y),
        ({"max_cat_to_onehot": 10, "categorical_feature": "0,1"}, Y),
    ],
    ids=lambda x: str(x)[:60] if isinstance(x, dict) else "",
)
def test_lightgbms_parameters_and_metrics_mean_the_same(params, y):
    params = params | QUIET | {"num_leaves": "4", "min_data": 0}
    ours, theirs = (
        library.train(params, rows := lightgbm.Dataset(COARSE + 4, y, group=SIZES), 4, [rows])
        for library in (lgb, lightgbm)
    )
    assert ours.best_score["training"] == pytest.approx(theirs.best_score["training"], abs=1e-3, nan_ok=True)
    assert ours.predict(COARSE + 4) == pytest.approx(theirs.predict(COARSE + 4), abs=1e-3)
    assert ours.num_trees() == theirs.num_trees()
    assert ours.feature_importance("gain") == pytest.approx(theirs.feature_importance("gain"), rel=1e-2)
    if ours.num_trees() > 1:
        refitted = [x.refit(COARSE[:900] + 4, y[:900], group=SIZES[:60]).predict(COARSE + 4) for x in (ours, theirs)]
        assert refitted[0] == pytest.approx(refitted[1], abs=1e-3)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "count:poisson", "eval_metric": ["auc", "ndcg@3", "mape"]}, GRADES // 2),
        (
            {"objective": "binary:logistic", "eval_metric": ["auc", "error@0.7", "logloss"], "scale_pos_weight": 3},
            GRADES // 2,
        ),
        ({"scale_pos_weight": 3, "eval_metric": "mphe"}, GRADES),
        ({"max_cat_to_onehot": 10}, Y),
    ],
    ids=lambda x: str(x)[:60] if isinstance(x, dict) else "",
)
def test_xgboosts_parameters_and_metrics_mean_the_same(params, y):
    frame = pd.DataFrame(COARSE[:, :4], columns=[*"abcd"])
    frame = frame.assign(a=pd.Categorical(frame.a.astype(np.int8))) if "max_cat_to_onehot" in params else frame
    rows, histories = xgboost.DMatrix(frame, y, group=SIZES, enable_categorical=True), [{}, {}]
    ours, theirs = (
        library.train(params | {"max_depth": 2}, rows, 4, evals=[(rows, "x")], evals_result=history, verbose_eval=False)
        for library, history in zip((xgb, xgboost), histories, strict=True)
    )
    assert pd.DataFrame(histories[0]["x"]).to_numpy() == pytest.approx(
        pd.DataFrame(histories[1]["x"]).to_numpy(), rel=3e-3
    )
    for booster in ours, theirs:
        booster.update(rows, 4)
    assert ours.predict(rows) == pytest.approx(theirs.predict(rows), abs=1e-3)


def cuts_of(booster):
    return np.unique(booster.trees_to_dataframe().threshold.dropna().astype(float))


def test_lightgbms_rules_for_bins():
    x = np.arange(1000.0)[:, None]
    ours = lgb.train(QUIET | {"min_data_in_bin": 100, "min_data": 1}, lgb.Dataset(x, x[:, 0]), 9)
    assert 5 < len(cuts_of(ours)) < 10 and np.diff(cuts_of(ours)).min() >= 100
    ours = lgb.train(QUIET | {"subsample_for_bin": 12, "min_data_in_bin": 1}, lgb.Dataset(x, x[:, 0]), 9)
    assert len(cuts_of(ours)) == 11


@pytest.mark.parametrize("shares", [{"neg_bagging_fraction": 0.2}, {"pos_bagging_fraction": 0.3}])
def test_each_class_has_its_share_in_the_bag(shares):
    params = QUIET | {"objective": "binary", "bagging_freq": 1, "num_leaves": 4} | shares
    ours, theirs = (x.train(params, lightgbm.Dataset(X, Y > 0), 60).predict(X).mean() for x in (lgb, lightgbm))
    assert ours == pytest.approx(theirs, abs=0.02) and abs(ours - np.mean(Y > 0)) > 0.1


@pytest.mark.parametrize("method", ["intermediate", "advanced"])
def test_lightgbms_other_monotone_methods_are_monotone_and_fit_better(method):
    table = np.where(np.random.default_rng(0).random(X.shape) < [0, 0, 0.1, 0, 0, 0], np.nan, X)
    y, params = Y + 2 * X[:, 0] + 2 * X[:, 1] - X[:, 4], QUIET | {"monotone_constraints": [1, 1, 0, 0, -1, 0]}
    basic, ours, theirs = (
        library.train(params | {"monotone_constraints_method": x}, lightgbm.Dataset(table, y), 30)
        for library, x in ((lgb, "basic"), (lgb, method), (lightgbm, method))
    )
    new = np.where(np.random.default_rng(1).random(X.shape) < [0, 0, 0.2, 0.2, 0, 0], np.nan, X)
    for step in np.diag([0.3, 0.3, 0, 0, -0.3, 0]):
        assert (ours.predict(new + step) >= ours.predict(new) - 1e-12).all()
    errors = [np.mean((x.predict(table) - y) ** 2) for x in (basic, ours, theirs)]
    assert errors[1] < min(0.95 * errors[0], 1.1 * errors[2])


def test_a_booster_that_is_kept_for_training_goes_on_as_lightgbms():
    def run(library):
        rows, held = library.Dataset(COARSE, Y), library.Dataset(COARSE[:300], Y[:300])
        schedule = library.reset_parameter(num_leaves=[2, 4, 3], lambda_l2=[0, 9, 50])
        booster = library.train(
            QUIET | {"min_data": 0}, rows, 3, [held], keep_training_booster=True, callbacks=[schedule]
        )
        booster.update(), booster.update(), booster.rollback_one_iter()
        scores = [x[2] for x in booster.eval_train() + booster.eval_valid()]
        booster.set_leaf_output(0, 0, 7.0)
        return [*scores, rows.num_data(), booster.current_iteration(), *booster.predict(COARSE)]

    assert run(lgb) == pytest.approx(run(lightgbm), abs=1e-4)


def test_own_functions_get_the_whole_dataset():
    weights = (np.arange(len(Y)) % 10 > 0) * 1.0

    def objective(scores, rows):
        assert rows.get_group().sum() == len(scores) == len(rows.get_weight())
        return (scores - np.eye(3)[rows.get_label().astype(int)]).ravel("F"), np.ones(scores.size)

    params = QUIET | {"objective": objective, "num_class": 3, "metric": "multi_error", "num_leaves": 4}
    ours, theirs = (
        x.cv(params, lightgbm.Dataset(COARSE, GRADES, weight=weights, group=SIZES), 3, [(range(900), range(900, 1500))])
        for x in (lgb, lightgbm)
    )
    assert ours["valid multi_error-mean"] == pytest.approx(theirs["valid multi_error-mean"], abs=1e-6)


def test_xgboost_saves_loads_and_goes_on(tmp_path):
    rows = xgboost.DMatrix(X, Y)
    saving = xgboost.callback.TrainingCheckPoint(tmp_path, interval=2)
    first = xgb.train({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, rows, 9, callbacks=[saving])
    assert xgboost.Booster(model_file=tmp_path / "model_4.ubj").predict(rows) == pytest.approx(first[:5].predict(rows))
    for earlier in first, str(tmp_path / "model_8.ubj"):
        later = xgb.train({}, rows, 9, xgb_model=earlier)
        assert later.num_boosted_rounds() == 18 and later.inplace_predict(X) == pytest.approx(
            later.predict(rows), abs=1e-4
        )
        assert np.mean(later.predict(rows) > Y[:, None], axis=0) == pytest.approx([0.1, 0.9], abs=0.05)


@needs_xgboost(3, 3)
@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}, Y),
        ({"multi_strategy": "multi_output_tree", "rate_drop": 0.3}, np.column_stack([Y, -Y])),
        ({"rate_drop": 0.3}, Y),
    ],
    ids=["quantiles", "vectors", "dart"],
)
def test_later_xgboosts_are_imported_and_followed(options, y):
    theirs, ours = (x.XGBRegressor(n_estimators=12, **options).fit(X, y) for x in (xgboost, xgb))
    assert fasttree.from_model(theirs).predict(X) == pytest.approx(theirs.predict(X), abs=1e-4)
    assert ours.get_booster().predict(xgboost.DMatrix(X)) == pytest.approx(ours.predict(X), abs=1e-4)
    assert not np.allclose(ours.predict(X), ours.set_params(rate_drop=0.9).fit(X, y).predict(X))


def test_categories_beyond_ascii_are_exported():
    frame = pd.DataFrame({"town": pd.Categorical(np.array(["Malmö", "Århus", "Oslo"])[GRADES])})
    for model in fasttree.GradientBoostingRegressor(5).fit(frame, Y), xgb.XGBRegressor(n_estimators=5).fit(frame, Y):
        assert fasttree.to_xgboost(model).predict(xgboost.DMatrix(frame, enable_categorical=True)) == pytest.approx(
            model.predict(frame), abs=1e-5
        )
