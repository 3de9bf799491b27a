"""Exports run in LightGBM and XGBoost themselves, and come back through `from_model`."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor
from tables import VARIETY, fitted, labelled, learner, mixed, numeric, outputs, queried

import fasttree
from fasttree import compat, from_model, to_lightgbm, to_xgboost
from fasttree.cli.main import main

BINARY = [case for case in VARIETY if case[0] not in ("C45", "ID3") and "missing" not in case[2]]
BINARY += [
    ("GradientBoosting", 0, {"loss": loss}) for loss in ("tweedie", "quantile", "pseudo_huber", "squared_log_error")
]
BINARY += [("AutoBoost", 3, {"effort": "low"}), ("GradientBoosting", 2, {"loss": "softmax"})]


def typed(model, X):
    """Text as categories. XGBoost refuses one that it does not know, so those are missing."""
    known = dict(zip(X, model.categories_, strict=True))
    texts = [name for name, labels in known.items() if labels and isinstance(labels[0], str)]
    return X.assign(
        **{x: pd.Categorical(X[x].astype(object).where(X[x].isin(known[x])), sorted(known[x])[::-1]) for x in texts}
    )


def near_thresholds(model, X, dtype):
    nodes, copies = model._model.trees.nodes, [X]
    for i, node in enumerate(np.flatnonzero((nodes.feature >= 0) & (nodes.kind == 0))[:40]):
        name, bound = X.columns[nodes.feature[node]], dtype(nodes.threshold[node])
        if X[name].dtype.kind == "f" and 0 < abs(bound) < np.inf:  # LightGBM takes the neighbours of 0 for 0.
            copies += [X[i : i + 1].assign(**{name: np.nextafter(bound, dtype(x))}) for x in (-np.inf, bound, np.inf)]
    return pd.concat(copies, ignore_index=True).astype({name: dtype for name in X if X[name].dtype.kind == "f"})


def assert_same(found, expected, tolerance):
    found = found.reshape(len(expected), -1)
    assert found.shape[1] in (expected.shape[1], expected.shape[1] // 2)
    assert found == pytest.approx(expected[:, -found.shape[1] :], rel=tolerance, abs=tolerance)


def check_both(model, X):
    rows = near_thresholds(model, X, np.float64)
    texts = {name: "category" for name in X if X[name].dtype.kind == "O"}
    assert_same(to_lightgbm(model).predict(rows.astype(texts)), outputs(model, rows), 1e-9)
    assert_same(outputs(from_model(to_lightgbm(model)), rows.astype(texts)), outputs(model, rows), 1e-9)
    rows = near_thresholds(model, X, np.float32)
    assert_same(to_xgboost(model).inplace_predict(typed(model, rows)), outputs(model, rows), 1e-5)
    assert_same(outputs(from_model(to_xgboost(model)), rows), outputs(model, rows), 1e-5)


@pytest.mark.parametrize("case", BINARY, ids=str)
def test_every_kind_of_model(case):
    check_both(*fitted(*case))


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GradientBoosting"])
@pytest.mark.parametrize("max_bins", [255, None])
def test_many_labels(family, max_bins):
    X, y = labelled(3000, n_labels=200 if family == "GradientBoosting" and not max_bins else 700)
    X["label"] = X.label.cat.remove_unused_categories()
    check_both(learner(family, 0, max_bins=max_bins, max_depth=5).fit(X, y), X[:300])


def test_columns_of_every_type():
    rng = np.random.default_rng(0)
    a, b, c, d = rng.integers(0, 6, (4, 600))
    ordered = pd.Categorical.from_codes(d, [*"fedcba"], ordered=True)
    X = pd.DataFrame({"a b": a * 40, "typed": pd.Categorical(b * 7 - 9), "flag": c > 2, "ordered": ordered})
    model = learner("GradientBoosting", 0, categorical_features="auto").fit(X, a % 2 + b % 3 + (c > 2) + d % 4)
    chosen = learner("RandomForest", 0, categorical_features=[0, 1, 2, 3]).fit(X, a % 2 + b % 3 + (c > 2) + d % 4)
    X.loc[::7, "a b"] += 1
    for own in model, chosen:
        check_both(own, X)


def test_several_targets_labels_fractions_ranks_and_lone_leaves():
    X, y = numeric(400, 0)
    X, both = pd.DataFrame(X, columns=[*"abcdef"]), np.column_stack([y, X[:, 0]])
    for family, options in ("RandomForest", {}), ("GradientBoosting", {"multi_strategy": "multi_output_tree"}):
        check_both(learner(family, 0, **options).fit(X, both), X)
    check_both(learner("GradientBoosting", 2).fit(X, (both > 0) * 1), X)
    check_both(learner("GradientBoosting", 0, loss="cross_entropy").fit(X, 1 / (1 + np.exp(y))), X)
    check_both(learner("DecisionTree", 0).fit(X, np.ones(400)), X)
    rows, relevance, qid = queried(400)
    check_both(fasttree.GradientBoostingRanker(5, loss="pairwise").fit(rows, relevance, qid=qid), X)


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_shap_reads_the_exports(family):
    X, y, _ = mixed(400, 0)
    X = X.astype(dict.fromkeys("abc", np.float32))
    model = learner(family, 0).fit(X, y)
    matrix = xgboost.DMatrix(typed(model, X), enable_categorical=True)
    for exported, rows in (to_lightgbm(model), typed(model, X)), (to_xgboost(model), matrix):
        found = shap.TreeExplainer(exported).shap_values(rows)
        assert found == pytest.approx(model.shap_values(X), abs=1e-5)
    assert to_lightgbm(model).feature_importance("gain") / to_lightgbm(model).feature_importance("gain").sum() == (
        pytest.approx(model.feature_importances_, abs=0.05)
    )


def test_the_estimators_of_compat_are_exported(tmp_path):
    X, y = numeric(400, 2)
    ours = compat.LGBMClassifier(n_estimators=5).fit(X, y, feature_name=[*"abcdef"])
    ours.booster_.save_model(tmp_path / "model.txt")
    assert lightgbm.Booster(model_file=tmp_path / "model.txt").predict(X) == pytest.approx(ours.predict_proba(X)[:, 1])
    assert set(ours.booster_.trees_to_dataframe().split_feature.dropna()) <= {*"abcdef"}
    ours = compat.XGBRegressor(learning_rate=1, early_stopping_rounds=2)
    ours.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], verbose=False)
    assert isinstance(ours.get_booster(), xgboost.Booster)
    for found in from_model(ours).predict(X), to_xgboost(ours).predict(xgboost.DMatrix(X)):
        assert found == pytest.approx(ours.predict(X), abs=1e-5)
    assert not hasattr(ours.get_booster(), "feature_names_in_") and not hasattr(ours.get_booster(), "nothing")


def test_the_command_line_writes_both(tmp_path):
    X, y, _ = mixed()
    (model := learner("GradientBoosting", 2).fit(X.rename(columns={"a": "é"}), y)).save(tmp_path / "model")
    for name in "out.txt", "out.json":
        assert main(["export", str(tmp_path / "model"), "-o", str(tmp_path / name)]) == 0
    rows, expected = typed(model, X.rename(columns={"a": "é"})), model.predict_proba(X.rename(columns={"a": "é"}))[:, 1]
    assert lightgbm.Booster(model_file=tmp_path / "out.txt").predict(rows) == pytest.approx(expected)
    assert xgboost.Booster(model_file=tmp_path / "out.json").inplace_predict(rows) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("export", [to_lightgbm, to_xgboost])
def test_refusals_name_their_cause(export):
    X, y, _ = mixed(100, 0)
    cases = {
        "multiway": learner("ID3", 2).fit(X[["colour"]].fillna(X.colour.mode()[0]), y > 0),
        "fractional": learner("DecisionTree", 0, missing="fractional").fit(X, y),
        "quantile_alpha": learner("GradientBoosting", 0, loss="quantile", quantile_alpha=[0.1, 0.9]).fit(X, y),
        "categories of 'c'": learner("DecisionTree", 0, categorical_features=["c"]).fit(X, y),
        "column name": learner("DecisionTree", 0).fit(X.rename(columns={"a": '"a"<1'}), y),
    }
    for cause, model in cases.items():
        with pytest.raises(ValueError, match=cause):
            export(model)


def test_infinities_and_offsets_agree():
    X = np.repeat([-np.inf, 0, 1, np.inf, np.nan], 20)[:, None].astype(np.float32)
    for family in "DecisionTree", "GradientBoosting":
        model = learner(family, 0).fit(X, np.repeat([5, 0, 1, 2, 9.0], 20))
        assert to_xgboost(model).inplace_predict(X) == pytest.approx(model.predict(X), abs=1e-5)
        assert to_lightgbm(model).predict(X) == pytest.approx(model.predict(X))
    X, margin = numeric(3000)
    model = learner("GradientBoosting", 2).fit(X, np.arange(3000) > 5)
    found = to_xgboost(model).predict(xgboost.DMatrix(X, base_margin=margin))
    assert found == pytest.approx(model.predict_proba(X, base_margin=margin)[:, 1], abs=1e-4)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GradientBoosting"])
@pytest.mark.parametrize(
    ("export", "column", "words"),
    [
        (to_xgboost, 1.7e9 + np.arange(600.0), "float32"),
        (to_xgboost, 1e60 * np.arange(600.0), "float32"),
        (to_xgboost, pd.Categorical(10 * (np.arange(600) // 100)), "fitted as numbers"),
        (to_lightgbm, pd.Categorical(10 * (np.arange(600) // 100)), "fitted as numbers"),
        (to_lightgbm, 1e-40 * np.arange(600.0), "1e-35"),
        (to_lightgbm, 1e-40 * (np.arange(600) // 200 - 1), "1e-35"),
    ],
)
def test_a_column_that_the_library_would_misread_is_refused(export, column, words, family):
    model = learner(family, 0, categorical_features=None).fit(pd.DataFrame({"x": column}), np.arange(600.0))
    with pytest.raises(ValueError, match=f"'x'.*{words}|{words}.*'x'"):
        export(model)


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: lightgbm.LGBMRegressor(n_estimators=5, monotone_constraints=[0, 1], verbose=-1).fit(X, y),
        lambda X, y: xgboost.XGBRegressor(n_estimators=5, monotone_constraints=(0, 1)).fit(X, y),
        lambda X, y: HistGradientBoostingRegressor(max_iter=5, monotonic_cst=[0, 1]).fit(X, y),
        lambda X, y: to_lightgbm(learner("GradientBoosting", 0, monotonic_cst=[0, 1]).fit(X, y)),
        lambda X, y: to_xgboost(learner("GradientBoosting", 0, monotonic_cst=[0, 1]).fit(X, y)),
    ],
)
def test_an_imported_model_goes_on_under_its_constraints(make):
    X, y = numeric(1000, 0)
    model = from_model(make(X := X[:, :2], y)).set_params(warm_start=True, n_estimators=40).fit(X, y)
    rises = model.predict(X + np.float32([0, 0.2])) - model.predict(X)
    assert rises.min() >= -1e-9 and rises.max() > 0
