"""Studies of how fasttree's time and memory scale. Each yields a header and then rows."""

from __future__ import annotations

import contextlib
import cProfile
import os
import pstats
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from signal import SIGINT, default_int_handler
from signal import signal as set_handler

import numpy as np

import fasttree
from fasttree.cli.demo import generate
from fasttree.kernels.jit import count_threads

from . import tables
from .comparisons import Rows
from .libraries import BENCHMARKS, Settings, ours
from .repeat import alternate, memory_mb, reset_peak, timed

PEERS = {"forest": "oneDAL", "boosting": "XGBoost"}
STAGES = {
    "binning": (
        "binning.py",
        "assign.py",
        "edges.py",
        "layouts.py",
        "tables.py",
        "frames.py",
        "schema.py",
        "targets.py",
        "acquire",
        "sort",
    ),
    "roots and derivatives": ("roots.py", "gradients.py"),
    "growing": ("grow_depth_first", "grower.py grow"),
    "assembly": ("assembly.py", "write"),
}


def threads() -> Rows:
    counts = sorted({1, count_threads(None), *(2**k for k in range(count_threads(None).bit_length()))})
    yield ["fit", "1 thread, s", *(f"gain on {n}" for n in counts[1:])]
    for name in tables.default_names():
        table = tables.load(name)
        for learner in "forest", "boosting":
            fits = {n: partial(ours(learner, name, table).set_params(n_jobs=n).fit, table.X, table.y) for n in counts}
            times = alternate(fits, 3)
            yield [f"{name}, {learner}", times[1], *(times[1] / times[n] for n in counts[1:])]


def rows() -> Rows:
    yield ["ten times the rows", "up to", "time grows", "n log n would", "memory grows"]
    for name in tables.default_names():
        table = tables.load(name)
        n = len(table.y)
        is_wide = table.X.shape[1] > 100
        models = {learner: ours(learner, name, table) for learner in ("forest", "boosting", *["exact"] * (not is_wide))}
        models |= {"C4.5": fasttree.C45Classifier()} if table.task == "classification" and not is_wide else {}
        if table.task == "regression":
            models["absolute error"] = fasttree.DecisionTreeRegressor(criterion="absolute_error", max_depth=4)
        for learner, model in models.items():
            sizes = [n // 10, n] if learner in ("forest", "boosting") else [20_000, 200_000]
            peaks = []
            fits = {size: partial(model.fit, table.X[:size], table.y[:size]) for size in sizes}
            times = alternate(fits, 2)
            for fit in fits.values():
                model.fit(table.X[:99], table.y[:99])
                before = reset_peak()
                _ = fit()
                peaks.append(memory_mb("VmHWM") - before)
            expected = 10 * float(np.log(sizes[1]) / np.log(sizes[0]))
            yield [
                f"{name}, {learner}",
                sizes[1],
                times[sizes[1]] / times[sizes[0]],
                expected,
                peaks[1] / max(peaks[0], 1.0),
            ]


def shapes() -> Rows:
    """Tables of 4 million cells each, so that a cliff stands out."""
    import pandas as pd

    yield [
        "shape",
        *(f"{learner} {x}" for learner in PEERS for x in ("fit, s", f"lead over {PEERS[learner]}", "predict, s")),
    ]
    X, signal = generate(tables.rows(200_000))
    wide, wide_signal = generate(800, tables.rows(5000) // (10 if tables.is_tiny() else 1))
    rng = np.random.default_rng(0)
    y = signal > 0
    order = np.lexsort((X[:, 0], signal > 0))
    is_rare = rng.random(X.shape) < 0.02
    many = pd.DataFrame(X).rename(columns=str).assign(**{"19": pd.Categorical(rng.integers(0, 4037, len(X)))})
    cases = {
        "200,000 × 20": (X, y, 20),
        "Fortran order": (np.asfortranarray(X), y, 20),
        "sorted rows": (X[order], y[order], 20),
        "98% constant": (np.where(is_rare, X, 0), y, 20),
        "98% missing": (np.where(is_rare, X, np.nan), y, 20),
        "a column of 4,037 categories": (many, y, 20),
        "800 × 5,000": (wide, wide_signal > 0, 20),
        "100 classes (4 trees; 1 round)": (X, signal.argsort().argsort() * 100 // len(X), 4),
        "one tree": (X, y, 1),
    }
    for title, (table, labels, n_trees) in cases.items():
        line = [title]
        labels = labels.astype(int)
        for learner, peer in PEERS.items():
            n = n_trees if learner == "forest" or n_trees == 1 else 1 if labels.max() > 1 else 100
            settings = Settings(learner, True, table.shape[1], tables.rounds(n), count_threads(None))
            library = BENCHMARKS[learner][peer]
            model = BENCHMARKS[learner]["fasttree"].make(settings)
            theirs = library.prepare(table)
            theirs = np.nan_to_num(theirs, nan=-9.0) if learner == "forest" else theirs
            fit = alternate({"fit": partial(model.fit, table, labels)}, 2)["fit"]
            lead = timed(partial(library.make(settings).fit, theirs, labels)) / fit
            line += [fit, lead, alternate({"predict": partial(model.predict, table)}, 3)["predict"]]
        yield line


def stages() -> Rows:
    """A visit is one cell of a node's rows that goes into a histogram, as counted from the fitted trees."""
    yield ["fit", *(f"{stage}, ms" for stage in (*STAGES, "the rest")), "growing: ns per visit and thread"]
    for name in tables.default_names():
        table = tables.load(name)
        for learner in "forest", "boosting":
            model = ours(learner, name, table).fit(table.X, table.y)
            profile = cProfile.Profile()
            spent = Counter()
            profile.runcall(model.fit, table.X, table.y)
            for (file, _, function), (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
                place = f"{Path(file).name} {function}"
                spent[next((stage for stage, words in STAGES.items() if any(x in place for x in words)), None)] += (
                    seconds
                )
            pace = 1e9 * spent["growing"] * count_threads(None) / _count_visits(model, table.X.shape[1])
            yield [f"{name}, {learner}", *(round(1e3 * spent[stage]) for stage in (*STAGES, None)), pace]
    source = np.ones(1 << 26)
    target = source.copy()
    yield [f"(copying memory: {source.nbytes / 1e9 / timed(partial(np.copyto, target, source)):.1f} GB/s)", *[""] * 6]


def _count_visits(model: object, n_features: int) -> int:
    trees = [member.tree_ for member in np.ravel(model.estimators_)]
    if hasattr(model, "max_features"):
        return model.max_features * sum(int(tree.n_node_samples[tree.feature >= 0].sum()) for tree in trees)
    visits = 0
    for tree in trees:
        lefts = tree.left[(tree.feature >= 0) & (tree.depth + 1 < model.max_depth)]
        visits += int(
            tree.n_node_samples[0] + np.minimum(tree.n_node_samples[lefts], tree.n_node_samples[lefts + 1]).sum()
        )
    return visits * n_features


def interrupts() -> Rows:
    yield ["Ctrl-C, 1,000,000 × 28", "longest wait of three, s"]
    set_handler(SIGINT, default_int_handler)  # a shell's background job starts with it ignored
    X, values = generate(tables.rows(1_000_000), 28)
    models = {
        "forest": fasttree.RandomForestRegressor(),
        "boosting": fasttree.GradientBoostingRegressor(10_000),
        "exact tree": fasttree.DecisionTreeRegressor(max_bins=None),
        "absolute error": fasttree.DecisionTreeRegressor(criterion="absolute_error", max_bins=255),
        "cross-validated pruning": fasttree.DecisionTreeRegressor(pruning="cost_complexity", cv=20, max_bins=255),
        "C4.5": fasttree.C45Classifier(),
    }
    for title, model in models.items():
        y = values > 0 if title == "C4.5" else values
        waits = []
        type(model)(**model.get_params() | ({"n_estimators": 1} if title == "boosting" else {})).fit(X[:999], y[:999])
        for delay in tables.some([0.3, 1.0, 2.2]):
            due = time.perf_counter() + delay
            timer = threading.Timer(delay, os.kill, (os.getpid(), SIGINT))
            timer.start()
            with contextlib.suppress(KeyboardInterrupt):
                model.fit(X, y)
                timer.cancel()
            waits.append(time.perf_counter() - due)
        yield [title, max(waits)]
