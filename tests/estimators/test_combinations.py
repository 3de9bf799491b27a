"""What must hold for any combination of learner, loss, options and type of input."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import treelite
from conftest import seeds
from scipy import sparse
from tables import outputs

import fasttree
from fasttree import embed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

SIZES = ["XS", "S", "M", "L", "XL"]
FORMS = {
    "pandas": lambda X: X,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "array": lambda X: X.select_dtypes("number").to_numpy(),
    "sparse": lambda X: sparse.csr_matrix(X.select_dtypes("number").to_numpy()),
}
LEARNERS = [
    *(("GradientBoostingRegressor", {"loss": x}) for x in ("squared_error", "huber", "gamma", "absolute_error")),
    ("GradientBoostingRegressor", {"loss": "quantile", "quantile_alpha": 0.8}),
    ("GradientBoostingRegressor", {"loss": "quantile", "quantile_alpha": [0.2, 0.7]}),
    *((f"{family}Regressor", {}) for family in ("DecisionTree", "RandomForest", "ExtraTrees")),
    *(("GradientBoostingRegressor", {"loss": x}) for x in ("poisson", "tweedie")),
    *(
        (f"{family}Classifier", {})
        for family in ("GradientBoosting", "GradientBoosting", "DecisionTree", "RandomForest")
    ),
]
SCALING = 9  # The first so many learners have a loss that follows the target's unit.
OPTIONS = {
    "n_estimators": [3, 6],
    "max_depth": [2, 3],
    "max_bins": [255, 255, 16, None],
    "max_leaf_nodes": [None, None, 4],
    "reg_lambda": [0.5, 2.0],
    "learning_rate": [0.1, 0.5],
    "multi_strategy": ["auto", "one_output_per_tree", "multi_output_tree"],
}
DRAWING = {
    "subsample": [1.0, 0.7],
    "colsample_bytree": [1.0, 0.6],
    "min_samples_leaf": [1, 5],
    "max_samples": [None, 0.5],
    "max_features": [None, 0.6],
    "cat_encoding": ["auto", "both"],
    "class_weight": [None, "balanced"],
}
NO_DRAWS = {
    "bootstrap": False,
    "max_features": None,
    "splitter": "best",
    "cat_encoding": "sets",
    "cat_penalty": 0.0,
    "cat_smooth": 0.0,
}


class Case:
    def __init__(self, seed, learners=LEARNERS, draws=True, forms=FORMS):
        self.rng = rng = np.random.default_rng(seed)
        name, given = learners[rng.integers(len(learners))]
        self.model = getattr(fasttree, name)(random_state=seed, **given)
        options = {name: x[rng.integers(len(x))] for name, x in (OPTIONS | (DRAWING if draws else {})).items()}
        options |= {} if draws else NO_DRAWS
        options["bootstrap"] = draws
        options |= {"cat_encoding": "auto"} if name.startswith("DecisionTree") else {}
        self.n_classes = int(rng.integers(2, 4)) if name.endswith("Classifier") else 0
        self.form_name = rng.choice([*forms])
        self.form = FORMS[self.form_name]
        if rng.random() < 0.4 and self.n_classes < 3 and np.size(given.get("quantile_alpha")) == 1:
            is_frame = self.form_name in ("pandas", "arrow")
            options["monotonic_cst"] = {"a": 1, "size": -1, "flag": 1} if is_frame else {0: 1}
        self.model.set_params(**{name: x for name, x in options.items() if name in self.model.get_params()})
        self.X, self.y, self.weights = self.table(int(rng.choice([120, 400])))

    def table(self, n):
        rng = self.rng
        a, b, c = rng.normal(size=(3, n))
        shop, size, flag = rng.integers(0, 6, n), rng.integers(0, 5, n), rng.random(n) < 0.4
        signal = a + np.sin(2 * b) + np.cos(3 * shop) + np.sin(size) + flag * c + 0.3 * rng.normal(size=n)
        X = pd.DataFrame({"a": a, "b": np.where(rng.random(n) < 0.1, np.nan, b), "c": c * (c > 0), "flag": flag})
        X["shop"] = pd.Series(np.array([*"uvwxyz"], object)[shop]).mask(rng.random(n) < 0.05)
        X["size"] = pd.Categorical.from_codes(np.where(rng.random(n) < 0.05, -1, size), SIZES, ordered=True)
        y = signal.argsort().argsort() * self.n_classes // n if self.n_classes else np.exp(signal / 3)
        return X, y, rng.uniform(0.5, 2, n)

    def fitted(self, X, y, weights, on=None, **changes):
        self.model.set_params(**changes).fit(self.form(X), y, weights)
        return outputs(self.model, self.form(X if on is None else on))


@seeds(24)
def test_a_change_of_the_targets_unit_scales_the_model(seed):
    case = Case(seed, LEARNERS[:SCALING])
    unit = 2.0 ** case.rng.choice([-12, -3, 10])
    usual = case.fitted(case.X, case.y, case.weights)
    assert case.fitted(case.X, case.y * unit, case.weights) / unit == pytest.approx(usual, rel=1e-4)


@seeds(24)
def test_a_row_of_weight_0_is_no_row(seed):
    case = Case(seed)
    X, y, _ = case.table(50)
    X = X.assign(a=X.a * 30, c=np.nan, shop=X.shop.mask(X.b > 0, "closed"))
    order = np.argsort(np.r_[np.arange(len(case.y)), case.rng.uniform(0, len(case.y), 50)])
    both = pd.concat([case.X, X], ignore_index=True).take(order).reset_index(drop=True)
    with_them = case.fitted(both, np.r_[case.y, y][order], np.r_[case.weights, np.zeros(50)][order])
    assert np.array_equal(with_them, case.fitted(case.X, case.y, case.weights, on=both))


@seeds(24)
def test_twice_the_weight_is_two_rows(seed):
    case = Case(seed, draws=False)
    times = case.rng.integers(1, 3, len(case.y))
    rows, weights = np.arange(len(times)).repeat(times), np.round(case.weights * 4096) / 4096
    repeated = case.fitted(case.X.take(rows).reset_index(drop=True), case.y[rows], weights[rows], on=case.X)
    assert case.fitted(case.X, case.y, weights * times) == pytest.approx(repeated, abs=1e-4)


@seeds(24)
def test_the_order_of_rows_columns_and_unordered_categories_changes_nothing(seed):
    case = Case(seed, draws=False, forms=["pandas", "arrow"])
    usual, rows = case.fitted(case.X, case.y, case.weights), case.rng.permutation(len(case.y))
    X = case.X.assign(shop=pd.Categorical(case.X.shop, case.rng.permutation([*"uvwxyz"])))
    X = X[case.rng.permutation(X.columns)].take(rows).reset_index(drop=True)
    assert case.fitted(X, case.y[rows], case.weights[rows]) == pytest.approx(usual[rows], abs=1e-4)


@seeds(8)
def test_ties_aside_the_order_of_a_querys_rows_changes_nothing(seed):
    case = Case(seed, LEARNERS[:1], draws=False)
    qid, offsets = case.rng.integers(0, 12, len(case.y)), case.rng.normal(size=len(case.y))
    grades = np.digitize(case.y, [1, 1.5, 2])
    shared = {name: x for name, x in case.model.get_params().items() if name in OPTIONS}
    found = []
    for rows in np.arange(len(qid)), np.lexsort((-grades, qid)):
        X = case.form(case.X.take(rows).reset_index(drop=True))
        model = fasttree.GradientBoostingRanker(**shared | {"min_child_weight": 0.1, "cat_penalty": 0.0})
        model.fit(X, grades[rows], qid=qid[rows], base_margin=offsets[rows])
        found.append([*model.predict(case.form(case.X)), model.score(X, grades[rows], qid=qid[rows])])
    assert found[0] == pytest.approx(found[1], abs=1e-4)


@seeds(24)
def test_every_way_to_predict_agrees(seed, tmp_path):
    case = Case(seed)
    new = case.table(60)[0]
    new.loc[::7, "shop"] = "unknown"
    expected, model, X = case.fitted(case.X, case.y, case.weights, on=new), case.model, case.form(new)
    model.save(tmp_path / "model")
    for copy in fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.compact():
        assert np.array_equal(outputs(copy, X), expected)
    assert outputs(model, case.form(new[1:2].reset_index(drop=True))) == pytest.approx(expected[1:2], abs=1e-12)
    rows, found, function = embed.encode(model, X), np.empty_like(expected), embed.c_function(model)
    for row, out in zip(rows, found, strict=True):
        function(row.ctypes, out.ctypes)
    assert found == pytest.approx(expected, abs=1e-12)
    session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString())
    assert session.run(None, {"X": rows})[-1] == pytest.approx(expected, abs=1e-9)
    if model._model.link != "sorted":
        found = treelite.gtil.predict(fasttree.to_treelite(model), rows, nthread=1).reshape(len(rows), -1)
        assert found == pytest.approx(expected[:, -found.shape[1] :], abs=1e-6)


@seeds(12)
def test_predictions_follow_monotone_ordered_categories_and_booleans(seed):
    case = Case(seed, [x for x in LEARNERS if np.size(x[1].get("quantile_alpha")) == 1], forms=["pandas", "arrow"])
    y = case.y > 0 if case.n_classes else case.y
    case.fitted(case.X, y, case.weights, monotonic_cst={"size": -1, "flag": 1})
    sizes = [case.X.assign(size=pd.Categorical([x] * len(y), SIZES, ordered=True)) for x in SIZES[::-1]]
    for tables in sizes, [case.X.assign(flag=x) for x in (False, True)]:
        assert np.diff([outputs(case.model, case.form(X))[:, -1] for X in tables], axis=0).min() > -1e-12
