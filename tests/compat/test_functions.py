"""`train` and `cv` beside the originals', on columns of few values, so that the bins agree."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit

from fasttree.compat import lightgbm as our_lightgbm
from fasttree.compat import xgboost as our_xgboost

pytestmark = pytest.mark.slow

CLOSE = {"rel": 2e-3, "abs": 2e-3}
TARGETS = {
    "number": lambda x: x,
    "positive": lambda x: np.exp(x / 3),
    "fraction": expit,
    "binary": lambda x: (x > 0) * 1,
    "class": lambda x: np.digitize(x, [-1, 1]),
}


def table(seed, kind="number", n=900):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(-3, 4, (n, 3)).astype(float), columns=[*"abc"])
    codes = rng.integers(0, 2, n)
    signal = X.to_numpy() @ [0.5, -0.4, 0.3] + codes + rng.normal(size=n)
    X["kind"] = pd.Categorical.from_codes(codes, ["u", "v"]).reorder_categories(["u", "v"][:: 1 - 2 * (seed % 2)])
    return X, TARGETS[kind](signal), rng.uniform(0.5, 2, n)


def assert_same(ours, theirs):
    if not isinstance(theirs, dict):
        assert np.array(ours) == pytest.approx(np.array(theirs), **CLOSE)
        return
    assert [*ours] == [*theirs]
    for name in theirs:
        assert_same(ours[name], theirs[name])


def squares(raw, data):
    return (raw - data.get_label()) * data.get_weight(), data.get_weight()


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("number", {"metric": ["l1", "mape", "huber"], "path_smooth": 5}),
        ("number", {"objective": "huber", "alpha": 1.5}),
        ("number", {"objective": squares, "metric": "l2"}),
        ("number", {"objective": squares, "boosting": "dart", "drop_rate": 1, "skip_drop": 0, "uniform_drop": True}),
        ("positive", {"objective": "poisson"}),
        ("positive", {"objective": "gamma", "metric": "gamma,tweedie"}),
        ("fraction", {"objective": "cross_entropy"}),
        ("binary", {"objective": "binary", "metric": ["auc", "l2", "binary_logloss"]}),
        ("class", {"objective": "multiclass", "num_class": 3}),
    ],
    ids=lambda x: str(x).partition("<")[0],
)
def test_lightgbm(kind, params):
    """LightGBM estimates a leaf's rows from its hessians, so that limit is off. Its DART drops the mean too."""
    params = params | {"verbose": -1, "num_leaves": 5, "learning_rate": 0.3, "min_data_in_leaf": 0}

    def run(lgb):
        train, held = (lgb.Dataset(X, y, weight=w, free_raw_data=False) for X, y, w in map(table, (0, 1), [kind] * 2))
        history = {}
        options = {"feval": lambda p, data: ("top", float(p.max() * data.get_label().mean()), True)}
        if "boosting" in params and callable(params.get("objective")):
            options = {}  # LightGBM's feval would see the training scores without the dropped trees.
        booster = lgb.train(params, train, 6, [held, train], callbacks=[lgb.record_evaluation(history)], **options)
        assert isinstance(booster, lightgbm.Booster)
        folds = lgb.cv(params, train, 3, nfold=3, stratified=kind == "binary", eval_train_metric=True, **options)
        found = {"history": history, "best": dict(booster.best_score), "folds": folds}
        if "boosting" not in params:
            booster = lgb.train(params, train, 2, init_model=booster)
        return found | {"predictions": booster.predict(table(3)[0]), "rounds": booster.current_iteration()}

    assert_same(run(our_lightgbm), run(lightgbm))


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("number", {"eval_metric": ["mae", "mphe"]}),
        ("fraction", {"objective": "reg:pseudohubererror", "huber_slope": 2}),
        ("number", {"booster": "dart", "rate_drop": 1}),
        ("positive", {"objective": "count:poisson"}),
        ("positive", {"objective": "reg:tweedie", "tweedie_variance_power": 1.3}),
        ("positive", {"objective": "reg:squaredlogerror"}),
        ("fraction", {"objective": "reg:logistic"}),
        ("fraction", {"objective": "binary:logistic"}),
        ("binary", {"objective": "binary:logistic", "eval_metric": ["rmse", "error"]}),
        ("class", {"objective": "multi:softmax", "num_class": 3}),
    ],
    ids=lambda x: str(x).partition("<")[0],
)
def test_xgboost(kind, params):
    params = params | {"max_depth": 2}

    def run(xgb):
        train, held, new = (
            xgb.DMatrix(X, y, weight=w, enable_categorical=True) for X, y, w in map(table, (0, 1, 3), [kind] * 3)
        )
        history, options = {}, {"custom_metric": lambda p, data: ("top", float(p.max() * data.get_label().mean()))}
        evals = [(train, "train"), (held, "held")]
        booster = xgb.train(params, train, 6, evals=evals, evals_result=history, verbose_eval=False, **options)
        assert isinstance(booster, xgboost.Booster)
        folds = xgb.cv(params, train, 3, stratified=kind == "binary", seed=4, **options).to_dict("list")
        if "booster" not in params:
            booster = xgb.train(params, train, 2, xgb_model=booster)
        return {"history": history, "folds": folds, "new": booster.predict(new), "n": booster.num_boosted_rounds()}

    assert_same(run(our_xgboost), run(xgboost))


def test_early_stopping_subsets_and_offsets():
    X, y, weights = table(0, n=400)

    def run_lightgbm(lgb):
        whole = lgb.Dataset(X, y, weight=weights, init_score=y.clip(-0.1, 0.1), free_raw_data=False)
        params = {"verbose": -1, "learning_rate": 0.9, "num_leaves": 4, "early_stopping_round": 2, "min_data": 0}
        booster = lgb.train(params, whole.subset(range(300)), 50, [whole.subset(range(300, 400))], ["held"])
        folds = lgb.cv(params, whole, 50, stratified=False, return_cvbooster=True)
        found = {"best": booster.best_iteration, "score": dict(booster.best_score), "new": booster.predict(X)}
        return found | {"each": folds.pop("cvbooster").predict(X), "folds": folds}

    def run_xgboost(xgb):
        whole = xgb.DMatrix(X.iloc[:, :3], y, weight=weights, base_margin=y.clip(-0.1, 0.1))
        params, options = {"eta": 0.9, "max_depth": 2}, {"obj": squares, "early_stopping_rounds": 2}
        booster = xgb.train(params, whole.slice(range(300)), 50, evals=[(whole.slice(range(300, 400)), "x")], **options)
        found = {"best": [booster.best_iteration, booster.best_score], "new": booster.predict(whole)}
        return found | {"folds": xgb.cv(params, whole, 50, as_pandas=False, **options)}

    assert_same(run_lightgbm(our_lightgbm), run_lightgbm(lightgbm))
    assert_same(run_xgboost(our_xgboost), run_xgboost(xgboost))


def test_a_quantile_matrix_predicts_raw_rows_as_it_saw_them():
    X = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    matrix = xgboost.QuantileDMatrix(X, X[:, 0] * X[:, 1], max_bin=16)
    booster = our_xgboost.train({"max_bin": 16}, matrix, 5)
    assert booster.inplace_predict(X) == pytest.approx(
        xgboost.train({"max_bin": 16}, matrix, 5).predict(matrix), **CLOSE
    )


def test_queries_and_a_class_without_rows():
    X, y, _ = table(0, "class")
    X, sizes = X.iloc[:, :3], [30] * 30
    for ours, theirs in (our_xgboost, xgboost), (our_lightgbm, lightgbm):
        if theirs is xgboost:
            params, data = {"objective": "rank:pairwise", "eval_metric": "ndcg@5"}, xgboost.DMatrix(X, y, group=sizes)
        else:
            params = {"objective": "lambdarank", "eval_at": 5, "verbose": -1}
            data = lightgbm.Dataset(X, y, group=sizes, free_raw_data=False)
        found, expected = (pd.DataFrame(library.cv(params, data, 10)).iloc[-1] for library in (ours, theirs))
        assert found.to_dict() == pytest.approx(expected.to_dict(), abs=0.04)
    booster = our_lightgbm.train({"objective": "multiclass", "num_class": 5}, lightgbm.Dataset(X, 2 * y), 3)
    assert booster.predict(X)[:, 1::2].max() < 1e-6 and booster.predict(X).shape == (900, 5)


def test_refusals():
    X, y, _ = table(0)
    with pytest.raises(ValueError, match="free_raw_data=False"):
        our_lightgbm.train({}, lightgbm.Dataset(X, y, params={"verbose": -1}).construct())
    with pytest.raises(ValueError, match="row 1 has"):
        our_lightgbm.train({"objective": "multiclass", "num_class": 3}, lightgbm.Dataset(X, y))
    with pytest.raises(ValueError, match="linear_tree"):
        our_lightgbm.train({}, lightgbm.Dataset(X, y, params={"linear_tree": True}))
    with pytest.raises(TypeError, match="nvalid cache item"):
        our_xgboost.train({}, X)
    assert our_lightgbm.plot_tree is lightgbm.plot_tree and our_xgboost.callback is xgboost.callback
