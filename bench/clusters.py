"""Studies of many ranks, and of a table that is not held in memory. As a module, it is one rank or command."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from fasttree.builders.reader import Rows as Shard
from fasttree.cli.demo import generate
from fasttree.estimators.base import adopt
from fasttree.kernels.jit import count_threads

from . import tables
from .comparisons import Rows
from .libraries import ours
from .repeat import private_peak, timed

LARGE_ROWS = tables.rows(20_000_000)
CHUNK_ROWS = tables.rows(500_000)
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


def _run_command() -> None:
    from fasttree.cli.main import main

    with contextlib.redirect_stdout(sys.stderr):
        figures = private_peak(lambda: main(sys.argv[1:]) and sys.exit(1))
    print(json.dumps(figures))


def folder_by_command() -> Rows:
    """`fasttree fit` with 20 rounds, which scores a held-out fifth and then fits all rows."""
    import pyarrow.parquet

    yield [f"{LARGE_ROWS:,} × {LARGE_COLUMNS} float32 in Parquet files", "s", "peak private MB", "target, MB"]
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(data := f"{folder}/data")
        for seed in range(LARGE_ROWS // CHUNK_ROWS):
            X, values = generate(CHUNK_ROWS, LARGE_COLUMNS, seed)
            columns = {f"x{j}": x for j, x in enumerate(X.T)} | {"class": (values > 0) * 1, "value": values}
            pyarrow.parquet.write_table(pyarrow.table(columns), f"{data}/{seed}.parquet", use_dictionary=False)
        for target, other in ("class", "value"), ("value", "class"):
            flags = f"--target {target} --drop {other} --model boosting --set n_estimators=20 -o {folder}/model"
            command = [sys.executable, "-m", __spec__.name, "fit", data, *flags.split()]
            done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True)
            yield [f"a {target}", *json.loads(done.stdout), (LARGE_ROWS * (LARGE_COLUMNS + 45) + 300e6) / 2**20]


if __name__ == "__main__":
    _run_command() if sys.argv[1:] else _on_this_rank()
