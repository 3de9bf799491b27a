"""How fits would scale on many cores, modelled on few.

A fit runs as if it had P threads, but one task after another, and every task and every serial section is timed. Each
job's tasks are then given, in their order, to whichever of P ideal cores is free first. A job also costs a barrier,
which is measured on two real threads, and taken once for each doubling of P. The model leaves out memory bandwidth,
shared caches and the traffic between cores, so real machines will scale less well.
"""

from __future__ import annotations

import contextlib
import ctypes
import heapq
import math
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import fasttree
from fasttree.data import binning
from fasttree.host import count_cpus
from fasttree.kernels.jit import Threads, inline, kernel, parallel_for, use_threads
from fasttree.kernels.jit.intrinsics import run_task, words_at

from . import tables
from .comparisons import Rows
from .repeat import alternate, timed

LOG_WORDS = 30_000_000
END_OF_JOB = -1
ROWS = 4_000_000

_read_clock = ctypes.CDLL(None).clock_gettime
_read_clock.argtypes, _read_clock.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_int
CLOCK = time.CLOCK_MONOTONIC


@numba.njit
def _nanoseconds(cells: np.ndarray) -> int:
    _read_clock(CLOCK, cells.ctypes.data)
    return cells[0] * 1_000_000_000 + cells[1]


def _launch_in_turn(task: int, frame: int, n_tasks: int, n_threads: int, address: int) -> None:
    """A launcher that logs each task's time. The log starts with room for the clock, and with its own length."""
    log = words_at(address, LOG_WORDS)
    for index in range(n_tasks):
        started = _nanoseconds(log)
        run_task(task, frame, index, index % n_threads)
        log[min(log[2], LOG_WORDS - 1)] = _nanoseconds(log) - started
        log[2] += 1
    log[min(log[2], LOG_WORDS - 1)] = END_OF_JOB
    log[2] += 1


@contextlib.contextmanager
def _replaced(function: Callable[..., Any], stand_in: Callable[..., Any]) -> Iterator[None]:
    """In every module of the package that has imported it."""
    users = [
        x
        for name, x in sys.modules.items()
        if name.startswith("fasttree.") and vars(x).get(function.__name__) is function
    ]
    for module in users:
        setattr(module, function.__name__, stand_in)
    try:
        yield
    finally:
        for module in users:
            setattr(module, function.__name__, function)


def record(fit: Callable[[], Any], n_threads: int) -> tuple[float, list[list[float]]]:
    """The seconds of a fit's serial sections, and those of each job's tasks."""
    launcher = numba.cfunc("void(int64, int64, int64, int64, int64)")(_launch_in_turn)
    log, jobs = np.zeros(LOG_WORDS, np.int64), []
    log[2] = 3

    def map_in_turn(threads: Threads, n_cells: int, function: Callable[[Any], Any], items: Any) -> list[Any]:
        results = []
        jobs.append([timed(lambda item=item: results.append(function(item))) for item in items])
        return results

    threads = Threads(n_threads, launcher.address, log.ctypes.data)
    with (
        _replaced(use_threads, lambda *_, **__: contextlib.nullcontext(threads)),
        _replaced(binning.map_in_threads, map_in_turn),
    ):
        seconds = timed(fit)
    entries = log[3 : log[2]]
    jobs += [(part[:-1] / 1e9).tolist() for part in np.split(entries, np.flatnonzero(entries == END_OF_JOB) + 1)[:-1]]
    return seconds - sum(map(sum, jobs)), jobs


def finishing_time(tasks: list[float], n_cores: int) -> float:
    ends = [0.0] * n_cores
    for seconds in tasks:
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


@inline
def _nothing(task: int, worker: int, cells: np.ndarray) -> None:
    """Just long enough that the second thread takes its task."""
    for _ in range(1000):
        cells[32 * worker] = math.sqrt(cells[32 * worker] + 2.0)


@kernel
def _run_jobs(threads: Threads, n_jobs: int, n_tasks: int, cells: np.ndarray) -> None:
    for _ in range(n_jobs):
        parallel_for(threads, n_tasks, _nothing, (cells,))


def barrier_seconds() -> float:
    """What a job of two tasks takes on two threads, less one such task by itself."""
    with use_threads(2, math.inf, as_team=True) as threads:
        times = alternate({n: partial(_run_jobs, threads, 5000, n, np.zeros(64)) for n in (1, 2)}, 3)
    return max(0.0, times[2] - times[1]) / 5000


def modelled(fit: Callable[[], Any], n_cores: int, barrier: float) -> tuple[float, float]:
    """The seconds of a fit on so many cores, and those of its serial sections."""
    serial, jobs = record(fit, n_cores)
    return serial + sum(finishing_time(tasks, n_cores) + barrier * math.log2(n_cores) for tasks in jobs), serial


def _models(n_rounds: int, n_trees: int) -> dict[str, Any]:
    return {
        f"forest, {n_trees} trees with leaves of 100": fasttree.RandomForestClassifier(n_trees, min_samples_leaf=100),
        f"boosting, {n_rounds} rounds of depth 6": fasttree.GradientBoostingClassifier(n_rounds),
        f"boosting, {n_rounds} rounds of 31 leaves": fasttree.GradientBoostingClassifier(
            n_rounds, max_depth=None, max_leaf_nodes=31
        ),
        "one binned tree": fasttree.DecisionTreeClassifier(max_bins=255),
    }


def _table(n_rows: int) -> Any:
    return tables.load(tables.default_names()[0], n_rows)


def check() -> Rows:
    """The model against real threads, as many as this machine has."""
    table, barrier, n_cores = _table(ROWS // 10), barrier_seconds(), count_cpus()
    yield [
        f"{len(table.y):,} rows; a barrier takes {1e6 * barrier:.2f} µs",
        "1 thread, s",
        f"{n_cores} threads, s",
        "modelled, s",
    ]
    for title, model in _models(30, 8).items():
        fits = {
            n: partial(type(model)(**model.get_params() | {"n_jobs": n}).fit, table.X, table.y) for n in (1, n_cores)
        }
        yield [title, *alternate(fits, 2).values(), modelled(fits[n_cores], n_cores, barrier)[0]]


def project() -> Rows:
    """The time on one thread is that of a real fit."""
    table, barrier = _table(ROWS), barrier_seconds()
    yield [f"modelled, {len(table.y):,} rows", "1 thread, s", "64 threads, s", "of which serial", "speed-up"]
    for title, model in _models(100, 64).items():
        fit = partial(model.set_params(n_jobs=1).fit, table.X, table.y)
        type(model)(**model.get_params()).fit(table.X[:50_000], table.y[:50_000])
        seconds, serial = modelled(fit, 64, barrier)
        alone = timed(fit)
        yield [title, alone, seconds, serial, alone / seconds]
