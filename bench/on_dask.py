"""Studies of boosting on two Dask workers of one thread each."""

from __future__ import annotations

import os
import signal
import time
from functools import partial
from typing import Any

import numpy as np

import fasttree
from fasttree.cli.demo import generate

from . import tables
from .comparisons import Rows
from .libraries import BENCHMARKS, Settings
from .repeat import alternate, timed

N_COLUMNS = 28


def _part(seed: int, n_rows: int) -> np.ndarray:
    X, values = generate(n_rows, N_COLUMNS, seed)
    return np.column_stack([X, values.astype(np.float32)])


def _persisted(client: Any, n_rows: int) -> tuple[Any, Any]:
    """A part on each worker, or both on the only one. Dask can compute them again."""
    import dask.array
    from distributed import wait

    workers, shape = sorted(client.nthreads()), (n_rows, N_COLUMNS + 1)
    places = ({"workers": [workers[k % len(workers)]], "allow_other_workers": True} for k in range(2))
    parts = [client.submit(_part, k, n_rows, pure=False, **place) for k, place in enumerate(places)]
    whole = dask.array.concatenate([dask.array.from_delayed(part, shape, np.float32) for part in parts])
    X, y = client.persist([whole[:, :-1].map_blocks(np.ascontiguousarray), whole[:, -1].map_blocks(np.array)])
    wait([X, y])
    return X, y


def _cluster(n_workers: int, **options: Any) -> Any:
    from distributed import Client

    options |= {"threads_per_worker": 1, "memory_limit": 0, "dashboard_address": None, "silence_logs": 50}
    return Client(n_workers=n_workers, **options)


def against_peers() -> Rows:
    import lightgbm
    import xgboost.dask

    n_rows, settings = tables.rows(1_000_000), Settings("boosting", False, N_COLUMNS, tables.rounds(100), 1)
    yield [f"2 × {n_rows:,} rows, {settings.n_trees} rounds of depth 6", "s", "÷ ours on Dask"]
    models = {name: BENCHMARKS["boosting"][name].make(settings) for name in ("fasttree", "XGBoost", "LightGBM")}
    with _cluster(2) as client:
        X, y = _persisted(client, n_rows)
        alone = BENCHMARKS["boosting"]["fasttree"].make(settings._replace(threads=2))
        fits = {
            "fasttree.dask": partial(fasttree.dask.fit, models["fasttree"], X, y),
            "two threads in one process": partial(alone.fit, X.compute(), y.compute()),
            "xgboost.dask": partial(xgboost.dask.DaskXGBRegressor(**models["XGBoost"].get_params()).fit, X, y),
            "lightgbm.dask": partial(lightgbm.DaskLGBMRegressor(**models["LightGBM"].get_params()).fit, X, y),
        }
        fits["fasttree.dask"]()  # The workers load their kernels.
        times = alternate(fits, 2)
    yield from ([name, seconds, seconds / times["fasttree.dask"]] for name, seconds in times.items())


def encryption() -> Rows:
    """Two clusters take turns, and one of them requires TLS."""
    n_rows, model = tables.rows(1_000_000), fasttree.GradientBoostingRegressor(tables.rounds(100))
    yield [f"2 × {n_rows:,} rows, {model.n_estimators} rounds", "s"]
    with _cluster(2) as plain, _cluster(2, security=True) as secure:
        clients = {"without TLS": plain, "with TLS": secure}
        fits = {}
        for name, client in clients.items():
            with client.as_current():
                fits[name] = partial(fasttree.dask.fit, model, *_persisted(client, n_rows), client)
        yield from map(list, alternate(fits, 3).items())


def lost_worker() -> Rows:
    """The killed worker is not started again."""
    n_rows, n_rounds = tables.rows(1_000_000), tables.rounds(100)
    yield [f"2 × {n_rows:,} rows, {n_rounds} rounds", "s"]
    with _cluster(2) as client:
        X, y = _persisted(client, n_rows)
        fasttree.dask.fit(fasttree.GradientBoostingRegressor(2), X, y)
        client.run(lambda dask_worker: setattr(dask_worker, "instantiate", dask_worker.close), nanny=True)
        pid = min(client.run(os.getpid).values())

        def kill(state: Any) -> None:
            if os.getpid() == pid and state.iteration == n_rounds // 2:
                os.kill(pid, signal.SIGKILL)

        interrupted = timed(
            partial(fasttree.dask.fit, fasttree.GradientBoostingRegressor(n_rounds, callbacks=[kill]), X, y)
        )
        time.sleep(1)
        assert len(client.nthreads()) == 1
        remaining = timed(partial(fasttree.dask.fit, fasttree.GradientBoostingRegressor(n_rounds), X, y))
    yield from (["one of two workers is killed halfway", interrupted], ["the other alone", remaining])
    yield ["ratio", interrupted / remaining]
