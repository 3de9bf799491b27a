"""What must hold for every learner on awkward data."""

import pickle

import numpy as np
import pytest
from probes import sharing_work
from tables import learner, mixed, outputs, same_trees

import fasttree
from fasttree import embed

pytestmark = pytest.mark.slow

KINDS = [
    ("DecisionTree", 3),
    ("RandomForest", 0),
    ("ExtraTrees", 0),
    ("C45", 3),
    ("GradientBoosting", 0),
    ("GradientBoosting", 3),
]
OPTIONS = {
    "max_depth": [None, 1, 3, 12],
    "min_samples_leaf": [1, 1, 4],
    "max_features": [None, 1, "log2"],
    "max_bins": [255, 255, 2, 7, None],
    "ccp_alpha": [0.0, 0.0, 0.01],
    "class_weight": [None, "balanced"],
    "pruning": [None, "entropy", "error_based"],
    "variant": ["release8", "textbook"],
    "reg_lambda": [0.0, 1.0],
    "min_child_weight": [0.0, 1.0],
    "subsample": [1.0, 0.5],
    "colsample_bynode": [1.0, 0.3],
    "colsample_bylevel": [1.0, 0.5],
    "sampling_method": ["uniform", "gradient_based"],
    "subsample_freq": [1, 2],
}


def awkward(rng, n_classes):
    X, y, weights = mixed(
        int(rng.choice([1, 2, 3, 9, 70, 400])), n_classes, rng.integers(1 << 30), rng.choice([0, 0.1, 0.9])
    )
    X["size"] = X["size"].fillna("S")
    X["b"] = rng.choice([X.b, X.b * 0, X.b * np.nan, X.b * 1e300, X.b * 1e-310, np.where(X.b > 0, np.inf, -np.inf)])
    weights[1:] *= rng.random(len(y) - 1) > rng.choice([0, 0.5, 1])
    return X, y * 0 if rng.random() < 0.15 else y, weights


def embedded(model, X):
    rows, arrays = embed.encode(model, X), embed.arrays(model)
    found = np.empty_like(outputs(model, X))
    for row, out in zip(rows, found, strict=True):
        embed.predict_row(arrays, row, out)
    return found


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(("family", "n_classes"), KINDS)
def test_any_fit_is_consistent(family, n_classes, seed, tmp_path):
    rng, model = np.random.default_rng(seed), learner(family, n_classes)
    model.set_params(**{name: x[rng.integers(len(x))] for name, x in OPTIONS.items() if name in model.get_params()})
    X, y, weights = awkward(rng, n_classes)
    model.fit(X, y, weights).save(tmp_path / "model")
    for tree in (model._model.trees[t] for t in range(len(model._model.trees))):
        for node in np.flatnonzero(tree.feature >= 0):
            assert tree.weight[tree.children(node)].sum() == pytest.approx(tree.weight[node])
        if family in ("DecisionTree", "C45", "ExtraTrees") and not getattr(model, "class_weight", None):
            assert tree.weight[tree.feature < 0].sum() == pytest.approx(weights.sum())
    new = X.sample(40, replace=True, random_state=0).assign(c=rng.normal(size=40))
    expected = outputs(model, new)
    assert np.isfinite(expected).all() and (not n_classes or expected.sum(axis=1) == pytest.approx(1))
    for copy in fasttree.load(tmp_path / "model", mmap=seed % 2), pickle.loads(pickle.dumps(model)), model.compact():
        assert np.array_equal(outputs(copy, new), expected) and copy.get_params() == model.get_params()
    assert embedded(model, new) == pytest.approx(expected, abs=1e-12)
    assert np.vstack([outputs(model, row[None]) for row in new.to_numpy()]) == pytest.approx(expected, abs=1e-12)
    assert np.vstack([outputs(model, new[k : k + 1]) for k in range(8)]) == pytest.approx(expected[:8], abs=1e-12)
    model._model.predictor.steps_taken = 1e9  # from here on, derived layouts are due
    assert np.array_equal(outputs(model, new), expected)
    kept = weights > 0
    if all(set(X[name].dropna()) == set(X[name][kept].dropna()) for name in ("colour", "size")) and set(y) == set(
        y[kept]
    ):
        assert same_trees(type(model)(**model.get_params()).fit(X[kept], y[kept], weights[kept]), model)


@pytest.mark.parametrize(("family", "n_classes"), KINDS)
def test_threads_change_nothing(family, n_classes):
    X, y, weights = mixed(30_000, n_classes)
    alone = learner(family, n_classes, n_jobs=1).fit(X, y, weights)
    with sharing_work():
        together = learner(family, n_classes, n_jobs=2).fit(X, y, weights)
    assert same_trees(alone, together) and np.array_equal(outputs(alone, X), outputs(together, X))


def test_a_tree_ten_thousand_levels_deep(tmp_path):
    X, y = np.arange(10_001.0)[:, None], np.arange(10_001) % 2 * 1.0
    model = learner("DecisionTree", 0).fit(X, y)
    assert model.get_depth() == 10_000 and np.array_equal(model.predict(X), y)
    model.save(tmp_path / "model")
    assert np.array_equal(fasttree.load(tmp_path / "model").predict(X[-1:]), y[-1:])
    assert model.shap_values(X[-3:])[:, 0] + model.expected_value_ == pytest.approx(y[-3:], abs=1e-6)
    assert len(fasttree.export_text(model).splitlines()) == 20_000 and len(fasttree.export_rules(model)) == 10_001
    assert model.cost_complexity_pruning_path(X, y).n_leaves[-1] == 1 and "<svg" in model._repr_svg_()
