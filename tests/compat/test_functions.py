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


def few_values():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 8, (600, 3)).astype(float)
    return X, X[:, 0] + rng.normal(size=600)


@pytest.mark.parametrize(
    ("params", "labels", "tolerance"),
    [
        ({"objective": "rank:pairwise"}, lambda y: np.digitize(y, [2, 5]), 0.02),
        ({"objective": "rank:pairwise"}, lambda y: 40 * np.digitize(y, [2, 5]) - 10, 0.02),
        ({"objective": "rank:ndcg"}, lambda y: np.digitize(y, [2, 5]), 0.05),
        ({"objective": "reg:tweedie", "tweedie_variance_power": 1}, np.abs, 1e-3),
    ],
)
def test_steps_are_as_long_as_xgboosts(params, labels, tolerance):
    X, y = few_values()
    groups = {"group": [20] * 30} if "rank" in params["objective"] else {}
    theirs, ours = (
        library.train(params | {"max_depth": 1}, xgboost.DMatrix(X, labels(y), **groups), 1).inplace_predict(X)
        for library in (xgboost, our_xgboost)
    )
    assert np.allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_split_sets_as_many_categories_apart_as_in_xgboost(most):
    X, y = few_values()
    matrix = xgboost.DMatrix(X[:, :1], y, feature_types=["c"], enable_categorical=True)
    params = {"max_depth": 1, "max_cat_threshold": most}
    assert np.allclose(
        *(library.train(params, matrix, 1).predict(matrix) for library in (xgboost, our_xgboost)), atol=1e-4
    )


@pytest.mark.parametrize("field", ["label", "weight"])
def test_xgboosts_callbacks_can_change_the_labels_and_the_weights(field):
    X, y = few_values()

    def predictions(library):
        class Change(xgboost.callback.TrainingCallback):
            def after_iteration(self, *_):
                matrix.set_info(**{field: np.where(y > X[:, 0], 100.0, 1)})

        matrix = xgboost.DMatrix(X, y)
        return library.train({"max_depth": 2}, matrix, 4, callbacks=[Change()]).inplace_predict(X)

    assert np.allclose(predictions(our_xgboost), predictions(xgboost), atol=1e-3)


def test_refreshing_a_model_is_refused():
    matrix = xgboost.DMatrix(*few_values())
    with pytest.raises(ValueError, match="updater"):
        our_xgboost.train({"updater": "refresh"}, matrix, 2)
    with pytest.raises(ValueError, match="process_type"):
        our_xgboost.train(
            {"process_type": "update", "updater": "refresh"}, matrix, 2, xgb_model=our_xgboost.train({}, matrix, 2)
        )


def test_a_model_of_integer_categories_can_be_continued():
    X, y = few_values()
    matrix = xgboost.DMatrix(pd.DataFrame({"a": pd.Categorical(10 * X[:, 0].astype(int))}), y, enable_categorical=True)
    continued = our_xgboost.train({}, matrix, 2, xgb_model=our_xgboost.train({}, matrix, 3))
    assert np.allclose(continued.predict(matrix), our_xgboost.train({}, matrix, 5).predict(matrix), atol=1e-4)


def test_a_constructed_dataset_no_longer_reads_the_callers_array():
    X, y = few_values()
    dataset = our_lightgbm.Dataset(buffer := X.copy(), y, params={"verbose": -1}).construct()
    buffer[:] = 0
    assert np.corrcoef(our_lightgbm.train({"verbose": -1}, dataset, 30).predict(X), y)[0, 1] > 0.9
