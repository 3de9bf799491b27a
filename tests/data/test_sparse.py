"""Sparse tables against the dense engines, which are made to run on the same cells."""

import contextlib
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from tables import learner, outputs, same_trees, sparse_counts

import fasttree
from fasttree.data import binning, layouts, sparse_binning
from fasttree.data.sparse import SparseMatrix
from fasttree.model import predictor

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def one_grower(monkeypatch):
    """The forest kernel takes only dense bins, and draws in another order."""
    monkeypatch.setattr("fasttree.builders.tree.forest.suits_forest_kernel", lambda *_: False)


@contextlib.contextmanager
def dense_engines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "FEWEST_SPARSE_CELLS", np.inf)
        yield


def assert_alike(ours, theirs):
    """Sums of floats come in another order, so their last bits may differ."""
    mine, other = ours._model.trees, theirs._model.trees
    for name in "feature", "threshold", "left", "gap", "n_rows":
        assert np.array_equal(getattr(mine.nodes, name), getattr(other.nodes, name)), name
    assert mine.dense_value() == pytest.approx(other.dense_value(), abs=1e-9) and len(mine.nodes.feature) > 20


@pytest.mark.parametrize("omits_missing", [False, True], ids=["zeros", "missing"])
@pytest.mark.parametrize(
    ("family", "n_classes", "parameters"),
    [
        ("RandomForest", 2, {}),
        ("RandomForest", 2, {"min_samples_leaf": 4, "max_bins": 6}),
        ("RandomForest", 0, {"n_estimators": 2, "max_features": 0.3, "min_samples_leaf": 2}),
        ("ExtraTrees", 2, {}),
        ("ExtraTrees", 0, {"n_estimators": 1, "max_depth": 30}),
        ("DecisionTree", 2, {}),
        ("GradientBoosting", 0, {}),
        ("GradientBoosting", 0, {"max_leaf_nodes": 25, "max_depth": None, "min_samples_leaf": 3, "gamma": 2.0}),
        ("GradientBoosting", 3, {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.5}),
        ("GradientBoosting", 0, {"monotonic_cst": {5: 1, 300: -1}, "reg_alpha": 1.0, "interaction_cst": "pairwise"}),
        ("GradientBoosting", 2, {"min_samples_leaf": 5, "min_child_weight": 0.0, "max_bins": 20}),
    ],
    ids=str,
)
def test_sparse_bins_give_the_trees_of_dense_ones(family, n_classes, parameters, omits_missing):
    X, y = sparse_counts(n_classes=n_classes, has_missing=not omits_missing)
    dense = np.where(X.toarray() == 0, np.nan, X.toarray()) if omits_missing else X.toarray()
    with dense_engines():
        expected = learner(family, n_classes, **parameters).fit(dense, y)
    X = pd.DataFrame(dense).astype(pd.SparseDtype(np.float32, np.nan)) if omits_missing else X
    for table in X, dense:
        assert_alike(learner(family, n_classes, **parameters).fit(table, y), expected)
    assert np.array_equal(expected.apply(X), expected.apply(dense))
    assert np.array_equal(expected.predict(X), expected.predict(dense))


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "GradientBoosting"])
def test_few_mostly_constant_columns(family):
    X, y = sparse_counts(20_000, n_features=130)
    dense = X.toarray()[:, 10:] + np.float32(2.5)
    ours = learner(family, 2, n_estimators=2, n_jobs=2).fit(dense, y)
    assert same_trees(ours, learner(family, 2, n_estimators=2, n_jobs=1).fit(dense, y))
    with dense_engines():
        assert_alike(ours, learner(family, 2, n_estimators=2).fit(dense, y))


@pytest.mark.parametrize("max_bins", [255, 7, None])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_every_way_of_binning_gives_the_dense_bins(max_bins, is_sampled, monkeypatch):
    for module in (binning, sparse_binning) * is_sampled:
        monkeypatch.setattr(module, "SAMPLE_ROWS", 400)
    X, _ = sparse_counts()
    X.data[::50] = 0
    expected = fasttree.BinnedDataset(X.toarray(), max_bins=max_bins)._binned
    frame = pd.DataFrame(X.toarray())
    frame = frame.astype(dict.fromkeys(range(3, X.shape[1]), pd.SparseDtype(np.float32, 0)))
    datasets = [fasttree.BinnedDataset(table, max_bins=max_bins) for table in (X, X.tocsc(), X.tocoo(), frame)]
    if max_bins:
        datasets.append(fasttree.BinnedDataset.from_chunks([X[:700], X[700:750].toarray(), X[750:]], max_bins=max_bins))
    for dataset in [*datasets, pickle.loads(pickle.dumps(datasets[0]))]:
        assert isinstance(dataset._binned.matrix, SparseMatrix)
        found = dataset._binned.dense()
        assert np.array_equal(found.matrix, expected.matrix)
        for name in "n_bins", "has_missing", "is_lossy":
            assert np.array_equal(found.features[name], expected.features[name])
        for j in range(0, X.shape[1], 7):
            own = [
                slice(x.features["first"][j], x.features["first"][j] + x.features["n_bins"][j])
                for x in (found, expected)
            ]
            assert np.array_equal(found.values[own[0]], expected.values[own[1]])
            assert np.array_equal(found.edges[own[0]], expected.edges[own[1]])


def test_sparse_bytes_and_categories_beside_sparse_columns():
    X, y = sparse_counts(has_missing=False)
    counts = sparse.csr_matrix(np.abs(3 * X.toarray()).astype(np.uint8))
    assert same_trees(*(learner("GradientBoosting", 2).fit(table, y) for table in (counts, counts.toarray())))
    frame = (
        pd.DataFrame(X.toarray())
        .rename(columns=str)
        .assign(kind=np.array(list("abcdef"))[(y + np.arange(len(y))) % 5 + y])
    )
    thin = frame.astype(dict.fromkeys(frame.columns[3:-1], pd.SparseDtype(np.float32, 0)))
    with dense_engines():
        expected = learner("GradientBoosting", 2).fit(frame, y)
    assert same_trees(learner("GradientBoosting", 2).fit(thin, y), expected) and expected.feature_importances_[-1] > 0
    assert np.array_equal(outputs(expected, thin), outputs(expected, frame))


def test_everything_else_takes_sparse_rows():
    (X, y), (X_val, y_val) = sparse_counts(), sparse_counts(seed=1)
    weights = 1.0 * (np.arange(len(y)) % 9 > 0)
    forests = [learner("RandomForest", 2, n_estimators=25, oob_score=True).fit(x, y, weights) for x in (X, X.toarray())]
    assert forests[0].oob_score_ == forests[1].oob_score_
    assert np.array_equal(
        outputs(forests[0], fasttree.BinnedDataset(X)[::2]),
        outputs(forests[0], fasttree.BinnedDataset(X.toarray())[::2]),
    )
    voter = forests[0].set_params(voting="hard")
    assert np.array_equal(outputs(voter, X_val), outputs(voter, X_val.toarray()))
    boosters = [
        learner("GradientBoosting", 2, early_stopping_rounds=2).fit(form(X), y, X_val=form(X_val), y_val=y_val)
        for form in (sparse.csc_array, sparse.csr_matrix.toarray)
    ]
    assert np.array_equal(boosters[0].validation_loss_, boosters[1].validation_loss_)
    expected = boosters[0].shap_values(X_val[:50].toarray())
    assert boosters[0].shap_values(X_val[:50]) == pytest.approx(expected)
    assert boosters[0].shap_values(X_val[:50], sparse=True).toarray() == pytest.approx(expected)


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_a_million_columns_cost_only_their_stored_cells(family):
    X, y = sparse_counts(2000, has_missing=False)
    learner(family, 2).fit(X, y).predict(X)  # Compiling takes memory too.
    wide = sparse.csr_matrix((X.data, X.indices * 800, X.indptr), (len(y), 2**20))
    tracemalloc.start()
    score = learner(family, 2, n_estimators=3).fit(wide, y).score(wide, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6 and score > 0.6


def test_a_matrix_is_checked_and_left_as_it_is():
    X, y = sparse_counts(has_missing=False)
    halves = sparse.csr_matrix((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape)
    assert (
        same_trees(*(learner("GradientBoosting", 2).fit(table, y) for table in (X, halves))) and halves.nnz == 2 * X.nnz
    )
    X.indices[5] = X.shape[1]
    with pytest.raises(ValueError, match="no valid sparse matrix"):
        learner("GradientBoosting", 2).fit(X, y)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "GradientBoosting"])
def test_any_small_table_gives_the_dense_trees(family, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([1, 2, 17, 300])), int(rng.choice([1, 9, 70, 1100]))
    values = rng.choice([-np.inf, -1.0, 0.5, 1.0, 1e30, np.nan, *rng.normal(size=rng.choice([0, 300]))], shape)
    dense = np.where(rng.random(shape) < rng.choice([0, 0.02, 0.05]), values, 0).astype(np.float32)
    dense[:, -1] = dense[:, -1] if seed % 3 else values[:, -1]
    y, model = rng.integers(0, 2, len(dense)), learner(family, 2, max_bins=int(rng.choice([2, 9, 255])))
    options = {
        "max_depth": [None, 2],
        "max_features": [1, "sqrt", None],
        "min_child_weight": [0.0, 0.4],
        "subsample": [1.0, 0.6],
    }
    options |= {
        "colsample_bytree": [1.0, 0.5],
        "reg_lambda": [0.0, 1.0],
        "sampling_method": ["uniform", "gradient_based"],
    }
    model.set_params(**{name: x[rng.integers(len(x))] for name, x in options.items() if name in model.get_params()})
    y[0], y[-1] = 0, len(y) > 1
    expected = outputs(model.fit(dense, y), dense)
    monkeypatch.setattr(layouts, "FEWEST_SPARSE_CELLS", 0)
    monkeypatch.setattr(predictor, "FEWEST_CELLS", 0)
    for table in sparse.csr_matrix(dense), dense:
        assert outputs(model.fit(table, y), table) == pytest.approx(expected, abs=1e-9)
