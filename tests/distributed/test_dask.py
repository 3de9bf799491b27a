"""Fits on real Dask workers, against one process on the same rows."""

import concurrent.futures
import itertools
import os
import signal
import socket
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from conftest import seeds
from distributed import Client, LocalCluster, Security, wait
from tables import labelled, learner, mixed, numeric, outputs, queried

import fasttree
from fasttree.distributed.links import Links

pytestmark = pytest.mark.slow

BOUNDS = [0, 0, 500, 900, 900, 1000, 2400, 3000]  # Two partitions are empty.


def three_workers():
    with LocalCluster(n_workers=3, threads_per_worker=1, dashboard_address=None, silence_logs=50) as cluster:
        yield cluster


cluster = pytest.fixture(three_workers, scope="module", name="cluster")
own_cluster = pytest.fixture(three_workers, name="own_cluster")


@pytest.fixture
def client(request):
    """A test that kills a worker has its own cluster."""
    cluster = request.getfixturevalue("own_cluster" if "kill" in request.node.name else "cluster")
    with dask.config.set({"dataframe.convert-string": False}), Client(cluster) as client:
        yield client
        assert becomes_idle(client)


def becomes_idle(client):
    def is_busy(dask_worker):
        return bool(dask_worker.active_threads) or any(x.name == "fasttree" for x in threading.enumerate())

    return any(
        time.sleep(0.1) or not any(x is True for x in client.run(is_busy, on_error="return").values())
        for _ in range(150)
    )


def dealt(client, *tables, bounds=BOUNDS):
    """Partitions go to the workers in turn, so no worker's rows are adjacent. Dask can compute them again."""
    workers, collections = sorted(client.nthreads()), []
    for table in (x if isinstance(x, pd.DataFrame) else pd.Series(x) for x in tables):
        pieces = [table.iloc[first:stop] for first, stop in itertools.pairwise(bounds)]
        places = ({"workers": [workers[k % len(workers)]], "allow_other_workers": True} for k in range(len(pieces)))
        futures = [client.submit(lambda x: x, x, pure=False, **at) for x, at in zip(pieces, places, strict=True)]
        wait(futures)
        collections.append(dd.from_delayed(futures, table.iloc[:0], verify_meta=False))
    return collections


def sorted_table(n_classes):
    """The first partitions lack a class and a category."""
    X, y, weights = mixed(3000, n_classes)
    order = np.lexsort((X.colour == "red", y == 0))
    X = X.assign(label=labelled(3000, n_labels=400)[0].label.astype(object), c=numeric(3000)[0][:, 0])
    return X.iloc[order].reset_index(drop=True), y[order], weights[order] * (np.arange(3000) % 7 > 0)


@pytest.mark.parametrize(
    ("family", "n_classes", "parameters"),
    [
        ("GradientBoosting", 3, {"subsample": 0.6, "cat_encoding": "both"}),
        ("GradientBoosting", 2, {"early_stopping_rounds": 2, "n_estimators": 60, "class_weight": "balanced"}),
        ("GradientBoosting", 0, {"sampling_method": "gradient_based", "subsample": 0.5, "max_bins": 600}),
        ("RandomForest", 3, {"oob_score": True, "n_estimators": 30}),
    ],
    ids=str,
)
def test_the_model_is_that_of_one_process(client, family, n_classes, parameters):
    X, y, weights = sorted_table(n_classes)
    expected = learner(family, n_classes, **parameters).fit(X, y, weights)
    lazy, target, lazy_weights = dealt(client, X, y, weights)
    model = fasttree.dask.fit(learner(family, n_classes, **parameters), lazy, target, sample_weight=lazy_weights)
    assert outputs(model, X) == pytest.approx(outputs(expected, X), abs=1e-7)
    assert getattr(model, "oob_score_", 0) == getattr(expected, "oob_score_", 0)
    pd.testing.assert_series_equal(
        fasttree.dask.predict(model, lazy).compute(), pd.Series(model.predict(X), name="prediction")
    )
    if n_classes:
        assert fasttree.dask.predict_proba(model, lazy).compute().to_numpy() == pytest.approx(model.predict_proba(X))


def test_arrays_queries_offsets_and_evaluation_sets(client):
    X, y, qid = (x[np.argsort(queried()[2], kind="stable")] for x in queried())
    qid, margin = np.array([f"q{-x}" for x in qid], object), X[:, 1].astype(float)
    sizes = tuple(np.diff([0, *(np.flatnonzero(qid[1:] != qid[:-1])[20::30] + 1), len(y)]))
    whole = {"X": X, "y": y, "qid": qid, "base_margin": margin}
    lazy = {name: da.from_array(x, (sizes, 2) if x.ndim == 2 else 700) for name, x in whole.items()}

    def watching(x):
        return {"eval_set": [(x["X"], x["y"])], "eval_qid": [x["qid"]], "base_margin_eval_set": [x["base_margin"]]}

    for given, lazy_given in ({}, {}), (watching(whole), watching(lazy)), (watching(whole), watching(whole)):
        options = {"subsample": 0.7, "validation_fraction": 0.3, "random_state": 0}
        expected = fasttree.GradientBoostingRanker(6, **options).fit(**whole, **given)
        model = fasttree.dask.fit(fasttree.GradientBoostingRanker(6, **options), **lazy, **lazy_given)
        assert model.validation_loss_ == pytest.approx(expected.validation_loss_)
    found = fasttree.dask.predict(model, lazy["X"], base_margin=lazy["base_margin"])
    assert found.shape == y.shape and found.compute() == pytest.approx(expected.predict(X, base_margin=margin))


def fatal(folder, pid, number):
    """A callback that kills one worker, once, and notes each round that any worker ends."""

    def call(state):
        with open(folder / str(os.getpid()), "a") as file:
            print(state.iteration, file=file)
        if os.getpid() == pid and state.iteration == number:
            os.kill(pid, signal.SIGKILL)
        state.learning_rate *= 0.98

    return call


@seeds(2)
def test_a_killed_worker_costs_only_the_last_rounds(client, seed, tmp_path):
    rng, (X, y, _) = np.random.default_rng(seed), sorted_table(2)
    pid, number = int(rng.choice(sorted(client.run(os.getpid).values()))), int(rng.integers(5, 25))
    parameters = {"n_estimators": 30, "subsample": 0.7, "validation_fraction": 0.2, "drop_rate": 0.2 * (seed % 2)}
    model = learner(
        "GradientBoosting", 2, callbacks=[fatal(tmp_path, pid, number)], **parameters | {"random_state": None}
    )
    fasttree.dask.fit(model, *dealt(client, X, y))
    rounds = {int(file.name): [*map(int, file.read_text().split())] for file in tmp_path.iterdir()}
    assert rounds[pid][-1] == number and 30 <= max(map(len, rounds.values())) <= 32
    parameters |= {"random_state": model._model.records["seed"], "callbacks": [fatal(tmp_path, 0, 0)]}
    assert outputs(model, X) == pytest.approx(
        outputs(learner("GradientBoosting", 2, **parameters).fit(X, y), X), abs=1e-7
    )


@seeds(1)
def test_a_forest_survives_a_kill_at_any_moment(client, seed):
    rng, (X, y, _) = np.random.default_rng(seed), sorted_table(3)
    lazy, forest = dealt(client, X, y), learner("RandomForest", 3, n_estimators=200)
    fasttree.dask.fit(learner("RandomForest", 3), *lazy)
    pid = int(rng.choice(sorted(client.run(os.getpid).values())))
    (timer := threading.Timer(rng.uniform(0, 1), os.kill, (pid, signal.SIGKILL))).start()
    found = outputs(fasttree.dask.fit(forest, *lazy), X)
    timer.join()
    assert np.array_equal(found, outputs(forest.fit(X, y), X))


def test_errors_raise_once_with_their_cause(client):
    X, y, _ = sorted_table(0)
    lazy, target = dealt(client, X, y)
    pid = min(client.run(os.getpid).values())

    def loss(y, raw):
        return (raw - y, np.ones(len(y))) if os.getpid() != pid else {}["only here"]

    with pytest.raises(KeyError, match="only here"):
        fasttree.dask.fit(learner("GradientBoosting", 0, loss=loss), lazy, target)
    for error, words, given in [
        (ValueError, "y contains NaN", target.where(target < y.max())),
        (ValueError, "7 partitions, but y has 2", target.repartition(npartitions=2)),
        (ValueError, "differ in order", target.map_partitions(lambda x: x[::-1])),
        (TypeError, "y must be one too", y),
        (ZeroDivisionError, "division", target.map_partitions(lambda x: 1 // 0, meta=(None, float))),
    ]:
        with pytest.raises(error, match=words):
            fasttree.dask.fit(learner("GradientBoosting", 0), lazy, given)


def test_two_fits_share_the_workers(client):
    X, y, _ = sorted_table(2)
    lazy, models = dealt(client, X, y), [learner("GradientBoosting", 2, n_estimators=40, max_depth=k) for k in (2, 3)]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        found = [outputs(x, X) for x in pool.map(lambda x: fasttree.dask.fit(x, *lazy, client), models, timeout=200)]
    assert np.allclose(found, [outputs(model.fit(X, y), X) for model in models])


@pytest.mark.parametrize("is_closed", [False, True])
def test_an_interrupt_or_a_closed_client_leaves_no_task(cluster, client, is_closed, tmp_path):
    X, y, _ = sorted_table(2)
    model = learner("GradientBoosting", 2, n_estimators=20_000, callbacks=[fatal(tmp_path, 0, 0)])

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.

    def stop():
        while not [*tmp_path.iterdir()]:
            time.sleep(0.05)
        own.close() if is_closed else os.kill(os.getpid(), signal.SIGINT)

    with Client(cluster, set_as_default=False) as own:
        threading.Thread(target=stop).start()
        with pytest.raises((Exception, concurrent.futures.CancelledError) if is_closed else KeyboardInterrupt):
            fasttree.dask.fit(model, *(dd.from_pandas(x, 3) for x in (X, pd.Series(y))), own)
        assert becomes_idle(client) and not model.__sklearn_is_fitted__()


def test_links_form_a_tree_and_refuse_a_wrong_token():
    addresses = {}

    def run(rank):
        links = Links(rank, 6, b"right")
        while rank == 1 and 0 not in addresses:
            time.sleep(0.01)
        if rank == 1:
            with socket.create_connection(addresses[0]) as stranger:
                stranger.sendall(b"wrong" + rank.to_bytes(8))
                assert stranger.recv(1) == b""
        links.connect("127.0.0.1", addresses.__setitem__, addresses.get)
        found = (
            links.allreduce_sum(np.full(300_000, 2.0**rank))[-1],
            links.allgather(rank),
            links.allgather_rows(np.zeros(rank)).size,
        )
        links.close()
        return found

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert [*pool.map(run, range(6), timeout=60)] == [(63, [*range(6)], 15)] * 6


def test_the_workers_warnings_reach_the_client(client):
    X, y, _ = sorted_table(0)
    with pytest.warns(UserWarning, match="allows only 4 of max_leaf_nodes") as caught:
        fasttree.dask.fit(learner("GradientBoosting", 0, max_depth=2, max_leaf_nodes=9), *dealt(client, X, y), client)
    assert [x.filename for x in caught if "max_leaf_nodes" in str(x.message)] == [__file__]


def test_an_unpersisted_folder_is_fitted_and_its_probabilities_are_written(client, tmp_path):
    table = pd.DataFrame(numeric(2000, n_features=9)[0]).add_prefix("x").eval("y = 1 * (x0 > 0)")
    for k in range(8):
        table[250 * k : 250 * (k + 1)].to_parquet(tmp_path / f"{k}.parquet", index=False)
    lazy, X = dd.read_parquet(tmp_path), table.drop(columns="y")
    model = fasttree.dask.fit(learner("GradientBoosting", 2), lazy.drop(columns="y"), lazy.y, client)
    fasttree.dask.predict_proba(model, lazy.drop(columns="y")).to_parquet(tmp_path / "_out")
    expected = learner("GradientBoosting", 2).fit(X, table.y).predict_proba(X)
    assert np.allclose(dd.read_parquet(f"{tmp_path}/_out/*.parquet").compute()[["0", "1"]], expected)


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_the_exchange_is_encrypted_as_the_cluster_is_and_keeps_to_its_ports(protocol, monkeypatch):
    """The workers are threads of this process, so all that they send in clear passes through `sendall`."""
    sent, ports, send, connect = [], [], socket.socket.sendall, socket.create_connection
    monkeypatch.setattr(socket.socket, "sendall", lambda link, data: sent.append(bytes(data)) or send(link, data))
    monkeypatch.setattr(socket, "create_connection", lambda to, *rest: ports.append(to[1]) or connect(to, *rest))
    options = {"protocol": protocol, "security": Security.temporary() if protocol == "tls" else None}
    options |= {"n_workers": 3, "processes": False, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    X, y = pd.DataFrame({"diagnosis": ["secret-a", "secret-b"] * 1500}), np.arange(3000) % 2 * 1.0
    with LocalCluster(**options) as cluster, Client(cluster) as own, socket.create_server(("127.0.0.1", 0)) as busy:
        port, model = busy.getsockname()[1], learner("GradientBoosting", 0)
        allowed = range(port, min(port + 30, 2**16))
        fasttree.dask.fit(model, *dealt(own, X, y), own, ports=allowed)
        with pytest.raises(ValueError, match="none of the ports"):
            fasttree.dask.fit(model, *dealt(own, X, y), own, ports=[port])
    assert np.allclose(model.predict(X), learner("GradientBoosting", 0).fit(X, y).predict(X))
    assert any(b"secret-a" in data for data in sent) == (protocol == "tcp") and ports and {*ports} <= {*allowed}


@pytest.mark.parametrize("options", [{}, {"subsample": 0.7, "early_stopping_rounds": 50}])
def test_a_checkpoint_of_one_process_resumes_on_any_partitions(options, client, tmp_path):
    X, y, weights = mixed(3000, 0)

    def stop(state):
        time.sleep(0.05)
        if state.iteration == 9:
            raise KeyboardInterrupt

    whole = fasttree.GradientBoostingRegressor(20, random_state=0, **options).fit(X, y, weights)
    model = fasttree.GradientBoostingRegressor(20, random_state=0, checkpoint=tmp_path / "job", **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, weights, callbacks=[stop])
    assert 0 < len(fasttree.load(tmp_path / "job")) < 20
    swapped = np.r_[1, 0, 2:3000]
    with pytest.raises(ValueError, match="other data"):
        model.fit(X.iloc[swapped], y[swapped], weights[swapped])
    for bounds in BOUNDS, [0, 1700, 3000]:
        own_X, own_y, own_weights = dealt(client, X, y, weights, bounds=bounds)
        fasttree.dask.fit(model, own_X, own_y, client, sample_weight=own_weights)
        assert np.allclose(model.predict(X), whole.predict(X))
