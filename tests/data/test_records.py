"""Dicts in place of tables, against the same rows as a DataFrame."""

import datetime
import json
import warnings

import lightgbm
import numpy as np
import pandas as pd
import pytest
from conftest import seeds
from tables import VARIETY, VARIETY_IDS, fitted, labelled, learner, mixed, numeric, outputs

import fasttree


def check(model, X, records):
    expected = outputs(model, X)
    assert np.allclose(outputs(model, records), expected, rtol=1e-12)
    answer = model.predict_proba if hasattr(model, "classes_") else model.predict
    assert np.allclose(np.reshape([answer(record) for record in records], expected.shape), expected, rtol=1e-12)


@pytest.mark.parametrize(("family", "n_classes", "parameters"), VARIETY, ids=VARIETY_IDS)
def test_records_predict_as_their_table_does(family, n_classes, parameters):
    model, X = fitted(family, n_classes, parameters)
    records = json.loads(X.iloc[:, ::-1].assign(id=7, extra=[[{}]] * len(X)).to_json(orient="records"))
    check(model, X, records)
    assert model.predict(X.iloc[3]) == pytest.approx(model.predict(X)[3:4])
    assert np.array_equal(model.predict(X.assign(id=7).to_dict("list")), model.predict(X))


@seeds(2)
@pytest.mark.parametrize("zone", [None, "Australia/Lord_Howe"])
def test_dates_and_text_in_records_need_no_full_reading(zone, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    when = pd.Series(pd.to_datetime(rng.integers(-1e9, 2e9, 400), unit="s", utc=bool(zone)))
    texts = [" ".join(rng.choice(["good", "bad", "stale", "fresh", "tea", "bread"], 6)) for _ in range(400)]
    X = pd.DataFrame(
        {"when": when.dt.tz_convert(zone) if zone else when, "text": texts, "k": rng.choice([*"abc"], 400)}
    )
    X = X.mask(rng.random(X.shape) < 0.1)
    model = learner("RandomForest", 0, derived_features="auto", max_features=1).fit(X, rng.normal(size=400))
    X.loc[::9, "k"] = "new"
    records = X.astype(object).where(X.notna(), None).to_dict("records")
    as_text = [record | {"when": record["when"] and record["when"].isoformat()} for record in records]
    check(model, X, records)
    check(model, X, as_text)
    monkeypatch.setattr("fasttree.estimators.base.encode_rows", None)
    assert all(model.predict(record).shape == (1,) for record in records + as_text)


def test_other_names_and_models():
    X, y, _ = mixed()
    X = X.rename(columns={"a": "a b"}).astype({"colour": "category", "size": "category"})
    imported = fasttree.from_model(lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y))
    check(imported, X, X.to_dict("records"))
    years = X.set_axis(range(2020, 2025), axis=1)
    check(learner("DecisionTree", 2).fit(years, y), years, years.iloc[:, ::-1].to_dict("records"))
    X.loc[::9, "size"] = None
    forest = fasttree.IsolationForest(10, random_state=0).fit(X)
    new = X[:1].astype({"size": object}).assign(size="XXL")
    assert forest.score_samples(new.to_dict("records")[0]) == pytest.approx(forest.score_samples(new))


def test_a_wrong_record_is_named():
    X, y, _ = mixed()
    model = learner("GradientBoosting", 2).fit(X.assign(day=pd.Timestamp(0)), y)
    record = X.iloc[0].to_dict() | {"day": datetime.date(2020, 1, 1)}
    for records, words in [
        ([record, {"A": 1}], r"record 1 lacks the key\(s\) \['a'"),
        ([record, 3], "record 1 is a int"),
        (record | {"a": "n/a"}, "column 'a' was numeric in fit"),
        (record | {"a": 10**400}, "column 'a' has a number that is too large"),
        ([], "no rows"),
        (record | {"colour": 3}, "column 'colour' had text"),
        (record | {"day": "today"}, "column 'day' held dates"),
        (record | {"day": "2020-01-01T00:00Z"}, "time zone"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.predict(records)
    with pytest.raises(ValueError, match="named columns"):
        learner("DecisionTree", 2).fit(*numeric()).predict(dict.fromkeys("abcdef", 1))


def test_mostly_unknown_categories_are_warned_of_but_new_identifiers_are_not():
    X, y, _ = mixed()
    model = learner("GradientBoosting", 2).fit(X.assign(id=[f"id{k}" for k in range(300)]), y)
    new = X.assign(id=[f"new{k}" for k in range(300)])
    with pytest.warns(UserWarning, match=r"'size' has unknown categories in 6\d% of its values, such as '[ms]'"):
        model.predict(new.replace({"size": {"S": "s", "M": "m"}}))
    with warnings.catch_warnings(action="error"):
        model.predict(new.replace({"size": {"S": "s"}}))


@pytest.mark.parametrize(
    ("family", "n_classes"), [("GradientBoosting", 0), ("GradientBoosting", 3), ("RandomForest", 2)]
)
@pytest.mark.parametrize("n_labels", [20, 600])
def test_a_large_model_gives_the_same_bits_once_it_is_packed(family, n_classes, n_labels):
    (X, y), new = labelled(1000, n_classes, n_labels), labelled(300, 0, n_labels + 5, seed=1)[0]
    X["code"], new["code"] = np.arange(1000) % 7 * 10, np.arange(300) % 8 * 10
    model = learner(family, n_classes, n_estimators=400, categorical_features=["code"]).fit(X, y)
    answer = model.predict_proba if n_classes else model.predict
    first, *_, last = (np.concatenate([*map(answer, new.to_dict("records"))]) for _ in range(3))
    assert model._model.pinned._add_packed and model._model.pinned.calls_to_pack < -300
    assert np.array_equal(first, last) and np.allclose(last, answer(new), rtol=1e-12)
