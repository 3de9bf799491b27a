"""Studies of many ranks, and of a table that is not held in memory. Run as a module, this is one rank."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import fasttree
from fasttree.cli.demo import generate
from fasttree.estimators.base import adopt
from fasttree.estimators.inputs import Rows as Shard
from fasttree.kernels.jit import count_threads

from . import tables
from .comparisons import Rows
from .libraries import ours
from .repeat import memory_mb, reset_peak, timed

LARGE_ROWS = 20_000_000
CHUNK_ROWS = 500_000
LARGE_COLUMNS = 28


def _on_this_rank() -> None:
    from fasttree.distributed.fitting import fit_across
    from fasttree.distributed.ranks import Ranks

    name = tables.default_names()[0]
    table = tables.load(name)
    for learner, local in ("boosting", False), ("forest", False), ("forest", True):
        times = []
        model = ours(learner, name, table).set_params(n_jobs=1)
        for _ in range(2):
            communicator = Ranks()
            own = slice(
                len(table.y) * communicator.rank // communicator.size,
                len(table.y) * (communicator.rank + 1) // communicator.size,
            )
            shard = {communicator.rank: Shard(table.X[own], table.y[own])}
            communicator.comm.barrier()
            times.append(timed(partial(fit_across, communicator, model, shard, local=local, most_threads=1)))
        adopt(model, fit_across(Ranks(), model, shard, local=local, most_threads=1))
        if communicator.rank == 0:
            figures = (
                min(times),
                communicator.bytes_given / 1e6,
                communicator.n_exchanges,
                model.score(table.X_test, table.y_test),
            )
            print(json.dumps([f"{name}, {learner}{', local' * local}", communicator.size, *figures]), flush=True)


def ranks() -> Rows:
    yield ["one thread per rank", "ranks", "fit, s", "MB given by a rank", "exchanges", "score"]
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    lines = []
    for n in (2**k for k in range(max(2, count_threads(None)).bit_length())):
        command = [launcher, "-n", str(n), sys.executable, "-m", "mpi4py", "-m", __spec__.name]
        lines += subprocess.run(
            command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True
        ).stdout.splitlines()
    yield from sorted(map(json.loads, lines))


def _private_peak(call: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and the most private memory of this whole process in MB. Pages of mapped files are not private."""
    peaks = [reset_peak() * 0]
    is_done = threading.Event()

    def sample() -> None:
        while not is_done.wait(0.005):
            peaks.append(memory_mb("RssAnon"))

    threading.Thread(target=sample).start()
    started = time.perf_counter()
    try:
        call()
    finally:
        is_done.set()
    return time.perf_counter() - started, max(peaks)


def larger_than_memory() -> Rows:
    yield [
        f"{LARGE_ROWS:,} × {LARGE_COLUMNS} float32 ({LARGE_ROWS * LARGE_COLUMNS * 4 / 2**20:,.0f} MB)",
        "s",
        "peak private MB",
        "accuracy",
    ]
    X_test, signal = generate(100_000, LARGE_COLUMNS, seed=999)
    with tempfile.TemporaryDirectory() as folder:
        X = np.memmap(f"{folder}/X", np.float32, "w+", shape=(LARGE_ROWS, LARGE_COLUMNS))
        y = np.empty(LARGE_ROWS, np.uint8)
        parts = [slice(first, first + CHUNK_ROWS) for first in range(0, LARGE_ROWS, CHUNK_ROWS)]
        for seed, part in enumerate(parts):
            X[part], values = generate(CHUNK_ROWS, LARGE_COLUMNS, seed)
            y[part] = values > 0
        made = []
        booster = fasttree.GradientBoostingClassifier(20, learning_rate=0.3)
        forest = fasttree.RandomForestClassifier(4, min_samples_leaf=100)
        build = partial(
            fasttree.BinnedDataset.from_chunks, [X[part] for part in parts], path=os.path.join(folder, "bins")
        )
        yield ["chunks to bins on disk", *_private_peak(lambda: made.append(build())), ""]
        for title, model in ("boosting, 20 rounds", booster), ("forest, 4 trees, leaves of 100", forest):
            for source, rows in ("a memmap", X), ("bins on disk", made[0]):
                yield [
                    f"{title}, from {source}",
                    *_private_peak(partial(model.fit, rows, y)),
                    model.score(X_test, signal > 0),
                ]
        yield ["predicting the memmap", *_private_peak(partial(booster.predict, X)), ""]


if __name__ == "__main__":
    _on_this_rank()
