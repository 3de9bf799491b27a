import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from tables import learner, mixed, numeric, same_trees

import fasttree
from fasttree import BinnedDataset


def forest(**parameters):
    return learner("RandomForest", 2, **parameters)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda X, dtype=dtype: X.astype(dtype) for dtype in ("f2", "f4", ">f8", "i1", "u2", "i8", "g", "O")),
        np.asfortranarray,
        np.ndarray.tolist,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.broadcast_to(X, X.shape),
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_matrix,
        pd.DataFrame,
    ],
)
def test_every_form_of_a_matrix_gives_the_same_model(convert):
    X, y = numeric(300)
    X = np.clip(X * 9, 0, None).round().astype(np.float64)
    expected, model = forest().fit(X, y), forest().fit(convert(X), y)
    assert same_trees(model, expected) and np.array_equal(model.predict_proba(convert(X)), expected.predict_proba(X))


def test_pandas_polars_and_arrow_give_the_same_model():
    X, y, _ = mixed()
    X["flag"] = pd.array([True, None, False] * 100, "boolean")
    X["count"] = pd.array([1, 2, None, 7] * 75, "Int64")
    X["day"] = pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(X.c.where(X.a > -1) * 10, "D").dt.round(
        "s"
    )
    X["date"] = [datetime.date(2020, 1, 1 + i % 9) for i in range(300)]
    X["size"] = X["size"].astype("category")
    forms = [
        X,
        pa.Table.from_pandas(X),
        pl.from_pandas(X),
        pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
    ]
    models = [forest().fit(form, y) for form in forms]
    assert all(same_trees(model, models[0]) for model in models) and models[0].feature_importances_.all()
    assert all(np.array_equal(models[0].predict_proba(form), models[0].predict_proba(X)) for form in forms)
    assert [labels is not None for labels in models[0].categories_] == [0, 1, 0, 1, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "labels", [["是", "否"], [True, False], [-5, 10**12], [b"a", b"b"], [datetime.date(2020, 1, d) for d in (1, 2)]]
)
def test_labels_come_back_as_given_also_from_a_file(labels, tmp_path):
    X, y = numeric()
    y = [labels[k] for k in y]
    forest(bootstrap=False).fit(X, y).save(tmp_path / "model")
    assert fasttree.load(tmp_path / "model").predict(X).tolist() == y


X, Y = numeric(20)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest", "GradientBoosting"])
@pytest.mark.parametrize(
    ("arguments", "parameters", "words"),
    [
        ((X[:, 0], Y), {}, "2D table"),
        ((X[:0], Y[:0]), {}, "no rows"),
        ((X, Y[:-1]), {}, "X has 20 rows but y has 19"),
        (([[1, 2], [3]], [0, 1]), {}, "differ in length"),
        ((X, np.where(np.arange(20) == 3, np.nan, Y)), {}, "NaN, first in row 3"),
        ((X, Y + 0.5), {}, "continuous"),
        ((X, Y, -np.arange(20)), {}, "sample_weight must not be negative.* row 1"),
        ((X, Y, np.zeros(20)), {}, "zero in every row"),
        ((pd.DataFrame({"age": [1, "n/a"]}), [0, 1]), {}, "'age' mixes numbers with text, first in row 1: 'n/a'"),
        ((pd.DataFrame([[1, 2]], columns=["a", "a"]), [0]), {}, "several columns named 'a'"),
        ((X, Y), {"max_depth": 0}, "max_depth must be an int of at least 1 or None, but is 0"),
        ((X, Y), {"max_bins": 1024}, "max_bins"),
        ((X, Y), {"n_jobs": 0}, "n_jobs"),
        ((X, Y), {"categorical_features": ["age"]}, "categorical_features names 'age'"),
        ((X, Y), {"class_weight": {7: 1}}, "class_weight names 7"),
        ((X, Y), {"monotonic_cst": [1]}, "monotonic_cst has 1 entries"),
        ((np.broadcast_to(0.0, (2**31, 1)), Y), {}, "the limit is 2,147,483,647"),
    ],
)
def test_bad_input_is_named_and_leaves_the_earlier_model(family, arguments, parameters, words):
    model = learner(family, 2).fit(X, Y)
    before = model._model
    with pytest.raises(ValueError, match=words):
        model.set_params(**parameters).fit(*arguments)
    assert model._model is before


def test_changed_columns_and_unfitted_models_are_named():
    table, y, _ = mixed()
    with pytest.raises(fasttree.NotFittedError, match="call fit first"):
        forest().predict(table)
    model = forest().fit(table, y)
    with pytest.raises(ValueError, match="'a' was numeric in fit but holds text now, first in row 17: 'n/a'"):
        model.predict(table.assign(a=table.a.astype(object).mask(table.index == 17, "n/a")))
    with pytest.raises(ValueError, match="'size' had text such as 'L'"):
        model.predict(table.assign(size=1))
    with pytest.raises(ValueError, match="X has 4 features, but RandomForestClassifier is expecting 5"):
        model.predict(np.zeros((1, 4)))


def test_a_binned_tree_pools_rare_categories_and_no_others():
    labels = np.array([f"common{i}" for i in range(254)] * 3 + [f"rare{i}" for i in range(100)])
    y = np.random.default_rng(0).integers(0, 2, 354)[np.unique(labels, return_inverse=True)[1]]
    X = pd.DataFrame({"id": labels})
    found = fasttree.DecisionTreeClassifier(max_bins=255, cat_encoding="sets").fit(X, y).predict_proba(X)[:, 1]
    assert np.array_equal(found[:-100], y[:-100]) and found[-100:] == pytest.approx(y[-100:].mean())


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_chunks_and_datasets_give_the_model_of_the_whole_table(family, on_disk, tmp_path):
    table, y, _ = mixed(120_000)
    table["c"], table.loc[:999, "colour"], table.loc[77_777, "b"] = (
        np.random.default_rng(0).lognormal(size=len(y)),
        None,
        0.123,
    )
    chunks = [table[:1000], table[:0], table[1000:50_000], table[50_000:]]
    data = BinnedDataset.from_chunks(lambda: iter(chunks), path=tmp_path / "bins" if on_disk else None)
    expected = learner(family, 2, max_depth=6).fit(table, y)
    for dataset in data, BinnedDataset(table):
        assert same_trees(learner(family, 2, max_depth=6).fit(dataset, y), expected)
        assert np.array_equal(expected.predict_proba(dataset[::7]), expected.predict_proba(table[::7]))
    with pytest.raises(TypeError, match="several times"):
        BinnedDataset.from_chunks(iter(chunks))


def test_a_memory_mapped_table_is_never_copied_as_floats(tmp_path):
    import tracemalloc

    X, y = numeric(400_000, n_features=40)
    X.tofile(tmp_path / "X")
    mapped, model = (
        np.memmap(tmp_path / "X", np.float32, "r", shape=X.shape),
        learner("GradientBoosting", 2).fit(X[:9999], y[:9999]),
    )
    model.predict(X)
    tracemalloc.start()
    try:
        found, peak = model.fit(mapped, y).predict(mapped), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes and np.array_equal(found, model.fit(X, y).predict(X))


def test_cells_past_two_to_the_31st_are_addressed_rightly(tmp_path):
    X, y = numeric(600)
    X = np.clip(X * 30 + 120, 0, 255).astype(np.uint8)
    spread = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(600, 2**23))[:, : X.shape[1]]  # 5 GB, mostly holes
    spread[:] = X
    for family in "RandomForest", "GradientBoosting":
        model = learner(family, 2, n_estimators=200).fit(spread, y)
        assert same_trees(model, learner(family, 2, n_estimators=200).fit(X, y))
        assert np.array_equal(model.predict_proba(spread), model.predict_proba(X))
