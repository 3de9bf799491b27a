"""Labels and column names of every type, in every input library."""

import datetime
import decimal
import enum
import fractions
import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tables import learner, numeric, same_trees

import fasttree
from fasttree import BinnedDataset

K = np.arange(80) % 4
IDS = [2**60 + k for k in range(4)]


def booster(n_classes=0, **parameters):
    return learner("GradientBoosting", n_classes, **{"n_estimators": 20, "learning_rate": 0.5} | parameters)


LONG_LABELS = {
    "pandas Int64": lambda x: pd.DataFrame({"a": pd.array(x, "Int64")}),
    "pandas objects": lambda x: pd.DataFrame({"a": pd.Series(x, dtype=object)}),
    "pandas on Arrow": lambda x: pd.DataFrame({"a": pd.array(x, pd.ArrowDtype(pa.uint64()))}),
    "polars": lambda x: pl.DataFrame({"a": x}),
    "polars decimals": lambda x: pl.DataFrame({"a": x}).cast(pl.Decimal(30, 0)),
    "Arrow": lambda x: pa.table({"a": x}),
    "Arrow decimals": lambda x: pa.table({"a": pa.array(x, pa.decimal128(30))}),
    "lists": lambda x: [[np.nan if label is None else label] for label in x],
    "masked": lambda x: np.ma.masked_equal([[label or 0] for label in x], 0),
}


@pytest.mark.parametrize("form", LONG_LABELS)
def test_long_whole_labels_stay_apart(form):
    X = LONG_LABELS[form]([*IDS * 20, None])
    model = booster(categorical_features=[0]).fit(X, np.append(K * 10.0, 0))
    assert model.categories_ == [IDS]
    for convert in LONG_LABELS.values():
        assert model.predict(convert([*IDS, None]))[:4] == pytest.approx([0, 10, 20, 30], abs=0.5)


@pytest.mark.parametrize(
    "names", [[2023, 2024], [0, 1], [("a", 1), ("a", 2)], [0.5, 1.5], pd.date_range("2024", periods=2)], ids=str
)
def test_columns_of_any_name_are_matched_by_it(names, tmp_path):
    X = pd.DataFrame(dict(zip(names, [K, 0 * K], strict=True)))
    swapped, model = X.iloc[:, ::-1], booster().fit(X, K * 10.0)
    model.save(tmp_path / "model")
    for copy in model, fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(copy.predict(swapped), model.predict(X.to_numpy()))
    assert not hasattr(model, "feature_names_in_")
    assert same_trees(booster().fit(BinnedDataset.from_chunks([X[:40], swapped[40:]]), K * 10.0), model)
    with pytest.raises(ValueError, match="other columns"):
        model.predict(BinnedDataset(swapped))


@pytest.mark.parametrize("family", ["GradientBoosting", "DecisionTree"])
@pytest.mark.parametrize("before", [np.nan, None, pd.NaT, pd.Categorical([None] * 80, ["a"])], ids=type)
def test_a_wholly_missing_column_accepts_anything(family, before, tmp_path):
    X = pd.DataFrame({"x": K, "note": before})
    learner(family, 0).fit(X, K * 1.0).save(tmp_path / "model")
    model = fasttree.load(tmp_path / "model")
    for later in "late", 3.5, True, pd.Timestamp("2024"), [[1]] * 80, ["a", 1] * 40:
        assert np.array_equal(model.predict(X.assign(note=later)), model.predict(X))
    assert np.array_equal(model.predict(X.assign(x=before)), model.predict(X.assign(x=np.nan)))


def test_a_column_that_continued_training_fills_is_checked_again():
    X = pd.DataFrame({"x": 0 * K, "note": np.nan})
    model = booster(warm_start=True).fit(X, K * 1.0).set_params(n_estimators=40).fit(X.assign(note=K), K * 1.0)
    assert model.score(X.assign(note=K), K) > 0.99
    with pytest.raises(ValueError, match="'note' was numeric"):
        model.predict(X.assign(note="late"))


def in_runs(values):
    return pa.compute.run_end_encode(pa.array([values[-1], *values]))[1:]


def in_dictionary(values, kind=None):
    return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.uint8()), pa.array(values, kind))


WORDS, NUMBERS = ["a", "b", None, "c"] * 20, [0.5, 1.5, None, 2.5] * 20
ARROW_LAYOUTS = {
    "string view": (WORDS, pa.array(WORDS, pa.string_view())),
    "runs of text": (WORDS, in_runs(WORDS)),
    "runs of numbers": (NUMBERS, in_runs(NUMBERS)),
    "a dictionary with repeats and nulls": (WORDS, in_dictionary(WORDS)),
    "a dictionary of views": (WORDS, in_dictionary(WORDS, pa.string_view())),
    "dictionaries that differ": (
        WORDS,
        pa.chunked_array([in_dictionary(x, "str") for x in (WORDS[:1], [], WORDS[1:])]),
    ),
    "chunks of text": (WORDS, pa.chunked_array([["x", *WORDS[:2]], [], WORDS[2:]], pa.large_string())[1:]),
    "half floats": (NUMBERS, pa.array(np.array(NUMBERS, float).astype("f2"), from_pandas=True)),
    "decimals": (NUMBERS, pa.array([x and decimal.Decimal(x) for x in NUMBERS], pa.decimal256(40, 2))),
    "short decimals": (NUMBERS, pa.array([x and decimal.Decimal(x) for x in NUMBERS])),
    "a union": (NUMBERS, pa.UnionArray.from_sparse(pa.array([0] * 80, pa.int8()), [pa.array(NUMBERS)])),
    "binary view": (bytes_ := [x and x.encode() for x in WORDS], pa.array(bytes_, pa.binary_view())),
    "times": (times := [x and datetime.time(int(x)) for x in NUMBERS], pa.array(times, pa.time32("s"))),
    "dates": (days := [x and datetime.date(2020, 1, 1 + int(x)) for x in NUMBERS], pa.array(days, pa.date64())),
    "nulls": ([None] * 80, pa.nulls(80)),
}


@pytest.mark.parametrize("layout", ARROW_LAYOUTS)
def test_every_arrow_layout_gives_the_model_of_its_values(layout, tmp_path):
    values, array = ARROW_LAYOUTS[layout]
    expected = booster().fit(pd.DataFrame({"a": pd.Series(values, dtype=object)}), K * 1.0)
    booster().fit(pa.table({"a": array}), K * 1.0).save(tmp_path / "model")
    model = fasttree.load(tmp_path / "model")
    assert same_trees(model, expected) and model.categories_ == expected.categories_


class Colour(enum.Enum):
    RED, BLUE = 1, 2


@pytest.mark.parametrize(
    "labels",
    [
        list(Colour),
        [uuid.UUID(int=k) for k in (1, 2)],
        list(pd.period_range("2024-01", periods=2, freq="M")),
        list(pd.to_datetime([1, 2])),
        list(pd.to_timedelta([1, 2])),
        list(pd.interval_range(0, 2)),
        [fractions.Fraction(k, 3) for k in (1, 2)],
        [frozenset("a"), frozenset("b")],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_what_fits_also_saves_and_loads(labels, tmp_path):
    y = np.fromiter(labels * 40, object)
    X = pd.DataFrame({"a": pd.Categorical(y, pd.Index(labels, object))})
    booster(2, interaction_cst=[range(1)], class_weight={labels[0]: 2, labels[1]: 1}).fit(X, y).save(tmp_path / "model")
    assert fasttree.load(tmp_path / "model").predict(X).tolist() == y.tolist()


def test_what_could_not_be_saved_is_refused_before_the_fit():
    odd = np.array([object(), object()] * 40)
    with pytest.raises(ValueError, match="categories of column 'a' could not be saved"):
        booster().fit(pd.DataFrame({"a": odd}), K)
    with pytest.raises(ValueError, match="classes of y could not be saved"):
        booster(2).fit(K[:, None], odd)


@pytest.mark.parametrize("family", ["RandomForest", "GradientBoosting"])
def test_numpys_seed_governs_a_fit_without_one(family):
    def fit(seed):
        np.random.seed(seed)
        sampling = {"subsample": 0.5} if family == "GradientBoosting" else {}
        return learner(family, 2, random_state=None, **sampling).fit(*numeric())

    assert same_trees(fit(0), fit(0)) and not same_trees(fit(0), fit(1))


@pytest.mark.parametrize("damage", ["a byte", "cut short"])
def test_bins_on_disk_are_verified(damage, tmp_path):
    X, y = numeric(400_000)
    data = BinnedDataset.from_chunks([X], path=tmp_path / "bins")
    model, part = learner("GradientBoosting", 2).fit(data, y), data[-9:]
    with open(tmp_path / "bins", "r+b") as file:
        file.seek(X.size - 1)
        file.truncate(100) if damage == "cut short" else file.write(bytes([int(data._binned.matrix[-1, -1]) ^ 1]))
    for use in lambda: model.fit(data, y), lambda: model.predict(part), lambda: data[[-1]], lambda: pickle.dumps(data):
        with pytest.raises(ValueError, match=r"the bins in .*bins have"):
            use()
