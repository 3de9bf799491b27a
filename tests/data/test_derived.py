"""Dates, free text, long orders, identifiers and sparse categories."""

import datetime
import pickle
import tracemalloc

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import seeds
from scipy import sparse
from sklearn.metrics import roc_auc_score
from tables import learner, outputs

import fasttree
from fasttree import (
    AutoBoostRegressor,
    BinnedDataset,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    embed,
)
from fasttree.cli.main import main
from fasttree.data.frames import read_frame
from fasttree.data.words import is_free_text, words_of

TEXT = "the a bread tea was very quite today again shop box price good old new from with and"
FILLERS = TEXT.split()
KINDS = ["DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting"]


def shop(n_rows=1500, seed=0, zone=None):
    """Sundays add 4, afternoons 2, and the word "stale" takes 3 away."""
    rng = np.random.default_rng(seed)
    day = pd.to_datetime(1_380_000_000 + rng.integers(0, 60_000_000, n_rows), unit="s", utc=bool(zone))
    day = day.tz_convert(zone) if zone else day
    is_stale = rng.random(n_rows) < 0.3
    review = [" ".join(rng.permutation([*rng.choice(FILLERS, 6), "Stale!" if x else "fresh"])) for x in is_stale]
    review = [text.replace("fresh", str(rng.choice(["fresh", "fine", "warm"]))) for text in review]
    X = pd.DataFrame({"x": rng.normal(size=n_rows), "day": day, "review": review})
    y = np.asarray(4 * (day.day_of_week == 6) + 2 * (day.hour >= 12) - 3.0 * is_stale)
    return X.assign(town=rng.choice([*"abc"], n_rows)), y


def booster(**parameters):
    return GradientBoostingRegressor(60, derived_features="auto", random_state=0, **parameters)


@pytest.mark.parametrize("kind", [*KINDS, "AutoBoost"])
def test_each_learner_finds_the_weekday_the_hour_and_the_word(kind, tmp_path):
    (X, y), (new, truth) = shop(), shop(300, 1)
    model = learner(kind, 0, **{} if kind == "AutoBoost" else {"derived_features": "auto"})
    model.set_params(**{"n_estimators": 60} if hasattr(model, "n_estimators") else {}).fit(X, y)
    assert model.score(new, truth) > 0.95 and model.n_features_in_ == 4 and model.categories_[2] is None
    assert model.set_params(derived_features=None).feature_importances_[1:3].sum() > 0.95
    model.save(tmp_path / "model")
    for twin in fasttree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.compact():
        assert np.array_equal(twin.predict(new[new.columns[::-1]]), model.predict(new))
    assert np.allclose([model.predict(new[k : k + 1])[0] for k in range(20)], model.predict(new)[:20])
    assert model.fit(X, y).score(new, truth) < 0.3


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Australia/Lord_Howe", "+05:30"])
@pytest.mark.parametrize("form", [lambda X: X, pa.Table.from_pandas, lambda X: X.astype({"day": object})])
def test_the_parts_of_a_date_are_those_of_pandas(zone, form):
    X, y = shop(4000, zone=zone)
    X = X[["day"]].mask(X[["x"]].to_numpy() > 2) - pd.Timedelta(days=44 * 365 * (zone is None))
    rows, day = embed.encode(booster().set_params(n_estimators=1).fit(form(X), y), form(X)), X.day.dt
    expected = [day.day_of_week, day.day, day.day_of_year, day.month, 3600.0 * day.hour + 60 * day.minute + day.second]
    assert np.array_equal(rows[:, 1:], np.column_stack(expected), equal_nan=True)


def test_an_instant_predicts_alike_in_any_zone_and_naive_times_are_refused():
    X, y = shop(zone="Asia/Tokyo")
    model, naive = booster().fit(X, y), X.assign(day=X.day.dt.tz_localize(None))
    in_utc = X.assign(day=X.day.dt.tz_convert("UTC"))
    assert np.array_equal(model.predict(pl.from_pandas(in_utc)), model.predict(X))
    assert np.allclose(model.predict(in_utc[:1]), model.predict(X)[:1])
    for fitted, rows in (model, naive), (model, naive[:1]), (RandomForestRegressor(2).fit(naive, y), X):
        with pytest.raises(ValueError, match=r"'day' has .* zone"):
            fitted.predict(rows)
    with pytest.raises(ValueError, match="with and without a time zone"):
        model.fit(pd.DataFrame({"day": np.array([X.day[0], naive.day[1]], object)}), [0, 1])
    with pytest.raises(ValueError, match="no time zone after"):
        BinnedDataset.from_chunks([X, naive])


@pytest.mark.parametrize("kind", [*KINDS, "C45"])
def test_times_of_day_periods_and_long_orders_are_cut_by_their_order(kind, tmp_path):
    numbers = np.random.default_rng(0).permutation(1440)
    names = [f"L{k}" for k in range(1440)]
    columns = [
        pd.Series([datetime.time(k // 60, k % 60) for k in numbers]),
        pd.period_range("1900-01", periods=1440, freq="M")[numbers],
        pd.Categorical.from_codes(numbers, names, ordered=True),
    ]
    enum = pl.DataFrame({"x": pl.Series(np.array(names)[numbers], dtype=pl.Enum(names))})
    for X in *(pd.DataFrame({"x": column}) for column in columns), enum:
        learner(kind, 2).fit(X[:400], numbers[:400] >= 720).save(tmp_path / "model")
        assert fasttree.load(tmp_path / "model").score(X[400:], numbers[400:] >= 720) > 0.98
    tree = DecisionTreeRegressor(max_depth=1, monotonic_cst={"x": 1}).fit(enum, numbers >= 720)
    assert "x <= L719" in fasttree.export_text(tree) and tree.categories_ == [names]
    assert BinnedDataset.from_chunks([enum[:700], enum[700:]])._schema.levels == {0: names}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't BUY, it's 5 days old", {"don't", "buy", "it's", "5", "days", "old"}),
        ("Don’t: GRÜN 👍", {"don't", "grün", "👍"}),
        ("很好吃ok", {"很", "好", "吃", "很好", "好吃", "ok"}),
        ("बहुत अच्छा।", {"बहुत", "अच्छा"}),
    ],
)
def test_words(text, words):
    assert words_of(text) == words


def test_text_is_told_from_labels():
    rng = np.random.default_rng(0)
    chinese = ["".join(rng.choice([*"面包很好吃不新鲜服务快"], 12)) for _ in range(100)]
    assert is_free_text(dict.fromkeys(shop(100)[0].review, 1)) and is_free_text(dict.fromkeys(chinese, 1))
    assert not is_free_text({f"B-737-{k}": 1 for k in range(500)})
    assert not is_free_text({f"New Town{k}": 9 for k in range(500)})
    assert not is_free_text({f"I agree with statement {k}": 90 for k in range(12)})


def test_the_user_can_name_the_columns_and_a_monotone_one_gets_nothing():
    X, y = shop()
    widths = [
        embed.encode(booster().set_params(n_estimators=1, **choice).fit(X, y), X).shape[1]
        for choice in ({"derived_features": ["day"]}, {"categorical_features": ["review"]}, {"derived_features": [3]})
    ]
    assert widths == [9, 9, 7]
    model = booster(monotonic_cst={"day": 1}).fit(X, y)
    assert (model.predict(X.assign(day=X.day + pd.Timedelta(hours=30))) >= model.predict(X) - 1e-9).all()
    with pytest.raises(ValueError, match="'x', which holds neither dates nor text"):
        booster().set_params(derived_features=["x"]).fit(X, y)
    with pytest.raises(ValueError, match="already has features derived"):
        booster(monotonic_cst={"day": 1}).fit(BinnedDataset(X, derived_features="auto"), y)


def test_words_belong_to_their_columns_interactions():
    X, y = shop()
    pairs = booster(interaction_cst=[["review"], ["x", "day", "town"]]).fit(X, y * X.x).shap_interaction_values(X[:20])
    assert np.allclose(pairs[:, 2, :2], 0) and pairs[:, 0, 1].any()


def test_words_do_not_leak_the_target_into_validation():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"text": [" ".join(map(str, rng.integers(0, 3000, 30))) for _ in range(600)]})
    y = rng.normal(size=600)
    assert AutoBoostRegressor(effort="low", random_state=0).fit(X, y).best_score_ > 0.95 * y.std()


@pytest.mark.parametrize("kind", KINDS)
def test_explanations_speak_of_the_users_columns(kind):
    X, y = shop(400)
    X.loc[1, ["day", "review"]] = None
    model, rows = learner(kind, 0, derived_features="auto").fit(X, y), X[:8]
    values, pairs = model.shap_values(rows), model.shap_interaction_values(rows)
    assert values.shape == (8, 4) and np.allclose(values.sum(axis=1) + model.expected_value_, model.predict(rows))
    assert np.allclose(pairs.sum(axis=2), values) and np.allclose(
        model.shap_values(rows, sparse=True).toarray(), values
    )
    against = model.shap_values(rows, background=X[:30]).sum(axis=1)
    assert np.allclose(against + model.predict(X[:30]).mean(), model.predict(rows))
    shown = model.explain(rows).display_data
    assert shown[0, 1] == f"{X.day[0]}, a {X.day[0].day_name()}" and shown[0, 2] == X.review[0]
    assert [*shown[1, 1:3]] == ["missing"] * 2


def test_rules_and_out_of_bag_importances():
    X, y = shop()
    tree = DecisionTreeRegressor(max_depth=3, derived_features="auto").fit(X, y)
    text, rules = fasttree.export_text(tree), fasttree.export_rules(tree)
    for test in "day is a Sunday", "day is not a Sunday", 'review contains "stale"', "time of day of day <= 11:5":
        assert test in text or (test.endswith("11:5") and "time of day of day <= 12:0" in text)
    assert np.allclose(rules.predict(X), tree.predict(X))
    table = fasttree.explain_split(tree, X, y)
    assert [line["split"] for line in table[1:3]] == ["day is not a Sunday", 'review lacks "stale"']
    falls = RandomForestRegressor(20, derived_features="auto").fit(X, y).oob_permutation_importance(X, y)
    assert falls.importances_mean[1:3].min() > 0.4 > 0.01 > np.abs(falls.importances_mean[[0, 3]]).max()


@pytest.mark.parametrize("derived", [None, "auto"])
def test_the_exports_take_the_encoded_rows(derived):
    X, y = shop()
    X = X.assign(day=X.day.dt.normalize(), town=pd.Categorical(X.town.map({"a": 30, "b": 10, "c": 20})))
    X = X if derived else X.drop(columns="review")
    model = booster().set_params(derived_features=derived).fit(X, y + (X.town == 20))
    rows, expected = embed.encode(model, X), model.predict(X)
    assert np.allclose(fasttree.to_lightgbm(model).predict(rows), expected)
    assert np.allclose(fasttree.to_xgboost(model).inplace_predict(rows), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(fasttree.to_onnx(model).SerializeToString())
    assert np.allclose(session.run(["values"], {"X": rows})[0][:, 0], expected)
    embed.predict_row(embed.arrays(model), rows[5], out := np.empty(1))
    assert np.allclose(out, expected[5])


def test_folders_cv_and_the_command_line(tmp_path, capsys):
    X, y = shop()
    expected = booster().fit(X, y).predict(X)
    for k in range(3):
        X.assign(y=y)[500 * k : 500 * k + 500].to_parquet(tmp_path / f"{k}.parquet")
    BinnedDataset.from_parquet(tmp_path, target="y", derived_features="auto").save(tmp_path / "bins")
    bins = BinnedDataset.load(tmp_path / "bins")
    assert bins.shape == X.shape and np.allclose(booster().fit(bins).predict(X), expected)
    with pytest.warns(UserWarning, match="nothing derived"):
        booster().fit(BinnedDataset(X), y)
    assert fasttree.cv(booster(eval_metric="rmse"), X, y)["test-rmse-mean"][-1] < 0.3
    X.assign(y=y + 0.5).to_csv(data := str(tmp_path / "a.csv"), index=False)
    main(["fit", data, "--target", "y", "--model", "auto", "--set", "effort=low", "-o", saved := str(tmp_path / "m")])
    assert "day, review" in capsys.readouterr().out and fasttree.load(saved).score(X, y + 0.5) > 0.95
    main(["predict", saved, data, "-o", str(tmp_path / "p.csv")])
    assert np.allclose(pd.read_csv(tmp_path / "p.csv").iloc[:, -1], fasttree.load(saved).predict(X))


@seeds(2)
@pytest.mark.parametrize("n_ids", [150, 700, 10**6])
@pytest.mark.parametrize(
    "options", [{"max_depth": 3}, {"max_depth": 3, "max_bins": 255}, {"pruning": "error_based"}, {"ccp_alpha": 0.005}]
)
def test_identifiers_do_not_ruin_a_tree(options, n_ids, seed, tmp_path):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=2000), "id": rng.integers(0, n_ids, 2000).astype(str)})
    y = 3 * X.x + rng.normal(size=2000) > 0
    DecisionTreeClassifier(**options).fit(X[:1000], y[:1000]).save(tmp_path / "model")
    without = DecisionTreeClassifier(**options).fit(X[["x"]][:1000], y[:1000]).predict_proba(X[["x"]][1000:])
    found = outputs(fasttree.load(tmp_path / "model"), X[1000:])
    assert roc_auc_score(y[1000:], found[:, 1]) > roc_auc_score(y[1000:], without[:, 1]) - 0.05


@pytest.mark.parametrize("pruning", [None, "reduced_error", "cost_complexity"])
def test_a_tree_still_learns_from_many_categories(pruning):
    rng = np.random.default_rng(0)
    codes = np.append(rng.integers(0, 300, 5000), rng.integers(0, 5, 1000))
    X, y = pd.DataFrame({"shop": codes.astype(str)}), codes % 2 + 0.1 * rng.normal(size=6000)
    tree = DecisionTreeRegressor(max_depth=3, pruning=pruning).fit(X[::2], y[::2])
    assert tree.score(X[1::2], y[1::2]) > 0.9
    assert np.allclose(fasttree.export_rules(tree).predict(X), tree.predict(X))


@pytest.mark.parametrize("shape", [(500, 6), (3000, 400)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_sparse_matrix_may_have_categories(kind, shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.03)
    X[:, 1], X[:, 4] = rng.choice([-2, 0, 0, 0, 5, 9, np.nan], shape[0]), rng.integers(1, 300, shape[0])
    y = np.isin(X[:, 1], [-2, 9]) + X[:, 4] % 2 + X[:, 0]
    dense, matrix = (learner(kind, 0, categorical_features=[1, 4]).fit(x, y) for x in (X, sparse.csc_matrix(X)))
    X[:50, 4] = 0
    assert matrix.categories_[1] == [-2, 0, 5, 9]
    assert np.allclose(matrix.predict(sparse.csr_array(X)), dense.predict(X))


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dates_as_classes_match_in_any_unit(unit):
    X = np.arange(90)[:, None] % 3
    y = np.datetime64("2024-03-01", "ns") + X[:, 0].astype("m8[D]")
    assert DecisionTreeClassifier().fit(X, y).score(X, y.astype(f"M8[{unit}]")) == 1


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
def test_dates_with_offsets_keep_their_own_clock(zone, tmp_path):
    days = pd.date_range("2023-01-01", periods=3000, freq="3h", tz=zone)
    X, y = pd.DataFrame({"day": [datetime.datetime.fromisoformat(str(x)) for x in days]}), (days.day_of_week == 6) * 1.5
    assert DecisionTreeRegressor(max_depth=1, derived_features="auto").fit(X, y).score(X, y) == 1
    X.assign(y=y).to_csv(data := tmp_path / "a.csv", index=False)
    settings = ["--model", "cart", "--set", "max_depth=1", "--set", "derived_features=auto"]
    main(["fit", str(data), "--target", "y", *settings, "-o", str(tmp_path / "m")])
    assert fasttree.load(tmp_path / "m").score(X, y) == 1


def test_zoned_times_of_day_are_not_mixed_with_naive_ones():
    tree = DecisionTreeRegressor().fit([[datetime.time(k)] for k in range(24)], range(24))
    with pytest.raises(ValueError, match="time zone"):
        tree.predict([[datetime.time(3, tzinfo=datetime.UTC)]])


def test_the_last_nanosecond_of_a_day_is_of_that_day():
    X = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=50, unit="ns") - pd.Timedelta(1, "ns")})
    assert np.array_equal(embed.encode(booster().fit(X, range(50)), X)[:, 1], X.day.dt.day_of_week)


def test_a_list_of_rows_takes_memory_by_its_texts():
    tracemalloc.start()
    read_frame([["stale " * 10_000]] + [["fresh"]] * 2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
