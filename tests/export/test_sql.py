"""Queries from `to_sql`, run by the real databases, against the model's own predictions."""

import datetime
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import psycopg
import pytest
from conftest import require, seeds
from tables import VARIETY, VARIETY_IDS, fitted, labelled, learner, mixed, numeric

import fasttree

TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP", "m": "INTERVAL", "O": "TEXT"}


@pytest.fixture(scope="module")
def postgresql():
    """A server on a socket in a folder of its own. It refuses to run as root."""
    programs = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), *filter(None, [shutil.which("pg_ctl")])]
    require(programs, "needs PostgreSQL's pg_ctl")
    with tempfile.TemporaryDirectory() as folder:
        user = "nobody" if os.getuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [programs[0], "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        control("init", "-o", "-U tester -A trust -E UTF8 --no-locale --no-sync")
        control("start", "-o", f"-k {folder} -c listen_addresses= -c fsync=off", "-l", f"{folder}/log")
        try:
            yield {"host": folder, "user": "tester", "dbname": "postgres"}
        finally:
            control("stop", "-m", "immediate")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def cell(self, x):
        if x is None or x is pd.NaT or x is pd.NA:
            return None
        if isinstance(x, datetime.datetime | datetime.time) and self.dialect == "sqlite":
            return x.isoformat()
        return x.to_pydatetime() if isinstance(x, pd.Timestamp) else x.to_pytimedelta() if hasattr(x, "asm8") else x

    def load(self, X, table="new", **types):
        """A missing number is NaN in even rows, and NULL in odd ones."""
        types = {x: "TIMESTAMPTZ" if hasattr(X[x].dtype, "tz") else TYPES[X[x].dtype.kind] for x in X} | types
        self.connection.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        self.connection.execute(f"CREATE TABLE {quoted(table)} (id INTEGER, {columns})")
        rows = [
            [
                k,
                *(
                    None if x != x and (k % 2 or X[name].dtype.kind != "f") else x
                    for name, x in zip(X, map(self.cell, row), strict=True)
                ),
            ]
            for k, row in enumerate(X.astype(object).to_numpy().tolist())
        ]
        line = f"({', '.join(['%s' if self.dialect == 'postgresql' else '?'] * len(rows[0]))})"
        self.connection.execute(
            f"INSERT INTO {quoted(table)} VALUES {', '.join([line] * len(rows))}", [x for row in rows for x in row]
        )

    def score(self, model, table="new"):
        cursor = self.connection.execute(fasttree.to_sql(model, table, dialect=self.dialect))
        return pd.DataFrame(
            sorted(cursor.fetchall(), key=lambda row: row[0]), columns=[x[0] for x in cursor.description]
        )

    def check(self, model, X, table="new", **types):
        self.load(X, table, **types)
        found, expected = self.score(model, table), model.predict(X).reshape(len(X), -1)
        assert [*found.columns[: 1 + X.shape[1]]] == ["id", *X.columns] and found.id.tolist() == [*range(len(X))]
        predicted = found.iloc[:, -expected.shape[1] :].to_numpy()
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(predicted.astype(float), expected, rtol=1e-12, atol=1e-12 * abs(expected).max())
        else:
            assert predicted.tolist() == expected.tolist()
        if hasattr(model, "classes_") and expected.shape[1] == 1:
            shares = found.iloc[:, -1 - len(model.classes_) : -1].to_numpy(float)
            np.testing.assert_allclose(shares, model.predict_proba(X), atol=1e-12)
        return found


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request):
    if request.param == "postgresql":
        connection = psycopg.connect(**request.getfixturevalue("postgresql"), autocommit=True)
    else:
        connection = {"sqlite": sqlite3, "duckdb": duckdb}[request.param].connect(":memory:")
    if request.param != "sqlite":
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
    yield Database(request.param, connection)
    connection.close()


@pytest.mark.parametrize(("family", "n_classes", "parameters"), VARIETY, ids=VARIETY_IDS)
def test_every_way_to_route_and_combine(database, family, n_classes, parameters):
    found = database.check(*fitted(family, n_classes, parameters))
    assert [*found.columns[6:]] == [*(f"probability_{k}" for k in range(n_classes)), "prediction"]


def test_other_tasks_and_links(database):
    (X, y, _), new = mixed(400, 0), mixed(100, seed=1)[0].assign(size=["S", "XXL", None, "M"] * 25)
    both, events = np.column_stack([y, y**2]), pd.DataFrame({"event": y > -1, "time": np.exp(y)})
    X.loc[::9, "size"] = None
    for model, target in [
        (learner("GradientBoosting", 0, loss="quantile", quantile_alpha=[0.4, 0.45, 0.5, 0.55], learning_rate=1), y),
        (learner("GradientBoosting", 0, loss="cross_entropy"), (y > 0) * 0.8),
        (learner("GradientBoosting", 0), both),
        (learner("GradientBoosting", 2), (both > 0.5) * 1),
        (learner("RandomForest", 2), (both > 0.5) * 1),
        (learner("DecisionTree", 0, split_axis="oblique", max_depth=4), y),
        (learner("DecisionTree", 2), np.ones(400, int)),
        (learner("AutoBoost", 2, effort="low"), y > 0),
        (fasttree.GradientBoostingSurvival(5), events),
        (fasttree.RandomSurvivalForest(3), events),
        (fasttree.IsolationForest(10, random_state=0), None),
    ]:
        found = database.check(model.fit(X, target), new)
    assert np.allclose(found.anomaly_score, -model.score_samples(new)) and {*found.prediction} == {-1, 1}


@pytest.mark.parametrize("options", [{"cat_encoding": "both"}, {"cat_encoding": "sets", "max_bins": 255}])
def test_many_categories(database, options):
    (X, y), new = labelled(4000, n_labels=600), labelled(200, n_labels=700, seed=1)[0]
    family = "DecisionTree" if "max_bins" in options else "GradientBoosting"
    database.check(learner(family, 0, max_depth=6, **options).fit(X, y), new.astype({"label": object}))


def test_names_and_labels_stay_text(database):
    words = [
        "it's",
        'a "b"',
        "back\\",
        "'); DROP TABLE new; --",
        "日本",
        "a",
        "A",
        "a ",
        "",
        "1",
        "line\nbreak",
        "$1 ?",
    ]
    codes = np.random.default_rng(0).integers(0, len(words), 300)
    X = pd.DataFrame({'x"; --': np.array(words, object)[codes], "select": codes % 2 * 1.0, "f0": 1.0, "kept": 2.0})
    model = learner("DecisionTree", 2).fit(X, np.array(words, object)[(codes + 1) % len(words)])
    database.check(model, X, 'my.table"; --')
    if database.dialect == "sqlite":
        database.check(model, X, **{'x"; --': "TEXT COLLATE NOCASE"})


def test_types_of_categories_and_numbers(database):
    rng = np.random.default_rng(0)
    sizes = pd.CategoricalDtype([f"{k:03}" for k in range(300)][::-1], ordered=True)
    X = pd.DataFrame(
        {
            "flag": rng.random(300) < 0.5,
            "key": 2**60 + rng.integers(0, 4, 300),
            "code": rng.choice([1, 2.5, -3, np.nan], 300),
            "single": rng.normal(size=300).astype(np.float32),
            "far": rng.choice([-np.inf, 1e-300, 2e-300, 1e300, np.inf, np.nan], 300),
            "level": pd.Categorical.from_codes(rng.integers(0, 300, 300), dtype=sizes),
        }
    )
    model = learner("RandomForest", 0, max_features=1, categorical_features=["key", "code"]).fit(
        X, rng.normal(size=300)
    )
    database.check(model, X, single="REAL")
    assert (model.feature_importances_ > 0).all()


@seeds(2)
def test_a_value_at_a_threshold_goes_left(database, seed):
    """C4.5 cuts at the rows' own values."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-30, 30, 3), columns=[*"abc"])
    model = learner("DecisionTree", 0).fit(X, rng.normal(size=300))
    for j, name in enumerate(X):
        at = model.tree_.threshold[model.tree_.feature == j]
        X[name] = rng.choice(np.append(at, np.nextafter(at, np.inf)), 300)
    database.check(model, X)


@pytest.mark.parametrize("zone", [None, "UTC", datetime.timezone(datetime.timedelta(hours=-3.5)), "America/New_York"])
def test_dates_and_their_parts(database, zone):
    rng = np.random.default_rng(0)
    when = pd.Series(pd.to_datetime(rng.integers(-1e11, 1e11, 300), unit="ms", utc=zone is not None))
    X = pd.DataFrame({"when": (when.dt.tz_convert(zone) if zone else when).mask(rng.random(300) < 0.1)})
    X["clock"] = when.dt.time
    model = learner("RandomForest", 0, derived_features="auto", max_features=1).fit(X, rng.normal(size=300))
    if database.dialect == "sqlite" and zone == "America/New_York":
        with pytest.raises(ValueError, match="SQLite cannot hold the time zone America/New_York"):
            fasttree.to_sql(model, "new")
    else:
        database.check(model, X, clock="TIME")


def test_deep_trees_and_many_trees(database):
    X = pd.DataFrame({"x": np.arange(1200.0)})
    chain = learner("DecisionTree", 2).fit(X, np.arange(1200) % 2)
    assert chain.get_depth() > 1000
    database.check(chain, X[::7])
    database.check(learner("GradientBoosting", 0, n_estimators=1100, max_depth=1).fit(X, np.sin(X.x)), X[::50])
    database.check(learner("GradientBoosting", 2, n_estimators=1, max_depth=2).fit(X, X.x.astype(int) // 8), X[::50])


def test_a_model_of_lightgbm(database):
    X, y, _ = mixed(400)
    X = X.astype({"colour": "category", "size": "category"})
    original = lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, verbose=-1).fit(X, y)
    found = database.check(fasttree.from_model(original), X)
    assert np.allclose(found.probability_1, original.predict_proba(X)[:, 1])


def test_sqlite_reads_numbers_from_text_and_refuses_an_absent_column():
    X, y = numeric(100, 0, n_features=4)
    X = X.astype(float).round(3)
    X[::3, 0] = np.nan
    model, connection = learner("DecisionTree", 0).fit(X, y), sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE t (x0 TEXT, x1, x2, x3)")
    connection.executemany(
        "INSERT INTO t VALUES (?, ?, ?, ?)", [["NA" if x != x else str(x) for x in row] for row in X]
    )
    query = fasttree.to_sql(model, ("main", "t"))
    assert [row[-1] for row in connection.execute(query)] == pytest.approx(model.predict(X))
    connection.execute("ALTER TABLE t DROP x1")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        connection.execute(query)


def test_what_a_dialect_cannot_hold_is_refused(monkeypatch):
    y = np.arange(60) % 2
    reviews = pd.DataFrame({"text": [f"review {k} was {'good' if k % 2 else 'bad'}" for k in range(60)]})
    for X, words, dialect in [
        (pd.DataFrame({"a": y, "A": y}), "takes for one name", "duckdb"),
        (pd.DataFrame({"n" * 63 + "1": y, "n" * 63 + "2": y}), "takes for one name", "postgresql"),
        (pd.DataFrame({"a": np.array(["x\0y", "z"], object)[y]}, dtype=object), "NUL", "postgresql"),
        (pd.DataFrame({"a": np.array([b"x", b"z"], object)[y]}), "b'x' among the categories of 'a'", "sqlite"),
        (pd.DataFrame({"a": pd.to_timedelta(y, "s")}), "durations", "sqlite"),
        (reviews, "the words of 'text'", "duckdb"),
    ]:
        with pytest.raises(ValueError, match=words):
            fasttree.to_sql(learner("DecisionTree", 2, derived_features="auto").fit(X, y), "t", dialect)
    model = learner("RandomForest", 2).fit(*numeric())
    with pytest.raises(ValueError, match="dialect must be"):
        fasttree.to_sql(model, "t", "oracle")
    monkeypatch.setattr("fasttree.export.sql.MOST_TESTS", 100)
    with pytest.raises(ValueError, match="the limit is 100"):
        fasttree.to_sql(model, "t")


def test_labels_and_booleans_that_an_import_gave_another_type(database):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.choice(["Yes", "No"], 99), "b": rng.choice(["007", "1.10", "20"], 99), "c": rng.random(99) < 0.5}
    )
    model = learner("DecisionTree", 0).fit(X, rng.normal(size=99))
    database.check(model, X)
    flags = X.c.astype(str) if database.dialect == "sqlite" else X.c
    database.load(X.assign(a=X.a == "Yes", b=X.b.astype(float), c=flags))
    assert np.allclose(database.score(model).prediction, model.predict(X))


def test_sqlite_reads_the_offsets_of_other_databases_and_refuses_other_dates():
    X = pd.DataFrame({"t": pd.date_range("2020", periods=48, freq="h", tz="UTC")})
    model, connection = learner("DecisionTree", 0, derived_features="auto").fit(X, np.arange(48)), sqlite3.connect("")
    connection.execute(
        "CREATE TABLE t AS SELECT '2020-01-01 03:00:00+02' AS t UNION ALL SELECT '2020-01-01T03:00-0100'"
    )
    assert [row[-1] for row in connection.execute(fasttree.to_sql(model, "t"))] == [1, 4]
    connection.execute("UPDATE t SET t = 1577836800")
    with pytest.raises(sqlite3.OperationalError, match="no ISO date or time: 1577836800"):
        connection.execute(fasttree.to_sql(model, "t")).fetchall()
