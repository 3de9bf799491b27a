"""One library on one table, measured in a process of its own. `benchmark` starts it, and reads its JSON."""

from __future__ import annotations

import ctypes
import gc
import json
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .libraries import BENCHMARKS, Settings
from .tables import some

WARM_UP_ROWS = 3000
# Every library gets the same repeats in a turn, and its best time counts. A small table is fitted more often.
CELLS_PER_TURN = 1_000_000
PREDICTIONS = 5
ROW_PREDICTIONS = 100


def memory_mb(field: str) -> float:
    """A figure of Linux's about this process; NaN elsewhere."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:")), float("nan"))


def reset_peak() -> float:
    """Hand freed memory back and forget the peak so far. Returns the present size."""
    gc.collect()
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
        Path("/proc/self/clear_refs").write_text("5")
    return memory_mb("VmRSS")


def timed(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def private_peak(call: Callable[[], object]) -> tuple[float, float]:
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


def alternate(calls: dict[Any, Callable[[], Any]], repeats: int) -> dict[Any, float]:
    """Each call's best time, taken in turns. The first turn also compiles and warms up."""
    times = [{name: timed(call) for name, call in calls.items()} for _ in some(range(repeats))]
    return {name: min(turn[name] for turn in times) for name in calls}


def best_time(call: Callable[[], Any], repeats: int) -> float:
    return min((timed(call) for _ in range(repeats)), default=float("inf"))


def measure(job: dict[str, Any]) -> dict[str, float]:
    task, X, y, X_test, y_test = pickle.loads(Path(job["file"]).read_bytes())
    library = BENCHMARKS[job["learner"]][job["library"]]
    settings = Settings(job["learner"], task == "classification", X.shape[1], job["trees"], job["threads"])
    head = library.prepare(X[:WARM_UP_ROWS])
    one_row = library.prepare_row(X_test[:1]) if library.prepare_row else library.prepare(X_test[:1])
    X, X_test = library.prepare(X), library.prepare(X_test)

    def warm_up() -> None:
        small = library.make(settings._replace(n_trees=min(settings.n_trees, 4)))
        small.fit(
            head, np.unique(y[:WARM_UP_ROWS], return_inverse=True)[1] if settings.is_classifier else y[:WARM_UP_ROWS]
        )
        small.predict(X_test)

    library.make(settings)  # imports the library
    first_use = timed(warm_up)
    model = library.make(settings)
    before = reset_peak()
    first_fit = timed(lambda: model.fit(X, y))
    peak = memory_mb("VmHWM") - before
    fit = min(first_fit, best_time(lambda: model.fit(X, y), min(9, CELLS_PER_TURN // (len(y) * settings.n_features))))
    first_predict = timed(lambda: model.predict(X_test))  # Ours builds its layout for the model here.
    predict = best_time(lambda: model.predict(X_test), PREDICTIONS)
    row = best_time(partial(library.row_method(model), one_row), ROW_PREDICTIONS)
    frame_row = (
        best_time(partial(model.predict, X_test[:1]), ROW_PREDICTIONS) if hasattr(X_test, "iloc") else float("nan")
    )
    predicted = model.predict(X_test)
    score = (
        np.mean(predicted == y_test)
        if settings.is_classifier
        else 1 - np.mean((predicted - y_test) ** 2) / y_test.var()
    )
    return {
        "fit": fit,
        "first_predict": first_predict,
        "predict": predict,
        "row": row,
        "frame_row": frame_row,
        "memory": peak,
        "score": float(score),
        "first_use": first_use,
    }


def run(job: dict[str, Any]) -> dict[str, float]:
    """`measure` in a fresh process that every thread pool sees as limited to the job's threads."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "MKL_NUM_THREADS"), str(job["threads"]))
    command = [sys.executable, "-m", __spec__.name, json.dumps(job)]
    done = subprocess.run(
        command, env=os.environ | limits, cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(measure(json.loads(sys.argv[1]))))
