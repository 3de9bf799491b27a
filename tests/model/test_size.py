"""Leaves that list their classes, compact models, and the refusal of what cannot fit in memory."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn import ensemble
from tables import VARIETY, VARIETY_IDS, fitted, learner, numeric, outputs

import fasttree
from fasttree import embed
from fasttree import host as memory

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("n_classes", [5, 40])
@pytest.mark.parametrize("parameters", [{}, {"min_samples_leaf": 9}, {"max_leaf_nodes": 20}], ids=str)
def test_every_nodes_value_is_the_shares_of_its_rows(n_classes, parameters):
    X, y = numeric(600, n_classes)
    forest = learner("RandomForest", n_classes, n_estimators=2, **parameters).fit(X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        counts = tree.decision_path(X[rows]).T @ np.eye(n_classes)[y[rows]]
        assert np.array_equal(tree.tree_.value, counts / counts.sum(axis=1, keepdims=True))
    assert len(forest._model.trees.nodes.value) == 0
    assert outputs(forest, X) == pytest.approx(np.mean([tree.tree_.value[tree.apply(X)] for tree in forest], axis=0))


def test_thousands_of_classes_cost_only_those_in_each_leaf():
    X, y = numeric(6000, 1500)
    learner("RandomForest", 3).fit(X[:600], y[:600])  # Compiling takes memory too.
    tracemalloc.start()
    forest = learner("RandomForest", 3, n_estimators=2, n_jobs=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 and len(pickle.dumps(forest)) < 55 * len(forest._model.trees.nodes.feature)


@pytest.mark.parametrize("case", VARIETY, ids=VARIETY_IDS)
def test_a_compact_model_predicts_the_same_bits(case, tmp_path):
    model, X = fitted(*case)
    small = model.compact()
    small.save(tmp_path / "model")
    for copy in small, small.compact(), fasttree.load(tmp_path / "model", mmap=True), pickle.loads(pickle.dumps(small)):
        assert np.array_equal(outputs(copy, X), outputs(model, X)) and np.array_equal(copy.apply(X), model.apply(X))
        assert np.array_equal(outputs(copy, X.to_numpy()[1:2]), outputs(model, X.to_numpy()[1:2]))
        copy._model.predictor.steps_taken = 1e9  # from here on, derived layouts are due
        assert np.array_equal(outputs(copy, X), outputs(model, X))
    embed.predict_row(embed.arrays(small), embed.encode(small, X)[0], out := np.empty(outputs(model, X).shape[1]))
    assert out == pytest.approx(outputs(model, X)[0])
    for use in (
        lambda: small.feature_importances_,
        lambda: small.set_params(**dict.fromkeys({"voting"} & small.get_params().keys(), "soft")).shap_values(X),
        lambda: fasttree.export_text(small, tree=0),
        lambda: fasttree.to_onnx(small),
    ):
        with pytest.raises(ValueError, match="compact"):
            use()


@pytest.mark.parametrize("n_classes", [0, 2, 10])
def test_a_compact_forest_takes_a_quarter_of_scikit_learns_pickle(n_classes):
    X, y = numeric(5000, n_classes)
    theirs = (ensemble.RandomForestClassifier if n_classes else ensemble.RandomForestRegressor)(6, random_state=0)
    assert 4 * len(pickle.dumps(learner("RandomForest", n_classes).fit(X, y).compact())) < len(
        pickle.dumps(theirs.fit(X, y))
    )


@pytest.mark.parametrize(
    ("model", "make_table", "words"),
    [
        (learner("RandomForest", 2, n_estimators=100_000), lambda X: X, "judging by its first trees.*min_samples_leaf"),
        (learner("GradientBoosting", 2), lambda X: np.broadcast_to(X[:, :1], (len(X), 10**6)), "binning.*from_chunks"),
        (learner("DecisionTree", 2, split_axis="oblique"), lambda X: sparse.eye(len(X), 10**6), "dense copy"),
    ],
)
def test_a_fit_that_cannot_fit_says_what_it_needs(model, make_table, words, monkeypatch):
    X, y = numeric(3000)
    monkeypatch.setattr(memory, "free_bytes", lambda: 5e8)
    with pytest.raises(MemoryError, match=words) as error:
        model.fit(make_table(X), y)
    assert "GB of memory, and 0.50 GB are free" in str(error.value)


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, np.inf),
        ({"meminfo": "MemTotal: 9 kB\nMemAvailable:   5 kB\nSwapFree: 1 kB"}, 6144),
        (
            {"self/limits": "Max data size   unlimited\nMax address space   9000  9000", "self/status": "VmSize: 2 kB"},
            6952,
        ),
        (
            {
                "self/cgroup": "0::/a/b",
                "a/memory.max": "700",
                "a/memory.stat": "file 90\nanon 100",
                "a/b/memory.max": "max",
            },
            600,
        ),
        ({"self/cgroup": "4:memory:/", "memory/memory.limit_in_bytes": "50", "memory/memory.stat": "total_rss 8"}, 42),
    ],
)
def test_free_memory_is_the_least_that_any_limit_leaves(files, free, tmp_path):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert memory.free_bytes(tmp_path, tmp_path) == free
