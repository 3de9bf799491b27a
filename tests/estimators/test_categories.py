"""Columns of many categories in boosting and forests."""

import itertools
import math
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import plain
import pytest
import treelite
from probes import interrupt_and_resume
from sklearn.metrics import log_loss
from tables import labelled, learner, mixed, outputs, same_trees

import fasttree
from fasttree import embed
from fasttree.builders.categories import TargetMeans
from fasttree.builders.examples import Target
from fasttree.data.communicator import LOCAL
from fasttree.kernels.nodes import GROUP_SET

ENSEMBLES = ["GradientBoosting", "RandomForest", "ExtraTrees"]


def test_a_set_pays_for_the_sets_that_could_have_been_chosen():
    for seed, penalty in itertools.product(range(10), (0.5, 2)):
        rng = np.random.default_rng(seed)
        codes = rng.integers(0, 30, 400)
        y = rng.normal(size=400) + seed / 3 * (codes < seed)
        y -= y.mean()
        model = learner("GradientBoosting", 0, n_estimators=1, max_depth=1, cat_penalty=penalty, cat_smooth=5)
        tree = model.set_params(categorical_features=[0]).fit(codes[:, None], y).estimators_[0, 0].tree_
        G, H = np.bincount(codes, -y), np.bincount(codes)
        order = np.argsort(G / (H + 5 + 1))
        gains = [
            sum(G[side].sum() ** 2 / (H[side].sum() + 1) for side in np.split(order, [k]))
            - penalty * y.var() * math.log(math.comb(30, k) / 2)
            for k in range(1, 30)
        ]
        assert (tree.node_count == 3) == (max(gains) > 0)
        if tree.node_count == 3:
            assert set(tree.left_codes(0, 30)) in [*map(set, np.split(order, [np.argmax(gains) + 1]))]


@pytest.mark.parametrize("n_labels", [200, 2000])
def test_a_column_of_noise_costs_little(n_labels):
    (X, y), (X_test, y_test) = (labelled(n, 2, n_labels, seed, strength=0) for seed, n in enumerate((4000, 20_000)))
    for family, most in ("GradientBoosting", 0.05), ("AutoBoost", 0.005):
        model = getattr(fasttree, f"{family}Classifier")(random_state=0)
        alone, both = (log_loss(y_test, model.fit(X[c], y).predict_proba(X_test[c])) for c in (["x"], ["x", "label"]))
        assert both < alone + most


@pytest.mark.parametrize("family", ENSEMBLES)
def test_rare_categories_keep_their_signal(family):
    (X, y), (X_test, y_test) = labelled(30_000, 0, 5000), labelled(5000, 0, 5000, seed=1)
    model = learner(family, 0, n_estimators=40, min_samples_leaf=20).fit(X, y)
    assert model.score(X_test, y_test) > 0.75  # x alone explains 0.44, and both at best 0.89


@pytest.mark.parametrize("n_classes", [3, 12])
def test_labels_that_decide_the_class_are_learned(n_classes):
    codes = np.random.default_rng(0).integers(0, 3000, 24_000)
    X, y = pd.DataFrame({"label": codes.astype(str)}), codes % n_classes
    for family in "GradientBoosting", "RandomForest":
        assert learner(family, n_classes, n_estimators=20).fit(X[4000:], y[4000:]).score(X[:4000], y[:4000]) > 0.97


def test_a_row_s_group_does_not_follow_its_own_target():
    rng = np.random.default_rng(0)
    codes = np.arange(4000) // 2
    shifts, noise = rng.normal(size=2000)[codes], rng.normal(size=4000)
    (grouping,) = TargetMeans(Target(shifts + noise, None, 0), 0, LOCAL).group(codes, 2001)
    assert abs(np.corrcoef(grouping.cells, noise)[0, 1]) < 0.05 < 0.5 < np.corrcoef(grouping.cells, shifts)[0, 1]
    assert np.corrcoef(grouping.table[codes], noise)[0, 1] > 0.3


def test_out_of_bag_figures_are_those_of_new_rows():
    (X, y), (X_test, y_test) = labelled(8000, 0, 3000), labelled(8000, 0, 3000, seed=1)
    weights = np.arange(8000) % 9 > 0
    forest = learner("RandomForest", 0, n_estimators=40, min_samples_leaf=10, oob_score=True).fit(X, y, weights)
    assert forest.oob_score_ == pytest.approx(forest.score(X_test, y_test), abs=0.04)
    fall = forest.oob_permutation_importance(X, y, 1, 0).importances_mean[1]
    shuffled = X_test.assign(label=X_test.label.to_numpy()[::-1])
    assert fall == pytest.approx(forest.score(X_test, y_test) - forest.score(shuffled, y_test), abs=0.08)


@pytest.mark.parametrize(
    ("family", "n_classes", "parameters"),
    [
        ("GradientBoosting", 0, {"max_depth": 3, "monotonic_cst": {"x": 1}}),
        ("GradientBoosting", 3, {"max_depth": 9, "n_estimators": 2}),
        ("RandomForest", 3, {"max_depth": 4}),
        ("ExtraTrees", 0, {"max_depth": 4, "missing": "fractional"}),
        ("AutoBoost", 3, {"effort": "low", "time_limit": 1e-3}),
    ],
)
def test_every_predictor_takes_the_users_own_columns(family, n_classes, parameters, tmp_path):
    (X, y), new = labelled(4000, n_classes, 600), labelled(100, 0, 700, seed=1)[0]
    model = learner(family, n_classes, **parameters).fit(X, y)
    assert (model._model.trees.nodes.kind == GROUP_SET).any() and model._model.trees.nodes.feature.max() == 1
    expected, rows = outputs(model, new), embed.encode(model, new)
    model.save(tmp_path / "model")
    for twin in fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        twin._model.predictor.steps_taken = math.inf
        assert outputs(twin, new) == pytest.approx(expected, abs=1e-12)
    arrays, out = embed.arrays(model), np.empty(expected.shape[1])
    for row, cells, truth in zip(rows, new.to_numpy(), expected, strict=True):
        embed.predict_row(arrays, row, out)
        assert out == pytest.approx(truth) and outputs(model, cells[None])[0] == pytest.approx(truth)
    session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString())
    assert session.run(None, {"X": rows})[-1] == pytest.approx(expected)
    if "missing" not in parameters:
        assert treelite.gtil.predict(fasttree.to_treelite(model), rows).reshape(100, -1) == pytest.approx(expected)
    member = np.ravel(model.estimators_)[-1] if family.endswith(("Boost", "ing")) else model.estimators_[-1]
    root, codes = plain.unfold(member), plain.codes_of(member, new)
    assert outputs(member, new) == pytest.approx(np.array([plain.predict(root, row) for row in codes]))
    assert np.allclose(member.shap_values(new[:1]).reshape(2, -1), plain.shapley(root, codes[0]))
    assert "label in" in fasttree.export_text(model, tree=1) and model.feature_importances_.shape == (2,)


@pytest.mark.parametrize("family", ENSEMBLES[:2])
def test_every_way_to_fit_gives_the_same_model(family, tmp_path):
    X, y = labelled(9000, 2, 900)
    expected = learner(family, 2, n_jobs=1).fit(X, y)
    chunks = fasttree.BinnedDataset.from_chunks([X[:4000], X[4000:]])
    for table in X, pickle.loads(pickle.dumps(fasttree.BinnedDataset(X))), chunks:
        model = learner(family, 2, n_jobs=2).fit(table, y)
        assert same_trees(model, expected) and np.array_equal(outputs(model, table), outputs(expected, X))
    model = learner(family, 2, n_estimators=2, warm_start=True).fit(X, y)
    assert same_trees(model.set_params(n_estimators=6).fit(X, y), expected)
    job = learner(family, 2, checkpoint=tmp_path / "checkpoint")
    interrupt_and_resume(job, lambda: job.fit(X, y))
    assert same_trees(job.fit(X, y), expected)


def test_forests_with_their_own_tables_merge():
    X, y = labelled(6000, 0, 300)
    X["label"] = X.label.where(np.arange(6000) >= 1000, "L0")
    forests = [learner("RandomForest", 0).fit(X, target) for target in (y, -(y**2))]
    assert fasttree.merge(forests).predict(X) == pytest.approx(
        np.mean([forest.predict(X) for forest in forests], axis=0)
    )


def test_oblique_forests_and_single_trees_take_such_columns():
    (X, y), test = labelled(8000, 0, 600), labelled(2000, 0, 600, seed=1)
    forest = learner("RandomForest", 0, split_axis="oblique", min_samples_leaf=20).fit(X.assign(z=X.x**2), y)
    assert forest.score(test[0].assign(z=test[0].x ** 2), test[1]) > 0.75
    tree = learner("DecisionTree", 0, max_bins=255, max_depth=4)
    assert np.array_equal(tree.fit(X, y).predict(X), tree.fit(fasttree.BinnedDataset(X), y).predict(X))


def test_a_table_of_nothing_but_distinct_labels_predicts_the_mean():
    X, y = pd.DataFrame({"label": np.arange(1000).astype(str)}), mixed(1000, 0)[1]
    assert learner("GradientBoosting", 0).fit(X, y).predict(X[:5]) == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("kind", "outlier", "weight", "offset"),
    [
        *((fasttree.RandomForestRegressor, *case) for case in [(1e4, 1, 0), (-1e12, 1, 0), (0, 1e9, 0), (0, 1, 1e13)]),
        *((fasttree.GradientBoostingRegressor, *case) for case in [(1e4, 1, 0), (0, 1e9, 0), (0, 1, 1e13)]),
    ],
)
def test_one_extreme_row_or_an_offset_does_not_hide_a_column_of_many_categories(kind, outlier, weight, offset):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2000, 20_000)
    truth = rng.normal(size=2000)[codes]
    y, weights = truth + 0.5 * rng.normal(size=len(codes)) + offset, np.ones(len(codes))
    y[0], weights[0] = y[0] + outlier, weight
    X = pd.DataFrame({"shop": pd.Categorical(codes)})
    predicted = kind(20, random_state=0).fit(X, y, sample_weight=weights).predict(X)
    assert np.corrcoef(predicted.argsort().argsort(), truth.argsort().argsort())[0, 1] > 0.9
